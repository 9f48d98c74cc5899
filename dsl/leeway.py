"""The errors that some variants may make, as further terms and statements for the reference to run.

A streamed sum rounds `half(exp(A - Top))` relative to the maximum so far, so that weight may be off by a rounding.

In a `relaxed def`, any float32 sum may lose a share of its own terms (`RELAXED_LOSS`). Winograd's transforms round a
whole tile together, so an element's error follows its neighbours' terms too.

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
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read, indices_of, rewrite, walk
from polyevo.dsl.reference.values import DOUBT
from polyevo.dsl.sized import Range, Reduction, SizedProgram, Statement, Tensor
from polyevo.dsl.sizes.linear import expression, index, integer, is_size, linear

LEEWAY = {DType.FLOAT32: 2.0**-12, DType.FLOAT64: 2.0**-41}
_REACH = 4  # elements of the target
_SPACINGS = {DType.FLOAT16: (2.0**-10, 2.0**-24), DType.BFLOAT16: (2.0**-7, 2.0**-133)}  # relative, and near 0


@lru_cache(maxsize=4)
def with_leeway(sized: SizedProgram) -> SizedProgram:
    sized = _with_rounded_weights(sized)
    if not sized.is_relaxed:
        return sized
    tensors, statements = dict(sized.tensors), list[Statement]()
    for statement in sized.statements:
        statements.append(statement)
        for image, weights, places in _windows(statement):
            statements += _Allowance(statement, tensors).statements(image, weights, places)
    return replace(sized, tensors=tensors, statements=tuple(statements))


def _with_rounded_weights(sized: SizedProgram) -> SizedProgram:
    extremes = {each.target for each in sized.statements if each.reduction in ("max", "min")}
    shifted: set[str] = set()  # the tensors that are computed from an extreme, element by element
    weights: set[str] = set()  # those of them that are exponentials

    def is_shifted(root: Expr) -> bool:
        return any(isinstance(node, Read) and node.tensor in extremes | shifted for node in walk(root))

    def is_weight(node: Expr) -> bool:
        while isinstance(node, Cast):
            node = node.operand
        is_exponential = isinstance(node, Apply) and node.op in ("exp", "exp2") and is_shifted(node)
        return is_exponential or (isinstance(node, Read) and node.tensor in weights)

    def doubted(node: Expr) -> Expr:
        is_widened = isinstance(node, Cast) and node.dtype.is_float and node.dtype not in _SPACINGS
        if not is_widened or node.operands[0].dtype not in _SPACINGS or not is_weight(node):
            return node
        dtype = node.dtype
        share, least = (Const(dtype, each) for each in _SPACINGS[node.operands[0].dtype])
        spacing = Apply(dtype, "add", (Apply(dtype, "mul", (node, share)), least))
        return Apply(dtype, "add", (node, Apply(dtype, DOUBT, (spacing,))))

    statements = []
    for each in sized.statements if extremes else ():
        if not each.reduction and is_shifted(each.value):
            shifted.add(each.target)
            weights |= {each.target} if is_weight(each.value) else set()
        statements.append(replace(each, value=rewrite(each.value, doubted)) if each.reduction == "add" else each)
    is_changed = any(new.value is not old.value for new, old in zip(statements, sized.statements, strict=False))
    return replace(sized, statements=tuple(statements)) if is_changed else sized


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
