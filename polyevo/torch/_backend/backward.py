"""Tells a backward graph which of the forward's outputs got no gradient.

The graph is given zeros for those, but a hook on AOTAutograd's node still sees None.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import fx

from polyevo._core.notices import warn
from polyevo.runtime.torch_private import (
    OutputType,
    SubclassCreationMeta,
    current_autograd_node,
    dynamo_config,
    next_sequence_number,
)
from polyevo.torch._backend.compiled_graph import CompiledGraph
from polyevo.torch._backend.options import BackendOptions
from polyevo.torch._backend.pruning import pruned, tangents_of

_MAX_PATTERNS = 64  # of unused outputs, that one graph keeps plans for
_WITH_TANGENTS = (OutputType.non_alias, OutputType.unsafe_view_alias, OutputType.custom_function_view)


def noting_unused_outputs(forward: Callable[..., Any]) -> Callable[..., Any]:
    """For what AOTAutograd made of a graph that has a backward pass."""

    def call(*arguments: Any) -> Any:
        first = next_sequence_number()
        results = forward(*arguments)
        # Compiled autograd takes the backward graph into one of its own, and would trace the hook.
        if not dynamo_config.compiled_autograd:
            made = range(first, next_sequence_number())
            if node := _node_behind(results, made) or _node_behind(arguments, made):  # which it may have changed
                node.register_prehook(_note_gradients)
                if node._forward_cls.maybe_subclass_metadata:
                    node.register_hook(_drop_absent_subclasses)
        return results

    return call


class CompiledBackward:
    """What runs in the place of a backward graph."""

    def __init__(self, module: fx.GraphModule, options: BackendOptions) -> None:
        self._boxed_call = True
        self._whole = CompiledGraph(module, options)
        self._without = lru_cache(_MAX_PATTERNS)(partial(_without, module, options))

    def __call__(self, arguments: list[Any]) -> Any:
        node = current_autograd_node()
        if not (undefined := getattr(node, "polyevo_undefined", None)):
            return self._whole(arguments)
        graph, node.polyevo_absent = self._without(node._forward_cls, undefined) or (self._whole, ())
        return graph(arguments)


def _node_behind(values: Sequence[Any], made: range) -> Any:
    """AOTAutograd's node among those that a call made. Views and copies of its outputs may stand before it."""
    for value in values:
        pending = [value.grad_fn] if isinstance(value, torch.Tensor) else []
        while pending:
            if (node := pending.pop()) is not None and node._sequence_nr() in made:
                if hasattr(getattr(node, "_forward_cls", None), "maybe_subclass_metadata"):
                    return node
                pending += [earlier for earlier, _ in node.next_functions]
    return None


def _note_gradients(gradients: Sequence[torch.Tensor | None]) -> None:
    if node := current_autograd_node():
        node.polyevo_undefined = tuple(position for position, each in enumerate(gradients) if each is None)
        node.polyevo_absent = ()


def _drop_absent_subclasses(gradients: Sequence[torch.Tensor | None], _: object) -> tuple[torch.Tensor | None, ...]:
    """A tensor subclass cannot be put together from None, so the graph gave zeros."""
    absent = getattr(current_autograd_node(), "polyevo_absent", ())
    return tuple(None if position in absent else each for position, each in enumerate(gradients))


def _without(
    module: fx.GraphModule, options: BackendOptions, function: Any, undefined: tuple[int, ...]
) -> tuple[CompiledGraph, set[int]] | None:
    """The graph for these undefined gradients, and the inputs that then get none. None if it is the whole graph."""
    owners = list(_tangent_owners(function))
    if len(owners) != len(tangents_of(module.graph)):
        warn(f"polyevo cannot tell a graph's unused outputs in PyTorch {torch.__version__}, so they are given zeros.")
        return None
    if not (unused := [position for position, owner in enumerate(owners) if owner in undefined]):
        return None
    subclasses = function.maybe_subclass_metadata
    parts = {
        position: set(range(meta.flat_tensor_start_idx, meta.flat_tensor_start_idx + meta.arg_count))
        for position, meta in enumerate(subclasses.grad_input_metas if subclasses else ())
        if isinstance(meta, SubclassCreationMeta)
    }
    graph, missing = pruned(module, unused, set().union(*parts.values()))
    return CompiledGraph(graph, options), {position for position, held in parts.items() if min(held) in missing}


def _tangent_owners(function: Any) -> Iterator[int]:
    """For each tangent of the graph, its position among the gradients that the node is given."""
    facts = function.metadata
    changed = [facts.input_info[index] for index in facts.mutated_inp_runtime_indices]
    has_tangent = [each.mutates_data and each.requires_grad for each in changed]
    has_tangent += [
        each.output_type in _WITH_TANGENTS
        and issubclass(each.raw_type, torch.Tensor)
        and getattr(each, "requires_grad_for_backward", each.requires_grad)
        for each in facts.output_info
    ]
    has_tangent += [True] * facts.num_intermediate_bases
    positions = [position for position, has in enumerate(has_tangent) if has]
    for position, meta in zip(positions, facts.subclass_tangent_meta, strict=False):
        yield from [position] * _parts_of(meta)


def _parts_of(meta: Any) -> int:
    return sum(map(_parts_of, meta.attrs.values())) if isinstance(meta, SubclassCreationMeta) else 1
