"""The kernel that computes a region. Equal regions share one."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from polyevo._core.errors import InternalError, ProgramError
from polyevo._core.notices import warn
from polyevo._kernel import Kernel
from polyevo._lookup.shipped import ShippedResults
from polyevo.runtime.building.toolchain import CompileTimeout
from polyevo.torch._backend.operators.decomposition import decomposed
from polyevo.torch._backend.recent import Recent
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._foresight import expecting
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


def kernel_for(
    region: GraphRegion, shipped: ShippedResults | None = None, defers_checks: bool = False
) -> RegionKernel | None:
    """None, after one warning, for a region that turns out not to be expressible."""
    return _kernels.get(_key(region, shipped, defers_checks), lambda: _lowered(region, shipped, defers_checks))


def _key(region: GraphRegion, shipped: ShippedResults | None, defers_checks: bool) -> Hashable:
    return region.key, region.frozen, region.device, shipped, defers_checks


def _lowered(region: GraphRegion, shipped: ShippedResults | None, defers_checks: bool) -> RegionKernel | None:
    try:
        lowered = lower(
            decomposed(region),
            _name(region),
            shipped,
            region.frozen,
            is_relaxed=region.is_relaxed,
            defers_checks=defers_checks,
        )
    except Exception as error:  # whatever stops the lowering, PyTorch's own operators will do
        _give_up(region, _key(region, shipped, defers_checks), error)
        return None
    return RegionKernel(lowered, lowered.kernel, region.module().forward) if lowered.kernel else None


def built_kernel_for(
    region: GraphRegion, shipped: ShippedResults | None = None, defers_checks: bool = False
) -> RegionKernel | None:
    """Built before the graph relies on it, while the region can still be left to PyTorch."""
    if found := kernel_for(region, shipped, defers_checks):
        try:
            found.lowered.build()
        except (ProgramError, InternalError, CompileTimeout, Unsupported) as error:
            _give_up(region, _key(region, shipped, defers_checks), error)
            return None
    return found


def looked_up_together(
    regions: Iterable[GraphRegion], shipped: ShippedResults | None = None, defers_checks: bool = False
) -> AbstractContextManager[None]:
    """For building their kernels after one request to the server."""
    return expecting(found.lowered for region in regions if (found := kernel_for(region, shipped, defers_checks)))


def _give_up(region: GraphRegion, key: Hashable, error: Exception) -> None:
    _kernels.put(key, None)
    warn(f"polyevo leaves a region of {', '.join(region.operators)} to PyTorch: {error}")


def _name(region: GraphRegion) -> str:
    """Such as `fused_addmm_gelu`. It is for people: no lookup depends on it."""
    names = list(dict.fromkeys(name.strip("_") for name in region.operators))
    return "_".join(["fused", *names[:_NAMED_OPERATORS]])
