"""Cross entropy over logits whose vocabulary is split among the ranks of a process group."""

from numbers import Integral, Real
from typing import Any

import torch
import torch.distributed as dist

from polyevo._core.errors import ArgumentError, BoundsError, Error, LateBoundsError
from polyevo._kernel import Kernel
from polyevo._kernel.definitions import define

_MOST_CLASSES = 1 << 24  # on one rank: its count travels as a float
_TARGET_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)

# Each rank sums against its own maximum, so that the forward pass reads the logits once, and rescales afterwards.
# Only `ranks` is a constant, so what one rank has tuned serves the others.
_SOURCE = """
def shard_statistics({stored}(T, V) Logits, int rank, int ranks) -> (Shift, Total, Sum, Maxima) {{
    Shift(t) max=! fmax({wide}(Logits(t, v)), {least})    # finite, even where a shard is masked throughout
    Total(t) +=! exp(Logits(t, v) - Shift(t))
    Sum(t) +=! Logits(t, v) - Shift(t)
    Maxima(i) = i < T ? Shift(i) : i - T == rank ? V : 0 where i in 0:T + ranks    # with each rank's width
}}

def partial_sums({stored}(T, V) Logits, int64(T) Target, {wide}(T) Shift, {wide}(T) Total, {wide}(T) Sum,
                 {wide}(Slots) Maxima, int rank, int64 ignored) -> (Sums, Place, Classes) {{
    Classes +=! int64(Maxima(T + r)) where r in 0:Slots - T
    First +=! r < rank ? int64(Maxima(T + r)) : 0 where r in 0:Slots - T
    # The target's column here, or -1. That of a target outside the vocabulary is V, so reading it raises.
    Place(t) = int(y == ignored ? -1 : y < 0 || y >= Classes ? V : y >= First && y < First + V ? y - First : -1)
        where y = Target(t)
    Sums(k, t) = k == 0 ? Total(t) * exp(drop)
        : k == 1 ? (Place(t) >= 0 ? Logits(t, Place(t)) - Maxima(t) : 0)
        : V > 0 ? Sum(t) + V * drop : 0
        where drop = Shift(t) - Maxima(t), k in 0:3, t in 0:T
}}

def token_losses({wide}(3, T) Sums, int64(T) Target, int64 Classes, {wide} smoothing, int64 ignored) -> (Loss) {{
    Loss(t) = Target(t) == ignored ? 0
        : log(Sums(0, t)) - (1 - smoothing) * Sums(1, t) - (smoothing > 0 ? smoothing * Sums(2, t) / Classes : 0)
}}

def logit_gradients({stored}(T, V) Logits, int64(T) Target, int(T) Place, {wide}(Slots) Maxima, {wide}(3, T) Sums,
                    int64 Classes, {wide} smoothing, int64 ignored, {wide}(T) dLoss) -> ({stored}(T, V) dLogits) {{
    # An ignored token gets 0 even where its logits are NaN, which fmin drops. Any other has the NaN in its scale.
    Weight(t) = Target(t) == ignored ? 0 : dLoss(t)
    Scale(t) = Target(t) == ignored ? 0 : dLoss(t) / Sums(0, t)
    dLogits(t, v) = Scale(t) * exp(fmin(Logits(t, v) - Maxima(t), 0))
        - Weight(t) * (v == Place(t) ? 1 - smoothing + smoothing / Classes : smoothing / Classes)
        where t in 0:T
}}
"""


def _kernels(dtype: torch.dtype) -> dict[str, Kernel]:
    wide = torch.promote_types(dtype, torch.float32)
    names = {"stored": str(dtype).removeprefix("torch."), "wide": str(wide).removeprefix("torch.")}
    definitions = define(
        _SOURCE.format(**names, least=torch.finfo(wide).min), filename="<vocabulary-parallel cross entropy>"
    )
    return {name: definitions[name] for name in definitions}


KERNELS = {dtype: _kernels(dtype) for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64)}


