"""Genes that the user has fixed."""

import difflib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from polyevo._core.errors import ArgumentError
from polyevo._core.records import GeneValue
from polyevo.polyhedral.genes import AUTO
from polyevo.tuner.trials import Values

if TYPE_CHECKING:
    from polyevo.polyhedral.space import Space


def checked_pin(space: "Space", pin: Mapping[str, GeneValue] | None) -> Values:
    """The pins without those that leave their gene free. Raises ArgumentError for an unknown gene or value."""
    if pin is None:
        return {}
    if not isinstance(pin, Mapping):
        raise ArgumentError(f"pin must map the names of genes to values, but it is a {type(pin).__name__}")
    fixed: Values = {}
    for name, value in pin.items():
        if name not in space.genes:
            near = difflib.get_close_matches(str(name), space.genes, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"The genes are: {', '.join(space.genes) or 'none'}."
            raise ArgumentError(f"pin names the unknown gene {name!r}. {hint}")
        choices = space.genes[name].choices
        if value not in choices:
            raise ArgumentError(f"pin gives {name!r} the value {value!r}, but its choices are {list(choices)}")
        if value != AUTO:
            fixed[name] = choices[choices.index(value)]  # the gene's own form of it: 4 for 4.0
    return fixed


def repaired(space: "Space", values: Mapping[str, GeneValue], pin: Mapping[str, GeneValue]) -> Values:
    """The values that take effect under the pins. A pin is shown as it was given, even where it has no effect."""
    return {**space.resolve({**values, **pin}), **pin}
