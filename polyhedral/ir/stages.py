"""Stages: the loop nests that the optimizer works on.

for each point of `axes`, in any order but along the sequential ones:
    result[f] = fold f's initial value
    for each point of `loops`:
        result[f] = f.op(result[f], f.term)
        the `updates`, in the order of the loops
    the `stores`, which may use the results
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Concatenate, ParamSpec

from polyevo.dsl.expr import Apply, Expr, Index, rewrite, walk
from polyevo.dsl.sized import Reduction
from polyevo.dsl.sizes.extents import Size, formula, typical
from polyevo.dsl.sizes.linear import Intervals, index, integer, is_affine
from polyevo.polyhedral.ir.nodes import (
    Buffer,
    Load,
    Role,
    cast,
    constant,
    has_checks,
    indices_of,
    load,
    loads_in,
    replace_nodes,
    substitute,
)
from polyevo.polyhedral.ir.regions import Region
from polyevo.polyhedral.ir.work import value_nodes

Rest = ParamSpec("Rest")

PART = "part"  # the index that numbers the parts of a split reduction
LARGEST_STAGE = 600  # nodes, up to which passes may grow one; a chain of stencils would grow exponentially


@dataclass(frozen=True)
class Halo:
    """How far a stage computes past each end of its consumers' tile."""

    before: int = 0
    after: int = 0

    @property
    def width(self) -> int:
        return self.before + self.after


@dataclass(frozen=True)
class Axis:
    """An index that runs from 0 to `size`; or a loop between `bounds` that vary, and at most that long."""

    name: str
    size: Size
    bounds: tuple[Expr, Expr] | None = None
    is_sequential: bool = False  # whether its points must run in rising order, as those of a recurrence
    halo: Halo | None = None  # where each task computes its own copy of all that it reads of the stage
    usual: int | None = None  # a guess at its length, where its bounds are read from tensors

    @cached_property
    def extent(self) -> int:
        """At typical sizes."""
        return self.usual or typical(self.size)

    @property
    def is_ragged(self) -> bool:
        return self.usual is not None

    @property
    def is_open(self) -> bool:
        return not isinstance(self.size, int)

    @property
    def range(self) -> tuple[Expr, Expr]:
        return self.bounds or (integer(0), formula(self.size))


@dataclass(frozen=True)
class Fold:
    op: Reduction
    initial: Expr
    term: Expr
    # Whether the term's last operation is the sum's own to round as it likes. One that was inlined is not: its value
    # must have the bits that it has everywhere else.
    owns_term: bool = False

    @property
    def is_float_sum(self) -> bool:
        return self.op == "add" and self.term.dtype.is_float

    @property
    def factors(self) -> tuple[Expr, ...]:
        """Those of a product that fuses with its addition, or none. No other multiply-add is fused unasked."""
        is_fused = self.is_float_sum and self.owns_term and isinstance(self.term, Apply) and self.term.op == "mul"
        return self.term.operands if is_fused else ()


@dataclass(frozen=True)
class Store:
    target: Load
    value: Expr

    @property
    def has_checks(self) -> bool:
        return has_checks(self.target) or has_checks(self.value)


