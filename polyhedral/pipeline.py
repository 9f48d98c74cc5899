"""The optimizer, as the list of its passes. None recognises an operation: they see strides, dependences and genes.

Those here serve every target. `cpu/backend.py` and `cuda/backend.py` list the rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import islpy as isl

from polyevo._core.errors import InternalError
from polyevo._core.records import Device, GeneValue
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.recurrences import order_recurrences
from polyevo.polyhedral.backend import Backend, list_genes
from polyevo.polyhedral.cpu.backend import CpuBackend
from polyevo.polyhedral.cpu.dots.grouping import use_dot_products
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.generated import Generated
from polyevo.polyhedral.genes import Choices, Gene
from polyevo.polyhedral.ir.from_program import make_stages
from polyevo.polyhedral.ir.graph import in_dependence_order
from polyevo.polyhedral.ir.stages import Stages, in_each_region
from polyevo.polyhedral.passes import Dump, Passes
from polyevo.polyhedral.recurrences.rewriting import rewrite_recurrences
from polyevo.polyhedral.rewrites.collapse import collapse_dimensions
from polyevo.polyhedral.rewrites.freeze import freeze_stages
from polyevo.polyhedral.rewrites.inline import inline_temporaries
from polyevo.polyhedral.rewrites.merge import merge_stages
from polyevo.polyhedral.rewrites.reuse import reuse_outputs
from polyevo.polyhedral.rewrites.share import share_expensive_values
from polyevo.polyhedral.rewrites.simplify import simplify
from polyevo.polyhedral.rewrites.split import split_reductions
from polyevo.polyhedral.rewrites.steps import tile_steps
from polyevo.polyhedral.schedule.fusion import fuse_groups
from polyevo.polyhedral.schedule.groups import Group
from polyevo.polyhedral.schedule.halos import overlap_stages
from polyevo.polyhedral.schedule.isl_ast import generate_loops
from polyevo.polyhedral.schedule.legality import check_tree
from polyevo.polyhedral.schedule.tree import Scheduled
from polyevo.polyhedral.variants.alarms import move_tests
from polyevo.polyhedral.variants.catalog import chosen_variant, own_values, variants_of
from polyevo.polyhedral.variants.variant import Variant


@dataclass(frozen=True, eq=False)
class Prepared:
    """What no gene changes."""

    stages: Stages
    backend: Backend[Any, Any]
    genes: Mapping[str, Gene]
    open_sizes: int  # how many the program has


def generate(
    program: SizedProgram, device: Device, values: Mapping[str, GeneValue], dump: Dump | None = None
) -> Generated:
    """C or CUDA for a program, under any values of its genes. The heuristics decide those that are missing."""
    passes = Passes(dump, _backend_for(program, device).describe)
    with sets.compiling():
        try:
            variant = passes.run("variant", lambda: chosen_variant(variants_of(program, device), values))
            prepared = _prepare(program, device, variant, passes) if dump else prepare(program, device, variant)
            choices = Choices(prepared.genes, own_values(variant, values))
            groups = restructure(prepared, choices, passes)
            plans = passes.run("plan", lambda: [prepared.backend.plan(group, choices) for group in groups])
            trees = passes.run("schedule", prepared.backend.schedule, plans)
            return lower(program, prepared.backend, trees, passes)
        except isl.Error as error:
            raise InternalError(f"isl failed on {program.name}: {error}") from None


def lower(
    program: SizedProgram, backend: Backend[Any, Any], trees: Sequence[Scheduled[Any]], passes: Passes
) -> Generated:
    passes.run("check", lambda: [check_tree(each.tree) for each in trees])
    loops = passes.run("ast", lambda: [generate_loops(each.tree) for each in trees])
    return backend.emit(program, [each.layout for each in trees], loops, passes)


@lru_cache(maxsize=64)
def prepare(program: SizedProgram, device: Device, variant: Variant | None = None) -> Prepared:
    """Without a variant, as the program is written."""
    return _prepare(program, device, variant or variants_of(program, device)[0], Passes())


def _prepare(program: SizedProgram, device: Device, variant: Variant, passes: Passes) -> Prepared:
    stages = passes.rewrite("stages", make_stages, variant.program, None if variant.program is program else program)
    stages = passes.rewrite("recurrences", order_recurrences, stages, variant.program)
    stages = passes.rewrite("order", in_each_region(in_dependence_order), stages)
    stages = passes.rewrite("share", in_each_region(share_expensive_values), stages)
    stages = passes.rewrite("collapse", collapse_dimensions, stages)
    backend = _backend_for(program, device)
    return Prepared(stages, backend, list_genes(stages, backend), len(program.open_sizes))


def _backend_for(program: SizedProgram, device: Device) -> Backend[Any, Any]:
    if device.kind == "cuda":
        from polyevo.polyhedral.cuda.backend import CudaBackend  # most processes never need it
        from polyevo.polyhedral.cuda.machine import Gpu

        return CudaBackend(Gpu.of(device, program.is_relaxed))
    return CpuBackend(Machine.of(device, is_relaxed=program.is_relaxed))


def restructure(prepared: Prepared, choices: Choices, passes: Passes) -> tuple[Group, ...]:
    stages, backend = prepared.stages, prepared.backend
    stages = passes.rewrite("steps", tile_steps, stages, choices, backend.has_launches)
    stages = passes.rewrite("inline", in_each_region(inline_temporaries), stages, choices)
    if isinstance(backend, CpuBackend):
        stages = passes.rewrite("alarms", move_tests, stages)
        stages = passes.rewrite("freeze", freeze_stages, stages)
    stages = passes.rewrite("sweep", rewrite_recurrences, stages, choices, backend.breadth, prepared.open_sizes)
    stages = passes.rewrite("merge", in_each_region(merge_stages), stages, choices, backend.merging_pays)
    stages = passes.rewrite("reuse", reuse_outputs, stages, choices)
    if isinstance(backend, CpuBackend):
        stages = passes.rewrite("dots", in_each_region(use_dot_products), stages, choices, backend.machine)
    stages = passes.rewrite("split", in_each_region(split_reductions), stages, choices, backend.wanted_parts)
    stages = passes.rewrite("simplify", simplify, stages)
    target = backend.machine.vector_bytes if isinstance(backend, CpuBackend) else 0, backend.has_launches

    def grouped(run: Stages) -> tuple[Group, ...]:
        return (Group.of_joint(run, stages),) if run[0].region.joint else overlap_stages(run, choices, *target)

    runs = groupby(stages, lambda stage: stage.region.joint or stage.region)
    regions = passes.run("overlap", lambda: [grouped(tuple(run)) for _, run in runs])
    return passes.run("fuse", lambda: sum((fuse_groups(each, choices, backend.fusion_pays) for each in regions), ()))
