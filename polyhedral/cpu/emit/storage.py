"""Gives each temporary its memory. One that lives inside a task shrinks to that task's footprint, once per thread."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyevo._core.dtypes import DType
from polyevo._core.records import Shape
from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.linear import Linear, index
from polyevo.polyhedral.cpu.machine import LINE_BYTES
from polyevo.polyhedral.cpu.plan.nests import Nest
from polyevo.polyhedral.cpu.plan.registers import mask_type
from polyevo.polyhedral.cpu.schedule import Tree
from polyevo.polyhedral.emit.arena import first_gap
from polyevo.polyhedral.ir.nodes import Buffer, Role, row_major


@dataclass(frozen=True)
class Placement:
    """Where a buffer lies in the workspace."""

    start: int  # in bytes, from the start of the thread's part if it is private
    is_private: bool
    strides: tuple[int, ...]
    origin: Linear[Expr]  # the offset of the first element that is stored, in the shared tile loops c0, c1, ...


@dataclass(frozen=True)
class Storage:
    placements: Mapping[Buffer, Placement]  # inputs and outputs have none
    shared_bytes: int
    private_bytes: int  # for each thread


def waiting_results(nest: Nest, fold: int) -> list[Buffer]:
    """Hold a blocked reduction between its blocks: whole vectors, for each register tile.

    The first has its results so far. A compensated sum has a second, for what their rounding lost.
    """
    stage, registers = nest.stage, nest.registers
    shape = (*map(nest.panels, nest.register_order), registers.rows, registers.vectors * registers.lanes)
    dtype = mask_type(stage) if stage.folds[fold].term.dtype is DType.BOOL else stage.folds[fold].term.dtype
    is_compensated = nest.cascade and nest.cascade.is_compensated and stage.folds[fold].is_float_sum
    names = ("waiting", "lost") if is_compensated else ("waiting",)
    return [Buffer(f"{stage.name}_{name}{fold}", dtype, shape, Role.PACK) for name in names]


def place_buffers(trees: Sequence[Tree]) -> Storage:
    lifetimes: dict[Buffer, list[int]] = defaultdict(list)
    for number, tree in enumerate(trees):
        for buffer in _temporaries(tree):
            lifetimes[buffer].append(number)
    placements: dict[Buffer, Placement] = {}
    live: dict[Buffer, range] = {}
    shared_bytes = private_bytes = 0
    for number, tree in enumerate(trees):
        used = 0
        live = {buffer: span for buffer, span in live.items() if lifetimes[buffer][-1] >= number}
        for buffer in _temporaries(tree):
            if box := _private_box(tree, buffer) if len(lifetimes[buffer]) == 1 else None:
                shape, corner = box
                strides = row_major(shape)
                origin = sum((start * stride for start, stride in zip(corner, strides, strict=True)), Linear[Expr]())
                placements[buffer] = Placement(used, True, strides, origin)
                used += _in_lines(math.prod(shape) * buffer.dtype.itemsize)
            elif buffer not in placements:
                live[buffer] = first_gap(list(live.values()), _in_lines(buffer.bytes))
                placements[buffer] = Placement(live[buffer].start, False, buffer.strides, Linear())
                shared_bytes = max(shared_bytes, live[buffer].stop)
        private_bytes = max(private_bytes, used)
    return Storage(placements, shared_bytes, private_bytes)


def buffers_of(tree: Tree) -> list[Buffer]:
    def each_buffer() -> Iterator[Buffer]:
        for packed in tree.packed:
            for nest in (*packed.copies, packed.nest):
                yield from (access.buffer for access in nest.stage.loads + nest.stage.targets)
                if nest.is_blocked:
                    for fold in range(len(nest.stage.folds)):
                        yield from waiting_results(nest, fold)

    return list(dict.fromkeys(each_buffer()))


def _temporaries(tree: Tree) -> list[Buffer]:
    return [buffer for buffer in buffers_of(tree) if buffer.role in (Role.TEMPORARY, Role.PACK)]


def _private_box(tree: Tree, buffer: Buffer) -> tuple[Shape, list[Linear[Expr]]] | None:
    """The smallest box of one size that holds each task's part of the buffer, and its corner."""
    if buffer.role is Role.PACK:
        return buffer.shape, [Linear()] * len(buffer.shape)
    footprints: list[isl.Map] = []
    tree.task_accesses.foreach_map(footprints.append)
    footprints = [each for each in footprints if each.get_tuple_name(isl.dim_type.out) == buffer.name]
    if not footprints or tree.plan.tasks == 1:
        return None
    spans = [_span(footprints[0], d) or (extent, Linear[Expr]()) for d, extent in enumerate(buffer.shape)]
    shape = tuple(size for size, _ in spans)
    # Where nothing shrinks, a copy for each thread would only take more memory.
    return None if shape == buffer.shape else (shape, [start for _, start in spans])


def _span(footprint: isl.Map, dimension: int) -> tuple[int, Linear[Expr]] | None:
    """The most elements that a task touches along one dimension, and the first of them if that is linear."""
    out = isl.dim_type.out
    along = footprint.project_out(out, dimension + 1, footprint.dim(out) - dimension - 1).project_out(out, 0, dimension)
    pieces = along.coalesce().lexmin_pw_multi_aff().get_pw_aff(0).coalesce().get_pieces()
    first = pieces[0][1]
    if len(pieces) > 1 or first.dim(isl.dim_type.div) or not first.get_denominator_val().is_one():
        return None
    start = Linear[Expr]((), first.get_constant_val().to_python())
    for depth in range(first.dim(isl.dim_type.in_)):
        start += Linear.of(index(f"c{depth}")) * first.get_coefficient_val(isl.dim_type.in_, depth).to_python()
    return along.reverse().apply_range(along).deltas().dim_max_val(0).to_python() + 1, start


def _in_lines(size: int) -> int:
    return max(-(-size // LINE_BYTES), 1) * LINE_BYTES
