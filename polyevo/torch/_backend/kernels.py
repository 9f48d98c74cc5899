"""The kernel that computes a region. Equal regions share one."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from polyevo._core.errors import InternalError, ProgramError
from polyevo._core.notices import warn
from polyevo._kernel import Kernel
from polyevo._lookup.shipped import ShippedResults
from polyevo.runtime.building.toolchain import CompileTimeout
from polyevo.torch._backend.operators.decomposition import decomposed
from polyevo.torch._backend.recent import Recent
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._foresight import building_ahead, expecting
from polyevo.torch._lowering import Lowered, Unsupported, lower

_NAMED_OPERATORS = 3

_kernels: Recent["RegionKernel | None"] = Recent()


@dataclass(frozen=True, eq=False)
class RegionKernel:
    lowered: Lowered
    kernel: Kernel
    in_pytorch: Callable[..., Sequence[torch.Tensor]]  # for the sizes that the kernel was not written for, such as 0

    def run(self, *inputs: Any) -> Sequence[torch.Tensor]:
        return self.lowered(*inputs) if self.lowered.holds(inputs) else self.fall_back(*inputs)

    def fall_back(self, *inputs: Any) -> Sequence[torch.Tensor]:
        return self.in_pytorch(*inputs)


class Building(NamedTuple):
    """What the backend's options say of a kernel, beyond its region."""

    shipped: ShippedResults | None = None
    defers_checks: bool = False


_PLAINLY = Building()


def kernel_for(region: GraphRegion, building: Building = _PLAINLY) -> RegionKernel | None:
    """None, after one warning, for a region that turns out not to be expressible."""
    return _kernels.get(_key(region, building), lambda: _lowered(region, building))


def built_kernels_for(
    regions: Collection[GraphRegion],
    building: Building = _PLAINLY,
    showing: Callable[[Collection[GraphRegion]], Iterable[GraphRegion]] = iter,
) -> dict[GraphRegion, RegionKernel]:
    """Built before the graph relies on them, while a region can still be left to PyTorch."""
    graphs = [found.lowered for region in regions if (found := kernel_for(region, building))]
    with expecting(graphs), building_ahead(graphs):
        return {region: found for region in showing(regions) if (found := _built(region, building))}


def _key(region: GraphRegion, building: Building) -> Hashable:
    return region.key, region.frozen, region.device, building


def _lowered(region: GraphRegion, building: Building) -> RegionKernel | None:
    try:
        lowered = lower(
            decomposed(region),
            _name(region),
            building.shipped,
            region.frozen,
            is_relaxed=region.is_relaxed,
            defers_checks=building.defers_checks,
            reads_in_place=True,
        )
    except Exception as error:  # whatever stops the lowering, PyTorch's own operators will do
        _give_up(region, building, error)
        return None
    return RegionKernel(lowered, lowered.kernel, region.module().forward) if lowered.kernel else None


def _built(region: GraphRegion, building: Building) -> RegionKernel | None:
    if found := kernel_for(region, building):
        try:
            found.lowered.build()
        except (ProgramError, InternalError, CompileTimeout, Unsupported) as error:
            _give_up(region, building, error)
            return None
    return found


def _give_up(region: GraphRegion, building: Building, error: Exception) -> None:
    _kernels.put(_key(region, building), None)
    warn(f"polyevo leaves a region of {', '.join(region.operators)} to PyTorch: {error}")


def _name(region: GraphRegion) -> str:
    """Such as `fused_addmm_gelu`. It is for people: no lookup depends on it."""
    names = list(dict.fromkeys(name.strip("_") for name in region.operators))
    return "_".join(["fused", *names[:_NAMED_OPERATORS]])
