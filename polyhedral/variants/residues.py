"""Splits indices by the residues that a guard tests, so that the terms which it makes zero are never formed.

    Y(h) +=! (y % 2 == 0 ? X(y / 2) : 0) * K(p)          Y0(h) +=! X(h - p) * K(2 * p + 1)
        where y = h + 1 - p                        =>     Y1(h) +=! X(h + 1 - p) * K(2 * p)
                                                          Y(2 * h) = Y0(h)   Y(2 * h + 1) = Y1(h)

That is a transposed convolution. A zero times an infinity is NaN, so unless the other factors are finite the statement
runs again as written.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from polyevo._core.dtypes import DType
from polyevo._core.records import Device
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, Read, rewrite, walk
from polyevo.dsl.sized import Range, SizedProgram, Statement
from polyevo.dsl.sizes.extents import formula, least, size_of, typical
from polyevo.dsl.sizes.linear import expression, index, integer, is_affine, is_division, is_size, linear
from polyevo.polyhedral.ir.guards import intervals_of, sizes_of
from polyevo.polyhedral.ir.nodes import constant, folded, indices_of, substitute
from polyevo.polyhedral.variants.editing import Editor, exceeds, reads_of
from polyevo.polyhedral.variants.variant import Variant, rewritten_where_it_pays

_MOST_CLASSES = 16  # each is a statement to compile
_MANY_FILTERS = 8
_OVERHEAD = 1.3


@dataclass(frozen=True)
class _Residue:
    """The guard holds only where `dividend % modulus == remainder`."""

    left: str  # an index of the target; it and the other stand in the dividend
    reduced: str
    dividend: Expr
    modulus: int
    remainder: int


def by_residues(program: SizedProgram, device: Device) -> Iterator[Variant]:
    return rewritten_where_it_pays("residues", program, partial(_split, has_vectors=device.kind == "cpu"), _OVERHEAD)


def _split(editor: Editor, statement: Statement, *, has_vectors: bool) -> list[Statement] | None:
    ranges = {each.index: each for each in statement.ranges}
    left = [each.name for each in statement.subscripts if isinstance(each, Index)]
    if statement.reduction != "add" or not statement.reset or len(set(left)) < len(statement.subscripts):
        return None
    is_box = all(each.low is integer(0) and is_size(each.high) for each in statement.ranges)
    if not is_box or not (found := _zeroed(statement.value, set(left))):
        return None
    residues, factors = found
    tensor, intervals = editor.tensors[statement.target], intervals_of(statement)
    if math.prod(each.modulus for each in residues) > _MOST_CLASSES or tensor.carried:
        return None
    if any(least(ranges[name].high) < each.modulus for each in residues for name in (each.left, each.reduced)):
        return None
    for read in reads_of(statement):  # a bad index in a skipped term must still raise
        if not all(map(is_affine, read.subscripts)) or read.tensor == tensor.name:
            return None
    for read in (node for node in walk(*factors) if isinstance(node, Read)):  # they are tested without their guards
        if not all(map(intervals.is_inside, read.subscripts, map(formula, sizes_of(editor.tensors[read.tensor])))):
            return None
    if tuple(size_of(ranges[name].high) for name in left) != sizes_of(tensor):
        return None

    spread = _with_filters_last(editor, statement, residues) if has_vectors else statement
    classes = product(*(range(each.modulus) for each in residues))
    parts = [
        each for offsets in classes for each in _one_class(editor, spread, dict(zip(residues, offsets, strict=True)))
    ]
    if floats := [each for each in factors if each.dtype.is_float]:
        flag, lowering = editor.flag(statement)
        tests = [editor.raising(statement, flag, exceeds(each), statement.ranges) for each in floats]
        parts = [lowering, *tests, *parts, *editor.otherwise(flag, [spread])]
    if spread is not statement:  # last, so that it joins what follows
        element = editor.read(statement, editor.tensors[spread.target], spread.subscripts)
        parts.append(editor.statement(statement, tensor, statement.subscripts, element, map(ranges.__getitem__, left)))
    return parts


def _with_filters_last(editor: Editor, statement: Statement, residues: list[_Residue]) -> Statement:
    """On a new target whose last indices are those that the spread factor lacks, if they are enough for vectors.

    A class is then stored in whole vectors, and one transposition orders them all.
    """
    sizes = {each.index: size_of(each.high) for each in statement.ranges}
    split = {each.left for each in residues}
    seen = split.union(*(names for names in map(indices_of, reads_of(statement)) if names & split))
    left = [name for each in statement.subscripts for name in indices_of(each)]
    filters = [name for name in left if name not in seen]
    if left[-1] not in split or math.prod(typical(sizes[name]) for name in filters) < _MANY_FILTERS:
        return statement
    order = [*(name for name in left if name in seen), *filters]
    tensor = editor.tensor(f"{statement.target}Spread", statement.value.dtype, [sizes[name] for name in order])
    return replace(statement, target=tensor.name, subscripts=tuple(map(index, order)))


def _zeroed(term: Expr, left: set[str]) -> tuple[list[_Residue], list[Expr]] | None:
    """The residues outside which a term is 0 times some other factors, and those factors."""
    match term:
        case Cast(operand=operand):
            return _zeroed(operand, left)
        case Apply(op="select", arguments=(guard, _, Const(value=0) | Cast(operand=Const(value=0)))):
            residues = list(_residues(guard, left))
            names = [name for each in residues for name in (each.left, each.reduced)]
            return (residues, []) if residues and len(set(names)) == len(names) else None
        case Apply(op="mul", arguments=arguments):
            for one, other in arguments, arguments[::-1]:
                if found := _zeroed(one, left):
                    return found[0], [*found[1], other]
    return None


def _residues(guard: Expr, left: set[str]) -> Iterator[_Residue]:
    match guard:
        case Apply(op="and" | "bitand", arguments=arguments):
            yield from (residue for each in arguments for residue in _residues(each, left))
        case Apply(op="eq", arguments=(Apply(op="mod", arguments=(dividend, by)) as atom, Const(value=int(remainder)))):
            if not is_division(atom) or not 0 <= remainder < (modulus := linear(by).constant) or modulus < 2:
                return
            terms = {each: factor for each, factor in linear(dividend).terms if factor % modulus}
            own, others = (
                [each.name for each in terms if isinstance(each, Index) and (each.name in left) == side]
                for side in (True, False)
            )
            if len(terms) == 2 and len(own) == len(others) == 1 and math.gcd(terms[index(others[0])], modulus) == 1:
                yield _Residue(own[0], others[0], dividend, modulus, remainder)


def _one_class(editor: Editor, statement: Statement, offsets: Mapping[_Residue, int]) -> list[Statement]:
    """The elements whose subscripts have these residues. They are summed densely, and then spread out."""
    starts: dict[str, tuple[int, int]] = {}
    for residue, offset in offsets.items():
        form = linear(residue.dividend)
        own, other = (dict(form.terms)[index(name)] for name in (residue.left, residue.reduced))
        first = (residue.remainder - form.constant - own * offset) * pow(other, -1, residue.modulus) % residue.modulus
        starts |= {residue.left: (offset, residue.modulus), residue.reduced: (first, residue.modulus)}
    moved = {name: expression(linear(index(name)) * step + first) for name, (first, step) in starts.items()}

    def thinned(each: Range) -> Range:
        first, step = starts.get(each.index, (0, 1))
        count = Apply(DType.INT64, "div", (expression(linear(each.high) + (step - 1 - first)), integer(step)))
        return replace(each, high=formula(size_of(count)))

    ranges = {each.index: thinned(each) for each in statement.ranges}
    tensor, own_ranges = (
        editor.tensors[statement.target],
        [ranges[name] for each in statement.subscripts for name in indices_of(each)],
    )
    part = editor.tensor(f"{tensor.name}Class", tensor.dtype.computed, [size_of(each.high) for each in own_ranges])
    value = rewrite(substitute(statement.value, moved), _simplified)
    spread = (substitute(each, moved) for each in statement.subscripts)
    return [
        editor.statement(statement, part, statement.subscripts, value, ranges.values(), "add"),
        editor.statement(statement, tensor, spread, editor.read(statement, part, statement.subscripts), own_ranges),
    ]


def _simplified(node: Expr) -> Expr:
    if is_affine(node):
        return expression(linear(node))
    match node:
        case Apply(op="eq", arguments=(Const(value=left), Const(value=right))):
            return constant(DType.BOOL, left == right)
    return folded(node)
