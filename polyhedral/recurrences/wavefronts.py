"""Runs a recurrence along several indices one front at a time, with the points of a front side by side.

    for i, j: D[i, j] = f(D[i - 1, j], D[i, j - 1])     =>      for front, in order:
                                                                    for i, at once: D[i, front - i] = ...

The gene says who counts the fronts:

    lanes       each task, for one strip of the lanes after another. The lanes of its vectors run along a front
    steps       the host, as for a `for` block, so that threads share each front. Under a skew, a CPU's threads take
                tiles instead: a strip each, and a run of fronts that follows the run of the strip before
"""

import math
from dataclasses import replace

from polyevo.dsl.expr import Expr, rewrite
from polyevo.dsl.sizes.extents import greatest, product, tiles_in, total
from polyevo.dsl.sizes.linear import Linear, expression, index, is_division, linear
from polyevo.polyhedral.genes import ALL, NONE, Choices, GeneKind, nearest
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, indices_of, load, stride_along
from polyevo.polyhedral.ir.regions import EARLIER
from polyevo.polyhedral.ir.stages import Axis, Stage, Stages, with_buffers, without_dead_stores
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.consumers import Gathered, gather_readers
from polyevo.polyhedral.recurrences.fronts import Ends, Front, front_of, operation, overlap
from polyevo.polyhedral.recurrences.hosting import Host, repeated
from polyevo.polyhedral.recurrences.lags import Point, stands_alone
from polyevo.polyhedral.recurrences.rings import fits_a_ring, with_ring

WAVEFRONT = GeneKind("wavefront", is_structural=True, follows_sizes=True)
STRIP = GeneKind("strip", is_ordered=True, is_structural=True, follows_sizes=True, follows=(WAVEFRONT,))
LANES, STEPS = "lanes", "steps"

_STRIP = "strip"  # the index that numbers the strips
_HEIGHTS = (8, 16, 32, 64, 128, 256, 512, 1024)
_ACROSS_MEMORY, _ALONG_MEMORY = 64, 1024  # the usual height, by whether each lane has a cache line of its own
_STRIPS_FOR_A_THREAD = 4
_WORTH_A_STEP = 1 << 14  # points for each thread, between two meetings of them all


def forms_of(breadth: Breadth) -> tuple[str, ...]:
    return (NONE, LANES, STEPS) if breadth.runs_loops_in_lanes else (NONE, STEPS)


def strip_heights(front: Front, breadth: Breadth) -> tuple[int | str, ...]:
    has_strips = front.skew and breadth.runs_loops_in_lanes
    return *(height for height in _HEIGHTS if has_strips and height < greatest(front.lanes.size)), ALL


def run_in_fronts(recurrence: Stage, stages: Stages, choices: Choices, breadth: Breadth, host: Host) -> Stages | None:
    if not (front := front_of(recurrence)):
        return None
    has_ring = fits_a_ring(recurrence, front) and stands_alone(recurrence, stages)
    gathered = gather_readers(recurrence, stages, lambda loops: set(loops) == set(front.axes))
    is_tiled = bool(front.skew) and breadth.runs_loops_in_lanes
    if is_tiled and not has_ring:  # only fixed distances are known to stay within the order of the strips
        return None
    form = choices.pick(WAVEFRONT.of(recurrence), forms_of(breadth), lambda: _usual_form(gathered, front, breadth))
    if form == NONE:
        return None
    if form == STEPS:  # a sum's accumulators would not outlive a step
        gathered = gather_readers(recurrence, stages, lambda _: False)
    gathered = with_ring(recurrence, front, gathered) if has_ring else gathered
    heights = strip_heights(front, breadth)
    height = choices.pick(
        STRIP.of(recurrence), heights, lambda: nearest(_usual_height(gathered, front, form, breadth), heights)
    )
    stage = replace(gathered.stage, is_recurrence=False)
    if form == STEPS and not is_tiled:
        # What one step leaves for the next must be neither a task's own nor taken for dead.
        kept = {
            each: replace(each, role=Role.STATE) for each in stage.reads & stage.writes if each.role is Role.TEMPORARY
        }
        before, after = (tuple(with_buffers(each, kept) for each in part) for part in (gathered.before, gathered.after))
        return without_dead_stores((*before, _in_steps(with_buffers(stage, kept), front, host), *after))
    stage = _in_strips(stage, front, height, host if form == STEPS else None)
    return without_dead_stores((*gathered.before, stage, *gathered.after))


def _rows(stage: Stage) -> int:
    return math.prod(axis.extent for axis in stage.parallel_axes)


