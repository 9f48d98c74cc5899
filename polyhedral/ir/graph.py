"""The dependence graph of stages, or of groups of them.

Passes hold its nodes in a list, in an order in which they can run. That order comes from the dependences and the
outputs, so the order of independent statements in the text changes nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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


def depends(later: Accessing, earlier: Accessing) -> bool:
    return not (
        earlier.writes.isdisjoint(later.reads)
        and earlier.writes.isdisjoint(later.writes)
        and earlier.reads.isdisjoint(later.writes)
    )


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
    after = [stages[0]]
    for stage in stages[1:-1]:
        after += [stage] if any(depends(stage, each) for each in after) else []
    before = [stages[-1]]
    for stage in reversed(after[1:]):
        before += [stage] if any(depends(each, stage) for each in before) else []
    return stages[0], *reversed(before)


@dataclass(frozen=True)
class Meeting(Generic[Node]):
    """An order of the nodes in which `partner` and a later node can run together, between `before` and `after`."""

    before: tuple[Node, ...]
    partner: Node
    after: tuple[Node, ...]


def meetings(earlier: Sequence[Node], node: Node) -> Iterator[Meeting[Node]]:
    """For the nodes that touch a buffer of this one's, nearest first, unless a third must run between the two."""
    buffers = node.reads | node.writes
    related = (
        at for at in reversed(range(len(earlier))) if not buffers.isdisjoint(earlier[at].reads | earlier[at].writes)
    )
    for at in islice(related, _MOST_PARTNERS):
        before, waiting = list(earlier[:at]), [earlier[at]]
        for other in earlier[at + 1 :]:
            (waiting if any(depends(other, each) for each in waiting) else before).append(other)
        if not any(depends(node, each) for each in waiting[1:]):
            yield Meeting(tuple(before), earlier[at], tuple(waiting[1:]))
