"""Gives the images between a graph's convolutions their channels innermost, where vectors can always be full.

Only the notes on the nodes change. A kernel writes what they say, and PyTorch's operators follow their operands. Any
reader that could tell, and the graph's results, get a copy with eager's strides, which is often an epilogue.
"""

from typing import Any

import torch
from torch import fx

from polyevo.runtime.torch_private import OpOverload
from polyevo.torch._backend.preparation import is_mutation, reads_a_size
from polyevo.torch._backend.regions import is_pick
from polyevo.torch._lowering.symbols.values import are_equal, depends_on_data, example

aten = torch.ops.aten

# Given an image with its channels last, they make one.
_FOLLOWING = (
    *(aten._native_batch_norm_legit_no_training, aten.max_pool2d_with_indices, aten.avg_pool2d, aten.cat),
    *(aten._adaptive_avg_pool2d, aten.upsample_nearest2d, aten.upsample_bilinear2d, aten.constant_pad_nd, aten.mean),
    *(aten.hardtanh, aten.hardswish, aten.hardsigmoid, aten.leaky_relu, aten.gelu, aten.silu, aten.elu, aten.mish),
)
_FEWEST_CHANNELS = 16


def has_convolutions(graph: fx.Graph) -> bool:
    """In a graph of plain operators that changes no input, and so can be run both ways."""
    is_plain = not any(is_mutation(node) or (node.op == "get_attr" and "val" not in node.meta) for node in graph.nodes)
    return is_plain and any(map(_is_convolution, graph.nodes))


def wants_channels_last(graph: fx.Graph) -> bool:
    """Without a timing. The copies at both ends must be spread over several convolutions."""
    return sum(map(_is_convolution, graph.nodes)) > 2


def put_channels_last(graph: fx.Graph) -> None:
    turned: dict[fx.Node, Any] = {}  # each node that has changed, with its value as eager mode has it
    copies: dict[fx.Node, fx.Node] = {}  # of a node, in the layout that it does not have

    def copy_of(node: fx.Node, reader: fx.Node) -> fx.Node:
        if node not in copies:
            layout = torch.contiguous_format if node in turned else torch.channels_last
            with graph.inserting_before(reader):
                copies[node] = graph.call_function(aten.clone.default, (node,), {"memory_format": layout})
            copies[node].meta["val"] = turned[node] if node in turned else _turned(node.meta["val"])
        return copies[node]

    for node in list(graph.nodes):
        if is_pick(node) or (reads_a_size(node) and node.target.overloadpacket is aten.sym_size):
            continue
        results = [each for each in (node, *filter(is_pick, node.users)) if _is_plain_image(each.meta.get("val"))]
        if _is_convolution(node):
            for operand in (each for each in node.args[:2] if each not in turned and _would_move(each.meta["val"])):
                node.replace_input_with(operand, copy_of(operand, node))
        elif not (results and _follows(node) and any(operand in turned for operand in node.all_input_nodes)):
            for operand in (each for each in node.all_input_nodes if each in turned):
                node.replace_input_with(operand, copy_of(operand, node))
            continue
        for result in results:
            turned[result], result.meta["val"] = result.meta["val"], _turned(result.meta["val"])


def _is_convolution(node: fx.Node) -> bool:
    """One that would gain."""
    value = node.meta.get("val")
    is_one = node.target is aten.convolution.default and _is_plain_image(value)
    return is_one and example(value.shape[1]) >= _FEWEST_CHANNELS


def _follows(node: fx.Node) -> bool:
    if not isinstance(node.target, OpOverload) or node.target.is_view or node.kwargs.get("memory_format"):
        return False
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags
    return node.target.overloadpacket in _FOLLOWING or (torch.Tag.pointwise in node.target.tags and not is_random)


def _is_plain_image(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.is_nested:
        return False
    if value.dim() != 4 or value.device.type != "cpu" or depends_on_data(value):
        return False
    _, channels, rows, columns = value.shape
    with value.fake_mode.shape_env.suppress_guards(), value.fake_mode:
        usual = torch.empty(value.shape, device=value.device).stride()  # these allow for a size that may be 0
    return any(
        are_equal(value.stride(), each) for each in (usual, (channels * rows * columns, rows * columns, columns, 1))
    )


def _would_move(value: Any) -> bool:
    """Whether its elements would lie in another order with its channels last."""
    return _is_plain_image(value) and example(value.shape[1]) > 1 and example(value.shape[2] * value.shape[3]) > 1


def _turned(value: torch.Tensor) -> torch.Tensor:
    _, channels, rows, columns = value.shape
    with value.fake_mode.shape_env.suppress_guards(), value.fake_mode:
        strides = (rows * columns * channels, 1, columns * channels, channels)
        return torch.empty_strided(value.shape, strides, dtype=value.dtype, device=value.device)
