"""A call in which PyTorch has a part. Each of its features takes its turn, in the order of PyTorch's own dispatcher.

No warm call comes here. This module is imported only by programs that have imported PyTorch.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo.dsl.program import Program
from polyevo.runtime import torch_private
from polyevo.runtime.arrays.pytorch import call_unintercepted, is_recording
from polyevo.runtime.call.autocast import in_declared_types
from polyevo.runtime.call.autograd import call_legacy_batched, call_tracked, call_transformed, is_tracked
from polyevo.runtime.call.callee import Callee, as_result, as_results

_EXPRESSED = "a call on tensors and Python's numbers"


def intercepted(kernel: Callee, arguments: Sequence[Any], outs: Sequence[Any]) -> Any:
    """The call's result, or None where nothing is left to do but to run the kernel."""
    name, tensors = kernel._program.name, _tensors(arguments)
    if not tensors or torch_private.THREAD.is_unintercepted:
        return None
    if torch_private.is_any_autocast_enabled() and _differ(
        cast := in_declared_types(kernel._program, arguments), arguments
    ):
        return kernel(*cast, out=outs or None)
    if torch_private.are_functorch_transforms_active():
        if not outs:
            return call_transformed(kernel, arguments)
        if any(map(torch_private.is_transformed, _tensors([*tensors, *outs]))):
            raise ArgumentError(f"`out` cannot be given to {name} under a transform of torch.func")
    if is_recording():
        if outs or (result := _as_operator(kernel, arguments)) is None:
            raise ArgumentError(f"{name} is being traced, and a graph can record only {_EXPRESSED}, without `out`")
        return result
    if any(map(torch_private.is_legacy_batched, tensors)) and not outs:
        return call_legacy_batched(kernel, arguments)
    if is_tracked(tensors):
        if outs:
            raise ArgumentError(
                f"`out` cannot be given to {name} while an input requires a gradient or carries a "
                "tangent, which would be lost: call it under torch.no_grad(), or detach the input"
            )
        return call_tracked(kernel, arguments)
    if any(each.is_meta or hasattr(each, "fake_mode") for each in tensors):
        if (result := _as_operator(kernel, arguments)) is None:
            raise ArgumentError(f"{name} has meta or fake tensors, which serve only {_EXPRESSED}")
        return _stored(kernel._program, as_results(result), outs) if outs else result
    if torch_private.dispatch_stack_length() and not outs and (result := _as_operator(kernel, arguments)) is not None:
        return result
    if _differ(plain := [_with_memory(each) for each in arguments], arguments):
        return kernel(*plain, out=outs or None)
    if torch_private.is_intercepted() and not is_tracked(outs):
        result = call_unintercepted(kernel, name, arguments, outs or None)
        if torch_private.dispatch_stack_length():
            from polyevo.runtime.call.custom_operator import count_flops

            count_flops(kernel, arguments)
        return result
    return None


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    return [each for each in values if isinstance(each, torch.Tensor)]


def _differ(values: Sequence[Any], others: Sequence[Any]) -> bool:
    return any(value is not other for value, other in zip(values, others, strict=True))


def _with_memory(value: Any) -> Any:
    """Autograd may pass a tensor that a finished transform still wraps, or zeros that are stored nowhere."""
    if not isinstance(value, torch.Tensor):
        return value
    value = torch_private.unwrap_if_dead(value)
    return value.clone() if torch_private.is_zero_tensor(value) else value


def _stored(program: Program, results: Sequence[torch.Tensor], outs: Sequence[Any]) -> Any:
    """`out=` of a call without data, which has nothing to write."""
    for output, result, out in zip(program.outputs, results, outs, strict=True):
        subject = f"`out` for `{output.name}` of {program.name}"
        if out is None:
            continue
        if not isinstance(out, torch.Tensor) or _traits(out) != _traits(result):
            dtype, shape, device, kind = _traits(result)
            raise ArgumentError(f"{subject} must be a {kind}tensor of {dtype} on {device}, with the shape {shape}")
        if is_tracked([out]):
            raise ArgumentError(f"{subject} requires a gradient: write to it under torch.no_grad()")
    return as_result([result if out is None else out for result, out in zip(results, outs, strict=True)])


def _traits(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tuple(tensor.shape), tensor.device, "fake " * hasattr(tensor, "fake_mode")


def _as_operator(kernel: Callee, arguments: Sequence[Any]) -> Any:
    """None where the operator cannot express the call."""
    from polyevo.runtime.call.custom_operator import call_operator, inform_flop_counters

    values = [each.item() if isinstance(each, np.generic) else each for each in arguments]
    least, greatest = DType.INT64.limits
    if any(isinstance(each, int) and not least <= each <= greatest for each in values):
        return None
    inform_flop_counters()
    # A float travels in a tensor, which must be fake if the others are.
    modes = [] if torch_private.dispatch_stack_length() else [getattr(each, "fake_mode", None) for each in values]
    with next(filter(None, modes), contextlib.nullcontext()):
        return call_operator(kernel, values)
