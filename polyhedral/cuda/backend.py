"""The GPU's half of the optimizer, as the list of its passes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.extents import Size, greatest, product
from polyevo.polyhedral.backend import Settings
from polyevo.polyhedral.cuda import advice, catalog
from polyevo.polyhedral.cuda.describe import describe_result
from polyevo.polyhedral.cuda.emit.lowering import lower_kernel
from polyevo.polyhedral.cuda.host import host_order, in_launches
from polyevo.polyhedral.cuda.machine import LINE_BYTES, WARP, Gpu
from polyevo.polyhedral.cuda.plan import planning
from polyevo.polyhedral.cuda.plan.joints import plan_joint
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan
from polyevo.polyhedral.cuda.proof.races import prove_no_races
from polyevo.polyhedral.cuda.schedule import KernelLayout, schedule_kernels
from polyevo.polyhedral.cuda.translation_unit import EntryPoint, print_translation_unit
from polyevo.polyhedral.cuda.versions import versions_of
from polyevo.polyhedral.emit.arena import lay_out
from polyevo.polyhedral.emit.formulas import formulas_of
from polyevo.polyhedral.generated import Check, Generated, formula_key
from polyevo.polyhedral.genes import Choices, Gene
from polyevo.polyhedral.ir.nodes import Buffer, Role
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.passes import Passes
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.schedule.groups import Group
from polyevo.polyhedral.schedule.isl_ast import Code
from polyevo.polyhedral.schedule.tree import Scheduled

_BUSY_WARPS = 4  # on a multiprocessor: one for each of its schedulers


@dataclass(frozen=True)
class CudaBackend:
    gpu: Gpu
    has_launches = True

    @property
    def breadth(self) -> Breadth:
        return Breadth(WARP, _BUSY_WARPS * self.gpu.multiprocessors, runs_loops_in_lanes=False)

    def genes_of(self, stage: Stage) -> Iterator[Gene]:
        return catalog.genes_of(stage, self.gpu)

    def merging_pays(self, first: Stage, second: Stage) -> bool:
        return planning.merging_pays(first, second, self.gpu)

    def wanted_parts(self, stage: Stage) -> int:
        return planning.wanted_parts(stage, self.gpu)

    def fusion_pays(self, group: Group) -> bool:
        return planning.fusion_pays(group, self.gpu)

    def plan(self, group: Group, choices: Choices) -> KernelPlan:
        return (plan_joint if group.stages[0].region.joint else planning.plan_kernel)(group, self.gpu, choices)

    def schedule(self, plans: Sequence[KernelPlan]) -> list[Scheduled[KernelLayout]]:
        return schedule_kernels(plans, self.gpu)

    def emit(
        self, program: SizedProgram, layouts: Sequence[KernelLayout], loops: Sequence[Code], passes: Passes
    ) -> Generated:
        checks: list[Check] = []
        passes.run("storage", lambda: layouts)
        placed, size = lay_out([_workspace_needs(layout) for layout in layouts], LINE_BYTES)
        starts = {buffer.name: greatest(start) for buffer, start in placed.items()}
        pairs = [(each, code) for layout, code in zip(layouts, loops, strict=True) for each in versions_of(layout)]
        stages = (mapping.stage for layout in layouts for mapping in layout.plan.mappings)
        steps = (each.step.number for stage in stages for each in stage.region.repeats)
        wave = max([len(program.open_sizes) - 1, *steps]) + 1
        kernels = passes.run("loops", lambda: [lower_kernel(version, code, checks, wave) for version, code in pairs])
        passes.run("races", lambda: [prove_no_races(kernel) for kernel in kernels])
        launched = in_launches(kernels)
        entries = [EntryPoint(program, number, each, starts) for number, each in enumerate(launched)]
        source, launches = passes.run("cuda", print_translation_unit, entries), tuple(each.launch for each in entries)
        sizes = {formula_key("blocks", n): each.blocks for n, each in enumerate(launched) if not each.varies_by_step}
        sizes |= {formula_key("workspace"): size} | {formula_key("start", greatest(at)): at for at in placed.values()}
        formulas, order = formulas_of(program, checks, sizes), host_order(launched, starts)
        return Generated(source, tuple(checks), greatest(size), launches, formulas, order=order)

    def describe(self, result: object) -> str | None:
        return describe_result(result)

    def cycles(self, plan: KernelPlan) -> Mapping[str, float]:
        return {mapping.stage.name: cycles for mapping, cycles in zip(plan.mappings, plan.cycles, strict=True)}

    def alternatives(self, plans: Sequence[KernelPlan], default: Settings) -> Iterator[Settings]:
        return advice.alternatives(plans, default)

    def features(self, plans: Sequence[KernelPlan]) -> list[float]:
        return advice.features_of(plans, self.gpu)


def _workspace_needs(layout: KernelLayout) -> dict[Buffer, Size]:
    return {
        buffer: product([*home.sizes, buffer.dtype.itemsize])
        for buffer, home in layout.homes.items()
        if buffer.role in (Role.TEMPORARY, Role.STATE) and home.array.space == "global"
    }
