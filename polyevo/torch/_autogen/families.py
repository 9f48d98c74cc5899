"""Sorts calls by what shows from outside, so that few guards are tried, and tells which sizes keep changing."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx, nn

from polyevo.torch._autogen.dynamo import DynamoFrame, FunctionCall, Varying
from polyevo.torch._lowering import Unsupported

_FIXED_SHAPES = 2  # get traces of their own. A full batch and a last one are no reason to open sizes
_MOST_KINDS = 512

Layouts = tuple[tuple[torch.Size, tuple[int, ...]], ...]


@dataclass
class CallKind:
    """The frames of calls that look alike. The guards tell them apart."""

    frames: list[DynamoFrame] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # the reasons of those in a row that left no guards


@dataclass
class CallFamily:
    """The calls that look alike but for the sizes and strides of their arguments."""

    kinds: dict[Layouts, CallKind] = field(default_factory=dict)  # of each call that needed a new trace
    opened: CallKind = field(default_factory=CallKind)  # with symbolic sizes
    is_fixed: bool = False  # whether the code has kernels only at fixed sizes

    def kind_for(self, tensors: Sequence[torch.Tensor]) -> CallKind:
        if (key := layouts_of(tensors)) not in self.kinds and len(self.kinds) >= _MOST_KINDS:
            self.kinds.clear()
        return self.kinds.setdefault(key, CallKind())

    def varying(self, tensors: Sequence[torch.Tensor], dynamic: bool | None) -> Varying:
        """The dimensions to leave open in a trace for these. `dynamic` means what it does to `torch.compile`."""
        seen = {tuple(shape for shape, _ in layouts) for layouts in self.kinds}
        if self.is_fixed or not (len(seen) > _FIXED_SHAPES if dynamic is None else dynamic):
            return []
        found = []
        for position, tensor in enumerate(tensors):
            extents = zip(*(shapes[position] for shapes in seen), strict=True)
            if dimensions := [d for d, each in enumerate(extents) if each[0] > 1 and (dynamic or len(set(each)) > 1)]:
                found.append((tensor, dimensions))
        return found


def layouts_of(tensors: Sequence[torch.Tensor]) -> Layouts:
    return tuple((each.shape, each.stride()) for each in tensors)


def family_key(call: FunctionCall) -> tuple[Hashable, list[torch.Tensor]]:
    """With the tensors whose sizes it leaves out."""
    tensors: list[torch.Tensor] = []
    outline = _outline((*call.arguments, *call.keywords.values()), tensors)
    return (torch.is_grad_enabled(), *call.keywords, *outline), tensors


def _outline(values: Sequence[Any], tensors: list[torch.Tensor] | None) -> Iterator[object]:
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.layout is not torch.strided or value.is_nested or nn.parameter.is_lazy(value):
                raise Unsupported("A sparse, nested or uninitialised tensor: kernels take only dense ones")
            yield value.dtype, value.device, value.requires_grad
            if tensors is None or isinstance(value, nn.Parameter):
                yield value.shape, value.stride()
            else:
                tensors.append(value)
                yield tuple(min(extent, 2) for extent in value.shape)  # Dynamo never opens a size of 0 or 1
        elif isinstance(value, nn.Module):
            yield type(value), *(each for each in vars(value).values() if type(each) in (bool, str))
            yield from _outline([*value._parameters.values(), *value._buffers.values(), *value._modules.values()], None)
        elif type(value) in (tuple, list, dict):
            yield len(value)
            yield from _outline(list(value.values()) if type(value) is dict else value, tensors)
        elif isinstance(value, fx.Proxy):
            raise Unsupported("torch.fx: it must record PyTorch's own operators")
        else:
            yield value if type(value) is bool else getattr(value, "__code__", type(value))
