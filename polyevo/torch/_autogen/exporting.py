"""Under `torch.export`, a traced call becomes its kernel, as the operator `polyevo::call`.

The code runs once under the exporter, which records its operators. Those are lowered, the kernel is called, and they
are taken out of the graph again. Where they have no kernel, they stay.
"""

from collections.abc import Sequence
from contextvars import copy_context
from itertools import takewhile
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from polyevo.runtime.torch_private import set_grad_enabled, tree_flatten, tree_unflatten
from polyevo.torch._autogen.capture import Modes, capture
from polyevo.torch._autogen.dynamo import FunctionCall
from polyevo.torch._autogen.passes import split_passes
from polyevo.torch._autogen.vetting import is_vetting
from polyevo.torch._lowering import Unsupported
from polyevo.torch._lowering.decomposing.eager import unobserved
from polyevo.torch._lowering.rules.kernels import called
from polyevo.torch._lowering.rules.pooling import pooled
from polyevo.torch._lowering.rules.sampling import sampled
from polyevo.torch._lowering.rules.scans import running_extreme
from polyevo.torch._lowering.symbols.forms import is_number
from polyevo.torch._lowering.symbols.values import is_symbolic, numbers_in

aten = torch.ops.aten
_STOPS_GRADIENTS = (aten.detach.default, set_grad_enabled)
# At ties and edges, the gradient of their text is not PyTorch's. A kernel may have a gradient of its own.
_WITH_OTHER_GRADIENTS = (called, pooled, sampled, running_extreme, aten.logcumsumexp.default, aten.scatter_reduce.two)


def is_being_exported() -> bool:
    """By the exporter that runs Python, and not by Dynamo. PyTorch tells from its release 2.7 on."""
    if torch.compiler.is_dynamo_compiling() or is_vetting.get():
        return False
    return bool(getattr(torch.compiler, "is_exporting", bool)() and getattr(get_proxy_mode(), "pre_dispatch", False))


def exported(call: FunctionCall, title: str) -> Any:
    recorder = get_proxy_mode().tracer
    start = next(iter(reversed(recorder.graph.nodes)))
    context = copy_context()
    context.run(is_vetting.set, True)  # traced code inside it joins this kernel
    leaves, structure = tree_flatten(context.run(call.run))
    nodes = list(takewhile(lambda node: node is not start, reversed(recorder.graph.nodes)))[::-1]
    try:
        leaves = _through_a_kernel(recorder, nodes, leaves, title)
    except Unsupported:
        return tree_unflatten(leaves, structure)
    if not is_symbolic([each for each in leaves if not isinstance(each, torch.Tensor)]):
        in_use = _tensors_by_node(recorder)  # such as one that the code has stored
        for node in reversed(nodes) if in_use.keys().isdisjoint(nodes) else ():
            if not node.users and not is_number(node):
                recorder.graph.erase_node(node)
    return tree_unflatten(leaves, structure)


def _tensors_by_node(recorder: Any) -> dict[fx.Node, torch.Tensor]:
    return {slot.proxy.node: tensor for tensor, slot in recorder.tensor_tracker.items()}


def _through_a_kernel(recorder: Any, nodes: Sequence[fx.Node], leaves: Sequence[Any], title: str) -> list[Any]:
    known, modes = _tensors_by_node(recorder), Modes.current()
    steps = [node for node in nodes if "_assert_tensor_metadata" not in str(node.target)]
    outside = [
        each for each in dict.fromkeys(each for node in steps for each in node.all_input_nodes) if each not in steps
    ]
    numbers, sources = ([node for node in outside if is_number(node) is flag] for flag in (True, False))
    slots = [recorder.tensor_tracker.get(each) if isinstance(each, torch.Tensor) else None for each in leaves]
    places = [at for at, slot in enumerate(slots) if slot and slot.proxy.node in steps]
    if not places or not known.keys() >= set(sources) or modes.casts:
        raise Unsupported("it has nothing to compute, or depends on more than its tensors")
    tensors = [known[node] for node in sources]
    # The operator's gradient is derived from the kernel's text, which knows nothing of autograd.
    if any(node.target in _STOPS_GRADIENTS for node in steps):
        raise Unsupported("it stops a gradient")

    symbols = numbers_in(tensors)
    sizes = [*(node.meta["val"] for node in numbers), *symbols]
    with unobserved():
        graph = fx.Graph()
        inputs = [*numbers, *range(len(symbols)), *sources]
        copies = {each: graph.placeholder(f"x{at}") for at, each in enumerate(inputs)}
        for node in steps:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[slot.proxy.node] for at, slot in enumerate(slots) if slot and at in places])
        function = fx.GraphModule(recorder.root, graph).forward
        captured = capture(function, sizes, tensors, Modes(False, [], modes.device))
        if captured.draws:
            raise Unsupported("it draws random numbers")
        if any(node.target in _WITH_OTHER_GRADIENTS for node in captured.graph.nodes):
            raise Unsupported("its text would give another gradient")
        lowered = split_passes(captured, ["input"] * len(tensors), title).forward
        lowered.check_limits()
    results = dict(zip(places, lowered.recorded(*sizes, *tensors, *captured.constants), strict=True))
    return [results.get(at, each) for at, each in enumerate(leaves)]
