"""The calling convention of `Launch.parameters`, and the order of a call's launches."""

from collections.abc import Callable, Iterator, MutableSequence, Sequence
from operator import itemgetter

from polyevo.polyhedral.generated import OPERATORS, Extents, Generated, HostLoop, Launch, Order, evaluated, loops_in
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.building.library import Fault

_Steps = dict[int, int]  # by their numbers
_Partial = int | Callable[[_Steps], int]


class Parameters:
    """A call is one list of 64-bit words, from which each launch takes some.

    They are each argument's address, each argument's value, the fault record's address, addresses in the workspace,
    the open sizes, and the steps.
    """

    def __init__(self, generated: Generated, arguments: int) -> None:
        self._generated, self._arguments = generated, arguments
        taken = (each.at for launch in generated.launches for each in launch.parameters if each.kind == "size")
        numbers = (*taken, *(loop.step for loop in loops_in(generated.order)))
        self._sizes = dict.fromkeys(numbers, 0) | dict(enumerate(generated.sizes))
        self._size_words = [size % 2**64 for size in self._sizes.values()]
        self._start_slots = {start: slot for slot, start in enumerate(generated.starts, 2 * arguments + 1)}
        self._size_slots = {n: slot for slot, n in enumerate(self._sizes, 2 * arguments + 1 + len(generated.starts))}
        self._in_turn = [(number, launch.grid) for number, launch in enumerate(generated.launches) if launch.grid[0]]
        self._formulas: dict[str, _Partial] = {}
        self.count = 2 * arguments + 1 + len(generated.starts) + len(self._sizes)
        self.slots = [self._slots_of(launch) for launch in generated.launches]

    def words(self, addresses: Sequence[int], values: Sequence[int], workspace: int, fault: int) -> list[int]:
        """A value counts only where its argument is a scalar whose address is 0."""
        return [*addresses, *values, fault, *[workspace + start for start in self._start_slots], *self._size_words]

    def launches(self, words: MutableSequence[int]) -> Iterator[tuple[int, Extents]]:
        """Each launch's number and grid. Between them, it brings the words up to date with the steps."""
        order = self._generated.order
        return self._in_order(order, words, {}) if order else iter(self._in_turn)

    def _in_order(self, order: Order, words: MutableSequence[int], steps: _Steps) -> Iterator[tuple[int, Extents]]:
        for each in order:
            if not isinstance(each, HostLoop):
                launch = self._generated.launches[each]
                grid = (self._value(launch.blocks, steps), 1, 1) if launch.blocks else launch.grid
                if grid[0] > 0:
                    yield each, grid
                continue
            swaps = [(self._start_slots[one], self._start_slots[other]) for one, other in each.swaps]
            for step in range(self._value(each.low, steps), self._value(each.high, steps)):
                steps[each.step], words[self._size_slots[each.step]] = step, step % 2**64
                yield from self._in_order(each.body, words, steps)
                for one, other in swaps:
                    words[one], words[other] = words[other], words[one]

    def _value(self, formula: str, steps: _Steps) -> int:
        """Each formula is read once, and what the call's sizes settle is then computed."""
        if (known := self._formulas.get(formula)) is None:
            sizes = self._generated.sizes
            known = evaluated(formula, lambda n: sizes[n] if n < len(sizes) else itemgetter(n), int, _applied)
            self._formulas[formula] = known
        return known if isinstance(known, int) else known(steps)

    def _slots_of(self, launch: Launch) -> list[int]:
        slots = []
        for parameter in launch.parameters:
            match parameter.kind:
                case "tensor":
                    slots.append(parameter.at)
                case "value":
                    slots.append(self._arguments + slots[-1])
                case "fault":
                    slots.append(2 * self._arguments)
                case "workspace":
                    slots.append(self._start_slots[parameter.at])
                case "size":
                    slots.append(self._size_slots[parameter.at])
        return slots


def _applied(op: str, left: _Partial, right: _Partial) -> _Partial:
    apply = OPERATORS[op]
    if isinstance(left, int):
        return apply(left, right) if isinstance(right, int) else lambda steps: apply(left, right(steps))
    if isinstance(right, int):
        return lambda steps: apply(left(steps), right)
    return lambda steps: apply(left(steps), right(steps))


def bits_of(scalar: Array) -> int:
    return int.from_bytes(scalar.astype(scalar.dtype.newbyteorder("=")).tobytes(), "little")


def fault_in(record: Array) -> Fault | None:
    """What the two integers of a fault record say."""
    return Fault(int(record[0]) - 1, int(record[1])) if record[0] else None
