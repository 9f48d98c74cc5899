"""The check that follows each edit of a schedule can fail."""

import islpy as isl
import pytest

from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest, RegisterTile
from polyevo.polyhedral.cpu.schedule import tile_group
from polyevo.polyhedral.schedule.legality import IllegalScheduleError, check_band, check_lanes, check_sequence
from tests.dsl.sizing import sized
from tests.polyhedral.harness import forced, stages_of

DOMAIN = sets.union_set(["A[i, k] : 0 <= i, k < 8", "B[i, k] : 0 <= i, k < 8"])
ALONG_K = sets.union_map(["A[i, k] -> A[i, k + 1] : 0 <= i < 8 and 0 <= k < 7"])
A_TO_B = sets.union_map(["A[i, k] -> B[i, k] : 0 <= i, k < 8"])


def members(value):
    return sets.partial_schedule([[f"A[i, k] -> [({value})]", f"B[i, k] -> [({value})]"]])


def leaf():
    return isl.Schedule.from_domain(DOMAIN).get_root().child(0)


def band(value):
    return leaf().insert_partial_schedule(members(value))


def sequence(*names):
    return leaf().insert_sequence(sets.set_list(sets.union_set([f"{name}[i, k]"]) for name in names))


def test_a_band_closes_the_dependences_that_it_carries():
    assert check_band(band("k"), ALONG_K).is_empty()
    assert check_band(band("i"), ALONG_K, parallel=True).is_equal(ALONG_K)


def test_a_parallel_band_may_carry_none():
    with pytest.raises(IllegalScheduleError, match="has a race"):
        check_band(band("k"), ALONG_K, parallel=True)


def test_a_band_may_not_run_backwards():
    with pytest.raises(IllegalScheduleError, match="backwards"):
        check_band(band("-k"), ALONG_K)


def test_a_sequence_keeps_producers_first():
    first, second = check_sequence(sequence("A", "B"), A_TO_B.union(ALONG_K))
    assert first.is_equal(ALONG_K) and second.is_empty()
    with pytest.raises(IllegalScheduleError, match="backwards"):
        check_sequence(sequence("B", "A"), A_TO_B)


def test_lanes_may_not_depend_on_each_other():
    check_lanes(members("i"), ALONG_K)
    with pytest.raises(IllegalScheduleError, match="between the lanes"):
        check_lanes(members("k"), ALONG_K)


def plan_sharing_the_first_axis(second_statement):
    program = sized(f"def f(float(N) X) -> (Y) {{ T(i) = X(i) + 1; {second_statement} where i in 0:N }}", N=16)
    stages = stages_of(program, forced(program, inline=False, merge=False, in_place=False))
    return GroupPlan(tuple(Nest(stage, RegisterTile(), {"i0": 4}) for stage in stages), (("i0", "i0"),), "static")


def test_a_plan_whose_tasks_depend_on_each_other_is_refused():
    assert tile_group(plan_sharing_the_first_axis("Y(i) = T(i)")).plan.tasks == 4
    with pytest.raises(IllegalScheduleError, match="has a race"):
        tile_group(plan_sharing_the_first_axis("Y(i) = i > 0 ? T(i - 1) : 0"))
    with pytest.raises(IllegalScheduleError, match="backwards"):
        tile_group(plan_sharing_the_first_axis("Y(i) = T(N - 1 - i)"))


def test_a_plan_whose_tasks_share_an_accumulator_is_refused():
    program = sized("def f(float(N) X) -> (Y) { Y() +=! X(k) }", N=16)
    (stage,) = stages_of(program, {"s0.split": 1})
    with pytest.raises(IllegalScheduleError, match="has a race"):
        tile_group(GroupPlan((Nest(stage, RegisterTile(), {"i0": 4}),), (("i0",),), "static"))
