"""Ways around what the language says directly: a recurrence, a ragged range, or the place of an extreme."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, Read, indices_of, rewrite, walk
from polyevo.dsl.program import Comprehension, Extent
from polyevo.dsl.sized import Range, Statement, identity
from polyevo.dsl.sizes.formula import affine_formula, formula
from polyevo.dsl.sizes.linear import index, integer
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import Subject, factors_of, finding, reads_in, uncast

_LONG = 32  # values of an index, from which running over all of them for each result is worth a warning
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def growing_ranges(subject: Subject) -> Iterator[Finding]:
    """Y(i) +=! X(j) where j in 0:i + 1      =>      Y(i) = i > 0 ? Y(i - 1) + X(i) : X(i)"""
    for number, statement in subject.hot_statements.items():
        written = _without_triangular_guard(subject.written(number), statement)
        if not (recurrence := _as_recurrence(subject, number, written)):
            continue
        along, changed = recurrence
        extent, iterations = subject.counts[number].extents[along], subject.iterations[number]
        if extent >= _LONG:
            yield finding(
                "growing-range",
                "warning",
                written.position,
                f"{iterations:,} iterations",
                f"each element of `{written.target}` starts its reduction again, in {iterations:,} iterations, though "
                f"it has only one term more than its neighbour along `{along}`",
                "Write it as a recurrence, which takes one step for each element:",
                subject.spelt(number, [changed]),
            )


def _without_triangular_guard(written: Comprehension, statement: Statement) -> Comprehension:
    """`j <= i ? term : 0` as a range."""
    match _guarded_term(written):
        case ([Apply(op=op, arguments=(Index() as left, Index() as right))], term) if op in ("le", "ge"):
            lesser, greater = (left, right) if op == "le" else (right, left)
            spans = {each.index: (each.low, each.high) for each in statement.ranges}
            if spans[left.name] == spans[right.name] and written.reduction_indices == (lesser.name,):
                clause = Range(lesser.name, integer(0), Apply(DType.INT64, "add", (greater, integer(1))))
                others = (each for each in written.ranges if each.index != lesser.name)
                return replace(written, value=term, ranges=(*others, clause))
    return written


def _as_recurrence(subject: Subject, number: int, written: Comprehension) -> tuple[str, Comprehension] | None:
    """The index that it runs along, and the statement."""
    statement, dtype = subject.sized.statements[number], written.value.dtype
    is_first = next(each for each in subject.program.statements if each.target == written.target).position
    is_plain = written.subscripts == tuple(map(index, written.left_indices)) and written.target not in BUILTINS
    is_wide = subject.sized.tensors[written.target].dtype is dtype and dtype.itemsize >= 4
    clause = next((each for each in written.ranges if written.reduction_indices == (each.index,)), None)
    if not (clause and written.reset and is_first == written.position and is_plain and is_wide) or written.blocks:
        return None
    ends, moving = (affine_formula(clause.low), affine_formula(clause.high)), indices_of(clause.low, clause.high)
    if written.reduction not in ("add", "mul", "min", "max") or len(moving) != 1 or not (ends[0] and ends[1]):
        return None
    here, inner = index(moving[0]), index(clause.index)
    spans = {each.index: each for each in statement.ranges}
    own, shape = spans[here.name], subject.sized.tensors[written.target].shape
    if ends == (formula(0), formula(here) + 1) and own.low is integer(0):
        step, has_neighbour = -1, Apply(DType.BOOL, "gt", (here, integer(0)))
    elif ends[0] == formula(here) and not ends[1].indices and spans[inner.name].high is own.high:
        step, has_neighbour = 1, Apply(DType.BOOL, "lt", (here, (ends[1] - 1).expr))
    else:
        return None
    decays = [each for each in factors_of(written.value) if _is_decay(each, here, inner, step)][:1]
    factors = [each for each in factors_of(written.value) if each not in decays]
    term = reduce(lambda a, b: Apply(dtype, "mul", (a, b)), factors) if decays and factors else written.value
    if here in walk(term) or (decays and written.reduction != "add") or 0 in shape:
        return None
    term = rewrite(term, lambda node: here if node is inner else node)
    neighbour = tuple((formula(here) + step).expr if each is here else each for each in written.subscripts)
    before: Expr = Read(dtype, written.target, neighbour, written.position)
    before = Apply(dtype, "mul", (decays[0].operands[0], before)) if decays else before
    value = Apply(dtype, "select", (has_neighbour, Apply(dtype, written.reduction, (before, term)), term))
    ranges = [each for each in written.ranges if each is not clause]
    return here.name, replace(
        written, reduction=None, reset=False, value=value, ranges=tuple(ranges), is_recurrence=True
    )


def _is_decay(factor: Expr, here: Index, inner: Index, step: int) -> bool:
    """`pow(a, i - j)`, whose base is the same for all terms."""
    match factor:
        case Apply(op="pow", arguments=(base, Cast() as exponent)) if {here, inner}.isdisjoint(walk(base)):
            return affine_formula(uncast(exponent)) == (formula(inner) - formula(here)) * step
    return False


def guarded_ranges(subject: Subject) -> Iterator[Finding]:
    """Y(r) +=! j >= Start(r) && j < End(r) ? X(j) : 0      =>      Y(r) +=! X(j) where j in Start(r):End(r)"""
    for number in subject.hot_statements:
        written = subject.written(number)
        tests, term = _guarded_term(written)
        for name in written.reduction_indices:
            limits = {test: limit for test in tests if (limit := _limit(test, name, written))}
            lows, highs = ([end for is_low, end in limits.values() if is_low == side] for side in (True, False))
            whole = _whole_range(subject, number, name, term)
            if not (lows and highs and whole) or subject.counts[number].extents[name] < _LONG:
                continue
            low = reduce(lambda a, b: Apply(DType.INT64, "max", (a, b)), [*lows, whole.low])
            high = reduce(lambda a, b: Apply(DType.INT64, "min", (a, b)), [*highs, whole.high])
            if others := [test for test in tests if test not in limits]:
                test = reduce(lambda a, b: Apply(DType.BOOL, "and", (a, b)), others)
                term = written.value.with_operands((test, term, written.value.operands[2]))
            ranges = (*(each for each in written.ranges if each.index != name), Range(name, low, high))
            yield finding(
                "guarded-range",
                "warning",
                written.position,
                " && ".join(map(expr_text, limits)),
                f"`{name}` takes all of its {subject.counts[number].extents[name]:,} values for each result, and a "
                "guard drops those outside a range that comes from data",
                "Give the range in a clause, and only its own values run:",
                subject.spelt(number, [replace(written, value=term, ranges=ranges)]),
            )
            break


def _guarded_term(written: Comprehension) -> tuple[list[Expr], Expr]:
    """The terms of the `&&` under which the reduction takes a term at all, and that term."""
    match written.value:
        case Apply(dtype, "select", (test, term, Const(value=other))) if written.reduction in (
            "add",
            "mul",
            "min",
            "max",
        ):
            tests = [test]
            while isinstance(tests[0], Apply) and tests[0].op == "and":
                tests[:1] = tests[0].arguments
            if other == identity(written.reduction, dtype):
                return tests, term
    return [], written.value


def _limit(test: Expr, name: str, written: Comprehension) -> tuple[bool, Expr] | None:
    """Whether a test bounds an index from below, and the bound, if that comes from data and from the left side."""
    if not isinstance(test, Apply) or test.op not in _MIRRORED:
        return None
    left, right = test.arguments
    for op, own, other in (test.op, left, right), (_MIRRORED[test.op], right, left):
        is_data = isinstance(read := uncast(other), Read) and read.dtype in (DType.INT32, DType.INT64)
        if uncast(own) is index(name) and is_data and set(written.left_indices).issuperset(indices_of(other)):
            end = read if read.dtype is DType.INT64 else Cast(DType.INT64, read)
            return op in ("gt", "ge"), Apply(DType.INT64, "add", (end, integer(1))) if op in ("gt", "le") else end
    return None


def _whole_range(subject: Subject, number: int, name: str, term: Expr) -> Range | None:
    """Of an index that the term uses, and no bound does."""
    written, extent = subject.written(number), subject.counts[number].extents[name]
    if name not in indices_of(term) or any(name in indices_of(each.low, each.high) for each in written.ranges):
        return None
    spanned = (
        Range(name, integer(0), Extent(DType.INT64, read.tensor, axis))
        for read in reads_in(term)
        for axis, subscript in enumerate(read.subscripts)
        if subscript is index(name) and subject.sized.tensors[read.tensor].shape[axis] == extent
    )
    return next((each for each in (*written.ranges, *spanned) if each.index == name), None)


def places_by_comparison(subject: Subject) -> Iterator[Finding]:
    """At(b) min=! X(b, v) == Top(b) ? v : V"""
    extremes: dict[str, Comprehension] = {}
    for written in subject.program.statements:
        match uncast(written.value):
            case Apply(op="select", arguments=(Apply(op="eq", arguments=sides), place, _)) if (
                written.reduction == "min"
            ):
                found = [extremes.get(side.tensor) if isinstance(side, Read) else None for side in map(uncast, sides)]
                extreme = found[0] or found[1]
                is_place = tuple(map(index, written.reduction_indices)) == (uncast(place),)
                if extreme and is_place and expr_text(extreme.value) in map(expr_text, sides):
                    direct = f"arg{extreme.reduction}=! {expr_text(extreme.value)}"
                    yield finding(
                        "place-by-comparison",
                        "info",
                        written.position,
                        "min=",
                        f"this finds where `{extreme.target}` is reached by comparing every value with it",
                        f"`{direct}` gives that place, as an int64. It also finds a NaN, which equals nothing.",
                    )
        extremes.pop(written.target, None)
        if written.reduction in ("min", "max") and written.reset:
            extremes[written.target] = written
