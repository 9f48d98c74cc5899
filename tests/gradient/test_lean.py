"""A backward program does no needless work, and stores no matrix of all pairs."""

from pathlib import Path

import numpy as np
import pytest

import polyevo
from polyevo.dsl.gradient import derive
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import shapes_from_sizes, specialize
from polyevo.polyhedral.pipeline import generate
from tests.gradient.samples import arguments_for
from tests.gradient.test_derivatives import assert_right, program_of
from tests.polyhedral.harness import DEVICE

ROOT = Path(__file__).parents[2]
TOP, SUM = "Top(i) max=! X(i, j)", "Top(i) max=! X(i, j)  Z(i) +=! exp(X(i, j) - Top(i))"
SHIFTS = {
    "softmax": f"{SUM}  Y(i, j) = exp(X(i, j) - Top(i)) / Z(i)",
    "log of softmax": f"{SUM}  Y(i, j) = X(i, j) - (Top(i) + log(Z(i)))",
    "a reciprocal": f"{SUM}  R(k) = 1 / Z(k)  Y(j) +=! R(i) * A(i) * exp(X(i, j) - Top(i))",
    "temperatures": f"{TOP}  Z(i) +=! exp((X(i, j) - Top(i)) / A(i))  Y(i) = A(i) * log(Z(i)) + Top(i)",
    "base 2": f"{TOP}  Z(i) +=! exp2(X(i, j) - Top(i))  Y(i) = log2(Z(i)) + Top(i)",
    "a minimum": "Low min=! X(i, j)  Z +=! exp(2 * (Low - X(i, j)))  Y = Low - log(sqrt(Z))",
    "guarded": f"{TOP}  S(i) = isinf(Top(i)) ? 0 : Top(i)  Z(i) +=! exp(X(i, j) - S(i))  Y +=! log(Z(i)) + S(i)",
    "masked terms": f"{TOP}  Z(i) +=! j <= i ? exp(X(i, j) - Top(i)) : 0  Y(i) = log(Z(i)) + Top(i)",
    "a sink": f"{SUM}  Z(i) += exp(A(i) - Top(i))  Y(i) = exp(X(i, 0) - Top(i)) / Z(i)",
    "ragged rows": """Top(i) max=! X(i, j) where j in 0:Ids(i) + 2
        Z(i) +=! exp(X(i, j) - Top(i)) where j in 0:Ids(i) + 2  Y(i) = log(Z(i)) + Top(i)""",
    "in a block": f"Y(i) = A(i)  for t in 0:2 {{ {SUM}  Y(i) = Y(i) * (log(Z(i)) + Top(i)) }}",
}
NEAR_MISSES = {
    "no way back": f"{SUM}  Y(i) = log(Z(i))",
    "the wrong way back": f"{SUM}  Y(i) = log(Z(i)) - Top(i)",
    "an epsilon": f"{SUM}  Y(i, j) = exp(X(i, j) - Top(i)) / (Z(i) + 0.5)",
    "another row": f"{SUM}  Y(i, j) = exp(X(i, j) - Top(N - 1 - i)) / Z(i)",
    "a sum of rows": f"{TOP}  Z +=! exp(X(i, j) - Top(i))  Y(i) = log(Z) + Top(i)",
    "a sum of shifts": f"{TOP}  Z(i) +=! X(i, j) - Top(i)  Y(i) = Z(i) + Top(i)",
    "a product": f"{TOP}  Z(i) *=! exp(X(i, j) - Top(i))  Y(i) = log(Z(i)) + Top(i)",
    "another temperature": f"{SUM}  Y(i, j) = exp((X(i, j) - Top(i)) * a) / Z(i)",
    "many rates": f"{TOP}  E(i, j) = exp((X(i, j) - Top(i)) * B(j))  Z(i) +=! E(i, j)  Y +=! E(i, 0) / Z(i)",
    "another base": f"{SUM}  Y(i) = log2(Z(i)) + Top(i)",
    "masked by ones": f"{TOP}  Z(i) +=! j <= i ? exp(X(i, j) - Top(i)) : 1  Y(i) = log(Z(i)) + Top(i)",
    "a floor": f"{SUM}  Y(i) = log(max(Z(i), 1.7)) + Top(i)",
    "a recurrence": f"{TOP}  Y(i) = Top(i) + (i > 0 ? Y(i - 1) : 0)",
    "kept by a block": f"Y(i) = A(i)  for t in 0:2 {{ {TOP}  Y(i) += Top(i) }}",
}


