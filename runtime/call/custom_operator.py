"""Kernels as one PyTorch operator, `polyevo::call`, which graphs record and dispatch modes see.

An operator takes no objects, so it names its kernel by a path: a def's key, and then each step that derives the kernel
from it. A graph from PyTorch's disk cache can thus name a gradient that is not derived yet. The def's text goes with
it, for a process that loads a saved program and has no kernel under that key.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from polyevo._core.errors import ArgumentError
from polyevo.dsl.gradient.shapes import output_shapes
from polyevo.dsl.program import Program
from polyevo.dsl.specialize import specialize
from polyevo.runtime import torch_private
from polyevo.runtime.arrays.pytorch import TORCH_TYPES, call_unintercepted
from polyevo.runtime.call.arguments import read_inputs, read_scalar, wrong_rank, wrong_type
from polyevo.runtime.call.autocast import in_declared_types
from polyevo.runtime.call.autograd import call_legacy_batched, call_tracked, call_transformed, is_tracked
from polyevo.runtime.call.callee import SAVED_PROGRAMS, Callee, as_result, as_results

# How each argument travels. A float comes in a tensor, or else each of its values would get a graph of its own.
_TENSOR, _INTEGER, _BOOL, _FLOAT = "tibf"
_AS_INTEGERS = _INTEGER + _BOOL


def call_operator(kernel: Callee, arguments: Sequence[Any]) -> Any:
    """None where the operator cannot express the call."""
    kinds = "".join([_kind(value) for value in arguments])
    if _TENSOR not in kinds or len(kinds) != len(arguments):
        return None
    return _call_with(kernel, kinds, [_packed(value, kind) for value, kind in zip(arguments, kinds, strict=True)])


def inform_flop_counters() -> None:
    """Each copies PyTorch's formulas as it is made, which may have been before this module was imported."""
    for formulas in _flop_formulas():
        formulas.setdefault(torch.ops.polyevo.call, _operations)


def count_flops(kernel: Callee, arguments: Sequence[Any]) -> None:
    """Of a call that the operator cannot express. The counters are shown its like on meta tensors."""
    if not _flop_formulas():
        return
    inform_flop_counters()
    workload = read_inputs(kernel._program, arguments).workload
    shapes, constants = iter(workload.shapes), iter(workload.constants)
    stand_ins = [
        next(constants)
        if each.is_constant
        else torch.empty(next(shapes) if each.rank else (), dtype=TORCH_TYPES[each.dtype], device="meta")
        for each in kernel._program.parameters
    ]
    call_operator(kernel, stand_ins)


def _flop_formulas() -> list[dict[Any, Any]]:
    """Those of each counter that is active."""
    found = (getattr(getattr(mode, "counter", mode), "flop_registry", None) for mode in torch_private.dispatch_modes())
    return [each for each in found if isinstance(each, dict)]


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


def _call_with(kernel: Callee, kinds: str, values: Sequence[Any]) -> Any:
    tensors = [value for value, kind in zip(values, kinds, strict=True) if kind not in _AS_INTEGERS]
    integers = [value for value, kind in zip(values, kinds, strict=True) if kind in _AS_INTEGERS]
    return as_result(torch.ops.polyevo.call(kernel._key, kernel._key_source, tensors, integers, kinds))


class _ThroughOperator:
    """A kernel whose calls go through the operator, with packed arguments. So do those of all that derives from it."""

    def __init__(self, kernel: Callee, kinds: str) -> None:
        self.kernel, self.kinds = kernel, kinds.ljust(kernel._arity, _TENSOR)
        self._program, self._own_gradient = kernel._program, kernel._own_gradient

    def __call__(self, /, *values: Any) -> Any:
        return _call_with(self.kernel, self.kinds, values)

    def _backward_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "_ThroughOperator":
        return _ThroughOperator(self.kernel._backward_for(inputs, outputs), self.kinds)

    def _tangent_for(self, inputs: tuple[int, ...]) -> "_ThroughOperator":
        return _ThroughOperator(self.kernel._tangent_for(inputs), self.kinds)

    def _batched_for(self, positions: tuple[int, ...]) -> "_ThroughOperator":
        return _ThroughOperator(self.kernel._batched_for(positions), self.kinds)


