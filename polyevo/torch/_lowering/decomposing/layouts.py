"""Gives results the strides that they have in eager mode, on which a later `view` relies.

A decomposition's result has the strides of its last step. A tensor without data is no sure guide either, since for many
operators it runs such a decomposition.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import torch
from torch import Tensor

from polyevo.runtime.torch_private import OpOverload, tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from polyevo.torch._lowering.decomposing.eager import real, unobserved
from polyevo.torch._lowering.symbols.values import examples

aten = torch.ops.aten

_MISJUDGED = (
    *(aten.copysign, aten.logaddexp, aten.logical_and, aten.logical_or, aten.logical_xor, aten.heaviside),
    *(aten.xlogy, aten.special_xlog1py, aten.floor_divide, aten.log_sigmoid_forward),
    *(aten.native_batch_norm, aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional),
    *(aten._native_batch_norm_legit_no_training, aten.binary_cross_entropy, aten.nll_loss2d_forward),
    *(aten.reflection_pad3d, aten.max_unpool2d),
)
_current: ContextVar[Any] = ContextVar("operator", default=None)


def layout_corrections() -> dict[Any, Callable[..., Any]]:
    """Decompositions that keep each operator whole, and add a copy where tracing gets its strides wrong."""
    overloads = [getattr(packet, name) for packet in _MISJUDGED for name in packet.overloads()]
    return {op: partial(_corrected, op) for op in (*overloads, aten.div.Tensor_mode) if not op._schema.is_mutable}


def _corrected(operator: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if _current.get() is operator:
        return NotImplemented
    return with_eager_layout(operator, operator, *arguments, **keywords)


def with_eager_layout(operator: Any, compute: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    is_step = _current.get() is not None  # of another operator, whose own results are all that matter
    context = copy_context()
    context.run(_current.set, operator)
    results = context.run(compute, *arguments, **keywords)
    if is_step or results is NotImplemented or not _gives_new_tensors(operator):
        return results
    return laid_out_as_eager(operator, arguments, keywords, results)


def _gives_new_tensors(operator: Any) -> bool:
    """And can be run once more with no effect."""
    if not isinstance(operator, OpOverload) or operator.namespace != "aten":
        return False
    if torch.Tag.nondeterministic_seeded in operator.tags:
        return False
    return not (operator.is_view or operator._schema.is_mutable)


def laid_out_as_eager(operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], results: Any) -> Any:
    tensors = [each for each in tree_leaves((results, arguments, keywords)) if isinstance(each, Tensor)]
    if any(each.layout is not torch.strided or each.is_nested for each in tensors):
        return results
    if all(order == sorted(order) for order in map(_order, tensors)):
        return results
    try:
        expected = _eager_results(operator, arguments, keywords)
    except (RuntimeError, AssertionError):  # its zeros, an absent device, or arguments that a real call refuses too
        return results
    leaves, structure = tree_flatten(results)
    return tree_unflatten(list(map(_laid_out, leaves, tree_leaves(expected))), structure)


def _order(tensor: Tensor) -> list[int]:
    """Its dimensions of several elements, outermost first."""
    shape, strides = examples(tensor.shape), examples(tensor.stride())
    return [] if 0 in shape else sorted((d for d, each in enumerate(shape) if each > 1), key=lambda d: -strides[d])


def _eager_results(operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    with unobserved():
        is_pointwise = torch.Tag.pointwise in getattr(operator, "tags", ())
        given = tree_map_only(Tensor, _miniature, (arguments, keywords)) if is_pointwise else (arguments, keywords)
        arguments, keywords = real(given)
        return operator(*arguments, **keywords)


def _miniature(tensor: Tensor) -> Tensor:
    """Two elements to a dimension, in the same order. That is all that a pointwise operator's layout depends on."""
    shape, strides = [min(each, 2) for each in examples(tensor.shape)], examples(tensor.stride())
    steps = {stride for stride, extent in zip(strides, shape, strict=True) if stride and extent > 1}
    small = [2 ** sum(step < stride for step in steps) if stride else 0 for stride in strides]
    return torch.empty_strided(shape, small, dtype=tensor.dtype, device="cpu")


def _laid_out(result: Any, expected: Any) -> Any:
    if not isinstance(result, Tensor) or not isinstance(expected, Tensor) or result.dim() != expected.dim():
        return result
    if _order(result) == _order(expected) or sorted(_order(result)) != sorted(_order(expected)):
        return result
    order = sorted(range(result.dim()), key=lambda d: (-expected.stride(d), expected.shape[d] == 1))
    copy = aten.clone.default(aten.permute.default(result, order), memory_format=torch.contiguous_format)
    return aten.permute.default(copy, [order.index(d) for d in range(len(order))])
