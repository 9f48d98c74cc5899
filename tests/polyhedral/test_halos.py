"""A stencil's producers are computed at their consumer's tile, and stored only there."""

import pytest

from polyevo.polyhedral.ir.stages import Halo
from polyevo.polyhedral.pipeline import generate, prepare
from polyevo.polyhedral.schedules import Schedules
from tests.dsl.sizing import sized
from tests.polyhedral import gpu_harness, harness
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.harness import DEVICE, forced, groups_of, outline

HARRIS = """def f(float(H, W) X) -> (Y) {
    Gx(h, w) = X(h, w + 2) - X(h, w) + 2 * (X(h + 1, w + 2) - X(h + 1, w)) + X(h + 2, w + 2) - X(h + 2, w)
    Gy(h, w) = X(h + 2, w) - X(h, w) + 2 * (X(h + 2, w + 1) - X(h, w + 1)) + X(h + 2, w + 2) - X(h, w + 2)
    Sxx(h, w) +=! Gx(h + p, w + q) * Gx(h + p, w + q) where p in 0:3, q in 0:3
    Syy(h, w) +=! Gy(h + p, w + q) * Gy(h + p, w + q) where p in 0:3, q in 0:3
    Sxy(h, w) +=! Gx(h + p, w + q) * Gy(h + p, w + q) where p in 0:3, q in 0:3
    Y(h, w) = Sxx(h, w) * Syy(h, w) - Sxy(h, w) * Sxy(h, w) - 0.04 * trace * trace where trace = Sxx(h, w) + Syy(h, w)
}"""
PADDED = """def f(float(H, W) X) -> (Y) {
    A(h, w) = exp(X(h, w))
    B(h, w) = (w > 0 ? A(h, w - 1) : 0) + (w < W - 1 ? A(h, w + 1) : 0) where h in 0:H, w in 0:W
    Y(w, h) = (h > 1 ? B(h - 2, w) : 0) + B(h, w) where h in 0:H, w in 0:W
}"""
MIXED = """def f(float(H, W) X) -> (Y) {
    A(c, w) +=! X(c, w + p) where p in 0:4
    Y(d, w) +=! A(c, w + q) * X(c, d) where q in 0:3, d in 0:5
}"""


def overlapping(program):
    return forced(program, overlap=True, inline=False, in_place=False, split=1)


def test_halos_add_up_along_a_chain():
    program = sized(PADDED, H=40, W=50)
    (group,) = groups_of(program, overlapping(program))
    halos = [[axis.halo for axis in stage.axes] for stage in group.stages]
    assert halos == [[Halo(2, 0), Halo(1, 1)], [Halo(2, 0), Halo(0, 0)], [None, None]]


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("T, Y", "T(i) = exp(X(i)); Y(i) = T(i) + T(i + 1)"),
        ("Y, Z", "T(i) = exp(X(i)); Y(i) = T(i) + T(i + 1); Z max=! T(i)"),
        ("Y", "T(i) = exp(X(i)); Y(i) = T(2 * i) + T(2 * i + 1)"),
        ("Y", "T(i) = exp(X(i)); Y(i) = T(i + 1) + T(N - 1 - i)"),
        ("Y", "T(i) = exp(X(I(i))); Y(i) = T(i) + T(i + 1)"),
        ("Y", "T(i) = exp(X(i)); Y(i) +=! T(i + p + q + r) where p in 0:2, q in 0:2, r in 0:2"),
        ("Y", "T(i) = exp(X(i)); Y(i) +=! T(i + p) where i in 0:N - 5, p in 0:1 + i % 2 + i % 3"),
    ],
    ids=["an output", "another reader", "a stride", "a mirror", "a check", "a long sum", "a long bound"],
)
def test_what_cannot_be_recomputed_at_the_tile_stays_apart(outputs, body):
    program = sized(f"def f(float(N) X, int(N) I) -> ({outputs}) {{ {body} }}", N=40)
    assert not any(group.has_halos for group in groups_of(program, overlapping(program)))


@pytest.mark.parametrize("device", [DEVICE, GPU], ids=["cpu", "cuda"])
def test_by_default_the_workspace_is_a_tile_s_and_not_the_image_s(device):
    small, large = (generate(sized(HARRIS, H=rows, W=2560), device, {}) for rows in (1536, 6000))
    assert max(small.workspace_bytes, large.workspace_bytes) < 1 << 20
    assert "|" not in outline(sized(HARRIS, H=1536, W=2560), {})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("source", [HARRIS, PADDED, MIXED], ids=["harris", "padded", "mixed"])
@pytest.mark.parametrize("device", [DEVICE, pytest.param(GPU, marks=pytest.mark.slow)], ids=["cpu", "cuda"])
def test_halos_under_any_options(device, source, seed):
    program = sized(source, H=29, W=75)
    genes = Schedules(prepare(program, device)).sample(seed, overlapping(program))
    assert groups_of(program, genes, device)[-1].has_halos
    (harness if device is DEVICE else gpu_harness).verify(program, genes)


@pytest.mark.parametrize("home", ["registers", "global"])
def test_blocks_keep_their_halos_apart(home):
    program = sized(PADDED, H=29, W=75)
    genes = overlapping(program) | {"s0.home": home, "s1.home": home, "s2.threads.i0": 8, "s2.threads.i1": 4}
    generated = gpu_harness.verify(program, genes)
    assert generated.launches[0].grid[0] > 1 and bool(generated.workspace_bytes) == (home == "global")


def test_a_task_past_the_producer_s_end_leaves_the_next_one_its_pack():
    source = """def f(float(B, M, K) A, float(N, K) W) -> (Y) {
        Z(b, m, n) +=! A(b, m, k) * W(n, k)
        Y(b, m, n) = m + 3 < M ? Z(b, m + 2, n) + Z(b, m + 3, n) : 0 where m in 0:M }"""
    program = sized(source, B=4, M=10, N=16, K=5)
    genes = overlapping(program) | {"s0.vector": "i2", "s0.row_axis": "i1", "s0.rows": 2, "s0.pack0": True}
    genes |= {"s1.vector": "i2", "s1.row_axis": "none", "s1.tile.i0": 1, "s1.tile.i1": 4, "s1.tile.i2": "all"}
    genes |= {"s0.pack1": False, "s1.threading": "serial"}
    assert groups_of(program, genes)[0].has_halos
    harness.verify(program, genes)


@pytest.mark.parametrize("shift", [-37, 37, 2**32])
def test_a_halo_far_from_its_tile(shift):
    reads = f"i + {shift} >= 0 && i + {shift} + 2 < N ? T(i + {shift}) + T(i + {shift} + 2) : 0"
    source = f"def f(float(N) X) -> (Y) {{ T(i) = exp(X(i)); Y(i) = {reads} where i in 0:N }}"
    program = sized(source, N=2 * abs(shift) + 9)
    genes = overlapping(program) | {"s1.vector": "none", "s1.tile.i0": 6}
    assert groups_of(program, genes)[0].has_halos
    if shift < 100:
        harness.verify(program, genes)
    else:
        assert generate(program, DEVICE, genes).workspace_bytes < 1024
