"""A call while PyTorch records a graph. Importing this loads Dynamo, which the operator alone does not need."""

from collections.abc import Sequence
from typing import Any

import torch

from polyevo.runtime.call.callee import Callee
from polyevo.runtime.call.custom_operator import call_operator


def call_in_graph(kernel: Callee, arguments: Sequence[Any], out: Any, named: dict[str, Any]) -> Any:
    """Dynamo traces this in place of a call. What the operator cannot express runs between two graphs."""
    names = kernel._parameter_names[len(arguments) :]
    if out is None and len(arguments) <= kernel._arity and set(named) == set(names):
        result = call_operator(kernel, [*arguments, *(named[name] for name in names)])
        if result is not None:
            return result
    return _call_outside(kernel, arguments, out, named)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside(kernel: Callee, arguments: Sequence[Any], out: Any, named: dict[str, Any]) -> Any:
    return kernel(*arguments, out=out, **named)
