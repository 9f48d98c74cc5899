"""The calling convention of `Launch.parameters`."""

from collections.abc import Sequence

from polyevo.polyhedral.generated import Generated, Launch
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.building.library import Fault


class Parameters:
    """A call is one list of 64-bit words, from which each launch takes some.

    They are each argument's address, each argument's value, the fault record's address, addresses in the workspace,
    and the open sizes.
    """

    def __init__(self, generated: Generated, arguments: int) -> None:
        launches, self._sizes = generated.launches, [size % 2**64 for size in generated.sizes]
        self._offsets = sorted({p.at for launch in launches for p in launch.parameters if p.kind == "workspace"})
        self._arguments = arguments
        self.count = 2 * arguments + 1 + len(self._offsets) + len(self._sizes)
        self.slots = [self._slots_of(launch) for launch in launches]

    def words(self, addresses: Sequence[int], values: Sequence[int], workspace: int, fault: int) -> list[int]:
        """A value counts only where its argument is a scalar whose address is 0."""
        return [*addresses, *values, fault, *[workspace + offset for offset in self._offsets], *self._sizes]

    def _slots_of(self, launch: Launch) -> list[int]:
        slots, fault = [], 2 * self._arguments
        for parameter in launch.parameters:
            match parameter.kind:
                case "tensor":
                    slots.append(parameter.at)
                case "value":
                    slots.append(self._arguments + slots[-1])
                case "fault":
                    slots.append(fault)
                case "workspace":
                    slots.append(fault + 1 + self._offsets.index(parameter.at))
                case "size":
                    slots.append(fault + 1 + len(self._offsets) + parameter.at)
        return slots


def bits_of(scalar: Array) -> int:
    return int.from_bytes(scalar.astype(scalar.dtype.newbyteorder("=")).tobytes(), "little")


def fault_in(record: Array) -> Fault | None:
    """What the two integers of a fault record say."""
    return Fault(int(record[0]) - 1, int(record[1])) if record[0] else None
