"""Chooses the order of a contraction. Each summed index is summed as early as pays, over just the factors that have it.

    Y(t, n) +=! X(t, k) * A(k, r) * B(r, n)      =>      Part(t, r) +=! X(t, k) * A(k, r)
                                                         Y(t, n) +=! Part(t, r) * B(r, n)

A temporary that is itself such a sum, and has no other reader, joins in with its factors. A sum over a growing range
becomes a scan. Where the result is not finite, the statements run again as written.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from heapq import nlargest
from itertools import count

from polyevo._core.records import Device
from polyevo.dsl.expr import Apply, Expr, Index, Read, walk
from polyevo.dsl.sized import Range, SizedProgram, Statement, Tensor, bounds_of
from polyevo.dsl.sizes.extents import typical
from polyevo.dsl.sizes.linear import index
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import constant, indices_of, substitute
from polyevo.polyhedral.variants.editing import Editor, exceeds, has_gathers, reads_of
from polyevo.polyhedral.variants.margins import guard_as_range
from polyevo.polyhedral.variants.scans import scan_over
from polyevo.polyhedral.variants.tables import extents_of, table_of
from polyevo.polyhedral.variants.variant import Variant, points_of, work_of, work_of_statements

_MOST_FACTORS, _MOST_SUMMED, _MOST_SUMS = 10, 7, 32
_WORTH_A_TRIAL = 0.7  # of the work as written
_OVERHEAD = 1.3


@dataclass(frozen=True)
class _Product:
    factors: tuple[Expr, ...]
    ranges: tuple[Range, ...]  # of all its indices
    producers: tuple[Statement, ...] = ()  # whose factors have joined in, in their order
    uncut: tuple[Range, ...] = ()  # what the ranges that guards have cut were before
    unguarded: frozenset[Expr] = frozenset()  # the factors that multiply the 0 of such a guard

    def with_factors(self, at: int, value: Expr) -> "_Product":
        """With those of a value in the place of one factor."""
        new, others = factors_of(value), self.factors[:at] + self.factors[at + 1 :]
        unguarded = self.unguarded.union(new if self.factors[at] in self.unguarded else ())
        return replace(self, factors=others + new, unguarded=unguarded)


def in_best_order(program: SizedProgram, device: Device) -> Iterator[Variant]:
    editor, statements = Editor(program), list(program.statements)
    readers = Counter(name for each in program.statements for name in {read.tensor for read in reads_of(each)})
    writers = Counter(each.target for each in program.statements)
    sums = [each for each in program.statements if is_plain_sum(program, each)]
    largest = {id(each) for each in nlargest(_MOST_SUMS, sums, key=points_of)}
    for written in (each for each in reversed(sums) if id(each) in largest):
        if not any(each is written for each in statements):
            continue
        own, savings = _Product(factors_of(written.value), written.ranges), []
        for product in own, *_widened(program, written, own, readers, writers):
            before = work_of_statements([*product.producers, written])
            made = _reordered(editor, written, product) if _may_gain(written, product) else None
            if made and work_of_statements(made) < _WORTH_A_TRIAL * before:
                savings.append((before - work_of_statements(made), product, made))
        if savings:
            _, product, made = max(savings, key=lambda each: each[0])
            at = next(number for number, each in enumerate(statements) if each is written)
            statements[at : at + 1] = made
            statements = [each for each in statements if not any(each is other for other in product.producers)]
    if statements != list(program.statements):
        variant = editor.finished(statements)
        yield Variant("order", variant, work_of(program) / work_of(variant) / _OVERHEAD)


def is_plain_sum(program: SizedProgram, statement: Statement) -> bool:
    """It replaces its whole target."""
    is_whole = _spans(statement.subscripts, statement.ranges, program, statement.target)
    is_sum = statement.reduction == "add" and statement.reset and statement.value.dtype.itemsize >= 4
    return is_sum and is_whole and not statement.blocks and not program.tensors[statement.target].carried


def _spans(subscripts: Sequence[Expr], ranges: Sequence[Range], program: SizedProgram, name: str) -> bool:
    """Whether they go through all of the tensor with this name."""
    extents = extents_of(ranges)
    own = tuple(extents.pop(each.name, None) if isinstance(each, Index) else None for each in subscripts)
    return own == sizes_of(program.tensors[name])


def factors_of(term: Expr) -> tuple[Expr, ...]:
    """A cast hides what is under it, so no factor crosses one."""
    match term:
        case Apply(op="mul", arguments=(left, right)):
            return factors_of(left) + factors_of(right)
        case Apply(op="div", arguments=(left, right)) if term.dtype.is_float:
            return (*factors_of(left), Apply(term.dtype, "div", (constant(term.dtype, 1), right)))
        case Apply(op="neg", arguments=(operand,)) if term.dtype.is_float:
            return (*factors_of(operand), constant(term.dtype, -1))
    return (term,)


def _may_gain(written: Statement, product: _Product) -> bool:
    """A quick count of terms rules out most chains of plain products, before any statement is made."""
    extents = {name: typical(size) for name, size in extents_of(product.ranges).items()}
    subscripts = (each for node in walk(*product.factors) if isinstance(node, Read) for each in node.subscripts)
    if len(extents) < len(product.ranges) or not all(isinstance(each, Index) for each in subscripts):
        return True
    summed = frozenset(extents).difference(*map(indices_of, written.subscripts))

    @cache
    def fewest(factors: frozenset[frozenset[str]]) -> int:
        names = frozenset().union(*factors)
        counts = [math.prod(extents[name] for name in names)]
        for name in names & summed:
            others = frozenset(each for each in factors if name not in each)
            own = frozenset().union(*(factors - others))
            kept = own - summed.difference(*others)
            counts.append(math.prod(extents[each] for each in own) + fewest(others | {kept}))
        return min(counts)

    if not product.producers or len(summed) > _MOST_SUMMED:
        return not product.producers
    written_terms = sum(map(points_of, [*product.producers, written]))
    return fewest(frozenset(map(indices_of, product.factors))) < _WORTH_A_TRIAL * written_terms


def _widened(
    program: SizedProgram, written: Statement, product: _Product, readers: Counter[str], writers: Counter[str]
) -> Iterator[_Product]:
    """With ever more of its factors replaced by their own, or their guards by ranges."""
    while len(product.factors) < _MOST_FACTORS:
        for at, factor in enumerate(product.factors):
            others = product.factors[:at] + product.factors[at + 1 :]
            if found := guard_as_range(replace(written, ranges=product.ranges), factor, 0):
                known = {each.index for each in product.uncut}
                cut = (each for each in product.ranges if each not in found[0] and each.index not in known)
                product = replace(product, uncut=(*product.uncut, *cut)).with_factors(at, found[1])
                product = replace(product, ranges=found[0], unguarded=product.unguarded.union(others))
                break
            name = factor.tensor if isinstance(factor, Read) else ""
            elsewhere = walk(*others, *bounds_of(product.ranges))
            is_shared = any(isinstance(each, Read) and each.tensor == name for each in elsewhere)
            if readers[name] != 1 or writers[name] != 1 or name in program.outputs or is_shared:
                continue
            producer = next(each for each in program.statements if each.target == name)
            is_steady = all(writers[each.tensor] <= 1 and each.tensor != name for each in reads_of(producer))
            is_whole = is_plain_sum(program, replace(producer, reduction="add", reset=True))
            is_sum = producer.reduction in (None, "add") and producer.value.dtype is factor.dtype
            keeps_checks = not has_gathers(producer.value) or _spans(factor.operands, product.ranges, program, name)
            if is_steady and is_whole and is_sum and keeps_checks and not has_gathers(factor):
                product = _with_producer(product, at, producer)
                break
        else:
            return
        yield product


def _with_producer(product: _Product, at: int, producer: Statement) -> _Product:
    element = product.factors[at].operands
    values = {name: own for each, own in zip(producer.subscripts, element, strict=True) for name in indices_of(each)}
    ranges = list(product.ranges)
    for each in (each for each in producer.ranges if each.index not in values):
        taken = {own.index for own in ranges}
        name = next(name for number in count(1) if (name := f"{each.index}{number if number > 1 else ''}") not in taken)
        ranges.append(Range(name, substitute(each.low, values), substitute(each.high, values)))
        values[each.index] = index(name)
    product = product.with_factors(at, substitute(producer.value, values))
    return replace(product, ranges=tuple(ranges), producers=(producer, *product.producers))


def _reordered(editor: Editor, written: Statement, product: _Product) -> list[Statement] | None:
    left = frozenset().union(*map(indices_of, written.subscripts))
    summed = [each for each in product.ranges if each.index not in left]
    reads = [node for node in walk(*product.factors) if isinstance(node, Read)]
    if (
        len(product.factors) < 2
        or not 0 < len(summed) <= _MOST_SUMMED
        or any(each.tensor == written.target for each in reads)
    ):
        return None
    extents = extents_of(product.ranges)
    runs = [each for each in summed if each.index not in extents]
    if len(runs) > 1 or not all(indices_of(end) <= left for each in runs for end in (each.low, each.high)):
        return None
    if all({each.index for each in summed} <= indices_of(factor) for factor in product.factors):
        return None
    # A bad index must raise in a skipped term, and must not where its range is empty.
    for factor in filter(has_gathers, product.factors):
        if product.uncut or any(each.index not in indices_of(factor) for each in runs):
            return None
    plan = _Planner(editor, written, product).cheapest(product.factors, tuple(summed))
    if plan and written.value.dtype.is_float:
        flag, lowering = editor.flag(written)
        plan = [lowering, *plan, *_tests(editor, written, product, flag)]
        again = sorted([*product.producers, written], key=editor.program.statements.index)
        plan += editor.otherwise(flag, again, [each.target for each in product.producers])
    new = (each for each in plan or () if not each.blocks)
    return plan if not runs or editor.stays_inside(*new) else None


def _tests(editor: Editor, written: Statement, product: _Product, flag: Tensor) -> Iterator[Statement]:
    """Of the result, and of the factors that a skipped term multiplies by 0. The result shows the others."""
    yield editor.raising_unless_finite(written, flag, editor.tensors[written.target])
    uncut = {each.index: each for each in product.uncut}
    ranges = [uncut.get(each.index, each) for each in product.ranges]
    for factor in dict.fromkeys(product.factors):
        if factor in product.unguarded and not indices_of(factor).isdisjoint(uncut):
            yield editor.raising(written, flag, exceeds(factor), ranges)


class _Planner:
    """Tries every order of the summed indices. The factors that a set of them leaves do not depend on their order."""

    def __init__(self, editor: Editor, written: Statement, product: _Product) -> None:
        self.editor, self.written, self.extents = editor, written, extents_of(product.ranges)
        self.left = frozenset().union(*map(indices_of, written.subscripts))
        self.known: dict[tuple[Range, ...], tuple[float, list[int]]] = {}

    def cheapest(self, factors: tuple[Expr, ...], summed: tuple[Range, ...]) -> list[Statement] | None:
        scratch = Editor(self.editor.program)
        _, order = self._search(scratch, factors, summed)
        statements: list[Statement] = []
        for choice in order:
            made, factors, summed = self._summed(self.editor, factors, summed, choice) or ([], factors, summed)
            statements += made
        return [*statements, self._last(factors, summed)] if statements else None

    def _search(self, editor: Editor, factors: tuple[Expr, ...], summed: tuple[Range, ...]) -> tuple[float, list[int]]:
        if summed not in self.known:
            best: tuple[float, list[int]] = work_of_statements([self._last(factors, summed)]), []
            for choice in range(len(summed)):
                if step := self._summed(editor, factors, summed, choice):
                    work, order = self._search(editor, *step[1:])
                    best = min(best, (work + work_of_statements(step[0]), [choice, *order]))
            self.known[summed] = best
        return self.known[summed]

    def _last(self, factors: tuple[Expr, ...], summed: tuple[Range, ...]) -> Statement:
        ranges = (*(each for each in self.written.ranges if each.index in self.left), *summed)
        reduction = self.written.reduction if summed else None
        return replace(self.written, value=product_of(factors), ranges=ranges, reduction=reduction, reset=bool(summed))

    def _summed(
        self, editor: Editor, factors: tuple[Expr, ...], summed: tuple[Range, ...], choice: int
    ) -> tuple[list[Statement], tuple[Expr, ...], tuple[Range, ...]] | None:
        """Sums one index, and with it those that only its factors have."""
        own = [each for each in factors if summed[choice].index in indices_of(each)]
        others = tuple(each for each in factors if summed[choice].index not in indices_of(each))
        if not own:
            return None
        term, elsewhere = product_of(own), frozenset().union(*map(indices_of, others))
        gone = [each for each in summed if each.index in indices_of(term) - elsewhere]
        rest = tuple(each for each in summed if each not in gone)
        if any(each.index in indices_of(term) and each.index not in self.extents for each in rest):
            return None
        inner = {each.index: self.extents[each.index] for each in gone if each.index in self.extents}
        outer = {name: size for name, size in self.extents.items() if name not in inner}
        if runs := [each for each in gone if each.index not in inner]:
            scan = scan_over(editor, self.written, term, runs[0], outer, inner)
            return scan and (scan[0], (scan[1], *others), rest)
        filling, read = table_of(term, outer).stored(editor, self.written, "add", gone)
        return [filling], (read, *others), rest


def product_of(factors: Sequence[Expr]) -> Expr:
    """Factors with the same indices meet first, so that their product is one operand. A divisor divides again."""

    def times(left: Expr, right: Expr) -> Expr:
        if isinstance(right, Apply) and right.op == "div" and right.arguments[0] is constant(right.dtype, 1):
            return Apply(left.dtype, "div", (left, right.arguments[1]))
        return Apply(left.dtype, "mul", (left, right))

    parts: list[Expr] = []
    for factor in sorted(factors, key=lambda each: -len(indices_of(each))):
        hosts = (at for at, each in enumerate(parts) if indices_of(factor) <= indices_of(each))
        if (at := max(hosts, default=None)) is None:
            parts.append(factor)
        else:
            parts[at] = times(parts[at], factor)
    return reduce(times, parts)
