"""A graph's kernels, as a step of autograd."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Any

import torch

from polyevo.runtime.torch_private import has_storage
from polyevo.torch._autogen.capture import Function, Modes, capture, gradients_of, laid_out
from polyevo.torch._autogen.draws import Drawing
from polyevo.torch._autogen.passes import split_passes
from polyevo.torch._lowering import Lowered, Unsupported


class TracedGraph:
    """Is called as `graph` is, on inputs with the layouts of these. Raises Unsupported where there can be no kernels.

    `names` has those of some inputs by their ids, in the order in which the kernels take them.
    """

    def __init__(self, graph: Function, inputs: Sequence[Any], names: Mapping[int, str], title: str) -> None:
        ranks = {key: rank for rank, key in enumerate(names)}
        positions = [position for position, each in enumerate(inputs) if isinstance(each, torch.Tensor)]
        self._positions = sorted(positions, key=lambda position: ranks.get(id(inputs[position]), len(ranks)))
        self._graph, self._sizes = graph, [None if isinstance(each, torch.Tensor) else each for each in inputs]
        tensors = [inputs[position] for position in self._positions]
        if odd := [each for each in tensors if type(each) not in (torch.Tensor, torch.nn.Parameter)]:
            raise Unsupported(f"{type(odd[0]).__name__}: kernels take only plain tensors")
        self.modes = Modes.current()
        self.captured = capture(self._run_graph, tensors, self.modes)
        self.passes = split_passes(self.captured, [names.get(id(each), "input") for each in tensors], title)
        tangents = sum(self.captured.is_differentiable)
        self.backward = self.passes.backward_for((True,) * tangents) if tangents else None  # the latest to run
        placeholders = self.captured.graph.find_nodes(op="placeholder")
        self._untracked = [at for at, each in enumerate(tensors) if each.is_inference() or not placeholders[at].users]
        self._gives_only_tensors = all(each is torch.Tensor for each in self.captured.results)
        for lowered in self.kernels:
            lowered.check_limits()

    @property
    def kernels(self) -> list[Lowered]:
        return [each for each in (self.passes.forward, self.backward) if each and each.kernel]

    def draw(self) -> list[torch.Tensor]:
        return [draw() for draw in self.captured.draws]

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        given = [inputs[position] for position in self._positions]
        given += self.captured.constants
        if self.captured.draws:
            given += self.draw()
        if self.backward:
            for position in self._untracked:
                given[position] = _untracked(given[position])
            outputs = _Step.apply(self, *given)
        elif self.modes.has_gradients:
            with torch.no_grad():
                outputs = self.passes.forward(*given)
        else:
            outputs = self.passes.forward(*given)
        return outputs if self._gives_only_tensors else self._results(outputs)

    def _results(self, outputs: Sequence[torch.Tensor]) -> list[Any]:
        computed = iter(outputs)
        return [next(computed) if each is torch.Tensor else each for each in self.captured.results]

    def _run_graph(self, *tensors: torch.Tensor) -> Sequence[Any]:
        inputs = list(self._sizes)
        for position, tensor in zip(self._positions, tensors, strict=True):
            inputs[position] = tensor
        return self._graph(*inputs)

    def eager_gradients(
        self, saved: Sequence[torch.Tensor], tangents: Sequence[torch.Tensor | None]
    ) -> list[torch.Tensor | None]:
        """For `create_graph=True`, where the gradients must have gradients."""
        has_graph, count = torch.is_grad_enabled(), len(self._positions)
        drawn = iter(saved[count + len(self.captured.constants) :])
        with self.modes.entered(), Drawing(lambda _: next(drawn).clone()):
            # Through aliases, so that where one input was computed from another, that path is not counted here too.
            aliases = [each.view_as(each) for each in saved[:count]]
            outputs = [each for each in self._run_graph(*aliases) if isinstance(each, torch.Tensor)]
        roots = [each for each, flag in zip(outputs, self.captured.is_differentiable, strict=True) if flag]
        used = [root for root, tangent in zip(roots, tangents, strict=True) if tangent is not None]
        return gradients_of(used, [each for each in tangents if each is not None], aliases, has_graph)


class _Step(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, trace: TracedGraph, *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results, flags = trace.passes.forward(*given), trace.captured.is_differentiable
        context.save_for_backward(*given, *results[len(flags) :])
        context.set_materialize_grads(False)
        if not all(flags):
            context.mark_non_differentiable(*[each for each, flag in zip(results, flags, strict=False) if not flag])
        context.trace = trace
        return tuple(results[: len(flags)])

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        trace = context.trace
        tangents = [each for each, flag in zip(incoming, trace.captured.is_differentiable, strict=True) if flag]
        pairs = [pair for pair in zip(tangents, trace.passes.tangent_strides, strict=True) if pair[0] is not None]
        if torch.is_grad_enabled() or not all(_is_plain(tangent) for tangent, _ in pairs):
            gradients = trace.eager_gradients(context.saved_tensors, tangents)
        else:
            trace.backward = backward = trace.passes.backward_for(tuple(each is not None for each in tangents))
            gradients = backward(*context.saved_tensors, *starmap(laid_out, pairs))
        return (None, *gradients, *[None] * (len(trace.captured.constants) + len(trace.captured.draws)))


def _is_plain(tangent: torch.Tensor) -> bool:
    """A batch of tangents, as in a vectorised Jacobian, has no memory of its own."""
    return bool(tangent.layout is torch.strided and has_storage(tangent))


def _untracked(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, which autograd agrees to save, does not follow, and lets change."""
    empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return empty.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
