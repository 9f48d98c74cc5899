"""Derived programs give the right numbers."""

import random
from pathlib import Path

import numpy as np
import pytest

import polyevo
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.gradient import derive
from polyevo.dsl.load import load_programs
from tests.fuzz.expressions import POSITIVE_BUILTINS, UNIT_BUILTINS
from tests.gradient.differences import compare, gradients, in_float64, run, smooth_case
from tests.gradient.samples import SIZES, arguments_for, small_case

ROOT = Path(__file__).parents[2]
SIGNATURE = "def f(double(N) A, double(M) B, double(N, M) X, int(N) Ids, int stride, double a)"
BODIES = {
    "shifts": "Y(i) = A(i + 2) * A(i) + A(N - 1 - i)",
    "stride alone": "Y(i) = sin(A(2 * i + 1))",
    "constant stride alone": "Y(i) = sin(A(stride * i + 1))",
    "window": "Y(i) +=! sin(A(i + k)) * B(k)",
    "strided window": "Y(i) +=! A(2 * i + k) * B(k)",
    "strided window of a function": "Y(i) +=! sin(A(stride * i + k)) * B(k)",
    "stride past the window": "Y(i) +=! A(4 * i + k) * B(k)",
    "dilation": "Y(i) +=! A(i + stride * k) * B(k)",
    "stride and dilation": "Y(i) +=! A(3 * i + 2 * k) * B(k)",
    "flipped window": "Y(i) +=! A(i - k + M - 1) * B(k)",
    "three indices in a subscript": "Y(i) +=! A(i + j + k) * B(j) * B(k)",
    "padding": "Y(i) +=! (i + k >= 1 && i + k <= N ? A(i + k - 1) : 0) * B(k) where i in 0:N",
    "unflatten": "Y(i, j) = A(i * M + j) * B(j)",
    "flatten": "Y(i) = exp(X(i / M, i % M)) where i in 0:N * M",
    "upsampling": "Y(i) = A(i / 2) * A((i + 1) / stride)",
    "cycle": "Y(i) = A(i) * B((i + 1) % M)",
    "negative divisor": "Y(i) = B(-(i % -3)) * A(i)",
    "quotient and index": "Y(i) = A(i + i / 2) where i in 0:N / 2",
    "clamped": "Y(i) = A(min(i + 2, N - 1)) * A(i)",
    "diagonal": "Y(i) = X(i, i) * A(i)",
    "trace with a sum left": "Y +=! X(i, i) * X(k, i)",
    "one column": "Y(j) +=! X(i, 0) * B(j)",
    "a column that may not exist": "Y(i) = A(i) + (M > 7 ? X(i, 7) : 0)",
    "a term without the index": "Y +=! X(i, j) + B(j) + a",
    "triangle": "Y(i) +=! A(j) * A(i) where j in 0:i + 1",
    "triangle in a triangle": "Y(i) +=! A(i) * A(j) * A(k) where j in 0:i, k in j:i",
    "band": "Y(i) +=! j >= 0 && j < N ? A(j) * A(i) : 0 where i in 0:N, j in i - 1:i + 2",
    "strided band": "Y(i) max=! A(j) where i in 0:3, j in stride * i:stride * i + 3",
    "masked sum": "Y(i) +=! j <= i ? X(i, j) : 0",
    "concatenation": "Y(i) = i < N ? A(i) : B(i - N)",
    "shift with a guard": "Y(i) = i >= 1 ? A(i - 1) : 0",
    "the shorter of two": "Y(i) = A(i) * B(i)",
    "extent of a temporary": "T(i) = A(i + 2)  Y(i) = T(T.0 - 1 - i) / T.0",
    "exists": "Y(i) = a * i where exists A(i + 1)",
    "gather": "Y(i, j) = X(Ids(i), j) * B(Ids(i))",
    "guarded gather": "Y(i) = Ids(i) > 0 ? B(Ids(i) - 1) : a",
    "gather by a comparison": "Y(i) = B(A(i) > 0 ? 1 : 0) * A(i)",
    "scatter": "Y(j) = B(j)  Y(Ids(i)) += A(i) * A(i)",
    "scattered window": "Y(i) = A(i)  Y(i + k) += B(i) * B(k)",
    "scattered maximum": "Y(j) = B(j)  Y(Ids(i)) max= A(i)",
    "scattered product": "Y(j) = B(j)  Y(Ids(i)) *= A(i)",
    "overwritten": "Y(i) = sin(A(i))  T(i) = Y(i) * 2  Y(i) = cos(A(i))  Y(i) = Y(i) * T(i)",
    "overwritten in part": "Y(i, j) = X(i, j)  Y(i, 0) = A(i)  Y(j, j) *= B(j)  Y(i, j) = a where i in 2:4",
    "reset in part": "Y(i) = A(i)  T(i) = Y(i)  Y(i) +=! X(i, j) * T(i) where i in 1:3",
    "updates": "Y(i) = A(i)  Y(i) += X(i, j)  Y(i) max= X(i, j)  Y(i) *= X(i, j)  Y(i) min= a",
    "minimum of multiply-adds": "Y(j) min=! X(i, j) * A(i) + B(j)",
    "scattered maximum of a function": "Y(j) = B(j)  Y(Ids(i)) max= sin(X(i, j))",
    "structural ties": "Y(i) max=! A(i / 2 + k / 2) where i in 0:N, k in 0:3",
    "products with zeros": "Y(i) *=! j < i ? X(i, j) - X(i, j) * (j < i % 3) : X(i, j)",
    "an arm that would be NaN": "Y(i) = A(i) > 0 ? sqrt(A(i)) : log(-A(i))",
    "a root of a clamp": "Y(i) = sqrt(fmax(A(i), 0)) + fmax(sqrt(A(i)), 0.1)",
    "integers in between": "Count(i) +=! X(i, j) > 0  Y(i) = A(i) / (1 + Count(i)) + int(A(i))",
    "names that the derivative needs": "cos(i) = sin(A(i))  dA(dY) = cos(dY) * a  Y(exp) = erf(dA(exp))",
}


