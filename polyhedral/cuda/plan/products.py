"""Finds the contractions that tensor cores can compute, from their operands' indices, and shares them among warps."""

import math
from functools import lru_cache
from itertools import product as combinations

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Const, Expr
from polyevo.dsl.sizes.linear import Intervals
from polyevo.polyhedral.cuda.instructions import FRAGMENT, MATRIX_PRODUCTS, MatrixProduct
from polyevo.polyhedral.cuda.machine import MOST_THREADS, Gpu, registers_for
from polyevo.polyhedral.cuda.plan.cost import SPARE_REGISTERS, accumulator_registers, estimate
from polyevo.polyhedral.cuda.plan.fragments import LANES_OF_A_ROW, ROWS_OF_A_WARP, FragmentLayout
from polyevo.polyhedral.cuda.plan.mapping import Product, Setting, StageMapping, ThreadMapping, WarpTiles
from polyevo.polyhedral.cuda.plan.threads import BUFFER_COUNTS, BUFFERS, block_shape_kind
from polyevo.polyhedral.cuda.plan.traits import tile_footprint, varies
from polyevo.polyhedral.genes import Choices, GeneKind, Locus
from polyevo.polyhedral.ir.nodes import indices_of, loads_in, stride_along
from polyevo.polyhedral.ir.stages import Stage

TENSOR_CORES = GeneKind("tensor_cores")
WARPS = block_shape_kind("warps")
FRAGMENTS = block_shape_kind("fragments")

COUNTS = (1, 2, 4)
_SHAPE = ((WARPS, "rows"), (WARPS, "columns"), (FRAGMENTS, "rows"), (FRAGMENTS, "columns"), (FRAGMENTS, "depth"))
_EXACT = frozenset({"select", "neg", "abs", "fabs", "min", "max", "fmin", "fmax"})
_MOST_IN_BOTH = 65504
_MOSTLY_PADDING = 8  # times the useful work


@lru_cache(maxsize=1024)
def usable_product(stage: Stage, gpu: Gpu, instructions: tuple[MatrixProduct, ...] = MATRIX_PRODUCTS) -> Product | None:
    """A sum of products that some instruction takes.

    Each factor has an axis that the other lacks, and they share a loop. Any other axis is a batch, and any other loop
    runs outside.
    """
    if len(stage.folds) != 1 or stage.folds[0].op != "add" or stage.updates or any(map(varies, stage.loops)):
        return None
    term = stage.folds[0].term
    if not isinstance(term, Apply) or term.op != "mul" or not all(map(loads_in, term.arguments)):
        return None
    left, right = term.arguments
    rows = [axis.name for axis in stage.parallel_axes if axis.name in indices_of(left) - indices_of(right)]
    columns = [axis.name for axis in stage.parallel_axes if axis.name in indices_of(right) - indices_of(left)]
    depths = [loop.name for loop in stage.loops if loop.name in indices_of(left) & indices_of(right)]
    if not (rows and columns and depths):
        return None
    row, column, depth = (_longest(stage, names, left, right) for names in (rows, columns, depths))
    if list(stage.extents).index(row) > list(stage.extents).index(column):  # the columns should run along the target
        left, right, row, column = right, left, column, row
    intervals = stage.intervals()
    for each in instructions:
        is_allowed = each.sums is term.dtype and (gpu.is_relaxed or not each.loses_digits)
        if is_allowed and _fits(left, each.left, intervals) and _fits(right, each.right, intervals):
            left, right = _as(each.left, left), _as(each.right, right)
            layouts = _layout(stage, left, row, depth), _layout(stage, right, column, depth)
            return Product(left, right, row, column, depth, each, layouts)
    return None


def _fits(value: Expr, dtype: DType, intervals: Intervals) -> bool:
    """Whether a type holds the value exactly. A float is one of that type or a byte, picked or with another sign."""
    if dtype.is_integer:
        return intervals.within(value, *dtype.limits)
    match value:
        case _ if value.dtype is dtype:
            return True
        case Cast(operand=operand) if operand.dtype.is_integer:
            return intervals.within(operand, DType.INT8.limits[0], DType.UINT8.limits[1])
        case Cast(operand=operand):
            return operand.dtype is dtype
        case Const(value=number):
            return abs(number) <= _MOST_IN_BOTH and float(dtype.numpy.type(number)) == number
        case Apply(op=op, arguments=arguments) if op in _EXACT:
            return all(_fits(each, dtype, intervals) for each in arguments[op == "select" :])
    return False


