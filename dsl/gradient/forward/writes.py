"""A statement whose target is a cell, as nests that compute a term, and one write of that term.

H(t, b, n) = tanh(Z(b, n))      =>      H_new(b, n) = tanh(Z(b, n));  H(t, b, n) = H_new(b, n)
"""

from collections.abc import Container
from dataclasses import replace
from functools import partial

from polyevo.dsl.check.promotion import is_narrow
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Expr, Read, indices_of, is_scattering
from polyevo.dsl.gradient.body import Body, SymbolicNest, SymbolicTensor
from polyevo.dsl.gradient.forward.definitions import CellWrite, DefinedNest
from polyevo.dsl.gradient.forward.versions import new_version
from polyevo.dsl.gradient.ranges import has_step, is_fixed
from polyevo.dsl.gradient.substitution import guarded, substituted, undecided, within
from polyevo.dsl.gradient.windows import moving_side
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.bounding import Bounds
from polyevo.dsl.sizes.formula import ZERO, Formula, formula, maximum
from polyevo.dsl.sizes.linear import index


def write_cell(
    nest: SymbolicNest, written: Comprehension, local: Container[str], body: Body
) -> list[DefinedNest | CellWrite]:
    """`local` has the tensors that the statement's own block has defined."""
    cell, left = nest.target, indices_of(*nest.subscripts)
    # A narrow temporary that is added to would be held in a wider type, and not rounded as the program rounds it.
    adds = nest.reduction == "add" and cell.dtype is cell.dtype.computed and not is_narrow(cell.dtype)
    needs_old = nest.reduction and not adds
    is_scatter = any(map(is_scattering, nest.subscripts))
    if nest.reset or (is_scatter and needs_old) or not all(is_fixed(nest.ranges[name]) for name in left):
        whole = body.tensor(f"{cell.name}_new", cell.dtype, cell.shape)
        nests = new_version(replace(nest, target=whole), None if nest.reset else cell, body)
        copy = cell.assigned(body.indices_for(nest.subscripts), nest.value)
        return [*(DefinedNest(each, written) for each in nests), _write(copy, written, whole, copy.subscripts)]

    boxes = {name: _box(nest, name, written, body) for name in left}
    offsets: dict[Expr, Formula] = {index(name): low for name, (low, _) in boxes.items() if low != ZERO}
    shape, element = tuple(high - low for low, high in boxes.values()), tuple(map(index, left))
    ranges = {name: nest.ranges[name] for name in left}
    write = SymbolicNest(cell, nest.subscripts, "add" if adds else None, nest.value, ranges, reset=False)
    subscripts = tuple((formula(each) - offsets.get(each, ZERO)).expr for each in element)
    if isinstance(nest.value, Read) and nest.value.tensor in local and not needs_old:
        source = body.tensors[nest.value.tensor]
        is_copy = nest.value.subscripts == element and ranges.keys() == nest.ranges.keys()
        if is_copy and source.dtype is cell.dtype and replace(nest, target=source, subscripts=element).covers:
            return [_write(write, written, source, element)]

    moved = nest.changed(partial(substituted, values={each: formula(each) + low for each, low in offsets.items()}))
    own = {name: Bounds(*(end - offsets.get(index(name), ZERO) for end in moved.ranges[name])) for name in moved.ranges}
    nests, old = [], None
    if needs_old:
        old = body.tensor(f"{cell.name}_old", cell.dtype, shape)
        tests = undecided((test for name in left for test in within(formula(index(name)), own[name])), old.whole(left))
        nests.append(old.assigned(left, guarded(tests, cell.read(moved.subscripts))))
    term = body.tensor(f"{cell.name}_{'term' if adds else 'new'}", cell.dtype, shape)
    nests += new_version(replace(moved, target=term, subscripts=element, ranges=own), old, body)
    return [*(DefinedNest(each, written) for each in nests), _write(write, written, term, subscripts)]


def _write(nest: SymbolicNest, written: Comprehension, term: SymbolicTensor, subscripts: tuple[Expr, ...]) -> CellWrite:
    read = Read(term.dtype, term.name, subscripts, NOWHERE)
    return CellWrite(replace(nest, value=term.read(subscripts)), written, term, read)


def _box(nest: SymbolicNest, name: str, written: Comprehension, body: Body) -> Bounds:
    """Values of a left-hand index that enclose its own, and are as many at each step."""
    low, high = nest.ranges[name]
    if not has_step(low) and not has_step(high):
        return Bounds(low, high)
    if (side := moving_side(low, high)) and side.extent:
        return Bounds(side.offset, side.offset + side.extent)
    if index(name) in nest.subscripts:
        return Bounds(ZERO, nest.target.shape[nest.subscripts.index(index(name))])
    return Bounds(low, low + maximum([body.greatest(high - low, written.position), ZERO]))
