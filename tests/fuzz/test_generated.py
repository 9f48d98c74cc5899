"""A seeded slice of the fuzzer. `python -m tests.fuzz.run` is the long one."""

import json
import random
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from polyevo._core.errors import BoundsError
from polyevo.dsl.load import load_programs
from polyevo.dsl.reference import evaluate
from polyevo.dsl.unparse import program_text
from polyevo.polyhedral.variants.catalog import variants_of
from tests.fuzz.compare import Build, Finding, compare, device_of
from tests.fuzz.compound import CompoundWriter
from tests.fuzz.cuda import CudaBuild
from tests.fuzz.mutations import mutated, try_text
from tests.fuzz.programs import Case, cases
from tests.fuzz.rewrites import KINDS, rewrite_case


def examples(count):
    return settings(
        max_examples=count, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def build_or_skip(name, folder):
    return Build.named(name, folder) or pytest.skip(f"this machine cannot make the {name} build")


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("quick", 12),
        pytest.param("plain", 20, marks=pytest.mark.slow),
        pytest.param("sanitized", 17, marks=pytest.mark.slow),
        pytest.param("clang", 10, marks=pytest.mark.slow),
    ],
)
def test_kernels_agree_with_the_reference(name, count, tmp_path):
    build = build_or_skip(name, tmp_path)

    @examples(count)
    @given(cases(CompoundWriter))
    def agree(case):
        compare(case, build)

    agree()


@pytest.mark.parametrize(
    ("name", "count"), [("simulated", 10), pytest.param("compiled and simulated", 40, marks=pytest.mark.slow)]
)
def test_cuda_kernels_agree_with_the_reference(name, count, tmp_path):
    build = CudaBuild(name, tmp_path)

    @examples(count)
    @given(cases(CompoundWriter))
    def agree(case):
        compare(build.adapted(case), build)

    agree()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_rewrites_and_their_near_misses_agree_with_the_reference(kind, tmp_path):
    def drawn(is_miss):
        programs = (rewrite_case(random.Random(seed).randrange, kind, is_miss) for seed in range(40))
        return (replace(case, opening=0) for case in programs)

    def firing():
        for case in drawn(is_miss=False):
            names = [each.name for each in variants_of(case.sized(), device_of(case))]
            if kind in names or kind in ("stencils", "narrow"):  # those two are passes, in every variant
                yield replace(case, options={"variant": kind} if kind in names else {})

    build = build_or_skip("quick", tmp_path)
    compare(next(firing()), build)
    compare(next(drawn(is_miss=True)), build)


@examples(40)
@given(cases(CompoundWriter))
def test_printed_programs_keep_their_meaning(case):
    program = load_programs(case.source)["f"]
    assert load_programs(program.canonical)["f"].canonical == program.canonical
    inputs, carried = case.arrays(case.sized())

    def results(source):
        sized = case.sized(source)
        starts = dict(
            zip([name for name in sized.outputs if sized.tensors[name].carried], carried.values(), strict=True)
        )
        try:
            return [sized.tensors[name].dtype for name in sized.outputs], evaluate(sized, inputs, starts)
        except BoundsError:
            return None

    for printed in (program.canonical, program_text(program)):
        np.testing.assert_equal(results(printed), results(case.source))


@examples(60)
@given(cases(CompoundWriter), st.randoms(use_true_random=True))
def test_damaged_text_gives_a_program_or_a_program_error(case, rng):
    for _ in range(5):
        assert try_text(mutated(case.source, rng.randrange)) in ("accepted", "refused")


DOUBLE = Case("def f(float(N) X) -> (Y) { Y(i) = X(i) * 2 }", [[9]], [[0]], [[9]], {}, "normal", 0, {}, "generic", 2)
PLANTED = """int polyevo_kernel(void *const *arguments, int threads, long *fault) {{
    float *x = arguments[0], *y = arguments[1];
    for (int i = 0; i < 9; i++) y[i] = x[i] * 2;
    {}
    return 0;
}}"""


@pytest.mark.parametrize(
    ("name", "fault", "kind"),
    [
        ("quick", "y[8] *= 1.00001f;", "wrong"),
        ("quick", "x[0] = 0;", "input changed"),
        ("quick", "return 1;", "bounds"),
        ("quick", "*(int *)y ^= threads == 3;", "bits differ"),
        ("sanitized", "y[0] += 0 * x[7 + threads];", "crash"),
    ],
)
def test_the_comparison_finds_planted_faults(name, fault, kind, tmp_path):
    build = build_or_skip(name, tmp_path)
    assert compare(DOUBLE, build, PLANTED.format("")) == 1
    with pytest.raises(Finding) as caught:
        compare(DOUBLE, build, PLANTED.format(fault))
    assert caught.value.kind == kind


@pytest.mark.slow
def test_the_long_runner_counts_and_replays(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "tests.fuzz.run", "--failures", tmp_path, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])

    done = run("--programs", "3", "--jobs", "1")
    assert done.returncode == 0 and "3 programs" in done.stdout and "0 failures" in done.stdout
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps({"build": "quick", "case": asdict(DOUBLE) | {"output_shapes": [[8]]}}))
    done = run("--replay", saved)
    assert done.returncode == 1 and "shape: " in done.stdout