def fused_vocab_parallel_cross_entropy(
    vocab_parallel_logits: torch.Tensor,
    target: torch.Tensor,
    tp_group: "dist.ProcessGroup | None" = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
) -> torch.Tensor:
    """Each token's loss, as `F.cross_entropy(reduction="none")` gives it for the logits of all ranks side by side.

    The logits are `[sequence, batch, vocabulary / ranks]`, and every rank has the whole `[sequence, batch]` target.
    With no group they are the whole vocabulary. The loss is float32, or float64 for such logits.
    """
    _check(vocab_parallel_logits, target, label_smoothing, ignore_index)
    return _CrossEntropy.apply(
        vocab_parallel_logits, target.long(), tp_group, float(label_smoothing), int(ignore_index)
    )


def _check(logits: Any, target: Any, smoothing: Any, ignored: Any) -> None:
    if not isinstance(logits, torch.Tensor) or logits.dtype not in KERNELS or not logits.ndim:
        raise ArgumentError(
            "vocab_parallel_logits must be a float32, float16, bfloat16 or float64 tensor whose last dimension is the "
            f"vocabulary, but it is {_described(logits)}"
        )
    if not isinstance(target, torch.Tensor) or target.dtype not in _TARGET_TYPES or target.shape != logits.shape[:-1]:
        raise ArgumentError(
            f"target must be an integer tensor of the shape {tuple(logits.shape[:-1])}, with a class for each row of "
            f"the logits, but it is {_described(target)}"
        )
    if target.device != logits.device:
        raise ArgumentError(f"target must be on {logits.device}, as the logits are, but it is on {target.device}")
    if logits.shape[-1] > _MOST_CLASSES:
        raise ArgumentError(f"a rank can hold at most {_MOST_CLASSES:,} classes, but this one has {logits.shape[-1]:,}")
    if not isinstance(smoothing, Real) or not 0 <= float(smoothing) <= 1:
        raise ArgumentError(f"label_smoothing must be a number from 0 to 1, but it is {smoothing!r}")
    if not isinstance(ignored, Integral):
        raise ArgumentError(f"ignore_index must be an integer, but it is {ignored!r}")


def _described(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {value.dtype} tensor of the shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


class _CrossEntropy(torch.autograd.Function):  # type: ignore[misc]
    """Saves the caller's logits and a few numbers for each row. The backward pass needs no collective."""

    @staticmethod
    def forward(
        context: Any, logits: torch.Tensor, target: torch.Tensor, group: Any, smoothing: float, ignored: int
    ) -> torch.Tensor:
        kernels = KERNELS[logits.dtype]
        rank, ranks = (0, 1) if group is None else (dist.get_rank(group), dist.get_world_size(group))
        if rank < 0:
            raise ArgumentError("this process is not a member of tp_group")
        rows, wanted = logits.reshape(target.numel(), logits.shape[-1]), target.reshape(-1)
        *statistics, maxima = kernels["shard_statistics"](rows, rank, ranks)
        if ranks > 1:
            dist.all_reduce(maxima, dist.ReduceOp.MAX, group)
        try:
            sums, place, classes = kernels["partial_sums"](rows, wanted, *statistics, maxima, rank, ignored)
        except LateBoundsError:
            raise  # which is not this call's
        except BoundsError:  # on every rank, so none is left waiting
            raise _bad_target(wanted, int(maxima[-ranks:].long().sum()), ignored) from None
        if ranks > 1:
            dist.all_reduce(sums, dist.ReduceOp.SUM, group)
        context.save_for_backward(logits, wanted, place, maxima, sums, classes)
        context.scalars = smoothing, ignored
        loss = kernels["token_losses"](sums, wanted, classes, smoothing, ignored)
        return loss.view(target.shape).detach()  # or else autograd would forbid masking it in place

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        if torch.is_grad_enabled():  # it would leave out how the saved statistics depend on the logits
            raise Error("fused_vocab_parallel_cross_entropy has no second derivative, so create_graph=True is refused")
        logits, wanted, *statistics = context.saved_tensors
        rows, kernel = logits.reshape(wanted.numel(), logits.shape[-1]), KERNELS[logits.dtype]["logit_gradients"]
        result = kernel(rows, wanted, *statistics, *context.scalars, gradient.reshape(-1))
        return result.view(logits.shape), None, None, None, None


def _bad_target(target: torch.Tensor, classes: int, ignored: int) -> BoundsError:
    outside = target[((target < 0) | (target >= classes)) & (target != ignored)]
    return BoundsError(
        f"the target {int(outside[0])} is not one of the {classes} classes, nor ignore_index ({ignored})"
    )
