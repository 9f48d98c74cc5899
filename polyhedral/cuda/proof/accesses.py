"""Lists a kernel's accesses to shared and global memory, each with the barriers and conditions that it comes under."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cuda.emit.integers import ZERO, Range
from polyevo.polyhedral.cuda.emit.lowering import Kernel
from polyevo.polyhedral.emit.loops import (
    Branch,
    Define,
    Effect,
    Element,
    Instruction,
    Loop,
    Offset,
    Operand,
    Variable,
    all_instructions,
)

_WRITES = ("store", "copy", "store_fragment", "atomic")  # to their first operand
_FOR_ALL_THREADS = ("barrier", "commit", "wait", "shuffle")

Condition = tuple[Offset, Offset]  # the first is less than the second


@dataclass(frozen=True)
class Access:
    op: str
    element: Element
    is_write: bool
    conditions: tuple[Condition, ...]
    phase: Offset  # the barriers before it
    group: Offset | None = None  # for the write of an asynchronous copy, the commits before it

    @property
    def is_atomic(self) -> bool:
        return self.op.startswith("atomic")

    @property
    def is_collective(self) -> bool:
        """Whether the threads of a warp make it together."""
        return self.op.endswith("fragment")


@dataclass
class Trace:
    ranges: Mapping[Variable, Range]
    counts: Mapping[str, int]  # of "thread" and of "block"
    origins: dict[Variable, Define | Loop] = field(default_factory=dict)
    accesses: list[Access] = field(default_factory=list)
    waits: list[tuple[Offset, Offset]] = field(default_factory=list)  # the phase, and the groups that are then complete
    divergence: str | None = None  # an operation that needs all threads, under a condition


def trace(kernel: Kernel) -> Trace:
    traced = Trace(kernel.ranges, {"thread": kernel.plan.threads, "block": kernel.plan.blocks})
    _walk(traced, kernel.body, (), ZERO, ZERO)
    return traced


def _count(body: list[Instruction], op: str) -> int:
    """How often it runs. Only loops with constant bounds may hold it."""
    return sum(
        each.stop.constant * _count(each.body, op)
        if isinstance(each, Loop)
        else isinstance(each, Effect) and each.op == op
        for each in body
    )


def _walk(
    traced: Trace, body: list[Instruction], conditions: tuple[Condition, ...], phase: Offset, group: Offset
) -> None:
    for instruction in body:
        match instruction:
            case Loop(variable=counter, body=inner):
                traced.origins[counter] = instruction
                if instruction.start != ZERO or instruction.stop.terms or instruction.step != 1:
                    _note_divergence(traced, inner)
                done = Linear.of(counter)
                _walk(
                    traced,
                    inner,
                    conditions,
                    phase + done * _count(inner, "barrier"),
                    group + done * _count(inner, "commit"),
                )
            case Branch(condition=condition, then=then, otherwise=otherwise):
                _note_divergence(traced, then + otherwise)
                _walk(traced, then, (*conditions, *_comparisons(traced, condition)), phase, group)
                _walk(traced, otherwise, conditions, phase, group)
            case Effect(op="wait", operands=(int(pending),)):
                traced.waits.append((phase, group + -pending))
            case Define(variable=variable, op=op, operands=operands):
                traced.origins[variable] = instruction
                if op == "load":
                    traced.accesses += _accesses(op, operands, conditions, phase, group)
            case Effect(op=op, operands=operands):
                traced.accesses += _accesses(op, operands, conditions, phase, group)
        phase, group = phase + _count([instruction], "barrier"), group + _count([instruction], "commit")


def _accesses(
    op: str, operands: tuple[Operand, ...], conditions: tuple[Condition, ...], phase: Offset, group: Offset
) -> Iterator[Access]:
    for position, element in enumerate(operands):
        if isinstance(element, Element) and element.array.space != "register":
            is_write = position == 0 and op.startswith(_WRITES)
            yield Access(op, element, is_write, conditions, phase, group if is_write and op == "copy" else None)


def _comparisons(traced: Trace, condition: Operand) -> Iterator[Condition]:
    match traced.origins.get(condition) if isinstance(condition, Variable) else None:
        case Define(op="and", operands=operands):
            for operand in operands:
                yield from _comparisons(traced, operand)
        case Define(op="below", operands=(Linear() as left, Linear() as right)):
            yield left, right


def _note_divergence(traced: Trace, body: list[Instruction]) -> None:
    for each in all_instructions(body):
        if isinstance(each, Define | Effect) and each.op in _FOR_ALL_THREADS:
            traced.divergence = f"a {each.op}"
