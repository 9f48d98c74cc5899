"""The outputs of a call that is a statement, and how they reach its targets.

Only an output can be declared. A temporary gets a declared type and shape from a statement that fills it.
"""

from dataclasses import dataclass, field, replace
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.calls.arguments import Translation
from polyevo.dsl.check.promotion import is_narrow
from polyevo.dsl.display import syntax_of
from polyevo.dsl.expr import Apply, Const, walk
from polyevo.dsl.program import Program, Variable
from polyevo.dsl.sized import identity
from polyevo.dsl.syntax import printer, tree
from polyevo.dsl.syntax.editing import nodes_in
from polyevo.dsl.syntax.tree import Node


@dataclass
class CallResults:
    statement: tree.Assignment
    translation: Translation
    declarations: list[tree.Declaration] = field(default_factory=list)  # for outputs of the caller's that had none
    _filled: set[str] = field(default_factory=set)
    _copies: list[tree.Assignment] = field(default_factory=list)

    def statements(self) -> list[tree.Assignment]:
        """All that replace the call."""
        translation, program = self.translation, self.translation.bound.program
        for declaration, target in zip(translation.bound.portable.outputs, self.statement.targets, strict=True):
            self._route(declaration, target)
        body: list[tree.Assignment] = []
        start = 0  # of the outermost block that the statement is in, or else of the statement
        for checked, new in zip(program.statements, translation.statements(), strict=True):
            if not new.blocks or not body or body[-1].blocks[:1] != new.blocks[:1]:
                start = len(body)
            if checked.target in self._filled:
                self._filled.remove(checked.target)
                output = translation.bound.variables[checked.target]
                if checked.is_recurrence:
                    new = self._over_all(new, output)
                else:
                    body.insert(start, self._fill(new, output))
            body.append(new)
        for at in {0, next((at for at, each in enumerate(body) if not each.blocks), 0)}:  # a block may never run
            body[at] = replace(body[at], matches=(*translation.matches, *body[at].matches))
        blocks = self.statement.blocks
        return [replace(each, blocks=blocks + each.blocks) for each in (*translation.prologue, *body, *self._copies)]

    def _route(self, declaration: tree.Declaration, target: str) -> None:
        translation, at, scope = self.translation, self.statement.position, self.translation.scope
        name, output = declaration.name, translation.bound.variables[declaration.name]
        declared = scope.declared.get(target)
        if declared and (declared.dtype, declared.rank) != (output.dtype, output.rank):
            raise ProgramError(
                f"`{target}` is declared as {declared.dtype} of rank {declared.rank}, but `{translation.call.name}` "
                f"gives {output.dtype} of rank {output.rank}",
                at,
                "Correct the declaration, or take the result in a temporary and convert that.",
            )
        if declaration.dtype and target in scope.outputs and not self.statement.blocks:
            if declared:
                translation.matches += translation.matching(target, declaration, at)
            elif self._fits_a_signature(shape := translation.shapes[name]):
                declared = output
                self.declarations.append(tree.Declaration(at, target, output.dtype, shape))
            if declared:
                translation.names[name] = target
                return
        if declaration.dtype:
            self._filled.add(name)
        own = [each for each in translation.bound.program.statements if each.target == name]
        reductions = scope.assigned[target].union(each.reduction for each in own) - {None}
        rounds = output.dtype is not output.dtype.computed and reductions and (declared or target not in scope.outputs)
        wraps = is_narrow(output.dtype) and reductions & {"add", "mul"}
        if rounds or wraps or output.quotient or (declaration.dtype and _may_floor(translation.bound.program, output)):
            translation.casts[name] = output.dtype
        is_cut = bool(declaration.dtype and own[0].is_recurrence and own[0].exists)  # and so perhaps too short
        if not (declared or is_cut or name in translation.casts):
            translation.names[name] = target
            return
        translation.names[name] = held = translation.fresh.take(name)
        matches = list(translation.matching(held, declaration, at)) if is_cut else []
        for axis in range(output.rank if declared else 0):
            actual, wanted = translation.extent(target, axis), translation.extent(held, axis)
            subject, origin = f"dimension {axis} of `{target}`", f"`{name}` of `{translation.call.name}`"
            matches.append(tree.SizeMatch(at, actual, wanted, subject, origin))
        indices = self._indices(output.rank)
        value = _cast(tree.Invocation(at, indices, 0, held), output.dtype)
        self._copies.append(tree.Assignment(at, target, indices, None, False, value, matches=tuple(matches)))

    def _fits_a_signature(self, shape: tuple[Node, ...]) -> bool:
        assigned = self.translation.scope.assigned
        return not any(isinstance(node, tree.ExtentOf) and node.tensor in assigned for node in nodes_in(*shape))

    def _indices(self, rank: int) -> tuple[tree.Name, ...]:
        at = self.statement.position
        return tuple(tree.Name(at, (), 0, self.translation.fresh.local(f"i{axis}")) for axis in range(rank))

    def _fill(self, first: tree.Assignment, output: Variable) -> tree.Assignment:
        at, indices = first.position, self._indices(output.rank)
        start = _number(identity(first.reduction, output.dtype) if first.reduction else 0, at)
        shape = self.translation.shapes[output.name]
        ranges = (tree.Interval(at, i.name, _number(0, at), extent) for i, extent in zip(indices, shape, strict=True))
        return tree.Assignment(at, first.target, indices, None, False, _cast(start, output.dtype), tuple(ranges))

    def _over_all(self, recurrence: tree.Assignment, output: Variable) -> tree.Assignment:
        """A recurrence must be its target's first statement, so it writes the zeros around its own elements too."""
        at, zero = recurrence.position, _number(0, recurrence.position)
        given = {clause.name: clause for clause in recurrence.clauses if isinstance(clause, tree.Interval)}
        lent = nodes_in(*(clause.value for clause in recurrence.clauses if isinstance(clause, tree.Exists)))
        inferred = {node.name for node in lent if isinstance(node, tree.Name)} - given.keys()
        checked = next(each for each in self.translation.bound.program.statements if each.target == output.name)
        free = {self.translation.names[index] for index in checked.left_indices}
        indices, tests, ranges = [], [], {}
        for subscript, extent in zip(recurrence.subscripts, self.translation.shapes[output.name], strict=True):
            if isinstance(subscript, tree.Name) and subscript.name in free:
                free.remove((index := subscript).name)
            else:
                index = tree.Name(at, (), 0, self.translation.fresh.take("i"))
                tests.append(_operation("==", index, subscript))
            if clause := given.get(index.name):
                for symbol, bound, end in ((">=", clause.low, zero), ("<", clause.high, extent)):
                    if printer.expression_text(bound) != printer.expression_text(end):
                        tests.append(_operation(symbol, index, bound))
            if index.name not in inferred:
                ranges[index.name] = tree.Interval(at, index.name, zero, extent)
            indices.append(index)
        value = _cast(recurrence.value, output.dtype)
        if tests:
            is_written = reduce(lambda first, second: _operation("&&", first, second), tests)
            value = _operation("?", is_written, value, _cast(zero, output.dtype))
        kept = (c for c in recurrence.clauses if not (isinstance(c, tree.Interval) and c.name in ranges))
        return replace(recurrence, subscripts=tuple(indices), value=value, clauses=(*kept, *ranges.values()))


def _may_floor(program: Program, output: Variable) -> bool:
    """Whether a declared output might hold an integer quotient, of which the checker keeps no note."""
    nodes = walk(*(statement.value for statement in program.statements))
    return output.dtype.is_integer and any(isinstance(n, Apply) and n.op == "div" and n.dtype.is_integer for n in nodes)


def _number(value: int | float, at: Position) -> Node:
    return replace(syntax_of(Const(DType.INT64, value), ()), position=at)


def _cast(node: Node, dtype: DType) -> Node:
    return tree.Conversion(node.position, (node,), 0, dtype)


def _operation(symbol: str, *operands: Node) -> Node:
    return tree.Operation(operands[0].position, operands, 0, symbol)
