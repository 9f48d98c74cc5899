"""A generic def is used like any kernel."""

import pickle

import numpy as np
import pytest

import polyevo
from polyevo.dsl.load import bind_definition, load_definitions, load_programs
from tests.language.additions import SOFTMAX, softmax
from tests.language.cases import f32

AXPY = "def axpy<T>(T a, T(...) X, T(...) Y) -> (Z) { Z(...) = a * X(...) + Y(...) }"
NAMED = {"types": {"T": "float"}, "leading": [3], "sizes": {"C": 5}}


@pytest.fixture(scope="module")
def kernel():
    return polyevo.define(SOFTMAX).softmax


def test_arrays_bind_it(kernel):
    assert isinstance(kernel, polyevo.Kernel) and kernel.source == SOFTMAX.strip()
    assert repr(kernel) == "<kernel softmax<T>(X) -> (Y)>"
    for x in (f32(3, 5), np.float64(f32(5))):
        np.testing.assert_allclose(kernel(x), softmax(x), rtol=1e-5, strict=True)
        np.testing.assert_allclose(kernel.reference(X=x), softmax(x), rtol=1e-5)
        out = np.empty_like(x)
        assert kernel(X=x, out=out) is out
    assert "float" not in kernel.source and "&lt;" in kernel._repr_html_()


def test_types_and_leading_say_what_arrays_would(kernel):
    x = f32(3, 5)
    assert kernel.compile(**NAMED) is kernel.compile(x)
    assert kernel.space(**NAMED).sample(0) == kernel.space(x).sample(0)
    assert kernel.analyze(**NAMED) == kernel.analyze(x)
    ranged = kernel.compile(types={"T": np.float32}, leading=[(1, 9)], sizes={"C": 5})
    np.testing.assert_allclose(ranged(x), softmax(x), rtol=1e-5)


def test_each_binding_has_the_id_of_its_text_written_out():
    generic = load_definitions(AXPY)["axpy"]
    bindings = [({"T": "float"}, [2]), ({"T": "float"}, [2, 3]), ({"T": "double"}, [2]), ({"T": "float"}, [])]
    programs = [bind_definition(generic, *binding)[0] for binding in bindings]
    assert len({program.kernel_id for program in programs}) == 4
    assert [load_programs(each.source)["axpy"].kernel_id for each in programs] == [each.kernel_id for each in programs]
    by_hand = load_programs("def f(float a, float(N) X, float(N) Y) -> (Z) { Z(i) = a * X(i) + Y(i) }")["f"]
    assert programs[0].kernel_id == by_hand.kernel_id


def test_only_the_entry_is_relaxed():
    inner, outer = "def g(float x) -> (y) { y = x + 1 }", "def f(float x) -> (y) { y = g(x) }"
    plain, calls, entry = (
        load_programs(text)["f"] for text in (inner + outer, f"relaxed {inner}{outer}", f"{inner} relaxed {outer}")
    )
    assert plain.kernel_id == calls.kernel_id != entry.kernel_id
    assert (calls.is_relaxed, entry.is_relaxed) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        ((0.1, np.ones(2), np.ones(2)), np.float64),
        ((2, 3, 4), np.int32),
        ((2, 3.0, 4), np.float32),
        ((0.1, np.float64(3), 4), np.float64),
    ],
)
def test_a_scalar_binds_where_no_tensor_does(arguments, dtype):
    a, x, y = arguments
    np.testing.assert_array_equal(polyevo.define(AXPY).axpy(*arguments), np.asarray(a * x + y, dtype), strict=True)


def test_the_gradient_and_pickles(kernel):
    x, dy = f32(3, 5), f32(3, 5)
    y = softmax(x)
    dx = y * (dy - (dy * y).sum(-1, keepdims=True))
    for backward in (kernel.gradient(), kernel.gradient(types={"T": "float"}, leading=[3])):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(backward))(x, dy), dx, atol=1e-5)
    for forward in (kernel, kernel.compile(x)):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(forward))(x), y, rtol=1e-5)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda k: k(1.0, f32(2), np.ones(2)), "`Y` of `axpy` must have the type float32, since `X` fixes `T`"),
        (lambda k: k(1.0, f32(2), f32(2, 2)), "must have rank 1"),
        (lambda k: k(1.0, f32(2), f32(3)), "dimension 0 of Y"),
        (lambda k: k(1.0, [1.0], [1.0]), "it is a list"),
        (lambda k: k(1.0, np.ones(2, complex), f32(2)), "complex128"),
        (lambda k: k(1.0, f32(2)), "needs the argument `Y`"),
        (lambda k: k(1.0, f32(2), f32(2), 1), "3 arguments"),
        (lambda k: k.compile(leading=[2]), "give T a type"),
        (lambda k: k.compile(types={"T": "float"}), "needs `leading`"),
        (lambda k: k.compile(types={"T": "flaot"}, leading=[2]), "Did you mean `float`"),
        (lambda k: k.compile(types={"T": "float", "U": "int"}, leading=[2]), "no type parameter U"),
        (lambda k: k.compile(types={"T": "float"}, leading=2), "must be a list"),
        (lambda k: k.compile(1.0, f32(2), f32(2), leading=[2]), "not both"),
    ],
)
def test_arguments_that_do_not_fit(use, message):
    with pytest.raises(polyevo.ArgumentError, match=message):
        use(polyevo.define(AXPY).axpy)


@pytest.mark.slow
def test_autograd_and_torch_compile(kernel):
    torch = pytest.importorskip("torch")

    def model(x):
        return polyevo.einsum("...i,...i", kernel(x), x)

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for shape, dtype in (((3, 5), torch.float32), ((4, 5), torch.float64)):
        x = torch.randn(shape, dtype=dtype, requires_grad=True)
        results = [run(x) for run in (lambda x: (x.softmax(-1) * x).sum(-1), compiled, model)]
        gradients = [torch.autograd.grad(each.sum(), x) for each in results]
        torch.testing.assert_close((results[1:], gradients[1:]), (results[:1] * 2, gradients[:1] * 2))
