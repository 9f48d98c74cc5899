"""An exported function has only formulas of its sizes. Where they are in doubt, they are tried against the numbers."""

import random
from collections.abc import Iterator, Sequence

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo.dsl.sizes.extents import SizeEvaluator
from polyevo.dsl.sizes.formula import Formula
from polyevo.dsl.specialize import OpenProgram, open_size_values, shapes_from_sizes

_TRIALS = 100  # at each distance
_NEAR = 4, 32  # from a range's start, where guards and remainders make exceptions


def require_agreement(program: OpenProgram, demands: Sequence[Formula]) -> None:
    """That the function would not run at sizes which a call in Python refuses, or gives to another kernel."""
    margins = SizeEvaluator(each.expr for each in demands)
    for values in dict.fromkeys(_trials(program)) if program.is_doubtful else ():
        if min(margins(values), default=0) < 0:
            continue
        sizes = dict(zip(program.ranges, values, strict=True))
        try:
            open_size_values(program, *shapes_from_sizes(program.checked, {**program.fixed_sizes, **sizes}, {}))
        except (ArgumentError, ProgramError):
            at = ", ".join(f"{name} = {value}" for name, value in sizes.items())
            raise ArgumentError(
                f"one function cannot serve these ranges of {program.name}: at {at}, its indices do not have the "
                "ranges that they have at other sizes. Narrow the ranges, or give each index its own with `where`."
            ) from None


def _trials(program: OpenProgram) -> Iterator[tuple[int, ...]]:
    sizes, draws = [size for _, size in program.open_sizes], random.Random(0)
    for distance in (*_NEAR, 2**64):
        for _ in range(_TRIALS):
            yield tuple(draws.randint(each.least, min(each.greatest, each.least + distance)) for each in sizes)
