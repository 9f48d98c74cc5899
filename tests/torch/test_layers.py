"""The operators that networks are made of, forwards and backwards, in both layouts and at sizes that change."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from polyevo.torch._lowering import lower
from tests.torch.graphs import by_reference, graph_of, symbolic_graph_of, with_gradients
from tests.torch.models import check_training, compiled, kernel_calls

pytestmark = pytest.mark.filterwarnings("error:polyevo")
r = torch.randn
CLOSE = {"rtol": 1e-4, "atol": 1e-4, "equal_nan": True}

# Each takes images of four channels, and then weights of these shapes.
LAYERS = {
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, (1, 2)), (3, 4, 3, 2), (3,)),
    "groups": (lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 2), (6, 2, 3, 3)),
    "depthwise": (lambda x, w: F.conv2d(x, w, None, 2, 2, 1, 4), (4, 1, 5, 5)),
    "strided points": (lambda x, w: F.conv2d(x, w, None, 2), (3, 4, 1, 1)),
    "patches": (lambda x, w: F.conv2d(x, w, None, 2), (3, 4, 2, 2)),
    "transposed": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, (1, 0), 2), (4, 3, 4, 3), (6,)),
    "transposed patches": (lambda x, w: F.conv_transpose2d(x, w, None, 2), (4, 3, 2, 2)),
    "signal": (lambda x, w: F.conv1d(x[:, :, 0], w, padding="same"), (2, 4, 3)),
    "volume": (lambda x, w: F.conv3d(x[:, None], w, None, 1, 1), (2, 1, 2, 3, 2)),
    "maxima": (lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),),
    "dilated maxima": (lambda x: F.max_pool2d(x, 2, (2, 1), 0, 2, ceil_mode=False, return_indices=True),),
    "means": (lambda x: (F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.avg_pool2d(x, 2, divisor_override=3)),),
    "adaptive": (lambda x: (F.adaptive_avg_pool2d(x, (3, 4)), *F.adaptive_max_pool2d(x, (4, 3), True)),),
    "batch norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), (4,), (4,)),
}


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def with_ties_and_infinities(x):
    x = x.round()
    x[0, 0, 1, 1], x[0, 1, :3, :3], x[1, 2, 2, 2:4] = math.inf, -math.inf, math.nan
    return x


@pytest.mark.parametrize("name", LAYERS)
def test_the_text_gives_eager_modes_values_at_ties_and_infinities(name):
    function, *shapes = LAYERS[name]
    function = with_gradients(function)
    inputs = [each.double() for each in (channels_last(with_ties_and_infinities(r(2, 4, 6, 8))), *map(r, shapes))]
    lowered = lower(graph_of(function, *inputs))
    torch.testing.assert_close(by_reference(lowered, *inputs), function(*inputs), **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in LAYERS if name != "adaptive"])
def test_one_binary_serves_images_of_other_sizes(name):
    layout = channels_last if len(name) % 2 else torch.Tensor.contiguous
    function, *shapes = LAYERS[name]
    function = with_gradients(function)

    def make(batch, height, width):
        return layout(r(batch, 4, height, width)), *map(r, shapes)

    lowered = lower(symbolic_graph_of(function, make, (3, 11, 13)))
    lowered.build()
    for sizes in (2, 10, 17), (5, 13, 14):
        tensors = make(*sizes)
        torch.testing.assert_close(lowered(*sizes, *tensors), tree_leaves(function(*tensors)), **CLOSE)


@pytest.mark.parametrize(
    ("function", "shape", "variant"),
    [
        (lambda x, w: F.conv2d(x, w, padding=1), (32, 32, 3, 3), "padded"),
        (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), (32, 32, 4, 4), "residues"),
    ],
)
def test_the_optimizer_knows_the_form_of_a_convolution(function, shape, variant):
    inputs = r(1, 32, 28, 28), r(shape)
    lowered = lower(graph_of(function, *inputs))
    assert variant in lowered.kernel.space(*lowered.arguments(*inputs)).genes["variant"]


@pytest.mark.slow
def test_a_convolution_takes_its_epilogue_and_waits_for_a_timing():
    layers = torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.MaxPool2d(2)
    model, x = torch.nn.Sequential(*layers), r(2, 3, 8, 8)
    assert any("convolution_backward" in each for each in check_training(model, [x], "aggressive"))
    model.eval()
    for policy, kernels in [
        ("aggressive", ["convolution _native_batch_norm_legit_no_training relu", "max_pool2d_with_indices"]),
        (None, ["_native_batch_norm_legit_no_training relu max_pool2d_with_indices"]),
    ]:
        with kernel_calls() as calls, torch.no_grad():
            torch.testing.assert_close(compiled(model, policy)(x), model(x), check_stride=True, **CLOSE)
        assert list(calls) == kernels
