"""What `torch.compile(model, backend="polyevo")` calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from polyevo.runtime.torch_private import TracingContext, aot_autograd
from polyevo.torch._backend.backward import CompiledBackward, noting_unused_outputs
from polyevo.torch._backend.compiled_graph import CompiledGraph
from polyevo.torch._backend.operators.substitutes import substitute
from polyevo.torch._backend.options import BackendOptions
from polyevo.torch._lowering.decomposing.layouts import layout_corrections


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """AOTAutograd takes care of gradients, and of inputs that are changed or aliased. What it leaves is functional.

    Without gradients, the copies to changed inputs stay at the end of the graph, where some can be saved.
    """
    chosen = BackendOptions.read(options or {}, mode)
    is_training = False
    substitute(module)

    def compile_forward(graph: fx.GraphModule, _: object) -> CompiledGraph:
        nonlocal is_training
        is_training = True
        return CompiledGraph(graph, chosen)

    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=lambda graph, _: CompiledBackward(graph, chosen),
        inference_compiler=lambda graph, _: CompiledGraph(graph, chosen, True, _static_inputs()),
        decompositions=layout_corrections(),
        keep_inference_input_mutations=not torch.is_grad_enabled(),
    )(module, example_inputs)
    return noting_unused_outputs(compiled) if is_training else compiled


def _static_inputs() -> list[int]:
    """The positions of the parameters and buffers, among the inputs of the graph that is being compiled."""
    context = TracingContext.try_get()
    return list(context.fw_metadata.static_input_indices) if context and context.fw_metadata else []
