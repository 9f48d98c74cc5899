"""Finds the contractions that tensor cores can compute, from their operands' indices, and shares them among warps."""

import math
from functools import lru_cache
from itertools import product as combinations

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Const, Expr
from polyevo.polyhedral.cuda.instructions import FRAGMENT, MATRIX_PRODUCTS
from polyevo.polyhedral.cuda.machine import (
    MOST_THREADS,
    VECTOR_BYTES,
    WARP,
    Gpu,
    power_of_two_in,
    registers_for,
)
from polyevo.polyhedral.cuda.plan.cost import SPARE_REGISTERS, accumulator_registers, estimate
from polyevo.polyhedral.cuda.plan.mapping import Product, Setting, StageMapping, ThreadMapping, WarpTiles
from polyevo.polyhedral.cuda.plan.threads import BUFFER_COUNTS, BUFFERS, PAD, block_shape_kind
from polyevo.polyhedral.cuda.plan.traits import range_divisor, traits_of, varies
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
def find_product(stage: Stage) -> Product | None:
    """A sum of products of two 16-bit floats, each of which has an axis that the other lacks, and which share a loop.

    Any other axis is a batch, and any other loop runs outside.
    """
    if len(stage.folds) != 1 or stage.folds[0].op != "add" or stage.updates or any(map(varies, stage.loops)):
        return None
    term = stage.folds[0].term
    if not isinstance(term, Apply) or (term.op, term.dtype) != ("mul", DType.FLOAT32):
        return None
    dtype = next((each for each in MATRIX_PRODUCTS if all(_fits(factor, each) for factor in term.arguments)), None)
    if dtype is None or not all(map(loads_in, term.arguments)):
        return None
    left, right = (each.operand if isinstance(each, Cast) else Cast(dtype, each) for each in term.arguments)
    rows = [axis.name for axis in stage.axes if axis.name in indices_of(left) - indices_of(right)]
    columns = [axis.name for axis in stage.axes if axis.name in indices_of(right) - indices_of(left)]
    depths = [loop.name for loop in stage.loops if loop.name in indices_of(left) & indices_of(right)]
    if not (rows and columns and depths):
        return None
    row, column, depth = (_longest(stage, names, left, right) for names in (rows, columns, depths))
    names = list(stage.extents)
    is_forwards = names.index(row) < names.index(column)  # the columns should run along the target
    return Product(left, right, row, column, depth) if is_forwards else Product(right, left, column, row, depth)


def _fits(value: Expr, dtype: DType) -> bool:
    """Whether a 16-bit type holds the value exactly: it is one of that type, picked or with another sign."""
    match value:
        case Cast(operand=operand):
            return operand.dtype is dtype
        case Const(value=number):
            return abs(number) <= _MOST_IN_BOTH and float(dtype.numpy.type(number)) == number
        case Apply(op=op, arguments=arguments) if op in _EXACT:
            return all(_fits(each, dtype) for each in arguments[op == "select" :])
    return False


def _longest(stage: Stage, names: list[str], *operands: Expr) -> str:
    """The index that fills fragments best; among equals, one that is contiguous in memory."""

    def merit(name: str) -> tuple[int, bool, int]:
        is_contiguous = any(stride_along(each.offset, name) == 1 for each in loads_in(*operands))
        return min(stage.extents[name], FRAGMENT), is_contiguous, stage.extents[name]

    return max(names, key=merit)


def usable_product(stage: Stage, gpu: Gpu) -> Product | None:
    found = find_product(stage)
    return found if found and gpu.architecture >= MATRIX_PRODUCTS[found.left.dtype].since else None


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
    is_padded = choices.flag(PAD.of(stage), True)
    counts = _best_counts(stage, product, setting, gpu, wanted, is_padded)
    for gene, ladder, count in zip(genes, ladders, counts, strict=True):
        choices.record(gene, ladder, count)
    return _mapping(stage, product, counts, is_padded)


@lru_cache(maxsize=1024)
def _best_counts(
    stage: Stage, product: Product, setting: Setting, gpu: Gpu, wanted: tuple[int | None, ...], is_padded: bool
) -> tuple[int, ...]:
    """Of the shapes that fit, the nearest to what is wanted, and of those the quickest."""

    def distance(counts: tuple[int, ...]) -> float:
        return sum(abs(math.log2(count / each)) for count, each in zip(counts, wanted, strict=True) if each)

    ranked: list[tuple[float, float, tuple[int, ...]]] = []
    for counts in sorted(
        combinations(*[COUNTS] * len(_SHAPE), BUFFER_COUNTS if wanted[-1] else (1, 2, 3)), key=distance
    ):
        if ranked and distance(counts) > ranked[0][0]:
            break
        mapping = _mapping(stage, product, counts, is_padded)
        registers = SPARE_REGISTERS + accumulator_registers(mapping) + 8 * sum(counts[2:4])
        if (
            mapping.threads <= (setting.threads or MOST_THREADS)
            and registers <= registers_for(setting.threads or mapping.threads)
            and mapping.scratch_bytes <= gpu.shared_bytes
            and mapping.buffers <= mapping.steps
        ):
            ranked.append((distance(counts), estimate(mapping, setting, gpu), counts))
    return min(ranked)[2]


def _mapping(stage: Stage, product: Product, counts: tuple[int, ...], is_padded: bool) -> StageMapping:
    warp_rows, warp_columns, rows, columns, depth, buffers = counts
    threads = WARP * warp_rows * warp_columns
    height, width = FRAGMENT * warp_rows * rows, FRAGMENT * warp_columns * columns
    stored = [each for each in traits_of(stage).accesses if not each.is_repeated and each.contiguous == product.column]
    widest = max((each.widest for each in stored), default=1)
    lanes = power_of_two_in(range_divisor(stage, product.column), min(widest, VECTOR_BYTES // 2))
    across = min(width // lanes, threads)
    spreads = {
        product.column: ThreadMapping(across, width // lanes // across, lanes),
        product.row: ThreadMapping(threads // across, height * across // threads),
        product.depth: ThreadMapping(1, FRAGMENT * depth),
    }
    spreads |= {name: ThreadMapping() for name in stage.extents if name not in spreads}
    warp_tiles = WarpTiles(product, (warp_rows, warp_columns), (rows, columns))
    return StageMapping(stage, spreads, (product.left, product.right), buffers, is_padded, warp_tiles=warp_tiles)
