"""Runs over one thread's points of a tile, in loops that the CUDA compiler unrolls.

Past a ragged edge there are two ways. Stores are skipped. A reduction, whose loads should all be issued together, reads
the last point inside instead, and drops the term.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from polyevo.dsl.expr import Expr
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import WHOLLY
from polyevo.polyhedral.cuda.plan.mapping import ThreadMapping
from polyevo.polyhedral.emit.loops import Element, Local, Offset, Value

_TOGETHER = 8  # passes of a loop that is too long to unroll, so that their loads still overlap


@dataclass(frozen=True)
class Window:
    """The tile of one index that a block is at."""

    spread: ThreadMapping
    thread: Offset  # this thread's place among those along the index
    start: Offset
    limit: Offset | None  # where the block's range ends; None if the tile's points that are visited are all inside


@dataclass(eq=False)
class Point:
    indices: dict[str, Offset] = field(default_factory=dict)
    in_tile: dict[str, Offset] = field(default_factory=dict)  # from the tile's start, even past an edge
    in_registers: dict[str, Offset] = field(default_factory=dict)  # among the thread's own points
    inside: dict[str, list[Local]] = field(default_factory=dict)  # the tests that are still to be heeded
    lanes: dict[Local, int] = field(default_factory=dict)  # the counters of lanes, outermost first, and their counts
    packed: dict[Local, int] = field(default_factory=dict)  # likewise their quotients, where several share an element
    ragged: set[Local] = field(default_factory=set)  # those of them that may cross an edge
    nearby: dict[Expr, Element] = field(default_factory=dict)  # values that wait in shared memory
    known: dict[Expr, Value] = field(default_factory=dict)
    after_lanes: list[Callable[[], None]] = field(default_factory=list)  # stores of the innermost lanes' vectors
    _for_addresses: "Point | None" = None

    def for_addresses(self) -> "Point":
        """A copy in shared memory is 0 past an edge, which a subscript must never see."""
        if self.nearby and not self._for_addresses:
            self._for_addresses = replace(self, nearby={}, known={})
        return self._for_addresses or self


@contextmanager
def each_vector(frame: Frame, windows: Mapping[str, Window], *, skips: bool, unrolls: bool = True) -> Iterator[Point]:
    """The first lane of each repeat. An edge that may cut through the lanes is left to `each_lane`."""
    integers, point = frame.integers, Point()
    with ExitStack() as loops:
        for name, window in windows.items():
            spread = window.spread
            repeat = loops.enter_context(integers.counter(name, spread.repeats, WHOLLY if unrolls else _TOGETHER))
            point.in_registers[name] = repeat * spread.lanes
            point.in_tile[name] = (repeat * spread.threads + window.thread) * spread.lanes
            point.indices[name] = window.start + point.in_tile[name]
            if _is_whole(frame, window):
                _meet_edge(frame, point, name, window, spread.lanes, skips=skips)
        if skips:
            loops.enter_context(_only_inside(frame, point))
        yield point


@contextmanager
def each_lane(frame: Frame, point: Point, windows: Mapping[str, Window], *, skips: bool) -> Iterator[None]:
    """Moves the point over the lanes, the last window's innermost."""
    wide = {name: window for name, window in windows.items() if window.spread.lanes > 1}

    def store_vectors() -> None:
        for store in point.after_lanes:
            store()

    with ExitStack() as loops:
        for name, window in wide.items():
            if name == list(wide)[-1]:
                loops.callback(store_vectors)
            lane = loops.enter_context(frame.integers.counter("lane", window.spread.lanes))
            point.lanes[lane.terms[0][0]] = window.spread.lanes
            for places in point.indices, point.in_tile, point.in_registers:
                places[name] += lane
            if not _is_whole(frame, window):
                point.ragged.add(lane.terms[0][0])
                _meet_edge(frame, point, name, window, 1, skips=skips)
        if skips:
            loops.enter_context(_only_inside(frame, point))
        yield


@contextmanager
def each_point(frame: Frame, windows: Mapping[str, Window], *, skips: bool) -> Iterator[Point]:
    with each_vector(frame, windows, skips=skips) as point, each_lane(frame, point, windows, skips=skips):
        yield point


def _is_whole(frame: Frame, window: Window) -> bool:
    return not window.limit or frame.integers.range(window.limit - window.start).multiple % window.spread.lanes == 0


def _meet_edge(frame: Frame, point: Point, name: str, window: Window, lanes: int, *, skips: bool) -> None:
    if window.limit and (tests := frame.integers.less(point.indices[name], window.limit)):
        point.inside[name] = tests
        if not skips:
            point.indices[name] = frame.integers.extreme("min", point.indices[name], window.limit + -lanes)


@contextmanager
def _only_inside(frame: Frame, point: Point) -> Iterator[None]:
    tests = [test for each in point.inside.values() for test in each]
    point.inside.clear()
    with frame.when(tests):
        yield
