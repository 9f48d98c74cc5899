"""Joins a call to PyTorch's autograd, in both modes, and to the transforms of `torch.func`.

Each rule calls another kernel, which comes here in turn. This module is imported only by programs that have imported
PyTorch.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.autograd import forward_ad

from polyevo._core.errors import ArgumentError
from polyevo.runtime import torch_private
from polyevo.runtime.call.callee import OwnGradient, Transformable, as_result, as_results, float_positions
from polyevo.runtime.frozen import withdraw_promise
from polyevo.runtime.torch_private import is_in_forward_ad

_LEGACY_LEVELS = range(63, 0, -1)


def is_tracked(values: Sequence[Any]) -> bool:
    """Whether any of them requires a gradient, or carries a tangent."""
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return True
    return is_in_forward_ad() and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)


def call_tracked(kernel: Transformable, arguments: Sequence[Any]) -> Any:
    return _named(_Call, kernel._program.name).apply(kernel, *arguments)


def call_transformed(kernel: Transformable, arguments: Sequence[Any]) -> Any:
    """Under a transform of `torch.func`."""
    innermost = torch_private.current_transform()
    if innermost.key().name != "Functionalize":
        return _named(_TransformedCall, kernel._program.name).apply(kernel, *arguments)
    # An autograd function has no rule for this transform, and a call that changes nothing needs none.
    transform = torch_private.FunctorchFunctionalizeAPI(innermost)
    unwrapped = transform.unwrap_tensors(tuple(arguments))
    with transform.redispatch_to_next():
        result = kernel(*unwrapped)
    return transform.wrap_tensors(result)


@lru_cache(maxsize=1024)
def _named(function: type, name: str) -> Any:
    """The profiler, `grad_fn` and autograd's errors show a function by the name of its class."""
    return type(f"polyevo::{name}", (function,), {})


def _call_batched(kernel: Transformable, arguments: Sequence[Any], dimensions: Sequence[int | None]) -> Any:
    """For each value along these dimensions of the arguments. The outputs have theirs first."""
    moved = {at: arguments[at].movedim(each, 0) for at, each in enumerate(dimensions) if each is not None}
    programs = [kernel._program, *([own.kernel._program] if (own := kernel._own_gradient) else [])]
    constants = [each.parameters[at].name for each in programs for at in moved if each.parameters[at].is_constant]
    if not constants:
        return kernel._batched_for(tuple(moved))(*(moved.get(at, each) for at, each in enumerate(arguments)))
    # Each value of a constant may have other ranges, so no one program serves them all.
    calls = [
        as_results(kernel(*(moved[at][sample] if at in moved else each for at, each in enumerate(arguments))))
        for sample in range(len(moved[min(moved)]))
    ]
    if len({tuple(result.shape for result in results) for results in calls}) != 1:
        raise ArgumentError(
            f"vmap runs over the constant `{constants[0]}` of {kernel._program.name}, so it needs one value or more, "
            "which all give outputs of the same shapes"
        )
    return as_result([torch.stack(results) for results in zip(*calls, strict=True)])


def call_legacy_batched(kernel: Transformable, arguments: Sequence[Any]) -> Any:
    """`is_grads_batched` and `vectorize=True` use an older `vmap`, which takes no rules. This peels its last level.

    Taking a level from a tensor that lacks it gives a dimension of the length that is asked for, which is 0 here.
    """
    for level in _LEGACY_LEVELS:
        peeled = {
            at: tensor
            for at, each in enumerate(arguments)
            if isinstance(each, torch.Tensor) and torch_private.is_legacy_batched(each)
            if len(tensor := torch_private.remove_legacy_batch(each, level, 0, 0))
        }
        if peeled:
            values = [peeled.get(at, each) for at, each in enumerate(arguments)]
            results = as_results(
                _call_batched(kernel, values, [0 if at in peeled else None for at in range(len(values))])
            )
            return as_result([torch_private.add_legacy_batch(each, 0, level) for each in results])
    raise ArgumentError(f"{kernel._program.name} cannot take an empty batch of gradients")


