"""A workload's search space. It is a tree: the gene `variant` picks an algorithm, and each has its own genes below."""

import random
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from polyevo._core.records import Device, GeneValue
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.genes import AUTO, Gene, GeneKind, Locus
from polyevo.polyhedral.pipeline import prepare
from polyevo.polyhedral.schedules import Schedules, Values
from polyevo.polyhedral.variants.catalog import VARIANT, chosen_variant, own_values, variants_of
from polyevo.polyhedral.variants.variant import Variant

_VARIANT = Locus("", GeneKind(VARIANT, is_structural=True), None)
_PLAUSIBLE = 1 / 8  # of the best variant's estimated gain, for another to be worth a trial
_STILL_SUITS = 0.66  # likewise, for a variant that was tuned elsewhere to be kept


class Space:
    """Every combination of the genes' choices compiles. A value that does not fit the others moves to one that does.

    Values name the genes of one variant only.
    """

    def __init__(self, program: SizedProgram, device: Device) -> None:
        self._program, self._device = program, device
        with sets.compiling():
            self.variants = variants_of(program, device)
        self._spaces: dict[str, Schedules] = {}
        self._schedules(self.variant({}))

    @cached_property
    def genes(self) -> dict[str, Gene]:
        genes = [_VARIANT.offering(each.name for each in self.variants)] if len(self.variants) > 1 else []
        genes += (gene for variant in self.variants for gene in self.genes_of(variant))
        return {gene.locus.name: gene for gene in genes}

    def genes_of(self, variant: Variant) -> list[Gene]:
        genes = self._schedules(variant).genes.values()
        return [replace(each, locus=each.locus._replace(stage=variant.prefix + each.locus.stage)) for each in genes]

    def contenders(self, pin: Values) -> list[Variant]:
        """The variants that are worth a trial, from the best by the estimates."""
        ranked = sorted(self._allowed(pin), key=lambda each: -each.gain)
        return [each for each in ranked if each.gain >= _PLAUSIBLE * ranked[0].gain]

    def variant(self, values: Mapping[str, object]) -> Variant:
        return chosen_variant(self.variants, values)

    def resolve(self, values: Values) -> dict[str, GeneValue]:
        """The values that take effect: the heuristics' where none is given, and AUTO for a gene without effect."""
        variant = self.variant(values)
        return self._named(variant, self._schedules(variant).resolve(own_values(variant, values)))

    def default(self) -> dict[str, GeneValue]:
        return self.resolve({})

    def seeds(self, pin: Values | None = None) -> list[dict[str, GeneValue]]:
        """The default, that of each plausible variant, and then the heuristics' next best guesses."""
        pin = pin or {}
        first, *others = self.contenders(pin)
        rivals = [self.resolve({VARIANT: each.name}) for each in others]
        default, *guesses = (self._named(first, each) for each in self._schedules(first).seeds(own_values(first, pin)))
        return [{**seed, **pin} for seed in (default, *rivals, *guesses)]

    def sample(self, seed: int, pin: Values | None = None) -> dict[str, GeneValue]:
        pin = pin or {}
        variant = random.Random(seed).choice(self._allowed(pin))
        return {**self._named(variant, self._schedules(variant).sample(seed, own_values(variant, pin))), **pin}

    def mutate(self, values: Values, rng: random.Random) -> dict[str, GeneValue]:
        variant = self.variant(values)
        return self._named(variant, self._schedules(variant).mutate(own_values(variant, values), rng))

    def adapt(self, values: Mapping[str, object]) -> tuple[dict[str, GeneValue], list[str]]:
        """Options from elsewhere as valid ones, with a note for each change. Valid options come back as they are."""
        variant = self.variant(values)
        adapted, notes = self._schedules(variant).adapt(own_values(variant, values))
        notes = [variant.prefix + note for note in notes]
        if values.get(VARIANT, AUTO) not in (AUTO, variant.name):
            choices = ", ".join(each.name for each in self.variants)
            notes.append(f"{VARIANT} cannot be {values[VARIANT]!r}, and becomes {variant.name!r} (of {choices})")
        others = (name for name in values if name != VARIANT and not variant.owns(name) and values[name] != AUTO)
        return self._named(variant, adapted), notes + [f"{name} is not a gene here, and is dropped" for name in others]

    def borrow(self, values: Mapping[str, object]) -> dict[str, GeneValue]:
        """Options that were tuned at other sizes. Their variant and their tiles are kept only if they still suit."""
        if not self.suits(values):
            return self.default()
        variant = self.variant(values)
        return self._named(variant, self._schedules(variant).borrow(own_values(variant, values)))

    def suits(self, values: Mapping[str, object]) -> bool:
        """Whether no variant is estimated to be far ahead of that of these values."""
        return self.variant(values).gain >= _STILL_SUITS * self.variant({}).gain

    def features(self, values: Values) -> list[float]:
        """Numbers that bear on speed, for a cost model. They mean the same in every workload."""
        variant = self.variant(values)
        return self._schedules(variant).features(own_values(variant, values))

    def cycles(self, values: Values) -> dict[str, float]:
        """The planner's estimate for each stage, by the name that its genes begin with."""
        variant = self.variant(values)
        cycles = self._schedules(variant).cycles(own_values(variant, values))
        return {variant.prefix + stage: each for stage, each in cycles.items()}

    def _allowed(self, pin: Values) -> tuple[Variant, ...]:
        """A pin on a gene holds the search to that gene's variant."""
        return (self.variant(pin),) if pin else self.variants

    def _schedules(self, variant: Variant) -> Schedules:
        if variant.name not in self._spaces:
            with sets.compiling():
                self._spaces[variant.name] = Schedules(prepare(self._program, self._device, variant))
        return self._spaces[variant.name]

    def _named(self, variant: Variant, values: Values) -> dict[str, GeneValue]:
        choice = {VARIANT: variant.name} if len(self.variants) > 1 else {}
        return {**choice, **{variant.prefix + name: value for name, value in values.items()}}
