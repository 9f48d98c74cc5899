"""Never stores a panel's matrices: each pass computes their tiles again, and takes all the reductions that are ready.

Attention is one pass, since its sums can follow their maximum (`running.py`). Its gradient is three: one for the rows'
statistics, one for the sums along rows, and one for those along columns. Each is a joint (`tiles.py`), and skips the
tiles that a mask rules out. Where a sum is not finite, or a premise of the mask fails, passes without these shortcuts
run as well.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from polyevo._core.records import Device
from polyevo.dsl.expr import Expr
from polyevo.dsl.sized import SizedProgram, Statement, Tensor
from polyevo.dsl.sizes.extents import Size, greatest, typical
from polyevo.dsl.sizes.linear import index
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import indices_of, substitute
from polyevo.polyhedral.variants.chunks.choice import large_panels
from polyevo.polyhedral.variants.chunks.panels import Direction, Panel
from polyevo.polyhedral.variants.chunks.writing import Skipping
from polyevo.polyhedral.variants.editing import Editor, exceeds, has_gathers, reads_of, whole, without_positions
from polyevo.polyhedral.variants.margins import COLUMN, ROW
from polyevo.polyhedral.variants.streams.blocks import applied
from polyevo.polyhedral.variants.streams.chains import Chain, Link, find_chain, is_whole, reduced_indices
from polyevo.polyhedral.variants.streams.running import can_run_in_turn
from polyevo.polyhedral.variants.streams.tiles import TILE, TileWriter, row_indices, rows_of
from polyevo.polyhedral.variants.tables import extents_of, in_memory_order, ranges_of
from polyevo.polyhedral.variants.variant import Variant

_MOST_PANELS, _MOST_PASSES = 4, 6
_MOST_TILES = 4096  # each rounds the sums so far
_WIDEST = 128  # elements for each row, of one result or operand
_MOST_HELD = 320  # elements for each row, of all the results of a pass
_MOST_TOGETHER = 200  # likewise, of results that could also have a pass each
_ROWS_FOR_A_MULTIPROCESSOR = 16

Premise = tuple[Statement, Expr]  # a condition that must not hold at any point of the statement


def in_tiles(program: SizedProgram, device: Device) -> Iterator[Variant]:
    """Only a GPU's kernels can hold a loop. A CPU's caches hold whole rows instead."""
    made = program
    for _ in range(_MOST_PANELS if device.kind == "cuda" else 0):
        found = (_rewritten(made, panel, mask, device) for panel, mask in large_panels(made))
        if not (further := next(filter(None, found), None)):
            break
        made = further
    if made is not program:
        yield Variant("tiles", made)


@dataclass(frozen=True)
class _PanelPass:
    chain: Chain
    row: str  # in its first link
    is_transposed: bool  # whether it runs along the panel's rows


def _rewritten(program: SizedProgram, panel: Panel, mask: Skipping | None, device: Device) -> SizedProgram | None:
    if not _can_be_computed_again(program, panel):
        return None
    quick, plain = (list(_Order(program, panel).steps(may_stream=each)) for each in (True, False))
    chains, again = ([each.chain for each in steps if isinstance(each, _PanelPass)] for steps in (quick, plain))
    if not 0 < len(again) <= _MOST_PASSES or not all(_fits_a_block(program, each, device) for each in chains + again):
        return None
    editor, statements = Editor(program), program.statements
    premises = [(statements[number], condition) for number, condition in (mask.breaches if mask else ())]
    links = (link for chain in chains for link in chain.links)
    premises += (_is_finite(editor, link.statement) for link in links if link.statement.reduction == "add")
    flag, lowering = editor.flag(statements[panel.inside[0]])
    retry = editor.retry(lowering, flag, first=1)
    made = [*_written(editor, quick, mask.margins if mask else ()), lowering, *_tests(editor, lowering, flag, premises)]
    made += (replace(each, blocks=(retry, *each.blocks)) for each in _written(editor, plain, None))
    return editor.finished([*(statements[n] for n in panel.before), *made, *(statements[n] for n in panel.after)])


def _can_be_computed_again(program: SizedProgram, panel: Panel) -> bool:
    """Each statement fills a whole tensor from ones that are final, and only reductions read the matrices."""
    statements = [program.statements[number] for number in panel.inside]
    for position, (number, each) in enumerate(zip(panel.inside, statements, strict=True)):
        later = {other.target for other in statements[position:]}
        is_first = all(other.target != each.target for other in statements[:position])
        is_matrix, is_added = each.target in panel.matrices, bool(each.reduction) and not each.reset
        if not is_whole(program, each) or has_gathers(each.value) or each.reduction in ("argmin", "argmax"):
            return False
        if is_added == is_first and (is_first or not is_matrix):
            return False
        own = each.subscripts if is_matrix and not is_first else None
        if any(r.tensor in later and (r.tensor, r.subscripts) != (each.target, own) for r in reads_of(each)):
            return False
        if number in panel.columns.indices and not is_matrix:
            reduced = reduced_indices(each) & {panel.rows.indices[number], panel.columns.indices[number]}
            reads_a_matrix = any(read.tensor in panel.matrices for read in reads_of(each))
            if len(reduced) != 1 or not each.value.dtype.is_float or not reads_a_matrix:
                return False
    return True


class _Order:
    """Puts a panel's statements into passes."""

    def __init__(self, program: SizedProgram, panel: Panel) -> None:
        self.program, self.panel = program, panel
        self.pending = {n: program.statements[n] for n in panel.inside}
        self.feeders = {n: self.pending.pop(n) for n in panel.inside if program.statements[n].target in panel.matrices}

    def steps(self, *, may_stream: bool) -> Iterator[Statement | _PanelPass]:
        while self.pending:
            first = next(iter(self.pending))
            yield self._pass(first, may_stream) if first in self.panel.columns.indices else self.pending.pop(first)

    def _pass(self, first: int, may_stream: bool) -> _PanelPass:
        panel, along = self.panel, self._direction(first)
        numbers = [n for n in self.pending if n in panel.columns.indices and self._direction(n) is along]
        links = self._streamed(first, numbers, along) if may_stream else {}
        if len(links) < 2:
            own = self._feeding([self.pending[first]]).keys()
            related = (n for n in numbers if own & self._feeding([self.pending[n]]).keys())
            ready = (n for n in related if not self._awaited(n, self.pending[n]))
            links = {n: Link(self.pending[n], along.indices[n]) for n in ready}
            while len(links) > 1 and sum(_widths(self._chain(links, along))) > _MOST_TOGETHER:
                links.popitem()
        for number in links:
            del self.pending[number]
        is_transposed = along is panel.rows
        row = (panel.columns if is_transposed else panel.rows).indices[first]
        return _PanelPass(self._chain(links, along), row, is_transposed)

    def _chain(self, links: dict[int, Link], along: Direction) -> Chain:
        feeders = self._feeding([link.statement for link in links.values()])
        return Chain(
            along.size,
            (),
            tuple(Link(each, along.indices[n]) for n, each in feeders.items()),
            (),
            tuple(links.values()),
            (),
            {each.target: along.dimensions[each.target] for each in feeders.values()},
        )

    def _streamed(self, first: int, numbers: list[int], along: Direction) -> dict[int, Link]:
        """An extreme, and the sums that can follow it and need nothing else that is pending."""
        chain = find_chain(self.program, first, along.indices[first])
        found = {link.statement.target: link for link in chain.links} if chain and can_run_in_turn(chain) else {}
        links: dict[int, Link] = {}
        for number in numbers:
            link = found.get(self.pending[number].target)
            if (
                not link
                or link.column != along.indices[number]
                or not self._awaited(number, link.statement) <= {*links}
            ):
                continue
            feeders = self._feeding([link.statement])
            if feeders and not any(self._awaited(n, each) for n, each in feeders.items()):
                links[number] = link
        return links if first in links else {}

    def _direction(self, number: int) -> Direction:
        panel = self.panel
        return panel.rows if panel.rows.indices[number] in reduced_indices(self.pending[number]) else panel.columns

    def _feeding(self, readers: Sequence[Statement]) -> dict[int, Statement]:
        """The statements that compute the matrices which these need, in order."""
        needed, found = {read.tensor for each in readers for read in reads_of(each)}, {}
        for number, each in reversed(self.feeders.items()):
            if each.target in needed:
                found[number] = each
                needed |= {read.tensor for read in reads_of(each)}
        return dict(reversed(found.items()))

    def _awaited(self, number: int, statement: Statement) -> set[int]:
        """The pending statements that must run before it."""
        readers = [statement, *self._feeding([statement]).values()]
        needed = {statement.target, *(read.tensor for each in readers for read in reads_of(each))}
        return {n for n, each in self.pending.items() if n < number and each.target in needed}


