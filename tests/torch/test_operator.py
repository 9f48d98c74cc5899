"""A kernel under PyTorch's transforms, modes and tools, against eager PyTorch in float64."""

import copy
import doctest
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import func
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad, functional, gradcheck
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import polyevo
from polyevo.runtime.call import custom_operator  # noqa: F401 (registers the operator)
from tests.api.programs import run, run_script

slow = pytest.mark.slow
TEXT = """
def layer(double(K) X, double(N, K) W, double slope) -> (Y) {
    Z(n) +=! X(k) * W(n, k)
    Y(n) = tanh(slope * Z(n))
}
def top(double(N) X) -> (Value, Place, Mean) {
    Value max=! X(i)
    Place argmax=! X(i)
    Mean +=! X(i) / N
}
def pick(double(N) X, int place) -> (Y) { Y = X(place) * X(place) }
def head(double(N) X, int length) -> (Y) { Y(i) = X(i) where i in 0:length }
def decay(double(T) X, double a) -> (Y) { Y(t) = X(t) + (t > 0 ? a * sin(Y(t - 1)) : 0) }
def steps(double(N) X, int count) -> (U) {
    U(i) = X(i)
    for t in 0:count {
        V(i) = sin(U(i)) + (i > 0 ? U(i - 1) : 0)
        U(i) = V(i)
    }
}
def segments(double(N) X, int64(R) Start) -> (Y) { Y(r) +=! X(j) * X(j) where j in Start(r):Start(r + 1) }
def normalize<T>(T(..., C) X) -> (Y) {
    Total(...) +=! X(..., c) * X(..., c)
    Y(..., c) = X(..., c) / sqrt(Total(...))
}
def gammas(double(N) X) -> (Y) { Y(i) = lgamma(X(i) * X(i)) + tgamma(X(i)) }
def matmul(float(M, K) A, float(K, N) B) -> (C) { C(m, n) +=! A(m, k) * B(k, n) }
def linear(double(T, K) X, frozen double(N, K) W) -> (Y) {
    Norm(n) +=! W(n, k) * W(n, k)
    Z(t, n) +=! X(t, k) * W(n, k)
    Y(t, n) = Z(t, n) * rsqrt(Norm(n))
}
def scale<T>(T(N) X, float(N) Scale, int(N) Sign) -> (Y, S) { Y(i) = X(i) * Sign(i)  S(i) = Scale(i) }

def quantize(double(N) X, double(N) Step, double bias) -> (Y, Error) {
    Y(i) = round(X(i) / Step(i) + bias) * Step(i)
    Error +=! X(i) - Y(i)
}
def through(double(N) X, double(N) Step, double bias, double(N) dY, double dError) -> (dX, dStep) {
    dX(i) = dY(i) * cos(X(i)) + dError
    dStep(i) = dY(i) * round(X(i) / Step(i) + bias)
}
def floored<T>(T(...) X) -> (Y) { Y(...) = floor(X(...)) }
def doubled<T>(T(...) X, T(...) dY) -> (dX) { dX(...) = 2 * dY(...) }
def wider(double(N) X, double(N) dY) -> (dX) { dX(i) = dY(i / 2) }
"""
ops = polyevo.define(TEXT)
quantize = ops.quantize.with_gradient(ops.through, inputs=["X", "Step"])
START = torch.tensor([0, 1, 1, 4])


def randoms(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=dtype, generator=generator) for shape in shapes]


def layer(x, w, slope):
    return torch.tanh(slope * (w @ x))


def decay(x, a):
    ys = [x[0]]
    for each in x[1:]:
        ys.append(each + a * ys[-1].sin())
    return torch.stack(ys)


def steps(x, count):
    for _ in range(count):
        x = x.sin() + torch.cat([x[:1] * 0, x[:-1]])
    return x


def quantized(x, step, bias):
    """With the values of `quantize`, and the first derivatives of `through`."""
    y, wave = (x / step + bias).round().detach() * step, x.sin()
    return y + wave - wave.detach(), (x - y.detach()).sum()


