"""A graph as one kernel, which is called as the graph is."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from polyevo._core.errors import ArgumentError, Error, ProgramError
from polyevo._kernel import Kernel
from polyevo._kernel.definitions import define
from polyevo.torch._lowering.arrays import OperatorKind, Shape, Unsupported
from polyevo.torch._lowering.operators import check_tensor, is_dense, sketch
from polyevo.torch._lowering.program import TracedProgram, write_program
from polyevo.torch._lowering.terms import declared
from polyevo.torch._lowering.text import program_text
from polyevo.tuner.trials import Tuning

Step = Callable[[torch.Tensor], torch.Tensor]
_ANCHOR = declared("Unused", torch.float32, (1,))


class Refused(Error, RuntimeError):
    """Data that the graph's own operators refuse, such as a probability above 1."""


def lower(graph: fx.Graph, name: str = "traced") -> "Lowered":
    """`graph` has placeholders, ATen calls and a flat output, and each node its tensor in `meta["val"]`."""
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    for node in inputs:
        check_tensor(node.meta.get("val"))
    sketches = {node: sketch(node) for node in graph.nodes if node.op not in ("placeholder", "output")}
    # An output that is a view stays one, of an input or of what the kernel stores.
    chains = [[node] if node else [] for node in graph.find_nodes(op="output")[0].args[0]]
    for chain in filter(None, chains):
        while chain[0] in sketches and sketches[chain[0]].kind is OperatorKind.VIEW:
            chain.insert(0, chain[0].args[0])
    bases = list(dict.fromkeys(chain[0] for chain in chains if chain and chain[0] in sketches))
    with _within_the_language():
        return Lowered(write_program(inputs, sketches, bases), name, inputs, chains)


@contextlib.contextmanager
def _within_the_language() -> Iterator[None]:
    try:
        yield
    except ProgramError as error:
        raise Unsupported(f"Its program is beyond the language: {error.message}") from error


class Lowered:
    """Takes the graph's inputs, which autograd must not be following, and gives the list of its outputs."""

    def __init__(
        self, program: TracedProgram, name: str, inputs: Sequence[fx.Node], chains: Sequence[list[fx.Node]]
    ) -> None:
        self._like = [allocator(node.meta["val"]) for node in inputs]
        values = [node.meta["val"] for node in (*program.outputs, *program.inputs)]
        device = next((each.device for each in values if each.device.type != "cpu"), torch.device("cpu"))
        self._parameters = [
            (inputs.index(node), _preparation(node.meta["val"], tensor.shape, device))
            for node, tensor in program.inputs.items()
        ]
        self._anchor = () if program.inputs else (torch.zeros(1, device=device),)  # a kernel follows its arguments
        self._layouts = [_relayout(node.meta["val"], tensor.shape) for node, tensor in program.outputs.items()]
        self._refusals = list(enumerate(program.refusals.values(), len(program.outputs)))
        held = [*program.outputs, *inputs]
        empty = [chain[0] for chain in chains if chain and chain[0] not in held]
        self._empty = [allocator(node.meta["val"]) for node in empty]
        self._outputs = [
            ([*held, *empty].index(chain[0]), [partial(_view, each.target, each.args[1:]) for each in chain[1:]])
            if chain
            else (-1, [])
            for chain in chains
        ]
        # Autograd would forbid changing a view in place, though nothing else shares this one's memory.
        positions = [position for position, _ in self._outputs]
        for position, views in self._outputs:
            if views and position < len(program.outputs) and positions.count(position) == 1:
                views.append(partial(torch.Tensor.detach))
        self.kernel: Kernel | None = None
        self.source = ""
        if program.statements:
            self.source = program_text(program, list(program.inputs.values()) or [_ANCHOR], name)
            self.kernel = define(self.source, filename=f"<traced {name}>")[name]

    def __call__(self, *inputs: torch.Tensor) -> list[Any]:
        return self.outputs(self.kernel(*self.arguments(*inputs)) if self.kernel else (), inputs)

    def arguments(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        """The kernel's, for these inputs of the graph."""
        return self._anchor or [step(inputs[at]) if step else inputs[at] for at, step in self._parameters]

    def outputs(self, computed: Any, inputs: Sequence[torch.Tensor]) -> list[Any]:
        """The graph's, from what the kernel gave."""
        computed = computed if type(computed) is tuple else (computed,)
        for position, message in self._refusals:
            if computed[position].item():
                raise Refused(message)
        held = [step(tensor) if step else tensor for tensor, step in zip(computed, self._layouts, strict=False)]
        held += [*inputs, *[allocate() for allocate in self._empty], None]
        outputs = []
        for position, views in self._outputs:
            tensor = held[position]
            for view in views:
                tensor = view(tensor)
            outputs.append(tensor)
        return outputs

    def examples(self) -> list[torch.Tensor]:
        """Uninitialised tensors like the graph's inputs."""
        return [allocate() for allocate in self._like]

    def check_limits(self) -> None:
        """Raise Unsupported now, rather than ProgramError from a call, for a limit that only the optimizer meets."""
        if self.kernel:
            with _within_the_language():
                self.kernel.space(*self.arguments(*self.examples()))

    def tune(self, **options: Any) -> Tuning | None:
        """Takes the keywords of `Kernel.tune`. There is nothing to tune where the outputs are all views."""
        return self.kernel.tune(*self.arguments(*self.examples()), **options) if self.kernel else None


def allocator(value: torch.Tensor) -> Callable[[], torch.Tensor]:
    return partial(torch.empty_strided, tuple(value.shape), value.stride(), dtype=value.dtype, device=value.device)


def _view(operator: Callable[..., torch.Tensor], arguments: Sequence[Any], tensor: torch.Tensor) -> torch.Tensor:
    return operator(tensor, *arguments)


def _preparation(value: torch.Tensor, shape: Shape, device: torch.device) -> Step | None:
    """What makes a parameter of this shape from an input."""
    if value.dim() == 0:  # PyTorch lets one on the CPU meet tensors elsewhere
        return (lambda tensor: tensor.to(device).view(shape)) if shape or value.device != device else None
    repeated = [d for d, extent in enumerate(value.shape) if extent != shape[d]]

    def without_repeats(tensor: torch.Tensor) -> torch.Tensor:
        if any(tensor.stride(d) for d in repeated):
            raise ArgumentError(f"a graph was traced for a broadcast input, but got the strides {tensor.stride()}")
        return tensor.as_strided(shape, tensor.stride())

    return without_repeats if repeated else None


def _relayout(value: torch.Tensor, shape: Shape) -> Step | None:
    """What gives a kernel's row-major output a node's shape and strides. In place, so that autograd sees no view."""
    wanted = tuple(value.shape), value.stride()
    if wanted == (shape, tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))):
        return None
    if not is_dense(value):
        raise Unsupported(f"an output has gaps between its elements: its strides are {value.stride()}")
    return lambda tensor: tensor.as_strided_(*wanted)
