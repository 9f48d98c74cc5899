"""Looking up all of a model's kernels in one request, before any of them is built."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import cast

from polyevo._core.errors import Error
from polyevo._core.records import Device, Workload
from polyevo._core.settings import settings
from polyevo._kernel import Kernel
from polyevo._kernel.opening.history import SizeHistory
from polyevo._kernel.opening.openings import new_opening, remembered_openings
from polyevo._lookup import source_for
from polyevo.dsl.workloads import sizes_of, workload_at
from polyevo.runtime.building.cache import DiskCache
from polyevo.torch._lowering import Lowered


@contextmanager
def expecting(graphs: Iterable[Lowered]) -> Iterator[None]:
    """Within it, these are built with no further request. Only a server is asked ahead."""
    config = settings()
    workloads: dict[Device, dict[Workload, None]] = defaultdict(dict)
    surveyed: dict[Device, dict[str, Workload]] = defaultdict(dict)
    for lowered in dict.fromkeys(graphs) if config.server else ():
        if (kernel := lowered.kernel) is None or kernel._slots:  # it is built already
            continue
        with suppress(Error):  # which the build then meets too
            call, target = kernel._request(lowered.arguments(*lowered.examples()), None, None, None)
            workloads[target.device][call] = None
            if kernel._declared:
                surveyed[target.device][call.kernel_id] = call
                planned = _planned(kernel, call, target.device, DiskCache(config.cache_dir))
                workloads[target.device] |= dict.fromkeys(planned)
    with ExitStack() as stack:
        for device, own in workloads.items():
            stack.enter_context(source_for(config).expecting(list(own), list(surveyed[device].values()), device))
        yield


def _planned(kernel: Kernel, call: Workload, device: Device, disk: DiskCache) -> list[Workload]:
    """The sizes whose options an open binary for this call would borrow."""
    program, history = kernel._program, SizeHistory(kernel._declared)
    history.note(sizes := cast(dict[str, int], sizes_of(program, call)))
    openings = [each for each in remembered_openings(call, device, disk) if each.covers(call)]
    openings = openings or list(filter(None, [new_opening(program, call, sizes, history, check=lambda opening: None)]))
    return [workload_at(program, each.workload, each.typical) for each in openings if each.typical]
