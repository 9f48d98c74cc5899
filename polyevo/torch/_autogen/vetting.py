"""Eager mode has the last word on a new trace.

Tensors without data pass checks that real ones fail, and Dynamo only imitates Python and NumPy.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import torch

from polyevo.runtime.torch_private import tree_leaves
from polyevo.torch._autogen.dynamo import DynamoFrame, FunctionCall
from polyevo.torch._autogen.trace import TracedGraph
from polyevo.torch._lowering import Unsupported

is_vetting = ContextVar("is_vetting", default=False)


def vet(call: FunctionCall, frame: DynamoFrame, trace: TracedGraph, inputs: Sequence[Any]) -> None:
    """Raises PyTorch's own error for the call, or Unsupported unless the frame's graph gives what the code does."""
    devices = {each.device for each in inputs if isinstance(each, torch.Tensor) and each.is_cuda}
    expected, generator = _outcome(call.run, devices)
    if generator != _outcome(partial(trace.draw, trace.sizes_in(inputs)), devices)[1]:
        raise Unsupported("random: it seeds or restores PyTorch's generator")
    frame.compute = frame.graph.forward
    actual, _ = _outcome(partial(frame.run, call), devices)
    if len(actual) != len(expected) or not all(map(_agree, actual, expected)):
        raise Unsupported("Dynamo's graph gives another result than the code, as it may with NumPy or is_compiling")


def _outcome(action: Callable[[], Any], devices: set[torch.device]) -> tuple[list[torch.Tensor], list[int]]:
    """The tensors in its result, and the state in which it would leave the CPU's generator."""
    context = copy_context()
    context.run(is_vetting.set, True)
    # A checkpoint around the call must not count what this run saves.
    with torch.random.fork_rng(devices), torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved):
        torch.rand((), device="cpu")  # so that seeding it always shows
        leaves = tree_leaves(context.run(action))
        return [each.detach() for each in leaves if isinstance(each, torch.Tensor)], torch.get_rng_state().tolist()


def _agree(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if not expected.is_floating_point() or not expected.numel():
        return bool(torch.equal(actual, expected))
    # The operators are the same, but a GPU's atomic sums differ from run to run.
    tolerance = expected.nan_to_num(0, 0, 0).abs().max().item() * torch.finfo(expected.dtype).eps ** 0.5
    return bool(torch.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True))
