"""What the variants of a convolution share: dense temporaries, the copy of the image, and an estimate of their cost."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Apply, Expr, Read, rewrite
from polyevo.dsl.sized import Range, SizedProgram, Statement
from polyevo.dsl.sizes.extents import Size, formula, size_of, typical
from polyevo.dsl.sizes.linear import expression, index, integer, is_affine, linear
from polyevo.polyhedral.analysis.bounds import prove_bounds
from polyevo.polyhedral.ir.guards import intervals_of, sizes_of
from polyevo.polyhedral.ir.nodes import indices_of, substitute
from polyevo.polyhedral.ir.work import value_nodes
from polyevo.polyhedral.variants.editing import Editor, reads_of
from polyevo.polyhedral.variants.variant import points_of, work_of, work_of_statements
from polyevo.polyhedral.variants.windows.convolution import Convolution, Span

Dimensions = Mapping[str, Size]  # outermost first, by the indices that run along them

# In additions, which vectors make cheap.
_TERM = 2
_TRIP = 40  # of an element to a far cache, and back
_GUARDED_READ = 3  # of the image, at an edge
_PACKING = 0.5  # for each term, where many filters share a packed copy of each window
_MANY_FILTERS, _EDGES = 32, 32  # the latter: the points of a row whose vectors need guards


@dataclass(frozen=True)
class Dense:
    """A value at each point of some indices."""

    element: Expr
    dimensions: Dimensions

    def at(self, values: Mapping[str, Expr]) -> Expr:
        return substitute(self.element, values)


def ranges_over(*parts: Dimensions) -> list[Range]:
    return [Range(name, integer(0), formula(size)) for part in parts for name, size in part.items()]


def stored(
    editor: Editor, like: Statement, stem: str, value: Expr, dimensions: Dimensions, summed: Dimensions | None = None
) -> tuple[Statement, Dense]:
    tensor, element = editor.tensor(stem, like.value.dtype, [*dimensions.values()]), [*map(index, dimensions)]
    ranges = ranges_over(dimensions, summed or {})
    statement = editor.statement(like, tensor, element, value, ranges, "add" if summed else None)
    return statement, Dense(editor.read(like, tensor, element), dimensions)


def copy_of(
    editor: Editor, convolution: Convolution, image: Expr, spans: Mapping[str, Span], order: Iterable[str]
) -> tuple[Statement, Dense] | None:
    """Each dimension in `spans` counts from its first position. None if that box has points that may not be read."""
    like = convolution.statement
    starts = {name: expression(linear(index(name)) + low) for name, (low, _) in spans.items()}
    sizes = {**convolution.sizes, **{name: size_of(high - low) for name, (low, high) in spans.items()}}
    value = rewrite(substitute(image, starts), lambda n: _placed(n, like))
    made = stored(editor, like, "Padded", value, {name: sizes[name] for name in order})
    return made if _stays_inside(editor, made[0]) else None


def _placed(node: Expr, like: Statement) -> Expr:
    return Read(node.dtype, node.tensor, node.subscripts, like.position) if isinstance(node, Read) else node


def _stays_inside(editor: Editor, statement: Statement) -> bool:
    intervals = intervals_of(statement)
    for read in reads_of(statement):
        for subscript, size in zip(read.subscripts, sizes_of(editor.tensors[read.tensor]), strict=True):
            if not is_affine(subscript) and not intervals.is_inside(subscript, formula(size)):
                return False
    try:
        prove_bounds(replace(editor.program, tensors=editor.tensors, statements=(statement,)))
    except ProgramError:
        return False
    return True


def cost_of(statements: Iterable[Statement]) -> float:
    def elements(statement: Statement) -> int:
        left = frozenset().union(*map(indices_of, statement.subscripts))
        return math.prod(typical(size_of(each.high)) for each in statement.ranges if each.index in left)

    return math.fsum(_TERM * points_of(each) + _TRIP * elements(each) for each in statements)


def cost_as_written(convolution: Convolution) -> float:
    filters, row = convolution.count(convolution.filters), convolution.count([convolution.windows[-1].place])
    guarding = _PACKING if filters >= _MANY_FILTERS else _GUARDED_READ * min(_EDGES / row, 1) / filters
    if not indices_of(convolution.statement.subscripts[-1]).isdisjoint(convolution.batch):
        guarding = 0  # vectors run across the images, so one guard serves all their lanes
    return cost_of([convolution.statement]) + guarding * points_of(convolution.statement) * is_computed(convolution)


def is_computed(convolution: Convolution) -> bool:
    """Whether the image is more than the elements of a tensor."""
    nodes = value_nodes(convolution.image)
    subscripts = (each for node in nodes if isinstance(node, Read) for each in node.subscripts)
    return any(isinstance(node, Apply) for node in nodes) or not all(map(is_affine, subscripts))


def gain_of(program: SizedProgram, convolutions: Sequence[Convolution], cost: float) -> float:
    """Where statements of this cost take the place of the convolutions."""
    rest = max(work_of(program) - work_of_statements(each.statement for each in convolutions), 0)
    return (rest + math.fsum(map(cost_as_written, convolutions))) / (rest + cost)
