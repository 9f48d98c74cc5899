"""Builds a group's schedule tree, one checked edit at a time.

    band: tiles of the shared loops (parallel)
      sequence: one branch for each stage
        band: the stage's own cache tiles, and the blocks of its reduction
          extension: the packs, each tiled like a stage
          for each axis:  sequence: full register tiles, then the shorter ones
                            band: register tiles
            leaf: one register tile, of constant extents

A leaf keeps only the first instance of its register tile. The loop IR expands that into vectors: isl is slow at
unrolling, and knows nothing of lanes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.model import Model, build_model, dimensions, instance
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest
from polyevo.polyhedral.cpu.plan.packing import Packed, apply_packs
from polyevo.polyhedral.schedule.legality import check_band, check_lanes, check_sequence


@dataclass(frozen=True)
class Tasks:
    """Marks the shared tile loops."""

    loops: int


@dataclass(frozen=True)
class CacheTile:
    """Marks the code of one cache tile."""

    nest: Nest
    tile_loops: tuple[str, ...]  # the axis of each enclosing loop, outermost first
    is_copy: bool


@dataclass(frozen=True)
class Leaf:
    extents: Mapping[str, int]


Mark = Tasks | CacheTile | Leaf


@dataclass(frozen=True, eq=False)
class Tree:
    plan: GroupPlan
    schedule: isl.Schedule
    marks: Mapping[str, Mark]
    packed: tuple[Packed, ...]
    task_accesses: isl.UnionMap  # [shared tile] -> element


def tile_group(plan: GroupPlan) -> Tree:
    return _Tiling(plan, build_model(tuple(nest.stage for nest in plan.nests))).build()


class _Tiling:
    def __init__(self, plan: GroupPlan, model: Model) -> None:
        self.plan = plan
        self.model = model
        self.marks: dict[str, Mark] = {}
        self.packed = tuple(map(apply_packs, plan.nests))

    def build(self) -> Tree:
        nests, dependences = self.plan.nests, self.model.dependences
        node = isl.Schedule.from_domain(self.model.domain).get_root().child(0)
        if shared := [loop for loop in self.plan.shared if nests[0].tile_count(loop[0]) > 1]:
            members = [[_value(nest, axis) for nest, axis in zip(nests, loop, strict=True)] for loop in shared]
            node = _insert_tiles(node, members, [nests[0].tile(loop[0]) for loop in shared])
            dependences = check_band(node, dependences, parallel=True)
            node = self.mark(node, "tasks", Tasks(len(shared))).grandchild(0, 0)
        task_accesses = self.model.accesses.apply_domain(node.get_prefix_schedule_union_map())
        node = node.insert_sequence(sets.set_list(sets.union_set([instance(nest.stage)]) for nest in nests))
        for position, inside in enumerate(check_sequence(node, dependences)):
            node = self.tile_stage(node.grandchild(position, 0), position, inside).grandparent()
        return Tree(self.plan, node.get_schedule(), self.marks, self.packed, task_accesses)

    def mark(self, node: isl.ScheduleNode, label: str, mark: Mark) -> isl.ScheduleNode:
        self.marks[label] = mark
        return node.insert_mark(isl.Id(label, context=sets.context))

    def tile_stage(self, node: isl.ScheduleNode, position: int, dependences: isl.UnionMap) -> isl.ScheduleNode:
        """Like the others below, this returns the node that now stands where `node` did."""
        nest, tile_loops, depth = self.packed[position].nest, self.plan.tile_order(position), node.get_tree_depth()
        if own := tile_loops[node.get_schedule_depth() :]:
            node = _insert_tiles(node, [[_value(nest, axis)] for axis in own], [nest.tile(axis) for axis in own])
            dependences = check_band(node, dependences)
            node = node.child(0)
        node = self.tile_registers(node, CacheTile(nest, tuple(tile_loops), False), dependences)
        for copy in self.packed[position].copies:
            graft = isl.ScheduleNode.from_extension(_footprint(copy, tile_loops)).child(0)
            graft = self.tile_registers(graft, CacheTile(copy, tuple(tile_loops), True), sets.union_map([]))
            node = node.graft_before(graft.parent())
        return node.ancestor(node.get_tree_depth() - depth)

    def tile_registers(self, node: isl.ScheduleNode, tile: CacheTile, dependences: isl.UnionMap) -> isl.ScheduleNode:
        nest = tile.nest
        node = self.isolate(node, nest, nest.register_order, {}, dependences)
        firsts = [f"({_local(nest, axis.name)}) mod {nest.registers.extent(axis.name)} = 0" for axis in nest.stage.axes]
        if lead := nest.stage.leading_loop:
            firsts.append(f"{_local(nest, lead.name)} = 0")
        node = node.insert_filter(sets.union_set([f"{instance(nest.stage)} : {sets.conjunction(firsts)}"]))
        return self.mark(node, nest.stage.name, tile)

    def isolate(
        self, node: isl.ScheduleNode, nest: Nest, axes: Sequence[str], extents: dict[str, int], open_: isl.UnionMap
    ) -> isl.ScheduleNode:
        """Give each extent that a register tile can have along the first axis a branch of its own."""
        if not axes:
            if nest.stage.axes:
                check_lanes(sets.partial_schedule([_value(nest, axis.name)] for axis in nest.stage.axes), open_)
            label = f"{nest.stage.name} {' x '.join(str(extents[axis.name]) for axis in nest.stage.axes)}."
            return self.mark(node, label, Leaf(extents))
        axis, classes = axes[0], _extent_classes(nest, axes[0])

        def branch(node: isl.ScheduleNode, extent: int, open_: isl.UnionMap) -> isl.ScheduleNode:
            if extent < nest.registers.extent(axis) or nest.panels(axis) == 1:
                return self.isolate(node, nest, axes[1:], {**extents, axis: extent}, open_)
            node = _insert_tiles(node, [[_value(nest, _local(nest, axis))]], [extent])
            open_ = check_band(node, open_)
            return self.isolate(node.child(0), nest, axes[1:], {**extents, axis: extent}, open_).parent()

        if len(classes) == 1:
            return branch(node, next(iter(classes)), open_)
        filters = (sets.union_set([f"{instance(nest.stage)} : {points}"]) for points in classes.values())
        node = node.insert_sequence(sets.set_list(filters))
        for position, (extent, inside) in enumerate(zip(classes, check_sequence(node, open_), strict=True)):
            node = branch(node.grandchild(position, 0), extent, inside).grandparent()
        return node


def _value(nest: Nest, value: str) -> str:
    return f"{instance(nest.stage)} -> [({value})]"


def _local(nest: Nest, axis: str) -> str:
    """The position in the cache tile."""
    return axis if nest.tile_count(axis) == 1 else f"{axis} mod {nest.tile(axis)}"


def _insert_tiles(node: isl.ScheduleNode, members: list[list[str]], sizes: list[int]) -> isl.ScheduleNode:
    """Insert a band and tile it. Its point loops are dropped, for the nodes below to replace."""
    node = node.insert_partial_schedule(sets.partial_schedule(members))
    tile = isl.MultiVal.zero(node.band_get_space())
    for member, size in enumerate(sizes):
        tile = tile.set_val(member, isl.Val(str(size), context=sets.context))
    node = node.band_tile(tile).child(0).delete().parent()
    for member in range(len(sizes)):
        node = node.band_member_set_ast_loop_type(member, isl.ast_loop_type.atomic)
    return node


def _extent_classes(nest: Nest, axis: str) -> dict[int, str]:
    """For each extent that register tiles have along an axis, the points that lie in such tiles."""
    extent, tile, size = nest.stage.extents[axis], nest.tile(axis), nest.registers.extent(axis)
    last_tile = extent % tile
    last_start, end_of_full = extent - last_tile, extent - last_tile % size
    if tile % size == 0:
        parts = [(size, f"{axis} < {end_of_full}", end_of_full)]
    else:
        local, limit = _local(nest, axis), tile - tile % size
        parts = [
            (size, f"{local} < {limit} and {axis} < {end_of_full}", limit),
            (tile % size, f"{local} >= {limit} and {axis} < {last_start}", 1),
        ]
    parts.append((last_tile % size, f"{axis} >= {end_of_full}", last_tile % size))
    classes: dict[int, str] = {}
    for length, points, exists in parts:
        if exists:
            classes[length] = f"{classes[length]} or ({points})" if length in classes else f"({points})"
    return classes


def _footprint(copy: Nest, tile_loops: list[str]) -> isl.UnionMap:
    """[tile] -> the instances of the copy that this tile needs"""
    constraints = [f"0 <= {axis.name} < {axis.extent}" for axis in dimensions(copy.stage)]
    for depth, axis in enumerate(tile_loops):
        if axis in copy.stage.extents:
            constraints.append(f"0 <= {axis} - {copy.tile(axis)} * c{depth} < {copy.tile(axis)}")
    tile = ", ".join(f"c{depth}" for depth in range(len(tile_loops)))
    return sets.union_map([f"[{tile}] -> {instance(copy.stage)} : {sets.conjunction(constraints)}"])
