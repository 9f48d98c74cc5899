"""Instantiates, from the headers in `include/`, exactly the types and functions that a kernel uses.

Compiling is most of a trial's cost, so a kernel includes no large header. Generated code calls `name_type`, such as
`exp_f32x8`. A header holds sections that start with a line `//@ pattern`, and the first whose pattern matches
"exp f32x8" is used. `_type_words` and `_conversion_words` list what a section may write after `$`.

The dot products have their text in `dots/instructions.py`. Any other vector function without a section calls the scalar
one for each lane. A scalar one without is the C library's.
"""

import re
from functools import cache
from importlib.resources import files
from string import Template

from polyevo.polyhedral.cpu.dots.instructions import DOT_PRODUCTS, definition

_TYPE = r"([fiu])(8|16|32|64)(?:x(\d+))?"
_CALL = re.compile(rf"\b([a-z]\w*?)_({_TYPE})\(")
_VECTOR_TYPE = re.compile(r"\b([fiu](8|16|32|64))x(\d+)\b")
_X86_WIDTHS = {8: "b", 16: "w", 32: "d", 64: "q"}
_ARITIES = {
    **dict.fromkeys(("div", "mod", "min", "max", "fmin", "fmax", "atan2", "copysign", "fdim", "fmod"), 2),
    **dict.fromkeys(("hypot", "nextafter", "pow", "remainder", "rhypot"), 2),
    **{"fma": 3, "norm3d": 3, "rnorm3d": 3, "norm4d": 4, "rnorm4d": 4},
}
_EXACT = frozenset({"fabs", "copysign", "floor", "ceil", "trunc", "round", "sqrt", "fma"})


def _header(name: str) -> str:
    return files("polyevo.polyhedral.cpu").joinpath("include", name).read_text(encoding="utf-8")


@cache
def _sections() -> list[tuple[re.Pattern[str], str]]:
    headers = "vectors.h", "conversions.h", "arithmetic.h", "elementary.h", "special.h", "matrices.h", "tasks.h"
    parts = (section.partition("\n") for header in headers for section in _header(header).split("\n//@ ")[1:])
    return [(re.compile(pattern), text.strip()) for pattern, _, text in parts]


def support_for(code: str) -> str:
    functions: dict[tuple[str, str], str] = {}

    def require(text: str, caller: tuple[str, str] | None) -> None:
        for call in _CALL.finditer(text):
            function = call[1], call[2]
            if function != caller and function not in functions:
                definition = _instantiate(*function)
                require(definition, function)
                functions[function] = definition

    require(code, None)
    definitions = "\n".join(functions.values())
    vectors = sorted(set(_VECTOR_TYPE.findall(definitions + code)))
    types = "\n".join(
        f"typedef {element} {element}x{lanes} __attribute__((vector_size({int(bits) * int(lanes) // 8})));"
        for element, bits, lanes in vectors
    )
    return "\n\n".join(part for part in (_header("preamble.h").strip(), types, definitions) if part)


@cache
def _instantiate(name: str, type_name: str) -> str:
    parsed = re.fullmatch(_TYPE, type_name)
    assert parsed
    letter, bits, lanes = parsed[1], int(parsed[2]), int(parsed[3] or 1)
    matching = (text for pattern, text in _sections() if pattern.fullmatch(f"{name} {type_name}"))
    words = {"NAME": name, "BEYOND": "<" if name == "min" else ">"}
    text = next(matching, None) or (definition if name in DOT_PRODUCTS else _fallback)(name, is_vector=lanes > 1)
    return Template(text).substitute(words | _type_words(letter, bits, lanes) | _conversion_words(name, bits, lanes))


def _type_words(letter: str, bits: int, lanes: int) -> dict[str, object]:
    shape = f"{bits}x{lanes}" if lanes > 1 else bits
    return {
        "T": f"{letter}{shape}",  # the type
        "S": f"{letter}{bits}",  # its element
        "I": f"i{shape}",  # the signed and unsigned types of its shape
        "U": f"u{shape}",
        "H": f"{letter}{bits}x{lanes // 2}",  # with half the lanes
        "L": lanes,
        "B": bits * lanes // 8,  # its width in bytes and in bits
        "W": bits * lanes,
        "LOW": ", ".join(map(str, range(lanes // 2))),  # the numbers of the lanes in each half
        "HIGH": ", ".join(map(str, range(lanes // 2, lanes))),
        "SPLAT": ", ".join(["a"] * lanes),
        "GATHERED": ", ".join(f"p[q[{lane}]]" for lane in range(lanes)),
        "F": "f" if bits == 32 else "",  # the precision's letter in the C library's names and in x86 instructions
        "P": "s" if bits == 32 else "d",
        "KIND": f"{'s' if letter == 'i' else 'u'}{_X86_WIDTHS[bits]}",  # an integer type's letters there
        "EPSILON": "0x1p-23f" if bits == 32 else "0x1p-52",
    }


def _conversion_words(name: str, bits: int, lanes: int) -> dict[str, object]:
    source = re.fullmatch(f"from_{_TYPE}", name)
    if not source:
        return {}
    letter, source_bits = source[1], int(source[2])
    return {
        "A": f"{letter}{source_bits}",  # the argument's element, and its width in bytes
        "AB": source_bits * lanes // 8,
        "STEP": f"{letter}{source_bits * 2 if source_bits < bits else source_bits // 2}",  # next on the way
        "EXTEND": "s" if letter == "i" else "z",  # as x86 instructions spell them
        "WIDTHS": _X86_WIDTHS[source_bits] + _X86_WIDTHS[bits],
    }


def _fallback(name: str, *, is_vector: bool) -> str:
    parameters = "abcd"[: _ARITIES.get(name, 1)]
    head = f"{name}_$T({', '.join(f'$T {each}' for each in parameters)})"
    if not is_vector:
        arguments = parameters if name in _EXACT else [f"opaque_$T({each})" for each in parameters]
        return f"INLINE $T {head} {{ return __builtin_{name}$F({', '.join(arguments)}); }}"
    lane = f"{name}_$S({', '.join(f'{each}[l]' for each in parameters)})"
    return f"static inline $T {head} {{\n  for (int l = 0; l < $L; l++) a[l] = {lane};\n  return a;\n}}"
