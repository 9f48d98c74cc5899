"""Gives each temporary its memory. One that the tree stores inside a task is there once for each thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.sizes.extents import Size, product, total
from polyevo.polyhedral.cpu.machine import L1_BYTES, LINE_BYTES
from polyevo.polyhedral.cpu.schedule import GroupLayout
from polyevo.polyhedral.emit.arena import lay_out
from polyevo.polyhedral.ir.nodes import Buffer, Role

# Bytes after a thread's part. The processor reads ahead of a stride, and would take the next thread's state from it.
_PREFETCHED = 8192
_PAGE_BYTES, _STAGGER = 4096, 13 * LINE_BYTES


@dataclass(frozen=True)
class Workspace:
    """In bytes. Inputs and outputs are in neither part."""

    shared: Mapping[Buffer, Size]  # where each buffer starts
    shared_bytes: Size
    private: Mapping[Buffer, Size]  # the same, within a thread's part
    private_bytes: Size
    kept: Mapping[Buffer, Size]  # the same, within the block that later calls with the same frozen inputs get again
    kept_bytes: Size


def _staggered(size: Size) -> Size:
    """Large arrays of whole pages would all begin in one set of the cache, and their loads wait for others' stores."""
    return size + _STAGGER if isinstance(size, int) and size > L1_BYTES and size % _PAGE_BYTES == 0 else size


def lay_out_workspace(layouts: Sequence[GroupLayout]) -> Workspace:
    later = (buffer for each in layouts if not each.plan.runs_once for buffer in each.buffers)
    kept = {b: b.bytes for b in sorted(later, key=lambda b: b.name) if b.is_frozen and b.role is not Role.INPUT}
    shared = [
        {
            b: _staggered(product([*b.sizes, b.dtype.itemsize]))
            for b in each.buffers
            if b.role in (Role.TEMPORARY, Role.STATE) and b not in each.boxes and b not in kept
        }
        for each in layouts
    ]
    private = [{b: product([*box.sizes, b.dtype.itemsize]) for b, box in each.boxes.items()} for each in layouts]
    starts, size = lay_out(private, LINE_BYTES)
    is_rewritten = any(
        b in nest.stage.reads & nest.stage.writes for each in layouts for nest in each.plan.nests for b in each.boxes
    )
    return Workspace(
        *lay_out(shared, LINE_BYTES), starts, total([size, _PREFETCHED * is_rewritten]), *lay_out([kept], LINE_BYTES)
    )
