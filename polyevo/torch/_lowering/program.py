"""Writes a graph as statements."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import fx

from polyevo._core.dtypes import DType
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Apply, Cast, Expr, Read, walk
from polyevo.dsl.formatter import needed
from polyevo.dsl.program import Program
from polyevo.dsl.sized import Range, Reduction, Statement
from polyevo.dsl.sizes.formula import ZERO, formula
from polyevo.dsl.sizes.linear import integer, is_size
from polyevo.torch._lowering.arrays import (
    CalledDef,
    Element,
    FoldedArray,
    LazyArray,
    Requirement,
    RunningArray,
    Scatter,
)
from polyevo.torch._lowering.digits import Digits, number
from polyevo.torch._lowering.operators import Sketch, array_for, define
from polyevo.torch._lowering.sharing import stored_nodes
from polyevo.torch._lowering.subscripts import (
    At,
    Digit,
    Subscript,
    digit_of,
    digits_in,
    parsed,
    replaced,
    subscript_of,
    unflattened,
)
from polyevo.torch._lowering.symbols.forms import GraphForms, TensorForm
from polyevo.torch._lowering.symbols.lengths import Shape, exact, length, product, typical
from polyevo.torch._lowering.terms import (
    AnyType,
    DeclaredTensor,
    ShapedRead,
    accumulated,
    apply,
    as_stored,
    cast,
    compare,
    computed,
    declared,
    literal,
    place,
    read,
    select,
    typed,
    within,
)

_REDUCTIONS: dict[str, Reduction] = {"+": "add", "*": "mul", "min": "min", "max": "max"}
_MOST_PASSES = 8  # each carries a cut one statement further, and any of them gives a right program


@dataclass(frozen=True, kw_only=True)
class CallStatement(Statement):
    """Its value's operands are the arguments, where a read stands for a whole tensor.

    It is listed for each of its targets that is read, and takes effect at the first.
    """

    callee: Program
    targets: tuple[str, ...]


@dataclass(frozen=True)
class TracedProgram:
    inputs: dict[
        fx.Node, DeclaredTensor
    ]  # only those that it reads. Where sizes are open, each is in `parameter_order`
    outputs: dict[fx.Node, DeclaredTensor]  # each has its node's elements, in the order of that node's strides
    refusals: dict[DeclaredTensor, str]  # further outputs, with what it means that one is not 0
    statements: list[Statement]


def write_program(
    inputs: Sequence[fx.Node], sketches: Mapping[fx.Node, Sketch], outputs: Sequence[fx.Node], forms: GraphForms
) -> TracedProgram:
    stored, digits = stored_nodes(sketches, outputs), Digits()
    for _ in range(_MOST_PASSES):
        writer = _Writer(digits, forms)
        parameters = {node: writer.add_input(node) for node in inputs}
        tensors = {node: writer.add(node, node in stored, node in outputs) for node in sketches}
        if not digits.refine():
            break
    results = {node: tensor for node in outputs if (tensor := tensors[node])}
    wanted = (each.name for each in (*results.values(), *writer.refusals))
    # Operators such as full_like have operands that they never read.
    statements, used = needed(writer.statements, wanted, lambda statement: statement.target)
    return TracedProgram(
        {node: each for node, each in parameters.items() if each.name in used},
        results,
        writer.refusals,
        _ordered(statements),
    )


def parameter_shape(form: TensorForm) -> Shape:
    """A broadcast input is passed without its repeats. An integer of rank 0 in a subscript would be compiled in."""
    shape = tuple(
        extent if stride or not extent else 1 for extent, stride in zip(form.shape, form.strides, strict=True)
    )
    return shape if shape or form.dtype.is_floating_point else (1,)


def parameter_order(form: TensorForm) -> list[int]:
    """Its dimensions in memory, where those that are passed with one element keep their place."""
    shape = parameter_shape(form)
    moving = iter(d for d in form.order if shape[d] != 1)
    return [d if extent == 1 else next(moving) for d, extent in enumerate(shape)]


def _ordered(statements: Sequence[Statement]) -> list[Statement]:
    """The optimizer joins only neighbours, so a small pointwise statement moves up from between the large ones."""
    ordered: list[Statement] = []
    points = {each: math.prod(typical(length(formula(own.high))) for own in each.ranges) for each in statements}
    for statement in statements:
        position = len(ordered)
        reads = {node.tensor for node in walk(*statement.subscripts, statement.value) if isinstance(node, Read)}
        is_pointwise = statement.reduction is None and not isinstance(statement, CallStatement)
        for earlier in reversed(range(position)) if is_pointwise else ():
            if ordered[earlier].target in (statement.target, *reads):
                break
            if points[ordered[earlier]] > points[statement]:
                position = earlier
        ordered.insert(position, statement)
    return ordered


@dataclass(frozen=True)
class _Storage:
    """A tensor that holds a node: a dimension for each digit, in the node's order in memory."""

    tensor: DeclaredTensor
    digits: dict[int, list[Digit]]  # by the node's dimension, outermost first

    @property
    def everywhere(self) -> At:
        return tuple(number(self.digits[d]) for d in sorted(self.digits))

    def place(self, at: At) -> Read:
        parts = (unflattened(at[d], [each.extent for each in digits]) for d, digits in self.digits.items())
        return place(self.tensor, tuple(subscript for part in parts for subscript in part))

    def element(self, at: At) -> Expr:
        return cast(self.place(at), self.tensor.dtype.computed)


