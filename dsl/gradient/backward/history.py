"""Gives each backward step what it needs of its forward step, and turns the steps around.

Most of that is computed again. Snapshots cannot be, nor the cells of inner blocks, since what they came from is
overwritten. Each step keeps either those or what the backward step needs of them, whichever has the lower ranks.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from polyevo.dsl.expr import Expr, Read, rewrite
from polyevo.dsl.gradient.backward.transposition import Contribution, transpose
from polyevo.dsl.gradient.body import Body, SymbolicLoop, SymbolicNest, SymbolicTensor, live_nests, tensors_read
from polyevo.dsl.gradient.forward.definitions import CellWrite, DefinedBlock, DefinedNest
from polyevo.dsl.gradient.ranges import with_bounds
from polyevo.dsl.gradient.substitution import substituted
from polyevo.dsl.sizes.formula import ONE, ZERO, formula, maximum
from polyevo.dsl.sizes.linear import index


def read_back(write: CellWrite, source: SymbolicTensor, target: SymbolicTensor, body: Body) -> SymbolicNest:
    """For each element of the write's term, the element of `source` that it goes to."""
    nest = write.nest
    term = Contribution(write.term, write.read.subscripts, (), source.read(nest.subscripts), nest.ranges, ())
    return transpose(term, target, body)[0]


def complete(reverse: SymbolicLoop, block: DefinedBlock, outliving: Iterable[str], body: Body) -> None:
    """`reverse` is the body's present block, and holds the backward nests, which write the `outliving` tensors."""
    needed = set(outliving)
    backward = live_nests(reverse.nests, needed)
    nests = {each.nest.target.name: each.nest for each in block.definitions if isinstance(each, DefinedNest)}
    lost = {each.nest.target.name for each in block.definitions if isinstance(each, DefinedNest) and each.is_snapshot}
    lost |= {cell.name for each in block.definitions if isinstance(each, DefinedBlock) for cell in each.cells}
    for each in block.definitions:
        if isinstance(each, CellWrite) and each.is_final:
            nests[each.term.name] = read_back(each, each.nest.target, each.term, body)
            lost.discard(each.term.name)
    kept = _kept(nests, lost, needed)

    reverse.nests.clear()
    for name, nest in nests.items():
        body.define(_recalled(nest.target, block, body) if name in kept else nest)
    reverse.nests[:] = [*live_nests(reverse.nests, needed), *backward]
    again = {name: body.tensor(name, nests[name].target.dtype, nests[name].target.shape) for name in nests}

    def turned(root: Expr) -> Expr:
        def renamed(node: Expr) -> Expr:
            if isinstance(node, Read) and node.tensor in again:
                return Read(node.dtype, again[node.tensor].name, node.subscripts, node.position)
            return node

        return substituted(rewrite(root, renamed), {block.loop.step: mirrored})

    reverse.step = body.step(f"{block.loop.step.name}_back")
    mirrored = reverse.mirrored
    reverse.nests[:] = [_changed(each, turned, again) for each in reverse.nests]


def _kept(nests: Mapping[str, SymbolicNest], lost: Collection[str], needed: Collection[str]) -> set[str]:
    """`nests` are in order."""

    def plan(keeps_results: bool) -> set[str]:
        kept = {name for name in lost if name in needed}
        missing: dict[str, set[str]] = {}  # the lost tensors that each is computed from
        for name, nest in nests.items():
            sources = (source for read in tensors_read(nest) for source in missing.get(read, ()))
            missing[name] = ({name} if name in lost else set(sources)) - kept
            if name in needed and missing[name]:
                kept |= {name} if keeps_results else missing[name]
                missing[name] = set()
        return kept

    def ranks(kept: set[str]) -> list[int]:
        return sorted((len(nests[name].target.shape) for name in kept), reverse=True)

    return min(plan(keeps_results=True), plan(keeps_results=False), key=ranks)


def _recalled(tensor: SymbolicTensor, block: DefinedBlock, body: Body) -> SymbolicNest:
    """The forward block stores the tensor at the end of each step, and the result fetches it."""
    lengths = [maximum([body.greatest(each.bounds.high - each.bounds.low, each.position), ONE]) for each in body.loops]
    shape = [maximum([extent, ZERO]) for extent in tensor.shape]  # which nothing checks in a block that never runs
    history = body.tensor(f"{tensor.name}_history", tensor.dtype, (*lengths, *shape))
    body.fill_before(block.loop, history)
    names = body.indices_for([None] * len(tensor.shape))
    element, ranges = tuple(map(index, names)), tensor.whole(names)
    place = (*((formula(each.step) - each.bounds.low).expr for each in body.loops), *element)
    block.loop.nests.append(SymbolicNest(history, place, None, tensor.read(element), ranges))
    return tensor.assigned(names, history.read(place))


def _changed(
    item: SymbolicNest | SymbolicLoop, change: Callable[[Expr], Expr], targets: Mapping[str, SymbolicTensor]
) -> SymbolicNest | SymbolicLoop:
    if isinstance(item, SymbolicNest):
        return replace(item.changed(change), target=targets.get(item.target.name, item.target))
    (bounds,) = with_bounds({"": item.bounds}, change).values()
    return replace(item, bounds=bounds, nests=[_changed(each, change, targets) for each in item.nests])
