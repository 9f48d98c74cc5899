"""The optimizer, as the list of its passes. None recognises an operation: they see strides, dependences and genes."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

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


@dataclass(frozen=True)
class Passes:
    """Runs passes, and shows each one's result to `dump`."""

    dump: Dump | None = None

    def run(self, name: str, step: Callable[[], Result]) -> Result:
        start = time.perf_counter()
        result = step()
        if self.dump:
            self.dump(name, f"# {name}: {1e3 * (time.perf_counter() - start):.1f} ms\n{describe(result)}")
        return result


@dataclass(frozen=True, eq=False)
class Prepared:
    """What no gene changes."""

    stages: Stages
    machine: Machine
    genes: Mapping[str, Gene]


@lru_cache(maxsize=16)
def prepare(program: SizedProgram, device: Device, passes: Passes = Passes()) -> Prepared:
    prove_bounds(program)
    staged = passes.run("stages", lambda: make_stages(program))
    shared = passes.run("share", lambda: share_expensive_values(staged))
    collapsed = passes.run("collapse", lambda: collapse_dimensions(shared))
    machine = Machine.of(device)
    return Prepared(collapsed, machine, list_genes(collapsed, machine))


def restructure(prepared: Prepared, choices: Choices, passes: Passes) -> tuple[Group, ...]:
    threads = prepared.machine.threads
    inlined = passes.run("inline", lambda: inline_temporaries(prepared.stages, choices))
    merged = passes.run("merge", lambda: merge_stages(inlined, choices))
    in_place = passes.run("reuse", lambda: reuse_outputs(merged, choices))
    split = passes.run("split", lambda: split_reductions(in_place, choices, threads))
    simplified = passes.run("simplify", lambda: simplify(split))
    return passes.run("fuse", lambda: fuse_stages(simplified, choices, threads))


def plan_group(group: Group, machine: Machine, choices: Choices) -> tuple[GroupPlan, Estimate]:
    nests = [choose_registers(stage, machine, choices) for stage in group.stages]
    plan, estimate = choose_tiles(group, nests, machine, choices)
    return choose_prefetches(plan, choices), estimate


def generate(
    program: SizedProgram, device: Device, values: Mapping[str, GeneValue], dump: Dump | None = None
) -> Generated:
    """C for a program, under any values of its genes. The heuristics decide those that are missing."""
    with sets.compiling():
        try:
            return _generate(program, device, values, Passes(dump))
        except isl.Error as error:
            raise InternalError(f"isl failed on {program.name}: {error}") from None


def _generate(program: SizedProgram, device: Device, values: Mapping[str, GeneValue], passes: Passes) -> Generated:
    prepared = prepare(program, device, passes)
    choices, checks = Choices(prepared.genes, values), list[Check]()
    arguments = {argument_name(position): position for position in range(len(program.inputs + program.outputs))}

    groups = restructure(prepared, choices, passes)
    plans = passes.run("plan", lambda: [plan_group(group, prepared.machine, choices)[0] for group in groups])
    trees = passes.run("schedule", lambda: [tile_group(plan) for plan in plans])
    storage = passes.run("storage", lambda: place_buffers(trees))
    asts = passes.run("ast", lambda: [build_ast(tree.schedule) for tree in trees])
    functions = passes.run(
        "loops", lambda: [lower_group(*each, storage, checks) for each in zip(trees, asts, strict=True)]
    )
    source = passes.run("c", lambda: print_translation_unit(functions, storage, arguments))
    return Generated(source, tuple(checks), storage.shared_bytes + device.threads * storage.private_bytes)
