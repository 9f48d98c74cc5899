"""Reductions that depend on one another run in one pass. No answer shows it."""

import numpy as np
import pytest

from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import program, sized
from tests.polyhedral import harness
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.harness import DEVICE, arrays_for, run
from tests.polyhedral.test_chunks import CROSS_ENTROPY, attention
from tests.polyhedral.variants import names_of, verify_text, verify_variant

FORMS = ["splits", "streams"]
ATTENDING = {"H": 1, "S": 33, "T": 1031, "D": 3}
VOCABULARY = {"T": 33, "D": 3, "V": 1031}


def over_rows(body):
    return sized(f"def f(float(R, T) X, float(R, T) W) -> (Y) {{ {body} }}", R=2, T=8209)


SOFTMAX = "Top(r) max=! X(r, t)  "
MEAN = "Sum(r) +=! X(r, t)  Mean(r) = Sum(r) / T  "
CHAINS = {
    "logsumexp": SOFTMAX + "Z(r) +=! exp(X(r, t) - Top(r))  Y(r) = log(Z(r)) + Top(r)",
    "soft_minimum": "Low(r) min=! X(r, t)  Z(q) +=! exp2(-(3 * X(q, u) - Low(q) * 3))  Y(r) = Low(r) - log2(Z(r)) / 3",
    "rounded_weights": SOFTMAX + "E(r, t) = half(exp(X(r, t) - Top(r)))  Y(r) +=! float(E(r, t)) * fabs(W(r, t))",
    "scaled_norm": "Top(r) max=! fabs(X(r, t))  S(r) +=! pow(X(r, t) / Top(r), 2)  Y(r) = Top(r) * sqrt(S(r))",
    "weighted_mean": "Z(r) +=! fabs(W(r, t))  Y(r) +=! fabs(W(r, t)) / Z(r) * log(fabs(X(r, t)))",
    "layer_norm": MEAN + "D(r, t) = X(r, t) - Mean(r)  V(r) +=! D(r, t) * D(r, t) / T  Y(r, t) = D(r, t) * rsqrt(V(r))",
    "skewness": MEAN + "Y(r) +=! pow(Mean(r) - X(r, t), 3)",
    "covariance": MEAN + "Y(r, q) +=! (X(r, t) - Mean(r)) * (X(q, t) - Mean(q))",
    "whole_array": "Sum +=! X(r, t)  Y +=! (X(r, t) - Sum / (R * T)) * (X(r, t) - Sum / (R * T))",
}
NEAR_MISSES = [
    SOFTMAX + "Y(r) +=! exp(W(r, t) - Top(r))",
    SOFTMAX + "Y(r) +=! exp(2 * X(r, t) - Top(r))",
    SOFTMAX + "Y(r) +=! tanh(X(r, t) - Top(r))",
    SOFTMAX + "Y(r) +=! exp(X(r, t)) * exp(-Top(r))",
    SOFTMAX + "Z(r) = 1 / Top(r)  Y(r) +=! X(r, t) * Z(r) * X(r, t) * Z(r)",
    MEAN + "Y(r) +=! fabs(X(r, t) - Mean(r))",
    MEAN + "Y(r) +=! W(r, t) * (X(r, t) - Mean(r)) * (X(r, t) - Mean(r))",
    MEAN + "Y(r) +=! float(half(X(r, t) / Mean(r)))",
    MEAN + "Y(r) +=! r > 0 ? X(r, t) / Mean(r - 1) : 0 where r in 0:R",
]


@pytest.mark.parametrize("name", CHAINS)
def test_chains(name):
    verify_variant(over_rows(CHAINS[name]), "splits")


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAINS)
def test_chains_as_text(name):
    verify_text(over_rows(CHAINS[name]), "splits")


@pytest.mark.parametrize("body", NEAR_MISSES)
def test_near_misses(body):
    assert "splits" not in names_of(over_rows(body))


