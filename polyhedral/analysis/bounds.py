"""Proves with isl that every affine subscript stays inside its tensor wherever it is evaluated."""

from dataclasses import replace
from functools import cached_property

import islpy as isl

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Apply, Const, Expr, Index, Read
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import formula, greatest, least
from polyevo.dsl.sizes.linear import index, is_affine, is_division, linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.notation import OPPOSITES, RELATIONS, Notation
from polyevo.polyhedral.analysis.recurrences import order_of
from polyevo.polyhedral.ir.guards import Guards, sizes_of
from polyevo.polyhedral.ir.nodes import indices_of, substitute


def prove_bounds(program: SizedProgram) -> None:
    """Raise a `ProgramError` with an offending index, unless the proof succeeds and each recurrence has an order."""
    with sets.compiling():
        for statement in program.statements:
            try:
                with sets.limited():
                    _Proof(program, statement).run()
                    if statement.is_recurrence:
                        order_of(program, statement)
            except isl.Error:
                raise ProgramError(
                    f"proving this statement's bounds takes more than {sets.MAX_OPERATIONS:,} operations of isl",
                    statement.position,
                    "Simplify its subscripts and conditions, or spread them over several statements.",
                ) from None


class _QuotientNotation(Notation):
    """Each quotient is a variable like the indices: on a few `floor`s isl can spend minutes, and count little of it."""

    def __init__(self) -> None:
        super().__init__()
        self.definitions: dict[str, str] = {}  # of the variables that were written, by name

    def atom(self, atom: Expr) -> str:
        if isinstance(atom, Index):
            return atom.name
        name = self.parameters.setdefault(atom, f"q{len(self.parameters)}")
        if isinstance(atom, Apply) and atom.op in ("min", "max"):
            self.definitions[name] = f"{name} = {atom.op}({', '.join(map(self.text, atom.arguments))})"
            return name
        if not isinstance(atom, Apply) or not is_division(atom):
            self.definitions[name] = f"{least(atom)} <= {name} <= {greatest(atom)}"
            return name
        divisor = linear(atom.arguments[1]).constant
        remainder = f"{self.text(atom.arguments[0])} + {-divisor} * {name}"
        self.definitions[name] = f"0 <= {remainder} < {divisor}" if divisor > 0 else f"{divisor} < {remainder} <= 0"
        return name if atom.op == "div" else f"({remainder})"


class _Proof:
    def __init__(self, program: SizedProgram, statement: Statement) -> None:
        self.program = program
        self.user_names = {f"i{position}": each.index for position, each in enumerate(statement.ranges)}
        renamed = {user_name: index(name) for name, user_name in self.user_names.items()}
        self.statement = replace(
            statement,
            subscripts=tuple(substitute(each, renamed) for each in statement.subscripts),
            value=substitute(statement.value, renamed),
            ranges=tuple(
                replace(each, index=name, low=substitute(each.low, renamed), high=substitute(each.high, renamed))
                for name, each in zip(self.user_names, statement.ranges, strict=True)
            ),
        )
        self.guards = Guards(program, self.statement, self.prove_read)
        self.notation = _QuotientNotation()
        self.possible: dict[tuple[Expr, bool], isl.Set] = {}

    def run(self) -> None:
        self.guards.rebuild(self.guards.target)
        self.guards.rebuild(self.statement.value)

    @cached_property
    def domain(self) -> isl.Set:
        domain = self.points("true")
        for each in self.statement.ranges:
            domain = domain.intersect(self.points(f"{{}} <= {each.index} < {{}}", each.low, each.high))
        return domain

    def points(self, constraint: str, *affine: Expr) -> isl.Set:
        """Where a constraint holds, with the expressions in its `{}`."""
        self.notation.definitions.clear()
        constraints = [constraint.format(*map(self.notation.text, affine)), *self.notation.definitions.values()]
        variables = ", ".join([*self.user_names, "subscript", "extent", *self.notation.definitions])
        return isl.Set.read_from_str(sets.context, f"[{variables}] -> {{ [] : {sets.conjunction(constraints)} }}")

    def prove_read(self, read: Read, guard: Expr) -> Expr:
        sizes = sizes_of(self.program.tensors[read.tensor])
        for dimension in self.guards.doubtful_dimensions(read):
            if is_affine(subscript := read.subscripts[dimension]):
                outside = "subscript = {} and extent = {} and (subscript < 0 or subscript >= extent)"
                offending = self.points(outside, subscript, formula(sizes[dimension])).intersect(self.domain)
                offending = offending.intersect(self.where_possible(guard, True))
                if not offending.is_empty():
                    raise self.refusal(read, dimension, offending)
        return read

    def where_possible(self, condition: Expr, outcome: bool) -> isl.Set:
        """The points at which a condition can have this outcome. One that depends on data can have either."""
        if (condition, outcome) not in self.possible:
            self.possible[condition, outcome] = self._where_possible(condition, outcome).coalesce()
        return self.possible[condition, outcome]

    def _where_possible(self, condition: Expr, outcome: bool) -> isl.Set:
        possible = self.where_possible
        match condition:
            case Const(value=value) if bool(value) != outcome:
                return self.points("false")
            case Apply(op="not", arguments=(operand,)):
                return possible(operand, not outcome)
            case Apply(op="and" | "or" as op, arguments=(left, right)):
                first, second = possible(left, outcome), possible(right, outcome)
                return first.intersect(second) if (op == "and") == outcome else first.union(second)
            case Apply(op="select", arguments=(test, then, otherwise)):
                chosen = possible(test, True).intersect(possible(then, outcome))
                return chosen.union(possible(test, False).intersect(possible(otherwise, outcome)))
            case Apply(op=op, arguments=(left, right)) if op in RELATIONS and is_affine(left) and is_affine(right):
                relation = RELATIONS[op if outcome else OPPOSITES[op]]
                return self.points(f"{{}} {relation} {{}}", left, right)
        return self.points("true")

    def refusal(self, read: Read, dimension: int, offending: isl.Set) -> ProgramError:
        subscript = read.subscripts[dimension]
        *indices, value, extent = _first_point(offending, len(self.user_names) + 2)
        pairs = zip(self.user_names.items(), indices, strict=True)
        where = ", ".join(f"{user_name} = {at}" for (name, user_name), at in pairs if name in indices_of(subscript))
        return ProgramError(
            f"subscript {dimension + 1} of {read.tensor} is {value}{f' at {where}' if where else ''}, "
            f"but that dimension has {extent} elements",
            read.position,
            "Narrow the range with `where i in low:high`, or guard the read: `condition ? A(...) : 0`.",
        )


def _first_point(points: isl.Set, count: int) -> list[int]:
    """The leading variables of the lexicographically first point."""
    points = points.move_dims(isl.dim_type.set, 0, isl.dim_type.param, 0, points.dim(isl.dim_type.param))
    coordinates = []
    for position in range(count):
        least = points.dim_min_val(position)
        points = points.fix_val(isl.dim_type.set, position, least)
        coordinates.append(least.to_python())
    return coordinates
