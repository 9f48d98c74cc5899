"""Kernels as one PyTorch operator, `polyevo::call`, which `torch.compile` keeps in its forward and backward graphs.

An operator takes no objects, so it names its kernel by a path: a key, and then the input and output positions of each
gradient that is taken. A backward graph from PyTorch's disk cache can thus name a gradient that is not derived yet.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from polyevo._core.errors import ArgumentError
from polyevo.dsl.specialize import specialize
from polyevo.runtime.autograd import input_gradients
from polyevo.runtime.dispatch import DISPATCHERS, Dispatcher
from polyevo.runtime.pytorch import TORCH_TYPES


def call_in_graph(kernel: Dispatcher, arguments: Sequence[Any], out: Any, named: dict[str, Any]) -> Any:
    """Dynamo traces this in place of a call. What the operator cannot express runs between two graphs."""
    names = kernel._parameter_names[len(arguments) :]
    if out is None and len(arguments) <= kernel._arity and set(named) == set(names):
        values = [*arguments, *(named[name] for name in names)]
        is_tensor = [isinstance(value, torch.Tensor) for value in values]
        if any(is_tensor) and all(isinstance(value, (torch.Tensor, int, float)) for value in values):
            results = _call_with(kernel._key, values)
            return results[0] if len(results) == 1 else tuple(results)
    return _call_outside(kernel, arguments, out, named)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside(kernel: Dispatcher, arguments: Sequence[Any], out: Any, named: dict[str, Any]) -> Any:
    return kernel(*arguments, out=out, **named)


def _call_with(path: str, values: Sequence[Any]) -> Any:
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    numbers = [value for value in values if not isinstance(value, torch.Tensor)]
    return torch.ops.polyevo.call(path, tensors, numbers, [isinstance(value, torch.Tensor) for value in values])


def _merged(tensors: Sequence[Any], numbers: Sequence[Any], is_tensor: Sequence[bool]) -> list[Any]:
    sources = iter(numbers), iter(tensors)
    return [next(sources[kind]) for kind in is_tensor]


@cache  # which also keeps a kernel alive for the graphs that name it
def _kernel_at(path: str) -> Dispatcher:
    parent, _, step = path.rpartition("/")
    if parent:
        return _kernel_at(parent)._gradient_for(*map(tuple, json.loads(step)))
    if kernel := DISPATCHERS.get(path):
        return kernel
    raise ArgumentError(f"this graph calls the kernel {path}, which exists only in the process that traced it")


def _run(path: str, tensors: Sequence[Any], numbers: Sequence[Any], is_tensor: Sequence[bool]) -> list[Any]:
    results = _kernel_at(path)(*_merged(tensors, numbers, is_tensor))
    return list(results) if isinstance(results, tuple) else [results]


_call = torch.library.custom_op(
    "polyevo::call",
    _run,
    mutates_args=(),
    schema="(str path, Tensor[] tensors, Scalar[] numbers, bool[] is_tensor) -> Tensor[]",
)


def _allocate(path: str, tensors: Sequence[Any], numbers: Sequence[Any], is_tensor: Sequence[bool]) -> list[Any]:
    program = _kernel_at(path)._program
    pairs = list(zip(program.parameters, _merged(tensors, numbers, is_tensor), strict=True))
    shapes = [tuple(map(int, getattr(value, "shape", ()))) for parameter, value in pairs if parameter.rank]
    sized = specialize(program, shapes, [int(value) for parameter, value in pairs if parameter.is_constant])
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
    outputs = (sized.tensors[name] for name in sized.outputs)
    return [torch.empty(output.shape, dtype=TORCH_TYPES[output.dtype], device=device) for output in outputs]


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
    ctx.path, tensors, ctx.numbers, ctx.is_tensor = inputs
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _backward(context: Any, gradients: Sequence[torch.Tensor | None]) -> Any:
    def call(inputs: tuple[int, ...], outputs: tuple[int, ...], values: Sequence[Any]) -> Any:
        return _call_with(f"{context.path}/{json.dumps([inputs, outputs])}", values)

    arguments = _merged(context.saved_tensors, context.numbers, context.is_tensor)
    needed = _merged(context.needs_input_grad[1], [False] * len(context.numbers), context.is_tensor)
    found = input_gradients(call, arguments, needed, gradients)
    return None, [each for each, kind in zip(found, context.is_tensor, strict=True) if kind], None, None


_call.register_fake(_allocate)
_call.register_autograd(_backward, setup_context=_save)
