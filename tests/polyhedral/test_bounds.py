"""Affine subscripts are proved inside their tensors, and the others are checked exactly where they are evaluated."""

import time

import pytest

from polyevo._core.errors import ProgramError
from polyevo.polyhedral.analysis.bounds import prove_bounds
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.pipeline import generate
from tests.dsl.sizing import sized
from tests.polyhedral.harness import DEVICE, arrays_for, forced, run, verify


def program_of(body, outputs="Y", length=10):
    return sized(f"def f(float(N) X, int(4) I) -> ({outputs}) {{ {body} }}", N=length)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("X(row + 1)", "is 10 at row = 9, but that dimension has 10 elements"),
        ("X(row - 2)", "is -2 at row = 0,"),
        ("X(N)", "is 10, but"),
        ("X(row / 2 + 7)", "is 10 at row = 6,"),
        ("X(row % 4 * 4)", "is 12 at row = 3,"),
        ("X(row / -3)", "is -1 at row = 1,"),
        ("X(row % -3 + 1)", "is -1 at row = 1,"),
        ("row > 0 ? X(row - 2) : 0", "is -1 at row = 1,"),
        ("row > 0 ? 0 : X(row - 1)", "is -1 at row = 0,"),
        ("row > 0 || X(0) > 0 ? X(row - 1) : 0", "is -1 at row = 0,"),
        ("row % 2 == 1 ? X(row + 1) : 0", "is 10 at row = 9,"),
        ("X(row + 1) > 0 && row < 9 ? 1.0 : 0", "is 10 at row = 9,"),
    ],
)
def test_a_refusal_gives_an_offending_index(value, message):
    with pytest.raises(ProgramError, match=f"subscript 1 of X {message}"):
        prove_bounds(program_of(f"Y(row) = {value} where row in 0:N"))


def test_a_target_is_proved_too():
    with pytest.raises(ProgramError, match="subscript 1 of Y is 10 at i = 7, k = 3,"):
        prove_bounds(program_of("Y(i + k) +=! X(i) * I(k) where i in 0:N, k in 0:4", "float(N) Y"))


@pytest.mark.parametrize(
    "value",
    [
        "i > 0 ? X(i - 1) : 0",
        "i == 0 ? 0 : X(i - 1)",
        "!(i >= N - 1) && X(i + 1) > 0 ? 1.0 : 0",
        "i < 2 || X(i - 2) > 0 ? 1.0 : 0",
        "i % 2 == 0 ? X(i + 1) : X(i - 1)",
        "X(0) > 0 && i != 0 ? X(i - 1) : 0",
        "X(i - i / 3 * 3 + 7)",
    ],
)
def test_guards_make_a_read_safe(value):
    verify(program_of(f"Y(i) = {value} where i in 0:N"), {"s0.vector": "i0"})


def seconds_to_decide(value):
    program = sized(f"def f(float(N) X) -> (Y) {{ Y(i, j) = {value} where i in 0:100, j in 0:N }}", N=5000)
    start, refusal = time.process_time(), ""
    try:
        prove_bounds(program)
    except ProgramError as error:
        refusal = error.message
    return time.process_time() - start, refusal


def test_too_hard_a_proof_is_refused_soon():
    holes = " && ".join(f"i * {k + 2} + j * {3 * k + 1} != {97 * k + 5}" for k in range(400))
    seconds, refusal = seconds_to_decide(f"{holes} && j > 0 ? X(j - 1) : 0")
    assert "operations of isl" in refusal
    assert seconds < 6  # about one; the rest is for slow machines


def test_many_divisions_do_not_stall_the_proof():
    terms = " + ".join(f"(i * {k + 2} + j * {k + 5}) / {2 * k + 3} % {k + 2}" for k in range(8))
    seconds, refusal = seconds_to_decide(f"X({terms} + N - 36)")
    assert "is 5000 at" in refusal
    assert seconds < 6


def fault_of(program, genes, subscripts):
    generated = generate(program, DEVICE, genes)
    fault, _ = run(program, generated, arrays_for(program, I=subscripts))
    return fault and (generated.checks[fault.check], fault.value)


@pytest.mark.parametrize("outside", [-1, 10])
@pytest.mark.parametrize("vector", ["i0", "none"])
def test_a_check_names_its_subscript(outside, vector):
    fault = fault_of(program_of("Y(i) = X(I(i))"), {"s0.vector": vector}, [0, 9, 1, outside])
    assert fault == (Check(statement=0, tensor=0, dimension=0, extent=10), outside)


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("T(i) = X(I(i)); Y(i) = X(i)", "Y"),
        ("T() +=! X(I(k)); Y(i) = X(i)", "Y"),
        ("T(i) = X(I(i)); Y() = T(0)", "Y"),
        ("T(i) = 1.0 where i in 0:N; Y(i) = T(I(i))", "Y"),
        ("Y(I(i)) +=! 1", "float(N) Y"),
        ("Y(i) = X(int(X(I(i))) % N)", "Y"),
    ],
)
def test_no_rewrite_loses_a_check(body, outputs):
    program = program_of(body, outputs)
    assert fault_of(program, forced(program, inline=True, merge=True, fuse=True), [0, 0, 0, 77])[1] == 77


def test_every_subscript_of_an_empty_tensor_is_outside():
    assert fault_of(program_of("Y(i) = X(I(i))", length=0), {}, [0, 0, 0, 0])[1] == 0


@pytest.mark.parametrize(
    "body",
    [
        "Y(i) = I(i) < N ? X(I(i)) : 0",
        "Y(i) = i > 2 || X(I(i)) > 0",
        "Y(i) +=! k > 5 ? X(I(3)) : X(i) where k in 0:3",
        "Y(i) +=! X(I(3 - i)) * X(k) where i in 0:4, k in 0:i",
        "Y(i) +=! X(I(3)) * X(i) * X(k) where k in 0:0",
    ],
)
def test_a_subscript_that_is_not_evaluated_is_not_checked(body):
    verify(program_of(body), {}, I=[0, 1, 2, 77])
