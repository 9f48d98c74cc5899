"""The check between passes refuses each kind of broken stage."""

from dataclasses import replace

import pytest

from polyevo._core.dtypes import DType
from polyevo._core.errors import InternalError
from polyevo.dsl.sizes.linear import index
from polyevo.polyhedral.ir.invariants import check_stages
from polyevo.polyhedral.ir.nodes import Buffer, Result, Role, load
from polyevo.polyhedral.ir.stages import Axis, Stage, Store

X, T, Y = (Buffer(role.value, DType.FLOAT32, (4,), role) for role in (Role.INPUT, Role.TEMPORARY, Role.OUTPUT))
AT = (index("i"),)


def copy(target, source, subscripts=AT):
    return Stage("s", (Axis("i", 4),), (Store(load(target, AT), load(source, subscripts)),))


@pytest.mark.parametrize(
    ("broken", "fault"),
    [
        (copy(Y, replace(T, name="other")), "nothing has written"),
        (copy(X, T), "writes an input"),
        (copy(Y, replace(X, sizes=(5,))), "another shape"),
        (copy(Y, T, AT * 2), "too many or too few"),
        (copy(Y, T, (index("k"),)), "outside its loop"),
        (copy(Y, T, (Result(DType.INT64, 0),)), "result in an address"),
    ],
)
def test_a_broken_stage_is_refused(broken, fault):
    check_stages((copy(T, X), copy(Y, T)), after="planted")
    with pytest.raises(InternalError, match=f"`planted`.*{fault}"):
        check_stages((copy(T, X), broken), after="planted")