def both(transform, kernel, peer, *arguments):
    assert_close(transform(kernel)(*arguments), transform(peer)(*arguments))


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that take the full checks on plain tensors, as each first call at a shape does."""
    from polyevo.runtime.call import dispatch

    names, read = [], dispatch.read_inputs
    monkeypatch.setattr(dispatch, "read_inputs", lambda p, values: names.append(p.name) or read(p, values))
    return names


class TestVmap:
    @pytest.mark.parametrize(
        ("in_dims", "shapes"),
        [
            ((0, None, None), [(5, 4), (3, 4), ()]),
            ((1, 2, 0), [(4, 5), (3, 4, 5), (5,)]),
            pytest.param((None, None, 0), [(4,), (3, 4), (5,)], marks=slow),
            pytest.param((0, None, None), [(0, 4), (3, 4), ()], marks=slow),
        ],
    )
    def test_any_dimensions_are_one_kernel(self, in_dims, shapes, launches):
        kernel = polyevo.define(TEXT).layer
        both(lambda f: torch.vmap(f, in_dims, out_dims=1), kernel, layer, *randoms(*shapes))
        assert launches == ["layer_vmap"]

    def test_nested_with_numbers_and_arrays(self):
        x, w = randoms((2, 5, 4), (5, 3, 4))
        both(lambda f: torch.vmap(torch.vmap(f, (0, 0, None)), (0, None, None)), ops.layer, layer, x, w, 0.5)
        found = torch.vmap(lambda x: ops.layer(x, w[0].numpy(), slope=0.5))(x[0])
        assert_close(found, torch.tanh(0.5 * x[0] @ w[0].T))

    def test_gradients_of_a_batch_and_of_each_sample(self):
        x, w = randoms((5, 4), (3, 4))

        def loss(f):
            return lambda w, x: f(x, w, 0.5).square().sum()

        both(lambda f: torch.vmap(func.grad(loss(f)), (None, 0)), ops.layer, layer, w, x)
        losses = (torch.vmap(loss(f), (None, 0))(w.requires_grad_(), x).sum() for f in (ops.layer, layer))
        assert_close(*(torch.autograd.grad(each, w) for each in losses))

    def test_a_constant_takes_a_call_for_each_value(self):
        (x,), places = randoms((3, 4)), torch.tensor([2, 0, 2], dtype=torch.int32)
        assert_close(torch.vmap(ops.pick)(x, places), x[[0, 1, 2], places] ** 2)
        with pytest.raises(polyevo.ArgumentError, match="the constant `length` of head"):
            torch.vmap(ops.head)(x, places)

    @slow
    def test_offsets_that_differ_between_samples(self):
        (x,), starts = randoms((4,)), torch.tensor([[0, 1, 4], [0, 3, 3]])
        expected = torch.stack([torch.stack([(x[a:b] ** 2).sum() for a, b in (row[:2], row[1:])]) for row in starts])
        assert_close(torch.vmap(ops.segments, (None, 0))(x, starts), expected)
        with pytest.raises(polyevo.BoundsError, match="`X`"):
            torch.vmap(ops.segments, (None, 0))(x, starts + 1)

    def test_out_is_refused(self):
        x, w, out = randoms((5, 4), (3, 4), (3,))
        with pytest.raises(polyevo.ArgumentError, match="`out` cannot be given to layer under a transform"):
            torch.vmap(lambda x: ops.layer(x, w, 0.5, out=out))(x)

    @slow
    @pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
    def test_what_was_compiled_for_ranges_builds_its_batches_once(self, target):
        kernel, (w,) = polyevo.define(TEXT).layer, randoms((9, 4))
        compiled = kernel.compile(sizes={"K": 4, "N": (2, 9)}, target=target)
        for count in (3, 5, 9):
            both(lambda f: torch.vmap(f, (0, None, None)), compiled, layer, *randoms((5, 4)), w[:count], 0.5)
        (built,) = kernel._batched_for((0,))._compiled.values()
        assert built._target.name == target


(W,) = randoms((3, 4))
FUNCTIONS = {
    "a layer": (lambda x: ops.layer(x, W, x[0]), lambda x: layer(x, W, x[0])),
    "a recurrence": (lambda x: ops.decay(x, 0.5), lambda x: decay(x, 0.5)),
    "a block": (lambda x: ops.steps(x, 3), lambda x: steps(x, 3)),
    "a ragged range": (lambda x: ops.segments(x, START), lambda x: torch.stack([x[0] ** 2, x[0] * 0, x[1:] @ x[1:]])),
    "several outputs": (lambda x: ops.top(x * x)[::2], lambda x: ((x * x).amax(), (x * x).mean())),
    "a generic def": (ops.normalize, lambda x: x / x.norm()),
    "einsum": (lambda x: polyevo.einsum("i,j->ij", x, x), lambda x: x[:, None] * x),
    "gammas": (lambda x: ops.gammas(x * x), lambda x: (x**4).lgamma() + (x * x).lgamma().exp()),
}
TRANSFORMS = {
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "hessian": func.hessian,
    "jacfwd twice": lambda f: func.jacfwd(func.jacfwd(f)),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(f)),
    "jvp of vmap": lambda f: lambda x: func.jvp(torch.vmap(f), (torch.stack([x, 2 * x]),), (torch.stack([x * x, x]),)),
    "linearize": lambda f: lambda x: func.linearize(f, x)[1](x * x),
    "functionalize": func.functionalize,
    "a vectorized jacobian": lambda f: lambda x: functional.jacobian(f, x, vectorize=True),
    "the same forwards": lambda f: lambda x: functional.jacobian(f, x, vectorize=True, strategy="forward-mode"),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (name != "hessian")) for name in TRANSFORMS])
def test_transforms_compose(name):
    both(TRANSFORMS[name], *FUNCTIONS["a layer"], *randoms((4,)))


@slow
@pytest.mark.parametrize("name", list(FUNCTIONS)[1:])
def test_each_kind_of_kernel_has_a_hessian(name):
    both(func.hessian, *FUNCTIONS[name], *randoms((4,)))


def test_dual_tensors_on_a_warm_kernel():
    x, w, tangent = randoms((4,), (3, 4), (3, 4))
    for _ in range(20):
        plain = ops.layer(x, w, 0.5)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(w, tangent)
        assert_close(*(tuple(forward_ad.unpack_dual(f(x, dual, 0.5))) for f in (ops.layer, layer)))
        assert torch.equal(ops.layer(x, w, 0.5), plain)
        with pytest.raises(polyevo.ArgumentError, match="carries a tangent"):
            ops.layer(x, dual, 0.5, out=plain)


@slow
def test_pytorchs_own_checks_of_both_modes():
    inputs = [each.requires_grad_() for each in randoms((4,), (3, 4), ())]
    assert gradcheck(ops.layer, inputs, check_forward_ad=True, check_batched_grad=True, check_batched_forward_grad=True)


def test_what_a_transform_does_not_touch_and_what_outlives_it():
    x, w = randoms((4,), (3, 4))
    ops.layer(x, w, 0.5)
    both(lambda f: func.grad(lambda a: (a * f(x, w, 0.5)).sum()), ops.layer, layer, x[:3])
    with torch.no_grad():
        both(lambda f: lambda w: func.vjp(lambda w: f(x, w, 0.5), w)[1](x[:3]), ops.layer, layer, w)
    assert not ops.layer(torch._efficientzerotensor(4, dtype=torch.float64), w, 0.5).any()


class TestWithoutData:
    @pytest.mark.parametrize("kind", ["meta", "fake", "fake, outside its mode"])
    def test_shapes_and_gradients_need_no_compiler(self, kind, compiler_runs):
        own, mode = polyevo.define(TEXT), FakeTensorMode()
        x, w = (each.to("meta") if kind == "meta" else mode.from_tensor(each) for each in randoms((4,), (3, 4)))
        with mode if kind == "fake" else torch.enable_grad():
            y = own.layer(x, w.requires_grad_(), np.float64(0.5))
            assert (y.shape, y.dtype, y.device, type(y)) == ((3,), x.dtype, x.device, type(x))
            assert torch.autograd.grad(y, w, y)[0].shape == (3, 4)
            assert [each.dtype for each in own.top(x)] == [torch.float64, torch.int64, torch.float64]
            assert own.head(x, 2).shape == (2,)
            assert torch.vmap(own.normalize)(w).shape == (3, 4)
            assert own.normalize(x, out=x) is x
        assert compiler_runs() == 0

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda x, w: ops.layer(x.float(), w, 0.5), "`X` of layer must have the type float64, but has float32"),
            (lambda x, w: ops.layer(x, w, x), "`slope` of layer must be a scalar"),
            (lambda x, w: ops.layer(x, w.T, 0.5), "dimension 1 of W must be K = 4"),
            (lambda x, w: ops.layer(x, W, 0.5), "`W` of layer is on cpu"),
            (lambda x, w: ops.head(x, 2.0), "`length` of head must be an integer"),
            (lambda x, w: ops.head(x, x[0].int()), "`length` of head is a constant"),
            (lambda x, w: ops.layer(x, W.numpy(), 0.5), "layer has meta or fake tensors"),
            (lambda x, w: ops.layer(x, w, 0.5, out=x), r"`out` for `Y` of layer .* with the shape \(3,\)"),
            (lambda x, w: ops.layer(x, w, 0.5, out=W[:, 0]), "`out` for `Y` of layer .* on meta"),
        ],
    )
    def test_faults_are_still_found(self, call, message):
        with pytest.raises(polyevo.ArgumentError, match=message):
            call(*(each.to("meta") for each in randoms((4,), (3, 4))))


class TestAutocast:
    def test_inputs_take_the_declared_type_and_gradients_their_own(self):
        a, b = randoms((3, 4), (4, 4), dtype=torch.float32)
        with torch.autocast("cpu"):
            low = (a @ b).detach().requires_grad_()
            for _ in range(2):
                result = ops.matmul(low, b)
            with pytest.raises(polyevo.ArgumentError, match="but has float64"):
                ops.matmul(a.double(), b)
        assert_close(result, low.float() @ b)
        assert_close(torch.autograd.grad(result.sum(), low)[0], b.sum(1).expand(3, 4).bfloat16())
        with pytest.raises(polyevo.ArgumentError, match="but has bfloat16"):
            ops.matmul(low.detach(), b)

    @pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=slow)])
    def test_a_generic_def_runs_in_its_type(self, is_compiled):
        def model(x, sign):
            return (
                *ops.scale(x, Scale=(x[:, None] @ x[None])[0], Sign=sign),
                polyevo.einsum("i,i->", x, x),
                ops.scale(x, x, sign)[1],
            )

        (x,), sign = randoms((4,), dtype=torch.float32), torch.ones(4, dtype=torch.int32)
        model = torch.compile(model, backend="aot_eager", fullgraph=True) if is_compiled else model
        with torch.autocast("cpu", dtype=torch.bfloat16):
            assert_close(
                model(x, sign),
                (x.bfloat16(), (x[:, None] @ x[None])[0].float(), torch.einsum("i,i->", x, x).bfloat16(), x),
            )
        assert model(x, sign)[0].dtype == torch.float32


class TestTools:
    def test_the_profiler_names_each_def_and_its_calls_stay_warm(self, launches):
        x, w = randoms((4,), (3, 4))
        ops.layer(x, w.requires_grad_(), 0.5).sum().backward()
        for _ in range(20):
            ops.top(x)
        launches.clear()
        with torch.profiler.profile() as profile:
            ops.layer(x, w, 0.5).backward(x[:3].clone())
            ops.top(x)
        names = [event.name for event in profile.events()]
        assert [names.count(name) for name in ("layer", "layer_gradient", "top")] == [1, 1, 1]
        assert "top" not in launches
        assert "polyevo::layerBackward" in names and not any("_Call" in name for name in names)

    @pytest.mark.parametrize("device", ["cpu", "meta"])
    def test_flops_are_counted_forwards_and_backwards(self, device):
        a, b = (each.to(device).requires_grad_() for each in randoms((3, 4), (4, 4), dtype=torch.float32))
        totals = []
        for matmul in (ops.matmul, torch.matmul):
            with FlopCounterMode(display=False) as counter:
                matmul(a, b).sum().backward()
            totals.append(counter.get_total_flops())
        assert totals == [3 * 2 * 3 * 4 * 4] * 2

    def test_flops_are_counted_with_out_with_arrays_and_in_forward_mode(self):
        a, b, out = randoms((3, 4), (4, 4), (3, 4), dtype=torch.float32)
        with FlopCounterMode(display=False) as counter:
            assert ops.matmul(a, b, out=out) is out
            assert_close(ops.matmul(a, b.numpy()), out)
            assert counter.get_total_flops() == 2 * 96
            assert_close(func.jvp(lambda a: ops.matmul(a, b), (a,), (a,)), (out, out))
        assert counter.get_total_flops() == 4 * 96

    @slow
    def test_a_counter_that_is_older_than_the_operator(self):
        script = """
            import torch
            from torch.utils.flop_counter import FlopCounterMode
            with FlopCounterMode(display=False) as counter:
                matmul(torch.ones(2, 3), torch.ones(3, 5))
            print(counter.get_total_flops())
        """
        assert run_script(script) == "60"

    @slow
    @pytest.mark.parametrize("name", ["top", "steps", "quantize", "layer"])
    def test_opcheck(self, name):
        x, w, step, number = randoms((4,), (3, 4), (4,), ())
        kernel, tensors, integers, kinds = {
            "layer": (ops.layer, [x.requires_grad_(), w.requires_grad_(), number], [], "ttf"),
            "top": (ops.top, [x], [], "t"),
            "steps": (ops.steps, [x], [2], "ti"),
            "quantize": (quantize, [x, step, number], [], "ttt"),
        }[name]
        torch.library.opcheck(torch.ops.polyevo.call, (kernel._key, kernel._key_source, tensors, integers, kinds))


def linear(x, w):
    return x @ (w / w.norm(dim=1, keepdim=True)).T


class TestFrozen:
    @slow
    @pytest.mark.parametrize("in_dims", [(None, 0), (0, None)])
    def test_transforms(self, in_dims):
        def gradients(f):
            return torch.vmap(func.grad(lambda x, w: f(x, w).square().sum(), (0, 1)), in_dims)

        x, w = (each if at == 0 else each[0] for each, at in zip(randoms((2, 5, 4), (2, 3, 4)), in_dims, strict=True))
        for _ in range(3):
            for transform in (lambda f: torch.vmap(f, in_dims),) * 2 + (gradients,):
                both(transform, ops.linear, linear, x, w)
            w.add_(1)

    def test_without_data(self):
        x, w = randoms((5, 4), (3, 4))
        for _ in range(3):
            ops.linear(x, w)
        with FakeTensorMode() as mode:
            for without_data in (
                mode.from_tensor,
                lambda each: torch.empty_like(mode.from_tensor(each), device="meta"),
            ):
                y = ops.linear(without_data(x), weights := without_data(w).requires_grad_())
                assert (y.shape, torch.autograd.grad(y, weights, y)[0].shape) == ((5, 3), (3, 4))

    def test_a_weight_that_is_trained_may_change_unseen(self):
        """Neither a fused optimizer nor `gradcheck` counts its writes."""
        x, w = randoms((5, 4), (3, 4))
        optimizer = torch.optim.Adam([w.requires_grad_()], 0.1, fused=True)
        for _ in range(3):
            ops.linear(x, w).sum().backward()
            optimizer.step()
            with torch.no_grad():
                assert_close(ops.linear(x, w), linear(x, w))
        assert gradcheck(ops.linear, (x, w))

    @slow
    def test_opcheck(self):
        tensors = [each.requires_grad_() for each in randoms((5, 4), (3, 4))]
        torch.library.opcheck(torch.ops.polyevo.call, (ops.linear._key, ops.linear._key_source, tensors, [], "tt"))


class Quantizer(torch.nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.kernel, self.step = kernel, torch.nn.Parameter(torch.tensor([0.25, 0.5, 1.0, 0.3], dtype=torch.float64))

    def forward(self, x):
        y, error = self.kernel(x, self.step, 0.1)
        return (y * y).sum() + error


def value_and_gradients(module, function=None):
    x = randoms((4,))[0].requires_grad_()
    value = (module if function is None else function)(x)
    return value, torch.autograd.grad(value, [x, module.step])


class TestOwnGradient:
    def test_it_takes_the_place_of_the_derived_one_in_a_new_kernel(self):
        assert_close(value_and_gradients(Quantizer(quantize)), value_and_gradients(Quantizer(quantized)))
        x, step = (each.requires_grad_() for each in randoms((4,), (4,)))
        assert_close(torch.autograd.grad(quantize(x, step, 0.1)[1], x)[0], torch.ones_like(x))
        assert quantize.gradient() is ops.through
        assert ops.quantize.gradient()._program.name == "quantize_gradient"

    def test_it_survives_pickles_copies_and_compile(self):
        expected = value_and_gradients(Quantizer(quantized))
        compiled = quantize.compile(sizes={"N": 4})
        for kernel in (copy.deepcopy(quantize), compiled, pickle.loads(pickle.dumps(compiled))):
            assert_close(value_and_gradients(Quantizer(kernel)), expected)

    @slow
    @pytest.mark.parametrize("in_dims", [(0, None), (None, 0)])
    def test_under_vmap_and_in_forward_mode(self, in_dims):
        def batched(f):
            inner = torch.vmap(lambda x, step: f(x, step, 0.1), in_dims)
            return torch.vmap(inner, in_dims[::-1])

        arguments = randoms((2, 4), (3, 4))
        for jacobian in (func.jacrev, func.jacfwd):
            both(lambda f, of=jacobian: of(batched(f), argnums=(0, 1)), quantize, quantized, *arguments)

    @slow
    @pytest.mark.parametrize("backend", ["eager", "aot_eager"])
    def test_under_torch_compile(self, backend):
        torch.compiler.reset()
        module = Quantizer(quantize)
        compiled = torch.compile(module, backend=backend, fullgraph=True)
        assert_close(value_and_gradients(module, compiled), value_and_gradients(Quantizer(quantized)))

    @slow
    def test_in_a_saved_program(self, tmp_path):
        (x,), module = randoms((4,)), Quantizer(quantize.compile(sizes={"N": 4}))
        torch.export.save(torch.export.export(module, (x,)), path := tmp_path / "model.pt2")
        script = f"""import polyevo, torch
