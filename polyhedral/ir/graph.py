"""The dependence graph of stages, or of groups of them.

Passes hold its nodes in a list, in an order in which they can run. That order comes from the dependences and the
outputs, so the order of independent statements in the text changes nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, Protocol, TypeVar

from polyevo.polyhedral.ir.nodes import Buffer, Role
from polyevo.polyhedral.ir.stages import Stages

_MOST_PARTNERS = 6  # the nearest; a program may have hundreds of stages that read one input


class Accessing(Protocol):
    @property
    def reads(self) -> frozenset[Buffer]: ...

    @property
    def writes(self) -> frozenset[Buffer]: ...


Node = TypeVar("Node", bound=Accessing)


@dataclass
class _Accesses:
    """Those of several nodes together, so that one test stands for a test against each."""

    reads: set[Buffer] = field(default_factory=set)
    writes: set[Buffer] = field(default_factory=set)

    def add(self, node: Accessing) -> None:
        self.reads |= node.reads
        self.writes |= node.writes

    def conflict_with(self, node: Accessing) -> bool:
        """Whether one side writes what the other touches. Their order then matters."""
        return not (
            self.writes.isdisjoint(node.reads)
            and self.writes.isdisjoint(node.writes)
            and self.reads.isdisjoint(node.writes)
        )


def _chained(first: Node, others: Iterable[Node]) -> tuple[list[Node], list[Node]]:
    """Those of the others that must keep their side of `first`, directly or through one another; and the rest."""
    accesses, chained, free = _Accesses(), list[Node](), list[Node]()
    accesses.add(first)
    for other in others:
        if accesses.conflict_with(other):
            accesses.add(other)
            chained.append(other)
        else:
            free.append(other)
    return chained, free


def in_dependence_order(stages: Stages) -> Stages:
    """Depth first from the outputs, so that a value is computed just before its first use, operand by operand."""
    writers: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = {}
    needs: list[list[int]] = []
    for position, stage in enumerate(stages):
        buffers = [access.buffer for access in stage.loads + stage.targets]
        overwritten = [reader for target in stage.targets for reader in readers.pop(target.buffer, ())]
        needs.append([*(writers[buffer] for buffer in buffers if buffer in writers), *overwritten])
        writers |= dict.fromkeys(stage.writes, position)
        for buffer in stage.reads - stage.writes:
            readers.setdefault(buffer, []).append(position)
    outputs = sorted(
        (each for each in writers if each.role is Role.OUTPUT), key=lambda each: (len(each.name), each.name)
    )
    ordered: dict[int, None] = {}

    def visit(position: int) -> None:
        if position not in ordered:
            for needed in needs[position]:
                visit(needed)
            ordered[position] = None

    for position in (*(writers[each] for each in outputs), *range(len(stages))):  # the others only check subscripts
        visit(position)
    return tuple(stages[position] for position in ordered)


def path(stages: Stages) -> Stages:
    """The first stage, the last, and those that must run between the two."""
    after_first, _ = _chained(stages[0], stages[1:-1])
    between, _ = _chained(stages[-1], reversed(after_first))
    return stages[0], *reversed(between), stages[-1]


@dataclass(frozen=True)
class Meeting(Generic[Node]):
    """An order of the nodes in which `partner` and a later node can run together, between `before` and `after`."""

    before: tuple[Node, ...]
    partner: Node
    after: tuple[Node, ...]


def meetings(earlier: Sequence[Node], node: Node) -> Iterator[Meeting[Node]]:
    """For the nodes that touch a buffer of this one's, nearest first, unless a third must run between the two."""
    own, buffers = _Accesses(set(node.reads), set(node.writes)), node.reads | node.writes
    related = (
        at for at in reversed(range(len(earlier))) if not buffers.isdisjoint(earlier[at].reads | earlier[at].writes)
    )
    for at in islice(related, _MOST_PARTNERS):
        waiting, free = _chained(earlier[at], earlier[at + 1 :])
        if not any(map(own.conflict_with, waiting)):
            yield Meeting((*earlier[:at], *free), earlier[at], tuple(waiting))
