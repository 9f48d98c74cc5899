"""Gives each temporary its memory. One that the tree stores inside a task is there once for each thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.sizes.extents import Size, product
from polyevo.polyhedral.cpu.machine import LINE_BYTES
from polyevo.polyhedral.cpu.schedule import GroupLayout
from polyevo.polyhedral.emit.arena import lay_out
from polyevo.polyhedral.ir.nodes import Buffer, Role


@dataclass(frozen=True)
class Workspace:
    """In bytes. Inputs and outputs are in neither part."""

    shared: Mapping[Buffer, Size]  # where each buffer starts
    shared_bytes: Size
    private: Mapping[Buffer, Size]  # the same, within a thread's part
    private_bytes: Size


def lay_out_workspace(layouts: Sequence[GroupLayout]) -> Workspace:
    shared = [
        {
            b: product([*b.sizes, b.dtype.itemsize])
            for b in each.buffers
            if b.role in (Role.TEMPORARY, Role.STATE) and b not in each.boxes
        }
        for each in layouts
    ]
    private = [{b: product([*box.sizes, b.dtype.itemsize]) for b, box in each.boxes.items()} for each in layouts]
    return Workspace(*lay_out(shared, LINE_BYTES), *lay_out(private, LINE_BYTES))
