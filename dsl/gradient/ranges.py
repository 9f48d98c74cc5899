"""Ranges whose bounds name indices, steps or data: boxes that enclose them, and proofs about them."""

from collections.abc import Callable, Iterable, Iterator

from polyevo.dsl.expr import Apply, Expr, Index, Read, indices_of, rewrite, walk
from polyevo.dsl.program import StepName
from polyevo.dsl.sizes.bounding import Bounds, Ranges, least
from polyevo.dsl.sizes.formula import Constant, Formula, affine_formula, formula, formulas_in, maximum, minimum
from polyevo.dsl.sizes.inequalities import are_contradictory
from polyevo.dsl.sizes.linear import has_steps, index

_OTHER = {"min": "max", "max": "min"}


def bound(root: Expr) -> Formula:
    """One that comes from data is a single atom."""
    return formulas_in(root).get(root) or Formula.of((root,))


def with_bounds(ranges: Ranges, change: Callable[[Expr], Expr]) -> dict[str, Bounds]:
    return {name: Bounds(*(bound(change(end.expr)) for end in ends)) for name, ends in ranges.items()}


def has_data(form: Formula) -> bool:
    """Whether it is not exact: it reads a tensor, or has a cast or an operator on bits."""
    return form.expr not in formulas_in(form.expr)


def has_step(form: Formula) -> bool:
    return has_steps(form.expr)


def is_fixed(interval: Bounds) -> bool:
    """Whether it is the same throughout one run of a statement, and known without reading."""
    return not any(isinstance(node, Index | Read) for node in walk(*(end.expr for end in interval)))


def is_affine_bound(form: Formula) -> bool:
    return not has_data(form) and form.is_affine


def affine_subscript(root: Expr) -> Formula | None:
    """A step counts as an index, so `j * t` is not affine."""
    return affine_formula(root) if affine_formula(_as_indices(root, StepName)) else None


def pieces(form: Formula, op: str) -> list[Formula]:
    """Formulas whose `min` or `max` this is."""
    for atom, factor in _extremes(form):
        if atom.op == (op if factor > 0 else _OTHER[op]):
            return [piece for choice in _choices(form, atom, factor) for piece in pieces(choice, op)]
    return [form]


def lower_bound(form: Formula, ranges: Ranges) -> Formula | None:
    """Free of the ranges' indices. None where it depends on data, or is not affine in them but for `min` and `max`."""
    found: Formula | None = form
    for name in reversed(list(ranges)):
        if found and name in found.indices:
            found = _least_along(found, name, ranges[name])
    return found


def upper_bound(form: Formula, ranges: Ranges) -> Formula | None:
    found = lower_bound(-form, ranges)
    return found and _negated(found)


def over_steps(form: Formula) -> Formula:
    """With an index of the same name for each step."""
    return bound(_as_indices(form.expr, StepName))


def inequalities(ranges: Ranges) -> Iterator[Formula]:
    """What is at least 0 throughout the ranges, whatever the data."""
    for name, (low, high) in ranges.items():
        here = formula(index(name))
        yield from (each for each in (here - low, high - 1 - here) if not has_data(each))


def are_impossible(margins: Iterable[Formula]) -> bool:
    """Whether they provably cannot all be at least 0. Constants become indices, since those may be negative."""
    return are_contradictory(formula(_as_indices(each.expr, StepName, Constant)) for each in margins)


def _as_indices(root: Expr, *kinds: type[StepName | Constant]) -> Expr:
    return rewrite(root, lambda node: index(node.name) if isinstance(node, kinds) else node)


def _extremes(form: Formula) -> Iterator[tuple[Apply, int]]:
    """The terms that are a `min` or a `max` of indices or steps."""
    for (atom, *others), factor in form.terms:
        if not others and isinstance(atom, Apply) and atom.op in _OTHER and (indices_of(atom) or has_steps(atom)):
            yield atom, factor


def _choices(form: Formula, atom: Apply, factor: int) -> list[Formula]:
    return [form + (formula(each) - formula(atom)) * factor for each in atom.arguments]


def _least_along(form: Formula, name: str, interval: Bounds) -> Formula | None:
    if has_data(form) or any(map(has_data, interval)):
        return None
    for atom, factor in _extremes(form):
        if name in indices_of(atom):
            first, second = (_least_along(choice, name, interval) for choice in _choices(form, atom, factor))
            if (atom.op == "min") == (factor > 0):
                return first and second and minimum([first, second])
            return maximum([first, second]) if first and second else first or second
    varying = Formula(tuple(term for term in form.terms if name in indices_of(*term[0])))
    return least(form, {name: interval}) if varying.is_affine else None


def _negated(form: Formula) -> Formula:
    """`min(N, C)` rather than `-max(-N, -C)`."""
    match form.expr:
        case Apply(op="min" | "max" as op, arguments=arguments):
            return (maximum if op == "min" else minimum)(_negated(formula(each)) for each in arguments)
    return -form
