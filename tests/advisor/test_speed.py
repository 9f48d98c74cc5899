"""The rules about what a program costs on a device."""

from dataclasses import replace

import numpy as np
import pytest

import polyevo
from polyevo.polyhedral.pipeline import generate
from polyevo.tuner.advisor import analyze
from tests.advisor.advising import CPU, GPU, assert_same_values, found, program, quoted, report, sized_of

SQUARES = "(float(N, N) A, float(N, N) B, int(N) Ids) -> (Y)"
HISTOGRAM = program("(int(N) X) -> (int(16) Count)", "Count(X(i)) +=! 1")


def matmul(dtype):
    return program(f"({dtype}(M, K) A, {dtype}(K, N) B) -> (C)", "C(m, n) +=! A(m, k) * B(k, n)")


@pytest.mark.parametrize(("device", "effect"), [(CPU, "vectors"), (GPU, "coalesce")])
def test_the_named_layout_gives_a_contiguous_axis(device, effect):
    source = program("(float(M, N) A, float(N, M) B) -> (Y)", "Y(i, j) = A(i, j) + B(j, i)")
    (finding,) = found("no-contiguous-axis", source, device, M=100)
    assert (finding.severity, finding.line, finding.value) == ("warning", 2, "B in the layout (0, 1)")
    assert effect in finding.message and "by 100 elements" in finding.message
    assert "layout (1, 0)" in finding.advice and "`B(i, j)`" in finding.advice
    assert not found("no-contiguous-axis", source, device, layouts=[(0, 1), (1, 0)])


@pytest.mark.parametrize(
    ("signature", "statement", "severity", "advice"),
    [
        ("(float(N, N, N) X) -> (Y)", "Y(i) +=! X(i, k, 0)", "warning", "`X` in the layout (0, 2, 1)"),
        (SQUARES, "Y(i, j) = A(j, Ids(i))", "info", "`A` in the layout (1, 0)"),
        (SQUARES, "Y(i, j) = A(j, i)", "info", "`A` in the layout (1, 0)"),
        (SQUARES, "Y(i, j) = A(i, j) + A(j, i)", "info", "No layout"),
        (SQUARES, "T(j, i) = A(i, j) * B(i, j); Y(i) +=! T(i, j)", "warning", "write it as `T(i, j)`"),
    ],
)
def test_strided_accesses(signature, statement, severity, advice):
    (finding,) = found("no-contiguous-axis", program(signature, statement))
    assert finding.severity == severity and advice in finding.advice


@pytest.mark.parametrize(
    "statement",
    [
        "Y(m, n) +=! A(k, m) * B(n, k)",
        "Y(m, n) +=! A(k, m) * B(k, n) * A(m, n)",
        "Y(j) +=! A(i, j)",
        "Y(i, j) = A(Ids(i), j)",
        "Y(i, j) = A(i, Ids(j))",
        "Y(i, j) = A(2 * i, 2 * j)",
        "Y(i) = A(i / N, i % N)",
    ],
)
def test_one_contiguous_axis_is_enough(statement):
    assert not found("no-contiguous-axis", program(SQUARES, statement))


def test_parallelism_is_measured_against_the_device():
    source = matmul("float")
    assert not found("low-parallelism", source, CPU)
    (finding,) = found("low-parallelism", source, GPU)
    assert (finding.severity, finding.value) == ("info", "1,024 independent points")
    assert "132 multiprocessors" in finding.message
    assert not found("low-parallelism", source, GPU, M=1024, N=1024)


def test_a_scatter_is_parallel_on_a_gpu_where_atomics_can_do_it():
    assert not found("low-parallelism", HISTOGRAM, GPU, N=1 << 22)
    (finding,) = found("low-parallelism", HISTOGRAM.replace("int(16)", "int16(16)"), GPU, N=1 << 22)
    assert finding.severity == "warning"


def test_a_long_scatter_is_serial_until_it_has_parts():
    (finding,) = found("low-parallelism", HISTOGRAM, N=1 << 22)
    assert (finding.severity, finding.line) == ("warning", 2)
    assert not found("low-parallelism", HISTOGRAM, replace(CPU, threads=1), N=1 << 22)
    assert not report(HISTOGRAM, N=1000).warnings
    in_parts = program(
        "(int(N) X) -> (int(16) Count)",
        "Part(p, b) = 0 where p in 0:8, b in 0:16",
        "Part(p, X(N / 8 * p + i)) += 1 where i in 0:N / 8",
        "Count(b) +=! Part(p, b)",
    )
    assert not found("low-parallelism", in_parts, N=1 << 22)
    assert_same_values(HISTOGRAM, in_parts)


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        (["T(i) +=! A(i, k)", "Y(i) = T(2 * i) + T(2 * i + 1)"], "other elements"),
        (["T(i) +=! A(i, k)", "Y(i) = T(Ids(i))"], "not affine"),
        (["T(k) +=! A(i, k)", "Y(i) +=! B(i, k) * T(k)"], "needs all of it"),
        (["T +=! A(i, k)", "Y(i, k) = A(i, k) / T"], "needs all of it"),
        (["T(i) = A(i, 0); T(Ids(i)) += B(i, 0)", "Y(i) +=! T(i) * A(i, k)"], "scatter"),
        (["T(i) +=! A(i, k); U(k) max=! B(k, j) * T(k)", "Y(i, k) = T(i) * A(i, k) + U(k)"], "between"),
    ],
)
def test_why_a_temporary_is_stored(statements, reason):
    findings = [each for each in found("unfused-temporary", program(SQUARES, *statements)) if "line 3" in each.message]
    (finding,) = [each for each in findings if each.message.startswith("`T`")]
    assert (finding.severity, finding.line) == ("info", 2)
    assert reason in finding.message


