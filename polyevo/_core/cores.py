"""How many cores this process may use: those of its affinity, as far as its cgroups' quotas pay for them."""

import ctypes
import functools
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROCESS = Path("/proc/self")


def usable_cores() -> int:
    """A quota counts in whole cores. One thread more would be throttled, and the others would wait for it."""
    return max(int(min(len(allowed_processors()), _quota(_PROCESS))), 1)


def allowed_processors() -> set[int]:
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    return os.sched_getaffinity(0) | set(_openmp_processors())


def _openmp_processors() -> Iterator[int]:
    """Once asked to bind its threads, OpenMP narrows the main thread's affinity. Its places keep the rest."""
    if not os.environ.keys() & {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}:
        return
    for path in set(re.findall(r"/.*/lib[gi]?omp[^/\s]*$", _text(_PROCESS / "maps"), re.MULTILINE)):
        with suppress(OSError, AttributeError):
            openmp = ctypes.CDLL(path)
            for place in range(openmp.omp_get_num_places()):
                numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
                openmp.omp_get_place_proc_ids(place, numbers)
                yield from numbers


@functools.cache
def _quota(process: Path) -> float:
    """In cores: the least of the process's cgroup and of all above it. A process keeps its first answer."""
    quota = math.inf
    for folder in _cgroups(process):
        # The first file is of version 2, and the others of version 1. "max" and -1 mean that there is no quota.
        words = " ".join(_text(folder / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")).split()
        if len(words) == 2 and all(map(str.isdecimal, words)):
            quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def _cgroups(process: Path) -> Iterator[Path]:
    """The folders of the process's cgroups for the processor, and those of their ancestors that it can see."""
    paths = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _text(process / "cgroup"), re.MULTILINE):
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    mounts = re.findall(
        r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", _text(process / "mountinfo"), re.MULTILINE
    )
    for root, mount, kind, options in mounts:
        if kind in paths and (kind == "cgroup2" or "cpu" in options.split(",")):
            root, mount = map(_unescaped, (root, mount))
            # A container may have its own cgroup mounted as the top, under another name than /proc gives it.
            inner = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
            yield from (Path(mount, each) for each in (inner, *inner.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
