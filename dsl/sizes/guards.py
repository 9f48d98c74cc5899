"""The affine conditions that guard each read, and what follows from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Const, Expr, Read, walk
from polyevo.dsl.sizes.formula import Formula, formula
from polyevo.dsl.sizes.inequalities import MAX_INEQUALITIES, are_contradictory, are_satisfiable

# A condition in disjunctive form: one of the cases holds, and in a case every expression is at least 0.
Cases = tuple[tuple[Formula, ...], ...]
_ALWAYS: Cases = ((),)
# Past this the reasoning gives up, and finds that nothing is implied.
_MAX_CASES = 32


@dataclass(frozen=True)
class Guard:
    """What is known where a read is evaluated. Conditions that are not affine count as true."""

    cases: Cases = _ALWAYS
    indices: frozenset[str] = frozenset()  # those of the affine terms

    def both(self, other: "Guard") -> "Guard":
        cases = self.cases
        longest = max(map(len, self.cases)) + max(map(len, other.cases))
        if len(self.cases) * len(other.cases) <= _MAX_CASES and longest <= MAX_INEQUALITIES:
            cases = tuple(a + b for a, b in product(self.cases, other.cases))
        return Guard(cases, self.indices | other.indices)

    def implies(self, limit: Formula, given: Sequence[Formula]) -> bool:
        """Whether `limit >= 0` follows, where all of `given` are at least 0 too."""
        return all(are_contradictory([*case, *given, -limit.floored - 1]) for case in self.cases)

    def never_implies(self, limit: Formula, given: Sequence[Formula]) -> bool:
        """At any values of the open sizes."""
        return any(are_satisfiable([*case, *given, -limit.floored - 1]) for case in self.cases)


def guarded_reads(
    roots: Sequence[Expr], forms: Mapping[Expr, Formula], *, with_sizes: bool = False
) -> Iterator[tuple[Read, Guard]]:
    """Each read with its guard, from left to right; once for each guard that it stands under.

    Conditions on sizes and steps alone count only `with_sizes`, since inference looks at both arms of those.
    """
    conditions = _conditions(roots, forms, with_sizes)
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


def _conditions(
    roots: Sequence[Expr], forms: Mapping[Expr, Formula], with_sizes: bool
) -> dict[Expr, tuple[Guard, Guard, bool]]:
    """For each condition: what is known where it holds, where it fails, and whether all of it is affine."""
    known: dict[Expr, tuple[Guard, Guard, bool]] = {}
    for node in walk(*roots):
        if isinstance(node, Const) and node.dtype is DType.BOOL:
            # A comparison of sizes, folded.
            known[node] = (*(_comparison("gt", formula(int(node.value))) if with_sizes else (Guard(), Guard())), True)
        if not isinstance(node, Apply):
            continue
        if node.op in COMPARISONS and all(operand in forms for operand in node.operands):
            gap = (forms[node.operands[0]] - forms[node.operands[1]]).floored
            counts = with_sizes or gap.indices or not gap.terms
            known[node] = (*(_comparison(node.op, gap) if counts else (Guard(), Guard())), True)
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


def _comparison(op: str, difference: Formula) -> tuple[Guard, Guard]:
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
    return Guard(holds, frozenset(difference.indices)), Guard(fails, frozenset(difference.indices))
