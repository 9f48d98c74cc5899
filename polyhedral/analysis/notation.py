"""Expressions in isl's notation. Open sizes become isl's parameters, with their ranges as the context."""

from collections.abc import Iterable, Sequence

import islpy as isl

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, Index
from polyevo.dsl.sizes.extents import greatest, least
from polyevo.dsl.sizes.linear import is_affine, is_division, is_size, linear
from polyevo.polyhedral.analysis import sets

RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=", "ne": "!="}
OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}

_MOST_TERMS = 3


def is_exact(node: Expr) -> bool:
    """Whether isl is told this value. Longer sums and nested divisions pose problems that can take it minutes."""
    atoms = [atom for atom, _ in linear(node).terms if not is_size(atom)]
    others = [atom for atom in atoms if not isinstance(atom, Index)]
    if len(atoms) > _MOST_TERMS or len(others) > 1:
        return False
    return all(
        (is_division(atom) or _is_extreme(atom)) and all(map(_is_short_sum, _unclamped(atom).operands))
        for atom in others
    )


def _unclamped(atom: Expr) -> Expr:
    """Of `min(max(i, 0), N)`, the inner one."""
    inner = [each for each in atom.operands if not is_size(each)]
    return inner[0] if _is_extreme(atom) and len(inner) == 1 and _is_extreme(inner[0]) else atom


def _is_extreme(atom: Expr) -> bool:
    return isinstance(atom, Apply) and atom.op in ("min", "max")


def _is_short_sum(node: Expr) -> bool:
    atoms = [atom for atom, _ in linear(node).terms if not is_size(atom)]
    return len(atoms) < _MOST_TERMS and all(isinstance(atom, Index) for atom in atoms)


class Notation:
    """Writes and reads the texts of one problem, and collects their parameters."""

    def __init__(self) -> None:
        self.parameters: dict[Expr, str] = {}

    def text(self, node: Expr) -> str:
        form = linear(node)
        terms = [self.atom(atom) if k == 1 else f"{k} * {self.atom(atom)}" for atom, k in form.terms]
        return " + ".join([*terms, str(form.constant)] if form.constant or not terms else terms)

    def atom(self, atom: Expr) -> str:
        if isinstance(atom, Index):
            return atom.name
        if isinstance(atom, Apply) and is_division(atom):
            dividend, divisor = self.text(atom.arguments[0]), linear(atom.arguments[1]).constant
            quotient = f"floor({'-' * (divisor < 0)}({dividend}) / {abs(divisor)})"
            return quotient if atom.op == "div" else f"({dividend} + {-divisor} * {quotient})"
        if isinstance(atom, Apply) and not is_size(atom):
            return f"({atom.op}({', '.join(map(self.text, atom.arguments))}))"
        # A product of open sizes is not affine, so it is a parameter of its own.
        return self.parameters.setdefault(atom, f"n{len(self.parameters)}")

    def condition(self, node: Expr, outcome: bool = True) -> str:
        """Where a condition can have this outcome. One that depends on data can have either."""
        match node:
            case Const(value=value) if bool(value) != outcome:
                return "false"
            case Apply(op="not", arguments=(operand,)):
                return self.condition(operand, not outcome)
            case Apply(op="and" | "or" as op, arguments=arguments):
                joint = " and " if (op == "and") == outcome else " or "
                return f"({joint.join(self.condition(each, outcome) for each in arguments)})"
            case Apply(op=op, arguments=(left, right)) if op in RELATIONS and all(map(_is_expressible, (left, right))):
                return f"{self.text(left)} {RELATIONS[op if outcome else OPPOSITES[op]]} {self.text(right)}"
        return "true"

    @property
    def prefix(self) -> str:
        return f"[{', '.join(self.parameters.values())}] -> " if self.parameters else ""

    @property
    def context(self) -> isl.Set:
        ranges = (f"{least(size)} <= {name} <= {greatest(size)}" for size, name in self.parameters.items())
        return isl.Set.read_from_str(sets.context, f"{self.prefix}{{ : {sets.conjunction(ranges)} }}")

    def union_set(self, pieces: Iterable[str]) -> isl.UnionSet:
        text = "; ".join(pieces)
        return isl.UnionSet.read_from_str(sets.context, f"{self.prefix}{{ {text} }}").intersect_params(self.context)

    def union_map(self, pieces: Iterable[str]) -> isl.UnionMap:
        text = "; ".join(pieces)
        return isl.UnionMap.read_from_str(sets.context, f"{self.prefix}{{ {text} }}").intersect_params(self.context)

    def members(self, members: Iterable[Sequence[str]]) -> isl.MultiUnionPwAff:
        """A band's schedule. Each member gives `S[i] -> [(value)]` for every statement."""
        text = ", ".join(f"{{ {'; '.join(member)} }}" for member in members)
        return isl.MultiUnionPwAff.read_from_str(sets.context, f"{self.prefix}[{text}]")


def _is_expressible(node: Expr) -> bool:
    return node.dtype is DType.INT64 and all(
        is_affine(atom) or (_is_extreme(atom) and all(map(_is_expressible, atom.operands)))
        for atom, _ in linear(node).terms
    )
