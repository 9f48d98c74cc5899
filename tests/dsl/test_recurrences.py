"""Recurrences in the checker and in the reference evaluator."""

from unittest import mock

import numpy as np
import pytest

import polyevo
from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.expectation import DEFAULT_WORK, expect, unavoidable_work
from polyevo.dsl.reference import evaluate
from polyevo.dsl.reference.feedback.scans import scan_of
from polyevo.dsl.unparse import program_text
from tests.dsl.sizing import program, refusal, sized
from tests.language.cases import f32
from tests.language.recurrences import (
    EMA,
    RECURRENCES,
    RUNNING_SUM,
    SELECTIVE_SCAN,
    WARPING,
    ema,
    selective_scan,
    warping,
)
from tests.language.test_cases import assert_right


@pytest.mark.parametrize("case", RECURRENCES, ids=lambda case: case.name)
def test_the_reference_agrees_with_plain_loops_in_every_spelling(case):
    checked = program(case.source)
    assert program(checked.canonical).canonical == checked.canonical
    for source in (case.source, checked.canonical, program_text(checked)):
        assert [each.dtype for each in program(source).outputs] == [each.dtype for each in checked.outputs]
        assert_right(case, polyevo.define(source).f.reference(*case.inputs), has_own_types=False)


def test_the_name_of_the_target_does_not_change_the_id():
    assert program(EMA).kernel_id == program(EMA.replace("Y", "Mean")).kernel_id


@pytest.mark.parametrize(
    ("element", "value", "dtype"),
    [
        ("half", "X(t) + (t > 0 ? Y(t-1) : 0)", "float16"),
        ("double", "t > 0 ? sqrt(Y(t-1)) / 2 : X(t)", "float64"),
        ("float", "t > 0 ? Y(t-1) / 2 : X(t)", "float32"),
        ("uint8", "X(t) + (t > 0 ? Y(t-1) : 0)", "int32"),
        ("int64", "t > 0 ? Y(t-1) : X(t)", "int64"),
        ("int", "t > 0 ? Y(t-1) * 0.5 : X(t)", "float32"),
        ("bool", "X(t) + (t > 0 ? Y(t-1) : 0)", "int32"),
        ("bool", "X(t) && (t > 0 ? Y(t-1) : X(t))", "bool"),
    ],
)
def test_an_undeclared_target_takes_its_type_from_the_rest(element, value, dtype):
    assert str(program(f"def f({element}(T) X) -> (Y) {{ Y(t) = {value} }}").outputs[0].dtype) == dtype


def test_reads_of_the_target_take_no_part_in_inference():
    (statement,) = sized("def f(float(T) X) -> (float(T) Y) { Y(t) = X(t) + Y(t-1) }", T=5).statements
    assert statement.is_recurrence and (statement.ranges[0].low.value, statement.ranges[0].high.value) == (0, 5)


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ("Y(t) = X(t) + Y(t)", "before any statement"),
        ("Y(t) +=! X(t) + Y(t-1)", "before any statement"),
        ("Y(t) = X(t) where unused = Y(t-1)", "before any statement"),
        ("Y(t) = X(t)  Y(t) = t > 0 ? Y(t-1) : 0", "first statement"),
        ("Y(t) = X(t) + Y(I(t))", "affine"),
        ("Y(t) = X(t) + Y(t * t)", "affine"),
        ("Y(t) = X(t) + Y(max(t - 1, 0))", "affine"),
        ("Y(t) = X(t) + Y(t-1, 0)", "rank 1"),
        ("Y(t) = X(t) + (t < Y.0 - 1 ? Y(t+1) : 0)", "no tensor `Y` yet"),
        ("Y(t) = t > 0 && Y(t-1) ? X(t) : 0", "a bool is needed"),
        ("Y(t) = X(t) + Y(k)", "reduction index"),
    ],
)
def test_refusals(body, word):
    error = refusal(f"def f(float(T) X, int(T) I) -> (Y) {{ {body} }}")
    assert word in f"{error.message} {error.cure}"


def test_the_reference_shows_an_element_that_is_needed_too_early():
    source = "def f(float(B,N) X) -> (Y) { Y(b,i) = X(b,i) + (i > 2 ? Y(b,i-1) : 0) + (i < N-1 ? Y(b,i+1) : 0) }"
    with pytest.raises(ProgramError, match=r"Y\(0, [34]\) is needed for Y\(0, [23]\)"):
        evaluate(sized(source, B=2, N=5), [f32(2, 5)])


