"""CUDA text to a cubin, with the compiler's report of what each kernel uses. This needs no GPU and no driver."""

import importlib.util
import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from polyevo._core.errors import InternalError, ToolchainError
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.runtime.cuda.limits import Resources

_FLAGS = ("--std=c++17", "--fmad=false", "--ptxas-options=-v")
# Where there is a driver, NVRTC has a cache of its own, and a hit there comes without the report.
_NO_CACHE_SINCE = (12, 9)
_HEADERS = ("cuda_fp16.h", "crt/mma.h")
_INSTALL = "Install it with `pip install 'polyevo[nvrtc]'`."


@dataclass(frozen=True)
class Cubin:
    image: bytes
    resources: Mapping[str, Resources]  # by kernel

    def to_bytes(self) -> bytes:
        return json.dumps({name: asdict(used) for name, used in self.resources.items()}).encode() + b"\n" + self.image

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        report, _, image = stored.partition(b"\n")
        return cls(image, {name: Resources(**used) for name, used in json.loads(report).items()})


def nvrtc_version() -> str:
    """Such as "NVRTC 13.0". Raises ToolchainError, which says what is missing."""
    return "NVRTC {}.{}".format(*_library()[1])


def require_driver(version: int) -> None:
    """A driver cannot load the cubins of a later major release. `version` is the driver's, such as 12080."""
    if (major := _library()[1][0]) > version // 1000:
        raise ToolchainError(
            f"NVIDIA's driver is for CUDA {version // 1000}, and cannot load what {nvrtc_version()} builds. Update it "
            f"to one for CUDA {major}."
        )


def load_cubin(source: str, isa: str, disk: DiskCache) -> Cubin:
    """NVRTC runs only if the cache lacks it."""
    key = cache_key("cubin", source, isa, nvrtc_version(), _FLAGS)
    if stored := disk.get(key):
        return Cubin.from_bytes(stored)
    cubin = compile_cubin(source, isa)
    disk.put(key, cubin.to_bytes())
    return cubin


def compile_cubin(source: str, isa: str) -> Cubin:
    """Raises ToolchainError where NVRTC is missing or lacks the architecture, and InternalError for a faulty text."""
    nvrtc, version = _library()
    flags = [f"--gpu-architecture={isa}", *_FLAGS, *(["--no-cache"] if version >= _NO_CACHE_SINCE else [])]
    if "#include" in source:
        flags.append(f"--include-path={include_folder()}")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [os.fsencode(flag) for flag in flags])
        log = (
            _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            .rstrip(b"\0")
            .decode(errors="replace")
        )
        if status == nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return Cubin(_fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), _report(log, source))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    if status != nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION:
        raise ToolchainError(f"{nvrtc_version()} cannot compile for {isa} ({status.name}). {log.strip()[:300]}")
    complaint = next((line for line in log.splitlines() if "error" in line), log)
    raise InternalError(f"NVRTC refused a generated kernel ({complaint.strip()[:300]}). This is a fault in polyevo.")


@cache
def include_folder() -> Path:
    """CUDA's headers: those of NVIDIA's wheels, or else of a toolkit."""
    wheels = importlib.util.find_spec("nvidia")
    roots = [Path(folder) / f"cu{_library()[1][0]}" for folder in (wheels and wheels.submodule_search_locations) or ()]
    roots += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    roots += [Path(nvcc).resolve().parents[1] for nvcc in [shutil.which("nvcc")] if nvcc]
    for root in (*roots, Path("/usr/local/cuda"), Path("/usr")):
        if all((root / "include" / header).exists() for header in _HEADERS):
            return root / "include"
    raise ToolchainError(
        f"This kernel needs CUDA's headers, which were not found. Set CUDA_HOME to a toolkit. Or: {_INSTALL}"
    )


@cache
def _library() -> tuple[Any, tuple[int, int]]:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise ToolchainError(f"CUDA text is compiled by NVRTC, which cannot be loaded ({cause}). {_INSTALL}") from None
    return nvrtc, (major, minor)


def _fetched(program: Any, size_of: Any, fetch: Any) -> bytes:
    content = bytearray(size_of(program)[1])
    fetch(program, content)
    return bytes(content)


def _report(log: str, source: str) -> dict[str, Resources]:
    """A kernel's part of the log also covers the functions that it calls."""

    def total(pattern: str, text: str) -> int:
        return sum(map(int, re.findall(pattern, text)))

    _, *parts = re.split(r"Compiling entry function '(\w+)'", log)
    report = {
        name: Resources(
            registers=total(r"Used (\d+) registers", text),
            shared_bytes=total(r"(\d+) bytes smem", text),
            stack_bytes=total(r"(\d+) bytes stack frame", text),
            spilled_bytes=total(r"(\d+) bytes spill", text),
        )
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }
    if "__global__" in source and not (report and all(used.registers for used in report.values())):
        raise ToolchainError(f"{nvrtc_version()} did not report what the kernels use: {log.strip()[:300]!r}")
    return report
