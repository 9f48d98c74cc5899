"""Register tiles away from the edges run without the guards of the edges."""

import pytest

from polyevo.polyhedral.cpu.plan.interior import interior_of
from polyevo.polyhedral.ir.nodes import TRUE, stride_along
from tests.dsl.sizing import sized
from tests.polyhedral.harness import plans_of, verify

SMALL_TILES = {"s0.vector": "i1", "s0.vectors": 1, "s0.row_axis": "i0", "s0.rows": 2}


def stencil(statement):
    return sized(f"def f(float(H, W) X) -> (float(H, W) Y) {{ Y(h, w) {statement} }}", H=17, W=80)


@pytest.mark.parametrize(
    "statement",
    [
        "= h == 0 || w == W - 1 ? 1 : X(h - 1, w + 1) where h in 0:H, w in 0:W",
        "= !(w < 9) && 2 * h <= 2 * H - 3 ? X(h + 1, w - 9) : X(h, w) where h in 0:H, w in 0:W",
        "+=! w + k >= 2 && w + k - 2 < W ? X(h, w + k - 2) : 0 where w in 0:W, k in 0:5",
    ],
)
def test_edge_guards_go(statement):
    program = stencil(statement)
    (plan,) = plans_of(program, SMALL_TILES)
    assert all(each.guard is TRUE for each in interior_of(plan.nests[0]).nest.stage.loads)
    verify(program, SMALL_TILES)


@pytest.mark.parametrize(
    "column", ["min(max(w - 3, 0), W - 1)", "(w + 1) % W", "(w + W - 2) % W", "abs(w - 2)", "w < 2 ? 2 - w : w - 2"]
)
def test_a_subscript_that_bends_at_the_edges_is_straight_inside(column):
    program = stencil(f"= X(h, {column}) + X(max(h - 1, 0), w) where h in 0:H, w in 0:W")
    (plan,) = plans_of(program, SMALL_TILES)
    assert all(stride_along(each.offset, "i1") == 1 for each in interior_of(plan.nests[0]).nest.stage.loads)
    verify(program, SMALL_TILES)


@pytest.mark.parametrize("guard", ["w < 40", "w != 40", "w > 4 * h", "int(w) * 100000000 > -5", "X(h, w) > 0"])
def test_other_guards_stay(guard):
    (plan,) = plans_of(stencil(f"= {guard} ? X(h, w) : 1"), SMALL_TILES)
    assert interior_of(plan.nests[0]) is None
