"""Lays buffers out in a workspace. One takes the room of those that are no longer needed."""

from collections.abc import Mapping, Sequence

from polyevo.dsl.sizes.extents import Size, product, tiles_in, total
from polyevo.polyhedral.ir.nodes import Buffer, Role
from polyevo.polyhedral.ir.regions import at_any_step


def lay_out(steps: Sequence[Mapping[Buffer, Size]], alignment: int) -> tuple[dict[Buffer, Size], Size]:
    """From the bytes of each buffer that each step uses: where each starts, and the bytes of all.

    Buffers of open size come after the others, and share room only with those of the same formula. A state
    keeps its room throughout, since a later step reads it.
    """
    states = {buffer: size for step in steps for buffer, size in step.items() if buffer.role is Role.STATE}
    steps = [states, *steps, states]
    last_use = {buffer: number for number, step in enumerate(steps) for buffer in step}
    fixed: dict[Buffer, range] = {}
    slots: list[tuple[Size, list[Buffer]]] = []
    for number, step in enumerate(steps):
        for buffer, size in step.items():
            size = product([tiles_in(at_any_step(size), alignment) or 1, alignment])
            if buffer in fixed or any(buffer in users for _, users in slots):
                continue
            if isinstance(size, int):
                fixed[buffer] = _first_gap([span for each, span in fixed.items() if last_use[each] >= number], size)
            elif free := [users for room, users in slots if room is size and last_use[users[-1]] < number]:
                free[0].append(buffer)
            else:
                slots.append((size, [buffer]))
    starts: dict[Buffer, Size] = {buffer: span.start for buffer, span in fixed.items()}
    end: Size = max((span.stop for span in fixed.values()), default=0)
    for size, users in slots:
        starts |= dict.fromkeys(users, end)
        end = total([end, size])
    return starts, end


def _first_gap(taken: list[range], size: int) -> range:
    start = 0
    for span in sorted(taken, key=lambda span: span.start):
        if span.start - start >= size:
            break
        start = span.stop
    return range(start, start + size)