@pytest.mark.parametrize("name", SHIFTS | NEAR_MISSES)
def test_only_a_mere_shift_gets_no_gradient(name):
    program = program_of((SHIFTS | NEAR_MISSES)[name])
    assert ("_ties" in derive(program).backward.source) == (name in NEAR_MISSES)
    assert_right(program, arguments_for(program, {"N": 4, "M": 3, "stride": 1}))


def attention(score="t <= s ? Dot(s, t) : -inf", term="E(s, t) / Z(s) * V(t, d)", dtype="double"):
    return f"""def f({dtype}(S, D) Q, {dtype}(T, D) K, {dtype}(T, D) V, bool(S, T) Seen) -> (Y) {{
        Dot(s, t) +=! Q(s, d) * K(t, d)
        A(s, t) = {score} where exists Seen(s, t)
        Top(s) max=! A(s, t)
        E(s, t) = exp(A(s, t) - Top(s))
        Z(s) +=! E(s, t)
        Y(s, d) +=! {term} }}"""


def gradient_of(source, **sizes):
    backward = derive(list(load_programs(source).values())[-1]).backward
    return specialize(backward, *shapes_from_sizes(backward, sizes, {}))


@pytest.mark.parametrize(
    "term",
    [
        "E(s, t) / Z(s) * V(t, d)",
        "V(t, d) * E(s, t) / Z(s)",
        "-V(t, d) * (exp(A(s, t) - Top(s)) / Z(s))",
        "Seen(s, t) ? E(s, t) * V(t, d) * (1 / Z(s)) : 0",
        "E(s, t) / Z(s) * V(t, d) where t in 0:s + 1",
    ],
)
def test_attention_takes_five_products_backwards(term):
    program = load_programs(attention(term=term).replace("(T,", "(S,").replace(", T)", ", S)"))["f"]
    assert sum(len(each.ranges) == 3 for each in gradient_of(program.source, S=4, D=3).statements) == 5
    assert_right(program, arguments_for(program, {"S": 4, "D": 3}))


@pytest.mark.parametrize(
    "score",
    [
        "t <= s ? Dot(s, t) : -inf",
        "t > s || s - t > 1 ? -inf : tanh(Dot(s, t))",
        "t <= s && Seen(s, t) ? Dot(s, t) : -inf",
    ],
)
def test_keys_that_no_query_sees_may_hold_anything(score):
    gradient = polyevo.define(attention(score)).f.gradient()
    assert not [each.name for each in gradient._program.temporaries if "Dot_needed" in each.name and each.rank == 2]
    q, k, v, dy = np.random.default_rng(0).standard_normal((4, 5, 3))
    k[3:], seen = np.nan, np.ones((3, 5), bool)
    dq, dk, _ = gradient.reference(q[:3], k, v, seen, dy[:3])
    expected = gradient.reference(q[:3], k[:3], v[:3], seen[:, :3], dy[:3])
    np.testing.assert_allclose([dq, dk[:3]], expected[:2], equal_nan=False)
    assert not dk[3:].any()


