"""A benchmark that fell back to eager PyTorch would time PyTorch against itself, and its results would be right."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch._dynamo

from polyevo.runtime.call.dispatch import Dispatcher
from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.runs.run import KernelRun

_TO_PYTORCH = "runs eagerly|polyevo.* to PyTorch|found no graph"
_TO_DEFAULT_OPTIONS = "gave no result|stays untuned|uses the default options|tune_model (tuned nothing|stops early)"


@contextlib.contextmanager
def refusing_fallbacks() -> Iterator[None]:
    """Make it an error if polyevo or `torch.compile` gives up on any part, or if tuning leaves the default options."""
    unserved = RuntimeError("a region ran in PyTorch, since its kernel was not written for the sizes")
    with (
        warnings.catch_warnings(),
        torch._dynamo.config.patch(fail_on_recompile_limit_hit=True),
        mock.patch.object(RegionKernel, "fall_back", side_effect=unserved),
    ):
        warnings.filterwarnings("error", f"(?s).*({_TO_PYTORCH}|{_TO_DEFAULT_OPTIONS})", UserWarning)
        yield


def require_kernels(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, if it ran a generated kernel. This also catches a fallback that gives no warning."""
    calls = 0

    def counting(kind: type, method: str) -> contextlib.AbstractContextManager[Any]:
        def counted(*inputs: Any, **named: Any) -> Any:
            nonlocal calls
            calls += 1
            return original(*inputs, **named)

        original = getattr(kind, method)
        return mock.patch.object(kind, method, counted)

    with counting(Dispatcher, "__call__"), counting(KernelRun, "_launch"):
        result = function(*arguments)
    if not calls:
        raise RuntimeError(f"{name} ran no generated kernel")
    return result


def require_kernels_both_ways(name: str, loss: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> None:
    value = require_kernels(name, loss, *inputs).sum()
    varied = [each for each in inputs if each.requires_grad]
    require_kernels(f"the backward pass of {name}", torch.autograd.grad, value, varied)
