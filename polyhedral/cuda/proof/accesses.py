"""Lists a kernel's accesses to shared and global memory, each with the barriers and conditions that it comes under."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cuda.emit.integers import ZERO, KnownRange, range_of
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.cuda.instructions import INTRINSICS, Intrinsic
from polyevo.polyhedral.emit.loops import (
    Branch,
    Define,
    Effect,
    Element,
    Instruction,
    Local,
    Loop,
    Offset,
    Operand,
    all_instructions,
    variables_in,
)

Condition = tuple[Offset, Offset]  # the first is less than the second


@dataclass(frozen=True)
class MemoryEvent:
    op: str
    element: Element
    is_write: bool
    conditions: tuple[Condition, ...]
    phase: Offset  # the barriers before it
    group: Offset | None = None  # for the write of an asynchronous copy, the commits before it

    @property
    def intrinsic(self) -> Intrinsic:
        return INTRINSICS[self.op]


@dataclass
class EventLog:
    ranges: Mapping[Local, KnownRange]
    counts: Mapping[str, int]  # of "thread" and of "block", at most
    origins: dict[Local, Define | Loop] = field(default_factory=dict)
    accesses: list[MemoryEvent] = field(default_factory=list)
    waits: list[tuple[Offset, Offset]] = field(default_factory=list)  # the phase, and the groups that are then complete
    names: dict[tuple[object, ...], str] = field(default_factory=dict)  # of uniform values, by their definitions
    divergence: str | None = None  # an operation that needs all threads, under a condition
    lengths: set[Local] = field(default_factory=set)  # what the lengths of loops are made of, where blocks differ in it

    def is_uniform(self, variable: Local, *, in_block: bool = False) -> bool:
        """Whether it comes from the open sizes alone, and so has one value in all threads at all times.

        For the threads of one block, it may come from the block's number too.
        """
        origin = self.origins[variable]
        if isinstance(origin, Loop) or origin.op in ("thread", *INTRINSICS) or (origin.op == "block" and not in_block):
            return False
        sources = (each for operand in origin.operands for each in variables_in(operand))
        return all(self.is_uniform(each, in_block=in_block) for each in sources)

    def uniform_name(self, variable: Local) -> str:
        """One name for a uniform value, however often the kernel computes it."""

        def described(operand: Operand) -> object:
            if isinstance(operand, Linear):
                return frozenset((self.uniform_name(each), factor) for each, factor in operand.terms), operand.constant
            return self.uniform_name(operand) if isinstance(operand, Local) else operand

        origin = self.origins[variable]
        assert isinstance(origin, Define)
        return self.names.setdefault((origin.op, variable.type, *map(described, origin.operands)), variable.name)


def trace(kernel: KernelCode) -> EventLog:
    traced = EventLog(kernel.ranges, {"thread": kernel.plan.threads, "block": kernel.most_blocks})
    _walk(traced, kernel.body, (), ZERO, ZERO)
    return traced


def _count(body: list[Instruction], op: str) -> Offset:
    """How often it runs. That must stay linear, so an outer loop around an open count is counted once."""
    total = ZERO
    for each in body:
        if isinstance(each, Loop):
            inner = _count(each.body, op)
            total += inner if inner.terms else each.stop * inner.constant
        else:
            total += int(isinstance(each, Effect) and each.op == op)
    return total


def _is_closed(body: list[Instruction]) -> bool:
    """Whether it ends with nothing pending, so that no access in it can meet one of a later iteration."""
    if body and isinstance(body[-1], Loop):
        return _is_closed(body[-1].body)
    return body[-2:] == [Effect("wait", (0,)), Effect("barrier")]


def _walk(
    traced: EventLog, body: list[Instruction], conditions: tuple[Condition, ...], phase: Offset, group: Offset
) -> None:
    for instruction in body:
        match instruction:
            case Loop(variable=counter, body=inner):
                traced.origins[counter] = instruction
                counts = _count(inner, "barrier"), _count(inner, "commit")
                if not _runs_alike(traced, instruction) or (
                    any(each.terms for each in counts) and not _is_closed(inner)
                ):
                    _note_divergence(traced, inner)
                elif any(each.constant for each in counts):
                    traced.lengths |= {each for each, _ in instruction.stop.terms if not traced.is_uniform(each)}
                barriers, commits = (ZERO if each.terms else Linear.of(counter) * each.constant for each in counts)
                _walk(traced, inner, conditions, phase + barriers, group + commits)
            case Branch(condition=condition, then=then, otherwise=otherwise):
                _note_divergence(traced, then + otherwise)
                _walk(traced, then, (*conditions, *_comparisons(traced, condition)), phase, group)
                _walk(traced, otherwise, conditions, phase, group)
            case Effect(op="wait", operands=(int(pending),)):
                traced.waits.append((phase, group + -pending))
            case Define(variable=variable, op=op, operands=operands):
                traced.origins[variable] = instruction
                if op in INTRINSICS:
                    traced.accesses += _accesses(traced, op, operands, conditions, phase, group)
            case Effect(op=op, operands=operands):
                traced.accesses += _accesses(traced, op, operands, conditions, phase, group)
        phase, group = phase + _count([instruction], "barrier"), group + _count([instruction], "commit")


def _accesses(
    traced: EventLog,
    op: str,
    operands: tuple[Operand, ...],
    conditions: tuple[Condition, ...],
    phase: Offset,
    group: Offset,
) -> Iterator[MemoryEvent]:
    intrinsic = INTRINSICS[op]
    for use, element in zip(intrinsic.memory, operands, strict=False):
        if isinstance(element, Element) and element.array.space != "register":
            is_late = use == "write" and intrinsic.is_asynchronous
            own = () if use == "write" or not intrinsic.reads_if else _comparisons(traced, operands[intrinsic.reads_if])
            yield MemoryEvent(op, element, use == "write", (*conditions, *own), phase, group if is_late else None)


def _comparisons(traced: EventLog, condition: Operand) -> Iterator[Condition]:
    match traced.origins.get(condition) if isinstance(condition, Local) else None:
        case Define(op="and", operands=operands):
            for operand in operands:
                yield from _comparisons(traced, operand)
        case Define(op="below", operands=(Linear() as left, Linear() as right)):
            yield left, right


def _runs_alike(traced: EventLog, loop: Loop) -> bool:
    """Whether it counts from 0 by 1, at least once, and as often in every thread of a block."""
    is_uniform = all(traced.is_uniform(variable, in_block=True) for variable, _ in loop.stop.terms)
    return loop.start == ZERO and loop.step == 1 and is_uniform and range_of(loop.stop, traced.ranges).least > 0


def _note_divergence(traced: EventLog, body: list[Instruction]) -> None:
    for each in all_instructions(body):
        if isinstance(each, Define | Effect) and each.op in INTRINSICS and INTRINSICS[each.op].together == "block":
            traced.divergence = f"a {each.op}"
