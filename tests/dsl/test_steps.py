"""Ranges in blocks, against those that each value of the step has as a constant."""

import pytest

from polyevo.dsl.expr import Cast, Read, walk
from polyevo.dsl.sized import data_indices
from polyevo.dsl.sizes.extents import value_at
from polyevo.dsl.specialize import specialize_open
from tests.dsl.sizing import program, refusal, sized

HEAD = "def f(float(N) A, float(M) B, float(W) K{}) -> (float(N) O, float S) {{ O(i) = A(i)  S = 0  {} }}"


def in_block(body, steps="0:M"):
    return HEAD.format("", f"for t in {steps} {{ {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        "O(i) += A(i + t)",
        "O(i) += A(i - t)",
        "O(i) += A(2 * i + t / 2)",
        "O(t) += A(t - k) * K(k)",
        "O(i) += B(t) * A(j) where j in max(0, i - t):min(i + 1, N - t)",
        "O(i) = O(i) - O(t) where i in t + 1:N",
        "S += j <= t ? A(t - j) * K(j) : 1",
        "S += j < t ? B(j) : K(j - t)",
    ],
)
def test_each_step_has_the_ranges_that_its_value_gives(body, monkeypatch):
    sizes = {"N": 11, "M": 7, "W": 3}
    own = sized(in_block(body), **sizes).statements[-1]
    monkeypatch.setattr("polyevo.dsl.sizes.skipping.SkippedParts.check", lambda *_: None)
    for t in range(sizes["M"]):
        other = sized(HEAD.format(", int t", body.replace("O(t) where", "A(t) where")), **sizes, t=t).statements[-1]
        for mine, wanted in zip(own.ranges, other.ranges, strict=True):
            if mine.index != "j" or "where j" not in body:
                values = range(*(value_at(bound, lambda _, t=t: t) for bound in (mine.low, mine.high)))
                assert values == range(wanted.low.value, wanted.high.value), t


def test_the_number_of_steps_does_not_count():
    (block,) = sized(in_block("S += j <= t ? A(t - j) * K(j) : 1"), N=2**40, M=2**40, W=3).statements[-1].blocks
    assert (block.step.least, block.step.greatest) == (0, 2**40 - 1)


def test_a_block_that_never_runs_is_dropped_unchecked():
    found = sized(in_block("V(i) = A(i + 99)  for s in t:t { O(i) = V(i) }", "M:M"), N=3, M=2, W=1)
    assert [each.origin for each in found.statements] == [0, 1] and "V" not in found.tensors
    found = sized(in_block("S += B(t)  for s in t + 1:t { V(i) = A(i + 99)  O(i) = V(i) }"), N=3, M=2, W=1)
    assert [each.origin for each in found.statements] == [0, 1, 2]


def test_a_declared_output_is_filled_once_and_a_temporary_at_each_step():
    source = """def f(float(N) A) -> (float(N) O, int(N) I, float(N) C) {
        for t in 0:N { V +=! A(k) where k in 0:t  O(t) = V  I(i) argmax=! A(k) * A(i)  C(t) max= V } }"""
    found = sized(source, N=4)
    fills = {each.target: each.value.value for each in found.statements if each.origin is None}
    assert fills == {"O": 0, "I": -1} and found.tensors["C"].carried == "max"
    assert [each.reset for each in found.statements if each.blocks] == [True, False, True, False]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("V(i) = A(i + t)  S += V(0)", "changes with the step"),
        ("O(i) = 1 where i in t + 6:N", "at t = 6, `i` would run from 12 to 11"),
        ("S += A(i) * K(i)", "skips part of `A`"),
        ("S += A(j * t)", "cannot be inferred"),
    ],
)
def test_refusals_in_a_block(body, words):
    assert words in refusal(in_block(body), N=11, M=7, W=3).message


def test_a_shape_that_only_the_block_keeps_from_changing():
    source = (
        "def f(float(N) A, float(T) B, float(N + T) C) -> (float(T) O) "
        "{ for t in 0:T { for s in 0:t { V(i) = A(i) * C(i + s)  O(t) += V(0) * B(s) } } }"
    )
    opened = specialize_open(program(source), {"N": (1, 99), "T": (1, 99)})
    assert opened.tensors["V"].formulas == opened.tensors["A"].formulas and not opened.premises


@pytest.mark.parametrize(("subscript", "is_checked"), [("t * t", True), ("min(t, 3)", True), ("2 * t + t / 2", False)])
def test_a_step_counts_as_an_index_in_a_subscript(subscript, is_checked):
    value = sized(in_block(f"S += A({subscript})"), N=99, M=7, W=3).statements[-1].value
    (read,) = (node for node in walk(value) if isinstance(node, Read))
    assert isinstance(read.subscripts[0], Cast) == is_checked


def test_reads_in_bounds_take_part_and_their_index_does_not():
    source = """def f(int64(R) Start, float(Z) X, float(D) K, float(E) L) -> (Y) {
        Y(r, d) +=! X(j + d) * K(d) * (j * 2) * L(k) where j in Start(r):Start(r + 1), k in j:j + 2 }"""
    found = sized(source, R=5, Z=2, D=7, E=1)
    assert found.tensors["Y"].shape == (4, 7) and data_indices(found.statements[0].ranges) == {"j", "k"}


@pytest.mark.parametrize(
    ("subscript", "low", "high"), [("j + k", 0, 11), ("i - j + k", 0, 18), ("k - j", 9, 20), ("j / 2 + k", 0, 16)]
)
def test_a_window_bounds_the_other_indices(subscript, low, high):
    body = f"O(i) +=! A({subscript}) where i in 0:10, j in max(0, i - 2):min(i + 1, 99)"
    ranges = sized(f"def f(float(N) A) -> (O) {{ {body} }}", N=20).statements[0].ranges
    assert [(each.low.value, each.high.value) for each in ranges if each.index == "k"] == [(low, high)]


def test_a_place_must_fit_its_type():
    source = "def f(float(N) A) -> (int8 I) { I argmax=! A(k) }"
    assert sized(source, N=128).statements and "does not fit" in refusal(source, N=129).message
