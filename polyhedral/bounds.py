"""Proves with isl that every affine subscript stays inside its tensor wherever it is evaluated."""

from dataclasses import replace

import islpy as isl

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Apply, Const, Expr, Read
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.polyhedral import sets
from polyevo.polyhedral.guards import Guards
from polyevo.polyhedral.linear import index, is_affine
from polyevo.polyhedral.nodes import indices_of, substitute

_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=", "ne": "!="}
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


def prove_bounds(program: SizedProgram) -> None:
    """Raise a `ProgramError`, which gives an offending index, unless the proof succeeds."""
    with sets.compiling():
        for statement in program.statements:
            try:
                with sets.limited():
                    _Proof(program, statement).run()
            except isl.Error:
                raise ProgramError(
                    f"proving this statement's bounds takes more than {sets.MAX_OPERATIONS:,} operations of isl",
                    statement.position,
                    "Simplify its subscripts and conditions, or spread them over several statements.",
                ) from None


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
        self.domain = sets.conjunction(sets.range_text(r.index, r.low, r.high) for r in self.statement.ranges)
        self.possible: dict[tuple[Expr, bool], isl.Set] = {}

    def run(self) -> None:
        self.guards.rebuild(self.guards.target)
        self.guards.rebuild(self.statement.value)

    def points(self, constraint: str) -> isl.Set:
        return isl.Set.read_from_str(sets.context, f"{{ [{', '.join(self.user_names)}] : {constraint} }}")

    def prove_read(self, read: Read, guard: Expr) -> Expr:
        shape = self.program.tensors[read.tensor].shape
        for dimension in self.guards.doubtful_dimensions(read):
            if is_affine(read.subscripts[dimension]):
                subscript = sets.affine_text(read.subscripts[dimension])
                outside = self.points(f"{self.domain} and ({subscript} < 0 or {subscript} >= {shape[dimension]})")
                offending = outside.intersect(self.where_possible(guard, True))
                if not offending.is_empty():
                    raise self.refusal(read, dimension, offending.lexmin().sample_point())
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
            case Apply(op=op, arguments=(left, right)) if op in _RELATIONS and is_affine(left) and is_affine(right):
                relation = _RELATIONS[op if outcome else _OPPOSITES[op]]
                return self.points(f"{sets.affine_text(left)} {relation} {sets.affine_text(right)}")
        return self.points("true")

    def refusal(self, read: Read, dimension: int, point: isl.Point) -> ProgramError:
        subscript, extent = read.subscripts[dimension], self.program.tensors[read.tensor].shape[dimension]
        at = {name: point.get_coordinate_val(isl.dim_type.set, k).to_python() for k, name in enumerate(self.user_names)}
        function = f"{{ [{', '.join(at)}] -> [({sets.affine_text(subscript)})] }}"
        value = isl.PwAff.read_from_str(sets.context, function).eval(point).to_python()
        where = ", ".join(f"{self.user_names[name]} = {at[name]}" for name in at if name in indices_of(subscript))
        return ProgramError(
            f"subscript {dimension + 1} of {read.tensor} is {value}{f' at {where}' if where else ''}, "
            f"but that dimension has {extent} elements",
            read.position,
            "Narrow the range with `where i in low:high`, or guard the read: `condition ? A(...) : 0`.",
        )
