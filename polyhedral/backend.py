"""What the target-independent passes and the search space ask of a target."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Protocol, TypeVar

from polyevo._core.records import GeneValue
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.generated import Generated
from polyevo.polyhedral.genes import AUTO, Choices, Gene
from polyevo.polyhedral.ir.stages import Stage, Stages
from polyevo.polyhedral.passes import Passes
from polyevo.polyhedral.rewrites.inline import may_inline
from polyevo.polyhedral.rewrites.reuse import may_work_in_place
from polyevo.polyhedral.rewrites.split import possible_parts
from polyevo.polyhedral.schedule.fusion import Group

Plan = TypeVar("Plan")  # every decision about one group, before any loop is built
Change = dict[str, GeneValue]
GeneKind = tuple[str, Sequence[GeneValue], bool]  # its name within the stage, its choices, and whether they are ordered

FLAG = (False, True)


class Backend(Protocol[Plan]):
    def genes_of(self, stage: Stage) -> Iterator[GeneKind]: ...

    def merging_pays(self, first: Stage, second: Stage) -> bool:
        """Whether two stages that can become one should, where no gene says."""

    def wanted_parts(self, stage: Stage) -> int:
        """Into how many parts to split a reduction, where no gene says."""

    def fusion_pays(self, group: Group) -> bool:
        """Whether the group's last stage should join the others, where no gene says."""

    def plan(self, group: Group, choices: Choices) -> Plan: ...

    def emit(self, program: SizedProgram, plans: Sequence[Plan], passes: Passes) -> Generated: ...

    def describe(self, result: object) -> str | None:
        """The result of one of its own passes, as text."""

    def cycles(self, plan: Plan) -> Mapping[str, float]:
        """An estimate for each stage. It steers the search, and is never reported."""

    def alternatives(self, plans: Sequence[Plan], default: Mapping[str, GeneValue]) -> Iterator[Change]:
        """Changes to the default that are worth a trial, the likeliest first."""

    def depends_on(self, gene: Gene, changed: Gene) -> bool:
        """Whether a gene's value loses its sense when another changes."""

    def follows_sizes(self, gene: Gene) -> bool:
        """Whether a gene's best value hangs on the sizes, so that another shape may not want it."""

    def features(self, plans: Sequence[Plan]) -> list[float]: ...


def list_genes(stages: Stages, backend: Backend[Plan]) -> dict[str, Gene]:
    """docs/architecture.md and docs/cuda.md say what each does."""
    return {
        f"{stage.name}.{name}": Gene(f"{stage.name}.{name}", (*choices, AUTO), is_ordered)
        for stage in stages
        for name, choices, is_ordered in (*_structural(stage, is_first=stage is stages[0]), *backend.genes_of(stage))
        if len(choices) > 1
    }


def _structural(stage: Stage, *, is_first: bool) -> Iterator[GeneKind]:
    if may_inline(stage):
        yield "inline", FLAG, False
    if not is_first:
        yield "merge", FLAG, False
        yield "fuse", FLAG, False
        yield "in_place", FLAG if may_work_in_place(stage) else (), False
    yield "split", possible_parts(stage), True


def flipped(default: Mapping[str, GeneValue], kinds: Sequence[str]) -> Iterator[Change]:
    """The opposite of each flag of these kinds that has an effect."""
    for name, value in default.items():
        if name.split(".")[1] in kinds and value != AUTO:
            yield {name: not value}


def taking_turns(kinds: Sequence[Iterator[Change]]) -> Iterator[Change]:
    return (change for change in chain.from_iterable(zip_longest(*kinds)) if change)
