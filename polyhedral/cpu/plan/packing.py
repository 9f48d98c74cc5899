"""Copies an operand's tile into panels, in the order in which the register tiles read it.

    for m, n, k:                                for n, k: P[n / 16, k, n % 16] = B[n, k]
        C[m, n] += A[m, k] * B[n, k]      =>    for m, n, k: C[m, n] += A[m, k] * P[n / 16, k, n % 16]

The copy is a stage like any other.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.extents import greatest
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.analysis.footprints import Span
from polyevo.polyhedral.cpu.plan.accesses import repeats_along
from polyevo.polyhedral.cpu.plan.nests import Nest, RegisterTile
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, indices_of, load
from polyevo.polyhedral.ir.stages import Stage, Store
from polyevo.polyhedral.ir.word_nodes import loads_of, stride_of

_TRANSPOSED_ROWS, _TRANSPOSED_NARROW_ROWS = 8, 16
_UNPACKED_VECTORS = 2


def panel_counter(axis: str) -> str:
    """It numbers the register tiles along an axis, within their cache tile."""
    return f"{axis}_panel"


def panel_number(nest: Nest, axis: str) -> Expr:
    return integer(0) if nest.panels(axis) == 1 else index(panel_counter(axis))


def panel_axis(stage: Stage, registers: RegisterTile, operand: Expr) -> str | None:
    """The axis along which a pack of this operand is contiguous; None if it cannot be packed."""
    for axis in registers.vector_axis, registers.row_axis:
        if axis in indices_of(operand):
            return None if stage.is_loop(axis) else axis
    return None


@dataclass(frozen=True, eq=False)
class Packed:
    """A nest that reads its packs, and the nests that fill them."""

    nest: Nest
    copies: tuple[Nest, ...]


def apply_packs(nest: Nest, tile: Mapping[str, Span]) -> Packed:
    """`tile` is the cache tile that the packs hold."""
    copies = tuple(_copy(nest, tile, operand, number) for number, operand in enumerate(nest.packs))
    reads: dict[Expr, Expr] = {copy.stage.stores[0].value: copy.stage.targets[0] for copy in copies}
    return Packed(replace(nest, stage=nest.stage.replaced(reads), packs=()), copies)


def _copy(nest: Nest, tile: Mapping[str, Span], operand: Expr, number: int) -> Nest:
    stage, lanes = nest.stage, nest.registers.lanes
    along = panel_axis(stage, nest.registers, operand)
    assert along is not None
    others = [name for name in stage.extents if name in indices_of(operand) and name != along]
    outer = [name for name in others if not stage.is_loop(name)]
    inner = [name for name in others if name not in outer]
    width = nest.registers.extent(along)

    def within(axis: str, panel: Expr | None = None) -> Expr:
        local = linear(index(axis)) - linear(tile[axis].start)
        return expression(local - linear(panel) * width if panel else local)

    shape = (*map(nest.length, outer), nest.panels(along), *map(nest.length, inner), math.ceil(width / lanes) * lanes)
    panel = panel_number(nest, along)
    subscripts = (*map(within, outer), panel, *map(within, inner), within(along, panel))
    name = f"{stage.name}_pack{number}"
    target = load(Buffer(name, operand.dtype, shape, Role.PACK), subscripts)
    axes = tuple(stage.indices[each] for each in (*others, along))
    copy = Stage(name, axes, (Store(target, operand),))
    tiles = {axis.name: nest.tiles[axis.name] for axis in axes if axis.name in nest.tiles}
    if lanes > 1 and (unpacking := unpacking_axis(stage, operand, along)):
        return Nest(copy, RegisterTile(unpacking, lanes, _UNPACKED_VECTORS * lanes, along, width), tiles)
    if not (found := _contiguous_source(operand, others, along)):
        return Nest(copy, RegisterTile(along, lanes, width, inner[-1], 1), tiles)
    # A source that is contiguous along another axis is transposed in registers, a panel at a time. Narrow integers
    # take more rows, or the copy would come back to each line after other lines of its set had pushed it out.
    source, contiguous = found
    is_narrow = source.dtype.is_integer and source.dtype.itemsize < 4
    rows = min(_TRANSPOSED_NARROW_ROWS if is_narrow else _TRANSPOSED_ROWS, greatest(nest.length(contiguous)))
    return Nest(copy, RegisterTile(along, lanes, width, contiguous, rows), tiles, rows_innermost=True)


def unpacking_axis(stage: Stage, operand: Expr, along: str) -> str | None:
    """The loop along which its elements share words, if the panel runs across those words.

    The copy's lanes then run along that loop, and its results are transposed as they are stored.
    """
    sources = [each for each in loads_of((operand,), along) if stride_of(each, along) not in (0, 1)]
    return next((loop.name for loop in stage.loops for each in sources if repeats_along(each, loop.name)), None)


def _contiguous_source(operand: Expr, others: list[str], along: str) -> tuple[Load, str] | None:
    sources = (each for each in loads_of((operand,), along) if stride_of(each, along) not in (0, 1))
    return next(((each, name) for each in sources for name in others if stride_of(each, name) == 1), None)
