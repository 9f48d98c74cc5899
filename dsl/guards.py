"""The affine conditions that guard each read, and what follows from them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from polyevo._core.dtypes import DType
from polyevo.dsl.affine import Affine, Atom, Floor
from polyevo.dsl.expr import COMPARISONS, Apply, Const, Expr, Read, walk

# A condition in disjunctive form: one of the cases holds, and in a case every expression is at least 0.
Cases = tuple[tuple[Affine, ...], ...]
_ALWAYS: Cases = ((),)
# Past these sizes the reasoning gives up, and finds that nothing is implied.
_MAX_CASES = 32
_MAX_INEQUALITIES = 128


@dataclass(frozen=True)
class Guard:
    """What is known where a read is evaluated. Conditions that are not affine count as true."""

    cases: Cases = _ALWAYS
    indices: frozenset[str] = frozenset()  # those of the affine terms

    def both(self, other: "Guard") -> "Guard":
        cases = self.cases
        longest = max(map(len, self.cases)) + max(map(len, other.cases))
        if len(self.cases) * len(other.cases) <= _MAX_CASES and longest <= _MAX_INEQUALITIES:
            cases = tuple(a + b for a, b in product(self.cases, other.cases))
        return Guard(cases, self.indices | other.indices)

    def implies(self, limit: Affine, given: Sequence[Affine]) -> bool:
        """Whether `limit >= 0` follows, where all of `given` are at least 0 too."""
        return all(_contradictory([*case, *given, -limit - 1]) for case in self.cases)


def guarded_reads(roots: Sequence[Expr], forms: Mapping[Expr, Affine]) -> Iterator[tuple[Read, Guard]]:
    """Each read with its guard, from left to right; once for each guard that it stands under."""
    conditions = _conditions(roots, forms)
    seen: set[tuple[Expr, Guard]] = set()
    stack = [(root, Guard()) for root in reversed(roots)]
    while stack:
        node, guard = stack.pop()
        if not node.operands or (node, guard) in seen:
            continue
        seen.add((node, guard))
        guards = [guard] * len(node.operands)
        if isinstance(node, Read):
            yield node, guard
        elif isinstance(node, Apply) and node.op in ("select", "and", "or") and node.operands[0] in conditions:
            holds, fails, _ = conditions[node.operands[0]]
            arms = {"select": (holds, fails), "and": (holds,), "or": (fails,)}[node.op]
            guards[1:] = map(guard.both, arms)
        stack.extend(zip(reversed(node.operands), reversed(guards), strict=True))


def _conditions(roots: Sequence[Expr], forms: Mapping[Expr, Affine]) -> dict[Expr, tuple[Guard, Guard, bool]]:
    """For each condition: what is known where it holds, where it fails, and whether all of it is affine."""
    known: dict[Expr, tuple[Guard, Guard, bool]] = {}
    for node in walk(*roots):
        if isinstance(node, Const) and node.dtype is DType.BOOL:
            known[node] = (Guard(), Guard(), True)  # a comparison of sizes, folded
        if not isinstance(node, Apply):
            continue
        if node.op in COMPARISONS and all(operand in forms for operand in node.operands):
            known[node] = (*_comparison(node.op, forms[node.operands[0]] - forms[node.operands[1]]), True)
        elif node.op in ("not", "and", "or"):
            (a_holds, a_fails, a_affine), *others = (known.get(o, (Guard(), Guard(), False)) for o in node.operands)
            if not others:
                known[node] = (a_fails, a_holds, a_affine)
                continue
            b_holds, b_fails, b_affine = others[0]
            is_affine = a_affine and b_affine
            if node.op == "and":
                known[node] = (a_holds.both(b_holds), _either(a_fails, b_fails, True), is_affine)
            else:
                known[node] = (_either(a_holds, b_holds, is_affine), a_fails.both(b_fails), is_affine)
    return known


def _either(a: Guard, b: Guard, counts: bool) -> Guard:
    cases = a.cases + b.cases
    is_useful = len(cases) <= _MAX_CASES and all(cases)
    return Guard(cases if is_useful else _ALWAYS, a.indices | b.indices if counts else frozenset())


def _comparison(op: str, difference: Affine) -> tuple[Guard, Guard]:
    above, below = (difference - 1,), (-difference - 1,)
    not_below, not_above = (difference,), (-difference,)
    outcomes: dict[str, tuple[Cases, Cases]] = {
        "lt": ((below,), (not_below,)),
        "le": ((not_above,), (above,)),
        "gt": ((above,), (not_above,)),
        "ge": ((not_below,), (below,)),
        "eq": ((not_below + not_above,), (below, above)),
        "ne": ((below, above), (not_below + not_above,)),
    }
    holds, fails = outcomes[op]
    return Guard(holds, difference.indices), Guard(fails, difference.indices)


def _contradictory(inequalities: Iterable[Affine]) -> bool:
    """Fourier-Motzkin elimination, with each floor division as an unknown of its own. True is always right."""
    system: dict[Affine, None] = {}
    pending = list(inequalities)
    while pending:
        inequality = _tightened(pending.pop())
        if inequality not in system:
            system[inequality] = None
            for atom, _ in inequality.terms:
                if isinstance(atom, Floor):
                    rest = atom.numerator - Affine.of(atom) * atom.divisor
                    pending += [rest, -rest + (atom.divisor - 1)]
    rows = set(system)
    while not any(row.constant < 0 and not row.terms for row in rows):
        sides: dict[Atom, tuple[list[tuple[Affine, int]], list[tuple[Affine, int]]]] = {}
        for row in rows:
            for atom, factor in row.terms:
                sides.setdefault(atom, ([], []))[factor < 0].append((row, abs(factor)))
        if not sides:
            return False
        lower, upper = sides[min(sides, key=lambda atom: (math.prod(map(len, sides[atom])), _rank(atom)))]
        if len(lower) * len(upper) > _MAX_INEQUALITIES:
            return False
        rows -= {row for row, _ in lower + upper}
        rows |= {_tightened(a * m + b * n) for (a, n), (b, m) in product(lower, upper)}
    return True


def _rank(atom: Atom) -> tuple[object, ...]:
    """Breaks ties alike in every process, which the order of a set would not."""
    if isinstance(atom, str):
        return (0, atom)
    return (1, atom.divisor, atom.numerator.constant, sorted((_rank(a), k) for a, k in atom.numerator.terms))


def _tightened(row: Affine) -> Affine:
    """Unknowns are integers, so 2 x - 1 >= 0 means x - 1 >= 0."""
    return row // (math.gcd(*(factor for _, factor in row.terms)) or 1)
