"""Computes a product's tile on tensor cores, from operands in shared memory into an ordinary register tile.

The sums lie among a warp's lanes as a left operand's pairs do, so one product's result can be the next one's operand.
"""

from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Cast
from polyevo.polyhedral.cuda.emit.copies import ReductionStep
from polyevo.polyhedral.cuda.emit.integers import ZERO, number
from polyevo.polyhedral.cuda.emit.points import Point
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.instructions import FRAGMENT
from polyevo.polyhedral.cuda.machine import VECTOR_BYTES
from polyevo.polyhedral.cuda.plan.fragments import FragmentLayout
from polyevo.polyhedral.cuda.plan.mapping import StageMapping, WarpTiles
from polyevo.polyhedral.emit.loops import Array, Element, Offset, Operand, Type, Value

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
    def __init__(self, evaluator: Evaluator, mapping: StageMapping, tiles: WarpTiles, sums: Array) -> None:
        self.evaluator, self.frame, self.integers = evaluator, evaluator.frame, evaluator.integers
        self.mapping, self.tiles, self.sums = mapping, tiles, sums
        self.product = product = tiles.product
        self.sides = []
        for at, along in enumerate((product.row, product.column)):
            # A left fragment that is cut has one of TF32 for each half of its depth, and for each of its two pieces.
            shape = tiles.fragments[at], 4 * _WORDS if product.instruction.pieces and not at else _WORDS
            words = Array(f"{mapping.stage.name}_words{at}", DType.UINT32, shape, "register")
            self.sides.append(_FragmentSide(at, along, product.layouts[at], words))

    def multiply(self, step: ReductionStep) -> None:
        counter, instruction, (left, right) = self.integers.counter, self.product.instruction, self.sides
        rows, columns = self.tiles.fragments
        with counter("depth", self.mapping.tiles[self.product.depth] // instruction.depth) as depth:
            for side in self.sides:
                self.frame.declare(side.words)
                with counter("fragment", self.tiles.fragments[side.position]) as fragment:
                    if side is left and self.tiles.holds_left:
                        self._compute_left(step, fragment, depth)
                    else:
                        self._load(step, side, fragment, depth * instruction.depth)
            with (
                counter("piece", instruction.pieces or 1) as piece,
                counter("deeper", 2 if instruction.pieces else 1) as deeper,
                counter("row", rows) as row,
                counter("column", columns) as column,
                counter("half", 2) as half,
            ):
                adjacent = right.layout.adjacent
                first = column * 4 + half * (2 // adjacent)
                cells = [(row * 2 + down) * 4 * columns + first + e * adjacent for down in (0, 1) for e in (0, 1)]
                own = Element(left.words, (row, (piece * 2 + deeper) * _WORDS))
                sums = (Element(self.sums, (cell,)) for cell in cells)
                self.frame.emit(instruction.name, *sums, own, *(self._right(column, half, deeper, e) for e in (0, 1)))

    def _right(self, column: Offset, half: Offset, deeper: Offset, second: int) -> Operand:
        """Where a word is widened, its two elements stand for the depths `t` and `t + 4`, as the left's do."""
        right, instruction = self.sides[1], self.product.instruction
        if not instruction.pieces:
            return right.word(column, half, number(second))
        word = right.word(column, half, deeper)
        return self.frame.builder.define(f"widened_{instruction.right}", Type(DType.UINT32), word, second, here=True)

    def _compute_left(self, step: ReductionStep, fragment: Offset, depth: Offset) -> None:
        """Past the last row it takes that one again, whose sums nothing stores."""
        product, evaluator, windows = self.product, self.evaluator, step.windows
        operand, rows, left = product.left, windows[product.row], self.sides[0]
        is_rounded = isinstance(operand, Cast) and operand.operand.dtype is DType.FLOAT32  # which pairing does

        def element(row: Offset, pair: Offset, second: int) -> Value:
            assert rows.limit
            point = Point({name: window.start for name, window in windows.items()})
            line = rows.start + row * rows.spread.threads + rows.thread
            point.indices[product.row] = self.integers.extreme("min", line, rows.limit + -1)
            point.indices[product.depth] += pair * _HALF + windows[product.column].thread * 2 + second
            point.in_registers = dict.fromkeys(windows, ZERO) | {product.row: row, product.depth: pair * 2 + second}
            return evaluator.cast(DType.FLOAT32, evaluator.value(operand.operands[0] if is_rounded else operand, point))

        with self.integers.counter("half", 2) as half, self.integers.counter("deeper", 2) as deeper:
            pair = [element(fragment * 2 + half, depth * 2 + deeper, second) for second in (0, 1)]
            if not product.instruction.pieces:
                self.frame.emit(f"pair_{operand.dtype}", left.word(fragment, half, deeper), *pair)
            for second, value in enumerate(pair) if product.instruction.pieces else ():
                places = ((deeper + 2 * piece) * _WORDS + half + 2 * second for piece in (0, 1))
                self.frame.emit("cut", *(Element(left.words, (fragment, place)) for place in places), value)

    def _load(self, step: ReductionStep, side: _FragmentSide, fragment: Offset, start: Offset) -> None:
        layout, warps, deep = side.layout, self.tiles.warps[side.position], self.product.instruction.depth // 2

        def lane_and_warp(*radices: int) -> list[Offset]:
            (*digits, column, row), _ = self.frame.threads([*radices, *self.tiles.warps[::-1]])
            return [*digits, (row, column)[side.position]]

        def first_line(half: Offset, warp: Offset) -> Offset:
            return ((fragment * 2 + half) * warps + warp) * _HALF

        def source(line: Offset, depth: Offset) -> Element:
            place = dict.fromkeys(self.mapping.tiles, ZERO) | {side.along: line, self.product.depth: start + depth}
            return step.element(self.mapping.shared_tiles[-side.position], place)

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
