"""Sums of narrow integers are exact under every dot-product instruction, at the ends of their types' ranges too."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from polyevo._core.records import Device
from polyevo.dsl.expectation import expect
from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.cpu.dots.instructions import DOT_PRODUCTS
from polyevo.polyhedral.cpu.emit.support import support_for
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.runtime.device import host_features
from tests.dsl.sizing import program, sized
from tests.polyhedral.harness import DEVICE, verify, verify_generated
from tests.polyhedral.targets import HOST, NATIVE, TARGETS, Target

SIZES = {"M": 7, "N": 19, "K": 46}


def product(left, right, term="int32(A(m, k)) * int32(B(n, k))"):
    return f"def f({left}(M, K) A, {right}(N, K) B) -> (C) {{ C(m, n) +=! {term} }}"


PROGRAMS = {
    "signed": product("int8", "int8"),
    "unsigned": product("uint8", "uint8"),
    "mixed": product("int8", "uint8"),
    "int16": product("int16", "int16"),
    "uint16": product("uint16", "int16"),
    "int64": product("int8", "uint8", "int64(A(m, k)) * int64(B(n, k))"),
    "seven_bits": product("uint8", "int8", "A(m, k) / 2 * B(n, k)"),
    "l1": product("uint8", "uint8", "abs(A(m, k) - B(n, k))"),
    "l2": product("int8", "int8", "gap * gap where gap = A(m, k) - B(n, k)"),
    "unequal": product("int8", "int8", "A(m, k) != B(n, k) ? 3 : -1"),
    "bits": product("uint8", "uint8", "(A(m, k) ^ B(n, k)) >> b & 1 where b in 0:8"),
    "wrapped": product("int16", "uint8", "int8(A(m, k) + 3) * min(B(n, k) % 32, 7) * int32(B(n, k) > 9)"),
    "zero_points": """def f(uint8(M, K) A, uint8(M) P, int8(K, N) B, int8(N) Q) -> (Y) {
        C(m, n) +=! (A(m, k) - P(m)) * (B(k, n) - Q(n))
        Y(m, n) = C(m, n) / 3 + n }""",
    "nibbles": """def f(int8(M, K) A, uint8(N, K / 2) B) -> (C) {
        C(m, n) +=! A(m, k) * ((k % 2 == 0 ? B(n, k / 2) % 16 : B(n, k / 2) / 16) - 8) }""",
    "siblings": """def f(int8(N, K) A, uint8(K) X) -> (Dots, Squares) {
        Dots(n) +=! A(n, k) * X(k)
        Squares(n) +=! A(n, k) * A(n, k) }""",
    "convolution": """def f(uint8(M, N) X, int8(5, M, 3) W) -> (Y) {
        Y(o, n) +=! (n + j >= 1 && n + j <= N ? X(c, n + j - 1) : 0) * W(o, c, j) where n in 0:N }""",
    "quantized": """def f(float(M, K) X, int8(N, K) W) -> (C) {
        Q(m, k) = int8(X(m, k) * 200)
        C(m, n) +=! Q(m, k) * W(n, k) }""",
}
QUICK = ("signed", "zero_points", "l1", "nibbles", "convolution")


def at_sizes(name, **sizes):
    source = PROGRAMS[name]
    return sized(source, **{key: size for key, size in (SIZES | sizes).items() if re.search(rf"\b{key}\b", source)})


def extremes(program):
    """Half of the integers are at an end of their range, where an instruction that saturates would show."""
    rng, arrays = np.random.default_rng(0), {}
    for tensor in map(program.tensors.get, program.inputs):
        if tensor.dtype.is_integer:
            anywhere = rng.integers(*tensor.dtype.limits, tensor.shape, endpoint=True)
            ends = rng.choice(tensor.dtype.limits, tensor.shape)
            arrays[tensor.name] = np.where(rng.random(tensor.shape) < 0.5, anywhere, ends).astype(tensor.dtype.numpy)
    return arrays


def with_length(program, length, device=DEVICE):
    return {name: length for name in Space(program, device).genes if name.endswith(".dot")}


def instructions_in(source):
    return set(re.findall(r"(dot_\w+)_[if]32", source.partition("void group0")[2]))


@pytest.mark.parametrize("length", [2, 4])
@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in PROGRAMS])
def test_sums_are_exact(name, length):
    program = at_sizes(name)
    assert instructions_in(verify(program, with_length(program, length), **extremes(program)).source)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zero_points", "nibbles"])
def test_under_random_options(name):
    program = at_sizes(name, K=70)
    for length in 2, 4:
        verify(program, Space(program, DEVICE).sample(length, with_length(program, length)), **extremes(program))


@pytest.mark.parametrize("length", [pytest.param(2, marks=pytest.mark.slow), 4])
def test_at_open_sizes(length):
    opened = specialize_open(program(PROGRAMS["signed"]), {"K": (1, 5000), "M": 5, "N": 9})
    generated = generate(opened, DEVICE, with_length(opened, length))
    assert instructions_in(generated.source)
    for size in 1, 3, 4, 39:
        fixed = at_sizes("signed", M=5, N=9, K=size)
        verify_generated(fixed, generated.at([size]), **extremes(fixed))


@pytest.mark.parametrize(
    ("source", "isa", "expected"),
    [
        (PROGRAMS["signed"], "avx2", {"dot_pairs"}),
        (PROGRAMS["seven_bits"], "avx2", {"dot_small_quads"}),
        (PROGRAMS["mixed"], "avx512", {"dot_mixed_quads"}),
        (PROGRAMS["signed"], "neon", {"dot_signed_quads"}),
        (PROGRAMS["unsigned"], "neon", {"dot_unsigned_quads"}),
        (product("int16", "int16", "(A(m, k) - B(n, k)) * B(n, k)"), "avx2", set()),  # one bit too wide
        (product("int16", "int16", "int64(A(m, k)) * int64(B(n, k))"), "avx2", set()),  # the sum needs 64 bits
        (product("int8", "int8", "int8(A(m, k) * B(n, k)) * 1000.0"), "avx2", set()),
    ],
)
def test_the_default_takes_what_the_ranges_allow(source, isa, expected):
    generated = generate(sized(source, M=48, N=64, K=64), Device("cpu", "test", isa, 1), {})
    assert instructions_in(generated.source) == expected


def test_bfloat16_pairs_need_a_relaxed_def_and_a_gene():
    source, device = product("bfloat16", "bfloat16", "A(m, k) * B(n, k)"), Device("cpu", "test", "avx512", 2)
    assert with_length(sized(source, **SIZES), 2, device) == {}
    relaxed = sized(f"relaxed {source}", **SIZES | {"K": 45})
    assert instructions_in(generate(relaxed, device, {}).source) == set()
    assert instructions_in(verify_generated(relaxed, generate(relaxed, device, {"s0.dot": 2})).source) == {
        "dot_bfloat16"
    }


@dataclass(frozen=True)
class Processor:
    target: Target
    mnemonics: str  # that its binaries must use
    needs: frozenset = frozenset()  # of the host's features


def x86(isa, flags, mnemonics, *needs):
    return Processor(Target(isa, ("gcc", *flags.split())), mnemonics, frozenset(needs))


def neon(architecture, mnemonics):
    cross = TARGETS["neon"]
    return Processor(Target("neon", (*cross.compiler, f"-march={architecture}"), cross.emulator), mnemonics)


PROCESSORS = {
    "native": Processor(TARGETS["native"], ""),
    "clang": Processor(Target(HOST, ("clang", NATIVE)), ""),
    "sse2": x86("generic", "-march=x86-64", "pmaddwd", "sse2"),
    "avx2": x86("avx2", "-march=haswell", "vpmaddwd vpmaddubsw", "avx2"),
    "avx-vnni": x86("avx2", "-march=haswell -mavxvnni", "vpdpwssd vpdpbusd", "avx2"),  # emulated, if it must be
    "avx512": x86("avx512", "-march=skylake-avx512", "vpmaddwd vpmaddubsw", "avx512bw"),
    "avx512-vnni": x86("avx512", "-march=cascadelake", "vpdpwssd vpdpbusd", "avx512_vnni"),
    "avx512-bf16": x86("avx512", "-march=cooperlake", "vdpbf16ps", "avx512_bf16"),
    "neon": neon("armv8-a", "smull umull"),
    "neon-dot": neon("armv8.2-a+dotprod", "sdot udot"),
    "neon-bf16": neon("armv8.6-a", "bfdot"),
}


def runnable(processor, tmp_path):
    if not processor.needs <= host_features():
        pytest.skip(f"this processor lacks {', '.join(processor.needs)}")
    if "-mavxvnni" not in processor.target.compiler:
        return processor.target
    emulation = tmp_path / "vnni.o"
    Target("generic", ("gcc",)).compile(Path(__file__).with_name("vnni.c").read_text(), "-c", "-o", emulation)
    return Target(processor.target.isa, (*processor.target.compiler, f"-Wl,{emulation}"))


@pytest.mark.parametrize(
    "name", [n if "vnni" in n or n == "native" else pytest.param(n, marks=pytest.mark.slow) for n in PROCESSORS]
)
def test_each_instruction_means_what_the_table_says(name, tmp_path):
    processor, rng = PROCESSORS[name], np.random.default_rng(0)
    widest = {"avx512": 16, "avx2": 8}.get(processor.target.require().isa, 4)
    cases = [(row, lanes) for row in DOT_PRODUCTS for lanes in (1, 4, 8, 16) if lanes <= widest]
    lines, buffers, expected = [], [], []
    for number, (instruction, lanes) in enumerate(cases):
        row, shape = DOT_PRODUCTS[instruction], "32" if lanes == 1 else f"32x{lanes}"
        types = [*row.operands, row.sum]
        ends = [(-99, 99) if each.is_float else each.limits for each in types]  # such floats add up exactly
        a, b, c = (rng.choice([*each, *rng.integers(*each, 2)], 256 * row.length) for each in ends)
        a, c = a // 2 if row.largest_product else a, c[:256]
        buffers += [each.astype(dtype.numpy).tobytes() for each, dtype in zip((a, b, c), types, strict=True)]
        expected.append((c + (a * b).reshape(256, -1).sum(1)).astype(row.sum.numpy).view("i4"))
        letters = "ii" + ("f" if row.sum.is_float else "i")
        places = [f"({letter}32 *)arguments[{3 * number + at}] + at" for at, letter in enumerate(letters)]
        loads = (f"load_{letter}{shape}({place})" for letter, place in zip(letters, places, strict=True))
        value = f"{instruction}_{letters[2]}{shape}({', '.join(loads)})"
        store = f"*({places[2]}) = {value}" if lanes == 1 else f"store_{letters[2]}{shape}({places[2]}, {value})"
        lines.append(f"for (int at = 0; at < 256; at += {lanes}) {store};")
    code = "int polyevo_kernel(void *const *arguments, int threads, i64 *fault) {\n" + "\n".join(lines) + "return 0; }"
    source = f"{support_for(code)}\n{code}\n"
    processor.target.compile(source, "-c", "-o", tmp_path / "kernel.o")
    assert set(processor.mnemonics.split()) <= set(processor.target.compile(source, "-S", "-o", "-").split())
    found = np.frombuffer(runnable(processor, tmp_path).execute(source, buffers)[1], "i4").reshape(len(cases), 3, -1)
    assert [case for case, got, want in zip(cases, found[:, 2], expected, strict=True) if (got != want).any()] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["clang", "avx-vnni", "avx512-vnni", "neon-dot"])
def test_whole_programs_on_other_processors(name, tmp_path):
    kind = "l1" if name == "clang" else "zero_points"
    PROCESSORS[name].target.require()
    target, program = runnable(PROCESSORS[name], tmp_path), at_sizes(kind)
    inputs = list(extremes(program).values())
    (output,) = target.run(PROGRAMS[kind], *inputs, genes={"dot": 4})
    assert expect(program, inputs, work=None)[0].mismatch(output) is None
