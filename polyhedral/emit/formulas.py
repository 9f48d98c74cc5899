"""Writes the sizes that a caller needs before a kernel runs, in the form that `Generated.at` evaluates."""

from collections.abc import Mapping

from polyevo.dsl.expr import Apply, Expr, OpenSize
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.extents import Size
from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.generated import Check, formula_key
from polyevo.polyhedral.ir.guards import sizes_of


def formulas_of(program: SizedProgram, checks: list[Check], sizes: Mapping[str, Size]) -> tuple[tuple[str, str], ...]:
    """For the open ones among these sizes, and among the extents that the checks report."""
    shapes = list(map(sizes_of, program.tensors.values()))
    extents = {formula_key("extent", c.tensor, c.dimension): shapes[c.tensor][c.dimension] for c in checks}
    return tuple((key, postfix(size)) for key, size in {**sizes, **extents}.items() if not isinstance(size, int))


def postfix(size: Expr) -> str:
    form = linear(size)
    return " ".join([str(form.constant), *(f"{_atom(atom)} {factor} mul add" for atom, factor in form.terms)])


def _atom(atom: Expr) -> str:
    if isinstance(atom, OpenSize):
        return f"n{atom.number}"
    assert isinstance(atom, Apply)
    return " ".join([*map(postfix, atom.arguments), atom.op])