@dataclass(frozen=True)
class Stage:
    name: str  # "s3" for the fourth statement; it prefixes the stage's genes
    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    loops: tuple[Axis, ...] = ()
    folds: tuple[Fold, ...] = ()
    updates: tuple[Store, ...] = ()  # a scatter's, whose accumulators are in memory; or values stored as they fold
    is_recurrence: bool = False  # whether it reads elements that it has itself written
    region: Region = Region()  # noqa: RUF009  # it is frozen

    @property
    def statement(self) -> int:
        """The position of the statement that it comes from."""
        return statement_of(self.name)

    @cached_property
    def indices(self) -> Mapping[str, Axis]:
        return {axis.name: axis for axis in self.axes + self.loops}

    @cached_property
    def extents(self) -> Mapping[str, int]:
        """At typical sizes, like `points` and `outputs`."""
        return {axis.name: axis.extent for axis in self.axes + self.loops}

    @property
    def parallel_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if not axis.is_sequential)

    @property
    def is_sequential(self) -> bool:
        """Whether later points need what earlier ones wrote: in a recurrence's target, or in a state beside it."""
        return self.is_recurrence or any(axis.is_sequential for axis in self.indices.values())

    @property
    def has_halo(self) -> bool:
        return any(axis.halo for axis in self.axes)

    @property
    def points(self) -> int:
        return math.prod(self.extents.values())

    @property
    def outputs(self) -> int:
        """The points of the axes alone."""
        return math.prod(axis.extent for axis in self.axes)

    @property
    def is_rectangular(self) -> bool:
        return not any(loop.bounds for loop in self.loops)

    @property
    def is_ragged(self) -> bool:
        return any(loop.is_ragged for loop in self.loops)

    @cached_property
    def uneven_axes(self) -> frozenset[str]:
        """Those along which the loops change their lengths. The parts of a split are even but for the last."""
        named = frozenset().union(*(indices_of(bound) for loop in self.loops for bound in loop.bounds or ()))
        return named & {axis.name for axis in self.axes} - {PART}

    @property
    def runs(self) -> int:
        """How often a call at typical sizes runs it."""
        return math.prod(repeat.trips for repeat in self.region.repeats)

    @property
    def leading_loop(self) -> Axis | None:
        """The loop that may be cut into blocks, or split across threads."""
        return self.loops[0] if self.loops and not self.loops[0].bounds and not self.is_sequential else None

    @property
    def is_scatter(self) -> bool:
        return bool(self.updates) and not self.folds

    @property
    def is_recomputable(self) -> bool:
        """Whether any of its points may be computed twice, or never: it only fills whole temporaries."""
        if self.updates or self.has_checks or self.reads & self.writes:
            return False
        return all(target.buffer.role is Role.TEMPORARY and self.covers(target) for target in self.targets)

    @cached_property
    def is_stencil(self) -> bool:
        """Whether it reads a temporary at shifted points."""
        subscripts = (each for read in self.loads if read.buffer.role is Role.TEMPORARY for each in read.subscripts)
        return any(map(_is_shifted, subscripts))

    def is_loop(self, name: str | None) -> bool:
        return any(loop.name == name for loop in self.loops)

    @cached_property
    def repeated_nodes(self) -> list[Expr]:
        """The values that are computed at each step of the loops."""
        loops = {loop.name for loop in self.loops}
        roots = [fold.term for fold in self.folds] + [update.value for update in self.updates]
        return [node for node in value_nodes(*roots) if indices_of(node) & loops]

    @cached_property
    def targets(self) -> tuple[Load, ...]:
        return tuple(store.target for store in self.stores + self.updates)

    @cached_property
    def values(self) -> tuple[Expr, ...]:
        """The roots of all that the stage computes, the subscripts of its targets included."""
        return (
            *(part for fold in self.folds for part in (fold.initial, fold.term)),
            *(store.value for store in self.stores + self.updates),
            *(subscript for target in self.targets for subscript in target.subscripts),
            *(bound for loop in self.loops for bound in loop.bounds or ()),
        )

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(loads_in(*self.values))

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        return frozenset(each.buffer for each in self.loads)

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset(target.buffer for target in self.targets)

    @cached_property
    def size(self) -> int:
        """A measure of the code that one point needs."""
        return sum(1 for node in walk(*self.values) if node.operands)

    @property
    def has_checks(self) -> bool:
        return any(has_checks(value) for value in self.values)

    def intervals(self) -> Intervals:
        known = Intervals({})
        for axis in self.axes + self.loops:
            known.bind(axis.name, *axis.range)
        return known

    def covers(self, target: Load) -> bool:
        """Whether the points of the axes are exactly the elements of the target's buffer."""
        names = [each.name for each in target.subscripts if isinstance(each, Index)]
        sizes = [self.indices[each.name].size if isinstance(each, Index) else 1 for each in target.subscripts]
        return sorted(names) == sorted(axis.name for axis in self.axes) and tuple(sizes) == target.buffer.sizes

    def map(self, change: Callable[[Expr], Expr], change_target: Callable[[Expr], Expr] | None = None) -> "Stage":
        """Change each root expression."""

        def changed(store: Store) -> Store:
            target = (change_target or change)(store.target)
            assert isinstance(target, Load)
            return Store(target, change(store.value))

        return replace(
            self,
            loops=tuple(
                replace(loop, bounds=(change(loop.bounds[0]), change(loop.bounds[1]))) if loop.bounds else loop
                for loop in self.loops
            ),
            folds=tuple(replace(fold, initial=change(fold.initial), term=change(fold.term)) for fold in self.folds),
            stores=tuple(map(changed, self.stores)),
            updates=tuple(map(changed, self.updates)),
        )

    def rewritten(self, rule: Callable[[Expr], Expr]) -> "Stage":
        return self.map(lambda root: rewrite(root, rule))

    def replaced(self, nodes: Mapping[Expr, Expr]) -> "Stage":
        """Put other expressions in the place of some of those that the stage reads or computes."""
        if not nodes:
            return self
        return self.map(
            lambda root: replace_nodes(root, nodes),
            lambda target: target.with_operands(tuple(replace_nodes(each, nodes) for each in target.operands)),
        )

    def substituted(self, values: Mapping[str, Expr]) -> "Stage":
        return self.map(lambda root: substitute(root, values))


