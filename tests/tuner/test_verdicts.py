"""The verifier on compiled kernels: right ones pass under any options, and those of a changed program do not."""

from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given

from benchmarks.budgets import FILE, SHAPES
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Device
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.runtime.building.library import Library
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.tuner.verify import probes
from polyevo.tuner.verify.verifier import Verifier
from tests.fuzz.compound import CompoundWriter
from tests.fuzz.programs import cases
from tests.fuzz.test_generated import examples

pytestmark = pytest.mark.slow

DEVICE = Device("cpu", "test", "avx2", 2)
SUITE = FILE.with_name("suite.tc")
# Each change loses or spoils a small part of one reduction.
MUTANTS = {
    "squares": [
        ("X(i) * X(i)", "i == 1234567 ? 0 : X(i) * X(i)"),
        ("X(i) * X(i)", "X(i) * X(i) where i in N / 5:N"),
    ],
    "squared_product": [
        ("S +=! T(n, m) * T(n, m)", "S +=! n == 1000 && m / 8 == 77 ? 0 : T(n, m) * T(n, m)"),
        ("A(n, d) * B(m, d)\n", "A(n, d) * B(m, d) where d in 0:D - 1\n"),
    ],
    "chamfer": [
        ("ToB(n) / N", "n == 4000 ? 0 : ToB(n) / N"),
        ("ToB(n) min=! Distance(n, m)", "ToB(n) min=! Distance(n, m) where m in 0:M - 1"),
    ],
    "linear_cross_entropy": [
        ("exp(Logits(t, v) - Top(t))", "exp(Logits(t, v) - Top(t)) where v in 0:V - 1"),
        ("Target(t))) / T", "Target(t))) / T where t in 1:T"),
    ],
    "attention_sum": [("V(b, t, d)", "V(b, t, d) where t in 0:T - 1")],
    "contrastive": [
        ("exp(Score(i, j) - Top(i))", "exp(Score(i, j) - Top(i)) where j in 0:N - 1"),
        ("Score(i, i)", "Score(i, i / 64 == 30 ? i + 1 : i)"),
    ],
    "margin": [("i == j ? 0", "i == j || i == 700 && j < 16 ? 0")],
    "energy": [("j in 0:i", "j in 16:i")],
}


def verdict(verifier, sized, options, folder, flags=()):
    path = Path(folder) / f"{len(list(Path(folder).iterdir()))}.so"
    find_toolchain().compile(generate(sized, DEVICE, options).source, path, extra_flags=flags)
    library = Library(path)

    def run():
        assert library.run(verifier.addresses, DEVICE.threads) is None

    return verifier.check(run)


def assert_all_pass(verifier, sized, folder, count=2):
    space = Space(sized, DEVICE)
    for options in ({}, *map(space.sample, range(count))):
        assert verdict(verifier, sized, options, folder) is None, options


@pytest.mark.parametrize("name", MUTANTS)
def test_a_loss_passes_and_its_mutants_do_not(name, tmp_path):
    source = FILE.read_text()
    sized = specialize(load_programs(source)[name], SHAPES[name])
    verifier = Verifier(sized)
    assert_all_pass(verifier, sized, tmp_path)
    for old, new in MUTANTS[name]:
        mutant = specialize(load_programs(source.replace(old, new))[name], SHAPES[name])
        assert "should be" in (verdict(verifier, mutant, {}, tmp_path) or ""), new


@pytest.mark.long
def test_the_suite_passes_under_random_options(tmp_path):
    pytest.importorskip("torch")
    from benchmarks.workloads import SUITE as WORKLOADS

    programs = load_programs(SUITE.read_text())
    for workload in WORKLOADS:
        sized = specialize(programs[workload.entry], [tuple(each.shape) for each in workload.inputs()])
        assert_all_pass(Verifier(sized, work=30_000_000), sized, tmp_path, count=1)


@pytest.mark.long
def test_random_programs_pass(tmp_path):
    """Little work, and sums that count as long, bring in every kind of probe."""

    @examples(120)
    @given(cases(CompoundWriter))
    def passes(case):
        sized = case.sized()
        try:
            verifier = Verifier(sized, work=(1 << 60, 600_000)[case.seed % 2])
        except ArgumentError:
            return
        assert verdict(verifier, sized, {}, tmp_path, ("-O0",)) is None

    with mock.patch.object(probes, "_LONG_SUM", 2):
        passes()
