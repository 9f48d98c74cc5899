"""Regions that follow each other in a graph, as one call."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, starmap
from operator import add, is_, mul
from typing import Any

import torch
from torch import fx

from polyevo.runtime.arrays.pages import WORTH_HUGE_PAGES, prefer_huge_pages
from polyevo.runtime.arrays.tensor_guards import likeness_to
from polyevo.runtime.frozen import Stamp
from polyevo.runtime.torch_private import data_address, empty_on_cpu, is_in_forward_ad, is_in_torch_dispatch_mode
from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.regions import GraphRegion, readers
from polyevo.torch._backend.runs.arena import LINE, assign_slots, return_arena, take_arena
from polyevo.torch._backend.runs.direct import direct_kernel
from polyevo.torch._backend.runs.launches import Launches
from polyevo.torch._backend.weights.keeper import Keeper
from polyevo.torch._lowering.symbols.forms import is_number
from polyevo.torch._lowering.symbols.values import example

_REMEMBERED_SHAPES = 256
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


@dataclass
class _RunPlan:
    """All that a call's sizes decide."""

    editions: list[object]  # of the kernels
    launches: Launches
    inputs: list[tuple[Any, ...]]  # the type, shape and strides of each tensor, and True for being on the CPU
    outputs: list[tuple[Any, ...]]  # the shape, strides and type of each
    large_outputs: list[tuple[int, int]]  # their positions and bytes
    offsets: list[int]  # of the arena's slots, and of its end
    is_as_before: Callable[..., bool] | None = None  # whether tensors are like the first that were found to fit


