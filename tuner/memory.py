"""How much memory a search may use."""

import contextlib
import math
import os
import resource
from pathlib import Path

from polyevo._core.errors import ArgumentError
from polyevo.dsl.sized import SizedProgram, Tensor

_CGROUP = Path("/sys/fs/cgroup")


def tensor_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def tuning_bytes(sized: SizedProgram) -> int:
    """One copy of the inputs; of the outputs, the candidate's, the verified one, and what carried ones start as."""
    inputs, outputs = ([sized.tensors[name] for name in names] for names in (sized.inputs, sized.outputs))
    return sum(map(tensor_bytes, inputs)) + sum(tensor_bytes(t) * (3 if t.carried else 2) for t in outputs)


class TooLittleMemory(ArgumentError):
    """The test tensors do not fit."""


def too_little_memory(needed: int) -> TooLittleMemory:
    return TooLittleMemory(
        f"There is too little memory to tune at these sizes: the test tensors take {_text(needed)}, "
        f"the reference needs a little more, and {_text(available_bytes())} is free. "
        "Tune at a smaller size, or over a narrower range: calls at this one will borrow the result."
    )


def available_bytes() -> int:
    """What a new process can take, by the machine, its container and the limits that it would inherit."""
    limits = [_kilobytes("/proc/meminfo", "MemAvailable") or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError, ValueError, KeyError):
        usage = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        limits.append(int((_CGROUP / "memory.max").read_text()) - int(usage["anon"]))
    inherited = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([*limits, *(limit for limit in inherited if limit != resource.RLIM_INFINITY)])


def limit_growth(allowance: int) -> None:
    """Let this process, and each that it starts, allocate only this much more than it holds now."""
    held = _kilobytes("/proc/self/status", "VmData")
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if held and (soft == resource.RLIM_INFINITY or held + allowance < soft):
        resource.setrlimit(resource.RLIMIT_DATA, (held + allowance, hard))


def _kilobytes(path: str, field: str) -> int | None:
    """In bytes, a field that Linux gives in kB."""
    with contextlib.suppress(OSError):
        for line in Path(path).read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) * 1024
    return None


def _text(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