CROSS_ENTROPY = """def f(double(T, D) X, double(V, D) W, double(V) Bias, int64(T) Target) -> (Loss) {
    Logit(t, v) +=! X(t, d) * W(v, d)
    Logit(t, v) += Bias(v)
    Top(t) max=! Logit(t, v)
    Z(t) +=! exp(Logit(t, v) - Top(t))
    Loss(t) = Target(t) == -100 ? 0 : log(Z(t)) + Top(t) - Logit(t, Target(t)) }"""


def assert_as_eager(source, peer, arguments, shape):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(each, requires_grad=each.dtype == float) for each in arguments]
    seed = np.random.default_rng(1).standard_normal(shape)
    expected = torch.autograd.grad(peer(torch, *tensors), [t for t in tensors if t.requires_grad], torch.tensor(seed))
    for actual, wanted in zip(polyevo.define(source).f.gradient().reference(*arguments, seed), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("value", [1, 1e4, np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("where", [*range(3), "a masked row"])
def test_attention_gives_eager_answers_at_the_extremes(where, value):
    def peer(torch, q, k, v, seen):
        return (q @ k.T).masked_fill(~seen, -np.inf).softmax(1) @ v

    arguments = [*np.random.default_rng(0).standard_normal((3, 5, 3)), np.tri(5, dtype=bool)]
    if where == "a masked row":
        arguments[3][1], arguments[2][0, 0] = False, value
    else:
        arguments[where][2, 1] = value
    assert_as_eager(attention("Seen(s, t) ? Dot(s, t) : -inf"), peer, arguments, (5, 3))


@pytest.mark.parametrize("bias", [0, 1e4, np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("target", [0, 2])
def test_cross_entropy_gives_eager_answers_at_the_extremes(bias, target):
    def peer(torch, x, w, bias, target):
        return torch.nn.functional.cross_entropy(x @ w.T + bias, target, reduction="none")

    x, w = np.random.default_rng(0).standard_normal((2, 4, 3))
    targets = np.array([target, 1, 3, -100 if np.isfinite(bias) else 1])
    assert_as_eager(CROSS_ENTROPY, peer, [x, w, np.array([0, 1, bias, 2.0]), targets], 4)


def test_a_picked_element_needs_no_scatter_and_is_still_checked():
    gradient = polyevo.define(CROSS_ENTROPY).f.gradient()
    assert sum(each.target == "dLogit" for each in gradient._program.statements) == 1
    for target in -1, 4:
        with pytest.raises(polyevo.BoundsError):
            gradient(np.ones((2, 3)), np.ones((4, 3)), np.ones(4), np.array([0, target]), np.ones(2))


FORCES = (ROOT / "benchmarks" / "training.tc").read_text()


@pytest.mark.parametrize(
    ("source", "fixed", "growing"),
    [
        (CROSS_ENTROPY.replace("double", "float"), {"D": 64}, "TV"),
        (FORCES, {}, "N"),
        pytest.param(attention("Dot(s, t) * rsqrt(D)", dtype="bfloat16"), {"D": 64}, "ST", marks=pytest.mark.slow),
        (attention("Seen(s, t) ? Dot(s, t) : -inf", dtype="float"), {"D": 64}, "ST"),
        pytest.param(attention(dtype="float"), {"D": 64}, "ST", marks=pytest.mark.slow),
    ],
    ids=["cross entropy", "forces", "attention", "a mask from data", "causal"],
)
def test_the_workspace_grows_with_the_rows_and_not_with_the_pairs(source, fixed, growing):
    short, longer = (
        generate(gradient_of(source, **fixed, **dict.fromkeys(growing, length)), DEVICE, {}).workspace_bytes
        for length in (4096, 16384)
    )
    assert longer <= 6 * short and longer < 16384**2 / 4  # pairs would take 16 times as much


def test_a_gradient_that_none_of_this_touches_keeps_its_stored_id():
    folder = ROOT / "tests" / "releases" / "0.1.0"
    stored = (folder / "export.json").read_text()
    assert polyevo.load(folder / "programs.tc").linear_relu.gradient(inputs=["W"])._program.kernel_id in stored
