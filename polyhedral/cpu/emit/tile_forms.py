"""Chooses the form that a register tile takes where it stands: whole, free of its guards, or in pieces at an edge."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial, reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr, Index
from polyevo.dsl.sizes.linear import Linear, expression, index, linear
from polyevo.polyhedral.analysis.footprints import Span
from polyevo.polyhedral.cpu.emit.points import VectorPoint
from polyevo.polyhedral.cpu.emit.register_tile import TileEmitter
from polyevo.polyhedral.cpu.emit.values import VectorEvaluator
from polyevo.polyhedral.cpu.plan.carrying import carried_along
from polyevo.polyhedral.cpu.plan.interior import Interior, interior_of
from polyevo.polyhedral.cpu.plan.nests import Nest, RegisterTile
from polyevo.polyhedral.cpu.plan.scatters import with_inner_sums
from polyevo.polyhedral.cpu.schedule import Length
from polyevo.polyhedral.emit.loops import INDEX, Local, Value
from polyevo.polyhedral.ir.stages import Axis


def emit_register_tile(
    evaluator: VectorEvaluator, nest: Nest, spans: Mapping[str, Span], lengths: Mapping[str, Length]
) -> None:
    """`lengths` has the axes along which the tile is not full."""
    if nested := with_inner_sums(nest.stage, nest.registers.vector_axis):
        _emit_around_sums(evaluator, nested[0], replace(nest, stage=nested[1], prefetches=()), spans, lengths)
    elif lengths:
        _emit_at_edge(evaluator, nest, spans, lengths)
    elif interior := interior_of(nest):
        builder = evaluator.ops.builder
        with builder.when(_is_inside(evaluator, interior, spans)):
            TileEmitter(evaluator, interior.nest, spans, lengths).emit()
        with builder.otherwise():
            _emit_at_edge(evaluator, nest, spans, lengths)
    else:
        TileEmitter(evaluator, nest, spans, lengths).emit()


def _emit_around_sums(
    evaluator: VectorEvaluator,
    loops: Sequence[Axis],
    nest: Nest,
    spans: Mapping[str, Span],
    lengths: Mapping[str, Length],
) -> None:
    """The loops of a scatter, whose indices are axes of the nest."""
    builder, spans = evaluator.ops.builder, dict(spans)
    axes = nest.stage.axes[: len(nest.stage.axes) - len(loops)]
    indices = {axis.name: evaluator.offset(linear(spans[axis.name].start), VectorPoint({})) for axis in axes}
    with ExitStack() as scopes:
        for loop in loops:
            start, stop = (evaluator.offset(linear(end), VectorPoint(dict(indices))) for end in loop.range)
            scopes.enter_context(
                builder.when(evaluator.ops.apply("lt", DType.INT64, *map(builder.index, (start, stop))))
            )
            indices[loop.name] = scopes.enter_context(builder.loop(loop.name, start, stop, 1))
            evaluator.frame.counters[f"{loop.name}_step"] = indices[loop.name]
            spans[loop.name] = Span(index(f"{loop.name}_step"), ())
        _emit_at_edge(evaluator, nest, spans, lengths)


def _emit_at_edge(
    evaluator: VectorEvaluator, nest: Nest, spans: Mapping[str, Span], lengths: Mapping[str, Length]
) -> None:
    registers, row_axis = nest.registers, nest.registers.row_axis or ""
    run_together = nest.stage.folds and not carried_along(nest.stage, row_axis)
    if nest.window and registers.rows * registers.vectors > 1:
        _emit_vector_by_vector(evaluator, nest, spans, lengths)
    elif run_together or row_axis not in lengths or not lengths[row_axis].is_ragged:
        TileEmitter(evaluator, nest, spans, lengths).emit()
    else:  # rows that accumulate nothing gain nothing from running together past an edge
        with _each(evaluator, "row", spans[row_axis], 1) as row:
            TileEmitter(evaluator, nest, {**spans, row_axis: row}, {**lengths, row_axis: Length(row_axis, 1)}).emit()


def _emit_vector_by_vector(
    evaluator: VectorEvaluator, nest: Nest, spans: Mapping[str, Span], lengths: Mapping[str, Length]
) -> None:
    """A stencil's tile at an edge. Its code stays short, and only the vectors that touch the edge pay for guards."""
    axis, lanes, row_axis = nest.registers.vector_axis or "", nest.registers.lanes, nest.registers.row_axis
    single = replace(nest, registers=RegisterTile(axis, lanes, lanes), shared_loads=())
    length, start = lengths.get(axis, Length(axis, nest.registers.width)), linear(spans[axis].start)
    with _each(evaluator, "row", spans[row_axis], 1) if row_axis else nullcontext() as row:
        spans = {**spans, row_axis: row} if row_axis and row else spans
        if length.is_ragged:
            with _each(evaluator, "column", spans[axis], lanes) as column:
                emit_register_tile(evaluator, single, {**spans, axis: column}, {axis: replace(length, points=lanes)})
            return
        rest = expression(start + length.points // lanes * lanes)
        if length.points >= lanes:
            with _each(evaluator, "column", Span(spans[axis].start, (rest,)), lanes) as column:
                emit_register_tile(evaluator, single, {**spans, axis: column}, {})
        if points := length.points % lanes:
            emit_register_tile(evaluator, single, {**spans, axis: Span(rest, ())}, {axis: Length(axis, points)})


@contextmanager
def _each(evaluator: VectorEvaluator, counter: str, span: Span, step: int) -> Iterator[Span]:
    """A loop over a span that is not empty. Yields what is left of it."""
    start, *limits = (evaluator.offset(linear(end), VectorPoint({})) for end in (span.start, *span.limits))
    with evaluator.ops.builder.loop(counter, start, evaluator.least(*limits), step) as first:
        evaluator.frame.counters[counter] = first
        yield Span(index(counter), span.limits)


def _is_inside(evaluator: VectorEvaluator, interior: Interior, spans: Mapping[str, Span]) -> Value:
    ops, nest, point = evaluator.ops, interior.nest, VectorPoint({})

    def corner(atom: Expr, factor: int) -> Linear[Expr]:
        """Where the term is least."""
        if not isinstance(atom, Index):
            return Linear.of(atom)
        start = linear(spans[atom.name].start)
        if nest.stage.is_loop(atom.name):
            return start if factor > 0 else linear(spans[atom.name].limits[0]) - 1
        return start if factor > 0 else start + (nest.registers.extent(atom.name) - 1)

    values: list[Value] = []
    for margin in interior.margins:
        least = sum((corner(atom, factor) * factor for atom, factor in margin.terms), Linear[Expr]((), margin.constant))
        values.append(ops.builder.index(evaluator.offset(least, point)))
    # One sign tells of them all, and those of the outer loops are combined there.
    signs = reduce(partial(ops.apply, "bitor", DType.INT64), sorted(values, key=_depth))
    return ops.builder.define("is_likely_inside", INDEX, signs)


def _depth(value: Value) -> int:
    return value.depth if isinstance(value, Local) else 0
