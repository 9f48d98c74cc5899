"""Instantiates, from the headers in `include/`, exactly the types and functions that a kernel uses.

Compiling is most of a trial's cost, so a kernel includes no large header. Generated code calls `name_type`, such as
`exp_f32x8`. A header holds sections that start with a line `//@ name pattern`, and the first whose pattern matches the
type is used. In a section, $T is the type and $S its element; $I and $U are the signed and unsigned types of its shape;
$L counts its lanes and $B its bytes; $H has half the lanes; $LANES lists their numbers, and $SPLAT repeats `a` for each.
$F and $P are the precision's letter in the C library's names and in x86 instructions.

A vector function without a section calls the scalar one for each lane. A scalar one without is the C library's.
"""

import re
from functools import cache
from importlib.resources import files
from string import Template

_TYPE = r"([fiu])(8|16|32|64)(?:x(\d+))?"
_CALL = re.compile(rf"\b([a-z]\w*?)_({_TYPE})\(")
_VECTOR_TYPE = re.compile(r"\b([fiu](8|16|32|64))x(\d+)\b")
_ARITIES = {
    **dict.fromkeys(("div", "mod", "min", "max", "fmin", "fmax", "atan2", "copysign", "fdim", "fmod"), 2),
    **dict.fromkeys(("hypot", "nextafter", "pow", "remainder", "rhypot"), 2),
    **{"fma": 3, "norm3d": 3, "rnorm3d": 3, "norm4d": 4, "rnorm4d": 4},
}


def _header(name: str) -> str:
    return files("polyevo.polyhedral.cpu").joinpath("include", name).read_text(encoding="utf-8")


@cache
def _sections() -> dict[str, list[tuple[str, str]]]:
    sections: dict[str, list[tuple[str, str]]] = {}
    for header in "vectors.h", "arithmetic.h", "elementary.h", "special.h":
        for section in _header(header).split("\n//@ ")[1:]:
            heading, _, text = section.partition("\n")
            name, pattern = heading.split()
            sections.setdefault(name, []).append((pattern, text.strip()))
    return sections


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
    letter, bits, lanes = parsed[1], parsed[2], int(parsed[3] or 1)
    matching = (text for pattern, text in _sections().get(name, ()) if re.fullmatch(pattern, type_name))
    return Template(next(matching, None) or _fallback(name, is_vector=bool(parsed[3]))).substitute(
        T=type_name,
        S=letter + bits,
        I=f"i{type_name[1:]}",
        U=f"u{type_name[1:]}",
        H=f"{letter}{bits}x{lanes // 2}",
        L=lanes,
        B=int(bits) * lanes // 8,
        F="f" if bits == "32" else "",
        P="s" if bits == "32" else "d",
        LANES=", ".join(map(str, range(lanes))),
        SPLAT=", ".join(["a"] * lanes),
    )


def _fallback(name: str, *, is_vector: bool) -> str:
    parameters = "abcd"[: _ARITIES.get(name, 1)]
    head = f"{name}_$T({', '.join(f'$T {each}' for each in parameters)})"
    if not is_vector:
        return f"INLINE $T {head} {{ return __builtin_{name}$F({', '.join(parameters)}); }}"
    lane = f"{name}_$S({', '.join(f'{each}[l]' for each in parameters)})"
    return f"static inline $T {head} {{\n  for (int l = 0; l < $L; l++) a[l] = {lane};\n  return a;\n}}"
