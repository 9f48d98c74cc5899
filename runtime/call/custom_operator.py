"""Kernels as one PyTorch operator, `polyevo::call`, which `torch.compile` and `torch.export` keep in their graphs.

An operator takes no objects, so it names its kernel by a path: a key, and then the input and output positions of each
gradient that is taken. A backward graph from PyTorch's disk cache can thus name a gradient that is not derived yet.
The def's text goes with it, for a process that loads a saved program and has no kernel under that key.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from polyevo.dsl.gradient.shapes import output_shapes
from polyevo.dsl.specialize import specialize
from polyevo.runtime.arrays.pytorch import TORCH_TYPES
from polyevo.runtime.call.autograd import input_gradients
from polyevo.runtime.call.callee import CALLEES, SAVED_PROGRAMS, Callee, gradient_key

# How each argument travels. A float comes in a tensor, or else each of its values would get a graph of its own.
_TENSOR, _INTEGER, _BOOL, _FLOAT = "tibf"
_AS_INTEGERS = _INTEGER + _BOOL


def call_operator(kernel: Callee, arguments: Sequence[Any]) -> Any:
    """None where the operator cannot express the call."""
    kinds = "".join([_kind(value) for value in arguments])
    if _TENSOR not in kinds or len(kinds) != len(arguments):
        return None
    values = [_packed(value, kind) for value, kind in zip(arguments, kinds, strict=True)]
    results = _call_with(kernel._key, kernel._key_source, values, kinds)
    return results[0] if len(results) == 1 else tuple(results)


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return _TENSOR
    if isinstance(value, (bool, torch.SymBool)):
        return _BOOL
    if isinstance(value, (float, torch.SymFloat)):
        return _FLOAT
    return _INTEGER if isinstance(value, (int, torch.SymInt)) else ""


def _packed(value: Any, kind: str) -> Any:
    if kind == _FLOAT:
        return torch.ones((), dtype=torch.float64, device="cpu") * value
    return (1 if value else 0) if kind == _BOOL else value


def _call_with(path: str, source: str, values: Sequence[Any], kinds: str) -> Any:
    tensors = [value for value, kind in zip(values, kinds, strict=True) if kind not in _AS_INTEGERS]
    integers = [value for value, kind in zip(values, kinds, strict=True) if kind in _AS_INTEGERS]
    return torch.ops.polyevo.call(path, source, tensors, integers, kinds)


def _merged(tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    sources = iter(tensors), iter(integers)
    return [next(sources[kind in _AS_INTEGERS]) for kind in kinds]


@cache  # which also keeps a kernel alive for the graphs that name it
def _kernel_at(path: str, source: str) -> Callee:
    parent, _, step = path.rpartition("/")
    if parent:
        return _kernel_at(parent, source)._gradient_for(*map(tuple, json.loads(step)))
    return CALLEES.get(path) or _defined(source, path.partition(":")[0])


@cache
def _defined(source: str, name: str) -> Callee:
    return SAVED_PROGRAMS.define(source, name)


def _run(path: str, source: str, tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    pairs = zip(_merged(tensors, integers, kinds), kinds, strict=True)
    values = [value.item() if kind == _FLOAT else bool(value) if kind == _BOOL else value for value, kind in pairs]
    results = _kernel_at(path, source)(*values)
    return list(results) if isinstance(results, tuple) else [results]


def _allocate(path: str, source: str, tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    program = _kernel_at(path, source)._program
    pairs = list(zip(program.parameters, _merged(tensors, integers, kinds), strict=True))
    shapes = [getattr(value, "shape", ()) for parameter, value in pairs if parameter.rank]
    constants = [_constant(value) for parameter, value in pairs if parameter.is_constant]
    symbols = [each for numbers in (*shapes, constants) for each in numbers if isinstance(each, torch.SymInt)]
    found: Sequence[Sequence[Any]] | None = None
    if symbols:
        found = output_shapes(program, shapes, constants, {"min": torch.sym_min, "max": torch.sym_max})
    if found is None or all(each.node.hint is not None for each in symbols):  # sizes that data decides have no example
        sized = specialize(program, list(map(_examples, shapes)), _examples(constants))
        exact = [sized.tensors[name].shape for name in sized.outputs]
        if found is None or list(map(_examples, found)) != exact:
            found = exact
            for symbol in symbols:
                int(symbol)  # ties the graph to its present value
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
    types = [TORCH_TYPES[output.dtype] for output in program.outputs]
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in zip(found, types, strict=True)]


def _constant(value: Any) -> Any:
    """The formulas of shapes presume that it is positive. The comparison ties the graph to that, and no more."""
    is_symbolic = isinstance(value, torch.SymInt) and (value.node.hint is None or value >= 1)
    return value if is_symbolic else int(value)


def _examples(numbers: Sequence[Any]) -> tuple[int, ...]:
    """Their values in the call that is being traced, without tying the graph to them."""
    hints = [each.node.hint if isinstance(each, torch.SymInt) else each for each in numbers]
    return tuple(int(each if hint is None else hint) for each, hint in zip(numbers, hints, strict=True))


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
    ctx.path, ctx.source, tensors, ctx.integers, ctx.kinds = inputs
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _backward(context: Any, gradients: Sequence[torch.Tensor | None]) -> Any:
    kinds = context.kinds

    def call(inputs: tuple[int, ...], outputs: tuple[int, ...], values: Sequence[Any]) -> Any:
        path = gradient_key(context.path, inputs, outputs)
        return _call_with(path, context.source, values, kinds + _TENSOR * len(outputs))

    arguments = _merged(context.saved_tensors, context.integers, kinds)
    needed = _merged(context.needs_input_grad[2], [False] * len(context.integers), kinds)
    found = input_gradients(call, arguments, needed, gradients)
    of_tensors = [gradient for gradient, kind in zip(found, kinds, strict=True) if kind not in _AS_INTEGERS]
    # PyTorch takes an empty list for one of tensors.
    return None, None, of_tensors, None if context.integers else [], None


_SCHEMA = "(str path, str source, Tensor[] tensors, SymInt[] integers, str kinds) -> Tensor[]"
_operator = torch.library.custom_op("polyevo::call", _run, mutates_args=(), schema=_SCHEMA)
_operator.register_fake(_allocate)
_operator.register_autograd(_backward, setup_context=_save)
