"""Finds the recurrences whose steps a warp can share, and gives each of their rows to one."""

from dataclasses import replace
from functools import lru_cache

from polyevo.dsl.expr import Apply, Expr, rewrite, walk
from polyevo.dsl.sizes.linear import index, linear
from polyevo.polyhedral.cuda.machine import WARP, Gpu, power_of_two_above
from polyevo.polyhedral.cuda.plan.mapping import Setting, StageMapping, ThreadMapping, WarpScan
from polyevo.polyhedral.cuda.plan.threads import LANE_COUNTS, LANES, block_shape_kind
from polyevo.polyhedral.cuda.plan.traits import states_of, traits_of
from polyevo.polyhedral.genes import Choices
from polyevo.polyhedral.ir.nodes import TRUE, Load, constant, indices_of
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.recurrences.compositions import EXTREMES, gain_on
from polyevo.polyhedral.recurrences.lags import sequential_axes

WARP_SCAN = block_shape_kind("warp_scan", is_ordered=False)

_FEWEST_STEPS, _MANY_STEPS = 128, 1024
_WARPS = 4  # of a block, and of a multiprocessor that is kept busy


@lru_cache(maxsize=256)
def usable_scan(stage: Stage) -> WarpScan | None:
    """The steps must pass on one state, and compose. A step may run again, so each has elements of its own."""
    if stage.loops or stage.has_checks or stage.has_halo or len(sequential_axes(stage)) != 1:
        return None
    (time,), states = sequential_axes(stage), states_of(stage)
    if len(states) != 1 or stage.reads & stage.writes != {states[0].buffer} or states[0].dtype.itemsize < 4:
        return None
    (state,) = states
    if not all(each is state or _follows(each, time.name) for each in stage.targets):
        return None

    def unguarded(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.buffer != state.buffer or node.guard is TRUE:
            return node
        return Apply(state.dtype, "select", (node.guard, state, constant(state.dtype, 0)))

    stores = [replace(each, value=rewrite(each.value, unguarded)) for each in stage.stores]
    following = next(each.value for each in stores if each.target is state)
    for op in ("add", *EXTREMES) if state in walk(following) else ():
        if gain := gain_on(following, (state,), op):
            others = tuple(each for each in stores if each.target is not state)
            return WarpScan(time.name, state, following, others, op, gain)
    return None


def _follows(target: Load, time: str) -> bool:
    moving = ([atom for atom, _ in linear(each).terms if time in indices_of(atom)] for each in target.subscripts)
    return any(atoms == [index(time)] for atoms in moving)


def scan_pays(stage: Stage, scan: WarpScan, gpu: Gpu) -> bool:
    """Where the steps lie along memory, a warp reads whole lines. Otherwise only few rows gain."""
    steps = stage.extents[scan.time]
    is_along_memory = traits_of(stage).order[0] == scan.time
    return steps >= _FEWEST_STEPS and (is_along_memory or stage.points // steps <= _WARPS * gpu.multiprocessors)


def map_scan(stage: Stage, scan: WarpScan, setting: Setting, gpu: Gpu, choices: Choices) -> StageMapping:
    steps = stage.extents[scan.time]
    lanes = choices.pick(LANES.of(stage), LANE_COUNTS, lambda: 4 if steps < _MANY_STEPS else 8)
    is_wide = stage.points // steps > _WARPS * gpu.multiprocessors
    warps = setting.threads // WARP if setting.threads else _WARPS if is_wide else 1
    spreads = {scan.time: ThreadMapping(WARP, 1, lanes)}
    for name in (each for each in traits_of(stage).order if each != scan.time):
        spreads[name] = ThreadMapping(min(warps, power_of_two_above(setting.reach(stage, name))))
        warps //= spreads[name].threads
    return StageMapping(stage, spreads, scan=scan)
