"""Chooses the values that get a tensor of their own, rather than being computed by each of their readers.

It errs towards storing: the optimizer's `inline` gene can undo that, and tuning tries both.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from torch import fx

from polyevo.dsl.expr import COMPARISONS, Apply
from polyevo.dsl.sizes.linear import is_affine
from polyevo.torch._lowering.arrays import OperatorKind
from polyevo.torch._lowering.operators import Sketch
from polyevo.torch._lowering.symbols.lengths import product, typical
from polyevo.torch._lowering.terms import ShapedRead, uses_in

_LARGEST_TERM = 120  # nodes; a chain in which each step uses the last one twice would grow exponentially
_AS_CHEAP_AS_A_STORE = 3  # additions
_CALL = 10  # additions, for a division or a builtin such as exp
_CHEAP = {*COMPARISONS, "add", "sub", "neg", "mul", "select", "not", "and", "or", "abs", "min", "max"}
_MANY_TIMES = 16


@dataclass(frozen=True)
class _Inlined:
    """What a reader takes on with a value."""

    size: int
    cost: int
    largest_source: int  # in elements


def stored_nodes(sketches: Mapping[fx.Node, Sketch], outputs: Collection[fx.Node]) -> set[fx.Node]:
    """`sketches` is in the graph's order."""
    stored = set(outputs)
    inlined: dict[str, _Inlined] = {}
    for node, sketch in sketches.items():
        own = _inlined(sketch, inlined)
        if own.size > _LARGEST_TERM:
            stored.add(node)
        if node not in stored:
            inlined[node.name] = own

    readers: dict[fx.Node, dict[fx.Node, int]] = {node: {} for node in sketches}  # the points of each statement
    for node, sketch in reversed(list(sketches.items())):
        elements = sketch.elements
        repeats = sum(readers[node].values()) / max(elements, 1) - 1
        if (value := inlined.get(node.name)) and sketch.kind is not OperatorKind.VIEW:
            # A value of pairs, such as x[:, None] - y, can need far more memory than the program's tensors.
            is_modest = elements <= value.largest_source or repeats >= _MANY_TIMES
            if is_modest and repeats * value.cost > _AS_CHEAP_AS_A_STORE:
                stored.add(node)
        points = sketch.statement_points or (elements if node in stored or not node.users else 0)
        for source in node.all_input_nodes:
            if source in readers:
                readers[source].update({node: points} if points else readers[node])
    return stored


def _inlined(sketch: Sketch, known: Mapping[str, _Inlined]) -> _Inlined:
    if sketch.statement_points:
        return _Inlined(1, 1, sketch.elements)  # a division or a bias may follow the reduction
    terms = [each for term in sketch.terms for each in uses_in(term)]
    reads = [each for each in terms if isinstance(each, ShapedRead)]
    sources = {each.tensor: known.get(each.tensor, _Inlined(1, 0, typical(product(each.shape)))) for each in reads}
    operations = {each for each in terms if isinstance(each, Apply) and not is_affine(each)}
    return _Inlined(
        len(terms) + sum(sources[each.tensor].size for each in reads),
        sum(1 if each.op in _CHEAP else _CALL for each in operations) + sum(each.cost for each in sources.values()),
        max((each.largest_source for each in sources.values()), default=0),
    )
