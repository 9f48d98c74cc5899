"""What rewrites of a sized program have in common: new tensors, and a second try where a rewrite proves unsound."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, count

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Apply, Expr, Read, Step, rewrite, walk
from polyevo.dsl.sized import Block, Range, Reduction, SizedProgram, Statement, Tensor, bounds_of, data_indices
from polyevo.dsl.sizes.extents import Size, formula, greatest, typical
from polyevo.dsl.sizes.linear import expression, index, integer, is_affine, linear
from polyevo.polyhedral.analysis.bounds import prove_bounds
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import cast, compared, constant, indices_of, negation
from polyevo.polyhedral.ir.regions import Retry, StepExtent


def reads_of(statement: Statement) -> list[Read]:
    nodes = walk(statement.value, *statement.subscripts, *bounds_of(statement.ranges))
    return [node for node in nodes if isinstance(node, Read)]


def accesses_of(statement: Statement) -> list[tuple[str, tuple[Expr, ...]]]:
    """The target's comes first."""
    return [(statement.target, statement.subscripts), *((each.tensor, each.subscripts) for each in reads_of(statement))]


def place_of(subscripts: tuple[Expr, ...], name: str) -> int | None:
    """The one dimension that an index subscripts, if it stands alone there."""
    found = [d for d, each in enumerate(subscripts) if name in indices_of(each)]
    return found[0] if len(found) == 1 and subscripts[found[0]] is index(name) else None


def has_gathers(*roots: Expr) -> bool:
    """Whether a read has a subscript that only the running kernel can check."""
    return not all(is_affine(each) for node in walk(*roots) if isinstance(node, Read) for each in node.subscripts)


def without_positions(root: Expr) -> Expr:
    """Equal reads become one object."""
    return rewrite(root, lambda n: Read(n.dtype, n.tensor, n.subscripts, NOWHERE) if isinstance(n, Read) else n)


def whole(tensor: Tensor) -> tuple[tuple[Expr, ...], tuple[Range, ...]]:
    """Subscripts and ranges that go through all of it."""
    ranges = tuple(Range(f"d{d}", integer(0), formula(size)) for d, size in enumerate(sizes_of(tensor)))
    return tuple(index(each.index) for each in ranges), ranges


def resized(tensor: Tensor, sizes: Sequence[Size]) -> Tensor:
    return replace(tensor, shape=tuple(map(greatest, sizes)), formulas=tuple(map(formula, sizes)))


def exceeds(value: Expr, limit: float = math.inf) -> Expr:
    """Whether a float is NaN, or not less than the limit in magnitude."""
    value = cast(value.dtype.computed, value)
    return negation(compared("lt", Apply(value.dtype, "fabs", (value,)), constant(value.dtype, limit)))


def unused_index(program: SizedProgram, stem: str) -> str:
    taken = {*program.tensors, *(name for name, _ in program.open_sizes)}
    taken |= {each.index for statement in program.statements for each in statement.ranges}
    return next(name for name in chain([stem], (f"{stem}{number}" for number in count(2))) if name not in taken)


