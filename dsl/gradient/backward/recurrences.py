"""The gradient of a recurrence, which is a recurrence that runs the other way.

    Y(t) = X(t) + (t > 0 ? A(t) * Y(t - 1) : 0)     =>     G(t) = dY(t) + (t < T - 1 ? A(t + 1) * G(t + 1) : 0)

Where many elements read one, as in `Y(t - 1, 0)`, each element of `G` is a sum, which no recurrence may hold. Then
`for` blocks go backwards through the indices that run in order, and each step adds to the elements that it has read.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.expr import Expr, Read, indices_of, rewrite
from polyevo.dsl.gradient.backward.accumulation import accumulate
from polyevo.dsl.gradient.backward.summation import summed
from polyevo.dsl.gradient.backward.transposition import Contribution, Stride, transpose
from polyevo.dsl.gradient.body import Body, SymbolicLoop, SymbolicNest, SymbolicTensor
from polyevo.dsl.gradient.ranges import are_impossible, inequalities
from polyevo.dsl.gradient.substitution import substituted
from polyevo.dsl.sizes.formula import Formula, affine_forms, formula
from polyevo.dsl.sizes.guards import guarded_reads
from polyevo.dsl.sizes.linear import index


def reverse_recurrence(
    recurrence: SymbolicNest,
    target: SymbolicTensor,
    direct: Sequence[SymbolicNest],
    own: Sequence[Contribution],
    body: Body,
    at: Position,
) -> list[Stride]:
    """Define `target` as the sum of the `direct` terms, and of its `own`, which read it at the recurrence's element."""
    known = len(body.nests)
    transposed = [transpose(contribution, target, body) for contribution in own]
    if len(body.nests) > known or any(nest.reduction for nest, _ in transposed):
        del body.nests[known:]
        body.add_up(target, direct)
        return _in_steps(recurrence, target, own, body, at)
    if any(nest.reduction for nest in direct):
        total = body.tensor(f"{target.name}_direct", target.dtype, target.shape)
        body.add_up(total, [replace(nest, target=total) for nest in direct])
        direct = [replace(recurrence, target=target, value=total.read(recurrence.subscripts))]
    body.add_up(target, summed([*direct, *(nest for nest, _ in transposed)]))
    return [stride for _, strides in transposed for stride in strides]


def _in_steps(
    recurrence: SymbolicNest, target: SymbolicTensor, own: Sequence[Contribution], body: Body, at: Position
) -> list[Stride]:
    values: dict[Expr, Formula] = {}
    with ExitStack() as blocks:
        for name, direction in _order(recurrence, at).items():
            loop = SymbolicLoop(body.step(f"{name}_back"), recurrence.ranges[name], at)
            blocks.enter_context(body.looping(loop))
            values[index(name)] = loop.mirrored if direction > 0 else formula(loop.step)
        ranges = {name: interval for name, interval in recurrence.ranges.items() if index(name) not in values}
        now = body.tensor(f"{target.name}_now", target.dtype, (interval.high for interval in ranges.values()))
        body.assign(now, list(ranges), substituted(target.read(recurrence.subscripts), values))

        def in_step(root: Expr) -> Expr:
            here = now.read(map(index, ranges))
            root = rewrite(root, lambda node: here if isinstance(node, Read) and node.tensor == target.name else node)
            return substituted(root, values)

        terms = (replace(each.changed(in_step), ranges=ranges) for each in own)
        return [stride for term in terms for stride in accumulate(term, target, body)]


def _order(recurrence: SymbolicNest, at: Position) -> dict[str, int]:
    """The indices that run in order, outermost first: 1 if one runs up, and -1 if down."""
    names, roots = indices_of(*recurrence.subscripts), [recurrence.value]
    # For each way to read the target: how far back it looks along each index, and what is at least 0 there.
    open_reads = [
        (
            {name: formula(index(name)) - formula(each) for name, each in zip(names, read.subscripts, strict=True)},
            [*case, *inequalities(recurrence.ranges)],
        )
        for read, guard in guarded_reads(roots, affine_forms(roots))
        if read.tensor == recurrence.target.name
        for case in guard.cases
    ]
    directions: dict[str, int] = {}
    while open_reads:
        choices = {}
        for name, sign in ((name, sign) for name in names if name not in directions for sign in (1, -1)):
            if all(are_impossible([*facts, gaps[name] * -sign - 1]) for gaps, facts in open_reads):
                level = [(gaps, [*facts, gaps[name], -gaps[name]]) for gaps, facts in open_reads]
                choices[name, sign] = [each for each in level if not are_impossible(each[1])]
        if not choices:
            raise ProgramError(
                "many elements of this recurrence read one, so its gradient needs one order of the indices for all "
                "sizes, and none was found",
                at,
                "Write it as a `for` block, or write the constants in its subscripts as literals.",
            )
        (name, directions[name]), open_reads = min(choices.items(), key=lambda choice: len(choice[1]))
    return directions
