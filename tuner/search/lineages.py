"""Variants that have the same genes, such as one algorithm with two lengths of chunk, form a lineage."""

from functools import cache

from polyevo.polyhedral.genes import Gene
from polyevo.polyhedral.space import Space
from polyevo.polyhedral.variants.catalog import VARIANT, own_values
from polyevo.polyhedral.variants.variant import Variant
from polyevo.tuner.trials import Values


class Lineages:
    """What is learned of a gene holds throughout its lineage, and nowhere else."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._genes = cache(space.genes_of)
        self._names: dict[tuple[str, ...], str] = {}

    def genes(self, values: Values) -> list[Gene]:
        """Those of the values' variant. They are in the same order throughout a lineage."""
        return self._genes(self.space.variant(values))

    def name(self, values: Values) -> str:
        variant = self.space.variant(values)
        genes = tuple(gene.locus.name.removeprefix(variant.prefix) for gene in self._genes(variant))
        return self._names.setdefault(genes, variant.name)

    def moved(self, values: Values, variant: Variant) -> Values:
        """Into a variant, and not yet repaired. Outside their lineage, nothing is left of the values."""
        choice: Values = {VARIANT: variant.name}
        if self.name(values) != self.name(choice):
            return choice
        own = own_values(self.space.variant(values), values)
        return choice | {variant.prefix + name: value for name, value in own.items()}
