"""Functions that AOTAutograd would take apart in ways that differ from eager mode, or would keep from the kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from polyevo.runtime.torch_private import (
    are_functorch_transforms_active,
    fused_attention,
    fused_encoder_layer,
    is_in_forward_ad,
    no_python_dispatcher,
    tree_leaves,
)
from polyevo.torch._backend.operators.encoders import attention, encoder_layer
from polyevo.torch._backend.operators.nearest import nearest
from polyevo.torch._lowering.decomposing.activations import softshrink
from polyevo.torch._lowering.decomposing.eager import real, unobserved
from polyevo.torch._lowering.decomposing.layouts import laid_out_as_eager, layout_corrections
from polyevo.torch._lowering.decomposing.resizing import interpolate
from polyevo.torch._lowering.decomposing.running import cumprod

_TAKEN_APART = (
    *(functional.interpolate, functional.upsample, functional.upsample_nearest, functional.upsample_bilinear),
    *(functional.hardshrink, functional.softshrink, functional.multi_margin_loss, functional.multilabel_margin_loss),
)
_WHOLE_LAYERS: dict[Any, Callable[..., Any]] = {
    fused_encoder_layer: encoder_layer,
    fused_attention: attention,
}


def substitute(module: fx.GraphModule) -> None:
    """In Dynamo's graph."""
    for node in module.graph.nodes:
        if node.target in _TAKEN_APART:
            node.target = _as_in_eager_mode(node.target)
        elif node.target is torch.cumprod or (node.op, node.target) == ("call_method", "cumprod"):
            node.op, node.target = "call_function", _cumprod
        elif node.op == "call_function" and node.target in _WHOLE_LAYERS and not node.kwargs:
            node.target = _WHOLE_LAYERS[node.target]
    module.recompile()


def early_decompositions() -> dict[Any, Callable[..., Any]]:
    """For AOTAutograd. All other operators stay whole until a kernel takes them."""
    return layout_corrections() | {torch.ops.aten.native_dropout.default: _dropout}


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """PyTorch draws the mask, and the rest can join its neighbours. A GPU's operator draws in a way of its own."""
    is_usual = train is not False and isinstance(p, float) and 0 < p < 1
    if not (is_usual and x.is_cpu and x.dtype in (torch.float32, torch.float64) and x.is_contiguous()):
        return NotImplemented
    is_kept = torch.ops.aten.bernoulli.p(torch.empty(x.shape, dtype=torch.bool, device=x.device), 1 - p)
    return x * is_kept * (1 / (1 - p)), is_kept


def _as_in_eager_mode(function: Callable[..., Tensor]) -> Callable[..., Any]:
    compute = _OWN.get(function, function)

    def call(*arguments: Any, **keywords: Any) -> Any:
        if not any(
            isinstance(each, Tensor) and each.is_floating_point() for each in tree_leaves((arguments, keywords))
        ):
            with unobserved():  # its parts take types for which it raises
                function(*real(arguments), **real(keywords))
        return laid_out_as_eager(function, arguments, keywords, compute(*arguments, **keywords))

    return call


def _softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """The gradient is cut at the bound as the tensor's type holds it."""
    if input.dtype not in (torch.float16, torch.bfloat16):
        return functional.softshrink(input, lambd)
    return softshrink(torch.where(input.abs() <= lambd, input.detach(), input), lambd)


def _cumprod(*arguments: Any, **keywords: Any) -> Tensor:
    found: Tensor = cumprod(*arguments, **keywords)
    return torch.cumprod(*arguments, **keywords) if found is NotImplemented else found


def _interpolate(*arguments: Any, **keywords: Any) -> Tensor:
    is_transformed = are_functorch_transforms_active() or is_in_forward_ad()  # which that operator has no rules for
    found: Tensor = interpolate(*arguments, **keywords, whole=_whole, opaque=None if is_transformed else nearest)
    return functional.interpolate(*arguments, **keywords) if found is NotImplemented else found


def _whole(operator: Any, *arguments: Any) -> Tensor:
    with no_python_dispatcher():
        return operator(*arguments)


_OWN: dict[Any, Callable[..., Tensor]] = {functional.softshrink: _softshrink, functional.interpolate: _interpolate}