def test_a_variance_far_from_zero_keeps_its_digits():
    variance = over_rows(MEAN + "Y(r) +=! (X(r, t) - Mean(r)) * (X(r, t) - Mean(r))")
    x = (1e4 + np.random.default_rng(0).standard_normal((2, 8209))).astype(np.float32)
    _, (y,) = run(variance, generate(variance, DEVICE, {"variant": "splits"}), arrays_for(variance, X=x))
    np.testing.assert_allclose(y, x.astype(np.float64).var(axis=1) * 8209, rtol=1e-5)


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan, -3e38])
def test_logsumexp_of_a_whole_block_or_row_that_is_odd(odd):
    x = arrays_for(over_rows(CHAINS["logsumexp"]))["X"]
    x[0, :5000], x[1] = odd, odd
    verify_variant(over_rows(CHAINS["logsumexp"]), "splits", X=x)


@pytest.mark.parametrize("form", FORMS)
def test_attention(form):
    """The second mask leaves rows with no columns, whose NaN makes the statements run again as written."""
    verify_variant(sized(attention("t % 600 > 290 ? 1e3 * Dot(h, s, t) : -inf"), **ATTENDING), form)
    verify_variant(sized(attention("s * t > 99 ? tanh(Dot(h, s, t)) : -inf"), **ATTENDING), form)


@pytest.mark.parametrize("form", FORMS)
def test_cross_entropy_picks_its_logits_and_names_a_bad_one(form):
    loss, target = sized(CROSS_ENTROPY, **VOCABULARY), np.linspace(0, 1030, 33).astype(np.int64)
    verify_variant(loss, form, Target=target)
    target[7] = 1031
    faults = []
    for name in form, "as_written":
        generated = generate(loss, DEVICE, {"variant": name})
        fault, _ = run(loss, generated, arrays_for(loss, Target=target))
        faults.append((generated.checks[fault.check], fault.value))
    assert faults[0] == faults[1]


def test_cross_entropy_over_an_open_vocabulary():
    opened = specialize_open(program(CROSS_ENTROPY), {**VOCABULARY, "V": (1, 1 << 20)})
    assert "streams" in names_of(opened)
    generated = generate(opened, DEVICE, {"variant": "streams"})
    for columns in 2, 257:
        target = np.linspace(0, columns - 1, 33).astype(np.int64)
        fixed = sized(CROSS_ENTROPY, **{**VOCABULARY, "V": columns})
        harness.verify_generated(fixed, generated.at([columns]), Target=target)


def test_a_scale_of_the_other_sign():
    source = CROSS_ENTROPY.replace("exp(Logit(t, v) - Top(t))", "exp(-0.5 * (Logit(t, v) - Top(t)))")
    verify_variant(sized(source, **VOCABULARY), "streams")


def test_logits_are_never_stored():
    loss = sized(CROSS_ENTROPY, T=4096, D=1024, V=50257)
    assert Space(loss, DEVICE).default()["variant"] in FORMS
    assert generate(loss, DEVICE, {}).workspace_bytes < 4096 * 50257 * 4 // 40


@pytest.mark.parametrize("form", FORMS)
def test_open_sizes(form):
    opened = specialize_open(program(attention("Dot(h, s, t)")), {**ATTENDING, "T": (1, 1 << 20)})
    generated = generate(opened, DEVICE, {"variant": form})
    assert form in names_of(opened)
    for columns in 1, 256, 515:
        fixed = sized(attention("Dot(h, s, t)"), **{**ATTENDING, "T": columns})
        harness.verify_generated(fixed, generated.at([columns]))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_as_text_under_other_genes_and_on_a_gpu(form):
    attending = sized(attention("Dot(h, s, t) * rsqrt(D)"), **ATTENDING)
    verify_text(attending, form)
    for seed in range(3):
        verify_variant(attending, form, seed)
    verify_variant(attending, "splits", device=GPU)
