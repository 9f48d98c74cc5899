"""A workload's search space, as users see it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from polyevo._core.errors import ArgumentError
from polyevo._core.records import Device, GeneValue
from polyevo.dsl.sized import SizedProgram
from polyevo.tuner.pins import checked_pin


class SearchSpace:
    """The genes of one workload on one device."""

    def __init__(self, sized: SizedProgram, device: Device) -> None:
        from polyevo.polyhedral.space import Space

        self._sized = sized
        self._space = Space(sized, device)

    @property
    def genes(self) -> dict[str, tuple[GeneValue, ...]]:
        """Each gene's choices."""
        return {name: tuple(gene.choices) for name, gene in self._space.genes.items()}

    def sample(self, seed: int = 0) -> dict[str, GeneValue]:
        """Random options that compile. One seed always gives the same."""
        if not isinstance(seed := plain(seed), int):
            raise ArgumentError(f"seed must be an integer, not {seed!r}")
        return dict(self._space.sample(seed))

    def __repr__(self) -> str:
        return f"<search space of {self._sized.name}: {len(self._space.genes)} genes>"

    def _checked_pin(self, pin: object) -> dict[str, GeneValue]:
        return checked_pin(self._space, gene_values(pin, "pin"))


def gene_values(values: object, subject: str) -> dict[str, GeneValue]:
    """A user's options or pins as plain JSON. Whether they fit a space is not asked here."""
    if not isinstance(values, Mapping):
        raise ArgumentError(f"{subject} must be a dict from genes to values, but it is a {type(values).__name__}")
    checked = {gene: plain(value) for gene, value in values.items()}
    for gene, value in checked.items():
        if not isinstance(gene, str) or not isinstance(value, bool | int | str):
            raise ArgumentError(f"{subject} must map names to integers, strings or bools, but has {gene!r}: {value!r}")
    return checked


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own."""
    return value.item() if isinstance(value, np.generic) else value
