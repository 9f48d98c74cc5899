"""What all of a model's kernels can share before they are built: one request to the server, and the other cores."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import cast

from polyevo._core.cores import usable_cores
from polyevo._core.errors import Error
from polyevo._core.records import Device, Workload
from polyevo._core.settings import settings
from polyevo._kernel import Kernel
from polyevo._kernel.binaries import BinarySpec
from polyevo._kernel.opening.builder import BackgroundBuilder
from polyevo._kernel.opening.history import SizeHistory
from polyevo._kernel.opening.openings import new_opening, remembered_openings
from polyevo._lookup import source_for
from polyevo.dsl.workloads import sizes_of, workload_at
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.loading import has_compiler
from polyevo.torch._lowering import Lowered

_WORTH_A_HELPER, _MOST_HELPERS = 6, 7  # builds, since a process takes as long to start as a few of them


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
            call, target = lowered.example_request()
            workloads[target.device][call] = None
            if kernel._declared:
                surveyed[target.device][call.kernel_id] = call
                planned = _planned(kernel, call, target.device, DiskCache(config.cache_dir))
                workloads[target.device] |= dict.fromkeys(planned)
    with ExitStack() as stack:
        for device, own in workloads.items():
            stack.enter_context(source_for(config).expecting(list(own), list(surveyed[device].values()), device))
        yield


@contextmanager
def building_ahead(graphs: Iterable[Lowered]) -> Iterator[None]:
    """For building these in their order. Meanwhile other processes fill the cache, from the last one backwards."""
    kernels = [
        each for each in dict.fromkeys(graphs) if each.kernel and not (each.kernel._slots or each.kernel._declared)
    ]
    disk, missing = DiskCache(settings().cache_dir), deque[BinarySpec]()
    for lowered in kernels if len(kernels) >= _WORTH_A_HELPER else ():
        with suppress(Error):  # which the build then meets too
            kernel = cast(Kernel, lowered.kernel)
            call, target = lowered.example_request()
            spec = BinarySpec(call, target, kernel._look_up(call, target.device))
            if not (spec.choice.tuned_range or spec.is_cached(disk)) and has_compiler(target):
                missing.append(spec)

    def build(helper: BackgroundBuilder) -> None:
        with suppress(IndexError):
            while True:
                if not (spec := missing.pop()).is_cached(disk):
                    helper.prebuild(spec, disk)

    helpers = [
        BackgroundBuilder() for _ in range(min(usable_cores() - 1, len(missing) // _WORTH_A_HELPER, _MOST_HELPERS))
    ]
    try:
        for helper in helpers:
            helper.submit(None, partial(build, helper))
        yield
    finally:
        missing.clear()
        for helper in helpers:
            helper.end()


def _planned(kernel: Kernel, call: Workload, device: Device, disk: DiskCache) -> list[Workload]:
    """The sizes whose options an open binary for this call would borrow."""
    program, history = kernel._program, SizeHistory(kernel._declared)
    history.note(sizes := cast(dict[str, int], sizes_of(program, call)))
    openings = [each for each in remembered_openings(call, device, disk) if each.covers(call)]
    openings = openings or list(filter(None, [new_opening(program, call, sizes, history, check=lambda opening: None)]))
    return [workload_at(program, each.workload, each.typical) for each in openings if each.typical]
