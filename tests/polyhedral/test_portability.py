"""One text builds without warnings, and gives the right answer, with each compiler and on each processor."""

import itertools
import re

import numpy as np
import pytest

from polyevo.dsl.expectation import expect
from polyevo.polyhedral.cpu.emit.support import support_for
from tests.dsl.sizing import sized
from tests.polyhedral.targets import Target, on_targets, target  # noqa: F401

SIZES = {"M": 7, "N": 43, "K": 21}
PROGRAMS = {
    "product": """def f(float(M, K) A, float(N, K) B, double(M, N) D) -> (C, T, U) {
        C(m, n) +=! A(m, k) * B(n, k)
        T(k, n) = B(n, k)
        U(n, m) = floor(D(m, n)) + sqrt(fabs(D(m, n))) }""",
    "softmax": """def f(float(M, N) X) -> (Y, Z) {
        Top(m) max=! X(m, n)
        Sum(m) +=! exp(X(m, n) - Top(m))
        Y(m, n) = exp(X(m, n) - Top(m)) / Sum(m)
        Z(m, n) = X(m, n) > 0 ? log1p(X(m, n)) + erf(X(m, n)) : fmin(sin(X(m, n)), tanh(X(m, n))) }""",
    "halves": """def f(half(M, N) H, bfloat16(M, N) B, float(3) W) -> (half(M, N) Padded, Turned, Odd) {
        Padded(m, n) +=! (n + k >= 1 && n + k <= N ? H(m, n + k - 1) : 0) * W(k) where n in 0:N
        Turned(n, m) = B(m, n) * 3
        Odd(m, n) = double(H(m, 2 * n + 1)) + B(m, N - 1 - n) }""",
    "integers": """def f(int8(M, K) A, uint8(K, N) B, int64(N) L) -> (C, Bytes, Is, Picked) {
        C(m, n) +=! int(A(m, k)) * B(k, n)
        Bytes(n) max=! B(k, n)
        Is(k, n) = B(k, n) > L(n)
        Picked(m, n) = int16(float(A(m, L(n) % K)) * 1000) }""",
}
ELEMENTS = [f"{letter}{bits}" for letter in "iu" for bits in (8, 16, 32, 64)] + ["f32", "f64"]
AVX512 = [
    (compiler, processor)
    for compiler in ("gcc", "gcc-11", "clang")
    for processor in ("skylake-avx512", "icelake-server", "znver4")
]


def inputs_for(program):
    rng = np.random.default_rng(0)
    return [
        (rng.standard_normal(each.shape) if each.dtype.is_float else rng.integers(-128, 128, each.shape)).astype(
            each.dtype.numpy
        )
        for each in map(program.tensors.get, program.inputs)
    ]


@pytest.mark.slow
@on_targets("neon", "clang", slow=["baseline", "gcc-11", "other-width"])
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("genes", [{}, 1], ids=["default", "random"])
def test_programs_give_the_right_answer(target, name, genes):  # noqa: F811
    program = sized(PROGRAMS[name], **sizes_in(name))
    inputs = inputs_for(program)
    outputs = target.run(PROGRAMS[name], *inputs, genes=genes)
    expected = expect(program, inputs, work=None)
    assert [problem for e, output in zip(expected, outputs, strict=True) if (problem := e.mismatch(output))] == []


def sizes_in(name):
    return {size: extent for size, extent in SIZES.items() if re.search(rf"\b{size}\b", PROGRAMS[name])}


