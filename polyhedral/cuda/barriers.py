"""Adds barriers to a kernel's schedule tree, each as late as it can be.

A leaf needs one if it touches what another leaf has written since the last barrier, or writes what another has read.
The stages' scratch in shared memory counts as one buffer. A copy into it must wait for its readers, and the readers
wait for the copy's `wait`. `proof/races.py` checks the outcome, element by element.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

from polyevo.dsl.expr import Expr
from polyevo.polyhedral.cuda.homes import overlap
from polyevo.polyhedral.emit.loops import Array
from polyevo.polyhedral.ir.nodes import Buffer
from polyevo.polyhedral.schedule.tree import Band, Branches, Leaf, Node, Site


@dataclass(frozen=True)
class Phase:
    """A leaf's work on a GPU."""

    kind: Literal[
        "start", "copy", "commit", "wait", "reduce", "gather", "finish", "scatter", "barrier", "enter", "feed"
    ]
    step: Expr | None = None  # of the reduction, for a copy and for what reads it; of the kernel's loop, for a feed
    position: int = 0  # of the stage whose operands a feed copies
    pending: int = 0  # the latest commits, which a wait leaves unfinished
    reads_scratch: bool = False
    writes_scratch: bool = False


@dataclass(frozen=True)
class _Touch:
    leaf: Leaf
    array: Array | None  # None for the scratch
    is_write: bool


_Pending = frozenset[_Touch]  # since the last barrier


def with_barriers(body: Node, site: Site, visible: Mapping[Buffer, Array]) -> Node:
    """`visible` are the buffers that several threads can reach. Some may take turns in one place."""
    return _Barriers(visible).through(body, site, frozenset())[0]


class _Barriers:
    def __init__(self, visible: Mapping[Buffer, Array]) -> None:
        self.visible, self.numbers = visible, count()

    def through(self, node: Node, site: Site, pending: _Pending) -> tuple[Node, _Pending]:
        """The node with the barriers that it needs, and what is pending after it."""
        match node:
            case Leaf():
                return self.leaf(node, site, pending)
            case Band():
                return self.band(node, site, pending)
            case Branches():
                parts = []
                for part in node.parts:
                    part, pending = self.through(part, site, pending)
                    parts.append(part)
                return Branches(tuple(parts)), pending
        body, pending = self.through(node.body, site, pending)
        return replace(node, body=body), pending

    def leaf(self, leaf: Leaf, site: Site, pending: _Pending) -> tuple[Node, _Pending]:
        phase = leaf.work
        assert isinstance(phase, Phase)
        if phase.kind == "barrier":
            return leaf, frozenset()
        accesses = [(each, False) for each in leaf.reads] + [(each, True) for each in leaf.writes]
        visible = self.visible
        touches = {
            _Touch(leaf, visible[each.buffer], is_write) for each, is_write in accesses if each.buffer in visible
        }
        touches |= {_Touch(leaf, None, phase.writes_scratch)} if phase.reads_scratch or phase.writes_scratch else set()
        needs = (
            set() if phase.kind == "wait" else touches | {_Touch(leaf, None, True)} if phase.kind == "copy" else touches
        )
        if any(_clash(earlier, later) for earlier in pending for later in needs):
            return self.after_barrier(leaf, site), frozenset(touches)
        return leaf, pending | touches

    def band(self, band: Band, site: Site, pending: _Pending) -> tuple[Node, _Pending]:
        """Each iteration follows another. What precedes the first is waited for outside, not in each."""
        body, before = band.body, None
        while body != before:
            carried = self.through(body, band.site, frozenset())[1]
            before, body = body, self.through(body, band.site, carried)[0]
        entered, after = self.through(body, band.site, pending)
        if entered == body:
            return replace(band, body=body), after
        return self.after_barrier(replace(band, body=body), site), self.through(body, band.site, frozenset())[1]

    def after_barrier(self, node: Node, site: Site) -> Node:
        return Branches((Leaf(f"barrier{next(self.numbers)}", site, Phase("barrier")), node))


def _clash(earlier: _Touch, later: _Touch) -> bool:
    """One leaf's own instances share an element only where one thread has it in both."""
    meet = overlap(earlier.array, later.array) if earlier.array and later.array else earlier.array is later.array
    return meet and earlier.leaf is not later.leaf and (earlier.is_write or later.is_write)
