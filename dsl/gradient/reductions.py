"""What a step's gradient gives to the value of one of its iterations."""

from collections.abc import Mapping
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index, Read, walk
from polyevo.dsl.gradient.body import Body, Step, Tensor
from polyevo.dsl.gradient.formula import ONE, ZERO, Formula, Interval, Ranges, formula, greatest, index, least
from polyevo.dsl.gradient.pullback import Condition, Path
from polyevo.dsl.gradient.rules import expression
from polyevo.dsl.gradient.substitution import guarded, neutral, substituted, undecided, within
from polyevo.dsl.sized import Reduction

_SUMS, _PRODUCTS = {"add", "sub"}, {"mul", "div"}
_EXACT = {"neg", "abs", "fabs", "min", "max", "fmin", "fmax", "copysign", "floor", "ceil", "round", "trunc", "select"}


def rectangular(step: Step) -> tuple[Step, Path]:
    """The same iterations with bounds that name no index, and the conditions that pick them out."""
    ranges: dict[str, Interval] = {}
    value, tests = step.value, list[Expr]()
    pending = dict(step.ranges)
    for name in step.ranges:
        low, high = pending.pop(name)
        if (high - low).indices:
            tests += within(formula(index(name)), Interval(low, high))
            low, high = least(low, ranges), greatest(high, ranges)
        elif low.indices:  # a moving window
            shift: dict[Expr, Formula] = {index(name): formula(index(name)) + low}
            value, low, high = substituted(value, shift), ZERO, high - low
            pending = {n: Interval(*(formula(substituted(x.expr, shift)) for x in r)) for n, r in pending.items()}
        ranges[name] = Interval(low, high)
    path = tuple(Condition(test, protects=True) for test in undecided(tests, ranges))
    return replace(step, value=value, ranges=ranges), path


def value_gradient(
    step: Step, path: Path, gradient: Tensor, body: Body, assignments: Mapping[str, Expr]
) -> tuple[Expr, Path]:
    """`step` is rectangular, and `assignments` holds the values of the tensors that are not reductions."""
    incoming, value = gradient.read(step.subscripts), step.value
    if step.reduction in (None, "add"):
        return incoming, path
    tests = [condition.test for condition in path]

    def reduced(name: str, reduction: Reduction, text: str, **values: Expr) -> Expr:
        term = expression(text, v=value, **values)
        return body.reduce_like(step, name, reduction, guarded(tests, term, neutral(reduction, term.dtype)))

    if step.reduction == "mul":
        # The product of the other factors, without dividing by 0. `s` is 0, but keeps second derivatives right.
        others = "(n == 0 ? 1 : n == 1 ? s - (v == 0 ? v : 0) : 0) * p / (v == 0 ? 1 : v)"
        count = expression("n - (v == 0)", n=reduced("zeros", "add", "int64(v == 0)"), v=value)
        parts = {"p": reduced("nonzero", "mul", "v == 0 ? 1 : v"), "s": reduced("zero", "add", "v == 0 ? v : 0")}
        return expression(f"g * ({others})", g=incoming, v=value, n=count, **parts), path

    extreme = step.target.read(step.subscripts)
    if _is_reproducible(value, assignments):
        reaches = "!(v < m)" if step.reduction == "max" else "!(v > m)"
        ties = reduced("ties", "add", f"{value.dtype}({reaches})", m=extreme)
        wins, share = expression(reaches, v=value, m=extreme), "g / n"
    else:
        # Evaluated again, the value may round otherwise and equal the extreme nowhere. So one pass picks the first
        # iteration whose distance from it has the least exponent.
        place, places = _place(step)
        order = "int64(fabs(m - v) > 0 ? fmin(log2(fabs(m - v)), 1100) + 1100 : 0) * count + place"
        ties = reduced("first", "min", order, m=extreme, place=place, count=places)
        wins, share = expression("n % count == place", n=ties, place=place, count=places), "g"
    indices = body.indices_for(step.subscripts)
    element = list(map(index, indices))
    target = body.tensor(f"{step.target.name}_share", value.dtype, step.target.shape)
    assert isinstance(ties, Read)
    reads = {"g": gradient, "m": step.target, "n": body.tensors[ties.tensor]}
    body.assign(
        target, indices, expression(f"isnan(m) ? m : {share}", **{k: t.read(element) for k, t in reads.items()})
    )
    return target.read(step.subscripts), (*path, Condition(wins, protects=False))


def _is_reproducible(value: Expr, assignments: Mapping[str, Expr]) -> bool:
    """Whether the value has the same bits wherever it is computed. Multiply-adds may be fused in only some places."""
    ops: set[str] = set()
    roots, seen = [value], set[str]()
    while roots:
        for node in walk(roots.pop()):
            if isinstance(node, Apply) and node.dtype.is_float:
                ops.add(node.op)
            elif isinstance(node, Read) and node.tensor in assignments.keys() - seen:  # the compiler may inline it
                seen.add(node.tensor)
                roots.append(assignments[node.tensor])
    return ops <= _EXACT | _SUMS or ops <= _EXACT | _PRODUCTS


def _place(step: Step) -> tuple[Expr, Expr]:
    """An iteration's number among those that can reach one element, and how many those are."""
    free: Ranges = {
        name: interval for name, interval in step.ranges.items() if Index(DType.INT64, name) not in step.subscripts
    }
    place, places = ZERO, ONE
    for name, (low, high) in free.items():
        place, places = place * (high - low) + formula(index(name)) - low, places * (high - low)
    return place.expr, places.expr
