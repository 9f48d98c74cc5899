"""Writes a graph as statements."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import fx

from polyevo.torch._lowering.arrays import Element, FoldedArray, LazyArray, Requirement, Scatter, Shape
from polyevo.torch._lowering.digits import Digits, number
from polyevo.torch._lowering.operators import Sketch, array_for, define, memory_order, result_of
from polyevo.torch._lowering.sharing import stored_nodes
from polyevo.torch._lowering.subscripts import ZERO, At, Division, Index, Linear, unflattened
from polyevo.torch._lowering.terms import (
    Position,
    Read,
    Tensor,
    Term,
    accumulated,
    apply,
    as_stored,
    atoms_in,
    cast,
    compare,
    computed,
    literal,
    read,
    select,
    walk,
)

_MOST_PASSES = 8  # each carries a cut one statement further, and any of them gives a right program


@dataclass(frozen=True)
class Statement:
    target: Read
    assign: str
    value: Term

    @cached_property
    def tensors(self) -> set[Tensor]:
        """Those that it reads or writes."""
        return {each.tensor for each in (*walk(self.target), *walk(self.value)) if isinstance(each, Read)}

    @cached_property
    def points(self) -> int:
        return math.prod(atom.extent for atom in set(atoms_in(self.target, self.value)) if isinstance(atom, Index))


@dataclass(frozen=True)
class Program:
    inputs: dict[fx.Node, Tensor]  # only those that it reads
    outputs: dict[fx.Node, Tensor]  # each has its node's elements, in the order of that node's strides
    refusals: dict[Tensor, str]  # further outputs, with what it means that one is not 0
    statements: list[Statement]


def write_program(inputs: Sequence[fx.Node], sketches: Mapping[fx.Node, Sketch], outputs: Sequence[fx.Node]) -> Program:
    stored, digits = stored_nodes(sketches, outputs), Digits()
    for _ in range(_MOST_PASSES):
        writer = _Writer(digits)
        parameters = {node: writer.add_input(node) for node in inputs}
        tensors = {node: writer.add(node, node in stored, node in outputs) for node in sketches}
        if not digits.refine():
            break
    results = {node: tensor for node in outputs if (tensor := tensors[node])}
    statements, used = _needed(writer.statements, {*results.values(), *writer.refusals})
    return Program(
        {node: each for node, each in parameters.items() if each in used},
        results,
        writer.refusals,
        _ordered(statements),
    )


def parameter_shape(value: torch.Tensor) -> Shape:
    """A broadcast input is passed without its repeats. An integer of rank 0 in a subscript would be compiled in."""
    shape = tuple(
        extent if stride else min(extent, 1) for extent, stride in zip(value.shape, value.stride(), strict=True)
    )
    return shape if shape or value.dtype.is_floating_point else (1,)


def _needed(statements: Sequence[Statement], outputs: set[Tensor]) -> tuple[list[Statement], set[Tensor]]:
    """Operators such as full_like have operands that they never read."""
    kept, used = [], set(outputs)
    for statement in reversed(statements):
        if statement.target.tensor in used:
            kept.append(statement)
            used |= statement.tensors
    return kept[::-1], used


def _ordered(statements: Sequence[Statement]) -> list[Statement]:
    """The optimizer joins only neighbours, so a small pointwise statement moves up from between the large ones."""
    ordered: list[Statement] = []
    for statement in statements:
        position = len(ordered)
        for earlier in reversed(range(position)) if statement.assign == "=" else ():
            if ordered[earlier].target.tensor in statement.tensors:
                break
            if ordered[earlier].points > statement.points:
                position = earlier
        ordered.insert(position, statement)
    return ordered


@dataclass(frozen=True)
class _Storage:
    """A tensor that holds a node: a dimension for each digit, in the node's order in memory."""

    tensor: Tensor
    digits: dict[int, list[Index]]  # by the node's dimension, outermost first

    @property
    def everywhere(self) -> At:
        return tuple(number(self.digits[d]) for d in sorted(self.digits))

    def place(self, at: At) -> Read:
        parts = (unflattened(at[d], [each.extent for each in digits]) for d, digits in self.digits.items())
        return Read(self.tensor.dtype, self.tensor, tuple(subscript for part in parts for subscript in part))

    def element(self, at: At) -> Term:
        return read(self.tensor, self.place(at).at)


