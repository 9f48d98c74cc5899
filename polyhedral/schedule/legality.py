"""Checks each edit of a schedule tree against the dependences, from the root down.

Each function takes the dependences that the nodes above leave open, raises if the new node runs one of them backwards,
and returns those that it leaves open in turn. isl does not check manual edits by itself.
"""

import islpy as isl

from polyevo._core.errors import InternalError


class IllegalScheduleError(InternalError):
    def __init__(self, fault: str, dependences: isl.UnionMap) -> None:
        super().__init__(f"the schedule {fault}: {dependences.sample()}")


def check_band(band: isl.ScheduleNode, open_dependences: isl.UnionMap, *, parallel: bool = False) -> isl.UnionMap:
    if open_dependences.is_empty():
        return open_dependences
    schedule = band.band_get_partial_schedule()
    backwards = open_dependences.lex_gt_at_multi_union_pw_aff(schedule)
    if not backwards.is_empty():
        raise IllegalScheduleError("runs a dependence backwards", backwards)
    if not parallel:
        return open_dependences.eq_at_multi_union_pw_aff(schedule)
    races = open_dependences.lex_lt_at_multi_union_pw_aff(schedule)
    if not races.is_empty():
        raise IllegalScheduleError("has a race", races)
    return open_dependences


def check_sequence(sequence: isl.ScheduleNode, open_dependences: isl.UnionMap) -> list[isl.UnionMap]:
    """Returns what is left open in each branch."""
    filters = [sequence.child(position).filter_get_filter() for position in range(sequence.n_children())]
    inside = []
    for position, instances in enumerate(filters):
        leaving = open_dependences.intersect_domain(instances)
        for earlier in filters[:position]:
            backwards = leaving.intersect_range(earlier)
            if not backwards.is_empty():
                raise IllegalScheduleError("runs a dependence backwards", backwards)
        inside.append(leaving.intersect_range(instances))
    return inside


def check_lanes(axes: isl.MultiUnionPwAff, open_dependences: isl.UnionMap) -> None:
    """The points of a register tile run at once, so what is still open must stay within one of them."""
    if not open_dependences.is_empty():
        races = open_dependences.subtract(open_dependences.eq_at_multi_union_pw_aff(axes))
        if not races.is_empty():
            raise IllegalScheduleError("has a race between the lanes of a register tile", races)
