"""PyTorch's own samples of each operator, with harder values and other layouts, against eager mode.

Programs run in the reference evaluator, since thousands are too many to compile. The fuzzer ties it to the kernels.
"""

import contextlib
import random

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

from polyevo.torch import autogen
from polyevo.torch._lowering import Unsupported, lower
from tests.torch.graphs import by_reference, graph_of, with_gradients, with_own_functions
from tests.torch.models import compiled

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

OTHER_TYPES = torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.int8, torch.bool
EXCUSED = {
    *[("sinc", name) for name in ("large", "constant", "special")],  # near its zeros it is all rounding error
    ("nn.functional.linear_cross_entropy", "constant"),  # and so is this gradient
    ("nn.functional.interpolate", "special"),  # beside an infinity, PyTorch's own decomposition gives NaN
    ("nn.functional.multi_head_attention_forward", "constant"),  # its gradient cancels to a rounding error
    ("linalg.multi_dot", "large"),  # its terms overflow
    ("mvlgamma", "tiny"),  # at the poles of its gradient
    # A weight that is not finite meets the zeros that pad a transposed convolution, or the gradient of a plain one.
    *[(f"nn.functional.conv{kind}{rank}d", "special") for kind in ("", "_transpose") for rank in (1, 2, 3)],
    *[("topk", name) for name in ("equal", "constant", "special")],  # PyTorch promises no order of equals
    *[(f"nn.functional.max_unpool{rank}d", "special") for rank in (1, 2, 3)],  # nor of writes to one place
    # PyTorch's own kernels may crash on a grid that is not finite.
    *[(name, "special") for name in ("nn.functional.grid_sample", "grid_sampler_2d", "grid_sampler_3d")],
}
_WINDOWS = "conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "max_unpool"
_FUNCTIONAL = (
    *(f"{kind}{rank}d" for kind in _WINDOWS for rank in (1, 2, 3)),
    *("scaled_dot_product_attention", "grid_sample"),
    *(f"interpolate.{mode}" for mode in ("nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear")),
    "interpolate.area",
)
PARTS_OF_MODELS = (
    *(f"nn.functional.{name}" for name in _FUNCTIONAL),
    *("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", "bucketize", "searchsorted", "topk"),
    *(f"bitwise_{name}" for name in ("and", "or", "xor", "not", "left_shift", "right_shift")),
    *("scatter", "scatter_add", "index_put", "index_copy", "index_fill", "put", "masked_scatter"),
    *(f"{name}_reduce.{op}" for name in ("scatter", "index") for op in ("prod", "mean", "amin", "amax")),
    "grid_sampler_2d",
)


@pytest.fixture(scope="module")
def samples():
    """Importing them takes seconds, which a run of the quick tests should not pay."""
    from tests.torch import operator_samples

    return operator_samples


def lowered_or_none(function, inputs):
    try:
        graph = graph_of(with_own_functions(function), *inputs)
    except Exception:  # tracing raises all kinds of errors for code that needs data, which then runs eagerly
        return None
    with contextlib.suppress(Unsupported):
        return lower(graph)
    return None


def layout(value):
    return [stride for stride, extent in zip(value.stride(), value.shape, strict=True) if extent > 1 and value.numel()]


def as_double(x, spacing):
    strides = [spacing * each for each in x.stride()]
    is_free = x.is_floating_point() and all(strides)
    return torch.empty_strided(x.shape, strides, dtype=torch.float64).copy_(x) if is_free else x


def check_values(lowered, function, inputs):
    """An element may be eager mode's, or the one that its scalar loops give in double precision.

    Those differ from its vector loops in the gradient at NaN.
    """
    expected, actual = tree_leaves(function(*inputs)), by_reference(lowered, *inputs)
    exact = expected
    for spacing in (1, 2):  # a few operators take no gaps
        with contextlib.suppress(RuntimeError):
            exact = tree_leaves(function(*[as_double(x, spacing) for x in inputs]))
    for got, wanted, better in zip(actual, expected, exact, strict=True):
        assert got.shape == wanted.shape
        got = got.to(wanted.dtype)
        if not wanted.is_floating_point():
            assert got.equal(wanted), f"{got} for {wanted}"
        elif wanted.numel():
            share = max(8 * torch.finfo(wanted.dtype).eps, 1e-4)
            close = {"rtol": share, "atol": share * wanted.nan_to_num(0, 0, 0).abs().max().item(), "equal_nan": True}
            is_right = got.isclose(wanted, **close) | got.isclose(better.to(wanted.dtype), **close)
            assert is_right.all(), f"{got[~is_right][:4]} for {wanted[~is_right][:4]}"


def over_operators(samples, check):
    """Gives the sum of what the checks return, which is how many cases they compared."""
    count, faults = 0, []
    for name, op in samples.OPERATORS.items():
        try:
            count += check(op, random.Random(name))
        except Exception as error:
            faults.append(f"{name}: {error!r:.300} {getattr(error, '__notes__', '')}")
    assert not faults, "\n".join(faults)
    return count


