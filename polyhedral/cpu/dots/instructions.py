"""The CPU's dot-product instructions, as a table. The matcher, the estimates and the printer all read it.

Each means the same: a 32-bit lane of either operand holds `length` parts, and the sum of their products is added to
that lane of `c`. That is an int32, which wraps, or a float32.

A device's id does not say whether it has VNNI or NEON's dot products, so only the C preprocessor decides that. Each row
has a text for every processor, and on integers they all give the same bits. Options and generated text are then right
wherever they are taken, and a binary is cached by the host's features.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.polyhedral.cpu.machine import MATRIX_SIDE


@dataclass(frozen=True, eq=False)
class DotProduct:
    operands: tuple[DType, DType]  # the types of the parts of `a` and `b`
    costs: Mapping[str, float]  # in multiply-adds, on the usual processor of each ISA that is offered it
    texts: Mapping[str, str]  # C that updates `c`, by the preprocessor's condition; the first that holds is used
    largest_product: int | None = None  # in magnitude, beyond which one of the texts would saturate
    is_for_tuning: bool = False  # whether too few processors of its ISAs have it for it to be a default
    # The words that it takes in a row. More than one mean AMX (`include/matrices.h`), and the texts serve the rest.
    steps: int = 1

    @property
    def length(self) -> int:
        return 4 // self.operands[0].itemsize

    @property
    def terms(self) -> int:
        """The value of the gene `dot` that asks for it."""
        return self.length * self.steps

    @property
    def sum(self) -> DType:
        return DType.FLOAT32 if self.operands[0].is_float else DType.INT32


_AVX = "16 <= $B && $B <= X86_BYTES"
_NEON = "$B == 16 && defined(__aarch64__)"


def _vnni(instruction: str) -> dict[str, str]:
    return {
        f"{_AVX} && X86_BYTES == 64 && defined(__AVX512VNNI__)": (
            f'__asm__("{instruction} %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));'
        ),
        f"{_AVX} && $B <= 32 && defined(__AVXVNNI__)": (
            f'__asm__("%{{vex%}} {instruction} %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));'
        ),
    }


def _neon(sign: str) -> dict[str, str]:
    widening = (
        f"{sign}mull %1.8h, %3.8b, %4.8b; {sign}mull2 %2.8h, %3.16b, %4.16b",
        f"{sign}addlp %1.4s, %1.8h; {sign}addlp %2.4s, %2.8h; addp %1.4s, %1.4s, %2.4s; add %0.4s, %0.4s, %1.4s",
    )
    return {
        f"{_NEON} && defined(__ARM_FEATURE_DOTPROD)": (
            f'__asm__("{sign}dot %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b));'
        ),
        _NEON: '$T low, high;\n  __asm__("{}" : "+w"(c), "=&w"(low), "=&w"(high) : "w"(a), "w"(b));'.format(
            "; ".join(widening).replace("; ", r"\n")
        ),
    }


_PAIRS = {
    # One statement, or GCC would multiply ahead of the additions, and spill.
    _AVX: r"""$T t;
  __asm__("vpmaddwd %3, %2, %1\nvpaddd %1, %0, %0" : "+v"(c), "=&v"(t) : "%v"(a), "vm"(b));""",
    "$B == 16 && defined(__SSE2__)": '__asm__("pmaddwd %1, %0" : "+x"(a) : "x"(b));\n  c += a;',
}
_SMALL_QUADS = {
    _AVX: r"""$T t, ones = ($T){0} + 0x10001;
  __asm__("vpmaddubsw %3, %2, %1\nvpmaddwd %4, %1, %1\nvpaddd %1, %0, %0"
          : "+v"(c), "=&v"(t) : "v"(a), "vm"(b), "vm"(ones));""",
}
_MIXED_QUADS = _vnni("vpdpbusd") | {
    _AVX: """typedef i16 halves __attribute__((vector_size($B)));
  typedef u16 unsigned_halves __attribute__((vector_size($B)));
  c = dot_pairs_$T(a & 0xff00ff, ($T)((halves)((unsigned_halves)b << 8) >> 8), c);
  c = dot_pairs_$T(($T)((unsigned_halves)a >> 8), ($T)((halves)b >> 8), c);""",
}
_SIGNED_QUADS = {
    _AVX: """$T offset = ($T){0} + (i32)0x80808080;
  c = dot_mixed_quads_$T(a ^ offset, b, c) - dot_mixed_quads_$T(offset, b, ($T){0});""",
}
_BFLOAT16 = {  # both flush subnormal numbers, and Arm's rounds to odd
    f"{_AVX} && X86_BYTES == 64 && defined(__AVX512BF16__)": (
        '__asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));'
    ),
    f"{_NEON} && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)": (
        '__asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(c) : "w"(a), "w"(b));'
    ),
}

_I16, _I8, _U8 = DType.INT16, DType.INT8, DType.UINT8

DOT_PRODUCTS = {
    "dot_pairs": DotProduct((_I16, _I16), {"generic": 1.2, "avx2": 1.2, "avx512": 1}, _vnni("vpdpwssd") | _PAIRS),
    "dot_small_quads": DotProduct(
        (_U8, _I8), {"avx2": 2, "avx512": 1}, _vnni("vpdpbusd") | _SMALL_QUADS, largest_product=2**14 - 1
    ),
    "dot_mixed_quads": DotProduct((_U8, _I8), {"avx2": 5, "avx512": 1}, _MIXED_QUADS),
    "dot_signed_quads": DotProduct((_I8, _I8), {"neon": 1}, _neon("s")),
    "dot_unsigned_quads": DotProduct((_U8, _U8), {"neon": 1}, _neon("u")),
    "dot_bfloat16": DotProduct(
        (DType.BFLOAT16, DType.BFLOAT16), {"avx512": 2, "neon": 1}, _BFLOAT16, is_for_tuning=True
    ),
    "dot_signed_matrices": DotProduct((_I8, _I8), {"avx512": 1}, _SIGNED_QUADS, is_for_tuning=True, steps=MATRIX_SIDE),
    "dot_mixed_matrices": DotProduct((_U8, _I8), {"avx512": 1}, _MIXED_QUADS, is_for_tuning=True, steps=MATRIX_SIDE),
}


def definition(name: str, *, is_vector: bool) -> str:
    """Its C function, in the form of a section of `include/`. The last resort spells out what it means."""
    row = DOT_PRODUCTS[name]
    body = ""
    for place in range(row.length):
        a, b = (_part(word, place, dtype) for word, dtype in zip("ab", row.operands, strict=True))
        body += f"  c = multiply_add_$T({a}, {b}, c);\n" if row.sum.is_float else f"  c += {a} * {b};\n"
    if is_vector:
        branches = "#el".join(f"if {condition}\n  {text}\n" for condition, text in row.texts.items())
        body = f"#{branches}#else\n{body}#endif\n"
    return f"INLINE $T {name}_$T($I a, $I b, $T c) {{\n{body}  return c;\n}}"


def _part(word: str, place: int, dtype: DType) -> str:
    bits = 8 * dtype.itemsize
    raised = f"($U){word} << {32 - bits * (place + 1)}"
    if dtype.is_float:
        return f"((union {{ $U bits; $T value; }}){{({raised}) & 0xffff0000}}).value"
    return f"($T)(({'$U' if dtype.is_unsigned else '$T'})({raised}) >> {32 - bits})"
