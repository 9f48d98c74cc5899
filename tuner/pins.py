"""Genes that the user has fixed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Final

from polyevo._core.errors import ArgumentError
from polyevo._core.records import GeneValue
from polyevo.dsl.syntax.near_misses import suggestion
from polyevo.tuner.trials import Values

if TYPE_CHECKING:
    from polyevo.polyhedral.space import Space

# Leaves a gene free. It is no gene's choice: pinning "auto", which is one, fixes the gene to the heuristic's decision.
AUTOTUNE: Final = "autotune"


def checked_pin(space: "Space", pin: Mapping[str, GeneValue]) -> Values:
    """The pins without those that leave their gene free. Raises ArgumentError for an unknown gene or value."""
    fixed: Values = {}
    for name, value in pin.items():
        if name not in space.genes:
            hint = suggestion(str(name), space.genes) or f"The genes are: {', '.join(space.genes) or 'none'}."
            raise ArgumentError(f"pin names the unknown gene {name!r}. {hint}")
        if value == AUTOTUNE:
            continue
        gene = space.genes[name]
        if not gene.offers(value):
            raise ArgumentError(f"pin gives {name!r} the value {value!r}, but its choices are {list(gene.choices)}")
        fixed[name] = value
    return fixed


def repaired(space: "Space", values: Mapping[str, GeneValue], pin: Mapping[str, GeneValue]) -> Values:
    """The values that take effect under the pins. A pin is shown as it was given, even where it has no effect."""
    return {**space.resolve({**values, **pin}), **pin}
