"""Each kind of variant as CUDA, with its premises met and broken; and which one a GPU takes by default."""

from dataclasses import replace

import numpy as np
import pytest

from polyevo.dsl.expectation import expect
from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.polyhedral.variants.catalog import chosen_variant, variants_of
from tests.dsl.sizing import program, sized
from tests.polyhedral.gpu_harness import GPU, simulated
from tests.polyhedral.harness import arrays_for
from tests.polyhedral.test_chunks import CROSS_ENTROPY, TRIANGULAR, attention
from tests.polyhedral.test_products import LOW_RANK, RANKS, linear_attention

SMALL_GPU = replace(GPU, threads=1)  # which small programs keep busy
RUNNING = "def f(float(B, T) X) -> (Y) { Y(b, t) +=! X(b, u) where t in 0:T, u in 0:t + 1 }"
SPREADING = """def f(half(C, W) X, half(C, F, P) K) -> (Y) {
    Y(f, w) +=! (y % 2 == 0 && y >= 0 && y < 2 * W ? X(c, y / 2) : 0) * K(c, f, p)
        where w in 0:2 * W, y = w + 1 - p }"""
LONG = {"H": 1, "S": 17, "T": 1031, "D": 3}

# The variant, its program and sizes, the size to open, and the input whose infinity breaks its premises.
CASES = {
    "masks": ("masks", attention(), {"H": 2, "S": 70, "T": 75, "D": 5}, "T", "V"),
    "triangular": ("masks", TRIANGULAR, {"N": 70, "D": 9}, "D", "B"),
    "residues": ("residues", SPREADING, {"C": 9, "W": 20, "F": 7, "P": 5}, "W", "K"),
    "order": ("order", LOW_RANK, RANKS, "T", "A"),
    "prefixes": ("order", linear_attention("(t <= s ? Dot(s, t) : 0)"), {"S": 150, "D": 3}, "S", "V"),
    "scans": ("scans", RUNNING, {"B": 3, "T": 200}, "T", "X"),
    "splits": ("splits", attention("Dot(h, s, t)"), LONG, "T", "K"),
    "streams": ("streams", attention("Dot(h, s, t)"), LONG, "T", "K"),
}


def assert_as_written(fixed, generated, arrays):
    inputs = [arrays[each] for each in fixed.inputs]
    for wanted, output in zip(expect(fixed, inputs, work=None), simulated(fixed, generated, inputs), strict=True):
        is_odd = ~np.isfinite(wanted.value)
        np.testing.assert_array_equal(output.ravel()[is_odd].astype(float), wanted.value[is_odd])
        assert wanted.mismatch(output) is None, wanted.mismatch(output)
        assert np.isfinite(output.ravel()[~is_odd]).all()


def check(name, is_open, seed):
    variant, source, sizes, opened, odd = CASES[name]
    built = fixed = sized(source, **sizes)
    if is_open:
        built = specialize_open(program(source), sizes | {opened: (sizes[opened] // 2, 4 * sizes[opened])})
    assert variant in [each.name for each in variants_of(built, SMALL_GPU)]
    genes = {"variant": variant} if seed is None else Space(built, SMALL_GPU).sample(seed, {"variant": variant})
    generated, arrays = generate(built, SMALL_GPU, genes).at([sizes[opened]] * is_open), arrays_for(fixed)
    for _ in "finite", "infinite":
        assert_as_written(fixed, generated, arrays)
        arrays[odd].flat[-7] = np.inf


@pytest.mark.parametrize("name", [n if n == "order" else pytest.param(n, marks=pytest.mark.slow) for n in CASES])
def test_values(name):
    check(name, False, None)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["masks", "order"])
def test_open_sizes_under_any_genes(name):
    check(name, True, 1)


@pytest.mark.parametrize(
    ("source", "sizes", "names"),
    [
        (attention(), {"H": 1, "S": 512, "T": 512, "D": 64}, {"as_written"}),
        (attention(), {"H": 64, "S": 4096, "T": 4096, "D": 64}, {"tiles"}),
        (CROSS_ENTROPY, {"T": 8192, "D": 2048, "V": 128_000}, {"chunks", "streams", "streams2"}),
        (RUNNING, {"B": 64, "T": 64}, {"as_written"}),
        (RUNNING, {"B": 64, "T": 4096}, {"scans"}),
    ],
    ids=["short_attention", "long_attention", "logits", "short_sums", "long_sums"],
)
def test_the_default_saves_work_or_memory_only_where_that_outweighs_its_launches(source, sizes, names):
    assert chosen_variant(variants_of(sized(source, **sizes), GPU), {}).name in names
