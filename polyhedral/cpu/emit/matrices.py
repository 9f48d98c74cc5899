"""Hands the steps of a register tile to a matrix instruction, as far as whole ones go and the processor allows."""

from collections.abc import Callable

from polyevo._core.dtypes import DType
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cpu.dots.instructions import DOT_PRODUCTS
from polyevo.polyhedral.cpu.emit.points import VectorPoint
from polyevo.polyhedral.cpu.emit.values import VectorEvaluator
from polyevo.polyhedral.cpu.machine import MATRIX_SIDE
from polyevo.polyhedral.cpu.plan.nests import Nest
from polyevo.polyhedral.emit.loops import INDEX, Local, Offset, Type, Value, literal
from polyevo.polyhedral.ir.nodes import Load
from polyevo.polyhedral.ir.word_nodes import MatrixDot, loads_of


def emit_matrix_steps(
    evaluator: VectorEvaluator,
    nest: Nest,
    corner: dict[str, Offset],
    steps: Offset,
    rows: Offset,
    add: Callable[[Callable[[int, int], Value]], None],
) -> Offset:
    """Returns how many of the steps it took. `add` is given their sums, by row and vector."""
    ops, builder, frame = evaluator.ops, evaluator.ops.builder, evaluator.frame
    term, loop, vectors = nest.stage.folds[0].term, nest.stage.loops[0].name, nest.registers.vectors
    assert isinstance(term, MatrixDot) and nest.registers.row_axis

    def matrix(access: Load, down: str) -> tuple[Local, Offset]:
        """Its first element, and the bytes from one row to the next."""
        first, second = (
            evaluator.offset(frame.offset(access), VectorPoint({**corner, down: corner[down] + row})) for row in (0, 1)
        )
        base = frame.pointers[access.buffer]
        return builder.define("advance", base.type, base, first), (second - first) * access.buffer.dtype.itemsize

    taken = builder.define("matrix_steps", INDEX, steps, here=True)
    with builder.when(ops.apply("gt", DType.INT64, taken, literal(DType.INT64, 0))):
        (a,), (b,) = (loads_of((each,), None) for each in term.arguments)
        is_signed = int(not DOT_PRODUCTS[term.op].operands[0].is_unsigned)
        operands = *matrix(a, nest.registers.row_axis), *matrix(b, loop), taken, rows, vectors
        sums = builder.define("matrix_product", Type(term.dtype, kind="pointer"), *operands, is_signed, here=True)
        type_ = Type(term.dtype, MATRIX_SIDE)
        add(lambda row, vector: builder.load("load", type_, sums, (2 * row + vector) * MATRIX_SIDE, here=True))
    return Linear.of(taken)
