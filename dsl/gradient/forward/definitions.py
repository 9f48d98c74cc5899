"""The forward program as the backward pass sees it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from polyevo.dsl.expr import Read
from polyevo.dsl.gradient.body import SymbolicLoop, SymbolicNest, SymbolicTensor
from polyevo.dsl.program import Comprehension


@dataclass(frozen=True)
class DefinedNest:
    """It gives a new tensor its value."""

    nest: SymbolicNest
    statement: Comprehension  # that it comes from
    is_snapshot: bool = False


@dataclass(frozen=True)
class CellWrite:
    """It assigns or adds a term, element for element, to a tensor that outlives its block."""

    nest: SymbolicNest
    statement: Comprehension
    term: SymbolicTensor
    read: Read  # of the term
    is_final: bool = False  # whether it assigns elements that no later write reaches


@dataclass(frozen=True, eq=False)
class DefinedBlock:
    loop: SymbolicLoop
    cells: list[SymbolicTensor]  # those that are made just before it
    definitions: list["Defining"] = field(default_factory=list)


Defining = DefinedNest | CellWrite | DefinedBlock


def leaves(definitions: Iterable[Defining]) -> Iterator[DefinedNest | CellWrite]:
    for each in definitions:
        yield from leaves(each.definitions) if isinstance(each, DefinedBlock) else [each]
