"""Sums each group of integer terms as integers, and scales it once.

    Y(t, n) +=! float(X(t, k) * W(n, k)) * Scale(n, k / 64)
    =>  Group(group, t, n) +=! X(t, 64 * group + k) * W(n, 64 * group + k) where k in 0:64
        Y(t, n) +=! float(Group(group, t, n)) * Scale(n, group)

The inner sum can then use dot-product instructions. It must be provably small enough for the float to hold it exactly.
Where the result is not finite, the statement runs again as written.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.records import Device
from polyevo.dsl.expr import Apply, Cast, Expr, rewrite, walk
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import formula, size_of
from polyevo.dsl.sizes.linear import expression, index, integer, is_affine, is_division, linear
from polyevo.polyhedral.ir.guards import intervals_of
from polyevo.polyhedral.ir.nodes import cast, indices_of, substitute
from polyevo.polyhedral.variants.editing import Editor, reads_of, unused_index
from polyevo.polyhedral.variants.products import factors_of, is_plain_sum, product_of
from polyevo.polyhedral.variants.tables import extents_of, ranges_of
from polyevo.polyhedral.variants.variant import Variant, work_of, work_of_statements

_SHORTEST_GROUP = 16
_SAVED = 0.6  # of the statement's work


def in_integer_groups(program: SizedProgram, device: Device) -> Iterator[Variant]:
    editor, statements, saved = Editor(program), list[Statement](), 0.0
    for written in program.statements:
        made = _in_groups(editor, written) if device.kind == "cpu" else None
        statements += made or [written]
        saved += _SAVED * work_of_statements([written]) if made else 0
    if saved:
        yield Variant("groups", editor.finished(statements), work_of(program) / (work_of(program) - saved))


def _in_groups(editor: Editor, written: Statement) -> list[Statement] | None:
    extents, reads, dtype = extents_of(written.ranges), reads_of(written), written.value.dtype
    if not is_plain_sum(editor.program, written) or not dtype.is_float or len(extents) < len(written.ranges):
        return None
    if any(read.tensor == written.target or not all(map(is_affine, read.subscripts)) for read in reads):
        return None
    left = [name for each in written.subscripts for name in indices_of(each)]
    summed = [name for name in extents if name not in left]
    if len(summed) != 1 or not (found := _split(factors_of(written.value), summed[0])):
        return None
    (step,), (integers, scales, length), group = summed, found, unused_index(editor.program, "group")
    size, largest = linear(formula(extents[step])), length * max(map(abs, intervals_of(written).of(integers)))
    groups, rest = size.split(length)
    if rest.terms or rest.constant or largest > min(2 / np.finfo(dtype.numpy).eps, 2**31 - 1):
        return None

    def moved(node: Expr, within: Expr) -> Expr:
        at = expression(linear(index(group)) * length + linear(within))
        return rewrite(substitute(node, {step: at}), lambda each: expression(linear(each)) if is_affine(each) else each)

    own = {group: size_of(groups), **{name: extents[name] for name in left if name in indices_of(integers)}}
    tensor, element = editor.tensor(f"{written.target}Group", DType.INT32, list(own.values())), list(map(index, own))
    inner = editor.statement(
        written, tensor, element, moved(integers, index(step)), ranges_of({**own, step: length}), "add"
    )
    scaled = product_of([cast(dtype, editor.read(written, tensor, element)), *(moved(s, integer(0)) for s in scales)])
    outer = replace(written, value=scaled, ranges=ranges_of({**{n: extents[n] for n in left}, group: own[group]}))
    flag, lowering = editor.flag(written)
    test = editor.raising_unless_finite(written, flag, editor.tensors[written.target])
    return [lowering, inner, outer, test, *editor.otherwise(flag, [written])]


def _split(factors: tuple[Expr, ...], step: str) -> tuple[Expr, list[Expr], int] | None:
    """The one factor that varies within a group, as an integer; the others; and the length of a group."""
    lengths = {factor: _steady_for(factor, step) for factor in factors}
    match [factor for factor in factors if 0 < lengths[factor] < _SHORTEST_GROUP]:
        case [Cast(operand=integers) as varying] if integers.dtype.is_integer:
            scales = [each for each in factors if each is not varying]
            if (length := math.gcd(*(lengths[each] for each in scales))) >= _SHORTEST_GROUP:
                return integers, scales, length
    return None


def _steady_for(node: Expr, step: str) -> int:
    """The length of the aligned runs of steps that leave it the same; 0 if all do."""
    lengths: dict[Expr, int] = {}
    for each in walk(node):
        if isinstance(each, Apply) and each.op == "div" and is_division(each) and each.arguments[0] is index(step):
            lengths[each] = max(linear(each.arguments[1]).constant, 1)
        else:
            lengths[each] = 1 if each is index(step) else math.gcd(*(lengths[operand] for operand in each.operands))
    return lengths[node]
