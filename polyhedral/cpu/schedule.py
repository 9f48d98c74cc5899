"""Builds a group's schedule tree for the CPU.

tasks: tiles of the shared loops, which store the group's own temporaries
  one branch for each stage, in each round if the group has rolling rows:
    band: the stage's own cache tiles
      band: the blocks of its reduction
        the packs' copies, each tiled like a stage; and then the stage:
          for each axis, one branch for each length that its register tiles have:
            band: register tiles
              leaf
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.extents import greatest, least
from polyevo.dsl.sizes.linear import Linear, expression, index, linear
from polyevo.polyhedral.analysis.footprints import Span
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest
from polyevo.polyhedral.cpu.plan.packing import apply_packs, panel_counter
from polyevo.polyhedral.cpu.plan.registers import mask_type
from polyevo.polyhedral.ir.nodes import Buffer, Role, both, compared, negation
from polyevo.polyhedral.ir.stages import Halo
from polyevo.polyhedral.schedule.tasks import local_boxes
from polyevo.polyhedral.schedule.tree import (
    Band,
    Box,
    Branches,
    Filter,
    Leaf,
    Mark,
    Node,
    Scheduled,
    Site,
    StoredAt,
    build_tree,
    nested,
    stored,
)

_TILES_THAT_HIDE_A_REST = 8
_MOST_SHORT_LENGTHS = 2  # that get code of their own along one axis; beyond that, ragged tiles serve them all


@dataclass(frozen=True, eq=False)
class Compute:
    """A leaf's work: one register tile of a nest."""

    nest: Nest


@dataclass(frozen=True)
class Claim:
    """A leaf's work: to note whether the thread's pack is that of another tile. A thread may keep it across tasks."""

    pack: Buffer
    tile: Expr  # its number, in the counters that move it


@dataclass(frozen=True)
class Visit:
    """Marks a nest's code for one cache tile."""

    name: str
    claimed: Buffer | None = None  # a pack, whose copy runs only if the last `Claim` found another tile in it

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Length:
    """Marks the register tiles that have this many points along an axis. Ragged ones have at most that many."""

    axis: str
    points: int
    is_ragged: bool = False

    def __str__(self) -> str:
        return f"{'up to ' * self.is_ragged}{self.points} of {self.axis}"


@dataclass(frozen=True, eq=False)
class GroupLayout:
    plan: GroupPlan
    buffers: tuple[Buffer, ...]  # all that its code touches
    boxes: Mapping[Buffer, Box]  # of those that each thread has its own copy of


def waiting_results(nest: Nest, fold: int) -> list[Buffer]:
    """Hold a blocked reduction between its blocks: whole vectors, for each register tile.

    The first has its results so far. A compensated sum has a second, for what their rounding lost.
    """
    stage, registers = nest.stage, nest.registers
    shape = (*map(nest.panels, nest.register_order), registers.rows, registers.vectors * registers.lanes)
    dtype = mask_type(stage) if stage.folds[fold].term.dtype is DType.BOOL else stage.folds[fold].term.dtype
    is_compensated = nest.cascade and nest.cascade.is_compensated and stage.folds[fold].is_float_sum
    names = ("waiting", "lost") if is_compensated else ("waiting",)
    return [Buffer(f"{stage.name}_{name}{fold}", dtype, shape, Role.PACK) for name in names]


def schedule_groups(plans: Sequence[GroupPlan]) -> list[Scheduled[GroupLayout]]:
    """The whole copies of frozen operands become groups of their own, behind the others that run once."""
    scheduled, whole_copies = [], list[Nest]()
    for plan, boxes in zip(plans, local_boxes([plan.tasks for plan in plans]), strict=True):
        parts = [_stage(plan, position, whole_copies) for position in range(len(plan.nests))]
        if rolling := plan.rolling:
            parts, boxes = [rolling.around(plan.tasks, parts)], tuple(rolling.ring_of(plan.tasks, b) for b in boxes)
        tree = build_tree(plan.tasks.around(parts, boxes if plan.tasks.tiles or rolling else ()))
        local = {box.buffer: box for note in tree.notes.values() if isinstance(note, StoredAt) for box in note.boxes}
        accessed = (access.buffer for leaf in tree.leaves.values() for access in leaf.reads + leaf.writes)
        scheduled.append(Scheduled(tree, GroupLayout(plan, tuple(dict.fromkeys([*accessed, *local])), local)))
    scheduled += schedule_groups([GroupPlan((copy,), ()) for copy in whole_copies]) if whole_copies else []
    return sorted(scheduled, key=lambda each: not each.layout.plan.runs_once)


def _stage(plan: GroupPlan, position: int, whole_copies: list[Nest]) -> Node:
    """Adds to `whole_copies`."""
    nest, tasks = plan.nests[position], plan.tasks
    spans = tasks.spans(position)
    counters = {loop[position]: counter for loop, counter in tasks.counters.items()}
    task, rolled = tasks.site_of(position), None
    if plan.rolling:
        rolled = plan.rolling.loop[position]
        task, spans[rolled] = plan.rolling.round_of(tasks, position)
        axes = tuple(replace(axis, halo=None) if axis.name == rolled else axis for axis in nest.stage.axes)
        nest = replace(nest, stage=replace(nest.stage, axes=axes), tiles={**nest.tiles, rolled: plan.rolling.rows})
    tile = block = task
    for name in [name for name in nest.stage.indices if name in nest.tiles and name not in (*counters, rolled)]:
        counters[name] = f"{name}_tile"
        block, spans[name] = _cut(block, spans[name], counters[name], nest.tiles[name])
        tile = tile if nest.stage.is_loop(name) else block

    packed = apply_packs(nest, spans)
    whole_copies += packed.whole_copies
    parts = [part for copy in packed.copies for part in _copy(plan, copy, block, spans, counters)]
    parts.append(Mark(Visit(nest.stage.name), _register_tiles(packed.nest, block.at(1), spans, rolled)))
    packs = tuple(Box.whole(copy.stage.targets[0].buffer) for copy in packed.copies)
    folds = range(len(nest.stage.folds) if nest.is_blocked else 0)
    waiting = tuple(Box.whole(buffer) for fold in folds for buffer in waiting_results(nest, fold))
    return nested(task, tile, stored(tile, waiting, nested(tile, block, stored(block, packs, Branches(tuple(parts))))))


