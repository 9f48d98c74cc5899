"""What one kernel for open sizes needs of a statement, and of the sizes of each call.

Ranges are given size by size, so they hold combinations that make no sense, such as a prefix longer than its tensor.
The kernel presumes that a call has none of those, and each call is checked.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position
from polyevo.dsl.expr import COMPARISONS, Apply, Const, Expr, Index, OpenSize, Read, Step, indices_of, walk
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sized import bounds_of
from polyevo.dsl.sizes.bounding import minimum_over
from polyevo.dsl.sizes.formula import Formula, affine_forms, formula, maximum
from polyevo.dsl.sizes.guards import Guard, guarded_reads
from polyevo.dsl.sizes.inequalities import are_contradictory, conditions_on_sizes, is_never_negative
from polyevo.dsl.sizes.inference import Shapes, Solution
from polyevo.dsl.sizes.linear import Intervals, has_steps, is_size
from polyevo.dsl.sizes.opening import Opening, open_sizes_in


def check_openable(roots: Sequence[Expr], bounds: Sequence[Expr], opening: Opening, position: Position) -> None:
    """What is affine at fixed sizes must stay so, or its bounds could not be proved.

    That concerns `bounds`, and the subscripts and guards under `roots`.
    """
    nodes = list(walk(*roots, *bounds))
    places = [each for each in bounds if not any(isinstance(node, Read) for node in walk(each))]
    forms = affine_forms(nodes)
    varying, sizes = set[Expr](), set(filter(is_size, nodes))  # operands come first, so this does not recurse
    for node in nodes:
        if isinstance(node, Index | Read | Step) or not varying.isdisjoint(node.operands):
            varying.add(node)
        is_guard = isinstance(node, Apply) and node.op in COMPARISONS and node in varying
        if isinstance(node, Read) or (is_guard and forms.keys() >= set(node.operands)):
            places += filter(forms.__contains__, node.operands)
    causes = []
    for node in walk(*places):
        if node not in varying and node not in sizes:
            causes.append(node)
        elif node in varying and isinstance(node, Apply) and node.op in ("mul", "div", "mod"):
            factors = node.operands if node.op == "mul" else node.operands[1:]
            causes += [each for each in factors if each not in varying and not isinstance(each, Const)]
    if open_sizes_in(*causes):
        reason = "it multiplies or divides an index, or reaches a subscript or a range through a condition or a cast"
        raise opening.refusal(causes, reason, position)


def presume_bounds(
    statement: Comprehension, solution: Solution, shapes: Shapes, steps: Iterable[Step], opening: Opening
) -> None:
    """That each affine subscript stays inside its tensor. One that never does is left for the optimizer to show."""
    roots = [*statement.subscripts, statement.value, *bounds_of(statement.ranges)]
    forms = affine_forms(roots, solution.data)
    uses = [(read.tensor, read.subscripts, guard) for read, guard in guarded_reads(roots, forms, with_sizes=True)]
    limits = {
        (limit, guard): None
        for tensor, subscripts, guard in [*uses, (statement.target, statement.subscripts, Guard())]
        for subscript, extent in zip(subscripts, shapes[tensor], strict=True)
        if subscript in forms
        for limit in (forms[subscript].floored, formula(extent) - 1 - forms[subscript].floored)
    }
    # Naming a step brings in the bounds of its block, which may be empty.
    given = [*solution.limits(), *(formula(step) - step.least for step in steps)]
    for limit, guard in limits:
        lowest = minimum_over(limit, solution.ranges).candidates
        if not lowest or not all(map(is_never_negative, lowest)):
            for premise in _premises(limit, guard, given):
                opening.presume(premise)


def _premises(limit: Formula, guard: Guard, given: Sequence[Formula]) -> Iterator[Formula]:
    """For each way to break the limit, that one of its conditions on the sizes fails."""
    if choices := limit.choices:
        for choice in choices:
            yield from _premises(choice, guard, given)
        return
    for case in guard.cases:
        if not are_contradictory(breaking := [*case, *given, -limit - 1]):
            conditions = [each for each in conditions_on_sizes(breaking) or () if not is_never_negative(each)]
            if conditions and not any(indices_of(each.expr) or has_steps(each.expr) for each in conditions):
                yield maximum(-each - 1 for each in sorted(conditions, key=repr))


def narrowed(sizes: Mapping[str, OpenSize], premises: Iterable[Formula]) -> dict[str, OpenSize]:
    """Without the values at either end of a range at which a premise fails, whatever the other sizes are."""
    found = {each.number: each for each in sizes.values()}
    for premise in premises:
        for size in open_sizes_in(premise.expr):
            least, greatest = (_last_possible(premise, size, end) for end in (size.least, size.greatest))
            old = found[size.number]
            if (least := max(least, old.least)) <= (greatest := min(greatest, old.greatest)):
                found[size.number] = OpenSize(DType.INT64, size.number, least, greatest, size.typical)
    return {name: found[each.number] for name, each in sizes.items()}


def _last_possible(premise: Formula, size: OpenSize, end: int) -> int:
    """The value nearest to one end of the range at which the premise may hold."""

    def fails_up_to(value: int) -> bool:
        part = OpenSize(DType.INT64, size.number, min(end, value), max(end, value), None)
        return Intervals({}).of(premise.substituted({size: formula(part)}).expr)[1] < 0

    if not fails_up_to(end):
        return end
    fails, may_hold = end, size.least + size.greatest - end
    while abs(may_hold - fails) > 1:
        middle = (fails + may_hold) // 2
        fails, may_hold = (middle, may_hold) if fails_up_to(middle) else (fails, middle)
    return may_hold
