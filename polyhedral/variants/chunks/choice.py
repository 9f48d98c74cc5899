"""Runs a panel a chunk of rows at a time, so that its matrices never exist whole, and skips what a mask rules out.

    A(s, t) = t <= s ? Dot(s, t) : -inf           for chunk in 0:S / 64 {
    ...                                     =>        A(s, t) = ... where s in 0:64, t in 0:64 * chunk + 64
    dK(t, d) +=! dA(s, t) * Q(s, d)                   ...
                                                      Part(t, d) +=! dA(s, t) * Q(64 * chunk + s, d)
                                                      dK(t, d) += Part(t, d) }

Skipping has premises (`masked.py`). Where one fails, all the chunks run again, over every column.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, permutations

from polyevo._core.dtypes import DType
from polyevo._core.records import Device
from polyevo.dsl.expr import Expr, Index, walk
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import typical
from polyevo.dsl.sizes.linear import index, integer, is_division, linear
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.polyhedral.variants.chunks.masked import breaches_of
from polyevo.polyhedral.variants.chunks.panels import Panel, find_panel
from polyevo.polyhedral.variants.chunks.writing import Skipping, chunked
from polyevo.polyhedral.variants.margins import column_limit, in_terms_of, margins_of
from polyevo.polyhedral.variants.variant import Variant, points_of, work_of

_MOST_TRIES = 6  # of statements and pairs of indices, for each panel
_MOST_PANELS = 4
_FEWEST_ROWS, _USUAL_ROWS = 16, 128  # in a chunk
_ROWS_FOR_A_THREAD = 32
_MOST_ON_A_GPU = 1 << 25  # elements in a chunk's matrix
_MOST_CACHED_COLUMNS = 4096
_DEEP = 128  # terms of a product for each element of a matrix
_OVERHEAD, _SHORT_ROW = 1.1, 24  # the latter: columns whose time a row loses to its chunk's short loops
_WORTH_TRYING, _TOO_LARGE_IF_SUMMED, _TOO_LARGE = 2 << 20, 8 << 20, 32 << 20  # bytes of a matrix


def in_chunks(program: SizedProgram, device: Device) -> Iterator[Variant]:
    """Each kind comes with chunks of the usual length, and of twice that."""
    for name, rewrite in ("masks", _without_masked), ("chunks", _with_less_memory):
        for ending, factor in ("", 1), ("2", 2):
            variant = Variant(name + ending, program, 1 - 0.01 * (factor - 1))
            for _ in range(_MOST_PANELS):
                if not (found := rewrite(variant.program, device, factor)):
                    break
                variant = replace(variant, program=found[0], gain=variant.gain * found[1])
            if variant.program is program:
                break
            yield variant


def large_panels(program: SizedProgram) -> Iterator[tuple[Panel, Skipping | None]]:
    """Those with whole columns that a guard or a large temporary leads to, each with what its mask rules out."""
    largest = (find_panel(program, *each[:3]) for each in _largest_temporaries(program))
    for panel in chain(islice(_guarded_panels(program), _MOST_TRIES), islice(largest, _MOST_TRIES)):
        if panel and panel.has_whole_columns:
            yield panel, _mask_of(program, panel)


def _without_masked(program: SizedProgram, device: Device, factor: int) -> tuple[SizedProgram, float] | None:
    for panel in islice(_guarded_panels(program), _MOST_TRIES):
        if not panel or not panel.has_whole_columns or not (mask := _mask_of(program, panel)):
            continue
        # Each row computes half a chunk's length of columns in vain, at each end of its range.
        shortest = chunked(program, panel, _FEWEST_ROWS, mask)
        if not shortest:
            continue
        wanted = max(shortest[1] // 8, 2 * _FEWEST_ROWS, _ROWS_FOR_A_THREAD * device.threads // _batch(program, panel))
        rows = max(min(_power_of_two(wanted), _power_of_two(typical(panel.rows.size) // 4), _USUAL_ROWS), _FEWEST_ROWS)
        rows = min(rows, _rows_on_cpu(program, panel, device))
        if device.kind == "cuda":
            quarter = _power_of_two(typical(panel.rows.size) // 4)
            rows = max(min(_rows_on_gpu(program, panel, device), quarter), _FEWEST_ROWS)
        if 1 < (period := _period(mask)) <= 2 * _USUAL_ROWS:
            rows = period * max(rows // period, 1)
        if result := chunked(program, panel, rows * factor, mask):
            overhead = _OVERHEAD + _SHORT_ROW / max(typical(panel.columns.size), 1)
            return result[0], work_of(program) / work_of(result[0]) / overhead
    return None


def _period(mask: Skipping) -> int:
    """Of a mask in blocks, whose edges the chunks should share."""
    return math.lcm(*(linear(each.operands[1]).constant for each in walk(*mask.margins) if is_division(each)))


def _guarded_panels(program: SizedProgram) -> Iterator[Panel | None]:
    for number, statement in enumerate(program.statements):
        names = dict.fromkeys(indices_of(margin) for margin in _margins(statement) if len(indices_of(margin)) == 2)
        for pair in () if statement.blocks else names:
            ordered = [each.index for each in statement.ranges if each.index in pair]
            yield from (find_panel(program, number, *each) for each in permutations(ordered))


def _margins(statement: Statement) -> Iterator[Expr]:
    for node in walk(statement.value):
        for outcome in (True, False) if node.dtype is DType.BOOL else ():
            yield from margins_of(node, outcome)


def _mask_of(program: SizedProgram, panel: Panel) -> Skipping | None:
    margins = dict.fromkeys(
        in_terms_of(margin, panel.rows.indices[number], column)
        for number, column in panel.columns.indices.items()
        for margin in _margins(program.statements[number])
    )
    usable = (each for each in margins if column_limit(each, integer(0), integer(0)))
    proved = {each: breaches for each in usable if (breaches := breaches_of(program, panel, each)) is not None}
    premises = dict.fromkeys(breach for each in proved.values() for breach in each)
    return Skipping(tuple(proved), tuple(premises)) if proved else None


def _with_less_memory(program: SizedProgram, device: Device, factor: int) -> tuple[SizedProgram, float] | None:
    for number, row, column, size in islice(_largest_temporaries(program), _MOST_TRIES):
        if not (panel := find_panel(program, number, row, column)):
            continue
        rows = (_rows_on_gpu if device.kind == "cuda" else _rows_on_cpu)(program, panel, device)
        if result := chunked(program, panel, rows * factor, None):
            # Without a sum over the rows, fusion keeps the matrices in tiles too.
            is_computed = any(
                program.statements[n].reduction and program.statements[n].target in panel.matrices for n in panel.inside
            )
            least = _TOO_LARGE_IF_SUMMED if _is_summed(program, panel) else _TOO_LARGE if is_computed else math.inf
            return result[0], 1.05 if size >= least else 0.9
    return None


def _largest_temporaries(program: SizedProgram) -> Iterator[tuple[int, str, str, int]]:
    """The statement that first writes each, its two longest indices in either order, and its bytes.

    Only one that outweighs every argument is worth the trouble.
    """
    sizes = {name: math.prod(map(typical, sizes_of(t))) * t.dtype.itemsize for name, t in program.tensors.items()}
    least = max(_WORTH_TRYING, *(1.5 * sizes[name] for name in program.inputs + program.outputs))
    writers = {each.target: number for number, each in reversed(list(enumerate(program.statements)))}
    for name in sorted((each for each in writers if sizes[each] >= least), key=lambda each: -sizes[each]):
        statement, extents = program.statements[writers[name]], list(map(typical, sizes_of(program.tensors[name])))
        bare = [
            (each.name, size)
            for each, size in zip(statement.subscripts, extents, strict=True)
            if isinstance(each, Index)
        ]
        longest = sorted(bare, key=lambda each: -each[1])[:2]
        for row, column in (
            permutations([each[0] for each in bare if each in longest], 2) if not statement.blocks else ()
        ):
            yield writers[name], row, column, sizes[name]


def _is_summed(program: SizedProgram, panel: Panel) -> bool:
    """Whether some result takes a part from every chunk."""
    return any(index(panel.rows.indices[each]) not in program.statements[each].subscripts for each in panel.inside)


def _rows_on_cpu(program: SizedProgram, panel: Panel, device: Device) -> int:
    """Few, if each thread then has whole matrices in its cache. Otherwise enough to pay for each pass over a sum."""
    batch = _batch(program, panel)
    rows = _power_of_two(max(_USUAL_ROWS, device.threads * _ROWS_FOR_A_THREAD // batch))
    if not _is_summed(program, panel):
        return rows
    if batch % device.threads == 0 and typical(panel.columns.size) <= _MOST_CACHED_COLUMNS:
        return _ROWS_FOR_A_THREAD
    is_deep = any(points_of(program.statements[n]) >= _DEEP * batch * _area(panel) for n in panel.inside)
    return 2 * rows if is_deep and typical(panel.rows.size) >= 4 * rows else rows


def _area(panel: Panel) -> int:
    return max(typical(panel.rows.size) * typical(panel.columns.size), 1)


def _rows_on_gpu(program: SizedProgram, panel: Panel, device: Device) -> int:
    """Enough that each launch has a tile of them for every multiprocessor, if the matrices then stay small enough."""
    batch = _batch(program, panel)
    fitting = _MOST_ON_A_GPU // (batch * typical(panel.columns.size))
    return _power_of_two(max(min(device.threads * _USUAL_ROWS // batch, fitting), _USUAL_ROWS))


def _batch(program: SizedProgram, panel: Panel) -> int:
    """How many matrices the smallest tensor of them holds. Threads can share those too."""
    elements = (math.prod(map(typical, sizes_of(program.tensors[name]))) for name in panel.matrices)
    return max(min(elements, default=0) // _area(panel), 1)


def _power_of_two(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
