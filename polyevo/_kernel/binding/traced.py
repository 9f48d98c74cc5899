"""Binding under `torch.compile`."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def constant_in_graph(find: Callable[..., Any], *arguments: Any) -> Any:
    """Dynamo runs this once as it traces, and does not look inside."""
    return find(*arguments)
