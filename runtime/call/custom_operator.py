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
from polyevo.dsl.gradient.shapes import output_shapes
from polyevo.dsl.specialize import specialize
from polyevo.runtime.arrays.pytorch import TORCH_TYPES
from polyevo.runtime.call.autograd import input_gradients
from polyevo.runtime.call.callee import CALLEES, Callee

# How each argument travels. A float comes in a tensor, or else each of its values would get a graph of its own.
_TENSOR, _INTEGER, _FLOAT = "tif"


def call_in_graph(kernel: Callee, arguments: Sequence[Any], out: Any, named: dict[str, Any]) -> Any:
    """Dynamo traces this in place of a call. What the operator cannot express runs between two graphs."""
    names = kernel._parameter_names[len(arguments) :]
    if out is None and len(arguments) <= kernel._arity and set(named) == set(names):
        values = [*arguments, *(named[name] for name in names)]
        kinds = "".join([_kind(value) for value in values])
        if _TENSOR in kinds and len(kinds) == len(values):
            one = torch.ones((), dtype=torch.float64, device="cpu")
            results = _call_with(kernel._key, [one * v if isinstance(v, float) else v for v in values], kinds)
            return results[0] if len(results) == 1 else tuple(results)
    return _call_outside(kernel, arguments, out, named)


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return _TENSOR
    return _FLOAT if isinstance(value, float) else _INTEGER if isinstance(value, int) else ""


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside(kernel: Callee, arguments: Sequence[Any], out: Any, named: dict[str, Any]) -> Any:
    return kernel(*arguments, out=out, **named)


def _call_with(path: str, values: Sequence[Any], kinds: str) -> Any:
    tensors = [value for value, kind in zip(values, kinds, strict=True) if kind != _INTEGER]
    integers = [value for value, kind in zip(values, kinds, strict=True) if kind == _INTEGER]
    return torch.ops.polyevo.call(path, tensors, integers, kinds)


def _merged(tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    sources = iter(tensors), iter(integers)
    return [next(sources[kind == _INTEGER]) for kind in kinds]


@cache  # which also keeps a kernel alive for the graphs that name it
def _kernel_at(path: str) -> Callee:
    parent, _, step = path.rpartition("/")
    if parent:
        return _kernel_at(parent)._gradient_for(*map(tuple, json.loads(step)))
    if kernel := CALLEES.get(path):
        return kernel
    raise ArgumentError(f"this graph calls the kernel {path}, which exists only in the process that traced it")


def _run(path: str, tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    pairs = zip(_merged(tensors, integers, kinds), kinds, strict=True)
    results = _kernel_at(path)(*(value.item() if kind == _FLOAT else value for value, kind in pairs))
    return list(results) if isinstance(results, tuple) else [results]


def _allocate(path: str, tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    program = _kernel_at(path)._program
    pairs = list(zip(program.parameters, _merged(tensors, integers, kinds), strict=True))
    shapes = [getattr(value, "shape", ()) for parameter, value in pairs if parameter.rank]
    constants = [int(value) for parameter, value in pairs if parameter.is_constant]
    sized = specialize(program, [_examples(shape) for shape in shapes], constants)
    found: Sequence[Sequence[Any]] = [sized.tensors[name].shape for name in sized.outputs]
    if symbols := [extent for shape in shapes for extent in shape if isinstance(extent, torch.SymInt)]:
        general = output_shapes(program, shapes, constants, {"min": torch.sym_min, "max": torch.sym_max})
        if general is not None and list(map(_examples, general)) == found:
            found = general
        else:
            for symbol in symbols:
                int(symbol)  # ties the graph to its present value
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
    types = [TORCH_TYPES[output.dtype] for output in program.outputs]
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in zip(found, types, strict=True)]


def _examples(shape: Sequence[Any]) -> tuple[int, ...]:
    """The extents of the call that is being traced, without tying the graph to them."""
    return tuple(int(extent.node.hint or extent) if isinstance(extent, torch.SymInt) else extent for extent in shape)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
    ctx.path, tensors, ctx.integers, ctx.kinds = inputs
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _backward(context: Any, gradients: Sequence[torch.Tensor | None]) -> Any:
    kinds = context.kinds

    def call(inputs: tuple[int, ...], outputs: tuple[int, ...], values: Sequence[Any]) -> Any:
        return _call_with(f"{context.path}/{json.dumps([inputs, outputs])}", values, kinds + _TENSOR * len(outputs))

    arguments = _merged(context.saved_tensors, context.integers, kinds)
    needed = _merged(context.needs_input_grad[1], [False] * len(context.integers), kinds)
    found = input_gradients(call, arguments, needed, gradients)
    of_tensors = [gradient for gradient, kind in zip(found, kinds, strict=True) if kind != _INTEGER]
    return None, of_tensors, None if context.integers else [], None  # PyTorch takes an empty list for one of tensors


_SCHEMA = "(str path, Tensor[] tensors, Scalar[] integers, str kinds) -> Tensor[]"
_operator = torch.library.custom_op("polyevo::call", _run, mutates_args=(), schema=_SCHEMA)
_operator.register_fake(_allocate)
_operator.register_autograd(_backward, setup_context=_save)
