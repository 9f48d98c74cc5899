"""`Kernel.gradient`: its text, its signature, and what it refuses."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import polyevo
from polyevo.dsl.gradient import differentiate
from tests.api.programs import MATMUL, RENAMED_MATMUL, floats, run

EXAMPLES = Path(__file__).parents[2] / "examples"
matmul = polyevo.define(MATMUL).matmul


def gradient_of(text, **names):
    return polyevo.define(text).f.gradient(**names)


def test_it_reads_as_a_person_would_write_it():
    assert matmul.gradient().source.splitlines()[-3:] == [
        "    dA(m, k) +=! dC(m, n) * B(k, n)",
        "    dB(k, n) +=! dC(m, n) * A(m, k)",
        "}",
    ]
    assert differentiate(matmul._program) == matmul.gradient().source


def test_a_convolutions_input_gradient_is_a_guarded_gather():
    text = "def f(float(N) X, float(W) K) -> (Y) { Y(i) +=! X(i + k) * K(k) }"
    assert " ".join(gradient_of(text, inputs=["X"]).source.split()) == (
        "def f_gradient(float32(N) X, float32(W) K, float32(N - W + 1) dY) -> (float32(N) dX) { "
        "dX(i2) +=! (i >= 0 && i < N - W + 1 ? dY(i) : 0.0) * K(k) where i = i2 - k, i2 in 0:N, k in 0:W, exists X(0) }"
    )


@pytest.mark.parametrize("name", ["conv2d", "max_pool", "rotary_embedding", "heat_step", "causal_attention"])
def test_affine_subscripts_never_become_a_scatter(name):
    for statement in polyevo.load(EXAMPLES / f"{name}.tc")[name].gradient()._program.statements:
        assert tuple(subscript.name for subscript in statement.subscripts) == statement.left_indices


def test_it_is_an_ordinary_kernel():
    gradient, (a, b, seed) = matmul.gradient(), (floats(3, 4), floats(4, 5), floats(3, 5))
    assert isinstance(gradient, polyevo.Kernel) and gradient is matmul.gradient()
    sizes = {"M": 3, "K": 4, "N": 5}
    options = gradient.space(sizes=sizes).sample(0)
    copies = pickle.loads(pickle.dumps([gradient, gradient.compile(sizes=sizes, options=options)]))
    for each in (*copies, polyevo.define(gradient.source).matmul_gradient):
        np.testing.assert_equal(each(a, b, dC=seed), (seed @ b.T, a.T @ seed))
    with pytest.raises(polyevo.ArgumentError, match="dimension 1 of dC must be N = 5"):
        gradient(a, b, floats(3, 6))


@pytest.mark.slow
def test_it_can_be_tuned(home):
    gradient, arguments = polyevo.define(MATMUL).matmul.gradient(), (floats(8, 4), floats(4, 16), floats(8, 16))
    assert gradient.tune(*arguments, trials=3).best.status == "ok"
    assert polyevo.define(RENAMED_MATMUL).product.gradient().compile(*arguments).origin == "tuned"


def test_its_text_is_the_same_in_every_process():
    script = (
        "import polyevo, sys\nfor p in sys.argv[1:]:\n k = polyevo.load(p); print(k[next(iter(k))].gradient().source)"
    )
    script += "\nassert 'torch' not in sys.modules"
    paths = [EXAMPLES / f"{name}.tc" for name in ("conv2d", "heat_step", "causal_attention")]
    expected = "".join(f"{polyevo.load(path)[path.stem].gradient().source}\n" for path in paths)
    assert run([sys.executable, "-c", script, *paths], PYTHONHASHSEED="1").stdout == expected


MIXED = """def f(half(N) X, int(N) Ids, float a, double(N) Unused) -> (Y, Count, Total) {
    Y(i) = X(Ids(i)) * a
    Count +=! X(i) > 0
    Total +=! X(i)
}"""


def test_only_floats_have_gradients_and_each_in_its_own_type():
    program = gradient_of(MIXED)._program
    assert [(each.name, each.dtype) for each in (*program.parameters[4:], *program.outputs)] == [
        ("dY", "float32"),
        ("dTotal", "float16"),
        ("dX", "float16"),
        ("da", "float32"),
        ("dUnused", "float64"),
    ]
    assert (
        repr(gradient_of(MIXED, inputs=["a"], outputs=("Y",))) == "<kernel f_gradient(X, Ids, a, Unused, dY) -> (da)>"
    )


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"inputs": ["Ids"]}, "no float input 'Ids'; its float inputs are: X, a, Unused"),
        ({"outputs": ["Count"]}, "no float output 'Count'"),
        ({"inputs": "X"}, "must be a list"),
        ({"inputs": []}, "must be a list of one or more"),
        ({"inputs": ["a", "X"]}, "in order"),
    ],
)
def test_bad_names(names, message):
    with pytest.raises(polyevo.ArgumentError, match=message):
        gradient_of(MIXED, **names)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("def f(int(N) X) -> (Y) {\n Y(i) = X(i) * 0.5 }", 1, "`f` has no float input"),
        ("def f(float(N) X) -> (Y) {\n Y(i) = X(i) > 0 }", 1, "`f` has no float output"),
        ("def f(float(N) X) -> (Y) {\n T(i) = trigamma(X(i))\n Y +=! T(i) }", 2, "`trigamma` cannot be differentiated"),
        ("def f(float(N) X) -> (Y) {\n Y(i) = X(i + i % 20) }", 2, "cannot be inferred for all sizes"),
    ],
)
def test_what_cannot_be_differentiated_says_so(text, line, message):
    with pytest.raises(polyevo.ProgramError, match=message) as caught:
        gradient_of(text)
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("body", "constant", "message"),
    [
        ("Y +=! X(s * k + 4)", -2, "at these sizes `k` is inferred to run over 0:3"),
        ("Y +=! k < s ? X(k) : X(k - 2)", 3, "at these sizes `k`"),
        ("Y +=! X(s * k) where k in 0:3", 0, "strides and divisors of its subscripts to be positive"),
        ("Y +=! X(2 + k / s) where k in 0:3", -2, "strides and divisors"),
    ],
)
def test_sizes_at_which_the_derivation_does_not_hold_are_refused(body, constant, message):
    gradient = gradient_of(f"def f(float(N) X, int s) -> (Y) {{ {body} where exists X(s) }}".replace("3 where", "3,"))
    with pytest.raises(polyevo.ProgramError, match=message):
        gradient.reference(floats(5), constant, 1.0)


def test_the_advisor_does_not_blame_it_for_inputs_that_it_leaves_unread():
    gradient = gradient_of("def f(float(N) X, float(N) Bias, float a) -> (Y) { Y(i) = X(i) * X(i) + Bias(i) + a }")
    assert "unused-input" not in [finding.code for finding in gradient.analyze(sizes={"N": 64}).findings]


def test_a_constant_that_the_gradient_does_not_use_is_still_one():
    gradient = gradient_of("def f(float(N) X, int s) -> (Y, Z) { Y +=! X(i)  Z = X(s) }", outputs=["Y"])
    assert gradient.reference(floats(2), 1, 3.0).tolist() == [3, 3]


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_ties_of_a_value_that_rounds_share_equally_under_any_options(target):
    source = "def f(float(R, N) X) -> (Y) { T(r, i) = X(r, i) * 0.7 + 0.1  Y(r) max=! exp(T(r, i)) * 0.3 + X(r, i) }"
    gradient = polyevo.define(source).f.gradient()
    x = np.random.default_rng(0).random((9, 37), np.float32)
    x[:, 0] = x[:, -1] = x[:, 0] + 1  # one in a vector, and one in its tail
    expected = np.zeros_like(x)
    expected[:, 0] = expected[:, -1] = (np.exp(x[:, 0] * 0.7 + 0.1) * 0.21 + 1) / 2
    arguments = x, np.ones(9, np.float32)
    for options in {}, *map(gradient.space(*arguments, target=target).sample, range(2)):
        result = gradient.compile(*arguments, options=options, target=target)(*arguments)
        np.testing.assert_allclose(result, expected, rtol=1e-5)