def _cut(site: Site, span: Span, counter: str, length: int) -> tuple[Site, Span]:
    tile = span.cut(counter, length)
    return site.inside(counter, *(compared("lt", tile.start, limit) for limit in span.limits)), tile


def _copy(
    plan: GroupPlan, copy: Nest, site: Site, spans: Mapping[str, Span], counters: Mapping[str, str]
) -> Iterator[Node]:
    stage, pack = copy.stage, copy.stage.targets[0].buffer
    tiles = _register_tiles(copy, site.at(0), {name: spans[name] for name in stage.indices})
    if any(nest.stage.writes & stage.reads for nest in plan.nests):
        yield Mark(Visit(stage.name), tiles)
        return
    # A stage with a halo may end before its consumer does. The tasks past that end copy nothing, but still claim.
    tasks = dict(zip(plan.tasks.counters.values(), map(greatest, plan.tasks.counts), strict=True))
    number = Linear[Expr]()
    for name, counter in counters.items():
        if name in stage.indices:
            number = number * tasks.get(counter, copy.most_tiles(name)) + linear(index(counter))
    yield Leaf(f"{stage.name}_claim", site.at(0), Claim(pack, expression(number)))
    yield Mark(Visit(stage.name, pack), tiles)


def _register_tiles(nest: Nest, site: Site, cache_tile: Mapping[str, Span], rolled: str | None = None) -> Node:
    stage, spans, sites = nest.stage, dict(cache_tile), {}
    for name in nest.register_order:
        if nest.panels(name) != 1:
            site, spans[name] = _cut(site, spans[name], panel_counter(name), nest.registers.extent(name))
            sites[name] = site
    vectors = (nest.registers.vector_axis,) if nest.registers.vector_axis else ()
    lanes = vectors if stage.is_recurrence else None
    node: Node = Leaf(stage.name, site, Compute(nest), spans, stage.loads, stage.targets, lanes=lanes)
    for name in reversed(nest.register_order):
        branches = []
        is_ragged = name == rolled or (name == nest.registers.row_axis and bool(nest.window))
        possible = None if is_ragged else _cache_tile_lengths(nest, name)
        for length, condition in _lengths(nest, name, spans[name].start, cache_tile[name], possible):
            is_full = length == Length(name, nest.registers.extent(name))
            body = Band((panel_counter(name),), node, sites[name]) if is_full and name in sites else node
            branches.append(Filter(condition, body if is_full else Mark(length, body)))
        node = Branches(tuple(branches)) if len(branches) > 1 else branches[0].body
    return node


def _lengths(
    nest: Nest, name: str, start: Expr, cache_tile: Span, spans: set[int] | None
) -> Iterator[tuple[Length, Expr]]:
    """Each length that register tiles have along an axis, with the condition for one that begins at `start`.

    `spans` are the lengths of the cache tiles, if the register tiles are to have fixed ones.
    """
    full = nest.registers.extent(name)

    def has_room(points: int) -> Expr:
        end = expression(linear(start) + points)
        return reduce(both, (compared("le", end, limit) for limit in cache_tile.limits))

    if full == 1 or spans is None or max(spans) >= full:
        yield Length(name, full), has_room(full)
    short = sorted({span % full for span in spans or ()} - {0}, reverse=True)
    if spans is not None and len(short) <= _MOST_SHORT_LENGTHS:
        for points in short:
            yield Length(name, points), both(has_room(points), negation(has_room(points + 1)))
    elif full > 1:
        # Past its edge a ragged tile computes in vain. Where that can show, a half-length one takes the shorter rests.
        unit = nest.registers.lanes if name == nest.registers.vector_axis else 1
        is_short = least(nest.stage.indices[name].size) < _TILES_THAT_HIDE_A_REST * full
        shows = nest.stage.folds and is_short and not nest.window
        half = -(-full // unit // 2) * unit if shows and full >= 2 * max(unit, 2) else full
        if half < full:
            yield Length(name, full, is_ragged=True), both(has_room(half + 1), negation(has_room(full)))
        yield Length(name, half, is_ragged=True), negation(has_room(min(half + 1, full)))


def _cache_tile_lengths(nest: Nest, name: str) -> set[int] | None:
    """All that cache tiles may have along an axis, or None if a call's sizes decide."""
    axis, tile = nest.stage.indices[name], nest.tiles.get(name)
    if not isinstance(axis.size, int):
        return None
    if tile is None:
        return {axis.size}
    halo = axis.halo or Halo()
    # The tiles that either end of the axis cuts short, and their neighbours.
    around = (range((end - halo.after) // tile - 1, (end + halo.before) // tile + 2) for end in (0, axis.size))
    numbers = (number for each in around for number in each if number >= 0)
    ends = ((max(n * tile - halo.before, 0), min((n + 1) * tile + halo.after, axis.size)) for n in numbers)
    return {stop - start for start, stop in ends if start < stop} or {1}
