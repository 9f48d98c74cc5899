"""Builds a kernel's schedule tree.

    tasks: tiles of the shared loops, one for each block, which store the kernel's own temporaries
      one branch for each stage:
        band: the block's passes over the stage's axes
          start the sums
          band: the first steps' copies to shared memory, where there are buffers for several
          band: the steps of the reduction: wait for this one's copy, copy a later one, and reduce
          gather the threads' partial results
          finish: the stores

A leaf is one tile for all the block's threads. Without copies, one leaf runs the whole reduction.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import Size, formula, product, tiles_in
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.cuda.barriers import Phase, with_barriers
from polyevo.polyhedral.cuda.homes import Home, choose_homes
from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, both, compared, load, loads_in
from polyevo.polyhedral.schedule.tasks import local_boxes
from polyevo.polyhedral.schedule.tree import (
    Box,
    Branches,
    Leaf,
    Mark,
    Node,
    Scheduled,
    Site,
    build_tree,
    nested,
    stored,
)

STEP = "step"  # the counter of a reduction's tiles, which are numbered through so that one pipeline runs over them all


@dataclass(frozen=True, eq=False)
class KernelLayout:
    plan: KernelPlan
    homes: Mapping[Buffer, Home]


@dataclass(frozen=True)
class StageStart:
    """Marks the code of the kernel's stage at this position."""

    position: int
    name: str

    def __str__(self) -> str:
        return self.name


def schedule_kernels(plans: Sequence[KernelPlan], gpu: Gpu) -> list[Scheduled[KernelLayout]]:
    scheduled = []
    for plan, boxes in zip(plans, local_boxes([plan.tasks for plan in plans]), strict=True):
        homes = choose_homes(plan, boxes, gpu)
        stages = Branches(tuple(_StageTree(plan, position).build() for position in range(len(plan.mappings))))
        visible = {buffer: home.array for buffer, home in homes.items() if home.array.space != "register"}
        body = with_barriers(stages, plan.tasks.site, visible)
        tree = build_tree(plan.tasks.around([body], tuple(home.box for home in homes.values() if home.box)))
        scheduled.append(Scheduled(tree, KernelLayout(plan, homes)))
    return scheduled


