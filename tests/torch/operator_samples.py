"""PyTorch's own samples of its operators (OpInfo), as functions of tensors, and harder variants of their inputs."""

import random
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from polyevo.torch._lowering.decomposing.decompositions import decompositions
from polyevo.torch._lowering.operators import has_rule

# These give random or uninitialised numbers, or depend on where in memory a tensor lies.
_UNREPEATABLE = ("rand", "empty", "dropout", "rrelu", "bernoulli", "multinomial", "normal", "uniform", "as_strided")
_LEFT_OUT = (*_UNREPEATABLE, "jiterator", "broadcast_shapes", "fft")  # for GPUs; of no tensors; complex
OPERATORS = {
    op.full_name: op for op in op_db if not any(word in op.name.replace("normalize", "") for word in _LEFT_OUT)
}
_MOST_ELEMENTS, _MOST_SAMPLES = 2000, 40


@dataclass
class Sample:
    function: object
    inputs: list
    text: str


def as_sample(op, sample):
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    is_input = [isinstance(leaf, torch.Tensor) for leaf in leaves]

    def function(*tensors):
        given = iter(tensors)
        first, arguments, keywords = tree_unflatten(
            [next(given) if flag else leaf for leaf, flag in zip(leaves, is_input, strict=True)], structure
        )
        return op.op(first, *arguments, **keywords)

    inputs = [leaf.detach() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return Sample(function, inputs, sample.summary())


def usual_type(op):
    return torch.float32 if torch.float32 in op.supported_dtypes("cpu") else torch.int64


def samples_of(op, dtype, count):
    """A seeded choice, mostly of those with several elements."""
    if dtype not in op.supported_dtypes("cpu"):
        return []
    torch.default_generator.manual_seed(0)
    made = op.sample_inputs_func(op, "cpu", dtype, False)  # `sample_inputs` walks the stack, which is slow
    samples = [as_sample(op, each) for each in islice(made, _MOST_SAMPLES)]
    samples = [s for s in samples if all(x.layout is torch.strided and x.numel() <= _MOST_ELEMENTS for x in s.inputs)]
    rng = random.Random(f"{op.full_name} {dtype}")
    samples.sort(key=lambda each: rng.random() * (1 if any(x.numel() > 1 for x in each.inputs[:1]) else 3))
    return samples[:count]


class _Screen(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if not (has_rule(operator) or operator in decompositions() or operator._schema.is_mutable):
            raise LookupError(operator)
        return operator(*arguments, **keywords or {})


def may_be_lowered(sample):
    """Far cheaper than finding out by tracing it."""
    try:
        with _Screen():
            sample.function(*[x.clone() for x in sample.inputs])
    except LookupError:
        return False
    return True


def refused_samples_of(op):
    return (
        [as_sample(op, each.sample_input) for each in op.error_inputs_func(op, "cpu")] if op.error_inputs_func else []
    )


def of_unsupported_type(op, rng):
    dtypes = [each for each in (torch.bool, torch.int64, torch.float16) if each not in op.supported_dtypes("cpu")]
    if not dtypes:
        return []
    dtype = rng.choice(dtypes)
    return [
        replace(each, inputs=[x.to(dtype) if x.is_floating_point() else x for x in each.inputs], text=str(dtype))
        for each in filter(may_be_lowered, samples_of(op, torch.float32, 1))
    ]


def is_refused(function, inputs):
    try:
        function(*inputs)
    except Exception:
        return True
    return False


def shuffled_in_memory(x, rng):
    order = rng.sample(range(x.dim()), x.dim())
    return torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)


def _special(x, rng):
    values = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 30.0, -30.0, 200.0, -200.0, torch.inf, -torch.inf, torch.nan]
    return torch.tensor(rng.choices(values, k=x.numel())).view(x.shape)


VALUES = {
    "large": lambda x, rng: x * 1e15,
    "tiny": lambda x, rng: x * 1e-15,
    "equal": lambda x, rng: (x / 4).round(),
    "constant": lambda x, rng: torch.full_like(x, 12345.678),
    "special": _special,
}


def changed(x, change, rng):
    """A broadcast tensor keeps its values, since a program is made for its strides."""
    is_free = x.is_floating_point() and 0 not in x.stride()
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(change(x, rng)) if is_free else x
