"""Formulas of the open sizes and the steps, as C and as the header's comments show them."""

from collections.abc import Mapping, Sequence

from polyevo._core.dtypes import DType
from polyevo._core.records import Box
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Apply, Expr, OpenSize, rewrite
from polyevo.dsl.program import Size
from polyevo.dsl.sizes.formula import Formula, applied, formula
from polyevo.dsl.sizes.inequalities import is_never_negative
from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.generated import evaluated

Names = Mapping[int, str]  # by the number of the size or the step

_BODIES = {
    "div": "b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0))",
    "mod": "b == 0 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0)) * b",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
}


def parsed(postfix: str | int) -> Formula:
    """One of the numbers or formulas of a `Generated`."""
    return evaluated(str(postfix), lambda n: formula(OpenSize(DType.INT64, n, *DType.INT64.limits)), formula, applied)


def conjuncts(demand: Formula) -> list[Formula]:
    """Simpler formulas that are all at least 0 exactly where this one is, but for those that always are."""
    for atoms, factor in demand.terms:
        if len(atoms) == 1 and isinstance(atom := atoms[0], Apply) and atom.op == ("min" if factor > 0 else "max"):
            choices = (demand + (formula(each) - formula(atom)) * factor for each in atom.arguments)
            return [part for choice in choices for part in conjuncts(choice)]
    return [] if is_never_negative(demand) else [demand]


def shown(size: Expr, names: Names) -> str:
    return expr_text(rewrite(size, lambda n: Size(DType.INT64, names[n.number]) if isinstance(n, OpenSize) else n))


def as_c(size: Formula, names: Names) -> str:
    def atom(node: Expr) -> str:
        if isinstance(node, OpenSize):
            return names[node.number]
        assert isinstance(node, Apply)
        left, right = (summed(each) for each in node.arguments)
        return f"({left}) * ({right})" if node.op == "mul" else f"host_{node.op}({left}, {right})"

    def summed(node: Expr) -> str:
        form = linear(node)
        terms = [atom(each) if factor == 1 else f"{c_number(factor)} * {atom(each)}" for each, factor in form.terms]
        return " + ".join(terms + [c_number(form.constant)] * bool(form.constant or not terms)).replace("+ -", "- ")

    return summed(size.expr)


def c_number(number: int) -> str:
    return "INT64_MIN" if number == DType.INT64.limits[0] else str(number)


def is_in(boxes: Sequence[Box], names: Names) -> str:
    """The condition in C that one of the boxes holds the sizes."""
    tests = (
        " && ".join(f"{names[n]} >= {c_number(low)} && {names[n]} <= {high}" for n, (low, high) in enumerate(box))
        for box in boxes
    )
    return " || ".join(f"({test})" if len(boxes) > 1 else test for test in tests)


def definitions_for(code: str) -> str:
    """Of the functions that `as_c` has called in it."""
    return "".join(
        f"static int64_t host_{op}(int64_t a, int64_t b) {{ return {body}; }}\n"
        for op, body in _BODIES.items()
        if f"host_{op}(" in code
    )
