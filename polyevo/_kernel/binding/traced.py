"""Binding under `torch.compile`, which must not look inside the checker."""

from collections.abc import Callable
from typing import Any

import torch


class _Held:
    """Dynamo cannot call an object that a constant function returns, but can call an attribute that it names."""


_HELD = _Held()


def found_in_graph(find: Callable[..., Any], *constants: Any) -> Any:
    """`find(*constants)`, run once as the graph is traced. The graph is tied to the values of `constants`."""
    return getattr(_HELD, _hold(find, *constants))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _hold(find: Callable[..., Any], *constants: Any) -> str:
    found = find(*constants)
    setattr(_HELD, name := f"kernel{id(found)}", found)
    return name
