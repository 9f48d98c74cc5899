"""A stencil pipeline runs down its strip in rounds, and keeps only a ring of each producer's rows."""

import re
from dataclasses import replace

import numpy as np
import pytest

from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.cpu.schedule import schedule_groups
from polyevo.polyhedral.pipeline import generate, prepare
from polyevo.polyhedral.schedule.legality import IllegalScheduleError, check_tree
from polyevo.polyhedral.schedules import Schedules
from tests.dsl.sizing import sized
from tests.polyhedral import gpu_harness, harness
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.harness import DEVICE, forced, groups_of, plans_of
from tests.polyhedral.test_halos import HARRIS, PADDED, overlapping
from tests.polyhedral.test_open_sizes import verify as verify_open

CLAMPED = """def f(float(H, W) X) -> (Y) {
    B(h, w) = exp(X(max(h - 1, 0), min(w + 1, W - 1))) + X(h, w) where h in 0:H, w in 0:W
    Y(h, w) +=! B(min(max(h + p - 2, 0), H - 1), min(max(w + q - 1, 0), W - 1))
        where h in 0:H, w in 0:W, p in 0:4, q in 0:3
}"""
SKIPPING = """def f(float(3, H, W) X, float(5) K) -> (Y) {
    G(h, w) = exp(X(0, h, w) - X(2, h, w))
    D(h, w) +=! G(h + p, w) * K(p)
    B(h, w) +=! D(h, w + q) * K(q)
    Y(c, h, w) = (B(h, w) - G(h + 2, w + 2)) * X(c, h, w)
}"""
AHEAD = """def f(float(D, H, W) X) -> (Y) {
    A(d, h, w) = exp(X(d, h, w))
    Y(d, h, w) = d + 7 < D ? A(d + 5, h, w) * A(d + 7, h + 1, w + 1) : 1 where d in 0:D, h in 0:H - 1, w in 0:W - 1
}"""
PIPELINES = {
    "harris": (HARRIS, {"H": 23, "W": 75}, {"H": 5, "W": 9}),
    "padded": (PADDED, {"H": 23, "W": 75}, {"H": 1, "W": 3}),
    "clamped": (CLAMPED, {"H": 23, "W": 75}, {"H": 1, "W": 2}),
    "skipping": (SKIPPING, {"H": 23, "W": 75}, {"H": 6, "W": 5}),
    "ahead": (AHEAD, {"D": 19, "H": 11, "W": 37}, {"D": 2, "H": 2, "W": 2}),
}


def in_strips(program):
    genes = overlapping(program) | forced(program, rolling=1)
    return genes | {name: 8 for name in forced(program, tile=8) if name.endswith("i0")}


@pytest.mark.parametrize("name", PIPELINES)
def test_in_strips_at_fixed_and_at_open_sizes(name):
    source, *sizes = PIPELINES[name]
    program = sized(source, **sizes[0])
    assert plans_of(program, in_strips(program))[-1].rolling
    harness.verify(program, in_strips(program))
    verify_open(source, {key: (sizes[1][key], 300) for key in sizes[0]}, DEVICE, in_strips, *sizes)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", PIPELINES)
def test_under_any_options(name, seed):
    program = sized(PIPELINES[name][0], **PIPELINES[name][1])
    pinned = overlapping(program) | forced(program, rolling=2)
    harness.verify(program, Schedules(prepare(program, DEVICE)).sample(seed, pinned))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["clamped", "skipping"])
def test_a_gpu_keeps_the_same_groups_in_halos(name):
    program = sized(PIPELINES[name][0], **PIPELINES[name][1])
    (group,) = groups_of(program, overlapping(program), GPU)
    assert group.has_halos
    gpu_harness.verify(program, overlapping(program))


def test_a_large_pipeline_rolls_by_default_and_keeps_a_few_rows():
    program = sized(HARRIS, H=1536, W=2560)
    (plan,) = plans_of(program, {})
    assert plan.rolling.rings[0] == plan.rolling.rows + 2
    assert all(nest.registers.rows > 1 and nest.shared_loads for nest in plan.nests)


@pytest.mark.parametrize(("field", "fault"), [("rings", "backwards"), ("leads", "has not computed")])
def test_a_short_ring_or_a_late_producer_is_refused(field, fault):
    program = sized(HARRIS, H=40, W=40)
    (plan,) = plans_of(program, in_strips(program))
    short = tuple(max(each - 1, 0) for each in getattr(plan.rolling, field))
    with sets.compiling():
        check_tree(schedule_groups([plan])[0].tree)
        with pytest.raises(IllegalScheduleError, match=fault):
            check_tree(schedule_groups([replace(plan, rolling=replace(plan.rolling, **{field: short}))])[0].tree)


def test_the_rows_of_a_register_tile_share_their_loads():
    program = sized(
        "def f(float(H, W) X, float(11) K) -> (Y) { Y(h, w) +=! X(h + p, w) * K(p) where w in 0:64 }", H=74, W=70
    )
    source = generate(program, DEVICE, {"s0.row_axis": "i0", "s0.rows": 4, "s0.vectors": 1}).source
    body = source[source.index("void group0") :]
    assert (len(re.findall("load_f32x8", body)), len(re.findall("accumulate_f32x8", body))) == (11 + 3, 11 * 4)


def test_a_window_rounds_alike_at_an_edge_and_inside():
    source = """def f(float(H, W) X, float(3, 11) K) -> (Y) {
        Y(h, w) +=! (h + p < H ? X(h + p, w + q) : 0) * K(p, q) where h in 0:H, w in 0:W - 10 }"""
    program = sized(source, H=23, W=109)
    arrays = harness.arrays_for(program, X=np.full((23, 109), 0.7))
    generated = generate(program, DEVICE, {"s0.row_axis": "i0", "s0.rows": 4, "s0.vectors": 2})
    _, (output,) = harness.run(program, generated, arrays)
    assert len(np.unique(output[:21])) == 1
