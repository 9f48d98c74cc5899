"""What runs in the place of one of AOTAutograd's graphs."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from torch import fx

from polyevo._core.locks import compiler_lock
from polyevo._core.notices import warn
from polyevo.torch._backend.kernels import built_kernel_for
from polyevo.torch._backend.operators.decomposition import plain_tracing
from polyevo.torch._backend.partition import Partitioner
from polyevo.torch._backend.recording import active_recording
from polyevo.torch._backend.rewriting import Runner, rewritten
from polyevo.torch._backend.selection import chosen_regions
from polyevo.torch._backend.static_graph import (
    has_symbolic_inputs,
    reads_offsets,
    sizes_of,
    static_graph,
    writes_in_place,
)
from polyevo.torch._backend.verdicts import edition

MAX_SIZES = 64  # for one dynamic graph


@dataclass(frozen=True)
class _Plan:
    run: Runner
    edition: int  # of the verdicts that it was made from


class CompiledGraph:
    """Kernels have fixed sizes, so the work waits for a call, and a dynamic graph gets a plan for each set of sizes."""

    def __init__(self, module: fx.GraphModule, policy: str | None) -> None:
        self._boxed_call = True  # tells AOTAutograd to pass one list; its wrappers copy only an instance's attributes
        self._module, self._policy = module, policy
        self._unchanged = rewritten(module, module.graph, {})
        self._is_left_alone = policy == "disabled" or writes_in_place(module.graph)
        self._is_dynamic = has_symbolic_inputs(module.graph)
        self._reads_offsets = reads_offsets(module.graph)
        self._plans: dict[Hashable, _Plan] = {}
        self._has_overflowed = False

    def __call__(self, arguments: list[Any]) -> Any:
        if self._is_left_alone:
            return self._unchanged(arguments)
        if recording := active_recording():
            with compiler_lock(), plain_tracing():
                partitioner = self._partitioner(arguments)
            return recording.run(self._module, partitioner, arguments) if partitioner else self._unchanged(arguments)
        sizes = sizes_of(arguments, self._reads_offsets) if self._is_dynamic else None
        plan = self._plans.get(sizes)
        if plan is None and len(self._plans) >= MAX_SIZES:
            self._note_overflow()
            return self._unchanged(arguments)
        if plan is None or (self._policy is None and plan.edition != edition()):
            with compiler_lock(), plain_tracing():
                plan = self._plans[sizes] = self._plan(arguments)
        return plan.run(arguments)

    def _plan(self, arguments: list[Any]) -> _Plan:
        current, partitioner = edition(), self._partitioner(arguments)
        if partitioner is None:
            return _Plan(self._unchanged, current)
        regions = partitioner.regions(self._policy) if self._policy else chosen_regions(partitioner.candidates)
        calls = {region: kernel.run for region in regions if (kernel := built_kernel_for(region))}
        return _Plan(rewritten(self._module, partitioner.graph, calls, partitioner.free), current)

    def _partitioner(self, arguments: list[Any]) -> Partitioner | None:
        try:
            graph = static_graph(self._module, arguments)
        except Exception as error:  # from any operator's rule for sizes; if the call is at fault, PyTorch will say so
            warn(f"polyevo leaves a graph to PyTorch, since its sizes cannot be worked out: {error}")
            return None
        return Partitioner(graph)

    def _note_overflow(self) -> None:
        if not self._has_overflowed:
            self._has_overflowed = True
            warn(
                f"polyevo has compiled a graph for {MAX_SIZES} different sizes, and leaves any further ones to "
                "PyTorch. Pad the inputs to fewer sizes to have kernels for them all."
            )
