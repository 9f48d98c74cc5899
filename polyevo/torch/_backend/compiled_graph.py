"""What runs in the place of one of AOTAutograd's graphs."""

import gc
import math
from collections.abc import Sequence
from typing import Any

from torch import fx

from polyevo._core.locks import compiler_lock
from polyevo.torch._backend.kernels import Building, built_kernels_for
from polyevo.torch._backend.layouts.arrangements import Arrangements
from polyevo.torch._backend.operators.decomposition import plain_tracing
from polyevo.torch._backend.options import BackendOptions
from polyevo.torch._backend.preparation import leaving_storages, storage_of, writes_in_place
from polyevo.torch._backend.recording import active_recording
from polyevo.torch._backend.rewriting import Runner, bytes_of, rewritten
from polyevo.torch._backend.runs.run import PLAIN_TENSORS
from polyevo.torch._backend.selection import chosen_regions
from polyevo.torch._backend.verdicts import edition, is_trying
from polyevo.torch._backend.weights.keeper import Keeper
from polyevo.torch._lowering.symbols.values import is_symbolic

_MOST_PLANS = 3  # `tune_model` times a few in turns
_LARGE_GRAPH = 300  # nodes
_RUNS_IN_TRAINING, _MOST_IN_TRAINING = 16, 2 << 20  # the latter in bytes, beside which a call costs little


class CompiledGraph:
    """One plan serves all of its sizes. Planning waits for a call, where it adds no guard to Dynamo's.

    `static` has the positions of the inputs that belong to the model.
    """

    def __init__(
        self, module: fx.GraphModule, options: BackendOptions, is_inference: bool = False, static: Sequence[int] = ()
    ) -> None:
        self._boxed_call = True  # tells AOTAutograd to pass one list; its wrappers copy only an instance's attributes
        self._module, self._options, self._is_inference, self._static = module, options, is_inference, static
        is_left_alone = options.policy == "disabled" or writes_in_place(module.graph)
        self._as_it_is = rewritten(module, module.graph, {}) if is_left_alone else None
        self._keeper = Keeper(options.has_frozen_weights)
        self._arrangements: Arrangements | None = None
        self._plans: dict[object, Runner] = {}  # by the edition of the verdicts that each was made from

    def __call__(self, arguments: list[Any]) -> Any:
        if self._as_it_is:
            return self._as_it_is(arguments)
        if self._keeper.is_restless and self._static:  # packing on each call is faster where a kernel plans for it
            with compiler_lock():
                self._static = self._keeper.without_restless(self._static, arguments)
                self._arrangements, self._plans = None, {}
        if recording := active_recording():
            with compiler_lock(), plain_tracing():
                arrangements = self._arranged(arguments)
                arrangements.all()
            return recording.run(self._module, arrangements, self._keeper, arguments)
        current = None if self._options.policy else edition()
        if not (plan := self._plans.get(current)):
            with compiler_lock(), plain_tracing():
                plan = self._planned(self._arranged(arguments))
                is_first = not self._plans
                self._plans = dict([*self._plans.items(), (current, plan)][-_MOST_PLANS if is_trying() else -1 :])
            if is_first and len(self._module.graph.nodes) >= _LARGE_GRAPH:
                gc.collect()  # or else the garbage of tracing would soon stall a later call, for longer than it takes
        return plan(arguments)

    def _planned(self, arrangements: Arrangements) -> Runner:
        arrangement, keeper = arrangements.chosen(), self._keeper
        partitioner, policy, shipped = arrangement.partitioner, self._options.policy, self._options.shipped
        regions = partitioner.regions(policy) if policy else chosen_regions(partitioner.candidates, shipped)
        kernels = built_kernels_for(regions, Building(shipped, self._options.defers_checks))
        most_bytes = math.inf if self._is_inference else _room_in_training(partitioner.graph)
        run = rewritten(self._module, partitioner.graph, kernels, partitioner.free, keeper, most_bytes)

        def with_folded(arguments: list[Any]) -> Any:
            arguments[:] = arrangement.inputs(arguments, keeper)
            return run(arguments)

        return with_folded if arrangement.folded else run

    def _arranged(self, arguments: Sequence[Any]) -> Arrangements:
        if self._arrangements is None:
            inputs, changed = self._module.graph.find_nodes(op="placeholder"), leaving_storages(self._module.graph)
            weights = [
                position
                for position in self._static
                if _is_fixed_on_cpu(value := inputs[position].meta.get("val")) and storage_of(value) not in changed
                if type(arguments[position]) in PLAIN_TENSORS and self._keeper.can_keep(arguments[position])
            ]
            self._arrangements = Arrangements(self._module, self._options, self._is_inference, weights)
        return self._arrangements


def _room_in_training(graph: fx.Graph) -> float:
    """For what one run writes. A long one would hold saved tensors and gradients that eager mode never has at once."""
    ends = [*graph.find_nodes(op="placeholder"), *graph.find_nodes(op="output")[0].all_input_nodes]
    return min(bytes_of(ends) / _RUNS_IN_TRAINING, _MOST_IN_TRAINING)


def _is_fixed_on_cpu(value: Any) -> bool:
    return storage_of(value) is not None and value.device.type == "cpu" and not is_symbolic(value) and value.numel() > 0
