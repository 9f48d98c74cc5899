"""What the code of one group can refer to: its buffers, the open sizes, and the counters of the loops around it."""

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr, OpenSize
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cpu.schedule import GroupLayout
from polyevo.polyhedral.emit.loops import INDEX, Local, Offset, Type, stored_type
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, offset_of, row_major

FAULT = Local("fault", Type(DType.INT64, kind="pointer"), 0)


class GroupFrame:
    def __init__(self, layout: GroupLayout, checks: list[Check]) -> None:
        self.boxes = layout.boxes
        self.checks = checks
        self.pointers = {buffer: Local(buffer.name, _pointer_to(buffer), 0) for buffer in layout.buffers}
        self.sizes: dict[OpenSize, Local] = {}
        self.counters: dict[str, Offset] = {}  # isl's iterators, and the counters of the leaf at hand
        self._offsets: dict[Load, Linear[Expr]] = {}

    def size(self, size: OpenSize) -> Local:
        return self.sizes.setdefault(size, Local(f"n{size.number}", INDEX, 0))

    def offset(self, access: Load) -> Linear[Expr]:
        if not (box := self.boxes.get(access.buffer)):
            return access.offset
        if access not in self._offsets:
            self._offsets[access] = offset_of(box.within(access), row_major(box.sizes))
        return self._offsets[access]


def _pointer_to(buffer: Buffer) -> Type:
    return Type(stored_type(buffer.dtype), kind="const pointer" if buffer.role is Role.INPUT else "pointer")
