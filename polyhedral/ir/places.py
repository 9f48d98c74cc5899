"""Finds the place of an extreme with two ordinary reductions.

I(b) argmax=! X(b, v)      =>      Top(b) max=! X(b, v)
                                   First(b) min=! X(b, v) == Top(b) || isnan(X(b, v)) ? v : NOWHERE
                                   I(b) = First(b) == NOWHERE ? -1 : First(b)

`max` gives NaN if any term is one, and then only a NaN passes the test.
"""

from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Read
from polyevo.dsl.sized import Range, Statement, Tensor
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import index, integer
from polyevo.polyhedral.ir.guards import intervals_of, sizes_of
from polyevo.polyhedral.ir.nodes import cast, constant


def as_reductions(statement: Statement, target: Tensor) -> dict[str, tuple[Statement, Tensor]]:
    """The three statements with their targets, by the ends of their stages' names."""
    value, place = statement.value, index(statement.ranges[-1].index)
    is_narrow = intervals_of(statement).within(place, DType.INT32.limits[0], DType.INT32.limits[1] - 1)
    dtype = DType.INT32 if is_narrow else DType.INT64
    nowhere = constant(dtype, dtype.limits[1])
    top = replace(target, name=f"{target.name} top", dtype=value.dtype, carried=None)
    first = replace(target, name=f"{target.name} first", dtype=dtype, carried=None)

    is_top = Apply(DType.BOOL, "eq", (value, Read(top.dtype, top.name, statement.subscripts, statement.position)))
    if value.dtype.is_float:
        is_top = Apply(DType.BOOL, "bitor", (is_top, Apply(DType.BOOL, "ne", (value, value))))
    candidate = Apply(dtype, "select", (is_top, cast(dtype, place), nowhere))

    ranges = tuple(Range(f"d{d}", integer(0), formula(size)) for d, size in enumerate(sizes_of(target)))
    element = tuple(index(each.index) for each in ranges)
    found = Read(dtype, first.name, element, statement.position)
    answer = Apply(dtype, "select", (Apply(DType.BOOL, "eq", (found, nowhere)), constant(dtype, -1), found))
    return {
        "a": (replace(statement, target=top.name, reduction="max" if statement.reduction == "argmax" else "min"), top),
        "": (replace(statement, target=first.name, reduction="min", value=candidate), first),
        "z": (replace(statement, subscripts=element, reduction=None, reset=False, value=answer, ranges=ranges), target),
    }
