"""Functions that AOTAutograd takes apart before it looks at any decomposition, in ways that differ from eager mode."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from polyevo.torch._lowering.decomposing.activations import softshrink
from polyevo.torch._lowering.decomposing.layouts import laid_out_as_eager


def substitute(module: fx.GraphModule) -> None:
    """In Dynamo's graph."""
    for node in module.graph.nodes:
        if node.target is functional.interpolate:
            node.target = _interpolate
        elif node.target is functional.softshrink:
            node.target = _softshrink
    module.recompile()


def _interpolate(*arguments: Any, **keywords: Any) -> Any:
    result = functional.interpolate(*arguments, **keywords)
    return laid_out_as_eager(functional.interpolate, arguments, keywords, result)


def _softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """The gradient is cut at the bound as the tensor's type holds it."""
    if input.dtype not in (torch.float16, torch.bfloat16):
        return functional.softshrink(input, lambd)
    return softshrink(torch.where(input.abs() <= lambd, input.detach(), input), lambd)
