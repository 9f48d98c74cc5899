"""Makes Dynamo guard all that it can, and read code as eager mode does, for the time of one capture."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import fx

from polyevo.runtime.torch_private import (
    AttrSource,
    ConstantVariable,
    GlobalSource,
    GuardBuilder,
    InliningInstructionTranslator,
    TorchDispatchMode,
    VariableBuilder,
    convert_frame,
    dynamo_config,
    dynamo_utils,
)
from polyevo.torch._autogen.capture import validation_in
from polyevo.torch._lowering.decomposing.losses import LOSSES
from polyevo.torch._lowering.decomposing.recurrent import NETWORKS

SCOPE = "___globals"  # starts the name under which Dynamo's guards find a `_Globals`
# By default Dynamo trades some guards for speed. A release that lacks one of these settings goes without it.
_SETTINGS = {
    "allow_ignore_mark_dynamic": True,
    "allow_rnn": True,
    "assume_dunder_attributes_remain_unchanged": False,
    "assume_static_by_default": True,
    "automatic_dynamic_shapes": False,
    "guard_nn_modules": True,
    "ignore_logging_functions": set(),
    "inline_inbuilt_nn_modules": True,
    "optimize_ddp": False,
    "record_runtime_overhead": False,  # marks for the profiler, which slow every call
    "reorderable_logging_functions": set(),
    "skip_guards_on_constant_func_defaults": False,
    "skip_nnmodule_hook_guards": False,
    "skip_no_tensor_aliasing_guards_on_parameters": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "specialize_float": True,
    "specialize_int": True,
    "suppress_errors": False,
    "trace_autograd_ops": True,
    "use_numpy_random_stream": True,
    "use_recursive_dict_tags_for_guards": False,
}
_TAKE_CLASSES = torch.nn.functional.cross_entropy, torch.nn.functional.nll_loss


@contextlib.contextmanager
def strictly() -> Iterator[None]:
    """Dynamo's settings are the whole process's, so no other thread may compile meanwhile."""
    with convert_frame.compile_lock, warnings.catch_warnings(action="ignore"):
        changes = {name: value for name, value in _SETTINGS.items() if getattr(dynamo_config, name, value) != value}
        with (
            dynamo_config.patch(changes),
            _wrapped(dynamo_utils, "run_node", _run_node),
            _wrapped(VariableBuilder, "_wrap", _wrap),
            _wrapped(InliningInstructionTranslator, "get_globals_source_and_value", _find_global),
            # It logs a traceback for a call that PyTorch refuses, whose own error the user will see.
            mock.patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True),
        ):
            yield


def _wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *arguments: wrapper(original, *arguments))


class _OurLosses(TorchDispatchMode):  # type: ignore[misc]
    """PyTorch's formulas for tensors without data refuse some targets that its kernels take."""

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return LOSSES.get(operator, operator)(*arguments, **keywords or {})


def _run_node(original: Callable[..., Any], tracer: Any, node: fx.Node, *others: Any) -> Any:
    # PyTorch's formula would fix the number of steps.
    if node.target in NETWORKS and (results := NETWORKS[node.target](*others[0])) is not NotImplemented:
        return results
    with _OurLosses() if node.target in _TAKE_CLASSES else validation_in(node.target):
        return original(tracer, node, *others)


def _wrap(original: Callable[..., Any], builder: Any, value: Any) -> Any:
    """To eager mode a NumPy scalar is a number. Dynamo would make it a tensor, which no branch or option takes."""
    if not isinstance(value, np.integer | np.float16 | np.float32 | np.float64):
        return original(builder, value)
    builder.install_guards(GuardBuilder.TYPE_MATCH, GuardBuilder.EQUALS_MATCH)
    return ConstantVariable.create(value.item())


class _Globals:
    """Has a function's globals as its attributes."""


def _find_global(original: Callable[..., Any], translator: Any, name: str) -> Any:
    """Dynamo guards the module that the globals are named after. Under `exec`, `runpy` or doctest that is another."""
    scope = translator.f_globals
    if getattr(sys.modules.get(scope.get("__name__", "")), "__dict__", None) is scope:
        return original(translator, name)
    holder = _Globals()
    holder.__dict__ = scope
    source = GlobalSource(translator.output.install_global_by_id(SCOPE, holder))
    return holder, VariableBuilder(translator, source)(holder), AttrSource(source, name)
