"""`polyevo.einsum` gives what `numpy.einsum` does."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import polyevo
from tests.language.cases import f32, rng

SHAPES = [
    ("bij,bjk->bik", (2, 3, 4), (2, 4, 5)),
    ("ij, jk", (3, 4), (4, 5)),
    ("ba,Z", (2, 3), (4,)),
    ("ii", (3, 3)),
    ("iij->ji", (3, 3, 2)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...,...i->...", (3, 2), (1, 3)),
    ("a...a->a...", (2, 3, 2)),
    ("ij,ij->i", (1, 3), (2, 1)),
    ("ii,i->i", (1, 1), (4,)),
    ("i,i", (0,), (1,)),
    (",i", (), (3,)),
    ("i->...", (3,)),
    ("ab,bc,cd,de,e", (2, 3), (3, 2), (2, 4), (4, 2), (2,)),
]
TYPES = [
    ("int8", "int8"),
    ("uint8", "int8"),
    ("bool", "bool"),
    ("bool", "int16"),
    ("int32", "float32"),
    ("uint64", "int64"),
]


@pytest.mark.parametrize("case", SHAPES, ids=lambda case: case[0])
def test_shapes(case):
    text, *shapes = case
    operands = [rng.integers(-9, 9, shape) for shape in shapes]
    np.testing.assert_array_equal(polyevo.einsum(text).reference(*operands), np.einsum(text, *operands), strict=True)


@pytest.mark.parametrize("text", ["ij,j", "ij,j->ij"])
@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_types(types, text):
    a, b = (rng.integers(0, 100, shape).astype(dtype) for shape, dtype in zip([(3, 4), (4,)], types, strict=True))
    np.testing.assert_array_equal(polyevo.einsum(text).reference(a, b), np.einsum(text, a, b), strict=True)


def test_calls():
    a, b = f32(3, 4), f32(4, 5)
    np.testing.assert_allclose(polyevo.einsum("ij,jk->ik", a, b), a @ b, atol=1e-5, strict=True)
    out = f32(3, 5)
    assert polyevo.einsum(a, [0, 1], b, [1, 2], out=out) is out
    np.testing.assert_allclose(out, a @ b, atol=1e-5)
    np.testing.assert_array_equal(polyevo.einsum(0.1, [], [1, 2], [...], [...]), np.float64([0.1, 0.2]), strict=True)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        np.testing.assert_array_equal(polyevo.einsum("i,i", *np.ones((2, 512), dtype)), dtype(512), strict=True)


def test_it_is_an_ordinary_kernel():
    kernel, a, b = polyevo.einsum("ij,jk"), f32(3, 4), f32(4, 5)
    assert kernel is polyevo.einsum("ij, jk -> ik") is pickle.loads(pickle.dumps(kernel))
    compiled = kernel.compile(sizes={"i": 3, "j": 4, "k": 5})
    by_hand = polyevo.define("def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }").f
    assert compiled is kernel.compile(a, b) and compiled._workload == by_hand.compile(a, b)._workload
    np.testing.assert_allclose(pickle.loads(pickle.dumps(compiled))(a, b), a @ b, atol=1e-5)
    dy = f32(3, 5)
    np.testing.assert_allclose(kernel.gradient(inputs=["X1"]).reference(a, b, dy), a.T @ dy, atol=1e-5)


@pytest.mark.slow
def test_tuning_serves_later_calls():
    a, b = f32(2, 16, 24), f32(2, 24, 8)
    kernel = polyevo.einsum("...ij,...jk")
    tuning = kernel.tune(a, b, trials=2)
    assert tuning.best and kernel.tune(leading=[2], sizes={"i": 16, "j": 24, "k": 8}, trials=2).best == tuning.best
    np.testing.assert_allclose(polyevo.einsum("...ij,...jk", a, b), a @ b, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "shapes", "message"),
    [
        ("i1", [(2, 2)], "letters"),
        ("i..j", [(2, 2)], "letters"),
        ("i->j", [(2,)], "no operand"),
        ("i->ii", [(2,)], "more than once"),
        ("i,i", [(2,)], "takes 2 operands"),
        ("i", [(2,), (2,)], "1 argument"),
        ("ij", [(2,)], "rank 2"),
        ("i", [(2, 2)], "rank 1"),
        ("...i->i", [(2, 2)], "output needs it"),
        ("i,i", [(2,), (3,)], "must be i = 2"),
        ("ii", [(2, 1)], "must be i = 2"),
    ],
)
def test_what_numpy_refuses(text, shapes, message):
    operands = [f32(*shape) for shape in shapes]
    with pytest.raises(ValueError):
        np.einsum(text, *operands)
    with pytest.raises(polyevo.ArgumentError, match=message):
        polyevo.einsum(text, *operands)