class _Writer:
    def __init__(self, digits: Digits) -> None:
        self.digits = digits
        self.arrays: dict[fx.Node, LazyArray] = {}
        self.storages: dict[Tensor, _Storage] = {}
        self.statements: list[Statement] = []
        self.refusals: dict[Tensor, str] = {}

    def add_input(self, node: fx.Node) -> Tensor:
        result = result_of(node)
        tensor = Tensor(_name(node), result.dtype, parameter_shape(node.meta["val"]))
        is_whole = [whole == extent for whole, extent in zip(result.shape, tensor.shape, strict=False)]

        def element(at: At) -> Term:
            if 0 in result.shape:
                return literal(0, result.dtype)
            subscripts = tuple(each if whole else ZERO for each, whole in zip(at, is_whole, strict=True))
            return read(tensor, subscripts or (ZERO,) * len(tensor.shape))

        self.arrays[node] = array_for(node, element)
        return tensor

    def add(self, node: fx.Node, is_stored: bool, is_output: bool) -> Tensor | None:
        """Gives the tensor that holds the node, if one does. Readers get the value rounded to the node's type."""
        result, definition = define(node, self.arrays.__getitem__)
        for position, requirement in enumerate(result.requirements):
            self.require((node, "requirement", position), requirement)
        dtype = result.dtype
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
            case _:
                element = definition
        if storage is None and is_stored and 0 not in result.shape:
            storage = self.storage(node, dtype)
            value = cast(element(storage.everywhere), computed(dtype))
            if not is_output:  # a temporary has the type of its value
                value = as_stored(value, dtype)
                storage = self.storage(node, value.dtype)
            self.write(storage.place(storage.everywhere), "=", value)
        self.arrays[node] = array_for(node, storage.element if storage else lambda at: cast(element(at), dtype))
        return storage.tensor if storage else None

    def storage(self, node: fx.Node, dtype: torch.dtype, suffix: str = "") -> _Storage:
        value = node.meta["val"]
        order = memory_order(value)
        digits = {d: self.digits.of((node, d), value.shape[d]) for d in order}
        tensor = Tensor(_name(node) + suffix, dtype, tuple(each.extent for d in order for each in digits[d]))
        self.storages[tensor] = _Storage(tensor, digits)
        return self.storages[tensor]

    def box(self, owner: Hashable, extents: Shape) -> tuple[At, list[Index]]:
        digits = [self.digits.of((owner, "box", d), extent) for d, extent in enumerate(extents)]
        return tuple(map(number, digits)), [digit for each in digits for digit in each]

    def fold(self, node: fx.Node, storage: _Storage, fold: FoldedArray) -> _Storage:
        at = storage.everywhere
        if 0 in fold.extents:  # PyTorch has an empty maximum or minimum only for `any` and `all`
            self.write(storage.place(at), "=", literal(int(fold.op in ("*", "min")), fold.dtype))
            return storage
        inner, indices = self.box(node, fold.extents)
        self.reduce(storage.place(at), f"{fold.op}=!", fold.term(at, inner), indices)
        return storage

    def scatter(self, node: fx.Node, storage: _Storage, scatter: Scatter) -> _Storage:
        dtype = computed(storage.tensor.dtype)
        self.write(storage.place(storage.everywhere), "=", cast(scatter.base(storage.everywhere), dtype))
        if 0 not in scatter.extents:
            at, indices = self.box(node, scatter.extents)
            place = scatter.place(at)
            self.reduce(storage.place(place), "+=", cast(scatter.term(at), dtype), indices)
        return storage

    def require(self, owner: Hashable, requirement: Requirement) -> None:
        if 0 not in requirement.extents:
            tensor = Tensor("Refused", torch.int32, ())
            self.refusals[tensor] = requirement.message
            at, indices = self.box(owner, requirement.extents)
            is_refused = select(requirement.holds(at), literal(0, torch.int32), 1)
            self.reduce(Read(torch.int32, tensor, ()), "max=!", is_refused, indices)

    def reduce(self, target: Read, assign: str, term: Term, indices: Sequence[Index]) -> None:
        """The language does not iterate an index that the term leaves out, as it does a broadcast operand's."""
        used = atoms_in(target, term)
        unused = [index for index in indices if index not in used]
        if assign.startswith("+"):
            term = apply("*", term, math.prod(index.extent for index in unused))
        elif assign.startswith("*"):
            for index in unused:
                term = select(compare(">=", Position(torch.int64, Linear.of(index)), 0), term, 1)
        self.write(target, assign if indices or assign == "+=" else "=", term)

    def write(self, target: Read, assign: str, value: Term) -> None:
        self.statements.append(Statement(target, assign, value))
        for atom in atoms_in(target, value):
            if isinstance(atom, Division):
                self.digits.avoid(atom)
        for each in walk(value):
            if isinstance(each, Read) and (storage := self.storages.get(each.tensor)):
                digits = [digit for digits in storage.digits.values() for digit in digits]
                for digit, subscript in zip(digits, each.at, strict=True):
                    self.digits.follow(digit, subscript)


def _finished(finish: Callable[[Term, At], Term], total: _Storage, at: At) -> Term:
    return finish(total.element(at), at)


def _name(node: fx.Node) -> str:
    """Such as `LogSoftmax`. The printer tells equal names apart."""
    words = [word for word in node.meta.get("name", node.name).replace(".", "_").split("_") if word.isalnum()]
    name = "".join(word[0].upper() + word[1:] for word in words).rstrip("0123456789")
    return name if name.isidentifier() else "T"