def _save(context: Any, kernel: Transformable, arguments: Sequence[Any], result: Any) -> None:
    context.kernel = kernel
    context.outputs = [(each.shape, each.dtype, each.device) for each in as_results(result)]
    # Autograd notices when a saved tensor changes. It cannot watch other arrays, so those are copied.
    context.others = [None if isinstance(each, torch.Tensor) else _snapshot(each) for each in arguments]
    tensors = [each if isinstance(each, torch.Tensor) else None for each in arguments]
    context.save_for_backward(*tensors)
    context.save_for_forward(*tensors)
    context.set_materialize_grads(False)


def _thaw(context: Any, kernel: Transformable, arguments: Sequence[Any]) -> None:
    """Keep nothing of a frozen tensor that gets a gradient. Fused optimizers and `gradcheck` write to it uncounted."""
    for at, parameter in enumerate(kernel._program.parameters, 1):
        if parameter.is_frozen and context.needs_input_grad[at] and torch_private.has_storage(arguments[at - 1]):
            withdraw_promise(arguments[at - 1].untyped_storage())


def _snapshot(value: Any) -> Any:
    return value.copy() if hasattr(value, "copy") else value


def _saved_arguments(context: Any) -> list[Any]:
    pairs = zip(context.saved_tensors, context.others, strict=True)
    return [other if tensor is None else tensor for tensor, other in pairs]


def _zeros_like_output(context: Any, position: int) -> torch.Tensor:
    shape, dtype, device = context.outputs[position]
    return torch.zeros(shape, dtype=dtype, device=device)


def _own_result(own: OwnGradient, position: int, results: Sequence[Any], argument: torch.Tensor) -> Any:
    """Autograd would silently sum a gradient that has too large a shape."""
    place = own.inputs.index(position)
    result = results[place].sum(own.summed[place]) if own.summed[place] else results[place]
    if result.shape != argument.shape:
        program = own.kernel._program
        raise ArgumentError(
            f"`{program.outputs[place].name}` of {program.name} has the shape {tuple(result.shape)}, but it is the "
            f"gradient of an argument of the shape {tuple(argument.shape)}"
        )
    return result


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """Saves only the inputs."""

    @staticmethod
    def forward(context: Any, kernel: Transformable, *arguments: Any) -> Any:
        _thaw(context, kernel, arguments)
        result = kernel(*arguments)
        _thaw(context, kernel, arguments)
        _save(context, kernel, arguments, result)
        return result

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        kernel, arguments = context.kernel, _saved_arguments(context)
        inputs = tuple(at for at, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed)
        outputs = tuple(at for at, gradient in enumerate(gradients) if gradient is not None)
        found = {}
        if inputs and outputs:
            backward, own = kernel._backward_for(inputs, outputs), kernel._own_gradient
            outputs = float_positions(kernel._program.outputs) if own else outputs
            given = (_zeros_like_output(context, at) if gradients[at] is None else gradients[at] for at in outputs)
            results = as_results(backward(*arguments, *given))
            if own:
                results = tuple(_own_result(own, at, results, arguments[at]) for at in inputs)
            # A scalar may lie on the CPU beside tensors on a GPU.
            found = {at: result.to(arguments[at].device) for at, result in zip(inputs, results, strict=True)}
        return None, *(found.get(at) for at in range(len(arguments)))

    @staticmethod
    def jvp(context: Any, _: None, *tangents: torch.Tensor | None) -> Any:
        # Only a kernel may touch the tangents. PyTorch's operators would not show here to an outer `jvp`.
        inputs = tuple(at for at, tangent in enumerate(tangents) if tangent is not None)
        outputs, found = float_positions(context.kernel._program.outputs), {}
        if inputs and outputs:
            zeros = (_zeros_like_output(context, at) for at in outputs)
            arguments = *_saved_arguments(context), *zeros, *(tangents[at] for at in inputs)
            found = dict(zip(outputs, as_results(context.kernel._tangent_for(inputs)(*arguments)), strict=True))
        return as_result([found.get(at) for at in range(len(context.outputs))])


class _TransformedCall(_Call):
    """The form that `torch.func` needs, which takes several times as long to apply."""

    @staticmethod
    def forward(kernel: Transformable, *arguments: Any) -> Any:  # type: ignore[override]
        return kernel(*arguments)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: Any) -> None:
        _save(context, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(_: Any, dimensions: Sequence[int | None], kernel: Transformable, *arguments: Any) -> Any:
        return _call_batched(kernel, arguments, dimensions[1:]), 0