class _Writer:
    def __init__(self, digits: Digits, forms: GraphForms) -> None:
        self.digits, self.forms = digits, forms
        self.arrays: dict[fx.Node, LazyArray] = {}
        self.storages: dict[str, _Storage] = {}
        self.parameters: dict[str, _Storage] = {}  # those whose dimensions may be cut
        self.statements: list[Statement] = []
        self.refusals: dict[DeclaredTensor, str] = {}
        self.calls: dict[object, CallStatement] = {}

    def add_input(self, node: fx.Node) -> DeclaredTensor:
        form, name = self.forms[node], f"{_name(node)}.{node.name}"
        if form.span:
            line = declared(name, form.dtype, (form.span,))
            self.arrays[node] = array_for(node, self.forms, lambda at: read(line, (_offset(at, form.strides),)))
            return line
        shape = parameter_shape(form)
        tensor = declared(name, form.dtype, shape)
        whole: Element = partial(read, tensor)
        if self.forms.is_open:
            digits = {d: self.digits.of((node, d), shape[d]) or [digit_of(node, 1, 1)] for d in parameter_order(form)}
            tensor = declared(name, form.dtype, tuple(each.extent for own in digits.values() for each in own))
            self.parameters[name] = _Storage(tensor, digits)
            whole = self.parameters[name].element

        def element(at: At) -> Expr:
            if 0 in form.shape:
                return literal(0, form.dtype)
            subscripts = tuple(
                each if own == extent else ZERO for each, own, extent in zip(at, shape, form.shape, strict=False)
            )
            return whole(subscripts or (ZERO,) * len(shape))

        self.arrays[node] = array_for(node, self.forms, element)
        return tensor

    def add(self, node: fx.Node, is_stored: bool, is_output: bool) -> DeclaredTensor | None:
        """Gives the tensor that holds the node, if one does. Readers get the value rounded to the node's type."""
        result, definition = define(node, self.forms, self.arrays.__getitem__)
        for position, requirement in enumerate(result.requirements):
            self.require((node, "requirement", position), requirement)
        dtype, rank = result.dtype, len(result.shape)
        self.digits.uncut.update((node, d) if d < rank else (node, "box", d - rank) for d in result.uncut)
        storage = None
        match definition:
            case Scatter() if is_output or accumulated(dtype) is dtype:
                storage = self.scatter(node, self.storage(node, dtype), definition)
            case Scatter():
                total = self.scatter(node, self.storage(node, accumulated(dtype), "Total"), definition)
                element: Element = total.element
            case FoldedArray(finish=None) if is_output or definition.dtype is dtype:
                storage = self.fold(node, self.storage(node, dtype), definition)
            case FoldedArray():
                total = self.fold(node, self.storage(node, definition.dtype, "Total"), definition)
                element = partial(_finished, definition.finish, total) if definition.finish else total.element
            case RunningArray() if definition.dtype is dtype:
                storage = self.run(node, definition)
            case RunningArray():
                element = self.run(node, definition, "Total").element
            case CalledDef():
                element = partial(read, declared(self.call(node, definition), dtype, result.shape))
            case _:
                element = definition
        if storage is None and is_stored and 0 not in result.shape:
            storage = self.storage(node, dtype)
            value = cast(element(storage.everywhere), computed(dtype))
            if not is_output:  # a temporary has the type of its value
                value = as_stored(value, dtype)
                storage = self.storage(node, value.dtype)
            self.write(storage.place(storage.everywhere), None, value)
        self.arrays[node] = array_for(
            node, self.forms, storage.element if storage else lambda at: cast(element(at), dtype)
        )
        return storage.tensor if storage else None

    def storage(self, node: fx.Node, dtype: AnyType, suffix: str = "") -> _Storage:
        shape, order = self.forms[node].shape, self.forms[node].order
        digits = {d: self.digits.of((node, d), shape[d]) for d in order}
        tensor = declared(
            f"{_name(node)}{suffix}.{node.name}", dtype, tuple(each.extent for d in order for each in digits[d])
        )
        self.storages[tensor.name] = _Storage(tensor, digits)
        return self.storages[tensor.name]

    def box(self, owner: Hashable, extents: Shape) -> tuple[At, list[Digit]]:
        digits = [self.digits.of((owner, "box", d), extent) for d, extent in enumerate(extents)]
        return tuple(map(number, digits)), [digit for each in digits for digit in each]

    def fold(self, node: fx.Node, storage: _Storage, fold: FoldedArray) -> _Storage:
        at = storage.everywhere
        if 0 in fold.extents:  # PyTorch has an empty maximum or minimum only for `any` and `all`
            self.write(storage.place(at), None, literal(int(fold.op in ("*", "min")), fold.dtype))
            return storage
        inner, indices = self.box(node, fold.extents)
        self.reduce(storage.place(at), _REDUCTIONS[fold.op], fold.term(at, inner), indices)
        return storage

    def scatter(self, node: fx.Node, storage: _Storage, scatter: Scatter) -> _Storage:
        dtype = storage.tensor.dtype.computed
        self.write(storage.place(storage.everywhere), None, cast(scatter.base(storage.everywhere), dtype))
        if 0 not in scatter.extents:
            at, indices = self.box(node, scatter.extents)
            target, term = storage.place(scatter.place(at)), cast(scatter.term(at), dtype)
            self.reduce(target, _REDUCTIONS[scatter.op], term, indices, reset=False)
        return storage

    def run(self, node: fx.Node, running: RunningArray, suffix: str = "") -> _Storage:
        self.digits.uncut.add((node, running.dim))
        storage = self.storage(node, running.dtype, suffix)
        at = storage.everywhere
        term, before = typed(running.term(at)), storage.element(replaced(at, running.dim, at[running.dim] - 1))
        self.write(storage.place(at), None, select(within(at[running.dim], None, 1), term, running.join(before, term)))
        return storage

    def call(self, node: fx.Node, called: CalledDef) -> str:
        """The name of the tensor that holds that output."""
        if (key := (node.target, node.args[:-1])) not in self.calls:
            arguments = tuple(
                self.whole(f"Argument.{node.name}.{n}", each) if isinstance(each, LazyArray) else exact(each).expr
                for n, each in enumerate(called.arguments)
            )
            targets = tuple(f"Called.{node.name}.{n}" for n in range(len(called.program.outputs)))
            value = Apply(DType.INT64, "call", arguments)
            self.calls[key] = CallStatement(
                "", (), None, False, value, (), NOWHERE, callee=called.program, targets=targets
            )
        self.statements.append(replace(self.calls[key], target=self.calls[key].targets[called.position]))
        return self.statements[-1].target

    def whole(self, name: str, array: LazyArray) -> Read:
        """A tensor with the array's own shape and type. It is a copy of this name, unless there is one already."""
        self.digits.uncut.update((name, d) for d in range(len(array.shape)))
        at = tuple(subscript_of(digit_of((name, d), 1, extent)) for d, extent in enumerate(array.shape))
        target = place(declared(name, array.dtype, array.shape), at)
        value = array.broadcast(at)
        if isinstance(value, ShapedRead) and (value.subscripts, value.shape) == (target.subscripts, target.shape):
            name = value.tensor if value.dtype is target.dtype else name
        if name == target.tensor:
            self.write(target, None, typed(value) if value.dtype is target.dtype else Cast(target.dtype, typed(value)))
        return Read(target.dtype, name, (), NOWHERE)

    def require(self, owner: Hashable, requirement: Requirement) -> None:
        if 0 not in requirement.extents:
            tensor = declared(f"Refused.{len(self.refusals)}", torch.int32, ())
            self.refusals[tensor] = requirement.message
            at, indices = self.box(owner, requirement.extents)
            is_refused = select(requirement.holds(at), literal(0, torch.int32), 1)
            self.reduce(place(tensor, ()), "max", is_refused, indices)

    def reduce(
        self, target: Read, reduction: Reduction, term: Expr, indices: Sequence[Digit], reset: bool = True
    ) -> None:
        """The language does not iterate an index that the term leaves out, as it does a broadcast operand's."""
        used = digits_in(target, term)
        unused = [index for index in indices if index not in used]
        if reduction == "add":
            term = apply("*", term, product(index.extent for index in unused))
        elif reduction == "mul":
            for index in unused:
                term = select(compare(">=", index, 0), term, 1)
        self.write(target, reduction if indices or not reset else None, term, reset and bool(indices))

    def write(self, target: Read, reduction: Reduction | None, value: Expr, reset: bool = False) -> None:
        ranges = tuple(Range(each.name, integer(0), exact(each.extent).expr) for each in digits_in(target, value))
        self.statements.append(Statement(target.tensor, target.subscripts, reduction, reset, value, ranges, NOWHERE))
        for node in walk(target, value):
            match node:
                case Apply(DType.INT64, "div" | "mod", (dividend, divisor)) if is_size(divisor):
                    self.digits.avoid(parsed(dividend), length(formula(divisor)))
        for digit, subscript in _uses(self.storages, value):
            self.digits.follow(digit, subscript)
        for digit, subscript in _uses(self.storages | self.parameters, target, value) if self.forms.is_open else ():
            self.digits.keep_affine(digit, subscript)


def _offset(at: At, strides: Shape) -> Subscript:
    return sum((each * exact(stride) for each, stride in zip(at, strides, strict=True)), ZERO)


def _uses(storages: Mapping[str, _Storage], *roots: Expr) -> Iterator[tuple[Digit, Subscript]]:
    """Each subscript of these tensors, with the digit that it addresses."""
    for node in walk(*roots):
        if isinstance(node, Read) and (storage := storages.get(node.tensor)):
            digits = [digit for digits in storage.digits.values() for digit in digits]
            yield from zip(digits, map(parsed, node.subscripts), strict=True)


def _finished(finish: Callable[[Expr, At], Expr], total: _Storage, at: At) -> Expr:
    return finish(total.element(at), at)


def _name(node: fx.Node) -> str:
    """Such as `LogSoftmax`. A suffix after a dot tells equal names apart, until the text numbers them."""
    words = [word for word in node.meta.get("name", node.name).replace(".", "_").split("_") if word.isalnum()]
    name = "".join(word[0].upper() + word[1:] for word in words).rstrip("0123456789")
    return name if name.isidentifier() else "T"
