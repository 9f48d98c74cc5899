"""The CPU's half of the optimizer, as the list of its passes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.extents import greatest, product, total
from polyevo.polyhedral.backend import Settings
from polyevo.polyhedral.cpu import advice, catalog
from polyevo.polyhedral.cpu.describe import describe_result
from polyevo.polyhedral.cpu.emit.lowering import lower_group
from polyevo.polyhedral.cpu.emit.storage import lay_out_workspace
from polyevo.polyhedral.cpu.emit.translation_unit import digest_of_kept, print_translation_unit
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.plan.caches import choose_tiles
from polyevo.polyhedral.cpu.plan.nests import GroupPlan
from polyevo.polyhedral.cpu.plan.prefetching import choose_prefetches
from polyevo.polyhedral.cpu.plan.registers import choose_registers
from polyevo.polyhedral.cpu.plan.traffic_cost import TrafficEstimate
from polyevo.polyhedral.cpu.schedule import GroupLayout, schedule_groups
from polyevo.polyhedral.emit.formulas import formulas_of
from polyevo.polyhedral.generated import Check, Generated, formula_key
from polyevo.polyhedral.genes import Choices, Gene
from polyevo.polyhedral.ir.regions import ONCE
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.ir.work import arithmetic
from polyevo.polyhedral.passes import Passes
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.rewrites.steps import like_last_step
from polyevo.polyhedral.schedule.groups import Group
from polyevo.polyhedral.schedule.isl_ast import Code
from polyevo.polyhedral.schedule.tree import Scheduled

Plan = tuple[GroupPlan, TrafficEstimate]

_FITS_IN_CACHE = 256 << 10  # bytes
_STRIP = 128  # elements: the widest register tile
_WORTH_A_THREAD = 1 << 16  # additions


@dataclass(frozen=True)
class CpuBackend:
    machine: Machine
    has_launches = False

    @property
    def breadth(self) -> Breadth:
        return Breadth(self.machine.vector_bytes // 4, self.machine.threads, runs_loops_in_lanes=True)

    def genes_of(self, stage: Stage) -> Iterator[Gene]:
        return catalog.genes_of(stage, self.machine)

    def merging_pays(self, first: Stage, second: Stage) -> bool:
        return True

    def wanted_parts(self, stage: Stage) -> int:
        threads = self.machine.threads
        if stage.is_scatter:  # each part goes through all the rows
            is_wide = stage.outputs >= 128 * threads or stage.points < threads * _WORTH_A_THREAD
            return 1 if is_wide else threads
        work = stage.points * (1 + arithmetic(*(fold.term for fold in stage.folds)))
        return min(4 * threads, work // _WORTH_A_THREAD) if threads > 1 and stage.outputs < 16 * threads else 1

    def fusion_pays(self, group: Group) -> bool:
        threads = self.machine.threads
        is_small = sum(stage.points for stage in group.stages) < _FITS_IN_CACHE // 16
        is_balanced = group.iterations % threads == 0 or group.iterations >= 8 * threads
        # A ragged stage needs its rows to share its work among threads.
        is_balanced &= all(
            any(loop[at] == stage.parallel_axes[0].name for loop in group.shared)
            for at, stage in enumerate(group.stages)
            if stage.is_ragged
        )
        is_balanced &= not _is_cut_in_strips(group) or group.iterations >= _STRIP * threads
        return is_small or (is_balanced and group.reread_bytes <= max(_FITS_IN_CACHE, group.saved_bytes // 4))

    def plan(self, group: Group, choices: Choices) -> Plan:
        choices = Choices({}, {}) if group.stages[0].region == ONCE else choices  # no timing would show its genes
        nests = like_last_step(group.stages, choices, lambda stage, own: choose_registers(stage, self.machine, own))
        plan, estimate = choose_tiles(group, nests, self.machine, choices)
        return choose_prefetches(plan, choices), estimate

    def schedule(self, plans: Sequence[Plan]) -> list[Scheduled[GroupLayout]]:
        return schedule_groups([plan for plan, _ in plans])

    def emit(
        self, program: SizedProgram, layouts: Sequence[GroupLayout], loops: Sequence[Code], passes: Passes
    ) -> Generated:
        checks: list[Check] = []
        workspace = passes.run("storage", lay_out_workspace, layouts)
        groups = list(zip(layouts, loops, strict=True))
        functions = passes.run("loops", lambda: [lower_group(layout, code, checks) for layout, code in groups])
        source = passes.run("c", print_translation_unit, program, functions, workspace)
        size = total([workspace.shared_bytes, product([self.machine.threads, workspace.private_bytes])])
        formulas = formulas_of(program, checks, {formula_key("workspace"): size})
        kept = digest_of_kept(functions, workspace)
        return Generated(source, tuple(checks), greatest(size), formulas=formulas, kept=kept)

    def describe(self, result: object) -> str | None:
        return describe_result(result)

    def cycles(self, plan: Plan) -> Mapping[str, float]:
        group, estimate = plan
        if group.runs_once:
            return {}
        in_cache = math.fsum(nest.cycles for nest in group.nests)
        return {nest.stage.name: nest.stage.runs * estimate.cycles * nest.cycles / in_cache for nest in group.nests}

    def alternatives(self, plans: Sequence[Plan], default: Settings) -> Iterator[Settings]:
        return advice.alternatives(_in_each_call(plans), default, self.machine)

    def features(self, plans: Sequence[Plan]) -> list[float]:
        return advice.features_of(_in_each_call(plans), self.machine)


def _is_cut_in_strips(group: Group) -> bool:
    """Whether its tasks could differ only in the axis that vectors run along, though each stage has others."""
    return len(group.shared) == 1 and all(
        len(stage.parallel_axes) > 1 and stage.axes[-1].name == name
        for stage, name in zip(group.stages, group.shared[0], strict=True)
    )


def _in_each_call(plans: Sequence[Plan]) -> list[Plan]:
    return [each for each in plans if not each[0].runs_once]