def _usual_form(gathered: Gathered, front: Front, breadth: Breadth) -> str:
    stage, rows = gathered.stage, _rows(gathered.stage)
    if not breadth.runs_loops_in_lanes:
        return STEPS if rows < breadth.points and front.width >= breadth.lanes else NONE
    wide = (axis for axis in stage.parallel_axes if axis.extent >= breadth.lanes)
    fills_lanes = any(stride_along(gathered.made[0].target.offset, axis.name) == 1 for axis in wide)
    if fills_lanes or front.width < breadth.lanes * (2 if front.skew else 1):
        return NONE
    side = front.width // (_STRIPS_FOR_A_THREAD * breadth.workers)
    share = side * side if front.skew else math.prod(axis.extent for axis in front.axes[1:]) // breadth.workers
    return STEPS if rows < breadth.workers and share >= _WORTH_A_STEP and not stage.folds else LANES


def _usual_height(gathered: Gathered, front: Front, form: str, breadth: Breadth) -> int:
    names, rings = {axis.name for axis in front.axes}, gathered.stage.reads & gathered.stage.writes
    accesses = gathered.stage.loads + gathered.stage.targets
    is_across = any(names <= indices_of(expression(each.offset)) and each.buffer not in rings for each in accesses)
    height = _ACROSS_MEMORY if is_across else _ALONG_MEMORY
    return min(height, front.width // (_STRIPS_FOR_A_THREAD * breadth.workers) or 1) if form == STEPS else height


def _at(stage: Stage, values: Point) -> Stage:
    """A ring's subscripts divide the front's number, from which the lanes must cancel."""

    def normal(node: Expr) -> Expr:
        if not is_division(node):
            return node
        return node.with_operands(tuple(expression(linear(operand)) for operand in node.operands))

    return stage.substituted({name: expression(value) for name, value in values.items()}).rewritten(normal)


def _loop(axis: Axis, ends: Ends) -> Axis:
    return replace(axis, bounds=(expression(ends[0]), expression(ends[1])))


def _in_strips(stage: Stage, front: Front, height: int | str, host: Host | None) -> Stage:
    """The front's number takes the name of the time. With `host`, a step is one run of fronts for each strip."""
    made, results = (stage.updates, stage.stores) if stage.loops else (stage.stores, ())
    lanes, number = replace(front.lanes, is_sequential=False), linear(index(front.time.name))
    stage = replace(stage, axes=stage.parallel_axes, loops=(*front.axes[:-1], lanes), updates=made, stores=results)
    if not front.skew:
        return stage
    stage = _at(stage, {front.time.name: number - linear(index(lanes.name)) * front.skew})
    if isinstance(height, str):
        fronts = replace(front.time, size=front.count)
        return replace(stage, loops=(fronts, _loop(lanes, front.crossed(number, front.all_lanes))))
    strips, strip = Axis(_STRIP, tiles_in(lanes.size, height), is_sequential=not host), linear(index(_STRIP))
    own = strip * height, operation("min", (strip + 1) * height, front.all_lanes[1])
    lanes = _loop(replace(lanes, size=height), front.crossed(number, own))
    if not host:
        fronts = replace(front.time, size=Front((front.time, lanes), front.skew).count)
        return replace(stage, loops=(strips, _loop(fronts, front.numbers(own)), lanes))
    run = max(height, math.ceil(_WORTH_A_STEP / height)) if height >= _ACROSS_MEMORY else height
    repeat = host.counting(total([tiles_in(front.count, run), strips.size, -1]))
    first = (linear(repeat.step) - strip) * run
    fronts = _loop(replace(front.time, size=run), overlap((first, first + run), front.numbers(own)))
    return repeated((replace(stage, axes=(*stage.axes, strips), loops=(fronts, lanes)),), repeat)[0]


def _in_steps(stage: Stage, front: Front, host: Host) -> Stage:
    """Each step is a plain stage, which reads the earlier fronts under another name."""
    repeats = [host.counting(front.count)]
    number, lanes, values = linear(repeats[0].step), front.lanes, dict[str, Linear[Expr]]()
    values[front.time.name] = number
    if front.skew:
        first, stop = front.crossed(number, front.all_lanes)
        repeats.append(host.extent(expression(stop - first), lanes.size))
        values[lanes.name] = first + linear(index(lanes.name))
        values[front.time.name] = number - values[lanes.name] * front.skew
        lanes = replace(lanes, size=repeats[1].step)
    own = stage.reads & stage.writes

    def earlier(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.buffer not in own:
            return node
        flat = Buffer(node.buffer.name + EARLIER, node.dtype, (product(node.buffer.sizes),), Role.INPUT)
        return load(flat, (expression(node.offset),), node.guard)

    stage = _at(stage, values)
    axes = (lanes if axis == front.lanes else axis for axis in stage.axes if axis != front.time)
    stage = stage.map(lambda root: rewrite(root, earlier), lambda target: target)
    return repeated((replace(stage, axes=tuple(replace(axis, is_sequential=False) for axis in axes)),), *repeats)[0]
