"""Exact integer expressions in a normal form: polynomials in indices, sizes, and operations that do not expand."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import product

from polyevo._core.dtypes import DType
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Apply, Const, Expr, Index, OpenSize, Read, Step, indices_of, walk
from polyevo.dsl.folding import INTEGER_OPERATORS
from polyevo.dsl.limits import MAX_DIVISIONS
from polyevo.dsl.program import Size, StepName
from polyevo.dsl.sizes.linear import Linear, exact_nodes, has_steps, keeps_affine, remembered

Monomial = tuple[Expr, ...]  # a product of atoms, those with indices last
_MAX_TERMS = 256  # a product with more is not expanded


class TooManyDivisions(Exception):
    """An expression passes `MAX_DIVISIONS`."""


@dataclass(frozen=True, eq=False)
class Constant(Size):
    """An integer scalar of the workload. Unlike a size, it may be negative."""


@dataclass(frozen=True, eq=False)
class Formula(Linear[Monomial]):
    """Terms keep the order in which they were written, so that derived text is the same in every process.

    That order does not count in comparisons.
    """

    @cached_property
    def _content(self) -> tuple[frozenset[tuple[Monomial, int]], int]:
        return frozenset(self.terms), self.constant

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def __mul__(self, other: "Formula | int") -> "Formula":
        if isinstance(other, int) or not other.terms:
            return super().__mul__(other if isinstance(other, int) else other.constant)
        if min(len(self._all_terms), len(other._all_terms)) > 1 and len(self.terms) * len(other.terms) > _MAX_TERMS:
            return _operation("mul", self, other)
        total: dict[Monomial, int] = {}
        for (a, m), (b, n) in product(self._all_terms, other._all_terms):
            atoms = tuple(sorted(a + b, key=_atom_order)) if a and b else a + b
            total[atoms] = total.get(atoms, 0) + m * n
        return Formula(tuple(term for term in total.items() if all(term)), total.get((), 0))

    def __floordiv__(self, other: "Formula | int") -> "Formula":
        divisor = formula(other)
        quotient = self.divided(divisor.number) if divisor.number else None
        return quotient or (_operation("div", self, divisor) if self._all_terms else self)

    def __mod__(self, other: "Formula | int") -> "Formula":
        divisor = formula(other)
        if divisor.number and self.divided(divisor.number):
            return formula(self.constant % divisor.number)
        return _operation("mod", self, divisor) if self._all_terms else self

    @property
    def _all_terms(self) -> tuple[tuple[Monomial, int], ...]:
        return (*self.terms, ((), self.constant)) if self.constant else self.terms

    @property
    def number(self) -> int | None:
        return None if self.terms else self.constant

    @cached_property
    def indices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for atoms, _ in self.terms for atom in atoms for name in _indices(atom)))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether it names no size."""
        return all(_is_numeric(atom) for atoms, _ in self.terms for atom in atoms)

    @cached_property
    def divisions(self) -> int:
        """Of indices."""
        return sum(_divisions(atoms[-1]) for atoms, _ in self.terms)

    @cached_property
    def floored(self) -> "Formula":
        """Of an affine formula: with no index under `%` by a number, and with as little as possible under `/` by one.

        Then `4 * (i / 4) + i % 4` is `i`. Raises `TooManyDivisions`.
        """
        if not self.divisions:
            return self
        result = self.rebuilt(_floored)
        if result.divisions > MAX_DIVISIONS:
            raise TooManyDivisions
        return result

    def substituted(self, values: Mapping[Expr, "Formula"]) -> "Formula":
        """With formulas for some of its atoms, at any depth."""
        known = dict(values)

        def replaced(atom: Expr) -> Formula:
            if atom not in known:
                if isinstance(atom, Apply) and atom.op != "select" and not values.keys().isdisjoint(walk(atom)):
                    known[atom] = applied(atom.op, *(formula(each).rebuilt(replaced) for each in atom.arguments))
                else:
                    known[atom] = Formula.of((atom,))
            return known[atom]

        return self.rebuilt(replaced)

    def rebuilt(self, replaced: Callable[[Expr], "Formula"]) -> "Formula":
        """With a formula for each atom of its terms."""
        terms = (reduce(Formula.__mul__, map(replaced, atoms)) * factor for atoms, factor in self.terms)
        return sum(terms, Formula((), self.constant))

    def at(self, values: Mapping[str, int]) -> int:
        """Of a numeric affine formula, with a number for each index."""

        def value(atom: Expr) -> int:
            if isinstance(atom, Apply):
                return int(INTEGER_OPERATORS[atom.op](*(formula(each).at(values) for each in atom.arguments)))
            return values[_indices(atom)[0]]

        return self.constant + sum(factor * value(atom) for (atom,), factor in self.terms)

    @cached_property
    def is_affine(self) -> bool:
        """Whether it will be, once its sizes are numbers."""
        return all(
            _is_affine(atoms[-1]) and (not _indices(atoms[-1]) or _is_constant(*atoms[:-1])) for atoms, _ in self.terms
        )

    @property
    def choices(self) -> list["Formula"]:
        """Those whose minimum this is, by its first `min` that is added or `max` that is taken away; else none."""
        for atoms, factor in self.terms:
            if len(atoms) == 1 and isinstance(atom := atoms[0], Apply) and atom.op == ("min" if factor > 0 else "max"):
                return [self.substituted({atom: formula(each)}) for each in atom.arguments]
        return []

    def parts(self, *indices: str) -> tuple[dict[Expr, "Formula"], "Formula"]:
        """Of an affine formula: the coefficient of each atom that names one of the indices, and the rest."""
        coefficients: dict[Expr, Formula] = {}
        rest = []
        for atoms, factor in self.terms:
            if any(name in indices for name in _indices(atoms[-1])):
                coefficient = Formula(((atoms[:-1], factor),)) if atoms[:-1] else formula(factor)
                coefficients[atoms[-1]] = coefficients.get(atoms[-1], ZERO) + coefficient
            else:
                rest.append((atoms, factor))
        return coefficients, Formula(tuple(rest), self.constant)

    def is_nonnegative(self, presuming: bool = False) -> bool:
        """Whether it provably is; if `presuming`, given that the constants are."""
        return all(
            factor > 0 and all(_is_nonnegative(atom, presuming) for atom in atoms) for atoms, factor in self._all_terms
        )

    @cached_property
    def expr(self) -> Expr:
        """As a person would write it: a positive term first, and the number last."""
        terms = list(self._all_terms)
        if first := next((term for term in terms if term[1] > 0), None):
            terms = [first, *(term for term in terms if term is not first)]
        result: Expr | None = None
        for atoms, factor in terms:
            shown = factor if result is None else abs(factor)
            factors = [*([Const(DType.INT64, shown)] if abs(shown) != 1 or not atoms else []), *atoms]
            term = reduce(lambda a, b: Apply(DType.INT64, "mul", (a, b)), factors)
            if result is None:
                result = Apply(DType.INT64, "neg", (term,)) if shown == -1 and atoms else term
            else:
                result = Apply(DType.INT64, "add" if factor > 0 else "sub", (result, term))
        return result or Const(DType.INT64, 0)


