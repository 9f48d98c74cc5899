"""The CPU's dot-product instructions, as a table. The matcher, the estimates and the printer all read it.

Each means the same: a 32-bit lane of either operand holds `length` parts, and the sum of their products is added to
that lane of `c`, wrapping as int32 does.

A device's id does not say whether it has VNNI or NEON's dot products, so only the C preprocessor decides that. Each row
has a text for every processor, and all its texts give the same bits. Options and generated text are then right wherever
they are taken, and a binary is cached by the host's features.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from polyevo._core.dtypes import DType


@dataclass(frozen=True, eq=False)
class DotProduct:
    operands: tuple[DType, DType]  # the types of the parts of `a` and `b`
    costs: Mapping[str, float]  # in multiply-adds, on the usual processor of each ISA that is offered it
    texts: Mapping[str, str]  # C that updates `c`, by the preprocessor's condition; the first that holds is used
    largest_product: int | None = None  # in magnitude, beyond which one of the texts would saturate

    @property
    def length(self) -> int:
        return 4 // self.operands[0].itemsize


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
_QUADS_AS_PAIRS = {
    _AVX: """typedef i16 halves __attribute__((vector_size($B)));
  typedef u16 unsigned_halves __attribute__((vector_size($B)));
  c = dot_pairs_$T(a & 0xff00ff, ($T)((halves)((unsigned_halves)b << 8) >> 8), c);
  c = dot_pairs_$T(($T)((unsigned_halves)a >> 8), ($T)((halves)b >> 8), c);""",
}

_I16, _I8, _U8 = DType.INT16, DType.INT8, DType.UINT8

DOT_PRODUCTS = {
    "dot_pairs": DotProduct((_I16, _I16), {"generic": 1.2, "avx2": 1.2, "avx512": 1}, _vnni("vpdpwssd") | _PAIRS),
    "dot_small_quads": DotProduct(
        (_U8, _I8), {"avx2": 2, "avx512": 1}, _vnni("vpdpbusd") | _SMALL_QUADS, largest_product=2**14 - 1
    ),
    "dot_mixed_quads": DotProduct((_U8, _I8), {"avx2": 5, "avx512": 1}, _vnni("vpdpbusd") | _QUADS_AS_PAIRS),
    "dot_signed_quads": DotProduct((_I8, _I8), {"neon": 1}, _neon("s")),
    "dot_unsigned_quads": DotProduct((_U8, _U8), {"neon": 1}, _neon("u")),
}


def definition(name: str, *, is_vector: bool) -> str:
    """Its C function, in the form of a section of `include/`. The last resort spells out what it means."""
    row = DOT_PRODUCTS[name]
    bits = 32 // row.length

    def part(word: str, place: int, dtype: DType) -> str:
        return f"(({'$U' if dtype.is_unsigned else '$T'})(($U){word} << {32 - bits * (place + 1)}) >> {32 - bits})"

    a, b = row.operands
    body = "".join(f"  c += ($T){part('a', at, a)} * ($T){part('b', at, b)};\n" for at in range(row.length))
    if is_vector:
        branches = "#el".join(f"if {condition}\n  {text}\n" for condition, text in row.texts.items())
        body = f"#{branches}#else\n{body}#endif\n"
    return f"INLINE $T {name}_$T($T a, $T b, $T c) {{\n{body}  return c;\n}}"