def program_of(body):
    return load_programs(f"{SIGNATURE} -> (Y) {{ {body} }}")["f"]


def assert_right(program, arguments):
    floats = sum(parameter.dtype.is_float for parameter in program.parameters)
    # A direction in which a scalar loss is almost flat tells nothing, so there is a second.
    assert any(compare(program, arguments, np.random.default_rng(seed)) == floats for seed in (1, 2))


@pytest.mark.parametrize("name", BODIES)
def test_each_kind_of_statement(name):
    program = program_of(BODIES[name])
    for length in (11, 12):
        assert_right(program, arguments_for(program, {"N": length, "M": 3, "stride": 2}))


@pytest.mark.parametrize("name", ["flatten", "cycle", "a term without the index", "masked sum", "updates"])
def test_empty_tensors(name):
    program = program_of(BODIES[name])
    assert_right(program, arguments_for(program, {"N": 2 * (name != "cycle"), "M": 2 * (name == "cycle"), "stride": 1}))


@pytest.mark.parametrize("name", ["strided window of a function", "scattered product", "updates", "guarded gather"])
def test_a_gradient_can_be_differentiated(name):
    backward = derive(program_of(BODIES[name])).backward
    assert_right(backward, arguments_for(backward, {"N": 9, "M": 3, "stride": 2}))


@pytest.mark.parametrize("name", sorted({*BUILTINS, "%"} - {"isnan", "isinf", "trigamma", "detach"}))
def test_each_builtin(name):
    names = "XYZW"[: BUILTINS[name].arity if name in BUILTINS else 2]
    reads = [f"{each}(i)" for each in names]
    value = f"{name}({', '.join(reads)})" if name in BUILTINS else " % ".join(reads)
    parameters = ", ".join(f"double(N) {each}" for each in names)
    program = load_programs(f"def f({parameters}) -> (R) {{ R(i) = {value} }}")["f"]
    first, *others = arguments_for(program, {"N": 20})
    first = np.abs(first) + 1.1 if name in POSITIVE_BUILTINS else first
    assert_right(program, [0.5 + np.tanh(first) / 3 if name in UNIT_BUILTINS else first, *others])


@pytest.mark.slow
@pytest.mark.parametrize("file", ["benchmarks/suite.tc", "benchmarks/unseen.tc", "examples/*.tc"])
def test_the_suite(file):
    for path in ROOT.glob(file):
        for program in load_programs(in_float64(path.read_text())).values():
            assert_right(program, arguments_for(program, SIZES))


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(75), range(75, 150)], ids=["some", "more"])
def test_generated_programs(seeds):
    checked = 0
    for seed in seeds:
        case = small_case(random.Random(seed))
        if found := smooth_case(case):
            checked += compare(*found, np.random.default_rng(seed))
            gradients(load_programs(case.source)["f"], found[1], np.random.default_rng(seed))  # in its own types too
    assert checked > len(seeds)