x = torch.tensor({x.tolist()}, dtype=torch.float64, requires_grad=True)
torch.export.load({str(path)!r}).module()(x).backward()
print(*x.grad.tolist())
"""
        found = list(map(float, run([sys.executable, "-c", script]).stdout.split()))
        assert_close(found, value_and_gradients(Quantizer(quantized))[1][0].tolist())

    def test_the_manuals_example(self):
        manual = Path(__file__).parents[2] / "docs" / "python.md"
        failed, attempted = doctest.testfile(str(manual), module_relative=False, encoding="utf-8")
        assert attempted and not failed

    def test_generic_defs(self):
        kernel = pickle.loads(pickle.dumps(ops.floored.with_gradient(ops.doubled)))
        x = torch.full((2, 3), 1.5, requires_grad=True)
        assert_close(torch.autograd.grad(kernel(x).sum(), x)[0], torch.full((2, 3), 2.0))
        assert ops.gammas.with_gradient(ops.doubled).gradient()._program.outputs[0].dtype == "float64"

    @pytest.mark.parametrize(
        ("attempt", "message"),
        [
            (lambda x: ops.quantize.with_gradient(ops.through), "has 2 outputs, but needs 3.*`inputs=`"),
            (lambda x: ops.layer.with_gradient(ops.through), r"has 5 parameters, but needs 4.*\(X, W, slope, dY\)"),
            (lambda x: ops.gammas.with_gradient(ops.decay), "`a` of decay is float64 of rank 0, but stands for `dY`"),
            (lambda x: ops.gammas.with_gradient(torch.sin), "takes a kernel"),
            (lambda x: ops.gammas.with_gradient(ops.wider)(x).sum().backward(), r"`dX` of wider has the shape \(8,\)"),
            (lambda x: quantize(x, x, x[0])[1].backward(), "`bias` of quantize needs a gradient"),
            (lambda x: quantize.gradient(inputs=["X"]), "no form for other inputs"),
        ],
    )
    def test_what_does_not_fit_is_refused(self, attempt, message):
        with pytest.raises(polyevo.ArgumentError, match=message):
            attempt(randoms((4,))[0].requires_grad_())


@slow
class TestInGraphs:
    @pytest.mark.parametrize("name", ["jacrev", "jvp of vmap", "hessian"])
    def test_torch_compile_takes_the_transforms(self, name):
        torch.compiler.reset()
        (x,), transform = randoms((4,)), TRANSFORMS[name]
        compiled = torch.compile(transform(lambda x: ops.layer(x, W, 0.5)), backend="aot_eager", fullgraph=True)
        assert_close(compiled(x), transform(lambda x: layer(x, W, 0.5))(x))

    def test_an_exported_module_takes_transforms_tangents_and_autocast(self):
        class Model(torch.nn.Module):
            def forward(self, a):
                return ops.matmul(a @ a, a)

        (a,) = randoms((4, 4), dtype=torch.float32)
        module = torch.export.export(Model(), (a,)).module()
        for name in ("jacrev", "functionalize", "the same forwards"):
            both(TRANSFORMS[name], module, lambda a: a @ a @ a, a)
        with torch.autocast("cpu"):
            assert_close(module(a), Model()(a))
