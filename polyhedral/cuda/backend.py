"""The GPU's half of the optimizer, as the list of its passes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.backend import Settings
from polyevo.polyhedral.cuda import advice, catalog
from polyevo.polyhedral.cuda.describe import describe_result
from polyevo.polyhedral.cuda.emit.lowering import lower_kernel
from polyevo.polyhedral.cuda.emit.storage import place_buffers
from polyevo.polyhedral.cuda.emit.translation_unit import launch_of, print_translation_unit
from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan import planning
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan
from polyevo.polyhedral.cuda.proof.races import prove_no_races
from polyevo.polyhedral.generated import Check, Generated
from polyevo.polyhedral.genes import Choices, Gene
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.passes import Passes
from polyevo.polyhedral.schedule.fusion import Group


@dataclass(frozen=True)
class CudaBackend:
    gpu: Gpu

    def genes_of(self, stage: Stage) -> Iterator[Gene]:
        return catalog.genes_of(stage, self.gpu)

    def merging_pays(self, first: Stage, second: Stage) -> bool:
        return planning.merging_pays(first, second, self.gpu)

    def wanted_parts(self, stage: Stage) -> int:
        return planning.wanted_parts(stage, self.gpu)

    def fusion_pays(self, group: Group) -> bool:
        return planning.fusion_pays(group, self.gpu)

    def plan(self, group: Group, choices: Choices) -> KernelPlan:
        return planning.plan_kernel(group, self.gpu, choices)

    def emit(self, program: SizedProgram, plans: Sequence[KernelPlan], passes: Passes) -> Generated:
        checks: list[Check] = []
        passes.run("schedule", lambda: plans)  # on a GPU, the plan is the whole tree
        storage = passes.run("storage", place_buffers, plans, self.gpu)
        kernels = passes.run("loops", lambda: [lower_kernel(plan, storage, checks) for plan in plans])
        passes.run("races", lambda: [prove_no_races(kernel) for kernel in kernels])
        source = passes.run("cuda", print_translation_unit, program, kernels, storage)
        launches = tuple(launch_of(program, number, kernel, storage) for number, kernel in enumerate(kernels))
        return Generated(source, tuple(checks), storage.workspace_bytes, launches)

    def describe(self, result: object) -> str | None:
        return describe_result(result)

    def cycles(self, plan: KernelPlan) -> Mapping[str, float]:
        return {mapping.stage.name: cycles for mapping, cycles in zip(plan.mappings, plan.cycles, strict=True)}

    def alternatives(self, plans: Sequence[KernelPlan], default: Settings) -> Iterator[Settings]:
        return advice.alternatives(plans, default)

    def features(self, plans: Sequence[KernelPlan]) -> list[float]:
        return advice.features_of(plans, self.gpu)