def merged_arguments(tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    sources = iter(tensors), iter(integers)
    return [next(sources[kind in _AS_INTEGERS]) for kind in kinds]


def _apply(
    rule: Callable[[_ThroughOperator, Sequence[Any]], Any],
    path: str,
    source: str,
    tensors: Sequence[Any],
    integers: Sequence[Any],
    kinds: str,
) -> list[Any]:
    kernel = _ThroughOperator(SAVED_PROGRAMS.kernel_at(path, source), kinds)
    return list(as_results(rule(kernel, merged_arguments(tensors, integers, kinds))))


def _autocast(kernel: _ThroughOperator, values: Sequence[Any]) -> Any:
    cast = in_declared_types(kernel._program, values)
    with torch_private.DisableAutocast():
        return kernel(*cast)


def _autograd(path: str, source: str, tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> Any:
    if is_tracked(tensors):
        return _apply(call_tracked, path, source, tensors, integers, kinds)
    with torch_private.BelowAutograd():
        return torch.ops.polyevo.call.default(path, source, tensors, integers, kinds)


def _run(path: str, source: str, tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    pairs = zip(merged_arguments(tensors, integers, kinds), kinds, strict=True)
    values = [value.item() if kind == _FLOAT else bool(value) if kind == _BOOL else value for value, kind in pairs]
    kernel = SAVED_PROGRAMS.kernel_at(path, source)
    return list(as_results(call_unintercepted(kernel, kernel._program.name, values, None)))


def _allocate(path: str, source: str, tensors: Sequence[Any], integers: Sequence[Any], kinds: str) -> list[Any]:
    program, values = SAVED_PROGRAMS.kernel_at(path, source)._program, merged_arguments(tensors, integers, kinds)
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
    _check_arguments(program, values, kinds, device)
    shapes, constants = _sizes(program, values)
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
    types = [TORCH_TYPES[output.dtype] for output in program.outputs]
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in zip(found, types, strict=True)]


def _operations(path: str, source: str, tensors: Sequence[Any], integers: Sequence[Any], kinds: str, **_: Any) -> int:
    kernel = SAVED_PROGRAMS.kernel_at(path, source)
    shapes, constants = _sizes(kernel._program, merged_arguments(tensors, integers, kinds))
    return kernel._operations(list(map(_examples, shapes)), _examples(constants))


def _check_arguments(program: Program, values: Sequence[Any], kinds: str, device: torch.device) -> None:
    """Refuse what a call with data would, as far as that can be told without."""
    for parameter, value, kind in zip(program.parameters, values, kinds, strict=True):
        subject, shape = f"argument `{parameter.name}` of {program.name}", tuple(getattr(value, "shape", ()))
        if len(shape) != parameter.rank:
            raise wrong_rank(subject, parameter.rank, shape)
        if kind != _TENSOR:
            number = 0.5 if kind == _FLOAT else 0 if isinstance(value, torch.SymInt) else value
            read_scalar(bool(number) if kind == _BOOL else number, parameter.dtype, subject)
        elif value.dtype != TORCH_TYPES[parameter.dtype]:
            raise wrong_type(subject, parameter.dtype, str(value.dtype).removeprefix("torch."))
        elif value.device != device and (shape or not value.is_cpu):
            raise ArgumentError(f"{subject} is on {value.device}, but the call's other arrays are on {device}")
        elif parameter.is_constant and value.device.type == "meta":
            raise ArgumentError(f"{subject} is a constant, on which shapes may depend, but a meta tensor has no value")


def _sizes(program: Program, values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The shapes and the constants."""
    pairs = list(zip(program.parameters, values, strict=True))
    shapes = [value.shape for parameter, value in pairs if parameter.rank]
    return shapes, [_constant(value) for parameter, value in pairs if parameter.is_constant]


def _constant(value: Any) -> Any:
    """The formulas of shapes presume that it is positive. The comparison ties the graph to that, and no more."""
    is_symbolic = isinstance(value, torch.SymInt) and (value.node.hint is None or value >= 1)
    return value if is_symbolic else int(value)


def _examples(numbers: Sequence[Any]) -> tuple[int, ...]:
    """Their values in the call that is being traced, without tying the graph to them."""
    hints = [each.node.hint if isinstance(each, torch.SymInt) else each for each in numbers]
    return tuple(int(each if hint is None else hint) for each, hint in zip(numbers, hints, strict=True))


# Not `torch.library.custom_op`, whose autograd drops tangents and refuses `torch.func.grad`.
_library = torch.library.Library("polyevo", "FRAGMENT")
_library.define(
    "call(str path, str source, Tensor[] tensors, SymInt[] integers, str kinds) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.impl("call", partial(_apply, call_transformed), "FuncTorchDynamicLayerFrontMode")
_library.impl("call", partial(_apply, call_legacy_batched), "Batched")
_library.impl("call", partial(_apply, _autocast), "AutocastCPU")
_library.impl("call", partial(_apply, _autocast), "AutocastCUDA")
_library.impl("call", _autograd, "Autograd")
_library.impl("call", torch_private.disable_dynamo(_run), "CompositeExplicitAutograd")
torch.library.register_fake("polyevo::call", _allocate, lib=_library)
register_flop_formula(torch.ops.polyevo.call, get_raw=True)(_operations)
