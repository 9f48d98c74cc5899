"""PyTorch's tensors. Calls are repeated, since the second takes the warm path."""

import shutil
import warnings

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import polyevo
from tests.api.programs import ADD, floats, run_script

add = polyevo.define(ADD).add
A, B = torch.tensor(floats(5, 7, seed=1)), torch.tensor(floats(5, 7, seed=2))


def unaligned(tensor):
    return torch.frombuffer(bytearray(b"?" + tensor.numpy().tobytes()), dtype=tensor.dtype, offset=1).view(5, 7)


VIEWS = {
    "plain": torch.clone,
    "transposed": lambda tensor: tensor.T.contiguous().T,
    "sliced": lambda tensor: tensor.repeat_interleave(2, 1)[:, ::2],
    "offset": lambda tensor: torch.cat([tensor * 0, tensor])[5:],
    "expanded": lambda tensor: tensor[2].expand(5, 7),
    "unaligned": unaligned,
    "lazily negated": torch._neg_view,
    "imaginary part of a conjugate": lambda tensor: torch.complex(tensor, tensor).conj().imag,
    "frozen parameter": lambda tensor: torch.nn.Parameter(tensor, requires_grad=False),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_view_is_an_input(view):
    add(A, B)
    for a in map(VIEWS[view], (A, B)):
        result = add(a, B)
        assert type(result) is torch.Tensor
        assert result.is_contiguous()
        assert torch.equal(result, a + 2 * B)


def test_results_are_new_tensors_whatever_the_defaults():
    with torch.device("meta"):
        first, second, third = (add(a, B) for a in (A, B, A))
    assert torch.equal(first, third)
    assert torch.equal(second, 3 * B)
    with torch.inference_mode():
        kernel = polyevo.define(ADD).add
        out = kernel(A, B)
        assert kernel(B, B, out=out) is kernel(B, B, out=out)
    assert not kernel(A, B).is_inference()


def test_families_mix_and_torch_gives_the_result():
    for _ in range(2):
        assert torch.equal(add(A.numpy(), B), A + 2 * B)
        assert add(A[:0], B[:0]).shape == (0, 7)
        out = torch.zeros(7, 5).T
        assert add(A.numpy(), B.numpy(), out=out) is out
        assert torch.equal(out, A + 2 * B)
    np.testing.assert_array_equal(add.reference(A, B), (A + 2 * B).double().numpy(), strict=True)


def test_a_tensor_stays_resizable():
    a = A.clone()
    result = polyevo.define(ADD).add(a, B)
    assert a.resize_(100).shape == result.resize_(100).shape == (100,)


def test_bfloat16_and_0d_tensors():
    kernel = polyevo.define("def f(float a, bfloat16(N) X) -> (bfloat16(N) Y, S) { Y(i) = -X(i)  S +=! a * X(i) }").f
    x = A.flatten().bfloat16()
    for a in (2.0, torch.tensor(3.0), torch.tensor(4.0)):
        y, total = kernel(a, x)
        assert (y.dtype, total.dtype, total.shape) == (torch.bfloat16, torch.float32, ())
        assert torch.equal(y, -x)
        assert total == a * A.sum()


def test_a_gradient_is_never_lost_silently():
    weight = torch.nn.Parameter(A.clone())
    with torch.no_grad():
        assert not add(weight, B).requires_grad
    result = add(weight, B)
    assert torch.equal(result, A + 2 * B)
    (result.sum() + weight.sum()).backward()
    assert torch.equal(weight.grad, torch.full((5, 7), 2.0))
    with pytest.raises(polyevo.ArgumentError, match="an input requires a gradient"):
        add(weight, B, out=torch.empty(5, 7))
    with pytest.raises(polyevo.ArgumentError, match="`out` for `C` of add requires a gradient"):
        add(A, B, out=weight)
    with forward_ad.dual_level(), pytest.raises(polyevo.ArgumentError, match="forward-mode"):
        add(A, B, out=forward_ad.make_dual(A.clone(), B))


def test_autograd_learns_that_an_out_has_changed():
    for _ in range(2):
        saved = A.clone()
        loss = (torch.nn.Parameter(A.clone()) * saved).sum()
        add(A, B, out=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def freed(tensor):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: add(A, B.double()), "`B` of add must have the type float32, but has float64"),
        (lambda: add(A, B.cfloat()), "`B` of add has the type torch.complex64"),
        (lambda: add(A, B.to("meta")), "`A` of add is on cpu, but the call's other arrays are on meta"),
        (lambda: add(A, B.to_sparse()), "`B` of add must be a dense tensor"),
        (lambda: add(A, freed(B)), "`B` of add has no memory"),
        (lambda: torch.jit.trace(lambda a: add(a, B), A), "`A` of add is being traced"),
        (lambda: make_fx(lambda a: add(a, B, out=a.clone()))(A), "add is being traced"),
        (lambda: make_fx(lambda a: add(a, B.numpy()), pre_dispatch=True)(A), "add is being traced"),
        (lambda: add(A, B, out=torch._neg_view(A.clone())), "`out` for `C` of add must be writable"),
        (lambda: add(A, B, out=torch.zeros(7).expand(5, 7)), "share memory"),
    ],
)
def test_tensors_that_cannot_be_read_are_refused_even_on_a_warm_kernel(call, message):
    add(A, B)
    add(A, B, out=A.clone())
    with warnings.catch_warnings(action="ignore"), pytest.raises(polyevo.ArgumentError, match=message):
        call()


BESIDE_TORCH = """
    a = np.random.default_rng(0).integers(-9, 10, (256, 256)).astype(np.float32)
    expected = a @ a
    if sys.argv[-1] == "polyevo first":
        assert (matmul(a, a) == expected).all()
    import torch

    torch.set_num_threads(2)
    t = torch.tensor(a)
    for _ in range(3):
        assert torch.ones(10**6).sum() == 10**6
        assert (matmul(t, t).numpy() == expected).all()

    class Products(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return matmul(t * index, t)[0], matmul(t[:128], t)[0]  # warm, and cold

    loader = torch.utils.data.DataLoader(Products(), num_workers=2, multiprocessing_context="fork", timeout=100)
    for index, (warm, cold) in enumerate(loader):
        assert (warm.numpy() == index * expected[0]).all() and (cold.numpy() == expected[0]).all()
    print(index)
"""


@pytest.mark.slow
@pytest.mark.parametrize("order", ["polyevo first", "torch first"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_openmp_beside_torch_and_in_its_forked_workers(compiler, order):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    assert run_script(f"    sys.argv.append({order!r})" + BESIDE_TORCH, CC=compiler, POLYEVO_THREADS="2") == "3"


def test_a_dispatch_mode_that_only_watches_is_no_obstacle():
    with FlopCounterMode(display=False):
        assert all(torch.equal(add(A, B), A + 2 * B) for _ in range(2))
