"""What `torch.compile(model, backend="polyevo")` calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from polyevo.runtime.torch_private import (
    FakeTensor,
    OutputType,
    SubclassCreationMeta,
    TracingContext,
    aot_autograd,
    is_any_autocast_enabled,
)
from polyevo.torch._backend.backward import CompiledBackward, noting_unused_outputs
from polyevo.torch._backend.compiled_graph import CompiledGraph
from polyevo.torch._backend.operators.substitutes import early_decompositions, substitute
from polyevo.torch._backend.options import BackendOptions
from polyevo.torch._lowering.symbols.values import is_symbolic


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
    is_training, bare = False, None
    substitute(module)

    def compile_forward(graph: fx.GraphModule, _: object) -> CompiledGraph:
        nonlocal is_training
        is_training = True
        return CompiledGraph(graph, chosen)

    def compile_inference(graph: fx.GraphModule, _: object) -> CompiledGraph:
        nonlocal bare
        facts = (context := TracingContext.try_get()) and context.fw_metadata
        made = CompiledGraph(graph, chosen, True, list(facts.static_input_indices) if facts else [])
        bare = made if facts and _needs_no_wrapper(module, graph, facts) else None
        return made

    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=lambda graph, _: CompiledBackward(graph, chosen),
        inference_compiler=compile_inference,
        decompositions=early_decompositions(),
        keep_inference_input_mutations=not torch.is_grad_enabled(),
    )(module, example_inputs)
    if bare:
        return lambda *arguments: bare([*arguments])
    return noting_unused_outputs(compiled) if is_training else compiled


def _needs_no_wrapper(given: fx.GraphModule, made: fx.GraphModule, facts: Any) -> bool:
    """Whether AOTAutograd's graph takes and gives just what Dynamo's does. Its wrappers outlast a small kernel."""
    if torch.is_grad_enabled() or is_any_autocast_enabled() or facts.grad_enabled_mutation is not None or facts.tokens:
        return False
    inputs = [each.graph.find_nodes(op="placeholder") for each in (given, made)]
    outputs = [each.graph.find_nodes(op="output")[0].args[0] for each in (given, made)]
    if len(inputs[0]) != len(inputs[1]) or len(outputs[0]) != len(outputs[1]):
        return False
    values = (node.meta.get("example_value") for node in inputs[0])
    is_plain = all(isinstance(each, FakeTensor) and not is_symbolic(each) for each in values)
    is_plain &= not any(isinstance(each, SubclassCreationMeta) for each in facts.subclass_fw_graph_out_meta)
    changes = any(each.mutates_data or each.mutates_metadata for each in facts.input_info)
    are_new = all(each.output_type is OutputType.non_alias and not each.dynamic_dims for each in facts.output_info)
    return is_plain and are_new and not changes
