"""A graph as one kernel, which is called as the graph is."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import fx

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Workload
from polyevo._core.settings import settings
from polyevo._kernel import Kernel
from polyevo._kernel.definitions import define
from polyevo._kernel.symbolic import Symbolic
from polyevo._lookup import source_for
from polyevo._lookup.shipped import ShippedResults
from polyevo.dsl.limits import MAX_ELEMENTS
from polyevo.runtime.targets import Target
from polyevo.torch._lowering.arrays import OperatorKind
from polyevo.torch._lowering.errors import Refused, Unsupported
from polyevo.torch._lowering.operators import check_tensor, sketch
from polyevo.torch._lowering.program import TracedProgram, write_program
from polyevo.torch._lowering.steps import Step, is_read_in_place, output_step, parameter_step
from polyevo.torch._lowering.symbols.calls import CallSizes
from polyevo.torch._lowering.symbols.forms import GraphForms, TensorForm, is_number
from polyevo.torch._lowering.symbols.values import function_of
from polyevo.torch._lowering.terms import declared
from polyevo.torch._lowering.text import program_text
from polyevo.tuner.trials import Tuning

_ANCHOR = declared("Unused", torch.float32, (1,))
_REMEMBERED_SHAPES = 1024
_TUNED_BEYOND = 4  # times the largest value that a size was seen to have


def lower(
    graph: fx.Graph,
    name: str = "traced",
    shipped: ShippedResults | None = None,
    frozen: Collection[int] = (),
    *,
    is_relaxed: bool = False,
    defers_checks: bool = False,
    reads_in_place: bool = False,
) -> "Lowered":
    """`graph` has placeholders, ATen calls and a flat output, and each node its tensor or number in `meta["val"]`.

    Each symbol must be a placeholder too. `frozen` has the positions of the inputs that seldom change. `reads_in_place`
    is for a kernel that needs no gradient.
    """
    inputs = graph.find_nodes(op="placeholder")
    tensors = [node for node in inputs if not is_number(node)]
    for node in tensors:
        check_tensor(node.meta.get("val"))
    forms = GraphForms(graph.nodes)
    # A subscript that is data must be checked against its own dimension.
    has_subscripts = any(
        getattr(node.meta.get("val"), "dtype", None) in (torch.int32, torch.int64) for node in graph.nodes
    )
    for node in tensors if reads_in_place and not has_subscripts else ():
        forms.read_in_place(node)
    steps = [node for node in graph.nodes if node.op not in ("placeholder", "output") and not is_number(node)]
    sketches = {node: sketch(node, forms) for node in steps}
    # An output that is a view stays one, of an input or of what the kernel stores.
    chains = [[node] if node else [] for node in graph.find_nodes(op="output")[0].args[0]]
    for chain in filter(None, chains):
        while chain[0] in sketches and sketches[chain[0]].kind is OperatorKind.VIEW:
            chain.insert(0, chain[0].args[0])
    bases = list(dict.fromkeys(chain[0] for chain in chains if chain and chain[0] in sketches))
    has_product = any(each.kind is OperatorKind.CONTRACTION for each in sketches.values())  # nothing else would gain
    qualities = Qualities(
        [inputs[position] for position in frozen if has_product], is_relaxed and has_product, defers_checks
    )
    with _within_the_language():
        return Lowered(write_program(tensors, sketches, bases, forms), name, inputs, chains, forms, shipped, qualities)


@contextlib.contextmanager
def _within_the_language() -> Iterator[None]:
    try:
        yield
    except ProgramError as error:
        raise Unsupported(f"Its program is beyond the language: {error.message}") from error


class Qualities(NamedTuple):
    frozen: Collection[fx.Node]
    is_relaxed: bool
    defers_checks: bool


class CallNumbers(NamedTuple):
    """All that a call's sizes decide."""

    parameters: Sequence[Any]  # the shape of each of the kernel's tensors
    scalars: Sequence[Any]  # its further arguments
    outputs: Sequence[Any]  # the shape and the strides of each that it stores
    empties: Sequence[Any]  # the same, of those that have no elements
    views: Sequence[Any]  # for each of the graph's outputs, the arguments of each view on the way to it
    sizes: dict[str, Any]  # by their names in the program