ZERO = Formula()
ONE = Formula((), 1)


def formula(value: Formula | Expr | int) -> Formula:
    """An expression must be exact."""
    if isinstance(value, Formula):
        return value
    return Formula((), value) if isinstance(value, int) else _formula(value)


@remembered
def _formula(node: Expr) -> Formula:
    return formulas_in(node)[node]


def affine_formula(expr: Expr) -> Formula | None:
    found = formulas_in(expr).get(expr)
    return found if found and found.is_affine else None


@lru_cache(maxsize=4096)
def formulas_in(*roots: Expr) -> Mapping[Expr, Formula]:
    """The formula of each exact node."""
    exact = exact_nodes(roots)
    found: dict[Expr, Formula] = {}
    for node in walk(*roots):
        if node in exact:
            found[node] = _parsed(node, found)
    return found


def affine_forms(roots: Iterable[Expr], data: Container[str] = ()) -> dict[Expr, Formula]:
    """The formula of each node that is affine as it is written, or will be once its sizes are numbers.

    A step counts as an index, and the indices in `data` do not. Raises `TooManyDivisions`.
    """
    nodes = list(walk(*roots))
    exact, varying, forms = exact_nodes(nodes), set[Expr](), dict[Expr, Formula]()
    for node in nodes:
        flags = [operand in varying for operand in node.operands]
        if any(flags) or isinstance(node, Index | Read | Step | StepName):
            varying.add(node)
        if isinstance(node, Index) and node.name in data:
            continue
        if node in exact and (not any(flags) or (keeps_affine(node, flags) and forms.keys() >= set(node.operands))):
            form = _parsed(node, forms)
            forms[node] = form if form.floored.divisions else form.floored
    return forms