class KernelRun:
    """Either all of its kernels work in place, or it has only one, which gets an ordinary call.

    So do all of them at sizes that one was not written for, and on tensors that are not as the graph says.
    """

    def __init__(
        self, kernels: Mapping[GraphRegion, RegionKernel], free: Collection[fx.Node], keeper: Keeper | None
    ) -> None:
        self.kernels, self._keeper = kernels, keeper
        made = dict.fromkeys(node for region in kernels for node in region.outputs)
        given = dict.fromkeys(node for region in kernels for node in region.inputs if node not in made)
        members = {member for region in kernels for member in region.members}
        self._tensors = [node for node in given if not is_number(node)]
        self.inputs = [*self._tensors, *filter(is_number, given)]
        self.outputs = [node for node in made if not members.issuperset(readers(node, free))]
        self._last_readers = {node: region for region in kernels for node in region.inputs if node not in self.outputs}

        self._direct = {each: direct_kernel(each) for each in kernels.values() if each.lowered.in_place}
        self._types = {node: node.meta["val"].dtype for node in (*self._tensors, *made)}
        frozen = {region.inputs[at] for region, kernel in kernels.items() for at in kernel.lowered.frozen}
        self._frozen = [at for at, node in enumerate(self._tensors) if node in frozen]
        self._integers = [at for at, node in enumerate(self._tensors) if not self._types[node].is_floating_point]
        self._item_sizes = [self._types[node].itemsize for node in self._tensors]
        inner = (node for node in made if node not in self.outputs)
        sizes = {node: example(node.meta["val"].numel()) * self._types[node].itemsize for node in inner}
        self._slots = assign_slots([(region.inputs, region.outputs) for region in kernels], sizes)
        places = {node: at for at, node in enumerate((*self._tensors, *self.outputs))}
        places |= {node: len(places) + slot for node, slot in self._slots.items()}
        self._places = [
            [places[node] for node in (*(region.inputs[at] for at in kernel.lowered.in_place), *region.outputs)]
            for region, kernel in kernels.items()
        ]
        self._symbols = [kernel.lowered.sizes.symbols_in(region.inputs) for region, kernel in kernels.items()]
        self._plans: dict[tuple[Any, ...], _RunPlan] = {}

    def run(self, *inputs: Any) -> Sequence[torch.Tensor]:
        count = len(self._tensors)
        plan = self._plan_for(inputs[count:]) if self._direct else None
        keeper, weights = self._keeper, [inputs[at] for at in self._frozen]
        stamps = keeper.stamps(weights) if keeper and plan else [None] * len(weights)  # it may move a weight
        addresses = plan and self._addresses(inputs[:count], plan)
        if plan and weights and not addresses:  # copies cost less than ordinary calls, which pack the weights
            addresses = self._addresses(copies := self._laid_out(inputs[:count], plan), plan)
            inputs = (*copies, *inputs[count:])
        if not plan or not addresses:
            return self._one_by_one(inputs)
        outputs = list(starmap(empty_on_cpu, plan.outputs))
        addresses += map(data_address, outputs)
        for at, size in plan.large_outputs:
            prefer_huge_pages(addresses[count + at], size)
        self._launch(plan, addresses, dict(zip(self._frozen, stamps, strict=True)))
        return outputs

    def _launch(self, plan: _RunPlan, addresses: list[int], stamps: dict[int, Stamp | None]) -> None:
        if not self._slots:
            plan.launches.run(addresses, stamps)
            return
        start, _ = arena = take_arena(plan.offsets[-1])
        plan.launches.run(addresses + [start + offset for offset in plan.offsets[:-1]], stamps)
        return_arena(arena)

    def _one_by_one(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for region, kernel in self.kernels.items():
            values.update(zip(region.outputs, kernel.run(*map(values.__getitem__, region.inputs)), strict=True))
            for node in region.inputs:
                if self._last_readers.get(node) is region:
                    del values[node]
        return [values[node] for node in self.outputs]

    def _addresses(self, tensors: Sequence[torch.Tensor], plan: _RunPlan) -> list[int] | None:
        """None unless each is what the plan expects."""
        if is_in_forward_ad() or is_in_torch_dispatch_mode():
            return None
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            return None
        try:
            if not (plan.is_as_before and plan.is_as_before(*tensors)):
                if not all(map(_fits, tensors, plan.inputs)):
                    return None
                plan.is_as_before = plan.is_as_before or likeness_to(tensors)
            starts = list(map(data_address, tensors))
        except RuntimeError:
            return None
        addresses = list(map(add, starts, map(mul, map(torch.Tensor.storage_offset, tensors), self._item_sizes)))
        return None if 0 in starts or any(addresses[at] % self._item_sizes[at] for at in self._integers) else addresses

    def _laid_out(self, tensors: Sequence[torch.Tensor], plan: _RunPlan) -> list[torch.Tensor]:
        """One of PyTorch's operators may not put the channels last, as a convolution of a single channel does not."""
        copies = list(tensors)
        for at, (tensor, expected) in enumerate(zip(tensors, plan.inputs, strict=True)):
            _, shape, strides, _ = expected
            if at in self._frozen or type(tensor) not in PLAIN_TENSORS or tensor.shape != shape or not all(strides):
                continue
            if not _is_alike((tensor.dtype, shape, tensor.stride(), tensor.is_cpu), expected):
                copies[at] = tensor.new_empty_strided(shape, strides).copy_(tensor)
        return copies

    def _plan_for(self, numbers: tuple[Any, ...]) -> _RunPlan | None:
        editions, plan = [each.edition for each in self._direct.values()], self._plans.get(numbers)
        if plan and all(map(is_, editions, plan.editions)):
            return plan
        if len(self._plans) >= _REMEMBERED_SHAPES:
            self._plans = {}
        if plan := self._planned(numbers, editions):
            self._plans[numbers] = plan
        return plan

    def _planned(self, numbers: tuple[Any, ...], editions: list[object]) -> _RunPlan | None:
        values = dict(zip(self.inputs[len(self._tensors) :], numbers, strict=True))
        calls, layouts = [], dict[fx.Node, Any]()
        for (region, kernel), symbols in zip(self.kernels.items(), self._symbols, strict=True):
            if not (direct := self._direct[kernel].at(tuple(map(values.__getitem__, symbols)))):
                return None
            calls.append(direct)
            layouts.update(zip(region.inputs + region.outputs, (*direct.inputs, *direct.outputs), strict=True))
        rooms = [0] * (1 + max(self._slots.values(), default=-1))
        for node, slot in self._slots.items():
            size = math.prod(layouts[node][0]) * self._types[node].itemsize
            rooms[slot] = max(rooms[slot], size + -size % LINE)
        inputs = [(self._types[node], *map(tuple, layouts[node]), True) for node in self._tensors]
        outputs = [(*map(tuple, layouts[node]), self._types[node]) for node in self.outputs]
        sizes = (math.prod(layouts[node][0]) * self._types[node].itemsize for node in self.outputs)
        large = [(at, size) for at, size in enumerate(sizes) if size >= WORTH_HUGE_PAGES]
        offsets = [0, *accumulate(rooms)]
        launches = Launches(list(zip(calls, self._places, strict=True)), len(inputs) + len(outputs) + len(rooms))
        return _RunPlan(editions, launches, inputs, outputs, large, offsets)


def _fits(tensor: torch.Tensor, expected: tuple[Any, ...]) -> bool:
    is_plain = type(tensor) in PLAIN_TENSORS and not tensor.is_neg()
    return is_plain and _is_alike((tensor.dtype, tensor.shape, tensor.stride(), tensor.is_cpu), expected)


def _is_alike(description: Any, expected: tuple[Any, ...]) -> bool:
    """The stride of a dimension of one element means nothing."""
    dtype, shape, strides, place = description
    if (dtype, shape, place) != (expected[0], expected[1], expected[3]):
        return False
    return all(extent == 1 or own == other for extent, own, other in zip(shape, strides, expected[2], strict=True))
