"""Has isl's scheduler find the parallel loops that some stages can share.

An instance is one point of a stage's axes. Its loops run whole inside an instance.
"""

from functools import lru_cache
from itertools import combinations_with_replacement

import islpy as isl

from polyevo.dsl.sizes.extents import formula
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.footprints import touched, whole_spans
from polyevo.polyhedral.analysis.notation import Notation
from polyevo.polyhedral.ir.stages import Stages

SharedLoop = tuple[str, ...]  # the axis that each stage of a group runs along it

_MOST_AXES = 8  # of one stage; the scheduler's time grows quickly with them


@lru_cache(maxsize=256)
def shared_loops(stages: Stages) -> tuple[SharedLoop, ...]:
    """The parallel members of the outermost band that isl finds, as far as they are plain axes of one size."""
    if any(len(stage.axes) > _MOST_AXES for stage in stages):
        return ()
    try:
        with sets.limited():
            domain, conflicts = _model(stages)
            # A loop is parallel for the dependences exactly if it is for their affine hull, which holds no sizes. The
            # order inside a task stays the program's, so isl is not asked to carry them, which can take it minutes.
            equalities = conflicts.affine_hull().remove_divs()
            constraints = isl.ScheduleConstraints.on_domain(domain).set_coincidence(equalities)
            band = constraints.compute_schedule().get_root().child(0)
    except isl.Error:  # too hard a question: the stages stay apart
        return ()
    if band.get_type() != isl.schedule_node_type.band:
        return ()
    schedule = band.band_get_partial_schedule()
    parallel = [member for member in range(band.band_n_member()) if band.band_member_get_coincident(member)]
    loops: list[SharedLoop] = []
    for member in parallel:
        loop = _plain_axes(schedule.get_union_pw_aff(member), stages)
        if loop and not any(axis == other for taken in loops for axis, other in zip(loop, taken, strict=True)):
            loops.append(loop)
    return tuple(sorted(loops, key=lambda loop: list(stages[-1].extents).index(loop[-1])))


def _model(stages: Stages) -> tuple[isl.UnionSet, isl.UnionMap]:
    """The instances; and instance -> instance of the same or a later stage, where one writes what the other touches."""
    notation, written = Notation(), frozenset().union(*(stage.writes for stage in stages))
    instances = [f"{stage.name}[{', '.join(axis.name for axis in stage.axes)}]" for stage in stages]
    domain = notation.union_set(
        f"{instance} : {sets.conjunction(f'0 <= {a.name} < {notation.text(formula(a.size))}' for a in stage.axes)}"
        for instance, stage in zip(instances, stages, strict=True)
    )
    accesses = []
    for instance, stage in zip(instances, stages, strict=True):
        loops = {name: span for name, span in whole_spans(stage).items() if stage.is_loop(name)}
        texts = (
            [f"{instance} -> {touched(notation, each, loops)}" for each in part if each.buffer in written]
            for part in (stage.loads, stage.targets)
        )
        accesses.append([notation.union_map(each).intersect_domain(domain) for each in texts])
    conflicts = notation.union_map([])
    for (reads, writes), (later_reads, later_writes) in combinations_with_replacement(accesses, 2):
        conflicts = conflicts.union(writes.apply_range(later_reads.union(later_writes).reverse()))
        conflicts = conflicts.union(reads.apply_range(later_writes.reverse()))
    return domain, conflicts


def _plain_axes(member: isl.UnionPwAff, stages: Stages) -> SharedLoop | None:
    functions: dict[str, isl.Aff] = {}
    member.foreach_pw_aff(
        lambda piecewise: functions.update(
            {piecewise.get_domain_space().get_tuple_name(isl.dim_type.set): piecewise.get_pieces()[0][1]}
        )
    )
    axes = []
    for stage in stages:
        function = functions[stage.name]
        factors = [function.get_coefficient_val(isl.dim_type.in_, d).to_python() for d in range(len(stage.axes))]
        used = [axis for axis, factor in zip(stage.axes, factors, strict=True) if factor]
        sizes = function.dim(isl.dim_type.param)
        is_shifted = not function.get_constant_val().is_zero() or function.involves_dims(isl.dim_type.param, 0, sizes)
        if len(used) != 1 or sum(factors) != 1 or is_shifted or used[0].is_sequential:
            return None
        axes.append(used[0])
    return tuple(axis.name for axis in axes) if len({axis.size for axis in axes}) == 1 else None
