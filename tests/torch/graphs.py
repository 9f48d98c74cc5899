"""Small ATen graphs, and their comparison with PyTorch."""

from functools import partial

import numpy as np
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from polyevo.torch._autogen.capture import OWN_FUNCTIONS
from polyevo.torch._lowering import lower
from polyevo.torch._lowering.decomposing.decompositions import decompositions
from polyevo.torch._lowering.symbols.scope import SizeScope, detach_numbers


def graph_of(function, *inputs):
    trace = partial(make_fx, decomposition_table=decompositions(), tracing_mode="fake")
    module = trace(lambda *xs: tree_leaves(function(*xs)))(*inputs)
    if any(node.target._schema.is_mutable for node in module.graph.nodes if hasattr(node.target, "_schema")):
        module = trace(torch.func.functionalize(module))(*inputs)
    return module.graph


def symbolic_graph_of(function, make, sizes):
    """`make` gives the tensors for some sizes. The graph takes those sizes, and then the tensors."""
    symbols = ShapeEnv()
    sources = [(size, ConstantSource(f"n{at}")) for at, size in enumerate(sizes)]
    outer = [
        symbols.create_symintnode(symbols.create_symbol(*each, DimDynamic.DYNAMIC), hint=each[0]) for each in sources
    ]
    with FakeTensorMode(shape_env=symbols), enable_python_dispatcher():
        values = [*outer, *make(*outer)]
    scope = SizeScope(values)
    inputs = list(map(scope.like, values))
    graph = scope.traced(lambda *xs: tree_leaves(function(*xs[len(sizes) :])), inputs, decompositions()).graph
    detach_numbers(graph)
    return graph


def by_reference(lowered, *inputs):
    """The outputs from the reference evaluator, which needs no compiler. Floats come as float64."""
    computed = tree_leaves(lowered.kernel.reference(*lowered.arguments(*inputs))) if lowered.kernel else []
    return lowered.outputs(tuple(torch.from_numpy(np.array(each, order="C")) for each in computed), inputs)


def with_gradients(function):
    def both(*inputs):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        outputs = tree_leaves(function(*inputs))
        roots, tracked = ([x for x in each if x.requires_grad] for each in (outputs, inputs))
        tangents = [(torch.arange(x.numel()) % 5 / 4 + 0.5).view(x.shape).to(x.dtype) for x in roots]
        gradients = torch.autograd.grad(roots, tracked, tangents, allow_unused=True) if roots else ()
        return [x.detach() for x in (*outputs, *gradients) if x is not None]

    return both


class _OwnFunctions(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        own = OWN_FUNCTIONS.get(function)
        result = own(*arguments, **keywords or {}) if own else NotImplemented
        return function(*arguments, **keywords or {}) if result is NotImplemented else result


def with_own_functions(function):
    """As under `autogen`."""

    def replaced(*inputs):
        with _OwnFunctions():
            return function(*inputs)

    return replaced


def check_lowered(function, *inputs, **tolerances):
    lowered = lower(graph_of(function, *inputs))
    actual, expected = lowered(*inputs), tree_leaves(function(*inputs))
    torch.testing.assert_close(actual, expected, equal_nan=True, msg=lambda text: lowered.source + text, **tolerances)
    return lowered
