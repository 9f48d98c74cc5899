"""A program as steps that each give a new tensor its final value, so that the backward pass can read any of them.

Only two kinds are left: an assignment to a whole tensor, and a reduction from the identity. The rest become those:

    Y(i) += A(i, k)               =>    Y_add(i) +=! A(i, k);  Y(i) = Y_1(i) + Y_add(i)
    Y(i, 0) = A(i)                =>    Y(i, j) = j == 0 ? A(i) : Y_1(i, j)
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.check.promotion import cast, is_narrow
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Apply, Expr, Index, Read, is_scattering
from polyevo.dsl.gradient.body import RESERVED, Body, Step, SymbolicTensor
from polyevo.dsl.gradient.substitution import compare, guarded, neutral, normalized, undecided, within
from polyevo.dsl.program import Comprehension, Extent, Program, Size, Variable
from polyevo.dsl.sized import Range, Reduction
from polyevo.dsl.sizes.bounding import Bounds, Ranges
from polyevo.dsl.sizes.formula import ZERO, Constant, Formula, formula
from polyevo.dsl.sizes.inference import infer_ranges, limited_divisions
from polyevo.dsl.sizes.linear import index


@dataclass(frozen=True)
class DefinedStep:
    step: Step
    statement: Comprehension  # that it comes from


class Forward:
    def __init__(self, program: Program) -> None:
        indices = [name for statement in program.statements for name in statement.index_positions]
        self._program = program
        self.body = Body(program.size_names, indices)
        self.definitions: list[DefinedStep] = []
        self.ranges: list[Ranges] = []  # of each statement, by the names that it gives its indices
        self.current: dict[str, SymbolicTensor] = {}  # the latest value of each of the program's tensors
        self.sizes: dict[str, Expr] = {
            name: Size(DType.INT64, self.body.global_name(name) if name in RESERVED else name)
            for name in program.size_names
        }
        self._shapes: dict[str, tuple[Formula, ...]] = {}
        self._variables = {variable.name: variable for variable in (*program.outputs, *program.temporaries)}
        self._versions = Counter[str]()
        self._last_statements = {statement.target: statement for statement in program.statements}
        self._renamed = {name: self.body.local_name(name, indices) for name in indices if name in RESERVED}
        for variable in sorted(program.parameters, key=lambda parameter: bool(parameter.rank)):
            self.current[variable.name] = self.body.tensor(variable.name, variable.dtype, self._declare(variable))
            if variable.is_constant:
                self.sizes[variable.name] = Constant(DType.INT64, self.current[variable.name].name)

    def run(self) -> None:
        for output in self._program.outputs:
            if output.dimensions is not None:
                self._declare(output)
        for statement in self._program.statements:
            self._add(statement)

    def _declare(self, variable: Variable) -> tuple[Formula, ...]:
        self._shapes[variable.name] = tuple(formula(self._own(each)) for each in variable.dimensions or ())
        return self._shapes[variable.name]

    def _own(self, root: Expr) -> Expr:
        """An expression of the program, in the names of the body."""

        def rename(node: Expr) -> Expr:
            match node:
                case Size(name=name):
                    return self.sizes[name]
                case Extent(tensor=tensor, axis=axis):
                    return self._shapes[tensor][axis].expr
                case Index(name=name):
                    return index(self._renamed.get(name, name))
                case Read(dtype, tensor, subscripts):
                    # A recurrence reads a tensor that has no value yet.
                    return Read(dtype, self.current[tensor].name if tensor in self.current else "", subscripts, NOWHERE)
            return node

        return normalized(root, rename)

    def _add(self, written: Comprehension) -> None:
        name, own = written.target, self._own
        renamed = {old: self._renamed.get(old, old) for old in written.index_positions}
        statement = replace(
            written,
            target="",  # which only the reads of a recurrence name
            subscripts=tuple(map(own, written.subscripts)),
            value=own(written.value),
            exists=tuple(map(own, written.exists)),
            ranges=tuple(Range(renamed[each.index], own(each.low), own(each.high)) for each in written.ranges),
            left_indices=tuple(renamed[each] for each in written.left_indices),
            reduction_indices=tuple(renamed[each] for each in written.reduction_indices),
            index_positions={renamed[each]: at for each, at in written.index_positions.items()},
        )
        shapes = {tensor.name: tensor.shape for tensor in self.body.tensors.values()}
        ranges = _ranges(statement, shapes | ({"": self._shapes[name]} if name in self._shapes else {}))
        if name not in self._shapes:
            ranges |= {each: Bounds(ZERO, ranges[each].high) for each in statement.left_indices}
            self._shapes[name] = tuple(ranges[each].high for each in statement.left_indices)
        self.ranges.append({old: ranges[new] for old, new in renamed.items() if new in ranges})
        old = None if statement.reset else self.current.get(name)
        folds = statement.reduction_indices or any(map(is_scattering, written.subscripts))
        add = self._add_reduction if folds else self._add_assignment
        self._versions[name] += 1
        version = name if self._last_statements[name] is written else f"{name}_{self._versions[name]}"
        steps = add(self.body.tensor(version, self._variables[name].dtype, self._shapes[name]), statement, ranges, old)
        self.definitions += [DefinedStep(step, written) for step in steps]
        self.current[name] = steps[-1].target

    def _add_assignment(
        self, target: SymbolicTensor, statement: Comprehension, ranges: Ranges, old: SymbolicTensor | None
    ) -> list[Step]:
        indices, reduction, value = self.body.indices_for(statement.subscripts), statement.reduction, statement.value
        conditions = []
        for name, subscript in zip(indices, statement.subscripts, strict=True):
            here = formula(index(name))
            conditions += within(here, ranges[name]) if name in ranges else [compare("eq", here, formula(subscript))]
        conditions = undecided(conditions, target.whole(indices))
        if not old:
            value = guarded(conditions, value, neutral(reduction, target.dtype))
        elif reduction == "add":
            value = _combined(reduction, old.read(map(index, indices)), guarded(conditions, value))
        else:
            before = old.read(map(index, indices))
            value = guarded(conditions, _combined(reduction, before, value), before)
        return [self.body.assign(target, indices, value)]

    def _add_reduction(
        self, target: SymbolicTensor, statement: Comprehension, ranges: Ranges, old: SymbolicTensor | None
    ) -> list[Step]:
        accumulates = is_narrow(target.dtype) and statement.reduction in ("add", "mul")
        wide = DType.INT32 if accumulates else target.dtype.computed
        is_final = not old and wide is target.dtype
        folded = target if is_final else self.body.tensor(f"{target.name}_{statement.reduction}", wide, target.shape)
        step = self.body.define(
            Step(folded, statement.subscripts, statement.reduction, cast(statement.value, wide), ranges)
        )
        if is_final:
            return [step]
        indices = self.body.indices_for(statement.subscripts)
        value = cast(folded.read(map(index, indices)), target.dtype.computed)
        value = _combined(statement.reduction, old.read(map(index, indices)), value) if old else value
        return [step, self.body.assign(target, indices, value)]


def _ranges(statement: Comprehension, shapes: Mapping[str, Sequence[Formula]]) -> dict[str, Bounds]:
    """Of the indices that it iterates. `Derivation.check` compares them with the inference at each call's sizes."""
    with limited_divisions(statement):
        solved = infer_ranges(statement, shapes).ranges
    iterated = [*statement.left_indices, *statement.reduction_indices]
    if unsolved := [name for name in iterated if name not in solved]:
        name = min(unsolved, key=lambda name: any(clause.index == name for clause in statement.ranges))
        raise ProgramError(
            f"the range of `{name}` cannot be inferred for all sizes at once, as a gradient needs",
            statement.index_positions[name],
            f"Add a clause: `where {name} in 0:...`.",
        )
    return {name: bounds for name, bounds in solved.items() if name in iterated}


def _combined(reduction: Reduction | None, old: Expr, value: Expr) -> Expr:
    if reduction is None:
        return value
    op = {"min": "and", "max": "or"}[reduction] if value.dtype is DType.BOOL else reduction
    wide = DType.INT32 if is_narrow(value.dtype) and op in ("add", "mul") else value.dtype
    return cast(Apply(wide, op, (cast(old, wide), cast(value, wide))), value.dtype)
