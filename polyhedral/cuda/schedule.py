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

In a joint, some of the stages' branches lie under one more band. It copies their operands a whole turn ahead:

        enter: find the tiles of columns that the block's rows need
        feed the first turn
        band: the turns: wait, feed the next turn, and then one branch for each stage
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Step
from polyevo.dsl.sizes.extents import Size, formula, greatest, product, tiles_in
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.cuda.barriers import Phase, with_barriers
from polyevo.polyhedral.cuda.homes import Home, choose_homes
from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, StageMapping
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
TURN = "turn"  # the counter of a joint's loop, from the first tile that the block needs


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
        rings = {at: _ring_of(mapping) for at, mapping in enumerate(plan.mappings) if mapping.fed}
        stages = Branches(tuple(_branches(plan, rings)))
        visible = {buffer: home.array for buffer, home in homes.items() if home.array.space != "register"}
        body = with_barriers(stages, plan.tasks.site, visible)
        stored_boxes = *(home.box for home in homes.values() if home.box), *map(Box.whole, rings.values())
        tree = build_tree(plan.tasks.around([body], stored_boxes))
        scheduled.append(Scheduled(tree, KernelLayout(plan, homes)))
    return scheduled


def turns_of(plan: KernelPlan) -> Step | None:
    """Stands for the length of a joint's loop. To isl it is a size, though each block works out its own."""
    loop = plan.mappings[plan.looped.start].stage.region.tile_loop
    return Step(DType.INT64, loop.step.number, 1, greatest(loop.high)) if loop else None


def _ring_of(mapping: StageMapping) -> Buffer:
    """Stands for the fed operands' copies, so that their dependences are checked too."""
    return Buffer(f"{mapping.stage.name}_ring", DType.FLOAT32, (max(mapping.fed.values()),), Role.PACK)


def _slot(buffer: Buffer, step: Expr) -> Load:
    return load(buffer, (Apply(DType.INT64, "mod", (step, integer(buffer.shape[0]))),))


def _branches(plan: KernelPlan, rings: Mapping[int, Buffer]) -> Iterator[Node]:
    def stages(positions: range) -> Iterator[Node]:
        return (_StageTree(plan, at, plan.tasks.site_of(at)).build() for at in positions)

    yield from stages(range(plan.looped.start))
    if turns := turns_of(plan):
        yield from _loop(plan, turns, rings)
    yield from stages(range(plan.looped.stop, len(plan.mappings)))


def _loop(plan: KernelPlan, turns: Expr, rings: Mapping[int, Buffer]) -> Iterator[Node]:
    task, turn = plan.tasks.site, index(TURN)
    inside = task.inside(TURN, compared("lt", turn, turns))

    def at(site: Site, when: Expr, position: int) -> Site:
        return replace(site, time=(integer(plan.looped.start), when, integer(position), *task.time))

    def feeding(name: str, site: Site, when: Expr, positions: Sequence[int]) -> Iterator[Leaf]:
        own = at(replace(site, condition=both(site.condition, compared("lt", when, turns))), when, -1)
        for each in positions:
            phase, target = Phase("feed", when, position=each), _slot(rings[each], when)
            yield Leaf(f"{plan.mappings[each].stage.name}_{name}", own, phase, plan.tasks.spans(each), (), (target,))
        if positions:
            yield Leaf(f"{name}_commit", site, Phase("commit"))

    def settling(name: str, site: Site) -> list[Leaf]:
        return [Leaf(f"{name}_{phase.kind}", site, phase) for phase in (Phase("wait"), Phase("barrier"))]

    yield Leaf("enter", task, Phase("enter"))
    yield from feeding("first", task, integer(0), list(rings))
    if moving := [each for each, ring in rings.items() if ring.shape[0] > 1]:
        body: list[Node] = [*settling("fed", inside), *feeding("next", inside, expression(linear(turn) + 1), moving)]
    else:
        body = []
        yield from settling("fed", task) if rings else ()
    for each in plan.looped:
        fed = [_slot(rings[each], turn)] if each in rings else []
        body.append(_StageTree(plan, each, at(inside, turn, each), fed).build())
    if plan.has_open_turns:  # whose barriers the race proof cannot count, so each ends with none pending
        body += settling("turn", inside)
    yield nested(task, inside, Branches(tuple(body)))


class _StageTree:
    def __init__(self, plan: KernelPlan, position: int, site: Site, fed: Sequence[Load] = ()) -> None:
        self.position, self.mapping, self.stage = position, plan.mappings[position], plan.mappings[position].stage
        self.task = self.site = site
        self.fed = fed
        self.spans = plan.tasks.spans(position)
        self.counts: list[Size] = []  # of the loops below the task
        for axis in self.stage.axes:
            tile, length = self.mapping.tiles[axis.name], plan.tasks.length(position, axis.name)
            is_scanned = self.mapping.scan and axis.is_sequential  # by one leaf, which keeps the carry in a register
            if (count := tiles_in(length, tile)) != 1 and not is_scanned:
                counter = f"{axis.name}_pass"
                start = expression(linear(index(counter)) * tile)
                self.site = self.site.inside(counter, compared("lt", start, formula(length)))
                self.spans[axis.name] = self.spans[axis.name].cut(counter, tile)
                self.counts.append(count)
        # These stand for the accumulators and for the operands' copies, so that their dependences are checked too.
        self.sums = load(Buffer(f"{self.stage.name}_sums", DType.FLOAT32, (), Role.PACK), ())
        self.tiles = Buffer(f"{self.stage.name}_tiles", DType.FLOAT32, (self.mapping.buffers,), Role.PACK)

    def build(self) -> Node:
        own = [self.sums.buffer] * bool(self.stage.folds) + [self.tiles] * bool(self.mapping.own_tiles)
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
            whole = Phase("reduce", integer(0) if mapping.fed else None)
            yield from self.pipeline(site.at(1)) if mapping.own_tiles else [self.reduce(whole, site.at(1))]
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
        reads = [*loads_in(*(fold.term for fold in stage.folds), *updates, *bounds), self.sums, *copies, *self.fed]
        return self.leaf(phase, site, reads, [self.sums, *(update.target for update in stage.updates)])

    def pipeline(self, site: Site) -> Iterator[Node]:
        steps, ahead = product(self.mapping.step_counts.values()), self.mapping.buffers - 1

        def loop(count: Size) -> tuple[Site, Expr]:
            if count == 1:
                return replace(site, time=(*site.time, integer(0))), integer(0)
            return site.inside(STEP, compared("lt", index(STEP), formula(count))), index(STEP)

        def copying(name: str, where: Site, step: Expr) -> list[Leaf]:
            """Where there is no such step, the commit still counts one."""
            exists = both(where.condition, compared("lt", step, formula(steps)))
            own = Site(where.counters, exists, (*site.time, step, integer(0)))
            copy = self.leaf(
                Phase("copy", step), own, loads_in(*self.mapping.promoted), [_slot(self.tiles, step)], name
            )
            return [copy, self.leaf(Phase("commit"), where, name=f"{name}_commit")]

        if ahead:
            early, step = loop(ahead)
            yield nested(site, early, Branches(tuple(copying("early", early, step))))
        inside, step = loop(steps)
        copies = copying("copy", inside, expression(linear(step) + ahead))
        wait = self.leaf(Phase("wait", pending=max(ahead - 1, 0), writes_scratch=True), inside)
        reduce = self.reduce(Phase("reduce", step, reads_scratch=True), inside.at(1), _slot(self.tiles, step))
        yield nested(site, inside, Branches((wait, *copies, reduce) if ahead else (*copies, wait, reduce)))
