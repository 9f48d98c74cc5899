"""Joins a call to PyTorch's autograd. This module is imported only by programs that have imported PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from polyevo._core.errors import ArgumentError
from polyevo.runtime.call.callee import Callee
from polyevo.runtime.torch_private import are_functorch_transforms_active


def is_tracked(arguments: Sequence[Any]) -> bool:
    return bool(torch.is_grad_enabled()) and any(
        isinstance(argument, torch.Tensor) and argument.requires_grad for argument in arguments
    )


def call_tracked(kernel: Callee, arguments: Sequence[Any], outs: Sequence[Any]) -> Any:
    if outs:
        raise ArgumentError(
            f"`out` cannot be given to {kernel._program.name} while an input requires a gradient, which would be "
            "lost: call it under torch.no_grad(), or detach the input"
        )
    function = _TransformedCall if are_functorch_transforms_active() else _Call
    return function.apply(kernel, *arguments)


def input_gradients(
    call: Callable[[tuple[int, ...], tuple[int, ...], Sequence[Any]], Sequence[Any]],
    arguments: Sequence[Any],
    needed: Sequence[bool],
    output_gradients: Sequence[torch.Tensor | None],
) -> list[torch.Tensor | None]:
    """One for each argument. `call` runs the gradient kernel for the inputs and outputs at the given positions."""
    inputs = tuple(position for position, is_needed in enumerate(needed) if is_needed)
    outputs = tuple(position for position, gradient in enumerate(output_gradients) if gradient is not None)
    found: dict[int, torch.Tensor] = {}
    if inputs and outputs:
        results = call(inputs, outputs, [*arguments, *(output_gradients[position] for position in outputs)])
        # A scalar may lie on the CPU beside tensors on a GPU.
        found = {at: result.to(arguments[at].device) for at, result in zip(inputs, results, strict=True)}
    return [found.get(position) for position in range(len(arguments))]


def _save(context: Any, kernel: Callee, arguments: Sequence[Any]) -> None:
    context.kernel = kernel
    # Autograd notices when a saved tensor changes. It cannot watch other arrays, so those are copied.
    context.others = [None if isinstance(each, torch.Tensor) else _snapshot(each) for each in arguments]
    context.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in arguments))
    context.set_materialize_grads(False)


def _snapshot(value: Any) -> Any:
    return value.copy() if hasattr(value, "copy") else value


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """Saves only the inputs. The backward pass is a kernel's call too, so it can be differentiated in turn."""

    @staticmethod
    def forward(context: Any, kernel: Callee, *arguments: Any) -> Any:
        result = kernel(*arguments)
        _save(context, kernel, arguments)
        return result

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        def call(inputs: tuple[int, ...], outputs: tuple[int, ...], values: Sequence[Any]) -> Sequence[Any]:
            results = context.kernel._gradient_for(inputs, outputs)(*values)
            return results if isinstance(results, tuple) else (results,)

        pairs = zip(context.saved_tensors, context.others, strict=True)
        arguments = [other if tensor is None else tensor for tensor, other in pairs]
        return None, *input_gradients(call, arguments, context.needs_input_grad[1:], gradients)


class _TransformedCall(_Call):
    """The form that `torch.func.grad` needs, which takes several times as long to apply."""

    @staticmethod
    def forward(kernel: Callee, *arguments: Any) -> Any:  # type: ignore[override]
        return kernel(*arguments)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: Any) -> None:
        _save(context, inputs[0], inputs[1:])
