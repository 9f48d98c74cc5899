"""Genes, and the way a pass consults them. Importing this does not load isl.

A pass declares each `GeneKind` that it reads, and asks `Choices` about `KIND.of(stage)`. One line of a catalog says
which stages have the gene, and with what choices: `backend.py` lists the structural ones, and each back end's
`catalog.py` its own.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, Protocol, TypeVar, cast

from polyevo._core.records import GeneValue

SPACE_VERSION = 1

AUTO = "auto"  # leaves the decision to the heuristic; also the value of a gene that has no effect
ALL = "all"  # a tile as long as its axis, at any size
NONE = "none"
FLAG = (False, True)

V = TypeVar("V", bound=GeneValue)


Detail = str | int | None  # an axis or an operand's number, where a stage has several genes of one kind


class _Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True, eq=False)
class GeneKind:
    """One sort of decision, and what a search should know about it."""

    name: str
    _: KW_ONLY
    is_ordered: bool = False  # adjacent choices behave alike
    is_structural: bool = False  # it decides which stages and groups exist
    follows_sizes: bool = False  # its best value hangs on the sizes, so another shape may not want it
    follows_structure: bool = False  # its value loses its sense when a structural gene of any stage changes
    follows: tuple["GeneKind", ...] = ()  # its value loses its sense when one of these changes in its own stage

    def of(self, stage: _Named, detail: Detail = None) -> "Locus":
        return Locus(stage.name, self, detail)


class Locus(NamedTuple):
    """One decision about one stage. A workload has a gene there only if there is something to choose."""

    stage: str
    kind: GeneKind
    detail: Detail

    @property
    def name(self) -> str:
        """As users see and store it: `s2.rows`, `s2.tile.i0`, `s2.pack1`."""
        suffix = "" if self.detail is None else f".{self.detail}" if isinstance(self.detail, str) else self.detail
        return f"{self.stage}.{self.kind.name}{suffix}" if self.stage else self.kind.name

    def offering(self, choices: Iterable[GeneValue]) -> "Gene":
        return Gene(self, (*choices, AUTO))

    def depends_on(self, changed: "Locus") -> bool:
        """Whether the value here loses its sense when another changes."""
        is_regrouped = changed.kind.is_structural and self.kind.follows_structure
        return is_regrouped or (changed.stage == self.stage and changed.kind in self.kind.follows)


@dataclass(frozen=True)
class Gene:
    locus: Locus
    choices: tuple[GeneValue, ...]  # AUTO comes last

    def offers(self, value: object) -> bool:
        return any(type(value) is type(choice) and value == choice for choice in self.choices)

    def neighbours(self, value: GeneValue) -> tuple[GeneValue, ...]:
        """The choices one small step from `value`."""
        choices = self.choices[:-1]
        if self.locus.kind.is_ordered and value in choices:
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

    genes: Mapping[str, Gene]  # by name, like the values
    given: Mapping[str, GeneValue]
    made: dict[str, GeneValue] = field(default_factory=dict)

    def wanted(self, locus: Locus, allowed: Sequence[V]) -> V | None:
        """The given value, or the nearest that is allowed here; None where the heuristic has to decide."""
        if len(allowed) == 1:
            return allowed[0]
        value = self.given.get(locus.name, AUTO)
        if value == AUTO or locus.name not in self.genes:
            return None
        if value in allowed:
            return cast(V, value)
        return nearest(value, allowed) if locus.kind.is_ordered else None

    def pick(self, locus: Locus, allowed: Sequence[V], heuristic: Callable[[], V]) -> V:
        wanted = self.wanted(locus, allowed)
        value = heuristic() if wanted is None else wanted
        self.record(locus, allowed, value)
        return value

    def flag(self, locus: Locus, default: bool) -> bool:
        return self.pick(locus, FLAG, lambda: default)

    def record(self, locus: Locus, allowed: Sequence[V], value: V) -> None:
        gene = self.genes.get(locus.name)
        if len(allowed) > 1 and gene and value in gene.choices:
            self.made[locus.name] = value

    def is_recorded(self, locus: Locus) -> bool:
        return locus.name in self.made

    def offered(self, locus: Locus, values: Iterable[V]) -> tuple[V, ...]:
        """Those of the values that the gene can say, so that the options that took effect give the same code again."""
        gene = self.genes.get(locus.name)
        return tuple(value for value in values if not gene or gene.offers(value))
