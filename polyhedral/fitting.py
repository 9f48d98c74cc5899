"""Fits options that were stored or given to one workload, and shows the algorithm that they mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from polyevo._core.records import Device, GeneValue
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.space import Space
from polyevo.polyhedral.variants.catalog import VARIANT, chosen_variant, variants_of
from polyevo.polyhedral.variants.text import variant_text
from polyevo.polyhedral.variants.variant import AS_WRITTEN


class Fitted(NamedTuple):
    origin: str
    values: dict[str, GeneValue]  # one for each gene of their variant
    repairs: tuple[str, ...] = ()  # what had to change


@dataclass(frozen=True)
class ShownVariant:
    name: str
    text: str  # in the language
    choices: tuple[str, ...]  # the names of all the workload's variants


def fit(space: Space, origin: str, values: Mapping[str, GeneValue], is_borrowed: bool) -> Fitted:
    """`is_borrowed` says that the values were tuned at other sizes.

    A result that names no variant comes from a search that had only the written program. It yields to the default
    where another variant is far ahead.
    """
    if origin in ("tuned", "nearest") and VARIANT not in values and not space.suits(values):
        return Fitted("default", space.default())
    if is_borrowed:
        return Fitted(origin, space.borrow(values))
    adapted, repairs = space.adapt(values)
    # As with pins, a value that was chosen is reported as it was chosen, even where it has no effect.
    chosen = {gene: adapted[gene] for gene in adapted if gene in values}
    return Fitted(origin, space.resolve(adapted) | chosen, tuple(repairs) if values else ())


def variant_program(program: SizedProgram, device: Device, values: Mapping[str, GeneValue]) -> SizedProgram | None:
    """That of the variant which the values name, if the program has it."""
    with sets.compiling():
        return next((each.program for each in variants_of(program, device) if each.name == values.get(VARIANT)), None)


def shown_variant(source: str, program: SizedProgram, device: Device, values: Mapping[str, GeneValue]) -> ShownVariant:
    """`source` is the text of the program as it is written."""
    with sets.compiling():
        variants = variants_of(program, device)
        variant = chosen_variant(variants, values)
        text = source if variant.name == AS_WRITTEN else variant_text(variant)
    return ShownVariant(variant.name, text, tuple(each.name for each in variants))