@contextlib.contextmanager
def noting(text):
    try:
        yield
    except Exception as error:
        error.add_note(text)
        raise


def lowerable(samples, op, dtype, count):
    return list(filter(samples.may_be_lowered, samples.samples_of(op, dtype, count)))


def check_sample(samples, op, sample, rng, changes):
    """Whether it is lowered with its gradients, or only without them. None if it is not lowered."""
    for has_gradients in [True] * op.supports_autograd + [False]:
        function = with_gradients(sample.function) if has_gradients else sample.function
        if lowered := lowered_or_none(function, sample.inputs):
            with noting(sample.text):
                check_values(lowered, function, sample.inputs)
            for name in changes:
                inputs = [samples.changed(x, samples.VALUES[name], rng) for x in sample.inputs]
                if (op.name, name) not in EXCUSED and not samples.is_refused(function, inputs):
                    with noting(f"{name} {sample.text}"):
                        check_values(lowered, function, inputs)
            return has_gradients or not op.supports_autograd
    return None


def test_values_and_gradients(samples):
    """With `pytest -s` it shows the manual's count, and what is left."""
    found = dict.fromkeys(samples.OPERATORS)

    def check(op, rng):
        for sample in lowerable(samples, op, samples.usual_type(op), 1):
            found[op.full_name] = check_sample(samples, op, sample, rng, samples.VALUES)
        return found[op.full_name] is not None

    count = over_operators(samples, check)
    print(f"{count} of {len(found)} operators become kernels.")
    for title, outcome in ("Only forwards", False), ("Left to PyTorch", None):
        print(f"{title}:", *[name for name, each in found.items() if each is outcome])
    assert count > 400


@pytest.mark.long
@pytest.mark.parametrize("name", PARTS_OF_MODELS)
def test_the_parts_of_models_on_many_samples(samples, name):
    op, rng = samples.OPERATORS[name], random.Random(name)
    chosen = samples.samples_of(op, samples.usual_type(op), 6)
    found = [check_sample(samples, op, each, rng, ["equal", "special"]) for each in chosen]
    assert True in found or (name == "scatter" and False in found)  # PyTorch has no gradient for its `reduce=`


@pytest.mark.long
def test_other_types(samples):
    def check(op, rng):
        dtypes = [each for each in OTHER_TYPES if each in op.supported_dtypes("cpu") and op.name != "topk"]  # ties
        for sample in lowerable(samples, op, rng.choice(dtypes), 1) if dtypes else ():
            if lowered := lowered_or_none(sample.function, sample.inputs):
                with noting(sample.text):
                    check_values(lowered, sample.function, sample.inputs)
                return 1
        return 0

    assert over_operators(samples, check) > 300


@pytest.mark.long
def test_strides(samples):
    def layouts(results):
        return [layout(each) for each in tree_leaves(results) if isinstance(each, torch.Tensor)]

    def check(op, rng):
        chosen = samples.samples_of(op, torch.float32, 40)
        chosen.sort(key=lambda sample: -sum(extent > 1 for x in sample.inputs for extent in x.shape))
        count = 0
        for sample in filter(samples.may_be_lowered, chosen[:2]):
            inputs = [samples.shuffled_in_memory(x, rng) for x in sample.inputs]
            if samples.is_refused(sample.function, inputs):
                continue
            try:
                graph = graph_of(sample.function, *inputs)
                with FakeTensorMode() as mode:
                    traced = sample.function(*map(mode.from_tensor, inputs))
            except Exception:
                continue
            expected = layouts(sample.function(*inputs))
            outputs = graph.find_nodes(op="output")[0].all_input_nodes
            with noting(f"{sample.text} {[x.stride() for x in inputs]}"):
                # Only where what they start from is wrong is it worth the time to run them.
                if layouts([node.meta["val"] for node in outputs]) != expected:
                    assert layouts(autogen(sample.function)(*inputs)) == expected, "autogen"
                if layouts(traced) != expected:
                    torch.compiler.reset()
                    assert layouts(compiled(sample.function, "aggressive")(*inputs)) == expected, "backend"
            count += 1
        return count

    assert over_operators(samples, check) > 500


@pytest.mark.long
def test_what_pytorch_refuses_is_refused(samples):
    def check(op, rng):
        if op.name == "addcdiv":  # Dynamo takes it apart, so no backend sees that it has integers
            return 0
        count = 0
        for sample in (*samples.refused_samples_of(op), *samples.of_unsupported_type(op, rng)):
            # Tensors without data show most faults. These are the others.
            if samples.is_refused(sample.function, sample.inputs) and lowered_or_none(sample.function, sample.inputs):
                torch.compiler.reset()
                assert samples.is_refused(autogen(sample.function), sample.inputs), f"autogen takes {sample.text}"
                backend = compiled(sample.function, "aggressive")
                assert samples.is_refused(backend, sample.inputs), f"the backend takes {sample.text}"
                count += 1
        return count

    assert over_operators(samples, check) > 20