class Editor:
    """Gathers a variant's tensors. A new statement is made `like` a written one, whose position and blocks it has."""

    def __init__(self, program: SizedProgram) -> None:
        self.program = program
        self.tensors = dict(program.tensors)
        steps = [block.step.number for statement in program.statements for block in statement.blocks]
        self.numbers = count(max([len(program.open_sizes) - 1, *steps]) + 1)  # for new steps

    def tensor(self, stem: str, dtype: DType, sizes: Sequence[Size]) -> Tensor:
        names = chain([stem], (f"{stem}{number}" for number in count(2)))
        name = next(each for each in names if each not in self.tensors)
        self.tensors[name] = resized(Tensor(name, dtype, (), tuple(range(len(sizes)))), sizes)
        return self.tensors[name]

    def read(self, like: Statement, tensor: Tensor, subscripts: Iterable[Expr]) -> Expr:
        """In the type in which it is computed."""
        return cast(tensor.dtype.computed, Read(tensor.dtype, tensor.name, tuple(subscripts), like.position))

    def statement(
        self,
        like: Statement,
        target: Tensor,
        subscripts: Iterable[Expr],
        value: Expr,
        ranges: Iterable[Range],
        reduction: Reduction | None = None,
        *,
        reset: bool = True,
    ) -> Statement:
        value, resets = cast(target.dtype.computed, value), bool(reduction) and reset
        return Statement(
            target.name, tuple(subscripts), reduction, resets, value, tuple(ranges), like.position, blocks=like.blocks
        )

    def stays_inside(self, *statements: Statement) -> bool:
        """Whether their affine subscripts do. A read that has left its guard, or an empty range, may not."""
        try:
            prove_bounds(replace(self.program, tensors=self.tensors, statements=statements))
        except ProgramError:
            return False
        return True

    def flag(self, like: Statement) -> tuple[Tensor, Statement]:
        """A flag that says that a rewrite is unsound on these inputs, and the statement that lowers it."""
        flag = self.tensor("Unsound", DType.INT32, ())
        return flag, self.statement(like, flag, (), constant(DType.INT32, 0), ())

    def raising(self, like: Statement, flag: Tensor, condition: Expr, ranges: Iterable[Range]) -> Statement:
        """Raises the flag if the condition holds anywhere. Of the ranges, it keeps those that it needs."""
        names, kept = indices_of(condition), list[Range]()
        for each in reversed(list(ranges)):
            if each.index in names:
                kept.insert(0, each)
                names |= indices_of(each.low) | indices_of(each.high)
        return self.statement(like, flag, (), cast(DType.INT32, condition), kept, "max", reset=False)

    def raising_unless_finite(self, like: Statement, flag: Tensor, tensor: Tensor) -> Statement:
        element, ranges = whole(tensor)
        return self.raising(like, flag, exceeds(self.read(like, tensor, element)), ranges)

    def retry(self, like: Statement, flag: Tensor, *, first: int) -> Retry:
        """With `first` 0, the block runs once and then again if the flag is up. With 1, it runs only then."""
        step = Step(DType.INT64, next(self.numbers), first, 1, first)
        return Retry(step, integer(first), integer(2), (), like.position, "attempt", flag.name)

    def extent(self, like: Statement, length: Expr, ceiling: Size) -> tuple[StepExtent, Block]:
        """A length that varies with a step, and the block of one step within which it is known."""
        extent = StepExtent(DType.INT64, next(self.numbers), 1, greatest(ceiling), typical(length), ceiling)
        return extent, Block(extent, length, expression(linear(length) + 1), (), like.position, "length")

    def otherwise(self, flag: Tensor, written: Sequence[Statement], temporaries: Iterable[str] = ()) -> list[Statement]:
        """Neighbouring statements, to run only if the flag is up. Each must overwrite what the rewrite has stored."""
        block = replace(self.retry(written[0], flag, first=1), temporaries=tuple(temporaries))
        return [replace(each, blocks=(*each.blocks, block)) for each in written]

    def finished(self, statements: Iterable[Statement]) -> SizedProgram:
        """Without the statements that nothing needs any more. One that checks a subscript is needed for that."""
        needed, kept = set(self.program.outputs), list[Statement]()
        for statement in reversed(list(statements)):
            reads = reads_of(statement)
            subscripts = (*statement.subscripts, *(each for read in reads for each in read.subscripts))
            is_plain = not statement.blocks and all(map(is_affine, subscripts)) and not data_indices(statement.ranges)
            if statement.target in needed or not is_plain:
                kept.append(statement)
                needed |= {statement.target, *(each.tensor for each in reads)}
                needed |= {block.flag for block in statement.blocks if isinstance(block, Retry)}
        return replace(self.program, tensors=self.tensors, statements=tuple(reversed(kept)))
