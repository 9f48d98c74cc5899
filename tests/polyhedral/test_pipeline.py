"""The generated text depends on the workload, the device and the genes alone; and large programs get one too."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from polyevo.polyhedral.generated import Generated
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import sized
from tests.polyhedral.harness import DEVICE, forced, verify

ATTENTION = """
def f(float(zqRows, zqDepth) zqQuery, float(zqKeys, zqDepth) zqKey, int(zqRows) zqPick) -> (zqOut) {
    # zqComment */ abort(); /*
    zqScore(zqi, zqj) +=! zqQuery(zqPick(zqi), zqk) * zqKey(zqj, zqk) * 0.123456789
    zqTotal(zqi) +=! exp(zqScore(zqi, zqj))
    zqOut(zqi, zqj) = exp(zqScore(zqi, zqj)) / zqTotal(zqi)
}
"""


def attention(prefix="zq"):
    sizes = {f"{prefix}Rows": 37, f"{prefix}Keys": 50, f"{prefix}Depth": 70}
    return sized(ATTENTION.replace("zq", prefix), **sizes)


def texts(program):
    space = Space(program, DEVICE)
    return [generate(program, DEVICE, values).source for values in ({}, space.sample(1))]


def test_no_name_or_comment_reaches_the_text():
    assert not any("zq" in text or "abort" in text for text in texts(attention()))


def test_a_renamed_copy_gives_the_same_text():
    assert texts(attention("α")) == texts(attention())


@pytest.mark.slow
def test_another_process_with_other_hashes_gives_the_same_text():
    script = "from tests.polyhedral.test_pipeline import *; print(ascii(texts(attention())))"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.strip() == ascii(texts(attention()))


def test_numpy_print_options_do_not_change_a_literal():
    with np.printoptions(legacy="1.13"):
        assert "0.12345679f" in generate(attention(), DEVICE, {}).source


def test_every_pass_can_be_dumped():
    dumps = {}
    generated = generate(attention(), DEVICE, {}, dumps.__setitem__)
    assert {"stages", "inline", "fuse", "plan", "schedule", "storage", "ast", "loops", "c"} <= set(dumps)
    for name, text in dumps.items():
        heading, body = text.split("\n", 1)
        assert heading.startswith(f"# {name}: ") and body.strip() and " object at 0x" not in body
    assert dumps["c"].endswith(generated.source)
    assert generated == generate(attention(), DEVICE, {})


def test_what_is_generated_survives_json():
    generated = generate(attention(), DEVICE, {})
    assert generated.checks and Generated.from_json(generated.to_json()) == generated


@pytest.mark.slow
def test_a_long_flat_sum():
    terms = " + ".join(["X(i)", "X(i + 1)"] * 750)
    verify(sized(f"def f(int(N) X) -> (Y) {{ Y(i) = {terms} }}", N=9), {})


def test_the_highest_rank():
    names = [f"a{d}" for d in range(16)]
    forwards, backwards, shape = ", ".join(names), ", ".join(reversed(names)), ", ".join("2" * 16)
    body = f"T({forwards}) = X({backwards}) + 1; Y({forwards}) = T({backwards}) * T({forwards})"
    program = sized(f"def f(int({shape}) X) -> (Y) {{ {body} }}")
    verify(program, forced(program, inline=False, fuse=True))


@pytest.mark.parametrize("body", ["Y({}) +=! X(i, j)", "T(k) = 2 * k where k in 0:200; Y(i) +=! T({}) * X(i, j)"])
def test_subscripts_with_many_divisions(body):
    subscript = " + ".join(f"(i * {k + 2} + j) / {2 * k + 3} % {k + 2}" for k in range(12))
    program = sized(f"def f(int(N, M) X) -> (int(200) Y) {{ {body.format(subscript)} }}", N=100, M=500)
    verify(program, forced(program, inline=False, fuse=True))


def test_the_text_does_not_grow_with_the_sizes():
    source = "def f(float(N, K) A, float(K, N) B) -> (C) { T(i, j) +=! A(i, k) * B(k, j); C(i) max=! T(i, j) }"
    assert len(generate(sized(source, N=2**20 + 1, K=2**20 + 3), DEVICE, {}).source) < 200_000


def test_a_scatter_whose_conflicts_are_a_knapsack_problem():
    subscript = " + ".join(f"{7919 * (k + 3) ** 2 % 100_003} * a{k}" for k in range(8))
    ranges = ", ".join(f"a{k} in 0:3" for k in range(8))
    verify(sized(f"def f(int x) -> (int(1600000) Y) {{ Y({subscript}) +=! x where {ranges} }}"), {})
