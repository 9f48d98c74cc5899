"""The sizes that a kernel's calls have had, and the ranges that they suggest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from polyevo._kernel.symbolic import Symbolic

_EXACT_BUILDS = 3  # the first shapes get binaries of their own
_IMPATIENT_BUILDS = 5  # from then on, one change opens a size
_VALUES_TO_OPEN = 3
_TRIES = 3
_HEADROOM, _LEAST_TOP = 16, 1024
_LARGEST_DECLARED = 1 << 16  # a greater bound stands for none
# A plan for larger sizes costs a small call microseconds. A plan for smaller ones costs a large call its threads.
_LEAST_TYPICAL = 16


class SizeHistory:
    """Of the calls that found no binary. Guarded by the compiler's lock."""

    def __init__(self, declared: Mapping[str, Symbolic]) -> None:
        self._declared = declared  # the kernel's, which may grow
        self._values: dict[str, set[int]] = defaultdict(set)  # the extremes, and one more
        self._builds = 0
        self._refusals: Counter[str] = Counter()

    def note(self, sizes: Mapping[str, int]) -> None:
        self._builds += 1
        for name, value in sizes.items():
            seen = sorted({*self._values[name], value})
            self._values[name] = {*seen[:2], seen[-1]}

    def refuse(self, names: Iterable[str]) -> None:
        """They could not be opened. That may have been this call's fault, so they get a few more tries."""
        self._refusals.update(names)

    @property
    def refused(self) -> set[str]:
        return set(self._refusals)

    def varying(self) -> list[str]:
        """The names to open, in the program's order."""
        enough = 2 if self._builds > _IMPATIENT_BUILDS else _VALUES_TO_OPEN
        is_settled = self._builds > _EXACT_BUILDS
        return [
            name
            for name, values in self._values.items()
            if self._refusals[name] < _TRIES and (name in self._declared or (is_settled and len(values) >= enough))
        ]

    def range_of(self, name: str, limits: tuple[int, int], is_roomy: bool) -> tuple[int, int]:
        """With room to grow, or else little more than was seen. `limits` are those of the name's type."""
        declared = self._declared.get(name)
        values = self._values[name] | ({declared.hint} if declared else set())
        reach = _power_above(max(map(abs, values)))
        top = max(reach * _HEADROOM, _LEAST_TOP) if is_roomy else reach
        least = -top if min(values) < 0 else min(*values, declared.least if declared else 1)
        if declared and declared.greatest is not None and max(values) <= declared.greatest:
            top = (
                declared.greatest
                if is_roomy and declared.greatest <= _LARGEST_DECLARED
                else min(top, declared.greatest)
            )
        return max(least, -top, limits[0]), min(top, limits[1])

    def typical(self, name: str) -> int:
        hints = [self._declared[name].hint] if name in self._declared else []
        return power_below(max(*self._values[name], *hints, _LEAST_TYPICAL))


def power_below(value: int) -> int:
    """Of two. Sizes are rounded so that processes which see other calls still share their binaries."""
    return 1 << (max(value, 1).bit_length() - 1)


def _power_above(value: int) -> int:
    return 2 * power_below(value)
