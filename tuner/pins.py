"""Genes that the user has fixed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Final

from polyevo._core.errors import ArgumentError
from polyevo._core.records import GeneValue
from polyevo.dsl.syntax.near_misses import suggestion
from polyevo.polyhedral.genes import AUTO
from polyevo.tuner.trials import Values

if TYPE_CHECKING:
    from polyevo.polyhedral.space import Space

# Leaves a gene free. It is no gene's choice: pinning "auto", which is one, fixes the gene to the heuristic's decision.
AUTOTUNE: Final = "autotune"


def checked_pin(space: "Space", pin: Mapping[str, GeneValue]) -> Values:
    """The pins without those that leave their gene free.

    Raises ArgumentError for an unknown gene or value, and for genes of two variants.
    """
    from polyevo.polyhedral.variants.catalog import VARIANT

    fixed: Values = {}
    for name, value in pin.items():
        if name == VARIANT and len(space.variants) == 1:  # a script's pin must also serve where no rewrite applies
            if value not in (AUTOTUNE, AUTO, only := space.variants[0].name):
                raise ArgumentError(f"pin asks for the variant {value!r}, but the only one here is {only!r}")
            continue
        if name not in space.genes:
            hint = suggestion(str(name), space.genes) or f"The genes are: {', '.join(space.genes) or 'none'}."
            raise ArgumentError(f"pin names the unknown gene {name!r}. {hint}")
        if value == AUTOTUNE:
            continue
        gene = space.genes[name]
        if not gene.offers(value):
            raise ArgumentError(f"pin gives {name!r} the value {value!r}, but its choices are {list(gene.choices)}")
        fixed[name] = value
    with_variant(space, fixed)
    return fixed


def with_variant(space: "Space", pin: Values) -> Values:
    """A pin on a gene holds the search to that gene's variant."""
    from polyevo.polyhedral.variants.catalog import VARIANT

    if not pin or len(space.variants) == 1:
        return pin
    owners = {name: each for name in pin for each in space.variants if name != VARIANT and each.owns(name)}
    is_implied = pin.get(VARIANT, AUTO) == AUTO and len(set(owners.values())) == 1
    variant = next(iter(owners.values())) if is_implied else space.variant(pin)
    for name, owner in owners.items():
        if owner is not variant and pin[name] != AUTO:
            raise ArgumentError(
                f"pin holds the search to the variant {variant.name!r}, but {name!r} is a gene of {owner.name!r}. "
                "Pin the genes of one variant only."
            )
    return {**pin, VARIANT: variant.name}


def repaired(space: "Space", values: Mapping[str, GeneValue], pin: Mapping[str, GeneValue]) -> Values:
    """The values that take effect under the pins. A pin is shown as it was given, even where it has no effect."""
    return {**space.resolve({**values, **pin}), **pin}
