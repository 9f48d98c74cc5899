"""Recurrent layers: one product for the inputs of all steps, and then a def with a block of steps.

The gradient of that def is derived as that of any kernel is.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from polyevo._kernel.definitions import define
from polyevo.runtime.call.custom_operator import call_operator

aten = torch.ops.aten

_HEAD = "def {name}({T}(S, B, {gates}, H) X, {T}({gates}, H, H) W, {T}({gates}, H) Bias, {T}(B, H) First"
_STEP = """
    for t in 0:S {{
        Last(b, h) = t > 0 ? Y(t - 1, b, h) : First(b, h)
        Sum(b, g, h) +=! Last(b, k) * W(g, h, k)
        Z(b, g, h) = Sum(b, g, h) + Bias(g, h)
        {update}
    }}
"""
_GATE = "(X(t, b, {0}, h) + Z(b, {0}, h))".format
# The gates, and what a step makes of them.
_CELLS = {
    "rnn_tanh": (1, f"Y(t, b, h) = tanh{_GATE(0)}"),
    "rnn_relu": (1, f"Y(t, b, h) = max({_GATE(0)}, 0)"),
    "gru": (
        3,
        f"Y(t, b, h) = (Last(b, h) - new) * sigmoid{_GATE(1)} + new"
        f" where new = tanh(X(t, b, 2, h) + sigmoid{_GATE(0)} * Z(b, 2, h))",
    ),
    "lstm": (
        4,
        f"C(t, b, h) = sigmoid{_GATE(1)} * (t > 0 ? C(t - 1, b, h) : Cell(b, h)) + sigmoid{_GATE(0)} * tanh{_GATE(2)}\n"
        f"        Y(t, b, h) = sigmoid{_GATE(3)} * tanh(C(t, b, h))",
    ),
}
_TYPES = {torch.float32: "float", torch.float64: "double"}
SOURCES: set[str] = set()  # of the defs that have been made


@cache
def _kernel(name: str, dtype: torch.dtype) -> Any:
    gates, update = _CELLS[name]
    ending = ", {T}(B, H) Cell) -> ({T}(S, B, H) Y, {T}(S, B, H) C)" if name == "lstm" else ") -> ({T}(S, B, H) Y)"
    text = (_HEAD + ending + " {{" + _STEP + "}}").format(name=name, T=_TYPES[dtype], gates=gates, update=update)
    kernel = define(text, filename=f"<{name}>")[name]
    SOURCES.add(kernel._key_source)
    return kernel


def _layer(
    name: str, x: Tensor, weights: Sequence[Tensor], states: Sequence[Tensor], is_reversed: bool
) -> tuple[Tensor, list[Tensor]]:
    """The outputs and the last states. `weights` has two matrices, and maybe their biases."""
    shape = _CELLS[name][0], states[0].shape[-1]
    biases = weights[2:] or (None, x.new_zeros(weights[1].shape[0]))
    inputs = functional.linear(x.flip(0) if is_reversed else x, weights[0], biases[0]).unflatten(-1, shape)
    found = call_operator(
        _kernel(name, x.dtype), [inputs, weights[1].unflatten(0, shape), biases[1].view(shape), *states]
    )
    histories = found if isinstance(found, tuple) else (found,)
    return histories[0].flip(0) if is_reversed else histories[0], [each[-1] for each in histories]


def _network(name: str, *given: Any, **_: Any) -> Any:
    """As `torch.lstm` and its kind. Packed sequences, projections and 16-bit floats get NotImplemented."""
    if len(given) != 9 or not isinstance(given[3], bool):
        return NotImplemented
    if given[0].dtype not in _TYPES or torch.is_autocast_enabled(given[0].device.type):
        return NotImplemented
    x, first, weights, has_biases, layers, dropout, is_training, is_both_ways, is_batch_first = given
    first, count, ways = first if name == "lstm" else [first], 4 if has_biases else 2, 1 + is_both_ways
    draws = dropout and is_training and layers > 1
    if len(weights) != layers * ways * count or not x.numel() or (draws and not x.is_cpu):  # cuDNN draws its own way
        return NotImplemented
    x, lasts = x.transpose(0, 1) if is_batch_first else x, []
    for layer in range(layers):
        x = functional.dropout(x, dropout) if draws and layer else x
        outputs = []
        for n in range(layer * ways, (layer + 1) * ways):
            output, last = _layer(name, x, weights[n * count :][:count], [each[n] for each in first], bool(n % ways))
            outputs.append(output)
            lasts.append(last)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*lasts, strict=True))


def _library_layer(x: Tensor, *given: Any) -> Any:
    """An LSTM's layer in oneDNN. Its workspace is None: a graph that reads it leaves the operator to PyTorch."""
    *weights, hidden, cell, is_reversed, batch_sizes = given[:8]
    has_biases, _, is_batch_first = given[11:14]
    if batch_sizes or is_batch_first or x.dtype not in _TYPES:
        return NotImplemented
    states = [each.view(x.shape[1], -1) for each in (hidden, cell)]
    output, lasts = _layer("lstm", x, weights[: 4 if has_biases else 2], states, is_reversed)
    return output, *(each.clone().view(hidden.shape) for each in lasts), None


NETWORKS: dict[Any, Callable[..., Any]] = {getattr(torch, name): partial(_network, name) for name in _CELLS}
LIBRARY_LAYERS: dict[Any, Callable[..., Any]] = {aten.mkldnn_rnn_layer.default: _library_layer}