Stages = tuple[Stage, ...]


def _is_shifted(subscript: Expr) -> bool:
    if isinstance(subscript, Apply) and subscript.op in ("min", "max"):  # as at a clamped border
        return any(map(_is_shifted, subscript.arguments))
    return is_affine(subscript) and bool(indices_of(subscript)) and not isinstance(subscript, Index)


def statement_of(name: str) -> int:
    """The position of the statement that a stage such as `s2f0`, or one of its genes, belongs to."""
    return int(re.findall(r"\d+", name)[0])


def regions_of(stages: Stages) -> list[Stages]:
    return [tuple(run) for _, run in groupby(stages, lambda stage: stage.region)]


def in_each_region(
    rewrite_stages: Callable[Concatenate[Stages, Rest], Stages],
) -> Callable[Concatenate[Stages, Rest], Stages]:
    """For a pass that knows only straight-line code. The stages that it makes join the region."""

    def rewritten(stages: Stages, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Stages:
        return tuple(
            stage if stage.region == run[0].region else replace(stage, region=run[0].region)
            for run in regions_of(stages)
            for stage in rewrite_stages(run, *args, **kwargs)
        )

    return rewritten


def with_buffers(stage: Stage, buffers: Mapping[Buffer, Buffer]) -> Stage:
    """The stage on other buffers of the same shapes."""

    def moved(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer in buffers:
            return load(buffers[node.buffer], node.subscripts, node.guard)
        return node

    return stage if buffers.keys().isdisjoint(stage.reads | stage.writes) else stage.rewritten(moved)


def assignment(name: str, sources: Mapping[Buffer, Buffer | float]) -> Stage:
    """Sets whole buffers of one shape to numbers, or to other buffers."""
    sizes = next(iter(sources)).sizes
    axes = tuple(Axis(f"i{d}", size) for d, size in enumerate(sizes) if size != 1)
    element = tuple(index(f"i{d}") if size != 1 else integer(0) for d, size in enumerate(sizes))
    stores = []
    for buffer, source in sources.items():
        value = load(source, element) if isinstance(source, Buffer) else constant(buffer.dtype.computed, source)
        stores.append(Store(load(buffer, element), cast(buffer.dtype, value)))
    return Stage(name, axes, tuple(stores))


def stable_buffers(stages: Stages) -> set[Buffer]:
    """The buffers that hold one value wherever they are read, so that reads of them may move."""
    read: set[Buffer] = set()
    overwritten: set[Buffer] = set()
    for stage in stages:
        read |= stage.reads - stage.writes if stage.is_recurrence else stage.reads
        overwritten |= stage.writes & read
    return read - overwritten


def without_dead_stores(stages: Stages) -> Stages:
    needed: set[Buffer] = set()
    kept: list[Stage] = []
    for stage in reversed(stages):
        dead = {buffer for buffer in stage.writes if buffer.role is Role.TEMPORARY and buffer not in needed}
        if dead == stage.writes and not stage.has_checks:
            continue
        dead -= stage.reads if stage.is_sequential else frozenset()
        stores, updates = (
            tuple(each for each in part if each.target.buffer not in dead or each.has_checks)
            for part in (stage.stores, stage.updates)
        )
        kept.append(replace(stage, stores=stores, updates=updates) if dead else stage)
        needed |= kept[-1].reads
    return tuple(reversed(kept))
