"""CUDA text to a cubin, with the compiler's report of what each kernel uses. This needs no GPU and no driver."""

import contextlib
import ctypes
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from polyevo._core.errors import InternalError, ToolchainError
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.runtime.cuda.limits import Resources
from polyevo.runtime.cuda.toolkits import MAJORS, chosen_toolkit, driver_objection, is_loadable

_FLAGS = ("--std=c++17", "--fmad=false", "--ptxas-options=-v")
# Where there is a driver, NVRTC has a cache of its own, and a hit there comes without the report.
_NO_CACHE_SINCE = (12, 9)
_FAULTY_TEXT = 6  # NVRTC_ERROR_COMPILATION


@dataclass(frozen=True)
class Cubin:
    image: bytes
    resources: Mapping[str, Resources]  # by kernel
    compiler: str

    def to_bytes(self) -> bytes:
        report = {name: asdict(used) for name, used in self.resources.items()}
        return json.dumps([report, self.compiler]).encode() + b"\n" + self.image

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        head, _, image = stored.partition(b"\n")
        report, compiler = json.loads(head)
        return cls(image, {name: Resources(**used) for name, used in report.items()}, compiler)


def nvrtc_version() -> str:
    """Such as "NVRTC 13.0". Raises ToolchainError, which says what is missing."""
    return chosen_toolkit().name


def require_driver() -> None:
    """That it can load what NVRTC builds. Where there is no NVRTC, only cubins that it can load leave the cache."""
    objection = None
    with contextlib.suppress(ToolchainError):
        objection = driver_objection()
    if objection:
        raise ToolchainError(objection)


def load_cubin(source: str, isa: str, disk: DiskCache) -> Cubin:
    """NVRTC runs only if the cache lacks its build. Where it cannot run, any build serves that the driver can load."""
    keys = {major: cache_key("cubin", source, isa, major, _FLAGS) for major in MAJORS}
    try:
        toolkit = chosen_toolkit()
        stored = disk.get(keys[toolkit.major])
        if stored and (cubin := Cubin.from_bytes(stored)).compiler == toolkit.name:
            return cubin
        cubin = compile_cubin(source, isa)
    except ToolchainError:
        for stored in filter(None, (disk.get(keys[major]) for major in filter(is_loadable, MAJORS))):
            return Cubin.from_bytes(stored)
        raise
    disk.put(keys[toolkit.major], cubin.to_bytes())
    return cubin


def compile_cubin(source: str, isa: str) -> Cubin:
    """Raises ToolchainError where NVRTC is missing or lacks the architecture, and InternalError for a faulty text."""
    toolkit, program = chosen_toolkit(), ctypes.c_void_p()
    flags = [f"--gpu-architecture={isa}", *_FLAGS, *(["--no-cache"] if toolkit.version >= _NO_CACHE_SINCE else [])]
    nvrtc, options = toolkit.library, (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None):
        raise MemoryError(f"{toolkit.name} has too little memory")
    try:
        status = nvrtc.nvrtcCompileProgram(program, len(flags), options)
        log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        words = log.rstrip(b"\0").decode(errors="replace")
        if not status:
            image = _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
            return Cubin(image, _report(words, source), toolkit.name)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if status != _FAULTY_TEXT:
        raise ToolchainError(f"{toolkit.name} cannot compile for {isa} (error {status}). {words.strip()[:300]}")
    complaint = next((line for line in words.splitlines() if "error" in line), words)
    raise InternalError(f"NVRTC refused a generated kernel ({complaint.strip()[:300]}). This is a fault in polyevo.")


def _fetched(program: ctypes.c_void_p, size_of: Any, fetch: Any) -> bytes:
    size = ctypes.c_size_t()
    size_of(program, ctypes.byref(size))
    fetch(program, content := ctypes.create_string_buffer(size.value))
    return content.raw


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
