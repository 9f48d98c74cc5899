"""Lets the readers of a recurrence take each value as it is made, so that its history need not be stored.

    H[t, n] = ... H[t - 1, n] ...
    Y[t] = sum over n of H[t, n] * C[t, n]      =>      Y[t] = sum over n of (H[t, n] = ...) * C[t, n]

The result still reads the history. A state or a wavefront then gives those reads another home.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from polyevo.dsl.expr import Expr, Index, walk
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import expression, index, is_size, linear
from polyevo.polyhedral.ir.graph import meetings
from polyevo.polyhedral.ir.nodes import Load, Result, Role, loads_in
from polyevo.polyhedral.ir.stages import LARGEST_STAGE, Axis, Stage, Stages, Store
from polyevo.polyhedral.recurrences.lags import lag_of, maker

_MOST_FOLDS = 4

MayReduce = Callable[[tuple[Axis, ...]], bool]  # whether a sum over these of the recurrence's axes may join it


@dataclass(frozen=True)
class Gathered:
    """All the stages, with a recurrence and the readers that joined it as one."""

    before: Stages
    stage: Stage
    after: Stages

    @property
    def made(self) -> tuple[Store, ...]:
        """What is stored at each point of the recurrence. Its own element comes first."""
        return self.stage.updates or self.stage.stores

    @property
    def later_reads(self) -> list[Load]:
        """Those of the history."""
        return [read for stage in self.after for read in stage.loads if read.buffer == self.made[0].target.buffer]

    def storing(self, made: tuple[Store, ...]) -> Stage:
        return replace(self.stage, updates=made) if self.stage.loops else replace(self.stage, stores=made)

    @property
    def is_temporary(self) -> bool:
        return self.made[0].target.buffer.role is Role.TEMPORARY


def gather_readers(recurrence: Stage, stages: Stages, may_reduce: MayReduce, takes_lag: str | None = None) -> Gathered:
    """Along the axis `takes_lag`, a reader may also want the element just before the one that is being made."""
    position = stages.index(recurrence)
    before, joined, after = stages[:position], recurrence, list[Stage]()
    for reader in stages[position + 1 :]:
        meeting = next((each for each in meetings([joined, *after], reader) if each.partner is joined), None)
        if meeting and (grown := _joined(recurrence, joined, reader, may_reduce, takes_lag)):
            before, joined, after = (*before, *meeting.before), grown, list(meeting.after)
        else:
            after.append(reader)
    return Gathered(before, joined, tuple(after))


def _joined(
    recurrence: Stage, first: Stage, reader: Stage, may_reduce: MayReduce, takes_lag: str | None
) -> Stage | None:
    if reader.updates or reader.is_sequential or reader.is_recurrence or not reader.is_rectangular:
        return None
    if reader.writes & (first.reads | first.writes) or first.size + reader.size > LARGEST_STAGE:
        return None
    addresses = (part for access in reader.loads + reader.targets for part in access.operands)
    if any(each.buffer in first.writes for each in loads_in(*addresses)):
        return None
    if not (names := _matched_indices(first, reader)):
        return None
    reader = reader.substituted({name: value for name, (_, value) in names.items()})
    axes, loops = (tuple(names[each.name][0] for each in part) for part in (reader.axes, reader.loops))
    is_pointwise = not loops and len(axes) == len(first.indices)
    sources = first.updates if first.loops and (loops or is_pointwise) else first.stores
    if (values := _values_read(recurrence, first, reader, sources, takes_lag)) is None:
        return None
    reader = reader.rewritten(
        lambda node: Result(node.dtype, node.fold + len(first.folds)) if isinstance(node, Result) else node
    )
    outside = [*(fold.initial for fold in reader.folds), *(store.value for store in reader.stores)]
    if loops and not values.keys().isdisjoint(walk(*outside)):
        return None
    reader = reader.replaced(values)
    if is_pointwise:
        updates, stores = (reader.stores, ()) if first.loops else ((), reader.stores)
        return replace(first, updates=first.updates + updates, stores=first.stores + stores)
    if not first.loops:
        if len(axes + loops) < len(first.axes) or not loops or not may_reduce(loops):
            return None
        kept = tuple(axis for axis in first.axes if axis not in loops)
        return replace(first, axes=kept, loops=loops, folds=reader.folds, updates=first.stores, stores=reader.stores)
    if set(axes) != set(first.axes) or set(loops) not in (set(), set(first.loops)):
        return None
    folds = first.folds + reader.folds
    return replace(first, folds=folds, stores=first.stores + reader.stores) if len(folds) <= _MOST_FOLDS else None


def _matched_indices(first: Stage, reader: Stage) -> dict[str, tuple[Axis, Expr]] | None:
    """For each of the reader's indices, the axis that it runs along, and its value in that axis."""
    targets = {target.buffer: target for target in first.targets}
    read = next((each for each in reader.loads if each.buffer in targets), None)
    if read is None or (point := maker(targets[read.buffer], read)) is None:
        return None
    names: dict[str, tuple[Axis, Expr]] = {}
    for own, value in point.items():
        axis = first.indices[own]
        match [term for term in value.terms if not is_size(term[0])]:
            case [(Index(name=name), 1 | -1 as sign)] if name not in names and reader.indices[name].size == axis.size:
                mirrored = expression(linear(formula(axis.size)) - linear(index(own)) + -1)
                names[name] = axis, index(own) if sign > 0 else mirrored
            case _:
                return None
    return names if names.keys() == reader.indices.keys() else None


def _values_read(
    recurrence: Stage, first: Stage, reader: Stage, sources: tuple[Store, ...], takes_lag: str | None
) -> dict[Expr, Expr] | None:
    """What the reader's reads of the first stage's results come to. A read of the step before stays as it is."""
    stores = {store.target.buffer: store for store in sources}
    values: dict[Expr, Expr] = {}
    for read in (each for each in reader.loads if each.buffer in first.writes):
        if read.buffer not in stores or (lag := lag_of(stores[read.buffer].target, read)) is None:
            return None
        moved = {name: steps for name, steps in lag.items() if steps}
        if moved and (read.buffer not in recurrence.writes or moved != {takes_lag: 1}):
            return None
        values[read] = read if moved else stores[read.buffer].value
    return values
