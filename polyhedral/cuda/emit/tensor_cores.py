"""Computes a product's tile on tensor cores, from operands in shared memory. The results go there too."""

from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.polyhedral.cuda.emit.copies import ReductionStep
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO
from polyevo.polyhedral.cuda.instructions import FRAGMENT
from polyevo.polyhedral.cuda.machine import WARP
from polyevo.polyhedral.cuda.plan.mapping import StageMapping, WarpTiles
from polyevo.polyhedral.emit.loops import Array, Element, Offset

_BOX = (FRAGMENT, FRAGMENT)


class Fragments:
    def __init__(self, frame: Frame, mapping: StageMapping, tiles: WarpTiles) -> None:
        self.frame, self.integers, self.mapping, self.product = frame, frame.integers, mapping, tiles.product
        self.rows, self.columns = tiles.fragments
        (_, self.warp_column, self.warp_row), self.is_working = frame.threads([WARP, *tiles.warps[::-1]])
        name = mapping.stage.name
        self.sums = Array(f"{name}_sums", DType.FLOAT32, tiles.fragments, "register")
        self.lefts = Array(f"{name}_lefts", self.product.left.dtype, (self.rows,), "register")
        self.rights = Array(f"{name}_rights", self.product.right.dtype, (self.columns,), "register")
        (self.results,) = frame.scratch([(f"{name}_results", DType.FLOAT32, mapping.results_shape)])

    def clear(self) -> None:
        self.frame.emit("declare_sums", Element(self.sums, ()))
        with self.integers.counter("row", self.rows) as row, self.integers.counter("column", self.columns) as column:
            self.frame.emit("clear_fragment", Element(self.sums, (row, column)))

    def multiply(self, step: ReductionStep) -> None:
        counter = self.integers.counter
        with counter("depth", self.mapping.tiles[self.product.depth] // FRAGMENT) as depth:
            self._load(step, depth)
            with counter("row", self.rows) as row, counter("column", self.columns) as column:
                factors = Element(self.lefts, (row,)), Element(self.rights, (column,))
                self.frame.emit("multiply", Element(self.sums, (row, column)), *factors)

    def _load(self, step: ReductionStep, depth: Offset) -> None:
        product = self.product
        sides = (
            ("a", self.lefts, product.row, self.warp_row, product.depth),
            ("b", self.rights, product.column, self.warp_column, product.column),
        )
        for tile, (side, fragments, along, warp, along_a_row) in zip(self.mapping.shared_tiles, sides, strict=True):
            layout = "row_major" if tile.coordinates[-1].carrier == along_a_row else "col_major"
            self.frame.emit(f"declare_{side}_{layout}", Element(fragments, ()))
            with self.integers.counter("fragment", fragments.shape[0]) as fragment:
                corner = {along: (warp * fragments.shape[0] + fragment) * FRAGMENT, product.depth: depth * FRAGMENT}
                source = step.element(tile, dict.fromkeys(self.mapping.tiles, ZERO) | corner)
                self.frame.emit("load_fragment", Element(fragments, (fragment,)), replace(source, box=_BOX))

    def store(self) -> None:
        """Into `results`, by row and column of the tile."""
        with self.integers.counter("row", self.rows) as row, self.integers.counter("column", self.columns) as column:
            place = (self.warp_row * self.rows + row) * FRAGMENT, (self.warp_column * self.columns + column) * FRAGMENT
            self.frame.emit("store_fragment", Element(self.results, place, _BOX), Element(self.sums, (row, column)))
