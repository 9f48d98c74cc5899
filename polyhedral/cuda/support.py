"""Picks from `include/support.h` the sections that some CUDA uses."""

import re
from functools import cache
from importlib.resources import files

from polyevo.polyhedral.cuda.instructions import MATRIX_PRODUCTS, MatrixProduct


@cache
def _sections() -> list[tuple[re.Pattern[str], str]]:
    header = files("polyevo.polyhedral.cuda").joinpath("include", "support.h").read_text(encoding="utf-8")
    parts = (section.partition("\n") for section in header.split("\n//@ ")[1:])
    products = [(re.compile(rf"pv_{each.name}\b"), _definition(each)) for each in MATRIX_PRODUCTS]
    return [(re.compile(pattern), text.strip()) for pattern, _, text in parts] + products


def _definition(product: MatrixProduct) -> str:
    kind, letter = ("f32", "f") if product.sums.is_float else ("i32", "r")
    sums, results = (", ".join(form.format(n) for n in range(4)) for form in (kind + " &c{}", f'"+{letter}"(c{{}})'))
    return f"""INLINE void pv_{product.name}({sums}, const u32 *a, u32 b0, u32 b1) {{
  asm volatile("{product.opcode} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
               : {results} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}}"""


def support_for(code: str) -> str:
    needed: list[str] = []
    for pattern, text in reversed(_sections()):
        if any(pattern.search(user) for user in (*needed, code or " ")):
            needed.append(text)
    return "\n".join(reversed(needed))
