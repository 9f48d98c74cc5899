"""Chooses an NVRTC among those that are installed. What the process has imported has no say.

The order is NVIDIA's wheels, newest first; the toolkits that CUDA_HOME and CUDA_PATH name; the Python environment's
own, as conda installs it; that of the nvcc on the PATH; and the system's. The first whose output the driver can load
is taken.
"""

import contextlib
import ctypes
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from polyevo._core.errors import ToolchainError

MAJORS = (13, 12)

_EXTRAS = {13: "nvrtc", 12: "cuda12"}
_LIBRARY_FOLDERS = "lib64", "lib", "lib/*-linux-gnu", "targets/*/lib", "cuda_nvrtc/lib"


@dataclass(frozen=True)
class Toolkit:
    path: Path  # of NVRTC
    major: int
    root: Path

    @cached_property
    def library(self) -> ctypes.CDLL:
        """Raises OSError."""
        library = ctypes.CDLL(str(self.path))
        # NVRTC asks for this by its bare name, which the loader finds only if it is loaded already.
        for builtins in self.path.parent.glob("libnvrtc-builtins.so.{}.{}".format(*_version_of(library))):
            ctypes.CDLL(str(builtins))
        return library

    @cached_property
    def version(self) -> tuple[int, int]:
        return _version_of(self.library)

    @property
    def name(self) -> str:
        return "NVRTC {}.{}".format(*self.version)


@cache
def chosen_toolkit() -> Toolkit:
    """Where the driver can load the output of none, one that still serves the targets that only compile."""
    found = [
        Toolkit(path, major, root)
        for root in _roots()
        for major in MAJORS
        for path in _within(root, [f"{folder}/libnvrtc.so.{major}" for folder in _LIBRARY_FOLDERS])
    ]
    causes = []
    for toolkit in sorted(found, key=lambda each: not is_loadable(each.major)):
        try:
            toolkit.library  # noqa: B018
        except OSError as error:
            causes.append(f" ({error})")
        else:
            return toolkit
    wanted = next(filter(is_loadable, MAJORS), MAJORS[0])
    raise ToolchainError(
        f"CUDA text is compiled by NVRTC, and none of CUDA 12 or 13 can be loaded{''.join(causes[:1])}. "
        + _install(wanted)
    )


@cache
def driver_version() -> tuple[int, int] | None:
    """The latest CUDA that NVIDIA's driver serves, if there is one. Asking does not initialise it."""
    version = ctypes.c_int()
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def is_loadable(major: int) -> bool:
    """A driver cannot load the cubins of a later major release. Without a driver, nothing stands against any."""
    return major <= (driver_version() or (major, 0))[0]


def driver_objection() -> str | None:
    """Why the driver cannot load what is built here, if it cannot. Raises ToolchainError where there is no NVRTC."""
    toolkit, driver = chosen_toolkit(), driver_version()
    if driver is None or is_loadable(toolkit.major):
        return None
    older = f" Or use the NVRTC of CUDA {driver[0]}. {_install(driver[0])}" if driver[0] in MAJORS else ""
    return (
        f"NVIDIA's driver is for CUDA {driver[0]}, and cannot load what {toolkit.name} builds. Update it to one for "
        f"CUDA {toolkit.major}.{older}"
    )


def _roots() -> Iterator[Path]:
    wheels = importlib.util.find_spec("nvidia")
    folders = [Path(folder) for folder in (wheels and wheels.submodule_search_locations) or ()]
    yield from (*(folder / f"cu{MAJORS[0]}" for folder in folders), *folders)
    yield from (Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name))
    yield Path(sys.prefix)
    yield from (Path(nvcc).resolve().parents[1] for nvcc in [shutil.which("nvcc")] if nvcc)
    yield from (Path(each).parent for each in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if each)
    yield from (Path("/usr/local/cuda"), Path("/usr"))


def _within(root: Path, patterns: tuple[str, ...] | list[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(root.glob(pattern))]


def _version_of(library: ctypes.CDLL) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _install(major: int) -> str:
    return f"Install it with `pip install 'polyevo[{_EXTRAS[major]}]'`."
