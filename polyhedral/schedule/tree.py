"""The schedule tree, and the pieces that both targets build theirs from.

A leaf is one statement to isl, and each of its instances is a whole register or thread tile. Its coordinates are
counters of tiles. Its spans say, in terms of those, which points of its stage an instance covers. The tree stops there,
since isl is slow at unrolling and knows nothing of lanes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Generic, TypeVar

import islpy as isl

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import Size, formula
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.footprints import Span
from polyevo.polyhedral.analysis.notation import Notation
from polyevo.polyhedral.ir.nodes import (
    TRUE,
    Buffer,
    Load,
    both,
)

Layout = TypeVar("Layout")


@dataclass(frozen=True)
class Site:
    """A place in a loop nest."""

    counters: tuple[str, ...] = ()  # of the loops around it; each starts at 0
    condition: Expr = TRUE  # on those
    time: tuple[Expr, ...] = ()  # its lexicographic order is the plain program's, which every tree is checked against

    def inside(self, counter: str, *bounds: Expr) -> "Site":
        return Site((*self.counters, counter), reduce(both, bounds, self.condition), (*self.time, index(counter)))

    def at(self, turn: int) -> "Site":
        return replace(self, time=(*self.time, integer(turn)))


@dataclass(frozen=True, eq=False)
class Leaf:
    name: str
    site: Site
    work: object  # what the target emits for it
    spans: Mapping[str, Span] = field(default_factory=dict)
    reads: tuple[Load, ...] = ()
    writes: tuple[Load, ...] = ()
    is_atomic: bool = False  # whether its updates of one element may come in any order
    # Set for a recurrence, whose reads need its own writes: the indices whose points run at once within an instance.
    lanes: tuple[str, ...] | None = None

    @property
    def instance(self) -> str:
        return f"{self.name}[{', '.join(self.site.counters)}]"


@dataclass(frozen=True)
class Band:
    """Loops over some counters, in rising order. They are sequential, but for those under a `Parallel` mark."""

    counters: tuple[str, ...]
    body: "Node"
    site: Site  # of the body


@dataclass(frozen=True)
class Branches:
    """Parts that run one after another."""

    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Filter:
    """One of several branches, which takes only some instances of its leaves."""

    condition: Expr
    body: "Node"


@dataclass(frozen=True)
class Mark:
    note: object  # a `Parallel`, a `StoredAt`, or one of the target's own; its `str` names it in the tree
    body: "Node"


Node = Leaf | Band | Branches | Filter | Mark


@dataclass(frozen=True)
class Parallel:
    """Marks the band below it: its iterations are tasks, which go to a CPU's threads or to a GPU's blocks."""

    def __str__(self) -> str:
        return "tasks"


@dataclass(frozen=True)
class Box:
    """The part of a buffer that is stored at one time."""

    buffer: Buffer
    origin: tuple[Expr, ...]  # the first element's subscripts, in counters
    sizes: tuple[Size, ...]
    ring: int | None = None  # a dimension that wraps around, so that an element takes the place of an earlier one

    @staticmethod
    def whole(buffer: Buffer) -> "Box":
        return Box(buffer, (integer(0),) * len(buffer.sizes), buffer.sizes)

    def within(self, access: Load) -> tuple[Expr, ...]:
        """The access's subscripts, counted from the origin."""
        pairs = zip(access.subscripts, self.origin, strict=True)
        within = [expression(linear(subscript) - linear(start)) for subscript, start in pairs]
        if (d := self.ring) is not None:
            within[d] = Apply(DType.INT64, "mod", (access.subscripts[d], formula(self.sizes[d])))
        return tuple(within)


@dataclass(frozen=True)
class StoredAt:
    """Marks where buffers are stored: they hold nothing on entry, and each value of the counters has its own."""

    boxes: tuple[Box, ...]
    counters: tuple[str, ...]

    def __str__(self) -> str:
        return f"stores {', '.join(box.buffer.name for box in self.boxes)}"


def nested(outer: Site, inner: Site, body: Node) -> Node:
    """The body, under the loops that lead from one site to the other."""
    counters = inner.counters[len(outer.counters) :]
    return Band(counters, body, inner) if counters else body


def stored(site: Site, boxes: tuple[Box, ...], body: Node) -> Node:
    return Mark(StoredAt(boxes, site.counters), body) if boxes else body


def descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in () if isinstance(node, Leaf) else node.parts if isinstance(node, Branches) else (node.body,):
        yield from descendants(child)


def leaves_of(node: Node) -> list[Leaf]:
    return list(dict.fromkeys(each for each in descendants(node) if isinstance(each, Leaf)))


@dataclass(frozen=True, eq=False)
class Tree:
    """isl's tree, and what its names stand for. Any edit of `schedule` that `check_tree` accepts can be lowered."""

    schedule: isl.Schedule
    leaves: Mapping[str, Leaf]
    notes: Mapping[str, object]  # by the names of their marks
    notation: Notation


@dataclass(frozen=True)
class Scheduled(Generic[Layout]):
    tree: Tree
    layout: Layout  # what the target's lowering needs beside the loops: its plan, and where the buffers are


def build_tree(root: Node) -> Tree:
    notation, leaves = Notation(), leaves_of(root)
    notes: dict[str, object] = {}

    def instances(node: Node) -> isl.UnionSet:
        condition = notation.condition(node.condition if isinstance(node, Filter) else TRUE)
        return notation.union_set(f"{leaf.instance} : {condition}" for leaf in leaves_of(node))

    def put(node: Node, at: isl.ScheduleNode) -> isl.ScheduleNode:
        """In the place of one of isl's leaves. Returns what then stands there."""
        match node:
            case Band(counters=counters, body=body):
                members = ([f"{leaf.instance} -> [({counter})]" for leaf in leaves_of(body)] for counter in counters)
                at = at.insert_partial_schedule(notation.members(members))
                for member in range(len(counters)):
                    at = at.band_member_set_ast_loop_type(member, isl.ast_loop_type.atomic)
                return put(body, at.child(0)).parent()
            case Branches(parts=(only,)):
                return put(only, at)
            case Branches(parts=parts):
                filters = isl.UnionSetList.alloc(sets.context, len(parts))
                at = at.insert_sequence(reduce(isl.UnionSetList.add, map(instances, parts), filters))
                for position, part in enumerate(parts):
                    at = put(part.body if isinstance(part, Filter) else part, at.grandchild(position, 0)).grandparent()
            case Mark(note=note, body=body):
                name = f"{len(notes)}: {note}"
                notes[name] = note
                return put(body, at.insert_mark(isl.Id(name, context=sets.context)).child(0)).parent()
        return at

    domains = (
        f"{leaf.instance} : "
        + sets.conjunction([*(f"{c} >= 0" for c in leaf.site.counters), notation.condition(leaf.site.condition)])
        for leaf in leaves
    )
    schedule = put(root, isl.Schedule.from_domain(notation.union_set(domains)).get_root().child(0)).get_schedule()
    return Tree(schedule, {leaf.name: leaf for leaf in leaves}, notes, notation)
