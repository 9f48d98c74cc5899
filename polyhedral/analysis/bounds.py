"""Proves with isl that every affine subscript stays inside its tensor wherever it is evaluated."""

from dataclasses import replace
from functools import partial

import islpy as isl

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Apply, Const, Expr, Index, Read, walk
from polyevo.dsl.sized import Range, SizedProgram, Statement
from polyevo.dsl.sizes.extents import formula, greatest, least
from polyevo.dsl.sizes.linear import index, is_affine, is_division, linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.notation import OPPOSITES, RELATIONS, Notation
from polyevo.polyhedral.analysis.own_reads import prove_unwritten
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
                    elif statement.blocks:
                        prove_unwritten(program, statement)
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
        self.guards = Guards(program, self.statement, partial(self.prove_read, self.statement.ranges))
        self.notation = _QuotientNotation()
        self.domains: dict[tuple[Range, ...], isl.Set] = {}
        self.possible: dict[tuple[Expr, bool], isl.Set] = {}

    def run(self) -> None:
        for each in self.statement.ranges:
            if each.index in self.guards.data:  # its bounds are read even where another range turns out empty
                bounds = Guards(self.program, self.statement, partial(self.prove_read, self.ranges_named_by(each)))
                bounds.rebuild(each.low)
                bounds.rebuild(each.high)
        self.guards.rebuild(self.guards.target)
        self.guards.rebuild(self.statement.value)

    def ranges_named_by(self, inner: Range) -> tuple[Range, ...]:
        names = indices_of(inner.low) | indices_of(inner.high)
        for each in reversed(self.statement.ranges):
            if each.index in names:
                names |= indices_of(each.low) | indices_of(each.high)
        return tuple(each for each in self.statement.ranges if each.index in names)

    def domain(self, ranges: tuple[Range, ...]) -> isl.Set:
        if ranges not in self.domains:
            domain = self.points("true")
            for premise in self.program.premises:
                domain = domain.intersect(self.points("{} >= 0", premise))
            for block in self.statement.blocks:
                domain = domain.intersect(self.points("{} <= {} < {}", block.low, block.step, block.high))
            for each in ranges:
                if each.index not in self.guards.data:
                    domain = domain.intersect(self.points(f"{{}} <= {each.index} < {{}}", each.low, each.high))
            self.domains[ranges] = domain
        return self.domains[ranges]

    def points(self, constraint: str, *affine: Expr) -> isl.Set:
        """Where a constraint holds, with the expressions in its `{}`."""
        self.notation.definitions.clear()
        constraints = [constraint.format(*map(self.notation.text, affine)), *self.notation.definitions.values()]
        variables = ", ".join([*self.user_names, "subscript", "extent", *self.notation.definitions])
        return isl.Set.read_from_str(sets.context, f"[{variables}] -> {{ [] : {sets.conjunction(constraints)} }}")

    def prove_read(self, ranges: tuple[Range, ...], read: Read, guard: Expr) -> Expr:
        sizes = sizes_of(self.program.tensors[read.tensor])
        for dimension in self.guards.doubtful_dimensions(read):
            if self.guards.is_provable(subscript := read.subscripts[dimension]):
                outside = "subscript = {} and extent = {} and (subscript < 0 or subscript >= extent)"
                offending = self.points(outside, subscript, formula(sizes[dimension])).intersect(self.domain(ranges))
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
        point = _first_point(offending)
        value, extent = point["subscript"], point["extent"]
        steps = ((b.name, self.notation.parameters[b.step]) for b in self.statement.blocks if b.step in walk(subscript))
        indices = ((user_name, name) for name, user_name in self.user_names.items() if name in indices_of(subscript))
        where = ", ".join(f"{user_name} = {point[name]}" for user_name, name in (*steps, *indices))
        return ProgramError(
            f"subscript {dimension + 1} of {read.tensor} is {value}{f' at {where}' if where else ''}, "
            f"but that dimension has {extent} elements",
            read.position,
            "Narrow the range with `where i in low:high`, or guard the read: `condition ? A(...) : 0`.",
        )


def _first_point(points: isl.Set) -> dict[str, int]:
    """The variables of the lexicographically first point. One that has no least value counts as 0."""
    names = points.get_var_names(isl.dim_type.param)
    points = points.move_dims(isl.dim_type.set, 0, isl.dim_type.param, 0, len(names))
    coordinates = {}
    for position, name in enumerate(names):
        least = points.dim_min_val(position)
        if least.is_int():
            points = points.fix_val(isl.dim_type.set, position, least)
        coordinates[name] = least.to_python() if least.is_int() else 0
    return coordinates
