"""What the target-independent passes and the search space ask of a target."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Protocol, TypeVar

from polyevo._core.records import GeneValue
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.generated import Generated
from polyevo.polyhedral.genes import AUTO, FLAG, Choices, Gene, GeneKind, Locus
from polyevo.polyhedral.ir.stages import Stage, Stages
from polyevo.polyhedral.passes import Passes
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.rewriting import recurrence_genes
from polyevo.polyhedral.rewrites.inline import INLINE, may_inline
from polyevo.polyhedral.rewrites.merge import MERGE
from polyevo.polyhedral.rewrites.reuse import IN_PLACE, may_work_in_place
from polyevo.polyhedral.rewrites.split import SPLIT, possible_parts
from polyevo.polyhedral.rewrites.steps import depth_genes
from polyevo.polyhedral.schedule.fusion import FUSE
from polyevo.polyhedral.schedule.groups import Group
from polyevo.polyhedral.schedule.halos import OVERLAP
from polyevo.polyhedral.schedule.isl_ast import Code
from polyevo.polyhedral.schedule.tree import Layout, Scheduled

Plan = TypeVar("Plan")  # every decision about one group, before any loop is built
Settings = Mapping[Locus, GeneValue]


class Backend(Protocol[Plan, Layout]):
    @property
    def breadth(self) -> Breadth: ...

    @property
    def has_launches(self) -> bool:
        """Whether starting a group takes microseconds, however little it does."""

    def genes_of(self, stage: Stage) -> Iterator[Gene]: ...

    def merging_pays(self, first: Stage, second: Stage) -> bool:
        """Whether two stages that can become one should, where no gene says."""

    def wanted_parts(self, stage: Stage) -> int:
        """Into how many parts to split a reduction, where no gene says."""

    def fusion_pays(self, group: Group) -> bool:
        """Whether the group's last stage should join the others, where no gene says."""

    def plan(self, group: Group, choices: Choices) -> Plan: ...

    def schedule(self, plans: Sequence[Plan]) -> list[Scheduled[Layout]]: ...

    def emit(
        self, program: SizedProgram, layouts: Sequence[Layout], loops: Sequence[Code], passes: Passes
    ) -> Generated: ...

    def describe(self, result: object) -> str | None:
        """The result of one of its own passes, as text."""

    def cycles(self, plan: Plan) -> Mapping[str, float]:
        """An estimate for each stage. It steers the search, and is never reported."""

    def alternatives(self, plans: Sequence[Plan], default: Settings) -> Iterator[Settings]:
        """Changes to the default that are worth a trial, the likeliest first."""

    def features(self, plans: Sequence[Plan]) -> list[float]: ...


def list_genes(stages: Stages, backend: Backend[Plan, Layout]) -> dict[str, Gene]:
    """docs/architecture.md and docs/cuda.md say what each does."""
    as_written = sorted(stages, key=lambda stage: stage.statement)
    may_overlap = any(stage.is_stencil for stage in stages)
    depths = depth_genes(stages)
    return {
        gene.locus.name: gene
        for stage in as_written
        if stage.runs  # no trial would show what a retry's genes do
        for gene in (
            *_structural(stage, stage is stages[0] is as_written[0], may_overlap),
            *depths.get(stage.name, ()),
            *recurrence_genes(stage, backend.breadth),
            *backend.genes_of(stage),
        )
        if sum(choice != AUTO for choice in gene.choices) > 1
    }


def _structural(stage: Stage, is_first: bool, may_overlap: bool) -> Iterator[Gene]:
    if may_inline(stage):
        yield INLINE.of(stage).offering(FLAG)
    if stage.region.joint:  # which is one group, whatever else is chosen
        yield MERGE.of(stage).offering(FLAG if stage.region.tile_loop else ())
        return
    if may_overlap and stage.is_recomputable:
        yield OVERLAP.of(stage).offering(FLAG)
    if not is_first:
        yield MERGE.of(stage).offering(FLAG)
        yield FUSE.of(stage).offering(FLAG)
        yield IN_PLACE.of(stage).offering(FLAG if may_work_in_place(stage) else ())
    yield SPLIT.of(stage).offering(possible_parts(stage))


def of_kinds(settings: Settings, *kinds: GeneKind) -> Settings:
    """The genes of these kinds that have an effect."""
    return {locus: value for locus, value in settings.items() if locus.kind in kinds and value != AUTO}


def flipped(flags: Settings) -> Iterator[Settings]:
    return ({locus: not value} for locus, value in flags.items())


def taking_turns(kinds: Sequence[Iterator[Settings]]) -> Iterator[Settings]:
    return (change for change in chain.from_iterable(zip_longest(*kinds)) if change)
