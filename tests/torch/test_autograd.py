"""Kernels in autograd and in torch.compile."""

import copy
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import polyevo
from tests.api.programs import run_script
from tests.gradient.differences import in_float64
from tests.gradient.samples import SIZES, arguments_for, generated_cases

ROOT = Path(__file__).parents[2]
TEXT = """
def layer(double(B, K) X, double(N, K) W, double slope) -> (Y) {
    Z(b, n) +=! X(b, k) * W(n, k)
    Y(b, n) = tanh(slope * Z(b, n))
}
def pool(double(N) X, int size) -> (Top, Where, Mean) {
    Top(i) max=! X(size * i + k) where k in 0:size
    Where(i) min=! X(size * i + k) == Top(i) ? k : size where k in 0:size
    Mean(i) +=! X(size * i + k) / size where k in 0:size
}
def weighted(double(N) X, double(N) Count) -> (Y) { Y(i) = X(i) * trigamma(Count(i)) }
"""
ops = polyevo.define(TEXT)


def leaves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_() for shape in shapes]


def layer(x, w, slope):
    return torch.tanh(slope * x @ w.T)


def pool(x, size):
    windows = x.view(-1, size)
    return windows.amax(1), windows.argmax(1).int(), windows.mean(1)


def assert_same_gradients(function, peer, *arguments):
    inputs = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
    results = [each(*arguments) for each in (function, peer)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), inputs) for result in results))


def passes_gradcheck(kernel, arrays):
    def of_floats(*floats):
        given = iter(floats)
        results = kernel(*(next(given) if x.dtype.kind == "f" else torch.tensor(x) for x in arrays))
        return tuple(y for y in (results if isinstance(results, tuple) else [results]) if y.is_floating_point())

    floats = [torch.tensor(x.ravel()).view(x.shape).requires_grad_() for x in arrays if x.dtype.kind == "f"]
    return gradcheck(of_floats, floats, fast_mode=True)


def suite(*quick):
    files = [ROOT / "benchmarks" / "suite.tc", ROOT / "benchmarks" / "unseen.tc", *sorted(ROOT.glob("examples/*.tc"))]
    for file in files:
        kernels = polyevo.define(in_float64(file.read_text()))
        for name in kernels:
            marks = () if name in quick else pytest.mark.slow
            yield pytest.param(kernels[name], id=f"{file.stem}-{name}", marks=marks)


@pytest.mark.parametrize("kernel", list(suite("conv2d", "cross_entropy", "attention")))
def test_gradcheck_on_the_suite(kernel):
    assert passes_gradcheck(kernel, arguments_for(kernel._program, SIZES))


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(8), range(8, 15)], ids=["some", "more"])
@pytest.mark.filterwarnings("ignore:.*missing `!`")
def test_gradcheck_on_generated_programs(seeds):
    checked = 0
    for program, arrays in generated_cases(map(random.Random, seeds), only_smooth=True):
        assert passes_gradcheck(polyevo.define(program.source).f, arrays)
        checked += 1
    assert checked


def test_first_and_second_derivatives_of_tensors_and_scalars():
    assert gradcheck(ops.layer, leaves((3, 4), (2, 4), ()))
    assert gradgradcheck(ops.layer, leaves((3, 4), (2, 4), ()))


def test_only_what_is_needed_is_derived_and_it_is_the_kernel_that_can_be_tuned():
    kernel, (x, w) = polyevo.define(TEXT).layer, leaves((3, 4), (2, 4))
    assert_same_gradients(lambda x, w, slope: kernel(x, slope=slope, W=w), layer, x.detach(), w, 0.5)
    assert [each for each in kernel._gradients.values() if each._compiled] == [kernel.gradient(inputs=["W"])]


def test_unused_and_integer_outputs():
    (x,) = leaves((12,))
    assert not ops.pool(x, 3)[1].requires_grad
    for position in (0, 2):
        assert_same_gradients(lambda x, at=position: ops.pool(x, 3)[at], lambda x, at=position: pool(x, 3)[at], x)


def test_what_cannot_be_differentiated_raises_only_when_it_is_needed():
    x, count = leaves((4,), (4,))
    with pytest.raises(polyevo.ProgramError, match="`trigamma` cannot be differentiated"):
        ops.weighted(x, count).sum().backward()
    assert_same_gradients(ops.weighted, lambda x, count: x * count.polygamma(1), x, count.detach())


def test_inputs_that_change_before_the_backward_pass():
    x, w = leaves((3, 4), (2, 4))
    array = x.detach().numpy().copy()
    result = ops.layer(array, w, 0.5)
    array[...] = 0
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), w) for y in (result, layer(x, w, 0.5))))
    changed = x.detach().clone()
    result = ops.layer(changed, w, 0.5)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_compiled_kernel_and_torch_func():
    x, w = leaves((3, 4), (2, 4))
    assert_same_gradients(ops.layer.compile(x, w, 0.5), layer, x.detach(), w, 0.5)
    found, expected = (torch.func.grad(lambda w, f=f: f(x.detach(), w, 0.5).sum())(w) for f in (ops.layer, layer))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_gradients_are_summed_in_float32(dtype):
    name = str(dtype).removeprefix("torch.")
    kernel = polyevo.define(f"def f({name}(N) X, int(M) Ids) -> (Y) {{ Y(i) = X(Ids(i)) + X(0) }}").f
    x = torch.ones(2, dtype=dtype, requires_grad=True)
    kernel(x, torch.ones(4096, dtype=torch.int32)).sum().backward()
    assert torch.equal(x.grad, torch.full((2,), 4096, dtype=dtype))


