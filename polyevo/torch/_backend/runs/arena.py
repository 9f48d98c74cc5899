"""Memory for the values that only a run's own kernels read."""

import math
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

LINE = 64
_MOST_KEPT = 1 << 28

Value = TypeVar("Value", bound=Hashable)

# The C library would give a large block back to the system, and the next call would fault each page in again.
_spare: deque[tuple[int, NDArray[np.uint8]]] = deque(maxlen=1)


def assign_slots(
    steps: Sequence[tuple[Sequence[Value], Sequence[Value]]], sizes: Mapping[Value, int]
) -> dict[Value, int]:
    """A slot's number for each value in `sizes`. Each step has what it reads and what it writes.

    Values share a slot if no step needs both. They are matched by these sizes, but any sizes are safe.
    """
    last = {value: number for number, step in enumerate(steps) for values in step for value in values}
    slots: dict[Value, int] = {}
    rooms: list[int] = []
    free: list[int] = []
    for number, (read, written) in enumerate(steps):
        for value in filter(sizes.__contains__, written):
            if not free:
                free.append(len(rooms))
                rooms.append(sizes[value])
            _, slot = min((abs(math.log(rooms[each] / sizes[value])), each) for each in free)
            free.remove(slot)
            slots[value], rooms[slot] = slot, max(rooms[slot], sizes[value])
        free += {slots[value] for value in (*read, *written) if value in slots and last[value] == number}
    return slots


def take_arena(size: int) -> tuple[int, NDArray[np.uint8]]:
    """The address of that many bytes, at the start of a line, and their owner. Each thread's call gets its own."""
    try:
        if len((arena := _spare.pop())[1]) >= size + LINE:
            return arena
    except IndexError:
        pass
    block = np.empty(size + size // 4 + LINE, np.uint8)  # sizes often grow from call to call
    return block.ctypes.data + -block.ctypes.data % LINE, block


def return_arena(arena: tuple[int, NDArray[np.uint8]]) -> None:
    if len(arena[1]) <= _MOST_KEPT:
        _spare.append(arena)
