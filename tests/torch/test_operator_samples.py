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
from tests.torch.graphs import by_reference, graph_of, with_gradients
from tests.torch.models import compiled

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

OTHER_TYPES = torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.int8, torch.bool
EXCUSED = {
    *[("sinc", name) for name in ("large", "constant", "special")],  # near its zeros it is all rounding error
    ("nn.functional.linear_cross_entropy", "constant"),  # and so is this gradient
    ("nn.functional.interpolate", "special"),  # beside an infinity, PyTorch's own decomposition gives NaN
    # A weight that is not finite meets the zeros that pad a transposed convolution, or the gradient of a plain one.
    *[(f"nn.functional.conv{kind}{rank}d", "special") for kind in ("", "_transpose") for rank in (1, 2, 3)],
}


@pytest.fixture(scope="module")
def samples():
    """Importing them takes seconds, which a run of the quick tests should not pay."""
    from tests.torch import operator_samples

    return operator_samples


def lowered_or_none(function, inputs):
    try:
        graph = graph_of(function, *inputs)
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


def test_values_and_gradients(samples):
    def check(op, rng):
        for sample in lowerable(samples, op, torch.float32, 1):
            functions = [with_gradients(sample.function)] * op.supports_autograd + [sample.function]
            for function in functions:
                if lowered := lowered_or_none(function, sample.inputs):
                    with noting(sample.text):
                        check_values(lowered, function, sample.inputs)
                    for name, change in samples.VALUES.items():
                        inputs = [samples.changed(x, change, rng) for x in sample.inputs]
                        if (op.name, name) not in EXCUSED and not samples.is_refused(function, inputs):
                            with noting(f"{name} {sample.text}"):
                                check_values(lowered, function, inputs)
                    return 1
        return 0

    assert over_operators(samples, check) > 300


def test_other_types(samples):
    def check(op, rng):
        dtypes = [each for each in OTHER_TYPES if each in op.supported_dtypes("cpu")]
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
