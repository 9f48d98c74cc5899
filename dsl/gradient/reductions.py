"""What a step's gradient gives to the value of one of its iterations."""

from dataclasses import replace

from polyevo.dsl.expr import Expr, Read
from polyevo.dsl.gradient.body import Body, Step, SymbolicTensor
from polyevo.dsl.gradient.pullback import Condition, Path
from polyevo.dsl.gradient.rules import expression
from polyevo.dsl.gradient.substitution import guarded, neutral, substituted, undecided, within
from polyevo.dsl.sized import Reduction
from polyevo.dsl.sizes.bounding import Bounds, greatest, least
from polyevo.dsl.sizes.formula import ZERO, Formula, formula
from polyevo.dsl.sizes.linear import index


def rectangular(step: Step) -> tuple[Step, Path]:
    """The same iterations with bounds that name no index, and the conditions that pick them out."""
    ranges: dict[str, Bounds] = {}
    value, tests = step.value, list[Expr]()
    pending = dict(step.ranges)
    for name in step.ranges:
        low, high = pending.pop(name)
        if (high - low).indices:
            tests += within(formula(index(name)), Bounds(low, high))
            low, high = least(low, ranges), greatest(high, ranges)
        elif low.indices:  # a moving window
            shift: dict[Expr, Formula] = {index(name): formula(index(name)) + low}
            value, low, high = substituted(value, shift), ZERO, high - low
            pending = {n: Bounds(*(formula(substituted(x.expr, shift)) for x in r)) for n, r in pending.items()}
        ranges[name] = Bounds(low, high)
    path = tuple(Condition(test, protects=True) for test in undecided(tests, ranges))
    return replace(step, value=value, ranges=ranges), path


def value_gradient(step: Step, path: Path, gradient: SymbolicTensor, body: Body) -> tuple[Expr, Path]:
    """`step` is rectangular."""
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
    reaches = "!(v < m)" if step.reduction == "max" else "!(v > m)"  # a value has the same bits when computed again
    ties = reduced("ties", "add", f"{value.dtype}({reaches})", m=extreme)
    indices = body.indices_for(step.subscripts)
    element = list(map(index, indices))
    target = body.tensor(f"{step.target.name}_share", value.dtype, step.target.shape)
    assert isinstance(ties, Read)
    reads = {"g": gradient, "m": step.target, "n": body.tensors[ties.tensor]}
    body.assign(target, indices, expression("isnan(m) ? m : g / n", **{k: t.read(element) for k, t in reads.items()}))
    return target.read(step.subscripts), (*path, Condition(expression(reaches, v=value, m=extreme), protects=False))
