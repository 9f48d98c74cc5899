"""What runs in the place of one of AOTAutograd's graphs."""

from dataclasses import dataclass
from typing import Any

from torch import fx

from polyevo._core.locks import compiler_lock
from polyevo.torch._backend.kernels import built_kernel_for
from polyevo.torch._backend.operators.decomposition import plain_tracing
from polyevo.torch._backend.options import BackendOptions
from polyevo.torch._backend.partition import Partitioner
from polyevo.torch._backend.preparation import prepared_graph, writes_in_place
from polyevo.torch._backend.recording import active_recording
from polyevo.torch._backend.rewriting import Runner, rewritten
from polyevo.torch._backend.selection import chosen_regions
from polyevo.torch._backend.verdicts import edition


@dataclass(frozen=True)
class _Plan:
    run: Runner
    edition: int  # of the verdicts that it was made from


class CompiledGraph:
    """One plan serves all of its sizes. Planning waits for a call, where it adds no guard to Dynamo's."""

    def __init__(self, module: fx.GraphModule, options: BackendOptions, is_inference: bool = False) -> None:
        self._boxed_call = True  # tells AOTAutograd to pass one list; its wrappers copy only an instance's attributes
        self._module, self._is_inference = module, is_inference
        self._policy, self._shipped = options.policy, options.shipped
        self._is_left_alone = options.policy == "disabled" or writes_in_place(module.graph)
        self._partitioner: Partitioner | None = None
        self._plan = _Plan(rewritten(module, module.graph, {}), 0) if self._is_left_alone else None

    def __call__(self, arguments: list[Any]) -> Any:
        plan = self._plan
        if plan and self._is_left_alone:
            return plan.run(arguments)
        if recording := active_recording():
            with compiler_lock(), plain_tracing():
                partitioner = self._partitioned()
            return recording.run(self._module, partitioner, arguments)
        if plan is None or (self._policy is None and plan.edition != edition()):
            with compiler_lock(), plain_tracing():
                plan = self._plan = self._planned()
        return plan.run(arguments)

    def _planned(self) -> _Plan:
        current, partitioner = edition(), self._partitioned()
        policy, shipped = self._policy, self._shipped
        regions = partitioner.regions(policy) if policy else chosen_regions(partitioner.candidates, shipped)
        kernels = {region: kernel for region in regions if (kernel := built_kernel_for(region, shipped))}
        # In training, a run would keep each saved tensor until its end.
        return _Plan(rewritten(self._module, partitioner.graph, kernels, partitioner.free, self._is_inference), current)

    def _partitioned(self) -> Partitioner:
        if self._partitioner is None:
            self._partitioner = Partitioner(prepared_graph(self._module), self._is_inference)
        return self._partitioner
