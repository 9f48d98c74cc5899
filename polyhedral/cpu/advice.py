"""What the CPU's planner can tell a search: where else to look, what hangs together, and what bears on speed."""

import math
from collections.abc import Iterator, Mapping, Sequence

from polyevo._core.records import GeneValue
from polyevo.polyhedral.backend import Change, flipped, taking_turns
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest
from polyevo.polyhedral.cpu.plan.registers import ranked_tiles, row_axes, vector_axes
from polyevo.polyhedral.cpu.plan.traffic_cost import Estimate
from polyevo.polyhedral.genes import NONE, Gene

Plans = Sequence[tuple[GroupPlan, Estimate]]

_PLAUSIBLE = 2.0  # times the lowest estimate
_DESCRIBED_NESTS = 3
_NEST_FEATURES = 17


def depends_on(gene: Gene, changed: Gene) -> bool:
    """Whether a gene's value loses its sense when another changes."""
    if changed.is_structural:
        return gene.kind in ("tile", "threading")
    if gene.stage != changed.stage or gene.is_structural:
        return False
    return changed.kind == "vector" or (changed.kind == "row_axis" and gene.kind != "vector")


def alternatives(plans: Plans, default: Mapping[str, GeneValue], machine: Machine) -> Iterator[Change]:
    """Changes to the default that are worth a trial, the kinds taking turns."""
    nests = sorted((nest for plan, _ in plans for nest in plan.nests), key=lambda nest: -nest.cycles)[:2]
    kinds = [
        *(_other_axes(nest, machine) for nest in nests),
        *(_other_shapes(nest, machine) for nest in nests),
        flipped(default, ("fuse", "inline", "in_place")),
        flipped(default, ("pack0", "pack1", "reload", "rows_innermost")),
        _other_numbers(default),
    ]
    return taking_turns(kinds)


def _other_axes(nest: Nest, machine: Machine) -> Iterator[Change]:
    stage = nest.stage
    pairs = [(vector, row) for vector in vector_axes(stage) for row in (None, *row_axes(stage, vector))]
    cycles = {pair: ranked_tiles(stage, machine, *pair)[0][1] for pair in pairs}
    for vector, row in sorted(pairs, key=cycles.__getitem__):
        is_new = (vector, row) != (nest.registers.vector_axis, nest.registers.row_axis)
        if is_new and cycles[vector, row] < _PLAUSIBLE * min(cycles.values()):
            yield {f"{stage.name}.vector": vector, f"{stage.name}.row_axis": row or NONE}


def _other_shapes(nest: Nest, machine: Machine) -> Iterator[Change]:
    """The best register tile of each other width."""
    name, widths = nest.stage.name, {nest.registers.vectors}
    for tile, cycles in ranked_tiles(nest.stage, machine, nest.registers.vector_axis, nest.registers.row_axis):
        if tile.vectors not in widths and cycles < _PLAUSIBLE * nest.cycles:
            widths.add(tile.vectors)
            yield {f"{name}.rows": tile.rows, f"{name}.vectors": tile.vectors}


def _other_numbers(default: Mapping[str, GeneValue]) -> Iterator[Change]:
    def every(kind: str) -> dict[str, int]:
        return {name: value for name, value in default.items() if name.endswith(kind) and isinstance(value, int)}

    yield {name: "dynamic" for name, value in default.items() if value == "static"}
    for prefetch in "far", NONE:
        yield {name: prefetch for name, value in default.items() if name.endswith(".prefetch") and value != "task"}
    yield {name: 2 * value for name, value in every(".unroll").items()}
    yield dict.fromkeys(every(".unroll"), 1)
    yield {name: 4 * value for name, value in every(".split").items()}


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
        nest.panels(registers.vector_axis) if registers.vector_axis else 0,
        nest.panels(registers.row_axis) if registers.row_axis else 0,
        nest.tile_count(stage.loops[0].name) if stage.loops else 0,
        math.prod(map(nest.tile, stage.extents)),
        bool(nest.prefetches),
        nest.reloads,
        plan.tasks / machine.threads,
        plan.threading == "dynamic",
        plan.threading == "serial",
    ]