def lane_checks(widest):
    """A C program that compares each vector helper with a loop over the lanes, and returns the line that disagrees."""

    def occurs(element, lanes):
        """Subscripts have 64 bits even where the lanes were counted for 32."""
        return min(int(element[1:]), 32) * lanes <= 8 * widest

    checks = []
    for element, lanes in itertools.product(ELEMENTS, (2, 4, 8, 16, 32, 64)):
        if not occurs(element, lanes):
            continue
        vector = f"{element}x{lanes}"
        a = f"load_{vector}(given_{element})"
        cases = [  # each fills `got`, and says what lane l should hold
            (
                f"store_{vector}(got, from_{source}_{vector}(load_{source}x{lanes}(given_{source})))",
                f"({element})given_{source}[l]",
            )
            for source in ELEMENTS
            if occurs(source, lanes)
        ]
        cases += [(f"store_first_{vector}(got, {a}, {n})", f"l < {n} ? given_{element}[l] : 0") for n in {1, lanes - 1}]
        masked = f"load_masked_{vector}(given_{element}, load_i{vector[1:]}(given_i{element[1:]}) < 0)"
        cases.append((f"store_{vector}(got, {masked})", f"given_i{element[1:]}[l] < 0 ? given_{element}[l] : 0"))
        if lanes > 2:
            low, high = (f"load_{element}x{lanes // 2}(given_{element} + {start})" for start in (0, lanes // 2))
            cases.append((f"store_{vector}(got, join_{vector}({low}, {high}))", f"given_{element}[l]"))
        checks += [(element, lanes, *case) for case in cases]
    lines = [f"{element} given_{element}[64];" for element in ELEMENTS]
    for number, (element, _, action, lane) in enumerate(checks):
        lines.append(f"static void act{number}(void *to) {{ {element} *got = to; {action}; }}")
        lines.append(f"static void want{number}(void *to, int l) {{ (({element} *)to)[l] = {lane}; }}")
    rows = ", ".join(f"{{act{number}, want{number}, {check[1]}}}" for number, check in enumerate(checks))
    fills = " ".join(  # floats stay where every integer type can hold them
        f"given_{each}[l] = {'l * 1.75 + 0.3' if each[0] == 'f' else '0x9e3779b97f4a7c15 * (l + 1)'};"
        for each in ELEMENTS
    )
    lines.append(f"""
        struct {{ void (*act)(void *), (*want)(void *, int); int lanes; }} checks[] = {{{rows}}};
        int polyevo_kernel(void *const *arguments, int threads, i64 *fault) {{
          for (int l = 0; l < 64; l++) {{ {fills} }}
          for (int number = 0; number < {len(checks)}; number++) {{
            i64 got[16] = {{0}}, wanted[16] = {{0}};
            checks[number].act(got);
            for (int l = 0; l < checks[number].lanes; l++) checks[number].want(wanted, l);
            if (__builtin_memcmp(got, wanted, sizeof got)) return number + 1;
          }}
          return 0;
        }}""")
    code = "\n".join(lines)
    return f"{support_for(code)}\n{code}\n", [check[2] for check in checks]


@on_targets(slow=["native", "baseline", "neon", "clang", "gcc-11"])
def test_conversions_and_moves_agree_with_a_loop_over_the_lanes(target):  # noqa: F811
    source, actions = lane_checks({"avx512": 64, "avx2": 32}.get(target.isa, 16))
    status, _ = target.execute(source)
    assert status == 0, actions[status - 1]


@pytest.mark.parametrize(
    ("compiler", "processor"), [AVX512[0], *(pytest.param(*each, marks=pytest.mark.slow) for each in AVX512[1:])]
)
def test_avx512_text_assembles(compiler, processor, tmp_path):
    """This needs no such processor. Where there is one, the "native" target runs the same instructions."""
    cross = Target("avx512", (compiler, f"-march={processor}")).require()
    for name, text in PROGRAMS.items():
        cross.compile(cross.source(sized(text, **sizes_in(name)), {"vectors": 1}), "-c", "-o", tmp_path / "kernel.o")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "gcc-11", "clang"])
def test_every_avx512_conversion_and_move_assembles(compiler, tmp_path):
    Target("avx512", (compiler, "-march=skylake-avx512")).require().compile(
        lane_checks(64)[0], "-c", "-o", tmp_path / "kernel.o"
    )


@pytest.mark.parametrize(("isa", "processor"), [("avx2", "haswell"), ("avx512", "skylake-avx512")])
@pytest.mark.parametrize("compiler", ["gcc", *(pytest.param(c, marks=pytest.mark.slow) for c in ("gcc-11", "clang"))])
def test_lanes_stay_in_vector_registers(compiler, isa, processor):
    text = """def f(float(M, M) X, int8(M, M) Q, float(N) V) -> (Turned, Scaled, Is, Edge) {
        Turned(n, m) = X(m, n)
        Scaled(m, n) = Q(m, n) > 3 ? X(m, n) : Q(m, n)
        Is(m, n) = X(m, n) > 0
        Edge(n) = V(n) + 1 }"""
    cross = Target(isa, (compiler, f"-march={processor}")).require()
    assembly = cross.compile(cross.source(sized(text, M=64, N=38), {"vectors": 1}), "-S", "-o", "-")
    assert ("%zmm" if isa == "avx512" else "%ymm") in assembly
    one_lane_or_stack = r"\b(?:vpinsr|vpextr|vu?comis|vcvtsi).*|.*mm.*\(%rsp\).*|.*\(%rsp\).*mm.*"
    assert re.findall(one_lane_or_stack, assembly) == []