def _as(dtype: DType, value: Expr) -> Expr:
    """For a value that the type holds."""
    if isinstance(value, Cast) and value.operand.dtype is dtype:
        return value.operand
    return value if value.dtype is dtype else Cast(dtype, value)


def _layout(stage: Stage, operand: Expr, own: str, depth: str) -> FragmentLayout:
    """A tile's rows run as its source's do."""
    order = [each.carrier for each in tile_footprint(stage, operand, merges=False)]
    return FragmentLayout(operand.dtype.itemsize, order.index(own) > order.index(depth))


def _longest(stage: Stage, names: list[str], *operands: Expr) -> str:
    """The index that fills fragments best; among equals, one that is contiguous in memory."""

    def merit(name: str) -> tuple[int, bool, int]:
        is_contiguous = any(stride_along(each.offset, name) == 1 for each in loads_in(*operands))
        return min(stage.extents[name], FRAGMENT), is_contiguous, stage.extents[name]

    return max(names, key=merit)


def product_pays(stage: Stage, product: Product, setting: Setting) -> bool:
    reaches = [setting.reach(stage, name) for name in (product.row, product.column, product.depth)]
    return math.prod(max(FRAGMENT / reach, 1) for reach in reaches) <= _MOSTLY_PADDING


def shape_loci(stage: Stage) -> list[Locus]:
    """The genes that count a block's warps, and each warp's fragments."""
    return [kind.of(stage, side) for kind, side in _SHAPE]


def map_product(stage: Stage, product: Product, setting: Setting, gpu: Gpu, choices: Choices) -> StageMapping:
    genes = [*shape_loci(stage), BUFFERS.of(stage)]
    ladders = [COUNTS] * len(_SHAPE) + [BUFFER_COUNTS]
    wanted = tuple(choices.wanted(gene, ladder) for gene, ladder in zip(genes, ladders, strict=True))
    counts = _best_counts(stage, product, setting, gpu, wanted)
    for gene, ladder, count in zip(genes, ladders, counts, strict=True):
        choices.record(gene, ladder, count)
    return product_mapping(stage, product, counts)


@lru_cache(maxsize=1024)
def _best_counts(
    stage: Stage, product: Product, setting: Setting, gpu: Gpu, wanted: tuple[int | None, ...]
) -> tuple[int, ...]:
    """Of the shapes that fit, the nearest to what is wanted, and of those the quickest."""

    def distance(counts: tuple[int, ...]) -> float:
        return sum(abs(math.log2(count / each)) for count, each in zip(counts, wanted, strict=True) if each)

    ranked: list[tuple[float, float, tuple[int, ...]]] = []
    for counts in sorted(combinations(*[COUNTS] * len(_SHAPE), BUFFER_COUNTS), key=distance):
        if ranked and distance(counts) > ranked[0][0]:
            break
        mapping = product_mapping(stage, product, counts)
        registers = SPARE_REGISTERS + accumulator_registers(mapping) + 8 * sum(counts[2:4])
        if (
            mapping.threads <= (setting.threads or MOST_THREADS)
            and registers <= registers_for(setting.threads or mapping.threads)
            and mapping.scratch_bytes <= gpu.shared_bytes
            and mapping.buffers <= mapping.steps
        ):
            ranked.append((distance(counts), estimate(mapping, setting, gpu), counts))
    return min(ranked)[2]


def product_mapping(stage: Stage, product: Product, counts: tuple[int, ...]) -> StageMapping:
    """`counts` are the values of the `shape_loci`, and then the buffers."""
    warp_rows, warp_columns, rows, columns, depth, buffers = counts
    down, across = product.layouts[0].adjacent, 2 * product.layouts[1].adjacent
    spreads = {
        product.column: ThreadMapping(LANES_OF_A_ROW * warp_columns, 4 * columns // across, across),
        product.row: ThreadMapping(ROWS_OF_A_WARP * warp_rows, 2 * rows // down, down),
        product.depth: ThreadMapping(1, product.instruction.depth * depth),
    }
    spreads |= {name: ThreadMapping() for name in stage.extents if name not in spreads}
    tiles = WarpTiles(product, (warp_rows, warp_columns), (rows, columns))
    digits = (product.column, LANES_OF_A_ROW), (product.row, ROWS_OF_A_WARP)
    return StageMapping(stage, spreads, (product.left, product.right), buffers, warp_tiles=tiles, warp_digits=digits)