def random_subscript(rng):
    terms = [
        f"{rng.choice(['1', '1', '2', '3', '-1', '-2', 'stride', 'M'])} * {name}"
        for name in rng.sample("ijk", rng.randrange(4))
    ]
    text = " + ".join([*terms, rng.choice(["0", "0", "1", "-2", "stride"])])
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        text = f"({text}) {rng.choice('/%')} {rng.choice(['2', '3', '-2', 'stride', 'M'])}"
        text += rng.choice(["", "", " + k", " - 1"])
    return text


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 120), marks=pytest.mark.slow)], ids=["few", "more"]
)
def test_random_affine_subscripts(seeds):
    for rng in map(random.Random, seeds):
        read = rng.choice(["X(y, x)", "sin(X(y, x))"])
        program = program_of(
            f"Y(i, j) +=! (y >= 0 && y < N && x >= 0 && x < M ? {read} : 0) * A(k) "
            f"where y = {random_subscript(rng)}, x = {random_subscript(rng)}, "
            f"i in 0:N, j in 0:M, k in {rng.choice(['0:M', '1:3', '0:stride', 'j:j + 2', 'j / 2:j'])}"
        )
        assert_right(
            program, arguments_for(program, {"N": 7, "M": rng.choice([3, 4]), "stride": rng.choice([1, 2, 3])})
        )


def gradient_at(text, *arguments):
    gradient = polyevo.define(f"def f(double(N) X) -> (Y) {{ {text} }}").f.gradient()
    return gradient.reference(*(np.array(argument, np.float64) for argument in arguments))


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("Y max=! X(i)", [1, 3, 3, 2], [0, 0.5, 0.5, 0]),
        ("Y max=! X(i) * 2 + 1", [1, 3, 3, 2], [0, 1, 1, 0]),
        ("Y min=! X(i)", [np.inf, np.inf], [0.5, 0.5]),
        ("Y max=! X(i)", [1, np.nan], [np.nan, np.nan]),
        ("Y = max(X(0), X(1))", [2, 2], [0.5, 0.5]),
        ("Y = fmin(X(0), X(1))", [np.nan, 2], [0, 1]),
        ("Y +=! fmax(X(i), 0) + max(0, X(i))", [-1, 0, 1], [0, 0, 2]),
        ("Y +=! fabs(X(i))", [-1, 0, 1], [-1, 0, 1]),
        ("Y = hypot(X(0), X(1))", [0, 0], [0, 0]),
        ("Y = pow(X(0), X(1))", [0, 2], [0, 0]),
        ("Y +=! pow(X(i), 2) + pow(X(i), 0)", [-3, 0], [-6, 0]),
        ("Y *=! X(i)", [2, 0, 3], [0, 6, 0]),
        ("Y *=! X(i)", [0, 5, 0], [0, 0, 0]),
        ("Y +=! floor(X(i))", [0.5], [0]),
        ("Y +=! X(i)", [], []),
    ],
)
def test_ties_zeros_and_kinks(text, x, expected):
    np.testing.assert_array_equal(gradient_at(text, x, 1), expected)


@pytest.mark.parametrize("x", [[2, 0, 3], [0, 5, 0]])
def test_second_derivatives_of_a_product_with_zeros(x):
    backward = derive(load_programs("def f(double(N) X) -> (Y) { Y *=! X(i) }")["f"]).backward
    assert_right(backward, [np.array(x, np.float64), np.array(1.0)])


def test_a_16_bit_temporary_is_rounded_as_it_was_forward():
    program = load_programs("def f(float(N) X) -> (half Y, Z) { Y +=! X(i)  Z = float(Y) * Y }")["f"]
    (found,), _, _ = run(derive(program).backward, [np.float32([2048, 0.75]), 0, 1])
    assert found.tolist() == [4096, 4096]


def test_a_guarded_gather_from_an_empty_table():
    gradient = polyevo.load(ROOT / "examples" / "embedding_bag.tc").embedding_bag.gradient()
    assert gradient.reference(np.zeros((0, 2), "f"), np.full((1, 3), -1), np.ones((1, 2), "f")).shape == (0, 2)