class _StageTree:
    def __init__(self, plan: KernelPlan, position: int) -> None:
        self.position, self.mapping, self.stage = position, plan.mappings[position], plan.mappings[position].stage
        self.task = self.site = plan.tasks.site_of(position)
        self.spans = plan.tasks.spans(position)
        self.counts: list[Size] = []  # of the loops below the task
        for axis in self.stage.axes:
            tile, length = self.mapping.tiles[axis.name], plan.tasks.length(position, axis.name)
            if (count := tiles_in(length, tile)) != 1:
                counter = f"{axis.name}_pass"
                start = expression(linear(index(counter)) * tile)
                self.site = self.site.inside(counter, compared("lt", start, formula(length)))
                self.spans[axis.name] = self.spans[axis.name].cut(counter, tile)
                self.counts.append(count)
        # These stand for the accumulators and for the operands' copies, so that their dependences are checked too.
        self.sums = load(Buffer(f"{self.stage.name}_sums", DType.FLOAT32, (), Role.PACK), ())
        self.tiles = Buffer(f"{self.stage.name}_tiles", DType.FLOAT32, (self.mapping.buffers,), Role.PACK)

    def build(self) -> Node:
        own = [self.sums.buffer] * bool(self.stage.folds) + [self.tiles] * bool(self.mapping.promoted)
        body = stored(self.site, tuple(map(Box.whole, own)), Branches(tuple(self.phases())))
        return Mark(StageStart(self.position, self.stage.name), nested(self.task, self.site, body))

    def leaf(
        self, phase: Phase, site: Site, reads: Sequence[Load] = (), writes: Sequence[Load] = (), name: str = ""
    ) -> Leaf:
        return Leaf(f"{self.stage.name}_{name or phase.kind}", site, phase, self.spans, tuple(reads), tuple(writes))

    def phases(self) -> Iterator[Node]:
        stage, mapping, site, sums = self.stage, self.mapping, self.site, self.sums
        if stage.is_scatter:
            yield replace(self.leaf(Phase("scatter"), site, stage.loads, stage.targets), is_atomic=mapping.is_atomic)
            return
        meets = mapping.sharing_warps > 1  # in shared memory
        if stage.folds:
            yield self.leaf(Phase("start"), site.at(0), writes=[sums])
            yield from self.pipeline(site.at(1)) if mapping.promoted else [self.reduce(Phase("reduce"), site.at(1))]
            yield self.leaf(Phase("gather", writes_scratch=meets), site.at(2), [sums], [sums])
        targets = [store.target for store in stage.stores]
        values = [*(fold.initial for fold in stage.folds), *(store.value for store in stage.stores)]
        reads = loads_in(*values, *(part for target in targets for part in target.operands))
        finish = self.leaf(
            Phase("finish", reads_scratch=meets), site.at(3), reads + [sums] * bool(stage.folds), targets
        )
        lanes = tuple(axis.name for axis in stage.parallel_axes) if stage.is_recurrence else None
        yield replace(finish, is_atomic=mapping.is_atomic, lanes=lanes)
        # The race proof cannot count the barriers of nested loops of open length, so each pass ends with none pending.
        has_barriers = mapping.scratch_bytes or (stage.folds and stage.reads & stage.writes)
        counts = [*self.counts[1:], *(mapping.step_counts.values() if mapping.promoted and self.counts else ())]
        if has_barriers and not all(isinstance(count, int) for count in counts):
            yield self.leaf(Phase("wait"), site.at(4), name="drain")
            yield self.leaf(Phase("barrier"), site.at(4))

    def reduce(self, phase: Phase, site: Site, *copies: Load) -> Leaf:
        stage = self.stage
        updates = [part for update in stage.updates for part in (update.value, *update.target.operands)]
        bounds = [bound for loop in stage.loops for bound in loop.bounds or ()]
        reads = [*loads_in(*(fold.term for fold in stage.folds), *updates, *bounds), self.sums, *copies]
        return self.leaf(phase, site, reads, [self.sums, *(update.target for update in stage.updates)])

    def pipeline(self, site: Site) -> Iterator[Node]:
        steps, ahead = product(self.mapping.step_counts.values()), self.mapping.buffers - 1

        def loop(count: Size) -> tuple[Site, Expr]:
            if count == 1:
                return replace(site, time=(*site.time, integer(0))), integer(0)
            return site.inside(STEP, compared("lt", index(STEP), formula(count))), index(STEP)

        def slot(step: Expr) -> Load:
            return load(self.tiles, (Apply(DType.INT64, "mod", (step, integer(self.mapping.buffers))),))

        def copying(name: str, where: Site, step: Expr) -> list[Leaf]:
            """Where there is no such step, the commit still counts one."""
            exists = both(where.condition, compared("lt", step, formula(steps)))
            own = Site(where.counters, exists, (*site.time, step, integer(0)))
            copy = self.leaf(Phase("copy", step), own, loads_in(*self.mapping.promoted), [slot(step)], name)
            return [copy, self.leaf(Phase("commit"), where, name=f"{name}_commit")]

        if ahead:
            early, step = loop(ahead)
            yield nested(site, early, Branches(tuple(copying("early", early, step))))
        inside, step = loop(steps)
        copies = copying("copy", inside, expression(linear(step) + ahead))
        wait = self.leaf(Phase("wait", pending=max(ahead - 1, 0), writes_scratch=True), inside)
        reduce = self.reduce(Phase("reduce", step, reads_scratch=True), inside.at(1), slot(step))
        yield nested(site, inside, Branches((wait, *copies, reduce) if ahead else (*copies, wait, reduce)))