def scan_inputs(t, d, n):
    return f32(t, d), abs(f32(t, d)), -abs(f32(d, n)), f32(t, n), f32(t, n)


@pytest.mark.parametrize(
    ("source", "sizes", "inputs", "loops", "work"),
    [
        (EMA, {"B": 7, "T": 300}, (f32(7, 300), 0.25), ema, None),
        (EMA, {"B": 9000, "T": 40}, (f32(9000, 40), 0.25), ema, 3_000_000),
        (SELECTIVE_SCAN, {"T": 20, "D": 4000, "N": 16}, scan_inputs(20, 4000, 16), selective_scan, None),
        (SELECTIVE_SCAN, {"T": 20, "D": 4000, "N": 16}, scan_inputs(20, 4000, 16), selective_scan, 5_000_000),
        (WARPING, {"N": 40, "M": 50}, (f32(40), f32(50)), warping, None),
    ],
)
def test_bounds_pass_loops_in_float32_and_catch_a_small_fault(source, sizes, inputs, loops, work):
    (expected,) = expect(sized(source, **sizes), inputs, work=work)
    right = np.asarray(loops(*inputs))
    assert (expected.elements is None) == (work is None)
    assert expected.informative == 1 and expected.mismatch(right) is None
    assert expected.mismatch(np.asarray(right * np.float32(1.0002)))


SCANS = [
    "X(b,t) + (t > 0 ? Y(b,t-1) : 0)",
    "t < 3 ? X(b,t) : Y(b,t-3) + (X(b,t) - Y(b,t-3)) * G(b,t)",
    "t == T - 1 || X(b,t) > 1 ? X(b,t) : X(b,t) - G(b,t) * Y(b,t+1) / 2",
    "t == 0 ? 1 : fma(Y(b,t-1), G(b,t), fma(X(b,t), 2, -Y(b,t-1)))",
    "t == 0 ? 1 : Y(b,t-1) * (1 + X(b,t) / 8)",
    "t == 0 || G(b,t) > 0.9 ? X(b,t) : min(X(b,t) * G(b,t), Y(b,t-1))",
]


@pytest.mark.parametrize("value", SCANS)
@pytest.mark.parametrize("special", [None, np.nan, np.inf, 3e38])
def test_composed_steps_give_what_single_steps_do(value, special):
    scan = sized(f"def f(float(B,T) X, float(B,T) G) -> (Y) {{ Y(b,t) = {value} where t in 0:T }}", B=3, T=70)
    assert scan_of(scan.statements[0], DType.FLOAT32)
    inputs = f32(3, 70), np.abs(np.tanh(f32(3, 70)))
    inputs[0][1, 30:32] = special or 0
    with mock.patch("polyevo.dsl.reference.execution.scan_of", return_value=None):
        (single,) = evaluate(scan, inputs)
    np.testing.assert_allclose(evaluate(scan, inputs)[0], single, rtol=1e-9, atol=1e-12)
    (expected,) = expect(scan, inputs)
    assert expected.mismatch(single) is None and expected.mismatch(single * 1.001)


def test_a_scan_that_starts_beside_zeros_reads_them():
    scan = sized("def f(int(T) X) -> (int(T) Y) { Y(t) = max(X(t), Y(t-1)) where t in 1:T }", T=4)
    assert evaluate(scan, [np.int32([5, -3, 2, 1])])[0].tolist() == [0, 0, 2, 2]


def in_blocks(x, length):
    blocks = np.cumsum(x.reshape(-1, length), axis=1)
    return (np.r_[np.float32(0), np.cumsum(blocks[:-1, -1])][:, None] + blocks).reshape(x.shape)


def test_a_bound_allows_a_scan_in_blocks():
    x = np.ones((1, 1024), np.float32)
    x[0, 511:513] = 2e8, -2e8  # the second block loses all its ones
    x[0, :511] = 0
    (expected,) = expect(sized(RUNNING_SUM, B=1, T=1024), [x])
    assert in_blocks(x, 512)[0, -1] == 0 and expected.value[-1] == 511
    assert expected.mismatch(in_blocks(x, 512)) is None and expected.mismatch(np.cumsum(x, axis=1)) is None


def test_one_long_sequence_is_checked_exactly_on_whole_numbers():
    x, scan = np.rint(f32(1, 1 << 18)), sized(RUNNING_SUM, B=1, T=1 << 18)
    assert unavoidable_work(scan, {}) < DEFAULT_WORK
    (expected,) = expect(scan, [x])
    assert not expected.bound.any() and expected.mismatch(in_blocks(x, 64)) is None
