"""Computes a product's tile on tensor cores, from operands in shared memory into an ordinary register tile."""

from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.polyhedral.cuda.emit.copies import ReductionStep
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO, number
from polyevo.polyhedral.cuda.instructions import FRAGMENT
from polyevo.polyhedral.cuda.machine import VECTOR_BYTES
from polyevo.polyhedral.cuda.plan.fragments import FragmentLayout
from polyevo.polyhedral.cuda.plan.mapping import StageMapping, WarpTiles
from polyevo.polyhedral.emit.loops import Array, Element, Offset

_HALF = FRAGMENT // 2
_WORDS = 4  # of a fragment, in each lane: for each half of its lines, one in each half of its depth


@dataclass(frozen=True)
class _FragmentSide:
    """The left operand, or the right."""

    position: int
    along: str
    layout: FragmentLayout
    words: Array

    @property
    def pairs_by_half(self) -> bool:
        """An instruction wants the two words of a right half in adjacent registers. Permuted bytes can go anywhere."""
        return self.position == 1 and self.layout.adjacent == 1

    def word(self, fragment: Offset, half: Offset, deeper: Offset) -> Element:
        return Element(self.words, (fragment, half * 2 + deeper if self.pairs_by_half else half + deeper * 2))


class Fragments:
    def __init__(self, frame: Frame, mapping: StageMapping, tiles: WarpTiles, sums: Array) -> None:
        self.frame, self.integers, self.mapping, self.tiles, self.sums = frame, frame.integers, mapping, tiles, sums
        self.product = product = tiles.product
        self.sides = []
        for at, along in enumerate((product.row, product.column)):
            words = Array(f"{mapping.stage.name}_words{at}", DType.UINT32, (tiles.fragments[at], _WORDS), "register")
            self.sides.append(_FragmentSide(at, along, product.layouts[at], words))

    def multiply(self, step: ReductionStep) -> None:
        counter, instruction, (left, right) = self.integers.counter, self.product.instruction, self.sides
        rows, columns = self.tiles.fragments
        with counter("depth", self.mapping.tiles[self.product.depth] // instruction.depth) as depth:
            for side in self.sides:
                self.frame.declare(side.words)
                with counter("fragment", self.tiles.fragments[side.position]) as fragment:
                    self._load(step, side, fragment, depth * instruction.depth)
            with counter("row", rows) as row, counter("column", columns) as column, counter("half", 2) as half:
                adjacent = right.layout.adjacent
                first = column * 4 + half * (2 // adjacent)
                cells = [(row * 2 + down) * 4 * columns + first + e * adjacent for down in (0, 1) for e in (0, 1)]
                words = left.word(row, ZERO, ZERO), *(right.word(column, half, number(each)) for each in (0, 1))
                self.frame.emit(instruction.name, *(Element(self.sums, (cell,)) for cell in cells), *words)

    def _load(self, step: ReductionStep, side: _FragmentSide, fragment: Offset, start: Offset) -> None:
        layout, warps, deep = side.layout, self.tiles.warps[side.position], self.product.instruction.depth // 2

        def lane_and_warp(*radices: int) -> list[Offset]:
            (*digits, column, row), _ = self.frame.threads([*radices, *self.tiles.warps[::-1]])
            return [*digits, (row, column)[side.position]]

        def first_line(half: Offset, warp: Offset) -> Offset:
            return ((fragment * 2 + half) * warps + warp) * _HALF

        def source(line: Offset, depth: Offset) -> Element:
            place = dict.fromkeys(self.mapping.tiles, ZERO) | {side.along: line, self.product.depth: start + depth}
            return step.element(self.mapping.shared_tiles[side.position], place)

        if layout.is_transposed and layout.itemsize == 4:  # which `ldmatrix` cannot transpose
            t, g, warp = lane_and_warp(4, _HALF)
            with self.integers.counter("half", 2) as half, self.integers.counter("deeper", 2) as deeper:
                word = source(first_line(half, warp) + g, deeper * deep + t)
                self.frame.emit("load_word", side.word(fragment, half, deeper), word)
            return
        if layout.adjacent > 1:  # a lane gets two rows of each matrix, and needs four adjacent ones for a word
            odd, t, later, deeper, warp = lane_and_warp(2, 4, 2, 2)
            op = "load_transposed_bytes"
            row = source((fragment * warps + warp) * FRAGMENT, deeper * deep + t * 4 + later * 2 + odd)
        else:
            i, low, high, warp = lane_and_warp(_HALF, 2, 2)
            half, deeper = (high, low) if side.pairs_by_half else (low, high)
            line, depth = first_line(half, warp), deeper * deep
            op = "load_transposed" if layout.is_transposed else "load_matrices"
            row = source(line, depth + i) if layout.is_transposed else source(line + i, depth)
        self.frame.emit(op, side.word(fragment, ZERO, ZERO), replace(row, box=(VECTOR_BYTES // layout.itemsize,)))
