"""The error that a `relaxed def` allows a sum over sliding windows, as further statements for the reference to run.

Any float32 sum there may lose a share of its own terms (`RELAXED_LOSS`). Winograd's transforms round a whole tile
together, so an element's error follows its neighbours' terms too.

    Y(f, h) +=! X(c, h + p) * K(f, c, p)      =>      and then:  Peak(h) max=! |X(c, h + p)|
                                                                 Near(h) max=! Peak(h + step), for steps of up to 4
                                                                 Mass(f) +=! |K(f, c, p)|
                                                                 Y(f, h) += 0, give or take LEEWAY * Near(h) * Mass(f)
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, Read, indices_of, walk
from polyevo.dsl.reference.values import DOUBT
from polyevo.dsl.sized import Range, Reduction, SizedProgram, Statement, Tensor
from polyevo.dsl.sizes.linear import expression, index, integer, is_size, linear

LEEWAY = {DType.FLOAT32: 2.0**-12, DType.FLOAT64: 2.0**-41}
_REACH = 4  # elements of the target


@lru_cache(maxsize=4)
def with_leeway(sized: SizedProgram) -> SizedProgram:
    if not sized.is_relaxed:
        return sized
    tensors, statements = dict(sized.tensors), list[Statement]()
    for statement in sized.statements:
        statements.append(statement)
        for image, weights, places in _windows(statement):
            statements += _Allowance(statement, tensors).statements(image, weights, places)
    return replace(sized, tensors=tensors, statements=tuple(statements))


def _windows(statement: Statement) -> Iterator[tuple[Expr, Expr, list[str]]]:
    """The factor that is read through windows, the other, and the indices of the target that slide them."""
    term, left = statement.value, set(indices_of(*statement.subscripts))
    if statement.reduction != "add" or statement.blocks or not isinstance(term, Apply) or term.op != "mul":
        return
    if not term.dtype.is_float or not all(is_size(each.low) and is_size(each.high) for each in statement.ranges):
        return
    if any(isinstance(node, Read) and node.tensor == statement.target for node in walk(term)):
        return
    for image, weights in term.arguments, term.arguments[::-1]:
        own, reads = set(indices_of(weights)), (node for node in walk(image) if isinstance(node, Read))
        subscripts = (set(indices_of(each)) for read in reads for each in read.subscripts)
        if places := sorted({name for names in subscripts if names & (own - left) for name in names & (left - own)}):
            yield image, weights, places


class _Allowance:
    def __init__(self, statement: Statement, tensors: dict[str, Tensor]) -> None:
        self.written, self.tensors, self.dtype = statement, tensors, statement.value.dtype
        self.ranges = {each.index: each for each in statement.ranges}
        self.left = [name for name in self.ranges if name in indices_of(*statement.subscripts)]
        self.made: list[Statement] = []

    def statements(self, image: Expr, weights: Expr, places: list[str]) -> list[Statement]:
        if any(self.length(name) < 1 for name in self.ranges):
            return []
        near = self.reduced("max", self.size(image), indices_of(image))
        for place in places:
            near = self.widened(near, place)
        mass = self.reduced("add", self.size(weights), indices_of(weights))
        scaled = reduce(lambda *pair: Apply(self.dtype, "mul", pair), (near, mass), self.number(LEEWAY[self.dtype]))
        ranges = tuple(self.ranges[name] for name in self.left)
        return [
            *self.made,
            replace(self.written, reset=False, value=Apply(self.dtype, DOUBT, (scaled,)), ranges=ranges),
        ]

    def number(self, value: float) -> Expr:
        return Const(self.dtype, value)

    def length(self, name: str) -> int:
        return (linear(self.ranges[name].high) - linear(self.ranges[name].low)).constant

    def size(self, factor: Expr) -> Expr:
        """What is not finite counts as 0, since the sum then runs as written."""
        size = Apply(self.dtype, "fabs", (factor,))
        is_finite = Apply(DType.BOOL, "lt", (size, self.number(math.inf)))
        return Apply(self.dtype, "select", (is_finite, size, self.number(0.0)))

    def reduced(self, reduction: Reduction, value: Expr, names: tuple[str, ...], *more: Range) -> Read:
        kept, position = [name for name in self.left if name in names], self.written.position
        tensor = Tensor(f"leeway {len(self.tensors)}", self.dtype, tuple(map(self.length, kept)), (*range(len(kept)),))
        element = tuple(expression(linear(index(name)) - linear(self.ranges[name].low)) for name in kept)
        ranges = (*(each for name, each in self.ranges.items() if name in names), *more)
        self.tensors[tensor.name] = tensor
        self.made.append(Statement(tensor.name, element, reduction, True, value, ranges, position))
        return Read(self.dtype, tensor.name, element, position)

    def widened(self, peak: Read, place: str) -> Read:
        step = Range(f"{place} step", integer(-_REACH), integer(_REACH + 1))

        def moved(subscript: Expr) -> Expr:
            later = Apply(DType.INT64, "max", (expression(linear(subscript) + linear(index(step.index))), integer(0)))
            return Apply(DType.INT64, "min", (later, integer(self.length(place) - 1)))

        value = peak.with_operands(
            tuple(moved(each) if place in indices_of(each) else each for each in peak.subscripts)
        )
        return self.reduced("max", value, indices_of(peak), step)
