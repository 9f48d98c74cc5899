"""Copies an operand's tile into panels, in the order in which the register tiles read it.

    for m, n, k:                                for n, k: P[n / 16, k, n % 16] = B[n, k]
        C[m, n] += A[m, k] * B[n, k]      =>    for m, n, k: C[m, n] += A[m, k] * P[n / 16, k, n % 16]

The copy is a stage like any other. A frozen operand is copied whole, and once for many calls.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.extents import greatest
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, linear
from polyevo.polyhedral.analysis.footprints import Span, whole_spans
from polyevo.polyhedral.cpu.machine import L1_BYTES, L2_BYTES, LINE_BYTES
from polyevo.polyhedral.cpu.plan.accesses import repeats_along
from polyevo.polyhedral.cpu.plan.nests import Nest, RegisterTile
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, indices_of, load, loads_in, substitute
from polyevo.polyhedral.ir.regions import ONCE, Region
from polyevo.polyhedral.ir.stages import Stage, Store
from polyevo.polyhedral.ir.word_nodes import loads_of, stride_of
from polyevo.polyhedral.rewrites.freeze import can_be_kept

_TRANSPOSED_ROWS, _TRANSPOSED_NARROW_ROWS = 8, 16
_ROWS_ONCE = 4  # for a copy that takes longer to compile than to run
_UNPACKED_VECTORS = 2
_AHEAD_LINES = 64  # where a panel is read only once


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


def is_packed_once(stage: Stage, registers: RegisterTile, operand: Expr) -> bool:
    """Panels along the rows are padded to whole vectors, and so would take far more memory."""
    return registers.vector_axis in indices_of(operand) and can_be_kept(stage, operand)


def is_beyond_nearest_cache(operand: Expr) -> bool:
    return any(each.buffer.bytes > L1_BYTES for each in loads_in(operand))


@dataclass(frozen=True, eq=False)
class Packed:
    """A nest that reads its packs, and the nests that fill them."""

    nest: Nest
    copies: tuple[Nest, ...]  # for each cache tile
    whole_copies: tuple[Nest, ...]  # of frozen operands


def apply_packs(nest: Nest, tile: Mapping[str, Span]) -> Packed:
    """`tile` is the cache tile that the packs hold."""
    copies, whole_copies, reads, sweeps = list[Nest](), list[Nest](), dict[Expr, Expr](), nest.sweeps
    along, width = nest.registers.vector_axis, nest.registers.width
    for number, operand in enumerate(nest.packs):
        if along and is_packed_once(nest.stage, nest.registers, operand) and nest.tiles.get(along, 0) % width == 0:
            copy = _copy(replace(nest, tiles={}), whole_spans(nest.stage), operand, number, is_frozen=True)
            whole_copies.append(copy)
            reads[operand] = read = _in_tile(copy.stage.targets[0], nest, along, tile[along])
            sweeps += _next_panel(nest, read, tile) if nest.sweeps_panels else ()
        else:
            copies.append(_copy(nest, tile, operand, number))
            reads[operand] = copies[-1].stage.targets[0]
    reader = replace(nest, stage=nest.stage.replaced(reads), packs=(), sweeps=sweeps)
    return Packed(reader, tuple(copies), tuple(whole_copies))


def _in_tile(whole: Load, nest: Nest, along: str, tile: Span) -> Load:
    """The element of a whole copy, whose panels are counted from the start of the axis and not of the cache tile."""
    before, _ = linear(tile.start).split(nest.registers.width)
    panel = {panel_counter(along): expression(before + linear(panel_number(nest, along)))}
    return load(whole.buffer, tuple(substitute(each, panel) for each in whole.subscripts))


def _next_panel(nest: Nest, read: Load, tile: Mapping[str, Span]) -> tuple[Load, ...]:
    """The lines to fetch at a step. The register tiles that share a part of the pack each fetch some of the next part.

    In a model the weights come from memory, and the first of those tiles alone would wait for them all.
    """
    stage, along, order = nest.stage, nest.registers.vector_axis, nest.register_order
    assert along is not None
    loops = [loop.name for loop in stage.loops if loop.name in indices_of(read)]
    width, line = read.buffer.shape[-1], LINE_BYTES // read.dtype.itemsize
    sharing = [name for name in order if name not in indices_of(read)]
    starts, whole = dict[str, Expr](), math.prod(stage.extents[name] for name in loops)
    stays = whole * greatest(nest.panels(along)) * width * read.dtype.itemsize <= L2_BYTES
    if is_shared_by_tasks := stays and any(name in nest.tiles for name in sharing):  # the part is all that a task reads
        starts = dict.fromkeys([*loops, panel_counter(along)], integer(0))
        steps = ahead = whole * greatest(nest.panels(along))
    else:
        starts = {name: tile[name].start for name in loops}
        steps = ahead = math.prod(greatest(nest.length(name)) for name in loops)
        if nest.panels(along) != 1 and all(order.index(name) > order.index(along) for name in sharing):
            ahead = whole
        elif nest.panels(along) != 1:
            starts[panel_counter(along)], ahead = integer(0), whole * greatest(nest.panels(along))
            steps = ahead
    number, tiles = Linear[Expr](), 1
    for name in sharing:
        unit = nest.registers.extent(name)
        before, _ = linear(tile[name].start).split(unit) if is_shared_by_tasks else (Linear[Expr](), 0)
        count = math.ceil(stage.extents[name] / unit) if is_shared_by_tasks else greatest(nest.panels(name))
        number, tiles = number * count + before + linear(panel_number(nest, name)), tiles * count
    share = math.ceil(width / tiles)
    first = linear(substitute(expression(read.offset), starts))
    step, _ = (read.offset - first).split(width)
    start = first + (width * ahead if tiles > 1 else _AHEAD_LINES * line) + (number * steps + step) * share
    zeros = (integer(0),) * (len(read.subscripts) - 1)
    return tuple(load(read.buffer, (*zeros, expression(start + skipped))) for skipped in range(0, share, line))


def _copy(nest: Nest, tile: Mapping[str, Span], operand: Expr, number: int, *, is_frozen: bool = False) -> Nest:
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
    target = load(Buffer(name, operand.dtype, shape, Role.PACK, is_frozen), subscripts)
    axes = tuple(stage.indices[each] for each in (*others, along))
    copy = Stage(name, axes, (Store(target, operand),), region=ONCE if is_frozen else Region())
    tiles = {axis.name: nest.tiles[axis.name] for axis in axes if axis.name in nest.tiles}
    if lanes > 1 and (unpacking := unpacking_axis(stage, operand, along)):
        return Nest(copy, RegisterTile(unpacking, lanes, _UNPACKED_VECTORS * lanes, along, width), tiles)
    if not (found := _contiguous_source(operand, others, along)):
        return Nest(copy, RegisterTile(along, lanes, width, inner[-1], 1), tiles)
    # A source that is contiguous along another axis is transposed in registers, a panel at a time. Narrow integers
    # take more rows, or the copy would come back to each line after other lines of its set had pushed it out.
    source, contiguous = found
    is_narrow = source.dtype.is_integer and source.dtype.itemsize < 4
    rows = _TRANSPOSED_NARROW_ROWS if is_narrow else _ROWS_ONCE if is_frozen else _TRANSPOSED_ROWS
    rows = min(rows, greatest(nest.length(contiguous)))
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
