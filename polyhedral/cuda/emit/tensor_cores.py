"""Computes a product's tile on tensor cores, from operands in shared memory. The results go there too."""

from collections.abc import Callable

from polyevo._core.dtypes import DType
from polyevo.polyhedral.cuda.emit.copies import Step, Windows, each_step
from polyevo.polyhedral.cuda.emit.integers import ZERO
from polyevo.polyhedral.cuda.emit.settling import Totals
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.machine import FRAGMENT, WARP
from polyevo.polyhedral.cuda.plan.mapping import StageMapping
from polyevo.polyhedral.emit.loops import Array, Element, Offset

_BOX = (FRAGMENT, FRAGMENT)


def multiply(evaluator: Evaluator, mapping: StageMapping, windows_at: Callable[[Offset], Windows]) -> Array:
    """Returns the results, by row and column of the tile."""
    assert mapping.warp_tiles
    frame, integers = evaluator.frame, evaluator.integers
    name, product = mapping.stage.name, mapping.warp_tiles.product
    (rows, columns), (warp_rows, warp_columns) = mapping.warp_tiles.fragments, mapping.warp_tiles.warps
    (_, warp_column, warp_row), is_working = frame.threads([WARP, warp_columns, warp_rows])
    sums = Array(f"{name}_sums", DType.FLOAT32, (rows, columns), "register")
    lefts = Array(f"{name}_lefts", product.left.dtype, (rows,), "register")
    rights = Array(f"{name}_rights", product.right.dtype, (columns,), "register")
    sides = (lefts, product.row, warp_row, product.depth), (rights, product.column, warp_column, product.column)

    frame.emit("declare_sums", Element(sums, ()))
    with integers.counter("row", rows) as row, integers.counter("column", columns) as column:
        frame.emit("clear_fragment", Element(sums, (row, column)))
    totals = Totals(evaluator, mapping, [sums])

    def multiply_fragments(step: Step, depth: Offset) -> None:
        for tile, (fragments, along, warp, along_a_row) in zip(mapping.shared_tiles, sides, strict=True):
            is_row_major = tile.coordinates[-1].carrier == along_a_row
            frame.emit("declare_operands", Element(fragments, ()), int(fragments is rights), int(is_row_major))
            with integers.counter("fragment", fragments.shape[0]) as fragment:
                corner = {along: (warp * fragments.shape[0] + fragment) * FRAGMENT, product.depth: depth * FRAGMENT}
                source = step.element(tile, dict.fromkeys(mapping.tiles, ZERO) | corner)
                frame.emit(
                    "load_fragment", Element(fragments, (fragment,)), Element(source.array, source.subscripts, _BOX)
                )
        with integers.counter("row", rows) as row, integers.counter("column", columns) as column:
            frame.emit("multiply", Element(sums, (row, column)), Element(lefts, (row,)), Element(rights, (column,)))

    with each_step(frame, mapping, windows_at) as step, frame.when(is_working):
        with integers.counter("depth", mapping.tiles[product.depth] // FRAGMENT) as depth:
            multiply_fragments(step, depth)
        totals.end_step()
    totals.finish()

    (results,) = frame.scratch([(f"{name}_results", DType.FLOAT32, mapping.results_shape)])
    with frame.when(is_working), integers.counter("row", rows) as row, integers.counter("column", columns) as column:
        place = (warp_row * rows + row) * FRAGMENT, (warp_column * columns + column) * FRAGMENT
        frame.emit("store_fragment", Element(results, place, _BOX), Element(sums, (row, column)))
    frame.barrier()
    frame.is_scratch_busy = True
    return results
