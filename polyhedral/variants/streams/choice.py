"""Decides which chains to stream, in which form and in blocks of what length."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from polyevo._core.records import Device
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.extents import greatest, typical
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.polyhedral.variants.editing import Editor, reads_of
from polyevo.polyhedral.variants.streams.chains import Chain, find_chain, is_whole, reduced_indices
from polyevo.polyhedral.variants.streams.running import RunningWriter, can_run_in_turn
from polyevo.polyhedral.variants.streams.splitting import SplitWriter
from polyevo.polyhedral.variants.tables import extents_of, in_memory_order
from polyevo.polyhedral.variants.variant import Variant

_MOST_TRIES, _MOST_CHAINS = 6, 3
_FEWEST_TERMS = 1024  # for one result
_COLUMNS, _TERMS = 256, 4096  # in a block: where it has matrices, and where it has none
_MOST_STEPS = 4096  # each rounds the sums so far
_CACHE = 512 << 10  # bytes that a thread can read twice at little cost
_LARGEST_PARTS = 8 << 20  # bytes

Form = Callable[[SizedProgram, Chain, int, Device], tuple[SizedProgram, float] | None]


def as_streams(program: SizedProgram, device: Device) -> Iterator[Variant]:
    """Each form comes with blocks of the usual length, and of twice that."""
    for name, form in ("splits", _split), ("streams", _in_turn):
        for ending, factor in ("", 1), ("2", 2):
            variant = Variant(name + ending, program, 1 - 0.01 * (factor - 1))
            for _ in range(_MOST_CHAINS):
                made = (form(variant.program, *each, device) for each in _chains(variant.program, factor))
                if not (found := next(filter(None, made), None)):
                    break
                variant = replace(variant, program=found[0], gain=variant.gain * found[1])
            if variant.program is program:
                break
            yield variant


def _chains(program: SizedProgram, factor: int) -> Iterator[tuple[Chain, int]]:
    for number, column, others in islice(_long_reductions(program), _MOST_TRIES):
        if chain := find_chain(program, number, column):
            has_products = any(link.reduced - {link.column} for link in chain.feeders)
            wanted = (_COLUMNS if has_products else max(_TERMS // others, 1)) * factor
            if typical(chain.size) >= 2 * wanted:
                yield chain, _dividing(chain, wanted)


def _long_reductions(program: SizedProgram) -> Iterator[tuple[int, str, int]]:
    """Each with its outermost loop that can be cut, and the terms for one step of that."""
    for number, statement in enumerate(program.statements):
        if statement.reduction in ("add", "max", "min") and statement.reset and statement.value.dtype.is_float:
            extents = {name: typical(size) for name, size in extents_of(statement.ranges).items()}
            reduced = reduced_indices(statement) & indices_of(statement.value) if is_whole(program, statement) else ()
            terms = math.prod(extents[name] for name in reduced)
            loops = [
                name for name in in_memory_order(statement.value, extents) if name in reduced and extents[name] > 3
            ]
            if terms >= _FEWEST_TERMS and loops:
                yield number, loops[0], terms // extents[loops[0]]


def _dividing(chain: Chain, wanted: int) -> int:
    """A length near this one that leaves little over, and is whole vectors if it can be."""
    size = chain.size
    if not isinstance(size, int):
        return wanted
    near = range(wanted * 2 // 3 + 1, min(wanted * 3 // 2, size // 2) + 1)
    return min(near, key=lambda each: ((size % each + (4 if each % 16 else 0)) / each, abs(each - wanted)))


def _split(program: SizedProgram, chain: Chain, length: int, device: Device) -> tuple[SizedProgram, float] | None:
    results = sum(_bytes(program, link.statement.target) for link in chain.links)
    if results * (typical(chain.size) // length) > max(_LARGEST_PARTS, _streamed_bytes(program, chain) // 8):
        return None
    return SplitWriter(program, chain, length).program(), _gain(program, chain, device, 1.2)


def _in_turn(program: SizedProgram, chain: Chain, length: int, device: Device) -> tuple[SizedProgram, float] | None:
    if not can_run_in_turn(chain) or not chain.matrices or _rows(program, chain) < 16 * device.threads:
        return None
    if greatest(chain.size) > _MOST_STEPS * length:
        return None
    return RunningWriter(Editor(program), chain, length).program(), _gain(program, chain, device, 1.1)


def _gain(program: SizedProgram, chain: Chain, device: Device, at_best: float) -> float:
    """A stream pays where what one row, or one tile of rows, needs twice does not stay in the cache."""
    first = chain.links[0]
    rows = _rows(program, chain)
    if chain.matrices:
        extents = extents_of(chain.feeders[0].statement.ranges)
        width = math.prod(typical(extents[name]) for name in chain.feeders[0].reduced)
        reread = max(width, min(rows, 32)) * typical(chain.size) * 4
    else:
        stored = {each.tensor for each in reads_of(first.statement)} - set(program.inputs)
        reread = 0 if stored else _streamed_bytes(program, chain) // rows * _adjacent_rows(chain)
    return at_best if reread > 2 * _CACHE and device.kind == "cpu" else 0.8


def _adjacent_rows(chain: Chain) -> int:
    """Where rows lie innermost, a vector's worth of them pass through the cache together."""
    first = chain.links[0]
    innermost = in_memory_order(first.statement.value, extents_of(first.statement.ranges))[-1]
    return 1 if innermost in first.reduced else min(typical(extents_of(first.statement.ranges)[innermost]), 64)


def _rows(program: SizedProgram, chain: Chain) -> int:
    return math.prod(map(typical, sizes_of(program.tensors[chain.links[0].statement.target])))


def _streamed_bytes(program: SizedProgram, chain: Chain) -> int:
    first = chain.links[0].statement
    return math.prod(map(typical, extents_of(first.ranges).values())) * first.value.dtype.itemsize


def _bytes(program: SizedProgram, name: str) -> int:
    return math.prod(map(typical, sizes_of(program.tensors[name]))) * program.tensors[name].dtype.computed.itemsize