def _parsed(node: Expr, operands: Mapping[Expr, Formula]) -> Formula:
    match node:
        case Const(value=value):
            return formula(int(value))
        case Apply(op=op) if op != "select":
            return applied(op, *(operands[operand] for operand in node.operands))
    return Formula.of((node,))


def applied(op: str, first: Formula, second: Formula = ZERO) -> Formula:
    match op:
        case "add" | "sub":
            return first + second if op == "add" else first - second
        case "mul" | "neg":
            return first * second if op == "mul" else -first
        case "div" | "mod":
            return first // second if op == "div" else first % second
        case "min" | "max":
            return minimum([first, second]) if op == "min" else maximum([first, second])
    return _operation(op, first)


def minimum(formulas: Iterable[Formula]) -> Formula:
    return _extreme("min", formulas)


def maximum(formulas: Iterable[Formula]) -> Formula:
    return _extreme("max", formulas)


def _extreme(op: str, formulas: Iterable[Formula]) -> Formula:
    return reduce(lambda a, b: _operation(op, a, b), contenders(op, formulas, Formula.is_nonnegative))


def contenders(op: str, formulas: Iterable[Formula], is_nonnegative: Callable[[Formula], bool]) -> list[Formula]:
    """The operands of a `min` or a `max` that no other one always beats, with those of nested ones."""
    kept, sign = list[Formula](), 1 if op == "min" else -1
    pending = list(formulas)[::-1]
    while pending:
        each = pending.pop()
        if each.terms and isinstance(each.expr, Apply) and each.expr.op == op:
            pending += map(formula, reversed(each.expr.operands))
        elif not any(is_nonnegative((each - other) * sign) for other in kept):
            kept = [*(other for other in kept if not is_nonnegative((other - each) * sign)), each]
    return kept


def _operation(op: str, *operands: Formula) -> Formula:
    numbers = [operand.number for operand in operands]
    if None not in numbers:
        return formula(INTEGER_OPERATORS[op](*numbers))
    if op in ("div", "mod") and numbers[1] == 0:
        return ZERO
    return Formula.of((Apply(DType.INT64, op, tuple(operand.expr for operand in operands)),))


def term_order(atoms: Monomial) -> list[tuple[bool, str]]:
    """A key that is the same in every process, as the order of a set is not."""
    return list(map(_atom_order, atoms))


@remembered
def _atom_order(atom: Expr) -> tuple[bool, str]:
    return bool(_indices(atom)), expr_text(atom)


@remembered
def _indices(atom: Expr) -> tuple[str, ...]:
    return indices_of(atom)


@remembered
def _is_numeric(atom: Expr) -> bool:
    return all(isinstance(node, Apply | Const | Index) for node in walk(atom))


@remembered
def _divisions(atom: Expr) -> int:
    is_division = isinstance(atom, Apply) and atom.op in ("div", "mod") and _indices(atom)
    return 1 + formula(atom.operands[0]).divisions if is_division else 0


@remembered
def _floored(atom: Expr) -> Formula:
    if not isinstance(atom, Apply) or not _divisions(atom):
        return Formula.of((atom,))
    numerator, divisor = formula(atom.arguments[0]).floored, formula(atom.arguments[1])
    if not (number := divisor.number):
        return applied(atom.op, numerator, divisor)
    whole, rest = (numerator if number > 0 else -numerator).split(abs(number))
    quotient = whole + rest // abs(number)
    return quotient if atom.op == "div" else numerator - quotient * number


def _is_constant(*roots: Expr) -> bool:
    return not indices_of(*roots) and not has_steps(*roots)


def _is_affine(atom: Expr) -> bool:
    match atom:
        case Apply(op="div" | "mod", arguments=(numerator, divisor)):
            return formula(numerator).is_affine and _is_constant(divisor) and formula(divisor).is_affine
        case Apply():
            return not any(isinstance(node, Index | Read) for node in walk(atom))
    return True


def _is_nonnegative(atom: Expr, presuming: bool) -> bool:
    if isinstance(atom, OpenSize):
        return atom.least >= 0
    if not isinstance(atom, Apply):
        return isinstance(atom, Size) and (presuming or not isinstance(atom, Constant))
    signs = [formula(operand).is_nonnegative(presuming) for operand in atom.operands[atom.op == "select" :]]
    return {"abs": True, "max": any(signs), "mod": signs[-1]}.get(atom.op, all(signs))