class Lowered:
    """Takes the graph's inputs, which autograd must not be following, and gives the list of its outputs.

    Where sizes are symbolic, only a call that `holds` may be made.
    """

    def __init__(
        self,
        program: TracedProgram,
        name: str,
        inputs: Sequence[fx.Node],
        chains: Sequence[list[fx.Node]],
        forms: GraphForms,
        shipped: ShippedResults | None,
        qualities: Qualities,
    ) -> None:
        self._makers = [None if is_number(node) else _maker(forms[node]) for node in inputs]
        devices = (forms[node].device for node in (*program.outputs, *program.inputs))
        self._device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
        self._parameters = [
            (inputs.index(node), parameter_step(forms[node], tensor.shape, self._device, forms.is_open))
            for node, tensor in program.inputs.items()
        ]
        # A kernel follows its arguments.
        self._anchor = [] if program.inputs else [torch.zeros(1, dtype=torch.float32, device=self._device)]
        self._layouts = [output_step(forms[node], tensor.shape) for node, tensor in program.outputs.items()]
        self._refusals = list(enumerate(program.refusals.values(), len(program.outputs)))
        held = [*program.outputs, *inputs]
        empty = [chain[0] for chain in chains if chain and chain[0] not in held]
        self._empty = [_maker(forms[node]) for node in empty]
        self._outputs: list[tuple[int, list[Callable[..., torch.Tensor]]]] = [
            ([*held, *empty].index(chain[0]), [each.target for each in chain[1:]]) if chain else (-1, [])
            for chain in chains
        ]
        views = [[fx.map_arg(each.args[1:], lambda n: forms.number(n.meta["val"])) for each in c[1:]] for c in chains]
        # Autograd would forbid changing a view in place, though nothing else shares this one's memory.
        positions = [position for position, _ in self._outputs]
        for (position, steps), arguments in zip(self._outputs, views, strict=True):
            if steps and position < len(program.outputs) and positions.count(position) == 1:
                steps.append(torch.Tensor.detach)
                arguments.append(())
        # The positions of the kernel's tensors among the inputs, if a call on the CPU needs nothing but addresses.
        self.in_place: list[int] = []
        is_on_cpu = all(forms[node].device.type == "cpu" for node in held if not is_number(node))
        is_whole = self._outputs == [(position, []) for position in range(len(program.outputs))] and not self._refusals
        if is_on_cpu and is_whole and all(is_read_in_place(forms[node]) for node in program.inputs):
            self.in_place = [position for position, _ in self._parameters]

        # Only a call on addresses can say that a weight has not changed.
        frozen = {node: each for node, each in program.inputs.items() if node in qualities.frozen and self.in_place}
        self.frozen = [inputs.index(node) for node in frozen]
        parameters = list(program.inputs.values()) or [_ANCHOR]
        text = program_text(program, parameters, forms.floats.values(), name, frozen.values(), qualities.is_relaxed)
        self.source = text.source if program.statements else ""
        self.kernel: Kernel | None = None
        self._defers_checks = qualities.defers_checks
        if self.source:
            self.kernel = define(
                self.source, filename=f"<traced {name}>", results=shipped, defer_checks=qualities.defers_checks
            )[name]
            self.kernel._promised = []
        numbers = CallNumbers(
            [tensor.shape for tensor in program.inputs.values()],
            text.scalars,
            [(forms[node].shape, forms[node].strides) for node in program.outputs],
            [(forms[node].shape, forms[node].strides) for node in empty],
            views,
            dict(text.sizes),
        )
        self.sizes = CallSizes(forms, inputs, tuple(numbers))
        values = (node.meta["val"] for node in inputs)
        layouts = [(list(each.shape), each.stride()) if isinstance(each, torch.Tensor) else each for each in values]
        self.input_layouts = function_of(self.sizes.symbols, layouts)
        self.numbers_at = lru_cache(_REMEMBERED_SHAPES)(partial(_numbers_at, self.sizes))
        self._bounds: dict[str, Symbolic] = {}
        if not (first := self.numbers_at(*self.sizes.examples)):
            raise Unsupported("It takes a size to be positive, which it is not")
        if self.kernel:
            program_sizes = self.kernel._program.size_names
            opened = {*program_sizes, *(each.name for each in self.kernel._program.parameters if each.is_constant)}
            for own, size in text.sizes.items():
                if own in opened:
                    low, high = forms.bounds(size)
                    self._bounds[own] = Symbolic(low, high if high < MAX_ELEMENTS else None, first.sizes[own])
            self.kernel._open(self._bounds)

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.outputs(self.kernel(*self.arguments(*inputs)) if self.kernel else (), inputs)

    def recorded(self, *inputs: Any) -> list[Any]:
        """The same call under another tracer, whose tensors have no data and may have symbols of their own."""
        if (numbers := _numbers_at(self.sizes, *self.sizes.symbols_in(inputs))) is None:
            raise Unsupported("Its sizes are not what they were traced as")
        computed = self.kernel(*self._arguments(inputs, numbers)) if self.kernel else ()
        computed = computed if type(computed) is tuple else (computed,)
        for position, message in self._refusals:
            torch.ops.aten._assert_async.msg(computed[position] == 0, message)
        # A recorded call gets its gradient from the kernel, which a `detach` would cut off.
        views = [
            [given for view, given in zip(steps, arguments, strict=True) if view is not torch.Tensor.detach]
            for (_, steps), arguments in zip(self._outputs, numbers.views, strict=True)
        ]
        return self._outputs_from(computed, inputs, numbers._replace(views=views))

    def holds(self, inputs: Sequence[Any]) -> bool:
        """Whether these sizes are as tracing and lowering have assumed."""
        return self.numbers_at(*self.sizes.symbols_in(inputs)) is not None

    def arguments(self, *inputs: Any) -> Sequence[Any]:
        """The kernel's, for these inputs of the graph."""
        return self._arguments(inputs, self._numbers(inputs))

    def outputs(self, computed: Any, inputs: Sequence[Any]) -> list[Any]:
        """The graph's, from what the kernel gave."""
        computed = computed if type(computed) is tuple else (computed,)
        for position, message in self._refusals:
            flag = computed[position]
            if not self._may_wait_for(flag):
                torch.ops.aten._assert_async.msg(flag == 0, message)  # as PyTorch's own kernels refuse there
            elif flag.item():
                raise Refused(message)
        return self._outputs_from(computed, inputs, self._numbers(inputs))

    def _may_wait_for(self, flag: torch.Tensor) -> bool:
        if not flag.is_cuda:
            return True
        return not (self._defers_checks or settings().defers_checks or torch.cuda.is_current_stream_capturing())

    def _arguments(self, inputs: Sequence[Any], numbers: CallNumbers) -> list[Any]:
        pairs = zip(self._parameters, numbers.parameters, strict=True)
        tensors = self._anchor or [step(inputs[at], shape) if step else inputs[at] for (at, step), shape in pairs]
        return [*tensors, *numbers.scalars]

    def _outputs_from(self, computed: Sequence[Any], inputs: Sequence[Any], numbers: CallNumbers) -> list[Any]:
        stored: Iterator[tuple[Any, Step | None, Any]] = zip(computed, self._layouts, numbers.outputs, strict=False)
        held = [step(tensor, layout) if step else tensor for tensor, step, layout in stored]
        held += [*inputs, *[make(*layout) for make, layout in zip(self._empty, numbers.empties, strict=True)], None]
        outputs = []
        for (position, views), arguments in zip(self._outputs, numbers.views, strict=True):
            tensor = held[position]
            if views:
                for view, given in zip(views, arguments, strict=False):
                    tensor = view(tensor, *given)
            outputs.append(tensor)
        return outputs

    def examples(self, symbols: Sequence[int] | None = None) -> list[Any]:
        """Uninitialised inputs, at the sizes that the graph was traced for, or with these values of its symbols."""
        layouts = self.input_layouts(*self.sizes.examples if symbols is None else symbols)
        return [make(*layout) if make else layout for make, layout in zip(self._makers, layouts, strict=True)]

    def example_request(self) -> tuple[Workload, Target]:
        """What its kernel is asked for at the sizes that the graph was traced for."""
        assert self.kernel
        return self.kernel._request(self.arguments(*self.examples()), None, None, None)

    def check_limits(self) -> None:
        """Raise Unsupported now, rather than ProgramError from a call, for a limit that only the optimizer meets."""
        if self.kernel:
            with _within_the_language():
                self.kernel.space(*self.arguments(*self.examples()))

    def build(self) -> None:
        """What a call would run. Raises Unsupported if each new shape would need the compiler."""
        if self.kernel and not self.kernel._prepare(*self.arguments(*self.examples())):
            raise Unsupported("Its program needs fixed sizes")

    def tune(self, calls: Sequence[Sequence[Any]], **options: Any) -> Tuning | None:
        """For calls with inputs like these, with the keywords of `Kernel.tune`. Views alone have nothing to tune."""
        if not self.kernel:
            return None
        if not (ranges := self._ranges(calls)):
            return self.kernel.tune(*self.arguments(*calls[0]), **options)
        names = [name for name, (low, high) in ranges.items() if low < high]
        counts = Counter(tuple(self._numbers(inputs).sizes[name] for name in names) for inputs in calls)
        weights = [(dict(zip(names, sizes, strict=True)), count) for sizes, count in counts.items() if names]
        with self._on_its_device():
            return self.kernel.tune(**{"sizes": ranges, "weights": weights, "target": self._device.type, **options})

    def is_tuned(self, calls: Sequence[Sequence[Any]]) -> bool:
        """For each of these calls."""
        if not self.kernel:
            return True
        requests = (self.kernel._request(self.arguments(*inputs), None, None, None) for inputs in calls)
        config = settings()
        return all(source_for(config).look_up(w, place.device, config).origin == "tuned" for w, place in requests)

    def _ranges(self, calls: Sequence[Sequence[Any]]) -> dict[str, tuple[int, int]]:
        """Their ends are round, so that other calls nearby give the same ones."""
        ranges = {}
        for name, (least, greatest, _) in self._bounds.items():
            seen = [self._numbers(inputs).sizes[name] for inputs in calls]
            top = 1 << (max(*seen, 1) * _TUNED_BEYOND - 1).bit_length()
            ranges[name] = max(least, min(*seen, 0)), top if greatest is None else min(top, greatest)
        return ranges

    def _on_its_device(self) -> contextlib.AbstractContextManager[Any]:
        return torch.cuda.device(self._device) if self._device.type == "cuda" else contextlib.nullcontext()

    def _numbers(self, inputs: Sequence[Any]) -> CallNumbers:
        if (numbers := self.numbers_at(*self.sizes.symbols_in(inputs))) is None:
            raise ArgumentError("a graph was traced for other sizes than these")
        return numbers


def _numbers_at(sizes: CallSizes, *symbols: int) -> CallNumbers | None:
    found = sizes.at(*symbols)
    return None if found is None else CallNumbers(*found)


def _maker(form: TensorForm) -> Callable[..., torch.Tensor]:
    return partial(torch.empty_strided, dtype=form.dtype, device=form.device)
