"""Which elements a box of a stage's points touches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import expression, index, linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.notation import Notation, is_exact
from polyevo.polyhedral.ir.nodes import Load, indices_of
from polyevo.polyhedral.ir.stages import Stage


@dataclass(frozen=True)
class Span:
    """A run of one index's values, from `start` to just below the least of the `limits`."""

    start: Expr
    limits: tuple[Expr, ...]

    def cut(self, counter: str, length: int) -> "Span":
        """The tile of this length that the counter numbers."""
        start = linear(self.start) + linear(index(counter)) * length
        return Span(expression(start), (*self.limits, expression(start + length)))


def whole_spans(stage: Stage) -> dict[str, Span]:
    return {name: Span(axis.range[0], (axis.range[1],)) for name, axis in stage.indices.items()}


def _exact_parts(op: str, *bounds: Expr) -> Iterator[Expr]:
    """Of a bound that is the `op` of others, those that isl can be told."""
    for bound in bounds:
        if is_exact(bound):
            yield bound
        elif isinstance(bound, Apply) and bound.op == op:
            yield from _exact_parts(op, *bound.arguments)


def touched(
    notation: Notation, access: Load, spans: Mapping[str, Span], key: Sequence[str] = (), *, is_recurrent: bool = False
) -> str:
    """`buffer[key, element] : constraints`, for an access at all points of the spans.

    A subscript that is not exact may be anything in its dimension, and so may an index whose bound is not. A
    recurrence's access to its own target is told in full, guard included, since its order was found from that.
    """
    element = [f"e{d}" for d in range(len(access.subscripts))]
    constraints, used = [], set[str]()
    for name, subscript, size in zip(element, access.subscripts, access.buffer.sizes, strict=True):
        constraints.append(f"0 <= {name} < {notation.text(formula(size))}")
        if is_recurrent or is_exact(subscript):
            constraints.append(f"{name} = {notation.text(subscript)}")
            used |= indices_of(subscript)
    if is_recurrent:
        constraints.append(notation.condition(access.guard))
        used |= indices_of(access.guard)
    keys = [f"k{position}" for position in range(len(key))]
    constraints += [f"{name} = {value}" for name, value in zip(keys, key, strict=True)]
    used.update(key)
    for name in reversed(list(spans)):  # a bound names only the indices before its own
        if name in used:
            span = spans[name]
            constraints += [f"{name} >= {notation.text(start)}" for start in _exact_parts("max", span.start)]
            constraints += [f"{name} < {notation.text(limit)}" for limit in _exact_parts("min", *span.limits)]
            used.update(*map(indices_of, (span.start, *span.limits)))
    inner = ", ".join(name for name in spans if name in used)
    condition = f"exists ({inner} : {sets.conjunction(constraints)})" if inner else sets.conjunction(constraints)
    return f"{access.buffer.name}[{', '.join(keys + element)}] : {condition}"
