"""Gives each lane of a sum of narrow integers two or four terms at a time.

    Z[t, n] = sum over k in 0..K of X[t, k] * W[n, k]
    =>  Z[t, n] = sum over k in 0..K / 2 of dot_pairs(word(X[t, 2 * k], X[t, 2 * k + 1]), word(W[n, 2 * k], ...))

A word is an operand like any other, so tiles, packs and edges need know nothing of this. Integers wrap, so their sums
are exact in any order. What was taken off a factor to make it fit comes back as a multiple of the other factor's sum,
which a stage of its own finds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial, reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr
from polyevo.dsl.sizes.extents import formula, greatest, least, product, size_of, tiles_in
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.cpu.dots.bounds import ValueBounds
from polyevo.polyhedral.cpu.dots.instructions import DOT_PRODUCTS
from polyevo.polyhedral.cpu.dots.matching import ONE, SUM, Match, matches
from polyevo.polyhedral.cpu.dots.words import Words, at_step
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.plan.accesses import matrix_axes
from polyevo.polyhedral.cpu.plan.registers import DOT, fewest_cycles
from polyevo.polyhedral.genes import Choices
from polyevo.polyhedral.ir.nodes import (
    TRUE,
    Buffer,
    Result,
    Role,
    cast,
    compared,
    constant,
    fixed_stride_along,
    folded,
    indices_of,
    load,
)
from polyevo.polyhedral.ir.stages import Axis, Fold, Stage, Stages, Store
from polyevo.polyhedral.ir.word_nodes import Dot, MatrixDot

_ZERO = constant(SUM, 0)
_LONG = 8  # steps of a loop, from which it matters whether they are neighbours in memory


def use_dot_products(stages: Stages, choices: Choices, machine: Machine) -> Stages:
    def chosen(stage: Stage) -> Stages:
        forms = forms_of(stage, machine)
        return forms[choices.pick(DOT.of(stage), list(forms), lambda: _fastest(forms, machine))]

    return tuple(each for stage in stages for each in chosen(stage))


def _fastest(forms: dict[int, Stages], machine: Machine) -> int:
    def is_usual(stage: Stage) -> bool:
        return not any(isinstance(each.term, Dot) and DOT_PRODUCTS[each.term.op].is_for_tuning for each in stage.folds)

    usual = [terms for terms, form in forms.items() if is_usual(form[-1])]
    if len(usual) == 1:
        return usual[0]
    return min(usual, key=lambda terms: sum(fewest_cycles(each, machine) for each in forms[terms]))


@lru_cache(maxsize=256)
def forms_of(stage: Stage, machine: Machine) -> dict[int, Stages]:
    """The stages that can stand for this one, by the terms that a lane takes at a time."""
    forms: dict[int, Stages] = {1: (stage,)}
    if not stage.folds or stage.updates or stage.is_sequential or not stage.is_rectangular:
        return forms
    for terms, length in sorted({(row.terms, row.length) for row in DOT_PRODUCTS.values()}):
        loops = [loop for loop in stage.loops if greatest(loop.size) >= terms]
        found = [
            sorted(matches(stage, fold, machine, terms), key=partial(_work, stage, machine)) for fold in stage.folds
        ]
        if not loops or not all(found):
            continue
        loop = _best_loop(stage, loops, length)
        if terms == length:
            forms[terms] = _grouped(stage, [each[0] for each in found], loop, machine)
        elif len(found) == 1 and (form := _for_matrices(_grouped(stage, [each], loop, machine) for each in found[0])):
            forms[terms] = form
    return forms


def _for_matrices(forms: Iterable[Stages]) -> Stages | None:
    """Of those that a matrix instruction can take, one whose lanes run along the results' rows is the best."""
    lanes = {form: axes[1] for form in forms if (axes := matrix_axes(form[-1]))}
    return min(lanes, key=lambda form: lanes[form] != form[-1].axes[-1].name, default=None)


def _work(stage: Stage, machine: Machine, match: Match) -> float:
    sums = (_summed(stage, other.core) for own, other in (match.factors, match.factors[::-1]) if own.offset)
    return DOT_PRODUCTS[match.instruction].costs[machine.isa] * stage.points + sum(each.points for each in sums)


def _best_loop(stage: Stage, loops: list[Axis], length: int) -> Axis:
    def rank(loop: Axis) -> tuple[float, int, int]:
        waste = 0 if loop.is_open else -loop.extent % length / loop.extent
        neighbours = sum(fixed_stride_along(each.offset, loop.name) == 1 for each in stage.loads)
        return round(waste, 1), -neighbours * (loop.extent >= _LONG), -loop.extent

    return min(loops, key=rank)


