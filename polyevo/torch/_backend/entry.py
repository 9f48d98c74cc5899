"""What `torch.compile(model, backend="polyevo")` calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from polyevo._core.errors import ArgumentError
from polyevo.runtime.torch_private import aot_autograd
from polyevo.torch._backend.backward import CompiledBackward, noting_unused_outputs
from polyevo.torch._backend.compiled_graph import CompiledGraph
from polyevo.torch._backend.operators.substitutes import substitute
from polyevo.torch._backend.partition import POLICIES
from polyevo.torch._lowering.decomposing.layouts import layout_corrections

_POLICY_OPTION = "autogen_policy"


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
    policy = _policy(options or {}, mode)
    is_training = False
    substitute(module)

    def compile_forward(graph: fx.GraphModule, _: object) -> CompiledGraph:
        nonlocal is_training
        is_training = True
        return CompiledGraph(graph, policy)

    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=lambda graph, _: CompiledBackward(graph, policy),
        inference_compiler=lambda graph, _: CompiledGraph(graph, policy, is_inference=True),
        decompositions=layout_corrections(),
        keep_inference_input_mutations=not torch.is_grad_enabled(),
    )(module, example_inputs)
    return noting_unused_outputs(compiled) if is_training else compiled


def _policy(options: Mapping[str, Any], mode: str | None) -> str | None:
    if mode is not None:
        raise ArgumentError(f'the polyevo backend has no mode {mode!r}: give options={{"{_POLICY_OPTION}": ...}}')
    if unknown := [name for name in options if name != _POLICY_OPTION]:
        raise ArgumentError(f"the polyevo backend has no option {unknown[0]!r}: its only one is {_POLICY_OPTION!r}")
    policy = options.get(_POLICY_OPTION)
    if policy is not None and policy not in list(POLICIES):
        raise ArgumentError(f"{_POLICY_OPTION} must be one of {', '.join(map(repr, POLICIES))}, but it is {policy!r}")
    return policy
