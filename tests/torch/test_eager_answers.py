"""Where a formula that is right on paper gives another answer than PyTorch's kernels do."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves

from polyevo.torch import autogen
from polyevo.torch._lowering import Unsupported, lower
from tests.torch.graphs import by_reference, check_lowered, graph_of, with_gradients
from tests.torch.models import compiled

pytestmark = pytest.mark.filterwarnings("error:.*runs eagerly", "error:polyevo", "ignore:.*degrees of freedom")

NARROW = [torch.bfloat16, torch.float16]
MASK = torch.tensor([True, False, True])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["autogen", "backend"])
def wrap(request):
    torch.compiler.reset()
    return autogen if request.param == "autogen" else lambda function: compiled(function, "aggressive")


def check_exact(function, *inputs):
    lowered, expected = lower(graph_of(function, *inputs)), tree_leaves(function(*inputs))
    actual = [each.to(like.dtype) for each, like in zip(by_reference(lowered, *inputs), expected, strict=True)]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text: lowered.source + text)


REFUSED = {
    "clamp": lambda x, mask, big: x.clamp(0, big),
    "clamp_max": lambda x, mask, big: x.clamp_max(big),
    "hardtanh": lambda x, mask, big: F.hardtanh(x, 0, big),
    "alpha": lambda x, mask, big: x.add(x, alpha=big),
    "masked_fill": lambda x, mask, big: x.masked_fill(mask, big),
    "full_like": lambda x, mask, big: torch.full_like(x, big),
    "pad": lambda x, mask, big: F.pad(x, (1, 0), value=big),
    "scatter": lambda x, mask, big: x.scatter(0, mask[:1].long(), big),
}


@pytest.mark.parametrize(("dtype", "big"), [(torch.uint8, 256), pytest.param(torch.half, 1e9, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", REFUSED)
def test_a_number_that_pytorch_refuses(wrap, name, dtype, big):
    with pytest.raises(RuntimeError, match="overflow"):
        wrap(lambda x, mask: REFUSED[name](x, mask, big))(torch.tensor([0, 100, 255], dtype=dtype), MASK)


def test_a_divisor_that_wraps_to_zero(wrap):
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        wrap(lambda x: x % 256)(torch.tensor([0, 100, 255], dtype=torch.uint8))


def test_numbers_that_pytorch_wraps_or_rounds():
    def function(byte, x, mask):
        return [
            *(byte + 300, byte * -1, byte == -1, byte < 256, byte.clamp(-1, 5), byte.masked_fill(mask, -1)),
            *(byte // -3, byte / 256, F.threshold(byte.long(), 100.5, 1.5), byte.long() + 2**63),
            *(x * 3.4028235e38, x * 1e39, x.half() + 1e9, x.half() < 1e9, x.half() / 1e9, x.half() + 1e-9),
        ]

    check_exact(function, torch.tensor([0, 100, 255], dtype=torch.uint8), torch.tensor([0, 1, -0.5]), MASK)


def test_a_wider_tensor_of_rank_0_counts_as_a_number():
    def function(byte, x, big, tenth):
        return byte.maximum(big), byte + big, byte == big, byte.clamp(-big, big), x.maximum(tenth) == 0.1, x == tenth

    byte, x = torch.tensor([0, 44, 255], dtype=torch.uint8), torch.tensor([0, 0.1, 1]).bfloat16()
    check_exact(function, byte, x, torch.tensor(300), torch.tensor(0.1))


def test_a_float_outside_an_integer_type():
    x = torch.tensor([-1.5, 200.5, 300, -200, 70000, 3e9, -3e9, 1e19, math.inf, -math.inf, math.nan])
    dtypes = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
    check_lowered(lambda x, wide: [each.to(dtype) for each in (x, wide) for dtype in dtypes], x, x.double())


def _around(number, dtype):
    steps = 1 + torch.arange(-3, 5) * torch.finfo(dtype).eps / 2
    return torch.cat([steps * number, steps * -number, torch.randn(240) * 2]).to(dtype)


def _with_numbers(x, y, single, count):
    s = 0.3
    return [
        *(x + s, s - x, x * s, x / s, s / x, x % s, x.add(y, alpha=s), x**3, x**-2, x.addcmul(y, y, value=s)),
        *(x * single, single * x, x + single, x > single, x + count, x == count),
        *(
            x.clamp(max=s) == s,
            x.masked_fill(y > 0, s) == s,
            torch.where(y > 0, x, s) > s,
            F.pad(x, (1, 0), value=s) == s,
        ),
        *((x * 3 + y).floor(), x * y > x + y, (x * 100).long(), (x + 1000) - 1000, (x * 300).square(), (x + y).float()),
    ]


@pytest.mark.parametrize("dtype", NARROW)
def test_16_bit_arithmetic_has_pytorchs_bits(dtype):
    inputs = _around(0.3, dtype), torch.randn(256).to(dtype), torch.tensor(0.3), torch.randint(-3000, 3000, (256,))
    check_lowered(_with_numbers, *inputs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("bound", [0.1, 0.3])
def test_16_bit_elements_lie_on_pytorchs_side_of_a_bound(dtype, bound):
    for function in (
        lambda x: F.threshold(x, bound, 2.0),
        lambda x: F.hardtanh(x, -bound, bound),
        lambda x: x.clamp(-bound, bound),
        lambda x: F.softplus(x, 1, bound) == x,
        lambda x: F.hardshrink(x, bound),
        lambda x: F.softshrink(x, bound),
    ):
        check_exact(with_gradients(function), _around(bound, dtype))


def test_16_bit_bounds_end_to_end(wrap):
    def function(x):
        return F.softshrink(x, 0.1), F.hardshrink(x, 0.1), F.threshold(x, 0.1, 2.0), F.hardtanh(x, -0.1, 0.1)

    x = _around(0.1, torch.bfloat16)
    torch.testing.assert_close(with_gradients(wrap(function))(x), with_gradients(function)(x), rtol=0, atol=0)


def test_16_bit_steps_stay_with_pytorch():
    with pytest.raises(Unsupported, match="linspace"):
        lower(graph_of(lambda x: torch.linspace(0, 0.7, 64, dtype=x.dtype) + x, torch.randn(64).bfloat16()))


def test_a_scatter_rounds_its_factor_to_16_bits():
    check_exact(lambda x, at: (x * 0).index_add(0, at, x, alpha=0.1), torch.randn(64).bfloat16(), torch.arange(64))


def test_a_16_bit_total_is_rounded_before_it_is_read():
    def function(x, index):
        return x.sum(1) == 256, (x @ x.T).float(), x.mean(1).float(), x[0].index_add(0, index, x[1, :1]).float()

    check_exact(function, torch.tensor([[256, 0.5, 0.25], [1, 2, 3]], dtype=torch.bfloat16), torch.tensor([0]))


def test_cuda_tensors_meet_numbers_as_in_pytorchs_cuda_kernels():
    with FakeTensorMode():
        x = torch.empty(4, dtype=torch.bfloat16, device="cuda")
    source = lower(graph_of(lambda x: (x + 0.1, x / 5), x)).source
    assert "+ 0.1\n" in source
    assert "* 0.2\n" in source


def test_alpha_is_fused_as_in_pytorch():
    x = torch.randn(64)
    check_lowered(lambda x, y: (y.sub(x, alpha=0.1), y.add(x, alpha=-0.1)), x, x * 0.1, rtol=0, atol=0)


def _statistics(x):
    return [
        *(F.layer_norm(x, x.shape[-1:]), F.group_norm(x, 2), F.instance_norm(x)),
        *(
            F.batch_norm(x, None, None, training=True),
            x.var(2),
            x.std((0, 2)),
            *torch.var_mean(x),
            *torch.std_mean(x, 2),
        ),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)])
def test_statistics_of_constant_and_offset_data(dtype):
    x = torch.empty(2, 4, 768, dtype=dtype)
    lowered = lower(graph_of(_statistics, x))
    for value in (12345.678, 0.1, -7e-30, 1e12, 1e30):
        *zeros, mean, deviations, means = lowered(x.fill_(value))
        assert not any(each.any() for each in (*zeros, deviations)), value
        assert mean == x[0, 0, 0]
        assert (means == mean).all()
    for x in (torch.randn(2, 4, 768) + 1000, torch.randn(2, 4, 768).index_fill(2, torch.tensor(0), 1e6)):
        actual = [each.double() for each in lowered(x.to(dtype))]
        torch.testing.assert_close(actual, _statistics(x.double()), rtol=2e-5, atol=4e-5 if x.min() > 0 else 1e-7)


def test_deviations_of_huge_and_tiny_data():
    x = torch.randn(4, 100) * torch.tensor([1e30, 1e19, 1e-22, 1e-30])[:, None]
    check_lowered(with_gradients(lambda x: x.std(1)), x, rtol=1e-3, atol=0)
    check_lowered(lambda x: (x.var(1), x.var(1, correction=100)), x[:2] / 10, rtol=1e-6, atol=0)


def test_the_gradient_of_group_norm_on_offset_data():
    function = with_gradients(lambda x, w: F.group_norm(x, 2, w, w))
    x, w = torch.randn(2, 4, 50) + 1000, torch.randn(4)
    actual = [each.double() for each in lower(graph_of(function, x, w))(x, w)]
    torch.testing.assert_close(actual, function(x.double(), w.double()), rtol=1e-3, atol=3e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [2, 32])
def test_an_operand_that_a_zero_switches_off(dtype, size):
    def function(x, nan):
        return [
            *(x.addmm(nan, x, alpha=0), x[0].addmm(x, nan, alpha=0, beta=2), nan.addmm(nan, x, alpha=0, beta=0)),
            *(x.baddbmm(nan[None], x[None], alpha=0), nan.baddbmm(x[None], x[None], beta=0), nan.addmm(x, x, beta=0)),
            *(nan.addr(x[0], x[0], beta=0), x.addr(nan[0], x[0], alpha=0), x.add(nan, alpha=0), x.lerp(nan, 0)),
            *(x.addmm(nan, x, alpha=1e-50), nan.addmm(x, x, beta=1e-50), nan.addr(x[0], x[0], beta=1e-50)),
        ]

    check_exact(function, torch.ones(size, size, dtype=dtype), torch.full((size, size), math.nan, dtype=dtype))


def _of_two_layouts(a, b):
    return [
        *(a.copysign(b), a.copysign(b) * 2, a.xlogy(b), a.logaddexp(b[0]), a.logical_and(b[0]), a.heaviside(b[0])),
        *(F.binary_cross_entropy(a, b, reduction="none"), F.batch_norm(a, b[0, :, 0], b[1, :, 0]) + 1),
        *(F.interpolate(a, scale_factor=2), F.interpolate(a[None], (4, 5)), a.copysign(b).reshape(-1)),
    ]


def test_outputs_have_eager_strides(wrap):
    a, b = torch.rand(4, 3, 2).permute(2, 1, 0), torch.rand(2, 3, 4)
    torch.testing.assert_close(wrap(_of_two_layouts)(a, b), _of_two_layouts(a, b), check_stride=True)


def test_strides_hold_in_training_at_dynamic_sizes():
    def function(a, b):
        return F.interpolate(a, scale_factor=2), a.xlogy(b), F.batch_norm(a, None, None, training=True), F.logsigmoid(a)

    torch.compiler.reset()
    wrapped = with_gradients(compiled(function, "disabled", dynamic=True))
    for length in (4, 5):
        a, b = torch.rand(length, 3, 2).permute(2, 1, 0), torch.rand(2, 3, length)
        actual, expected = wrapped(a, b), with_gradients(function)(a, b)
        torch.testing.assert_close(actual[:4], expected[:4], check_stride=True)
        torch.testing.assert_close(actual[4:], expected[4:])


def test_constants_are_float32_beside_doubles():
    def function(x):
        tenth, steps = x.new_full((), 0.1, dtype=torch.float32), torch.arange(3, dtype=torch.float32)
        return x + tenth, x + (tenth * 3).sqrt(), x * (steps / 3), x + (steps * 0.1).double(), x > tenth, x + 0.1

    check_lowered(function, torch.tensor([0.1, 0.1 + 1e-9, 2.0], dtype=torch.float64), rtol=0, atol=0)


def test_the_softmax_of_large_products(wrap):
    def function(x):
        return (x * 1e10).softmax(-1), (x * 1e10).log_softmax(-1), (x * 1e10).logsumexp(-1)

    x = torch.tensor([[0.7, 0.1]]).repeat(3, 19)
    torch.testing.assert_close(wrap(function)(x), function(x))


def test_each_operator_rounds_by_itself(wrap):
    def function(x, y, product):
        return x * y - product, product - x * y, x * y + x * -y, (x * y - product).abs().sum(), x * 0.1 + y

    x, y = torch.randn(2, 67)
    torch.testing.assert_close(wrap(function)(x, y, x * y), function(x, y, x * y), rtol=0, atol=0)


def test_long_sums(wrap):
    def function(x):
        return x.mean(0), x.sum(), x.square().sum(0), x.norm()

    x = torch.full((10**6, 3), 0.1)
    torch.testing.assert_close(wrap(function)(x), [each.float() for each in function(x.double())], rtol=2e-6, atol=0)


def test_the_same_answers_end_to_end(wrap):
    def function(narrow, constant, c, nan):
        return narrow.clamp(max=0.1) == 0.1, F.layer_norm(constant, (768,)), c.addmm(nan, c, alpha=0)

    inputs = torch.tensor([1.7, 0.1]).bfloat16(), torch.full((768,), 12345.678), torch.ones(2, 2), torch.zeros(2, 2) / 0
    torch.testing.assert_close(wrap(function)(*inputs), function(*inputs), rtol=0, atol=0, equal_nan=True)