def _grouped(stage: Stage, found: list[Match], loop: Axis, machine: Machine) -> Stages:
    length = DOT_PRODUCTS[found[0].instruction].length
    steps, guards, rest = _cut(loop, length, is_alone=len(stage.loops) == 1)
    words, folds = Words(loop.name, guards, ValueBounds(stage)), []
    sums: dict[Expr, Stage] = {}
    results: dict[Expr, Expr] = {}
    for number, (fold, match) in enumerate(zip(stage.folds, found, strict=True)):
        row, (a, b) = DOT_PRODUCTS[match.instruction], (each.core for each in match.factors)
        own, zero = row.sum, constant(row.sum, 0)
        operands = tuple(words.without_missing_parts(words.of(each)) for each in (a, b))
        start = fold.initial if fold.term.dtype is own else zero
        for step, guard in rest:
            last = at_step(_times(a, b, own), loop.name, step, guard)
            start = _plus(start, folded(Apply(own, "select", (guard, last, zero))))
        kind = MatrixDot if row.steps > 1 else Dot
        folds.append(Fold("add", start, kind(own, match.instruction, operands, float(row.costs[machine.isa]))))
        result = reduce(_plus, _corrections(stage, match, sums), cast(own, Result(own, number)))
        if (dtype := fold.term.dtype) is not own:
            result = Apply(dtype, "add", (fold.initial, cast(dtype, result)))
        results[Result(dtype, number)] = result
    loops = tuple(steps if each is loop else each for each in stage.loops)
    before = [each for summing in sums.values() for each in _unaided(summing, machine)]
    return *before, replace(stage, loops=loops, folds=tuple(folds)).replaced(results)


def _unaided(stage: Stage, machine: Machine) -> Stages:
    forms: dict[int, Stages] = {length: form for length, form in forms_of(stage, machine).items() if len(form) == 1}
    return forms[_fastest(forms, machine)]


def _cut(loop: Axis, length: int, *, is_alone: bool) -> tuple[Axis, list[Expr], list[tuple[Expr, Expr]]]:
    """The loop over words, whether each part of a word exists, and the steps that are left over, with their guards.

    A word whose parts exist together is loaded at once, so a lone loop leaves its last few steps over.
    """
    size = formula(loop.size)
    if (quotient := linear(size).divided(length)) is not None and linear(size).constant % length == 0:
        return Axis(loop.name, size_of(quotient)), [TRUE] * length, []
    if not is_alone:
        places = (expression(linear(index(loop.name)) * length + at) for at in range(1, length))
        return Axis(loop.name, tiles_in(loop.size, length)), [TRUE, *(compared("lt", at, size) for at in places)], []
    whole = Apply(DType.INT64, "div", (size, integer(length)))
    left = [
        expression(linear(whole) * length + at) for at in range(length - 1 if loop.is_open else loop.extent % length)
    ]
    rest = [(step, compared("lt", step, size) if loop.is_open else TRUE) for step in left]
    if least(loop.size) >= length:
        return Axis(loop.name, size_of(whole)), [TRUE] * length, rest
    steps = Axis(loop.name, Apply(DType.INT64, "max", (whole, integer(1))))
    return steps, [compared("ge", size, integer(length))] * length, rest


def _corrections(stage: Stage, match: Match, sums: dict[Expr, Stage]) -> Iterator[Expr]:
    """The sum of (a + p) * (b + q) is that of a * b, plus p * sum(b) + q * sum(a) + p * q * terms."""
    a, b = match.factors
    terms = cast(SUM, formula(product(loop.size for loop in stage.loops)))
    for offset, other in (a.offset, b.core), (b.offset, a.core):
        if offset and isinstance(other, Const):
            yield _times(offset, _times(other, terms))
        elif offset:
            summing = sums.setdefault(other, _summed(stage, other, f"{stage.name}o{len(sums)}"))
            yield _times(offset, summing.targets[0])
    if a.offset and b.offset:
        yield _times(_times(a.offset, b.offset), terms)


def _summed(stage: Stage, node: Expr, name: str = "") -> Stage:
    axes = tuple(axis for axis in stage.axes if axis.name in indices_of(node))
    buffer = Buffer(f"t_{name}", SUM, tuple(axis.size for axis in axes), Role.TEMPORARY)
    store = Store(load(buffer, tuple(index(axis.name) for axis in axes)), Result(SUM, 0))
    return Stage(name, axes, (store,), stage.loops, (Fold("add", _ZERO, cast(SUM, node)),))


def _times(left: Expr, right: Expr, dtype: DType = SUM) -> Expr:
    return cast(dtype, left) if right is ONE else Apply(dtype, "mul", (cast(dtype, left), cast(dtype, right)))


def _plus(left: Expr, right: Expr) -> Expr:
    return right if left is _ZERO else Apply(left.dtype, "add", (left, right))
