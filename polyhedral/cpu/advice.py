"""What the CPU's planner can tell a search: where else to look, and what bears on speed."""

import math
from collections.abc import Iterator, Sequence

from polyevo.dsl.sizes.extents import product, typical
from polyevo.polyhedral.backend import Settings, flipped, of_kinds, taking_turns
from polyevo.polyhedral.cpu.dots.instructions import DOT_PRODUCTS
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.plan.caches import ROLLING, THREADING
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest
from polyevo.polyhedral.cpu.plan.prefetching import PREFETCH
from polyevo.polyhedral.cpu.plan.registers import (
    DOT,
    PACK,
    RELOAD,
    ROW_AXIS,
    ROWS,
    ROWS_INNERMOST,
    UNROLL,
    VECTOR_AXIS,
    VECTORS,
    ranked_tiles,
    row_axes,
    vector_axes,
)
from polyevo.polyhedral.cpu.plan.traffic_cost import TrafficEstimate
from polyevo.polyhedral.genes import NONE
from polyevo.polyhedral.rewrites.inline import INLINE
from polyevo.polyhedral.rewrites.reuse import IN_PLACE
from polyevo.polyhedral.rewrites.split import SPLIT
from polyevo.polyhedral.rewrites.steps import DEPTH
from polyevo.polyhedral.schedule.fusion import FUSE
from polyevo.polyhedral.schedule.halos import OVERLAP

Plans = Sequence[tuple[GroupPlan, TrafficEstimate]]

_PLAUSIBLE = 2.0  # times the lowest estimate
_DESCRIBED_NESTS = 3
_NEST_FEATURES = 17


def alternatives(plans: Plans, default: Settings, machine: Machine) -> Iterator[Settings]:
    """Changes to the default that are worth a trial, the kinds taking turns."""
    nests = sorted((nest for plan, _ in plans for nest in plan.nests), key=lambda nest: -nest.cycles)[:2]
    flags = of_kinds(default, PACK, RELOAD, ROWS_INNERMOST)
    kinds = [
        _other_instructions(default, machine),
        *(_other_axes(nest, machine) for nest in nests),
        *(_other_shapes(nest, machine) for nest in nests),
        flipped(of_kinds(default, OVERLAP, FUSE, INLINE, IN_PLACE)),
        flipped({locus: value for locus, value in flags.items() if locus.detail in (None, 0, 1)}),  # two packs at most
        _other_numbers(default),
    ]
    return taking_turns(kinds)


def _other_instructions(default: Settings, machine: Machine) -> Iterator[Settings]:
    """Only a trial shows which of them the processor has."""
    offered = sorted({row.terms for row in DOT_PRODUCTS.values() if machine.isa in row.costs}, reverse=True)
    return ({locus: terms} for terms in offered for locus, value in of_kinds(default, DOT).items() if terms != value)


def _other_axes(nest: Nest, machine: Machine) -> Iterator[Settings]:
    stage = nest.stage
    pairs = [(vector, row) for vector in vector_axes(stage) for row in (None, *row_axes(stage, vector))]
    cycles = {pair: ranked_tiles(stage, machine, *pair)[0][1] for pair in pairs}
    for vector, row in sorted(pairs, key=cycles.__getitem__):
        is_new = (vector, row) != (nest.registers.vector_axis, nest.registers.row_axis)
        if is_new and cycles[vector, row] < _PLAUSIBLE * min(cycles.values()):
            yield {VECTOR_AXIS.of(stage): vector, ROW_AXIS.of(stage): row or NONE}


def _other_shapes(nest: Nest, machine: Machine) -> Iterator[Settings]:
    """The best register tile of each other width."""
    widths = {nest.registers.vectors}
    for tile, cycles in ranked_tiles(nest.stage, machine, nest.registers.vector_axis, nest.registers.row_axis):
        if tile.vectors not in widths and cycles < _PLAUSIBLE * nest.cycles:
            widths.add(tile.vectors)
            yield {ROWS.of(nest.stage): tile.rows, VECTORS.of(nest.stage): tile.vectors}


def _other_numbers(default: Settings) -> Iterator[Settings]:
    other = {"static": "dynamic", "dynamic": "static"}
    yield {locus: other[str(value)] for locus, value in of_kinds(default, THREADING).items() if value in other}
    depths = of_kinds(default, DEPTH)
    yield {locus: 4 if value == 1 else 1 for locus, value in depths.items()}
    yield {locus: 8 if value in (1, 4) else 4 for locus, value in depths.items()}
    yield dict.fromkeys(of_kinds(default, ROLLING), NONE)
    for prefetch in "far", NONE:
        yield {locus: prefetch for locus, value in default.items() if locus.kind is PREFETCH and value != "task"}
    yield {locus: 2 * int(value) for locus, value in of_kinds(default, UNROLL).items()}
    yield dict.fromkeys(of_kinds(default, UNROLL), 1)
    yield {locus: 4 * int(value) for locus, value in of_kinds(default, SPLIT).items()}


def features_of(plans: Plans, machine: Machine) -> list[float]:
    estimates = [estimate for _, estimate in plans]
    nests = [(nest, plan) for plan, _ in plans for nest in plan.nests]
    totals = [
        sum(estimate.cycles for estimate in estimates),
        sum(nest.cycles for nest, _ in nests),
        sum(estimate.traffic for estimate in estimates),
        max((estimate.resident_bytes for estimate in estimates), default=0),
        sum(estimate.private_bytes for estimate in estimates),
        len(plans),
        len(nests),
    ]
    # The stages with the most points are the same ones under any options, unlike the slowest.
    largest = sorted(nests, key=lambda pair: -pair[0].stage.points)[:_DESCRIBED_NESTS]
    described = [value for nest, plan in largest for value in _nest_features(nest, plan, machine)]
    described += [0] * (_DESCRIBED_NESTS * _NEST_FEATURES - len(described))
    return [math.log2(1 + value) for value in totals + described]


def _nest_features(nest: Nest, plan: GroupPlan, machine: Machine) -> list[float]:
    stage, registers = nest.stage, nest.registers
    return [
        nest.cycles / stage.points * 64,
        registers.rows,
        registers.vectors,
        registers.rows * registers.vectors * len(stage.folds) / machine.registers,
        stage.is_loop(registers.vector_axis),
        nest.unroll,
        nest.rows_innermost,
        len(nest.packs),
        typical(nest.panels(registers.vector_axis)) if registers.vector_axis else 0,
        typical(nest.panels(registers.row_axis)) if registers.row_axis else 0,
        nest.most_tiles(stage.loops[0].name) if stage.loops else 0,
        typical(product(map(nest.length, stage.extents))),
        bool(nest.prefetches),
        nest.reloads,
        plan.tasks.count / machine.threads,
        plan.threading == "dynamic",
        plan.threading == "serial",
    ]
