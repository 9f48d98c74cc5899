"""A program as nests that each give a new tensor its final value, so that the backward pass can read any of them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Expr, Index, Read, rewrite
from polyevo.dsl.gradient.body import RESERVED, Body, SymbolicLoop, SymbolicNest, SymbolicTensor
from polyevo.dsl.gradient.forward.definitions import DefinedBlock, DefinedNest, Defining
from polyevo.dsl.gradient.forward.snapshots import add_snapshots
from polyevo.dsl.gradient.forward.versions import new_version
from polyevo.dsl.gradient.forward.writes import write_cell
from polyevo.dsl.gradient.ranges import bound, has_step
from polyevo.dsl.gradient.substitution import neutral, normalized
from polyevo.dsl.program import Comprehension, Extent, ForBlock, Program, Size, StepName, Variable
from polyevo.dsl.sized import Range
from polyevo.dsl.sizes.bounding import Bounds, Ranges
from polyevo.dsl.sizes.formula import ZERO, Constant, Formula, contenders, maximum
from polyevo.dsl.sizes.inference import infer_ranges, limited_divisions
from polyevo.dsl.sizes.linear import index


class Forward:
    def __init__(self, program: Program) -> None:
        indices = [name for statement in program.statements for name in statement.index_positions]
        self._program = program
        self.body = Body(program.size_names, indices)
        self.definitions: list[Defining] = []
        self.ranges: list[Ranges] = []  # of each statement, by the names that it gives its indices
        self.presumes = False  # whether inference at a call's sizes may give other ranges, or refuse
        self.current: dict[str, SymbolicTensor] = {}  # the latest value of each of the program's tensors
        self.sizes: dict[str, Expr] = {
            name: Size(DType.INT64, self.body.global_name(name) if name in RESERVED else name)
            for name in program.size_names
        }
        self.steps: dict[int, StepName] = {}  # by the number of the program's block
        self._cells: set[str] = set()  # of the open blocks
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
        self.definitions = self._added(self._program.statements)
        self._emit(self.definitions)

    def _emit(self, definitions: Sequence[Defining]) -> None:
        for each in definitions:
            if isinstance(each, DefinedBlock):
                with self.body.looping(each.loop):
                    self._emit(each.definitions)
            elif isinstance(each, DefinedNest):
                self.body.define(each.nest)
            else:
                self.body.nests.append(each.nest)

    def _declare(self, variable: Variable) -> tuple[Formula, ...]:
        self._shapes[variable.name] = tuple(bound(self._own(each)) for each in variable.dimensions or ())
        return self._shapes[variable.name]

    def _own(self, root: Expr, target: str = "") -> Expr:
        """An expression of the program, in the names of the body. The target gets none, since it may have none yet."""

        def rename(node: Expr) -> Expr:
            match node:
                case Size(name=name):
                    return self.sizes[name]
                case Extent(tensor=tensor, axis=axis):
                    return self._shapes[tensor][axis].expr
                case StepName(number=number):
                    return self.steps[number]
                case Index(name=name):
                    return index(self._renamed.get(name, name))
                case Read(dtype, tensor, subscripts):
                    return Read(dtype, "" if tensor == target else self.current[tensor].name, subscripts, NOWHERE)
            return node

        return normalized(root, rename)

    def _added(self, statements: Sequence[Comprehension]) -> list[Defining]:
        """They are those of the innermost open block."""
        depth, definitions = len(self.body.loops), list[Defining]()
        for loops, group in groupby(statements, lambda statement: statement.blocks[depth : depth + 1]):
            if loops:
                definitions += list(self._block(loops[0], list(group)))
            else:
                for statement in group:
                    definitions += self._statement(statement, definitions)
        return definitions

    def _block(self, loop: ForBlock, statements: Sequence[Comprehension]) -> Iterator[Defining]:
        bounds = Bounds(bound(self._own(loop.low)), bound(self._own(loop.high)))
        self.steps[loop.number] = self.body.step(loop.step)
        block, cells = DefinedBlock(SymbolicLoop(self.steps[loop.number], bounds, loop.position), []), set[str]()
        for statement in statements:
            name = statement.target
            if name in self._shapes and name not in self._cells | cells:
                old, indices = self.current.get(name), self.body.indices_for(statement.subscripts)
                cell = self.current[name] = self._version(name, statements)
                start = old.read(map(index, indices)) if old else neutral(statement.reduction, cell.dtype)
                yield DefinedNest(cell.assigned(indices, start), statement)
                block.cells.append(cell)
                cells.add(name)
        self._cells |= cells
        with self.body.inside(block.loop):
            block.definitions.extend(self._added(statements))
        self._cells -= cells
        for name in loop.temporaries:
            del self.current[name], self._shapes[name]
        add_snapshots(block, self.body)
        yield block

    def _version(self, name: str, writers: Sequence[Comprehension]) -> SymbolicTensor:
        self._versions[name] += 1
        is_last = any(each is self._last_statements[name] for each in writers)
        version = name if is_last else f"{name}_{self._versions[name]}"
        return self.body.tensor(version, self._variables[name].dtype, self._shapes[name])

    def _statement(self, written: Comprehension, earlier: Sequence[Defining]) -> Sequence[Defining]:
        name, own = written.target, partial(self._own, target=written.target)
        renamed = {old: self._renamed.get(old, old) for old in written.index_positions}
        statement = replace(
            written,
            target="",
            subscripts=tuple(map(own, written.subscripts)),
            value=own(written.value),
            exists=tuple(map(own, written.exists)),
            ranges=tuple(Range(renamed[each.index], own(each.low), own(each.high)) for each in written.ranges),
            left_indices=tuple(renamed[each] for each in written.left_indices),
            reduction_indices=tuple(renamed[each] for each in written.reduction_indices),
            index_positions={renamed[each]: at for each, at in written.index_positions.items()},
        )
        shapes = {tensor.name: tensor.shape for tensor in self.body.tensors.values()}
        ranges, is_sure = _ranges(statement, shapes | ({"": self._shapes[name]} if name in self._shapes else {}))
        self.presumes |= not is_sure or bool(written.agreements)
        for each in filter(lambda each: has_step(ranges[each].low), statement.left_indices):
            lows = contenders("max", [ranges[each].low], self.body.is_nonnegative)  # inference has cut it at 0
            ranges[each] = Bounds(maximum(lows), ranges[each].high)
        if name not in self._shapes:
            ranges |= {each: Bounds(ZERO, ranges[each].high) for each in statement.left_indices}
            self._shapes[name] = tuple(self._extent(ranges[each].high, written) for each in statement.left_indices)
        self.ranges.append({old: ranges[new] for old, new in renamed.items() if new in ranges})
        target = self.current[name] if name in self._cells else self._version(name, [written])

        def named(node: Expr) -> Expr:
            is_own = isinstance(node, Read) and not node.tensor
            return Read(node.dtype, self.current.get(name, target).name, node.operands, NOWHERE) if is_own else node

        nest = SymbolicNest(target, statement.subscripts, statement.reduction, statement.value, ranges, statement.reset)
        nest = nest.changed(lambda root: rewrite(root, named))
        if name in self._cells:
            local = {each.nest.target.name for each in earlier if isinstance(each, DefinedNest)}
            return write_cell(nest, written, local, self.body)
        old, self.current[name] = None if statement.reset else self.current.get(name), target
        return [DefinedNest(each, written) for each in new_version(nest, old, self.body)]

    def _extent(self, high: Formula, written: Comprehension) -> Formula:
        """A formula may name a step that makes no difference at the call's sizes, as `min(N, M - t)` does."""
        return self.body.greatest(high, written.position) if has_step(high) else high


def _ranges(statement: Comprehension, shapes: Mapping[str, Sequence[Formula]]) -> tuple[dict[str, Bounds], bool]:
    """Of the indices that it iterates, and whether they surely hold. If not, `Derivation.check` tests each call."""
    with limited_divisions(statement):
        solution = infer_ranges(statement, shapes)
    solved = solution.ranges
    iterated = [*statement.left_indices, *statement.reduction_indices]
    if unsolved := [name for name in iterated if name not in solved]:
        name = min(unsolved, key=lambda name: any(clause.index == name for clause in statement.ranges))
        raise ProgramError(
            f"the range of `{name}` cannot be inferred for all sizes at once, as a gradient needs",
            statement.index_positions[name],
            f"Add a clause: `where {name} in 0:...`.",
        )
    inferred = solved.keys() - {clause.index for clause in statement.ranges}
    is_sure = all(
        isinstance(atom := access.form.expr, Index)
        and not access.is_guarded
        and solved[atom.name] == Bounds(ZERO, access.extent)
        for access in solution.accesses
        if access.indices & inferred
    )
    return {name: bounds for name, bounds in solved.items() if name in iterated}, is_sure
