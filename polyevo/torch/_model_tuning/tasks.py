"""The distinct workloads of a model."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import torch

from polyevo._kernel import Kernel
from polyevo.torch._backend.kernels import kernel_for
from polyevo.torch._backend.operators.decomposition import plain_tracing
from polyevo.torch._backend.partition import POLICIES
from polyevo.torch._backend.recording import Recording
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._model_tuning.dry_run import DryRun, Inputs


@dataclass(frozen=True, eq=False)
class ModelTask:
    """One kernel, and how a model uses it."""

    operators: tuple[str, ...]  # PyTorch's, which it replaces
    shapes: tuple[tuple[int, ...], ...]  # of the tensors that it reads, as the model first had them
    count: int  # in all the model's runs
    policies: tuple[str, ...]  # under which the model has it
    kernel: Kernel = field(repr=False)
    inputs: tuple[Any, ...] = field(repr=False)  # the kernel's arguments, from the model's first run

    @property
    def source(self) -> str:
        """The kernel's text in the language."""
        return self.kernel.source


def extract_tasks(
    model: Callable[..., Any], inputs: Inputs, *, dynamic: bool | None = None, options: Mapping[str, Any] | None = None
) -> list[ModelTask]:
    """The distinct workloads that the policies find in `model(*inputs)`, with their counts. Nothing is built.

    The backward pass is included, unless gradients are off or the model is in evaluation mode.
    """
    distinct: dict[object, ModelTask] = {}
    for task in tasks_of(DryRun(model, inputs, dynamic, options).record()).values():
        key = workload_key(task)
        if twin := distinct.get(key):  # other operators that come to the same program
            task = replace(twin, count=twin.count + task.count, policies=_in_order({*twin.policies, *task.policies}))
        distinct[key] = task
    return list(distinct.values())


def tasks_of(recording: Recording) -> dict[GraphRegion, ModelTask]:
    """A task for the first region with each key."""
    counts: Counter[str] = Counter()
    first: dict[str, tuple[GraphRegion, set[str]]] = {}
    for graph in recording.graphs:
        offers = [each.partitioner.candidates for each in graph.all()]
        counts += reduce(operator.or_, (Counter(region.key for region in candidates) for candidates in offers))
        for region, policies in (item for candidates in offers for item in candidates.items()):
            first.setdefault(region.key, (region, set()))[1].update(policies)
    tasks = {}
    with plain_tracing():
        for key, (region, names) in first.items():
            if (found := kernel_for(region)) and (calls := list(filter(found.lowered.holds, recording.calls[key]))):
                recording.calls[key] = calls  # PyTorch takes the others
                shapes = tuple(tuple(each.shape) for each in calls[0] if isinstance(each, torch.Tensor))
                arguments = tuple(found.lowered.arguments(*calls[0]))
                tasks[region] = ModelTask(
                    region.operators, shapes, counts[key], _in_order(names), found.kernel, arguments
                )
    return tasks


def workload_key(task: ModelTask) -> object:
    tensors = [each for each in task.inputs if isinstance(each, torch.Tensor)]
    layouts = tuple((tensor.shape, tensor.stride(), tensor.device) for tensor in tensors)
    return task.kernel._program.kernel_id, layouts


def _in_order(policies: set[str]) -> tuple[str, ...]:
    return tuple(policy for policy in POLICIES if policy in policies)
