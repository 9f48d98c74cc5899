"""The optimizer, as the list of its passes. None recognises an operation: they see strides, dependences and genes."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import ParamSpec, TypeVar

import islpy as isl

from polyevo._core.errors import InternalError
from polyevo._core.records import Device, GeneValue
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral import sets
from polyevo.polyhedral.bounds import prove_bounds
from polyevo.polyhedral.cpu.caches import choose_tiles
from polyevo.polyhedral.cpu.catalog import list_genes
from polyevo.polyhedral.cpu.lowering import lower_group
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.nests import GroupPlan
from polyevo.polyhedral.cpu.prefetching import choose_prefetches
from polyevo.polyhedral.cpu.registers import choose_registers
from polyevo.polyhedral.cpu.storage import place_buffers
from polyevo.polyhedral.cpu.tiling import tile_group
from polyevo.polyhedral.cpu.traffic_cost import Estimate
from polyevo.polyhedral.cpu.translation_unit import print_translation_unit
from polyevo.polyhedral.describe import describe
from polyevo.polyhedral.fusion import Group, fuse_stages
from polyevo.polyhedral.generated import Check, Generated
from polyevo.polyhedral.genes import Choices, Gene
from polyevo.polyhedral.invariants import check_stages
from polyevo.polyhedral.isl_ast import build_ast
from polyevo.polyhedral.rewrites.collapse import collapse_dimensions
from polyevo.polyhedral.rewrites.inline import inline_temporaries
from polyevo.polyhedral.rewrites.merge import merge_stages
from polyevo.polyhedral.rewrites.reuse import reuse_outputs
from polyevo.polyhedral.rewrites.share import share_expensive_values
from polyevo.polyhedral.rewrites.simplify import simplify
from polyevo.polyhedral.rewrites.split import split_reductions
from polyevo.polyhedral.stages import Stages
from polyevo.polyhedral.staging import argument_name, make_stages

Dump = Callable[[str, str], None]  # takes a pass's name, and its result as text under a line with its time
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Passes:
    """Runs passes, and shows each one's result to `dump`."""

    dump: Dump | None = None

    def run(
        self, name: str, step: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        start = time.perf_counter()
        result = step(*args, **kwargs)
        if self.dump:
            self.dump(name, f"# {name}: {1e3 * (time.perf_counter() - start):.1f} ms\n{describe(result)}")
        return result

    def rewrite(
        self, name: str, step: Callable[Arguments, Stages], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Stages:
        stages = self.run(name, step, *args, **kwargs)
        check_stages(stages, after=name)
        return stages


@dataclass(frozen=True, eq=False)
class Prepared:
    """What no gene changes."""

    stages: Stages
    machine: Machine
    genes: Mapping[str, Gene]


def generate(
    program: SizedProgram, device: Device, values: Mapping[str, GeneValue], dump: Dump | None = None
) -> Generated:
    """C for a program, under any values of its genes. The heuristics decide those that are missing."""
    passes = Passes(dump)
    with sets.compiling():
        try:
            prepared = _prepare(program, device, passes) if dump else prepare(program, device)
            choices = Choices(prepared.genes, values)
            groups = restructure(prepared, choices, passes)
            return _emit(program, groups, prepared.machine, choices, passes)
        except isl.Error as error:
            raise InternalError(f"isl failed on {program.name}: {error}") from None


@lru_cache(maxsize=16)
def prepare(program: SizedProgram, device: Device) -> Prepared:
    return _prepare(program, device, Passes())


def _prepare(program: SizedProgram, device: Device, passes: Passes) -> Prepared:
    prove_bounds(program)
    stages = passes.rewrite("stages", make_stages, program)
    stages = passes.rewrite("share", share_expensive_values, stages)
    stages = passes.rewrite("collapse", collapse_dimensions, stages)
    machine = Machine.of(device)
    return Prepared(stages, machine, list_genes(stages, machine))


def restructure(prepared: Prepared, choices: Choices, passes: Passes) -> tuple[Group, ...]:
    stages, threads = prepared.stages, prepared.machine.threads
    stages = passes.rewrite("inline", inline_temporaries, stages, choices)
    stages = passes.rewrite("merge", merge_stages, stages, choices)
    stages = passes.rewrite("reuse", reuse_outputs, stages, choices)
    stages = passes.rewrite("split", split_reductions, stages, choices, threads)
    stages = passes.rewrite("simplify", simplify, stages)
    return passes.run("fuse", fuse_stages, stages, choices, threads)


def plan_group(group: Group, machine: Machine, choices: Choices) -> tuple[GroupPlan, Estimate]:
    nests = [choose_registers(stage, machine, choices) for stage in group.stages]
    plan, estimate = choose_tiles(group, nests, machine, choices)
    return choose_prefetches(plan, choices), estimate


def _emit(
    program: SizedProgram, groups: tuple[Group, ...], machine: Machine, choices: Choices, passes: Passes
) -> Generated:
    checks: list[Check] = []
    arguments = {argument_name(position): position for position in range(len(program.inputs + program.outputs))}

    plans = passes.run("plan", lambda: [plan_group(group, machine, choices)[0] for group in groups])
    trees = passes.run("schedule", lambda: [tile_group(plan) for plan in plans])
    storage = passes.run("storage", place_buffers, trees)
    asts = passes.run("ast", lambda: {tree: build_ast(tree.schedule) for tree in trees})
    functions = passes.run("loops", lambda: [lower_group(tree, asts[tree], storage, checks) for tree in trees])
    source = passes.run("c", print_translation_unit, functions, storage, arguments)
    return Generated(source, tuple(checks), storage.shared_bytes + machine.threads * storage.private_bytes)