@pytest.mark.parametrize(
    "statements",
    [
        ["T(i, j) = exp(A(i, j))", "Y(i, j) = T(i, j) + T(i + 1, j + 1)"],
        ["T(i, j) +=! A(i, k) * B(k, j)", "Y(i, j) = fmax(T(i, j), 0)"],
        ["T(i, j) +=! A(i, k) * B(k, j)", "Y(i, j) +=! T(i, k) * B(k, j)"],
        ["T +=! A(i, k)", "U +=! B(i, k)", "Y = T / U"],
    ],
)
def test_a_temporary_that_some_options_inline_merge_or_fuse(statements):
    assert not found("unfused-temporary", program(SQUARES, *statements))


def test_the_advised_clamp_needs_no_check():
    source = program(SQUARES, "Y(j) +=! A(Ids(i), j)")
    (finding,) = found("runtime-check", source)
    assert (finding.severity, finding.line, finding.column, finding.value) == ("info", 2, 10, "Ids(i)")
    clamped = source.replace("Ids(i)", quoted(finding.advice)[0])
    assert not found("runtime-check", clamped)
    assert_same_values(source, clamped)


@pytest.mark.parametrize(
    "statements",
    [
        ["Y(i) = i >= 1 ? A(i - 1, 0) : 0"],
        ["Y(i) +=! A(Ids(0), i)"],
        ["T(i) +=! A(i, k)", "Y(i) = T(i) - A(i, Ids(i))"],
    ],
)
def test_a_proved_hoisted_or_rare_check_is_not_hot(statements):
    assert not found("runtime-check", program(SQUARES, *statements))


def tensor_core_findings(source, device=GPU, **sizes):
    findings = report(source, device, **sizes).findings
    return [(each.code, each.severity, each.value) for each in findings if each.code.startswith("tensor-core")]


def test_what_rules_out_tensor_cores():
    assert tensor_core_findings(matmul("double")) == [("tensor-core-type", "warning", "float64")]
    assert tensor_core_findings(matmul("float")) == [("tensor-core-type", "info", "float32")]
    mixed = matmul("half").replace("half(K, N)", "bfloat16(K, N)")
    assert tensor_core_findings(mixed) == [("tensor-core-type", "info", "float16 and bfloat16")]
    halves = matmul("half")
    assert tensor_core_findings(halves, K=1001) == [("tensor-core-size", "warning", "1001")]
    assert "to 1008" in found("tensor-core-size", halves, GPU, K=1001)[0].advice
    assert tensor_core_findings(halves, M=17) == [("tensor-core-size", "info", "m = 17")]
    assert tensor_core_findings(halves.replace("B(k, n)", "B(k, n) / K")) == [("tensor-core-scale", "warning", "32.0")]


def test_tensor_cores_are_not_mentioned_where_they_serve_or_never_could():
    assert not tensor_core_findings(matmul("half"))
    assert not tensor_core_findings(matmul("bfloat16"), M=1001)
    assert not tensor_core_findings(matmul("half"), K=1001, layouts=[(1, 0), (0, 1)])
    assert not tensor_core_findings(matmul("double"), CPU)
    assert not tensor_core_findings(matmul("double"), N=1)
    assert not tensor_core_findings(matmul("double").replace("+=!", "min=!"))
    assert not tensor_core_findings(matmul("int"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "term"),
    [
        ("half", "A(m, k) * B(k, n)"),
        ("bfloat16", "A(k, m) * B(n, k)"),
        ("half", "float(A(m, k)) * B(k, n)"),
        ("float", "half(A(m, k)) * half(B(k, n))"),
        ("float", "half(A(m, k)) * B(k, n)"),
        ("half", "double(A(m, k)) * B(k, n)"),
        ("half", "0.5 * A(m, k) * B(k, n)"),
        ("half", "A(m, k) * B(k, n) / N"),
        ("half", "A(m, k) * B(k, n) / B(0, n)"),
        ("half", "A(m, 0) * A(m, k) * B(k, n)"),
        ("half", "-A(m, k) * B(k, n)"),
        ("half", "-(A(m, k) * B(k, n))"),
        ("half", "max(A(m, k), 0) * B(k, n)"),
        ("half", "2 * max(A(m, k), 0) * B(k, n)"),
        ("half", "(k <= m ? A(m, k) : 0) * B(k, n)"),
        ("half", "(k <= m ? A(m, k) : 0.1) * B(k, n)"),
        ("double", "(k <= m ? A(m, k) : 0) * B(k, n)"),
        ("half", "exp(A(m, k)) * B(k, n)"),
        ("half", "half(exp(A(m, k))) * B(k, n)"),
        ("int8", "float(A(m, k)) * B(k, n)"),
    ],
)
def test_the_advisor_and_the_optimizer_agree_on_tensor_cores(dtype, term):
    source = program(f"({dtype}(N, N) A, {dtype}(N, N) B) -> (C)", f"C(m, n) +=! {term}")
    uses_them = "mma.sync" in generate(sized_of(source, N=128)[1], GPU, {}).source
    assert uses_them == (not tensor_core_findings(source, N=128))


