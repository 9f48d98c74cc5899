"""Every name that polyevo takes from PyTorch's private modules, which any of its releases may move.

Each is looked up on first use. So a plain call never waits for Dynamo to load, and a name that is gone breaks only the
feature that needs it.
"""

import pkgutil
import threading
from typing import Any

from torch.autograd import forward_ad, profiler
from torch.utils import _python_dispatch

HOMES = {
    # Nested containers
    "tree_flatten": "torch.utils._pytree:tree_flatten",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
    "tree_map_only": "torch.utils._pytree:tree_map_only",
    "tree_unflatten": "torch.utils._pytree:tree_unflatten",
    # Operators, and the modes that intercept them
    "OpOverload": "torch._ops:OpOverload",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "is_in_torch_dispatch_mode": "torch.utils._python_dispatch:is_in_torch_dispatch_mode",
    "dispatch_stack_length": "torch._C:_len_torch_dispatch_stack",
    "dispatch_modes": "torch.utils._python_dispatch:_get_current_dispatch_mode_stack",
    "disable_current_modes": "torch.utils._python_dispatch:_disable_current_modes",
    "no_python_dispatcher": "torch._dispatch.python:no_python_dispatcher",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "fused_encoder_layer": "torch:_transformer_encoder_layer_fwd",
    "fused_attention": "torch:_native_multi_head_attention",
    "DisableAutocast": "torch._C:_DisableAutocast",
    "is_any_autocast_enabled": "torch._C:_is_any_autocast_enabled",
    "ProfiledSpan": "torch._C:_profiler._RecordFunctionFast",
    "DisableTorchFunction": "torch._C:DisableTorchFunction",
    "core_aten_decompositions": "torch._decomp:core_aten_decompositions",
    "decomposition_table": "torch._decomp:decomposition_table",
    "get_decompositions": "torch._decomp:get_decompositions",
    # Tensors, with data and without
    "has_storage": "torch._C:_has_storage",
    "is_zero_tensor": "torch:_is_zerotensor",
    "data_address": "torch._C:_data_address",  # of its storage, which `data_ptr` would take for a write
    "empty_on_cpu": "torch._C:_dynamo.guards._empty_strided_cpu",  # `empty_strided`, without the dispatcher
    "lazy_clone": "torch:_lazy_clone",
    "is_copy_on_write": "torch._C:_is_cow_tensor",
    "storage_use_count": "torch._C:_storage_Use_Count",
    "current_raw_stream": "torch._C:_cuda_getCurrentRawStream",  # only in builds for CUDA
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "FakeTensorMode": "torch._subclasses.fake_tensor:FakeTensorMode",
    "DataDependentOutputException": "torch._subclasses.fake_tensor:DataDependentOutputException",
    "DynamicOutputShapeException": "torch._subclasses.fake_tensor:DynamicOutputShapeException",
    # Transforms
    "are_functorch_transforms_active": "torch._C:_are_functorch_transforms_active",
    "current_transform": "torch._functorch.pyfunctorch:retrieve_current_functorch_interpreter",
    "is_transformed": "torch._C:_functorch.is_functorch_wrapped_tensor",
    "unwrap_if_dead": "torch._C:_functorch.unwrap_if_dead",
    "FunctorchFunctionalizeAPI": "torch._subclasses.functional_tensor:FunctorchFunctionalizeAPI",
    "is_legacy_batched": "torch._C:_functorch.is_legacy_batchedtensor",
    "add_legacy_batch": "torch:_add_batch_dim",
    "remove_legacy_batch": "torch:_remove_batch_dim",
    # Autograd
    "BelowAutograd": "torch._C:_AutoDispatchBelowAutograd",
    "current_autograd_node": "torch._C:_current_autograd_node",
    "next_sequence_number": "torch._C:_autograd._get_sequence_nr",
    "set_grad_enabled": "torch._C:_set_grad_enabled",
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "TracingContext": "torch._guards:TracingContext",
    "OutputType": "torch._functorch._aot_autograd.schemas:OutputType",
    "SubclassCreationMeta": "torch._functorch._aot_autograd.schemas:SubclassCreationMeta",
    # Dynamo
    "disable_dynamo": "torch._compile:_disable_dynamo",
    "TensorGuards": "torch._C:_dynamo.guards.TensorGuards",
    "cache_entries": "torch._C:_dynamo.eval_frame._debug_get_cache_entry_list",
    "reset_code": "torch._C:_dynamo.eval_frame.reset_code",
    "set_eval_frame": "torch._C:_dynamo.eval_frame.set_eval_frame",
    "dynamo_config": "torch._dynamo:config",
    "dynamo_guards": "torch._dynamo.guards",
    "dynamo_utils": "torch._dynamo.utils",
    "convert_frame": "torch._dynamo.convert_frame",
    "maybe_mark_dynamic": "torch._dynamo:maybe_mark_dynamic",
    "optimize": "torch._dynamo:optimize",
    "GuardBuilder": "torch._dynamo.guards:GuardBuilder",
    "AttrSource": "torch._dynamo.source:AttrSource",
    "ConstantSource": "torch._dynamo.source:ConstantSource",
    "GlobalSource": "torch._dynamo.source:GlobalSource",
    "InstructionTranslator": "torch._dynamo.symbolic_convert:InstructionTranslator",
    "InliningInstructionTranslator": "torch._dynamo.symbolic_convert:InliningInstructionTranslator",
    "ConstantVariable": "torch._dynamo.variables:ConstantVariable",
    "VariableBuilder": "torch._dynamo.variables.builder:VariableBuilder",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = pkgutil.resolve_name(HOMES[name])
    return value


def version_of(tensor: Any) -> int | None:
    """It counts the writes that autograd knows of."""
    return None if tensor.is_inference() else int(tensor._version)


def holders_of(tensor: Any) -> tuple[int, int]:
    """The references in C++ to it and to its storage."""
    return tensor._use_count(), __getattr__("storage_use_count")(tensor.untyped_storage()._cdata)


def is_in_forward_ad() -> bool:
    return bool(forward_ad._current_level >= 0)


def is_profiling() -> bool:
    return bool(profiler._is_profiler_enabled)


class _ThreadState(threading.local):
    is_unintercepted = False  # in a call in which PyTorch has had its part


THREAD = _ThreadState()


def is_intercepted() -> bool:
    """By forward-mode gradients, a dispatch mode or the profiler. Every warm call asks, so this calls nothing."""
    return (
        forward_ad._current_level >= 0 or _python_dispatch._is_in_torch_dispatch_mode or profiler._is_profiler_enabled
    ) and not THREAD.is_unintercepted
