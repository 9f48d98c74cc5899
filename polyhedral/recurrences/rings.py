"""Keeps the last few fronts of a recurrence in a ring, in which neighbouring lanes are neighbours.

A point shares its place with the one that lies `depth` fronts later, and `drift` lanes further on. That one comes after
all the point's readers, in whatever order strips and fronts are taken. The history is stored only if it is read.
"""

from dataclasses import replace

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.extents import Size, formula, size_of, tiles_in
from polyevo.dsl.sizes.linear import expression, index, linear
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, both, load
from polyevo.polyhedral.ir.stages import Stage, Store, assignment
from polyevo.polyhedral.recurrences.consumers import Gathered
from polyevo.polyhedral.recurrences.fronts import Front, operation
from polyevo.polyhedral.recurrences.lags import Lag, Point, at, is_made, lags_of, maker, redirected

_LONGEST_LAG = 16


def fits_a_ring(recurrence: Stage, front: Front) -> bool:
    """Whether each point reads at fixed, short distances."""

    def fits(lag: Lag) -> bool:
        is_behind = front.distance(lag) > 0 and (not front.skew or lag[front.lanes.name] >= 0)
        return is_behind and all(abs(steps) <= _LONGEST_LAG for steps in lag.values())

    return bool(lags := lags_of(recurrence)) and all(map(fits, (lags or {}).values()))


def with_ring(recurrence: Stage, front: Front, gathered: Gathered) -> Gathered:
    ring, (history, *others) = _Ring(recurrence, front), gathered.made
    has_history = not gathered.is_temporary or not all(
        ring.keeps(maker(history.target, read), reader)
        for reader in gathered.after
        for read in reader.loads
        if read.buffer == history.target.buffer
    )
    if has_history and not front.skew:  # the history's own rows serve as well
        return gathered

    def own(_: Load, point: Point) -> Expr:
        """The read's guard only kept it inside the target, and no one takes its value where that fails."""
        moved = {name: value for name, value in point.items() if value != linear(index(name))}
        return load(ring.buffer, at(ring.element, point), is_made(recurrence, moved))

    def final(read: Load, point: Point) -> Expr:
        return load(ring.buffer, at(ring.element, point), both(read.guard, is_made(recurrence, point)))

    made = (*[history] * has_history, *others, Store(ring.element, history.value))
    return replace(
        gathered,
        before=(*gathered.before, assignment(f"{recurrence.name}z", {ring.buffer: 0})),
        stage=redirected(gathered.storing(made), history.target, own),
        after=tuple(each if has_history else redirected(each, history.target, final) for each in gathered.after),
    )


class _Ring:
    def __init__(self, recurrence: Stage, front: Front) -> None:
        lags, rows = list((lags_of(recurrence) or {}).values()), recurrence.parallel_axes
        self.front, self.depth = front, 1 << max(map(front.distance, lags)).bit_length()
        self.drift = max(lag[front.lanes.name] for lag in lags) if front.skew else 0
        number = front.number({axis.name: linear(index(axis.name)) for axis in front.axes})
        turns = linear(formula(tiles_in(front.count, self.depth)))
        turns_left = turns - operation("div", number, self.depth)
        sizes: list[Size] = [*(axis.size for axis in rows), self.depth]
        element = [*(linear(index(axis.name)) for axis in rows), operation("mod", number, self.depth)]
        for axis in front.axes[1:]:  # with room for the reads past either end
            before, after = (max(0, *(sign * lag[axis.name] for lag in lags)) for sign in (1, -1))
            sizes.append(size_of(linear(formula(axis.size)) + (turns + 1) * self.drift + (before + after)))
            element.append(linear(index(axis.name)) + turns_left * self.drift + before)
        (target,) = recurrence.targets
        self.buffer = Buffer(f"{target.buffer.name}_ring", target.dtype, tuple(sizes), Role.TEMPORARY)
        self.element = load(self.buffer, tuple(map(expression, element)))

    def keeps(self, point: Point | None, reader: Stage) -> bool:
        """Whether the point that would overwrite this one lies past an end."""
        steps = {self.front.time: self.depth - self.front.skew * self.drift, self.front.lanes: self.drift}
        return point is not None and any(
            step > 0 and reader.intervals().of(expression(point[axis.name] - linear(formula(axis.size))))[0] >= -step
            for axis, step in steps.items()
        )
