"""Genes, and the way a pass consults them. Importing this does not load isl."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, cast

from polyevo._core.records import GeneValue

SPACE_VERSION = 1

AUTO = "auto"  # leaves the decision to the heuristic; also the value of a gene that has no effect
ALL = "all"  # a tile as long as its axis, at any size
NONE = "none"

V = TypeVar("V", bound=GeneValue)


@dataclass(frozen=True)
class Gene:
    name: str  # `s2.rows`, `s2.tile.i0`: the stage, the kind, and for some kinds an axis
    choices: tuple[GeneValue, ...]  # AUTO comes last
    ordered: bool  # whether adjacent choices behave alike

    @cached_property
    def stage(self) -> str:
        return self.name.split(".")[0]

    @cached_property
    def kind(self) -> str:
        return self.name.split(".")[1]

    @property
    def is_structural(self) -> bool:
        """Whether it decides which stages and groups exist."""
        return self.kind in ("inline", "merge", "in_place", "split", "fuse")

    def offers(self, value: object) -> bool:
        return any(type(value) is type(choice) and value == choice for choice in self.choices)

    def neighbours(self, value: GeneValue) -> tuple[GeneValue, ...]:
        """The choices one small step from `value`."""
        choices = self.choices[:-1]
        if self.ordered and value in choices:
            at = choices.index(value)
            choices = choices[max(at - 2, 0) : at + 3]
        return tuple(choice for choice in choices if choice != value)


def nearest(size: GeneValue, sizes: Sequence[V]) -> V:
    """The one of the ascending `sizes` that is closest by ratio."""
    numbers = [choice for choice in sizes if isinstance(choice, int)]
    if not isinstance(size, int) or not numbers or size > numbers[-1]:
        return sizes[-1]
    return min(numbers, key=lambda number: abs(math.log(number) - math.log(max(size, 1))))


@dataclass
class Choices:
    """Answers the passes' questions from the given values, and records the values that take effect."""

    genes: Mapping[str, Gene]
    given: Mapping[str, GeneValue]
    made: dict[str, GeneValue] = field(default_factory=dict)

    def wanted(self, name: str, allowed: Sequence[V]) -> V | None:
        """The given value, or the nearest that is allowed here; None where the heuristic has to decide."""
        value = self.given.get(name, AUTO)
        if len(allowed) == 1:
            return allowed[0]
        if value == AUTO or name not in self.genes:
            return None
        if value in allowed:
            return cast(V, value)
        return nearest(value, allowed) if self.genes[name].ordered else None

    def pick(self, name: str, allowed: Sequence[V], heuristic: Callable[[], V]) -> V:
        wanted = self.wanted(name, allowed)
        value = heuristic() if wanted is None else wanted
        self.record(name, allowed, value)
        return value

    def record(self, name: str, allowed: Sequence[V], value: V) -> None:
        if len(allowed) > 1 and name in self.genes and value in self.genes[name].choices:
            self.made[name] = value

    def flag(self, name: str, default: bool) -> bool:
        return self.pick(name, (False, True), lambda: default)
