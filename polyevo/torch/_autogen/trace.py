"""A graph's kernels, as a step of autograd."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Any

import torch

from polyevo._lookup.shipped import ShippedResults
from polyevo.runtime.torch_private import has_storage
from polyevo.torch._autogen.capture import Function, Modes, capture, gradients_of, laid_out
from polyevo.torch._autogen.draws import Drawing
from polyevo.torch._autogen.passes import split_passes
from polyevo.torch._lowering import Lowered, Unsupported
from polyevo.torch._lowering.symbols.values import SYMBOLIC, is_symbolic


class TracedGraph:
    """Is called as `graph` is, on inputs like these. Raises Unsupported where there can be no kernels.

    `likes` has the same inputs, or stand-ins with symbolic sizes. Only a call that it `serves` may then be made.
    `names` has those of some inputs by their ids, in the order in which the kernels take them.
    """

    def __init__(
        self,
        graph: Function,
        inputs: Sequence[Any],
        likes: Sequence[Any],
        names: Mapping[int, str],
        title: str,
        shipped: ShippedResults | None,
    ) -> None:
        ranks = {key: rank for rank, key in enumerate(names)}
        positions = [position for position, each in enumerate(inputs) if isinstance(each, torch.Tensor)]
        self._positions = sorted(positions, key=lambda position: ranks.get(id(inputs[position]), len(ranks)))
        self._size_positions = [at for at, each in enumerate(likes) if at not in positions and is_symbolic(each)]
        self._graph, self._others = graph, [None if isinstance(each, torch.Tensor) else each for each in inputs]
        tensors = [inputs[position] for position in self._positions]
        if odd := [each for each in tensors if type(each) not in (torch.Tensor, torch.nn.Parameter)]:
            raise Unsupported(f"{type(odd[0]).__name__}: kernels take only plain tensors")
        self.modes = Modes.current()
        sizes, fakes = ([likes[at] for at in each] for each in (self._size_positions, self._positions))
        self.captured = captured = capture(self._run_graph, sizes, fakes, self.modes)
        self.passes = split_passes(captured, [names.get(id(each), "input") for each in tensors], title, shipped)
        tangents = sum(captured.is_differentiable)
        self.backward = self.passes.backward_for((True,) * tangents) if tangents else None  # the latest to run
        placeholders = captured.graph.find_nodes(op="placeholder")[len(sizes) :]
        self._untracked = [at for at, each in enumerate(tensors) if each.is_inference() or not placeholders[at].users]
        self._gives_only_tensors = all(each is torch.Tensor for each in captured.results)
        self._numbers = captured.function_of([each for each in captured.results if isinstance(each, SYMBOLIC)])
        self._draw_arguments = captured.function_of([draw.arguments for draw in captured.draws])
        self.latest_sizes = self.sizes_in(inputs)
        if not self.serves(inputs):
            raise Unsupported("Its sizes are not what they were traced as")
        for lowered in self.kernels:
            lowered.check_limits()

    @property
    def kernels(self) -> list[Lowered]:
        return [each for each in (self.passes.forward, self.backward) if each and each.kernel]

    def sizes_in(self, inputs: Sequence[Any]) -> list[int]:
        return [inputs[position] for position in self._size_positions]

    def serves(self, inputs: Sequence[Any]) -> bool:
        return self.passes.forward.holds(self.sizes_in(inputs))

    def draw(self, sizes: Sequence[int]) -> list[torch.Tensor]:
        pairs = zip(self.captured.draws, self._draw_arguments(*sizes), strict=True)
        return [draw.make(*arguments) for draw, arguments in pairs]

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        self.latest_sizes = sizes = self.sizes_in(inputs)
        given = [inputs[position] for position in self._positions]
        given += self.captured.constants
        if self.captured.draws:
            given += self.draw(sizes)
        if self.backward:
            for position in self._untracked:
                given[position] = _untracked(given[position])
            outputs = _Step.apply(self, sizes, *given)
        elif self.modes.has_gradients:
            with torch.no_grad():
                outputs = self.passes.forward(*sizes, *given)
        else:
            outputs = self.passes.forward(*sizes, *given)
        return outputs if self._gives_only_tensors else self._results(outputs, sizes)

    def _results(self, outputs: Sequence[torch.Tensor], sizes: Sequence[int]) -> list[Any]:
        computed, numbers = iter(outputs), iter(self._numbers(*sizes))
        return [
            next(computed) if each is torch.Tensor else next(numbers) if isinstance(each, SYMBOLIC) else each
            for each in self.captured.results
        ]

    def _run_graph(self, *given: Any) -> Sequence[Any]:
        inputs = list(self._others)
        for position, each in zip([*self._size_positions, *self._positions], given, strict=True):
            inputs[position] = each
        return self._graph(*inputs)

    def eager_gradients(
        self, sizes: Sequence[int], saved: Sequence[torch.Tensor], tangents: Sequence[torch.Tensor | None]
    ) -> list[torch.Tensor | None]:
        """For `create_graph=True`, where the gradients must have gradients."""
        has_graph, count = torch.is_grad_enabled(), len(self._positions)
        drawn = iter(saved[count + len(self.captured.constants) :])
        with self.modes.entered(), Drawing(lambda _: next(drawn).clone()):
            # Through aliases, so that where one input was computed from another, that path is not counted here too.
            aliases = [each.view_as(each) for each in saved[:count]]
            outputs = [each for each in self._run_graph(*sizes, *aliases) if isinstance(each, torch.Tensor)]
        roots = [each for each, flag in zip(outputs, self.captured.is_differentiable, strict=True) if flag]
        used = [root for root, tangent in zip(roots, tangents, strict=True) if tangent is not None]
        return gradients_of(used, [each for each in tangents if each is not None], aliases, has_graph)


class _Step(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, trace: TracedGraph, sizes: list[int], *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results, flags = trace.passes.forward(*sizes, *given), trace.captured.is_differentiable
        context.save_for_backward(*given, *results[len(flags) :])
        context.set_materialize_grads(False)
        if not all(flags):
            context.mark_non_differentiable(*[each for each, flag in zip(results, flags, strict=False) if not flag])
        context.trace, context.sizes = trace, sizes
        return tuple(results[: len(flags)])

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        trace, sizes = context.trace, context.sizes
        tangents = [each for each, flag in zip(incoming, trace.captured.is_differentiable, strict=True) if flag]
        strides = trace.passes.tangent_strides(*sizes)
        pairs = [pair for pair in zip(tangents, strides, strict=True) if pair[0] is not None]
        is_plain = not torch.is_grad_enabled() and all(_is_plain(tangent) for tangent, _ in pairs)
        backward = trace.passes.backward_for(tuple(each is not None for each in tangents)) if is_plain else None
        if backward and backward.holds(sizes):
            trace.backward = backward
            gradients = backward(*sizes, *context.saved_tensors, *starmap(laid_out, pairs))
        else:
            gradients = trace.eager_gradients(sizes, context.saved_tensors, tangents)
        return (None, None, *gradients, *[None] * (len(trace.captured.constants) + len(trace.captured.draws)))


def _is_plain(tangent: torch.Tensor) -> bool:
    """A batch of tangents, as in a vectorised Jacobian, has no memory of its own."""
    return bool(tangent.layout is torch.strided and has_storage(tangent))


def _untracked(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, which autograd agrees to save, does not follow, and lets change."""
    empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return empty.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
