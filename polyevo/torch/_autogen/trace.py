"""One call's kernels, as a step of autograd."""

import inspect
import pickle
import random
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from polyevo._core.errors import Error
from polyevo.torch._autogen.capture import Call, autocast_to, autocasting, capture, gradients_of
from polyevo.torch._autogen.passes import split_passes
from polyevo.torch._autogen.snapshot import Snapshot
from polyevo.torch._autogen.survey import Survey
from polyevo.torch._lowering import Lowered, Unsupported


class Trace:
    """Serves the calls whose survey is like this one's. Raises Unsupported, with all of the tracing undone."""

    def __init__(self, call: Call, title: str) -> None:
        snapshot, generators = Snapshot(), _generators()
        before = Survey(call.function, call.arguments, call.keywords, snapshot)
        self.key = before.facts, before.values
        self.casts = autocasting()
        try:
            self.captured = capture(call, before.tensors)
            self.check_unchanged(
                call, before.tensors, "assignment: it changes a Python object, which a kernel would not"
            )
            if generators != _generators():
                raise Unsupported("random: it draws numbers in Python or NumPy")
        except BaseException:
            snapshot.restore()
            raise
        self.passes = split_passes(self.captured, _names(call, before.tensors), title)
        tangents = sum(self.captured.is_differentiable)
        self.backward = self.passes.backward_for((True,) * tangents) if tangents else None  # the latest to run
        inputs = self.captured.graph.find_nodes(op="placeholder")[: len(before.tensors)]
        self.unread = [position for position, node in enumerate(inputs) if not node.users]
        for lowered in self.kernels:
            lowered.check_limits()
        self.is_one_tensor = self.captured.structure.is_leaf() and self.captured.leaves == [torch.Tensor]

    @property
    def kernels(self) -> list[Lowered]:
        return [each for each in (self.passes.forward, self.backward) if each and each.kernel]

    def check_unchanged(self, call: Call, tensors: Sequence[torch.Tensor] | None, message: str) -> list[torch.Tensor]:
        now = Survey(call.function, call.arguments, call.keywords)
        is_same = tensors is None or list(map(id, tensors)) == list(map(id, now.tensors))
        if (now.facts, now.values) != self.key or not is_same:
            raise Unsupported(message)
        return now.tensors

    def draw(self) -> list[torch.Tensor]:
        return [draw() for draw in self.passes.draws]

    def run(self, call: Call, tensors: Sequence[torch.Tensor]) -> Any:
        given = [*tensors, *self.captured.constants, *self.draw()]
        if self.backward:
            for position in self.unread:  # autograd must neither follow these, nor mind that they change
                given[position] = given[position].data
            outputs = _Step.apply(self, call, *given)
        else:
            with torch.no_grad():
                outputs = self.passes.forward(*given)
        if self.is_one_tensor:
            return outputs[0]
        results = iter(outputs)
        leaves = [next(results) if leaf is torch.Tensor else leaf for leaf in self.captured.leaves]
        return pytree.tree_unflatten(leaves, self.captured.structure)


class _Saved(int):
    """An argument's position among the saved tensors. The tensor itself would outlive the backward pass."""


class _Step(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, trace: Trace, call: Call, *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results, flags = trace.passes.forward(*given), trace.captured.is_differentiable
        context.save_for_backward(*given, *results[len(flags) :])
        context.set_materialize_grads(False)
        if not all(flags):
            context.mark_non_differentiable(*[each for each, flag in zip(results, flags, strict=False) if not flag])
        positions = {id(tensor): _Saved(position) for position, tensor in enumerate(given)}
        context.trace, context.function = trace, call.function
        context.arguments = [positions.get(id(each), each) for each in call.arguments]
        context.keywords = {name: positions.get(id(each), each) for name, each in call.keywords.items()}
        return tuple(results[: len(flags)])

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        trace = context.trace
        tangents = [each for each, flag in zip(incoming, trace.captured.is_differentiable, strict=True) if flag]
        pairs = [pair for pair in zip(tangents, trace.passes.tangent_strides, strict=True) if pair[0] is not None]
        if torch.is_grad_enabled() or not all(_is_plain(tangent) for tangent, _ in pairs):
            gradients = _eager_gradients(context, tangents)
        else:
            trace.backward = backward = trace.passes.backward_for(tuple(each is not None for each in tangents))
            gradients = backward(*context.saved_tensors, *starmap(_laid_out, pairs))
        return (None, None, *gradients, *[None] * (len(trace.captured.constants) + len(trace.passes.draws)))


def _is_plain(tangent: torch.Tensor) -> bool:
    """A batch of tangents, as in a vectorised Jacobian, has no memory of its own."""
    return bool(tangent.layout is torch.strided and torch._C._has_storage(tangent))


def _laid_out(tangent: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if tangent.stride() == strides:
        return tangent
    return tangent.new_empty_strided(tangent.shape, strides).copy_(tangent)


def _eager_gradients(context: Any, tangents: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """For `create_graph=True`, where the gradients must have gradients."""
    trace, saved, has_graph = context.trace, context.saved_tensors, torch.is_grad_enabled()
    if trace.passes.draws:
        raise Error("traced code that draws random numbers, as dropout does, cannot be differentiated twice")
    arguments, keywords = pytree.tree_map_only(_Saved, saved.__getitem__, (context.arguments, context.keywords))
    call = Call(context.function, arguments, keywords)
    tensors = trace.check_unchanged(call, None, "traced code cannot be differentiated twice once its state has changed")
    with torch.enable_grad(), autocast_to(trace.casts):
        # Through aliases, so that where one input was computed from another, that path is not counted here too.
        aliases = [each.view_as(each) for each in saved[: len(tensors)]]
        outputs = [each for each in pytree.tree_leaves(call.run_on(tensors, aliases)) if isinstance(each, torch.Tensor)]
    roots = [each for each, flag in zip(outputs, trace.captured.is_differentiable, strict=True) if flag]
    used = [root for root, tangent in zip(roots, tangents, strict=True) if tangent is not None]
    return gradients_of(used, [each for each in tangents if each is not None], aliases, has_graph)


def _generators() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state())


def _names(call: Call, tensors: Sequence[torch.Tensor]) -> list[str]:
    try:
        named = inspect.signature(call.function).bind(*call.arguments, **call.keywords).arguments
    except (TypeError, ValueError):  # a builtin has no signature
        named = {}
    names = {id(value): name for name, value in named.items()}
    for module in call.arguments:
        if isinstance(module, torch.nn.Module):
            names |= {id(value): name for name, value in (*module.named_parameters(), *module.named_buffers())}
    return [names.get(id(tensor), "input") for tensor in tensors]
