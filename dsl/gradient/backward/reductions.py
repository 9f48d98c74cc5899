"""What a nest's gradient gives to the value of one of its iterations."""

from dataclasses import replace
from functools import partial

from polyevo.dsl.expr import Expr, Read
from polyevo.dsl.gradient.backward.pullback import Condition, Path
from polyevo.dsl.gradient.body import Body, SymbolicNest, SymbolicTensor
from polyevo.dsl.gradient.ranges import is_affine_bound, pieces
from polyevo.dsl.gradient.rules import expression
from polyevo.dsl.gradient.substitution import compare, guarded, neutral, substituted, undecided
from polyevo.dsl.sized import Reduction
from polyevo.dsl.sizes.bounding import Bounds, greatest, least
from polyevo.dsl.sizes.formula import ZERO, formula, maximum, minimum
from polyevo.dsl.sizes.linear import index


def rectangular(nest: SymbolicNest) -> tuple[SymbolicNest, Path]:
    """The same iterations with bounds that name no index, and the conditions that pick them out.

    Ranges that are not convex, or come from data, stay as they are, since a box around them may be far larger.
    """
    ends = (piece for low, high in nest.ranges.values() for piece in (*pieces(low, "max"), *pieces(high, "min")))
    if not all(map(is_affine_bound, ends)):
        return nest, ()
    ranges: dict[str, Bounds] = {}
    tests: list[Expr] = []
    for name in nest.ranges:
        low, high = nest.ranges[name]
        if low.indices or high.indices:
            lows, highs, here = pieces(low, "max"), pieces(high, "min"), formula(index(name))
            # A moving window is counted from its start.
            start = next((low for low in lows for high in highs if low.indices and not (high - low).indices), ZERO)
            nest = nest.changed(partial(substituted, values={index(name): here + start}))
            lows, highs = ([end - start for end in ends] for ends in (lows, highs))
            tests += [compare("ge", here, end) for end in lows if end.indices]
            tests += [compare("lt", here, end) for end in highs if end.indices]
            low, high = maximum(least(end, ranges) for end in lows), minimum(greatest(end, ranges) for end in highs)
        ranges[name] = Bounds(low, high)
    path = tuple(Condition(test, protects=True) for test in undecided(tests, ranges))
    return replace(nest, ranges=ranges), path


def value_gradient(nest: SymbolicNest, path: Path, gradient: SymbolicTensor, body: Body) -> tuple[Expr, Path]:
    """`nest` and `path` come from `rectangular`."""
    incoming, value = gradient.read(nest.subscripts), nest.value
    if nest.reduction in (None, "add"):
        return incoming, path
    tests = [condition.test for condition in path]

    def reduced(name: str, reduction: Reduction, text: str, **values: Expr) -> Expr:
        term = expression(text, v=value, **values)
        return body.reduce_like(nest, name, reduction, guarded(tests, term, neutral(reduction, term.dtype)))

    if nest.reduction == "mul":
        # The product of the other factors, without dividing by 0. `s` is 0, but keeps second derivatives right.
        others = "(n == 0 ? 1 : n == 1 ? s - (v == 0 ? v : 0) : 0) * p / (v == 0 ? 1 : v)"
        count = expression("n - (v == 0)", n=reduced("zeros", "add", "int64(v == 0)"), v=value)
        parts = {"p": reduced("nonzero", "mul", "v == 0 ? 1 : v"), "s": reduced("zero", "add", "v == 0 ? v : 0")}
        return expression(f"g * ({others})", g=incoming, v=value, n=count, **parts), path

    extreme = nest.target.read(nest.subscripts)
    reaches = "!(v < m)" if nest.reduction == "max" else "!(v > m)"  # a value has the same bits when computed again
    ties = reduced("ties", "add", f"{value.dtype}({reaches})", m=extreme)
    indices = body.indices_for(nest.subscripts)
    element = list(map(index, indices))
    target = body.tensor(f"{nest.target.name}_share", value.dtype, nest.target.shape)
    assert isinstance(ties, Read)
    reads = {"g": gradient, "m": nest.target, "n": body.tensors[ties.tensor]}
    body.assign(target, indices, expression("isnan(m) ? m : g / n", **{k: t.read(element) for k, t in reads.items()}))
    return target.read(nest.subscripts), (*path, Condition(expression(reaches, v=value, m=extreme), protects=False))