def _widths(chain: Chain) -> Iterator[int]:
    """The elements for each row, of each result."""
    for link in chain.links:
        extents, rows = extents_of(link.statement.ranges), row_indices(chain, link)
        yield math.prod(greatest(size) for name, size in extents.items() if name not in {*rows, *link.reduced})


def _fits_a_block(program: SizedProgram, chain: Chain, device: Device) -> bool:
    """Whether there are rows enough for all blocks, and each row's results, tiles and operands are few."""
    widths = list(_widths(chain))
    depths = (
        math.prod(greatest(extents_of(each.statement.ranges)[name]) for name in each.reduced) for each in chain.feeders
    )
    tiles = (
        math.prod(map(typical, sizes_of(program.tensors[name]))) // (rows_of(chain) * typical(chain.size)) * TILE
        for name in chain.matrices
    )
    return (
        max(*widths, *depths, *(each // 2 for each in tiles)) <= _WIDEST
        and sum(widths) <= _MOST_HELD
        and typical(chain.size) >= 2 * TILE
        and greatest(chain.size) <= _MOST_TILES * TILE
        and rows_of(chain) >= _ROWS_FOR_A_MULTIPROCESSOR * device.threads
    )


def _written(
    editor: Editor, steps: Sequence[Statement | _PanelPass], margins: Sequence[Expr] | None
) -> list[Statement]:
    """With no margins given, the passes take no shortcut at all."""
    straight = margins or ()
    transposed = [substitute(each, {ROW: index(COLUMN), COLUMN: index(ROW)}) for each in straight]
    made: list[Statement] = []
    for step in steps:
        if isinstance(step, _PanelPass):
            writer = TileWriter(editor, step.chain, is_tested=margins is not None)
            made += writer.joint(step.row, transposed if step.is_transposed else straight)
        else:
            made.append(step)
    return made


def _is_finite(editor: Editor, like: Statement) -> Premise:
    element, ranges = whole(tensor := editor.tensors[like.target])
    return replace(like, ranges=ranges), exceeds(editor.read(like, tensor, element))


def _tests(editor: Editor, like: Statement, flag: Tensor, premises: Sequence[Premise]) -> Iterator[Statement]:
    """One for all the conditions of a shape, since each is a launch or two."""
    conditions: dict[tuple[Size, ...], dict[Expr, None]] = defaultdict(dict)
    for statement, condition in premises:
        extents = extents_of(statement.ranges)
        names = [name for name in in_memory_order(condition, extents) if name in indices_of(condition)]
        common = substitute(without_positions(condition), {name: index(f"d{d}") for d, name in enumerate(names)})
        conditions[tuple(extents[name] for name in names)][common] = None
    for shape, own in conditions.items():
        ranges = ranges_of({f"d{d}": size for d, size in enumerate(shape)})
        yield editor.raising(like, flag, applied("or", *own), ranges)
