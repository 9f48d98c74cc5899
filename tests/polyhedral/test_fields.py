"""Packed weights are unpacked in registers, and integers are divided by constants in vectors."""

import re

import numpy as np
import pytest

from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import program, sized
from tests.polyhedral.harness import DEVICE, verify, verify_generated
from tests.polyhedral.targets import Target, on_targets, target  # noqa: F401
from tests.polyhedral.test_dots import extremes

# The type of the words, the weights in one, and the weight at k.
PACKINGS = {
    "chosen": ("uint8", 2, "k % 2 == 0 ? W(n, k / 2) % 16 : W(n, k / 2) / 16"),
    "shifted": ("uint8", 2, "W(n, k / 2) >> 4 * (k % 2) & 15"),
    "high_first": ("int8", 2, "W(n, k / 2) >> 4 - 4 * (k % 2) & 15"),
    "words": ("int32", 8, "W(n, k / 8) >> 4 * (k % 8) & 15"),
    "signed": ("int32", 8, "W(n, k / 8) << 28 - 4 * (k % 8) >> 28"),
    "half_signed": ("int8", 2, "k % 2 == 0 ? W(n, k / 2) % 16 : W(n, k / 2) / 16"),
    "two_bits": ("uint8", 4, "W(n, k / 4) >> 2 * (k % 4) & 3"),
    "two_bit_words": ("uint32", 16, "W(n, k / 16) >> uint32(2 * (k % 16)) & 3"),
    "repeated": ("int16", 2, "W(n, k / 2)"),
}


def unpacking(name):
    dtype, count, weight = PACKINGS[name]
    return f"""def f({dtype}(N, J) W, int32({count} * J) X) -> (Y) {{ Y(n, k) = ({weight}) * X(k) }}"""


def is_lane_by_lane(source):
    """Whether it makes a vector out of single loads, or calls a scalar division for each lane."""
    return bool(re.search(r"x\d+\)\{[^}]*\b[vp]\d|\b(div|mod)_i32x", source.partition("void group0")[2]))


@pytest.mark.parametrize("name", PACKINGS)
def test_each_spelling_stays_in_vectors(name):
    count, genes = PACKINGS[name][1], {"s0.vector": "i1", "s0.vectors": 2, "s0.row_axis": "none"}
    assert not is_lane_by_lane(generate(sized(unpacking(name), N=2, J=64 // count), DEVICE, genes).source)
    uneven = sized(unpacking(name), N=2, J=64 // count + 1)
    verify(uneven, genes, **extremes(uneven))


@pytest.mark.slow
@on_targets("other-width", "neon")
def test_at_other_widths(target):  # noqa: F811
    w, x = extremes(sized(unpacking("chosen"), N=3, J=35)).values()
    (y,) = target.run(unpacking("chosen"), w, x, genes={"vector": "i1"})
    np.testing.assert_array_equal(y, np.stack([w & 15, w >> 4], 2).reshape(3, -1) * x)


@pytest.mark.parametrize("seed", [None, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2))])
def test_quotients_that_do_not_start_with_a_vector(seed):
    source = """def f(uint8(J) W, int32(N) X) -> (Y, Z) {
        Y(n) +=! (W((k + 3) / 2 + n) >> 4 * ((k + n) % 2)) * X((k + 8) / 16) + (k - 5) % 4 where k in 0:41, n in 0:N
        Z(i) = W((60 - i) / 4) + X(i / 8) * ((i - 12) / 8) where i in 0:44 }"""
    fixed = sized(source, J=40, N=6)
    genes = {"s0.vector": "i1", "s1.vector": "i0"}
    verify(fixed, genes if seed is None else Space(fixed, DEVICE).sample(seed, genes), **extremes(fixed))


def test_at_an_open_size():
    generated = generate(specialize_open(program(unpacking("chosen")), {"N": 2, "J": (1, 999)}), DEVICE, {})
    for size in 1, 37:
        fixed = sized(unpacking("chosen"), N=2, J=size)
        verify_generated(fixed, generated.at([size]), **extremes(fixed))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_division_by_constants_floors(dtype):
    source = """def f(T(N) X) -> (A, B, C, D, E) {
        A(n) = X(n) / 7   B(n) = X(n) % 1000   C(n) = X(n) / 16   D(n) = X(n) % 8   E(n) = X(n) / 1 + X(n) % 1 }"""
    fixed = sized(source.replace("T(", f"{dtype}("), N=64)
    assert not is_lane_by_lane(verify(fixed, {}, **extremes(fixed)).source)


def test_a_vector_is_divided_by_multiplying():
    cross = Target("avx2", ("gcc", "-march=haswell")).require()
    fixed = sized("def f(int32(N) X) -> (Y) { Y(n) = X(n) / 7 + X(n) % 10 }", N=64)
    assembly = cross.compile(cross.source(fixed, {"vectors": 1}), "-S", "-o", "-")
    assert "vpmul" in assembly and not re.search("div|vpextr", assembly)
