"""Generated, tuned kernels for PyTorch code: traced functions, losses and whole models."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyevo.torch import losses
    from polyevo.torch._autogen.wrappers import autogen, autogen_loss
    from polyevo.torch._model_tuning.tasks import extract_tasks
    from polyevo.torch._model_tuning.tuning import tune_model
    from polyevo.torch._vocab_parallel import fused_vocab_parallel_cross_entropy

__all__ = ["autogen", "autogen_loss", "extract_tasks", "fused_vocab_parallel_cross_entropy", "losses", "tune_model"]

# Imported on first use, since PyTorch's tracers take seconds to load.
_HOMES = {
    "autogen": "_autogen.wrappers",
    "autogen_loss": "_autogen.wrappers",
    "extract_tasks": "_model_tuning.tasks",
    "fused_vocab_parallel_cross_entropy": "_vocab_parallel",
    "tune_model": "_model_tuning.tuning",
}


def __getattr__(name: str) -> Any:
    if name == "losses":
        return importlib.import_module(f"{__name__}.losses")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