def test_a_guarded_operand_counts_like_a_plain_one():
    masked = matmul("half").replace("A(m, k)", "(k <= m ? A(m, k) : 0)")
    assert tensor_core_findings(masked, K=1001) == [("tensor-core-size", "warning", "1001")]
    assert [each.value for each in found("work", masked, GPU, M=128, K=128, N=128)] == ["memory"]


def test_a_computed_operand_is_served_once_it_is_rounded():
    source = matmul("half").replace("A(m, k)", "exp(A(m, k))")
    (finding,) = found("tensor-core-type", source, GPU)
    assert (finding.severity, finding.value) == ("info", "float32")
    assert not tensor_core_findings(source.replace("exp(A(m, k))", quoted(finding.advice)[0]))


def test_a_pin_is_reported_at_its_statement():
    source = program(SQUARES, "T(i) +=! A(i, k) * B(i, k)", "Y(i) +=! T(Ids(i + k)) where k in 0:4")
    (finding,) = analyze(*sized_of(source), CPU, {"s1.unroll": 2, "s1.reload": True}).warnings
    assert (finding.code, finding.line, finding.value) == ("pinned-gene", 3, "s1.unroll=2, s1.reload=True")
    assert "AUTOTUNE" in finding.advice
    kernel = polyevo.define(source).f
    assert not kernel.analyze(sizes={"N": 32}, pin={"s1.unroll": polyevo.AUTOTUNE}).warnings


@pytest.mark.parametrize(
    ("source", "device", "sizes", "operations", "size", "bound"),
    [
        (matmul("float"), CPU, {"M": 100, "K": 200, "N": 300}, 12_000_000, 4 * 110_000, "arithmetic"),
        (matmul("float"), CPU, {"M": 1, "K": 200, "N": 300}, 120_000, 4 * 60_500, "memory"),
        (matmul("half"), CPU, dict.fromkeys("MKN", 128), 2 * 128**3, 6 * 128**2, "arithmetic"),
        (matmul("half"), GPU, dict.fromkeys("MKN", 128), 2 * 128**3, 6 * 128**2, "memory"),
        (matmul("float"), CPU, {"M": 4, "K": 0, "N": 5}, 0, 4 * 20, "memory"),
        (program(SQUARES, "Y(i) +=! A(i, j) where j in 0:i + 1"), CPU, {"N": 10}, 55, 4 * 65, "memory"),
        (program(SQUARES, "Y(i) = A(Ids(i), 2 * 3 + 1) + 1"), CPU, {"N": 10}, 10, 4 * 30, "memory"),
        (program(SQUARES, "Y(i, j) = pow(A(i, j), B(i, j))"), CPU, {"N": 10}, 100, 4 * 300, "arithmetic"),
    ],
)
def test_work(source, device, sizes, operations, size, bound):
    whole = report(source, device, **sizes)
    (finding,) = [each for each in whole.findings if each.code == "work"]
    assert (whole.operations, whole.bytes, finding.severity, finding.value) == (operations, size, "info", bound)
    assert f"{operations:,} operations on {size:,} bytes" in finding.message


def test_the_layout_of_an_argument_counts():
    kernel = polyevo.define(program("(float(N, N) A, float(N, N) B) -> (Y)", "Y(i, j) = A(i, j) + B(i, j)")).f
    a = np.zeros((32, 32), np.float32)
    assert not kernel.analyze(a, a).warnings
    (finding,) = kernel.analyze(a, a.T).warnings
    assert finding.value == "B in the layout (1, 0)"
    assert "Pass `B` in the layout (0, 1)" in finding.advice and "transposed" not in finding.advice


def test_a_recurrence_runs_only_across_its_independent_indices():
    source = program("(float(B, T) X) -> (Y)", "Y(b, t) = X(b, t) + (t > 0 ? Y(b, (t - 1) / 2) : 0)")
    (finding,) = found("low-parallelism", source, B=2, T=1 << 20)
    assert "2 independent points" in finding.message and "recurrence" in finding.message
    (finding,) = found("no-contiguous-axis", source, B=64)
    assert "the best, `b`" in finding.message
    assert not found("narrowed-range", source.replace("-> (Y)", "-> (Z)").replace("\n}", "\nZ = Y(0, 0)\n}"))