def test_a_maximum_of_multiply_adds_loses_no_gradient():
    kernel = polyevo.define(
        "def f(float(N) A, float(N) B, float(N, K) C) -> (Y) { Y(n) max=! A(n) * B(n) + C(n, k) }"
    ).f
    a, b, c = (x.detach().float().requires_grad_() for x in leaves((500,), (500,), (500, 37)))
    assert_same_gradients(kernel, lambda a, b, c: ((a * b)[:, None] + c).amax(1), a, b, c)


def test_a_padded_strided_convolution_equals_pytorchs():
    kernel = polyevo.load(ROOT / "examples" / "conv2d.tc").conv2d
    x, w = (each.detach().float().requires_grad_() for each in leaves((2, 3, 9, 20), (4, 3, 3, 5)))
    assert_same_gradients(kernel, lambda x, w, stride, pad: F.conv2d(x, w, None, stride, pad), x / 8, w / 8, 2, 1)


@pytest.mark.parametrize("kernel", list(suite("conv2d")))
def test_on_the_simulated_gpu(kernel):
    arrays = arguments_for(kernel._program, SIZES)
    assert passes_gradcheck(kernel.compile(*arrays, target="cuda-sim"), arrays)
    assert {compiled._target.name for compiled in kernel.gradient()._compiled.values()} >= {"cuda-sim"}


@pytest.mark.filterwarnings("error::UserWarning")
class TestTorchCompile:
    @pytest.fixture(autouse=True)
    def _no_earlier_graphs(self):
        torch.compiler.reset()

    def test_one_graph_forward_and_backward(self):
        def model(layer, x, w):
            return layer(x + 1, w, 0.5).sin() + layer(x, w, slope=w.sum())

        compiled = torch.compile(lambda x, w: model(ops.layer, x, w), backend="aot_eager", fullgraph=True)
        with torch._dynamo.config.patch(recompile_limit=2):  # the second graph serves every size
            for rows in (3, 5, 6):
                assert_same_gradients(compiled, lambda x, w: model(layer, x, w), *leaves((rows, 4), (2, 4)))

    @pytest.mark.slow
    def test_constants_scalars_and_kernels_that_change_between_calls(self):
        compiled = torch.compile(lambda x, size: ops.pool(x, size)[0], backend="aot_eager", fullgraph=True)
        for length, size in ((12, 3), (12, 2), (8, 2), (6, 2)):
            (x,) = leaves((length,))
            assert_same_gradients(compiled, lambda x, size: pool(x, size)[0], x, size)
        compiled = torch.compile(lambda kernel, x, a: kernel(x, a), backend="aot_eager", fullgraph=True)
        for name in ("sin", "cos"):
            kernel = polyevo.define(f"def f(double(N) X, double a) -> (Y) {{ Y(i) = {name}(a * X(i)) }}").f
            for a in np.linspace(0.1, 1, 10).tolist():  # more than Dynamo would compile anew
                assert_same_gradients(
                    lambda x, k=kernel, a=a: compiled(k, x, a), lambda x, n=name, a=a: getattr(a * x, n)(), x
                )

    @pytest.mark.slow
    def test_out_and_numpy_run_between_graphs(self):
        x, w = (each.detach() for each in leaves((3, 4), (2, 4)))
        out = torch.empty(3, 2, dtype=torch.float64)
        compiled = torch.compile(lambda x, w: ops.layer(x * 2, w, 0.5, out=out) + 1, backend="aot_eager")
        torch.testing.assert_close((compiled(x, w), out), (layer(x * 2, w, 0.5) + 1, layer(x * 2, w, 0.5)))
        compiled = torch.compile(lambda x, w: ops.layer(x * 2, w, 0.5) + 1, backend="aot_eager")
        np.testing.assert_allclose(compiled(x.numpy(), w.numpy()), layer(x * 2, w, 0.5) + 1)

    @pytest.mark.slow
    def test_errors_keep_their_words(self):
        x, w = leaves((3, 4), (2, 5))
        with pytest.raises(Exception, match="dimension 1 of W must be K = 4"):
            torch.compile(ops.layer, backend="aot_eager")(x, w, 0.5)


@pytest.mark.slow
@pytest.mark.long
def test_inductor_and_its_disk_cache_in_a_second_process(tmp_path):
    script = """
        import warnings, torch
        warnings.simplefilter("error", UserWarning)
        a, b = torch.ones(3, 4, requires_grad=True), torch.ones(4, 2)
        torch.compile(matmul, fullgraph=True)(a, b).sum().backward()
        print(a.grad.unique().tolist(), torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
    """
    assert [run_script(script, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["[2.0] 0", "[2.0] 1"]


def test_a_copied_model_still_trains():
    model = torch.nn.Module()
    model.kernel, model.weight = ops.layer, torch.nn.Parameter(leaves((2, 4))[0])
    twin, (x,) = copy.deepcopy(model), leaves((3, 4))
    assert twin.kernel._key != model.kernel._key
    assert_same_gradients(twin.kernel, layer, x.detach(), twin.weight, 0.5)
