"""The backward steps see each cell as the forward steps have left it. That serves where no later write changes what was
read, as in a recurrent layer, which writes `H(t)` once. Any other read goes through a copy of its window, which the
history can keep.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from polyevo.dsl.expr import Expr, Index, Read, rewrite
from polyevo.dsl.gradient.body import Body, SymbolicLoop, SymbolicTensor
from polyevo.dsl.gradient.forward.definitions import CellWrite, DefinedBlock, DefinedNest, Defining
from polyevo.dsl.gradient.ranges import affine_subscript, are_impossible, inequalities, over_steps
from polyevo.dsl.gradient.substitution import compare, guarded
from polyevo.dsl.gradient.windows import StepWindow, window_of
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.bounding import Bounds, Ranges
from polyevo.dsl.sizes.formula import ZERO, Formula, formula
from polyevo.dsl.sizes.linear import index


@dataclass(frozen=True)
class _Footprint:
    """The elements that a nest reads or writes."""

    subscripts: tuple[Expr, ...]
    ranges: Ranges
    loops: tuple[SymbolicLoop, ...]  # around it, from the block that owns the cell inwards
    order: int  # in the text


def add_snapshots(block: DefinedBlock, body: Body) -> None:
    """For the cells that this block owns. The body must be in the blocks around it."""
    _Snapshots(block, body).visit(block, ())


class _Snapshots:
    def __init__(self, owner: DefinedBlock, body: Body) -> None:
        self._body, self._outer = body, len(body.loops)
        self._orders: dict[int, int] = {}
        self._writes: dict[str, list[_Footprint]] = {cell.name: [] for cell in owner.cells}
        for order, (each, loops) in enumerate(_with_loops(owner, ())):
            self._orders[id(each)] = order
            if isinstance(each, CellWrite) and each.nest.target in owner.cells:
                self._writes[each.nest.target.name].append(
                    _Footprint(each.nest.subscripts, each.nest.ranges, loops, order)
                )

    def visit(self, block: DefinedBlock, loops: tuple[SymbolicLoop, ...]) -> None:
        loops, written = (*loops, block.loop), list(block.definitions)
        block.definitions.clear()
        copies: dict[tuple[str, StepWindow], SymbolicTensor] = {}
        with self._body.inside(block.loop):
            for each in written:
                if isinstance(each, DefinedBlock):
                    self.visit(each, loops)
                    copies.clear()
                else:
                    each = self._protected(each, block, loops, copies)
                block.definitions.append(each)
                if isinstance(each, CellWrite):
                    copies = {key: copy for key, copy in copies.items() if key[0] != each.nest.target.name} | _stored(
                        each
                    )

    def _protected(
        self,
        definition: DefinedNest | CellWrite,
        block: DefinedBlock,
        loops: tuple[SymbolicLoop, ...],
        copies: dict[tuple[str, StepWindow], SymbolicTensor],
    ) -> DefinedNest | CellWrite:
        nest, order = definition.nest, self._orders[id(definition)]

        def protected(node: Expr) -> Expr:
            if not isinstance(node, Read) or node.tensor not in self._writes:
                return node
            if self._stays(node.tensor, _Footprint(node.subscripts, nest.ranges, loops, order)):
                return node
            cell = self._body.tensors[node.tensor]
            key = cell.name, window_of(cell, node.subscripts, nest.ranges)
            if key not in copies:
                block.definitions.append(snapshot := self._snapshot(cell, key[1], definition.statement))
                copies[key] = snapshot.nest.target
            return Read(node.dtype, copies[key].name, key[1].inside(node.subscripts), node.position)

        definition = replace(definition, nest=nest.changed(lambda root: rewrite(root, protected)))
        if isinstance(definition, CellWrite) and nest.target.name in self._writes and not nest.reduction:
            stays = self._stays(nest.target.name, _Footprint(nest.subscripts, nest.ranges, loops, order + 1))
            return replace(definition, is_final=stays)
        return definition

    def _snapshot(self, cell: SymbolicTensor, window: StepWindow, statement: Comprehension) -> DefinedNest:
        copy = self._body.tensor(f"{cell.name}_seen", cell.dtype, window.shape)
        names = self._body.indices_for([None] * len(copy.shape))
        ranges, element = copy.whole(names), window.outside(names)
        tests = []
        for each, extent in zip(element, cell.shape, strict=True):
            tests += [] if self._body.is_nonnegative(each, ranges) else [compare("ge", each, ZERO)]
            tests += [] if self._body.is_nonnegative(extent - 1 - each, ranges) else [compare("lt", each, extent)]
        value = guarded(tests, cell.read(each.expr for each in element))
        return DefinedNest(copy.assigned(names, value), statement, is_snapshot=True)

    def _stays(self, cell: str, touch: _Footprint) -> bool:
        """Whether no later write reaches these elements."""
        outer = self._body.loops[: self._outer]
        return all(
            are_impossible([*_meeting(touch, write, outer), *later])
            for write in self._writes[cell]
            for later in _ways_to_be_later(touch, write)
        )


def _stored(write: CellWrite) -> dict[tuple[str, StepWindow], SymbolicTensor]:
    """A term that fills a window is a copy of it already."""
    nest, element = write.nest, write.read.subscripts
    window = window_of(nest.target, nest.subscripts, nest.ranges)
    is_whole = replace(nest, target=write.term, subscripts=element).covers and not nest.reduction
    fills = is_whole and window.shape == write.term.shape and window.inside(nest.subscripts) == element
    return {(nest.target.name, window): write.term} if fills else {}


def _with_loops(
    block: DefinedBlock, loops: tuple[SymbolicLoop, ...]
) -> Iterator[tuple[Defining, tuple[SymbolicLoop, ...]]]:
    loops = (*loops, block.loop)
    for each in block.definitions:
        yield from _with_loops(each, loops) if isinstance(each, DefinedBlock) else [(each, loops)]


def _meeting(touch: _Footprint, write: _Footprint, outer: Sequence[SymbolicLoop]) -> list[Formula]:
    """What is at least 0 where both touch one element. The write's indices and steps take a prime."""
    shared = {each.step.name for each in outer}

    def primed(form: Formula) -> Formula:
        def rename(node: Expr) -> Expr:
            return index(f"{node.name}'") if isinstance(node, Index) and node.name not in shared else node

        return formula(rewrite(over_steps(form).expr, rename))

    margins = [*_domain(touch, outer), *map(primed, _domain(write, ()))]
    for own, other in zip(
        map(affine_subscript, touch.subscripts), map(affine_subscript, write.subscripts), strict=True
    ):
        if own and other:
            margins += [over_steps(own) - primed(other), primed(other) - over_steps(own)]
    return margins


def _domain(touch: _Footprint, outer: Sequence[SymbolicLoop]) -> list[Formula]:
    steps: dict[str, Bounds] = {each.step.name: each.bounds for each in (*outer, *touch.loops)}
    return [over_steps(each) for each in inequalities({**steps, **touch.ranges})]


def _ways_to_be_later(touch: _Footprint, write: _Footprint) -> Iterator[list[Formula]]:
    equal: list[Formula] = []
    for own, other in zip(touch.loops, write.loops, strict=False):
        if own is not other:
            break
        gap = formula(index(f"{own.step.name}'")) - formula(index(own.step.name))
        yield [*equal, gap - 1]
        equal += [gap, -gap]
    if write.order >= touch.order:
        yield equal
