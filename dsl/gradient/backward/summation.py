"""The fewest nests that add several terms into one tensor."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from polyevo.dsl.expr import Expr
from polyevo.dsl.gradient.body import SymbolicNest
from polyevo.dsl.gradient.substitution import substituted, total
from polyevo.dsl.sizes.formula import formula


def summed(nests: Iterable[SymbolicNest]) -> list[SymbolicNest]:
    """The sums, then one assignment for all that needs no sum, then the scatters."""
    groups: dict[object, list[SymbolicNest]] = defaultdict(list)
    for nest in nests:
        groups[nest.reduction and (nest.subscripts, frozenset(nest.ranges.items()))].append(nest)
    return sorted(map(_merged, groups.values()), key=lambda nest: (not nest.covers, not nest.reduction))


def _merged(nests: Sequence[SymbolicNest]) -> SymbolicNest:
    """One nest for several with the same iterations. Assignments may name their indices differently."""
    first, values, labels = nests[0], list[Expr](), dict[Expr, str]()
    for nest in nests:
        names = {
            own: formula(new) for own, new in zip(nest.subscripts, first.subscripts, strict=True) if own is not new
        }
        values.append(substituted(nest.value, names))
        labels |= {substituted(part, names): label for part, label in nest.labels.items()}
    return replace(first, value=total(values), labels=labels)
