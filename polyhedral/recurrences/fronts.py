"""The fronts of a recurrence along several indices: sets of points that need only those of earlier fronts."""

from dataclasses import dataclass
from functools import lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import Size, formula, size_of
from polyevo.dsl.sizes.linear import Linear, expression, integer, linear
from polyevo.polyhedral.analysis.recurrences import least_skew
from polyevo.polyhedral.ir.stages import Axis, Stage
from polyevo.polyhedral.recurrences.lags import Lag, Point, sequential_axes

Ends = tuple[Linear[Expr], Linear[Expr]]  # the first value, and just past the last


def operation(op: str, left: Linear[Expr], right: Linear[Expr] | int) -> Linear[Expr]:
    return linear(
        Apply(DType.INT64, op, (expression(left), integer(right) if isinstance(right, int) else expression(right)))
    )


def overlap(first: Ends, second: Ends) -> Ends:
    return operation("max", first[0], second[0]), operation("min", first[1], second[1])


@dataclass(frozen=True)
class Front:
    """A point lies in the front whose number is `time + skew * lanes`."""

    axes: tuple[Axis, ...]  # the recurrence's sequential ones: first `time`, and last `lanes`
    skew: int

    @property
    def time(self) -> Axis:
        return self.axes[0]

    @property
    def lanes(self) -> Axis:
        return self.axes[-1]

    @property
    def all_lanes(self) -> Ends:
        return Linear(), linear(formula(self.lanes.size))

    def number(self, point: Point) -> Linear[Expr]:
        return point[self.time.name] + point[self.lanes.name] * self.skew

    def distance(self, lag: Lag) -> int:
        return lag[self.time.name] + lag[self.lanes.name] * self.skew

    def numbers(self, lanes: Ends) -> Ends:
        """Of the fronts that cross these lanes."""
        return lanes[0] * self.skew, (lanes[1] + -1) * self.skew + linear(formula(self.time.size))

    def crossed(self, number: Linear[Expr], lanes: Ends) -> Ends:
        """Those of the lanes that one skewed front has."""
        first, last = (operation("div", each, self.skew) for each in (number - linear(formula(self.time.size)), number))
        return overlap(lanes, (first + 1, last + 1))

    @property
    def count(self) -> Size:
        return size_of(self.numbers(self.all_lanes)[1])

    @property
    def width(self) -> int:
        """The lanes of a long one, at typical sizes."""
        return min(self.lanes.extent, self.time.extent // self.skew) if self.skew else self.lanes.extent


@lru_cache(maxsize=256)
def front_of(stage: Stage) -> Front | None:
    """Without a skew, the outermost index carries every dependence. With one, the lanes are the outer of two."""
    axes = tuple(sequential_axes(stage))
    if not stage.is_recurrence or len(axes) < 2:
        return None
    if least_skew(stage, axes[0].name, axes[-1].name) == 0:
        return Front(axes, 0)
    skew = least_skew(stage, axes[1].name, axes[0].name) if len(axes) == 2 else None
    return Front(axes[::-1], skew) if skew else None
