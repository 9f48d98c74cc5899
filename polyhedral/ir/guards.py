"""Finds, for each read that may leave its tensor, the condition under which it is really evaluated."""

from collections.abc import Callable
from dataclasses import replace

from polyevo._core.errors import ProgramError
from polyevo.dsl import sized
from polyevo.dsl.expr import Apply, Expr, Read, walk
from polyevo.dsl.sized import Block, SizedProgram, Statement, Tensor
from polyevo.dsl.sizes.extents import Size, formula, size_of
from polyevo.dsl.sizes.linear import Intervals, expression, index, integer, is_affine, is_size, linear
from polyevo.polyhedral.ir.nodes import TRUE, both, indices_of, negation, substitute

MAX_GUARDED_COPIES = 20_000  # a shared value is visited once for each condition that it stands under

Visit = Callable[[Read, Expr], Expr]


def sizes_of(tensor: Tensor) -> tuple[Size, ...]:
    return tensor.shape if tensor.formulas is None else tuple(map(size_of, tensor.formulas))


def data_indices(statement: Statement) -> frozenset[str]:
    """Those whose bounds are data, so that nothing is proved of their subscripts."""
    return frozenset(sized.data_indices(statement.ranges))


class _StepIntervals(Intervals):
    """Knows a step's ends as it knows an index's, so that `t in 0:T` is inside a dimension of `T`."""

    def __init__(self, blocks: tuple[Block, ...]) -> None:
        super().__init__({})
        self._ends |= {block.step: (linear(block.low), linear(block.high) - 1) for block in blocks}


def intervals_of(statement: Statement) -> Intervals:
    intervals = _StepIntervals(statement.blocks)
    for each in statement.ranges:
        intervals.bind(each.index, each.low, each.high)
    return intervals


def positional(statement: Statement) -> Statement | None:
    """The statement with its indices named i0, i1, ..., and each range of one length starting at 0.

    An index with a single value is replaced by that value. An empty statement gives None.
    """
    values: dict[str, Expr] = {}
    ranges = []
    for position, each in enumerate(statement.ranges):
        name = f"i{position}"
        low, high = linear(substitute(each.low, values)), linear(substitute(each.high, values))
        length = high - low
        if not is_size(expression(length)):
            values[each.index] = index(name)
            ranges.append(replace(each, index=name, low=expression(low), high=expression(high)))
        elif length.terms:
            values[each.index] = expression(linear(index(name)) + low)
            ranges.append(replace(each, index=name, low=integer(0), high=formula(size_of(length))))
        elif length.constant <= 0:
            return None
        elif length.constant == 1:
            values[each.index] = expression(low)
        else:
            values[each.index] = expression(linear(index(name)) + low)
            ranges.append(replace(each, index=name, low=integer(0), high=integer(length.constant)))
    subscripts = tuple(substitute(subscript, values) for subscript in statement.subscripts)
    return replace(statement, subscripts=subscripts, value=substitute(statement.value, values), ranges=tuple(ranges))


class Guards:
    """Rebuilds a statement's expressions, passing each read and its guard through `visit`."""

    def __init__(
        self, program: SizedProgram, statement: Statement, visit: Visit, *, keeps_own_guards: bool = False
    ) -> None:
        self._keeps_own_guards = keeps_own_guards or statement.is_recurrence
        self._program = program
        self._statement = statement
        self._visit = visit
        self.intervals = intervals_of(statement)
        self.data = data_indices(statement)
        dtype = program.tensors[statement.target].dtype
        self.target = Read(dtype, statement.target, statement.subscripts, statement.position)
        self._needs_guard: set[Expr] = set()
        for node in walk(self.target, statement.value, *(end for r in statement.ranges for end in (r.low, r.high))):
            is_doubtful = isinstance(node, Read) and (self.is_recurrent(node) or self.doubtful_dimensions(node))
            if is_doubtful or not self._needs_guard.isdisjoint(node.operands):
                self._needs_guard.add(node)
        self._rebuilt: dict[tuple[Expr, Expr], Expr] = {}
        self._copies_left = MAX_GUARDED_COPIES + len(self._needs_guard)

    def is_recurrent(self, read: Read) -> bool:
        """Such a read keeps its guard even inside its tensor, since the order of the points depends on it."""
        return self._keeps_own_guards and read.tensor == self._statement.target

    def is_provable(self, subscript: Expr) -> bool:
        return is_affine(subscript) and self.data.isdisjoint(indices_of(subscript))

    def doubtful_dimensions(self, read: Read) -> list[int]:
        """Those that the ranges alone do not keep inside the tensor."""
        sizes = sizes_of(self._program.tensors[read.tensor])
        return [d for d, each in enumerate(read.subscripts) if not self._is_inside(each, formula(sizes[d]))]

    def _is_inside(self, subscript: Expr, size: Expr) -> bool:
        match subscript:
            case Apply(op="min", arguments=(value, last)) if is_size(last) and self.intervals.of(value)[0] >= 0:
                if self.intervals.is_inside(last, size):
                    return True
        return self.intervals.is_inside(subscript, size)

    def rebuild(self, node: Expr, guard: Expr = TRUE) -> Expr:
        if node not in self._needs_guard:
            guard = TRUE
        if (node, guard) not in self._rebuilt:
            self._copies_left -= guard is not TRUE
            if self._copies_left < 0:
                raise ProgramError(
                    f"this statement reads under more than {MAX_GUARDED_COPIES} combinations of conditions",
                    self._statement.position,
                    "Store the values that it names with `where` in temporaries.",
                )
            self._rebuilt[node, guard] = self._rebuild(node, guard)
        return self._rebuilt[node, guard]

    def _rebuild(self, node: Expr, guard: Expr) -> Expr:
        if isinstance(node, Apply) and node.op in ("select", "and", "or"):
            condition = self.rebuild(node.arguments[0], guard)
            holds, fails = both(guard, condition), both(guard, negation(condition))
            guards = {"select": (holds, fails), "and": (holds,), "or": (fails,)}[node.op]
            arms = [self.rebuild(arm, each) for arm, each in zip(node.arguments[1:], guards, strict=True)]
            return node.with_operands((condition, *arms))
        rebuilt = node.with_operands(tuple([self.rebuild(operand, guard) for operand in node.operands]))
        return self._visit(rebuilt, guard) if isinstance(rebuilt, Read) else rebuilt
