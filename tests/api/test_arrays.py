"""Any array, as input and as `out=`. Calls are repeated, since the second takes the warm path."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import polyevo
from tests.api.programs import ADD, GATHER, floats

add = polyevo.define(ADD).add
A, B = floats(5, 7, seed=1), floats(5, 7, seed=2)


def unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    assert not view.flags.aligned
    return view


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


WRITABLE_VIEWS = {
    "plain": np.copy,
    "transposed": np.asfortranarray,
    "sliced": lambda array: array.repeat(2, 1)[:, ::2],
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "subclass": lambda array: array.copy().view(np.recarray),
}
VIEWS = {**WRITABLE_VIEWS, "read-only": read_only, "broadcast": lambda array: np.broadcast_to(array[2], array.shape)}


@pytest.mark.parametrize("view", VIEWS)
def test_any_view_is_an_input(view):
    for a in (A, B, A):
        a = VIEWS[view](a)
        result = add(a, B)
        assert_array_equal(result, np.asarray(a + 2 * B, np.float32), strict=True)
        assert result.flags.c_contiguous


@pytest.mark.parametrize("view", WRITABLE_VIEWS)
def test_any_view_is_an_out(view):
    for a in (A, B, A):
        out = WRITABLE_VIEWS[view](np.zeros_like(A))
        assert add(a, B, out=out) is out
        assert_array_equal(out, a + 2 * B)


def test_a_strided_out_leaves_its_gaps_alone():
    both = np.full((5, 14), 99, np.float32)
    add(A, B, out=both[:, ::2])
    assert_array_equal(both[:, ::2], A + 2 * B)
    assert (both[:, 1::2] == 99).all()


def test_dense_inputs_are_not_copied_even_transposed_or_unaligned():
    a, out = unaligned(floats(300, 400)), np.empty((300, 400), np.float32)
    b = np.asfortranarray(a)
    kernel = polyevo.define(ADD).add
    kernel.compile(a, b)
    tracemalloc.start()
    try:
        kernel(a, b, out=out)
        kernel(a, b, out=out)
        assert tracemalloc.get_traced_memory()[1] < a.nbytes / 4
    finally:
        tracemalloc.stop()
    assert_array_equal(out, 3 * a)


@pytest.mark.parametrize("shift", [-40, -39, -1, 0, 1, 39, 40])
def test_an_out_that_overlaps_an_input_gets_the_right_answer(shift):
    flip = polyevo.define("def flip(float(N) X) -> (Y) { Y(i) = X(N - 1 - i) }").flip
    memory = np.arange(120, dtype=np.float32)
    x, out = memory[40:80], memory[40 + shift : 80 + shift]
    flip(x, out=np.empty(120, np.float32)[:40])  # warms the very same description
    expected = x[::-1].copy()
    assert_array_equal(flip(x, out=out), expected)


def test_several_outputs():
    source = "def f(float(N) X) -> (Twice, Sum) { Twice(i) = 2 * X(i)  Sum +=! X(i) }"
    kernel, x = polyevo.define(source).f, floats(9)
    for _ in range(2):
        twice, total = kernel(x)
        assert_array_equal(twice, 2 * x)
        assert (total.shape, total) == ((), x.sum())
        memory = np.zeros(10, np.float32)
        outs = memory[:9], memory[9, ...]
        assert all(got is out for got, out in zip(kernel(x, out=outs), outs, strict=True))
        assert_array_equal(memory, [*twice, total])
    assert kernel(x, out=(None, outs[1]))[0].tolist() == twice.tolist()
    with pytest.raises(polyevo.ArgumentError, match=r"`Sum`.*overlaps the one for `Twice`"):
        kernel(x + 1, out=(memory[:9], memory[8, ...]))
    assert_array_equal(memory, [*twice, total])
    with pytest.raises(polyevo.ArgumentError, match=r"tuple of 2 \(Twice, Sum\)"):
        kernel(x, out=twice)


def test_empty_arrays():
    for _ in range(2):
        assert add(A[:0], B[:0]).shape == (0, 7)


def test_a_reduction_without_a_reset_starts_from_out_or_warns(recwarn):
    kernel = polyevo.define("def f(float(M, N) X) -> (Y) {\n Y(m) max= X(m, n) }").f
    for out in (np.full(5, 7, np.float32), np.full(5, 7, np.float32), np.full(10, 7, ">f4")[::2]):
        assert_array_equal(kernel(A, out=out), np.maximum(A.max(1), 7))
    assert not recwarn
    with pytest.warns(UserWarning, match="max=!") as caught:
        assert_array_equal(kernel(A - 100), A.max(1) - 100)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats(dtype):
    name = np.dtype(dtype).name
    kernel = polyevo.define(f"def f({name} a, {name}(N) X) -> (Y) {{ Y(i) = a * X(i) }}").f
    x = floats(11).astype(dtype)
    for a in (0.5, 2.0):
        assert_array_equal(kernel(a, x), (a * x).astype(dtype), strict=True)
    with pytest.raises(polyevo.ArgumentError, match="`X`"):
        kernel(np.array(2, dtype), x.view(np.int16))


class Producer:
    """Speaks DLPack and nothing else."""

    def __init__(self, array, device=1):
        self.array, self.device_type = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device_type, 0


class ProducerWithNamespace(Producer):
    @classmethod
    def __array_namespace__(cls):
        return cls

    @classmethod
    def asarray(cls, array, device):
        return cls(array.astype(np.float32))  # the only type that it has


def test_dlpack_producers():
    assert_array_equal(add(Producer(A), Producer(np.asfortranarray(B))), A + 2 * B, strict=True)
    out = Producer(np.zeros_like(A))
    assert add(A, B, out=out) is out
    assert_array_equal(out.array, A + 2 * B)
    assert_array_equal(add(A, ProducerWithNamespace(B)).array, A + 2 * B)
    widen = polyevo.define("def f(float(N) X) -> (Y) { Y(i) = double(X(i)) + 1e-12 }").f
    assert_array_equal(widen(ProducerWithNamespace(A[0])), A[0].astype(np.float64) + 1e-12, strict=True)


@pytest.mark.parametrize(
    ("b", "out", "message"),
    [
        (B.astype(np.float64), None, "`B` of add must have the type float32, but has float64"),
        (B.view(np.int32), None, "`B` of add must have the type float32, but has int32"),
        (B[0], None, r"`B` of add must have 2 dimensions \(rank 2\), but its shape is \(7,\)"),
        (B[:, :6], None, r"(?s)(?=.*\bN\b)(?=.*\bB\b)(?=.*7)(?=.*6)"),
        (B.tolist(), None, "`B` of add must be an array .* but it is a list"),
        (1.0, None, "`B` of add must be an array .* but it is a float"),
        (np.ma.masked_less(B, 0), None, "`B` of add is a masked array"),
        (Producer(B, device=2), None, "`B` of add must be on the CPU, but it is on cuda"),
        (B, np.zeros((5, 7)), "`out` for `C` of add must have the type float32, but has float64"),
        (B, np.zeros((7, 5), np.float32), r"must have the shape \(5, 7\), but has \(7, 5\)"),
        (B, read_only(A), "`out` for `C` of add must be writable"),
        (B, np.lib.stride_tricks.as_strided(floats(7), (5, 7), (0, 4)), "share memory"),
        (B, [[0.0] * 7] * 5, "`out` for `C` of add must be an array"),
    ],
)
def test_a_wrong_argument_is_named_even_on_a_warm_kernel(b, out, message):
    add(A, B)
    add(A, B, out=A.copy())
    with pytest.raises(polyevo.ArgumentError, match=message):
        add(A, b, out=out)


def test_a_bounds_error_has_the_callers_own_names_and_lines():
    renamed = "\n\ndef pick(float(R) Rows, int64(M) Which) -> (Picked) {\n    Picked(m) = Rows(Which(m))\n}"
    table = floats(5)
    for kernel, place in [
        (polyevo.define(GATHER).gather, "<source>:1: .*`Table`"),
        (polyevo.define(renamed, "mine.tc").pick, r"mine\.tc:4: .*`Rows`"),
    ]:
        for bad in (5, -1, 2**40):
            with pytest.raises(polyevo.BoundsError, match=f"{place}, whose extent is 5") as caught:
                kernel(table, np.array([0, bad, 1]))
            assert f"subscript {bad} " in str(caught.value)
            assert_array_equal(kernel(table, np.array([4, 0, 1])), table[[4, 0, 1]])


@pytest.mark.slow
def test_more_than_2_to_the_31_elements():
    rows, columns = 2**16 + 1, 2**15
    x = np.zeros((rows, columns), np.uint8)  # untouched pages take no memory
    x[0, 1], x[rows // 2, 2], x[-1, -1] = 1, 2, 3
    ops = polyevo.define("""
        def bump(uint8(M, N) X) -> (uint8(M, N) Y) { Y(m, n) = X(m, n) + 1 }
        def pick(uint8(L) X, int64(N) Ids) -> (Y) { Y(i) = X(Ids(i)) }""")
    y = ops.bump(x)
    assert (y[0, 1], y[rows // 2, 2], y[-1, -1], y.min()) == (2, 3, 4, 1)
    assert y.sum(dtype=np.int64) == x.size + 6
    assert ops.pick(x.reshape(-1), np.array([1, 2**31, x.size - 1])).tolist() == [1, 0, 3]
