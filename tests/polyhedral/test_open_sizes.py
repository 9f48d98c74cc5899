"""One text serves every size in its ranges."""

from dataclasses import replace

import numpy as np
import pytest

from polyevo._core.errors import ProgramError
from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.generated import Generated
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import program, sized
from tests.polyhedral import gpu_harness, harness
from tests.polyhedral.gpu_harness import GPU, PROGRAMS
from tests.polyhedral.harness import DEVICE, arrays_for, run
from tests.polyhedral.test_gpu_mapping import TILED
from tests.polyhedral.test_halos import HARRIS, PADDED
from tests.polyhedral.test_legality import CPU_TILED, EMA

PRODUCT = PROGRAMS["product"][0]
# Each with two sets of sizes, between which all are open.
OPEN = {
    **PROGRAMS,
    "harris": (HARRIS, {"H": 5, "W": 70}, {"H": 33, "W": 9}),
    "padded": (PADDED, {"H": 1, "W": 70}, {"H": 33, "W": 3}),
    "ema": (EMA, {"B": 1, "T": 37}, {"B": 21, "T": 2}),
}
del OPEN["scatter"], OPEN["gathered_product"]  # whose made-up subscripts need three rows
QUICK = ("softmax", "harris", "ema")


def verify(source, ranges, device, genes, *sizes):
    opened = specialize_open(program(source), ranges)
    generated = generate(opened, device, genes(opened) if callable(genes) else genes)
    generated = Generated.from_json(generated.to_json())
    for each in sizes:
        at = generated.at([each[name] for name, _ in opened.open_sizes])
        assert at.workspace_bytes <= generated.workspace_bytes
        (harness if device is DEVICE else gpu_harness).verify_generated(sized(source, **each), at)


@pytest.mark.parametrize(
    ("device", "genes"),
    [(DEVICE, {}), (DEVICE, CPU_TILED), (GPU, {}), *((GPU, {**TILED, "s0.buffers": count}) for count in (1, 3))],
)
def test_a_product_with_every_size_open(device, genes):
    shapes = [(1, 1, 1), (7, 9, 17), (12, 16, 32), (40, 23, 70), (5, 70, 3)]
    verify(PRODUCT, dict.fromkeys("MNK", (1, 1000)), device, genes, *(dict(zip("MNK", s, strict=True)) for s in shapes))


@pytest.mark.parametrize("seed", [None, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in OPEN]
)
@pytest.mark.parametrize("device", [DEVICE, GPU], ids=["cpu", "cuda"])
def test_programs(device, name, seed):
    source, *sizes = OPEN[name]
    ranges = {key: (min(each[key] for each in sizes), max(each[key] for each in sizes)) for key in sizes[0]}
    verify(source, ranges, device, lambda opened: {} if seed is None else Space(opened, device).sample(seed), *sizes)


@pytest.mark.parametrize(("read", "indices"), [("X(b, t, k)", 3), ("X(t, b, k)", 4)])
def test_two_open_indices_that_travel_together_become_one(read, indices):
    shape = read.upper().replace("X", "")
    source = f"def f(float{shape} X, float(8, K) W) -> (Y) {{ Y(b, t, n) +=! {read} * W(n, k) }}"
    ranges = dict.fromkeys("BTK", (1, 99))
    (stage,) = harness.stages_of(specialize_open(program(source), ranges), {})
    assert len(stage.extents) == indices
    verify(source, ranges, DEVICE, {}, {"B": 1, "T": 1, "K": 1}, {"B": 3, "T": 7, "K": 18})


def test_bounds_are_proved_for_the_whole_range_under_its_premises():
    source = "def f(float(N) X, float(M) Z) -> (Y) { Y(i) = X(i) + Z(i) where i in 0:N }"
    opened = specialize_open(program(source), {"N": (1, 9), "M": (8, 20)})
    generate(opened, DEVICE, {})
    with pytest.raises(ProgramError, match="is 8 at i = 8, but that dimension has 8 elements"):
        generate(replace(opened, premises=()), DEVICE, {})


@pytest.mark.parametrize("device", [DEVICE, GPU], ids=["cpu", "cuda"])
def test_an_index_runs_to_the_least_of_several_open_sizes(device):
    source = "def f(float(N) X, float(M) Z) -> (Y) { T(i) = exp(X(i)); Y(i) = T(i) + T(i + 2) + Z(i) }"
    genes = {"s0.inline": False, "s0.overlap": True}
    verify(source, {"N": (3, 999), "M": (1, 999)}, device, genes, {"N": 21, "M": 49}, {"N": 61, "M": 19})


def test_blocks_that_read_back_their_own_rows_from_global_memory():
    source = "def f(float(R, C) X) -> (E, S) { E(r, c) = exp(X(r, c)); S(r) +=! E(r, c) }"
    genes = {"s1.merge": False, "s1.fuse": True, "s1.threads.i0": 8}
    verify(source, {"R": (1, 99), "C": (1, 99)}, GPU, genes, {"R": 19, "C": 21})


def test_a_check_takes_the_call_s_extent():
    source = "def f(float(N) X, int(4) I) -> (Y) { Y(i) = X(I(i)) }"
    generated = generate(specialize_open(program(source), {"N": (1, 100)}), DEVICE, {}).at([5])
    fixed = sized(source, N=5)
    fault, _ = run(fixed, generated, arrays_for(fixed, I=np.array([0, 4, 5, 1])))
    assert fault.value == 5 and generated.checks[fault.check].extent == 5
