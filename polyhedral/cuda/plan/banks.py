"""Counts the bank conflicts of a block's accesses to shared memory, and pads an array's rows to avoid them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.cuda.machine import LINE_BYTES, VECTOR_BYTES, WARP, Gpu, round_up
from polyevo.polyhedral.cuda.plan.mapping import SharedTile, StageMapping
from polyevo.polyhedral.ir.nodes import Load, stride_along

_BANK_BYTES = 4
_MOST_THREADS = 128  # that are looked at
_MOST_GROWTH = 1.5
_SCRATCH_SHARE = 4  # of a block's shared memory, up to which operands' tiles may grow


@dataclass(frozen=True)
class BankPattern:
    """One instruction of all the threads."""

    digits: tuple[tuple[int, tuple[int, ...]], ...]  # of a thread's number: the radix, and how each subscript moves
    lanes: int
    count: int = 1  # how often a thread issues it
    idle: int = 0  # the last values of the first digit, whose threads skip it


@lru_cache(maxsize=4096)
def conflicts(pattern: BankPattern, shape: tuple[int, ...], itemsize: int) -> int:
    """The further passes over the banks. One pass serves 128 bytes of a warp's request."""
    strides = [itemsize * math.prod(shape[d + 1 :]) for d in range(len(shape))]
    starts: list[int | None] = [0]
    for position, (radix, moves) in enumerate(pattern.digits):
        step, used = sum(map(math.prod, zip(moves, strides, strict=True))), radix - pattern.idle * (not position)
        starts = [None if at is None or digit >= used else at + digit * step for digit in range(radix) for at in starts]
        del starts[_MOST_THREADS:]
    size = min(max(pattern.lanes * itemsize, _BANK_BYTES), VECTOR_BYTES)
    passes: dict[int, set[int]] = defaultdict(set)
    for thread, start in enumerate(starts):
        if start is not None:
            passes[thread // min(WARP, LINE_BYTES // size)].add(start // size)
    depths = (max(Counter(place % (LINE_BYTES // size) for place in each).values()) for each in passes.values())
    return pattern.count * sum(depth - 1 for depth in depths)


def best_pitch(shape: tuple[int, ...], itemsize: int, usual: int, patterns: Sequence[BankPattern]) -> int:
    """Its rows still start on a vector."""

    def cost(pitch: int) -> int:
        return sum(conflicts(each, (*shape[:-1], pitch), itemsize) for each in patterns)

    unit = VECTOR_BYTES // itemsize
    if len(shape) < 2 or shape[-1] < unit or not cost(usual):
        return usual
    least = round_up(shape[-1], unit)
    pitches = (each for each in range(least, least + LINE_BYTES // itemsize, unit) if each <= _MOST_GROWTH * usual)
    return min([usual, *pitches], key=cost)


def with_best_pitches(mapping: StageMapping, gpu: Gpu) -> StageMapping:
    """For the reads of its tiles. The copies can adapt to any pitch."""
    if not mapping.is_padded or not mapping.promoted:
        return mapping
    pitches = tuple(
        best_pitch(tile.spans, tile.operand.dtype.itemsize, tile.pitch, [_tile_pattern(mapping, tile)])
        for tile in mapping.shared_tiles
    )
    padded = replace(mapping, pitches=pitches)
    return padded if padded.scratch_bytes <= max(mapping.scratch_bytes, gpu.shared_bytes // _SCRATCH_SHARE) else mapping


def access_pattern(mapping: StageMapping, access: Load) -> BankPattern:
    forms = map(linear, access.subscripts)
    return _pattern(mapping, ({name: stride_along(form, name) or 0 for name in mapping.spreads} for form in forms))


def _tile_pattern(mapping: StageMapping, tile: SharedTile) -> BankPattern:
    return _pattern(mapping, (dict(coordinate.terms) for coordinate in tile.coordinates))


def _pattern(mapping: StageMapping, subscripts: Iterable[Mapping[str, int]]) -> BankPattern:
    """Each subscript is given by the factors of its indices."""
    used = [{name: factor for name, factor in each.items() if factor} for each in subscripts]
    places, digits = {name: spread.lanes for name, spread in mapping.spreads.items()}, []
    for name, radix in mapping.digits:
        digits.append((radix, tuple(places[name] * each.get(name, 0) for each in used)))
        places[name] *= radix
    along = [name for each in used[-1:] for name, factor in each.items() if factor == 1 and len(each) == 1]
    lanes, names = math.prod(mapping.spreads[name].lanes for name in along), {name for each in used for name in each}
    steps = mapping.steps if any(map(mapping.stage.is_loop, names)) else 1
    return BankPattern(tuple(digits), lanes, steps * math.prod(mapping.spreads[name].points for name in names) // lanes)
