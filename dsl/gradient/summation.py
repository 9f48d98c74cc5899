"""The fewest steps that add several terms into one tensor."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from polyevo.dsl.expr import Expr
from polyevo.dsl.gradient.body import Step
from polyevo.dsl.gradient.substitution import substituted, total
from polyevo.dsl.sizes.formula import formula


def summed(steps: Iterable[Step]) -> list[Step]:
    """The sums, then one assignment for all that needs no sum, then the scatters."""
    groups: dict[object, list[Step]] = defaultdict(list)
    for step in steps:
        groups[step.reduction and (step.subscripts, frozenset(step.ranges.items()))].append(step)
    return sorted(map(_merged, groups.values()), key=lambda step: (not step.covers, not step.reduction))


def _merged(steps: Sequence[Step]) -> Step:
    """One step for several with the same iterations. Assignments may name their indices differently."""
    first, values, labels = steps[0], list[Expr](), dict[Expr, str]()
    for step in steps:
        names = {
            own: formula(new) for own, new in zip(step.subscripts, first.subscripts, strict=True) if own is not new
        }
        values.append(substituted(step.value, names))
        labels |= {substituted(part, names): label for part, label in step.labels.items()}
    return replace(first, value=total(values), labels=labels)
