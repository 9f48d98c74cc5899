"""From generated text to a loaded library, by way of the disk cache."""

import contextlib
import json
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from polyevo._core.errors import ToolchainError
from polyevo._core.records import Device
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.runtime.building.library import Library
from polyevo.runtime.building.scratch import OutOfSpace, scratch_folder
from polyevo.runtime.building.toolchain import Toolchain, find_toolchain
from polyevo.runtime.building.workspace import PRELUDE
from polyevo.runtime.device import host_features, host_instructions

Loaded = TypeVar("Loaded")

_MOST_BUILDS = 16  # of one text, by different compilers or for different processors

# Equal texts share one library, for as long as something holds it.
_loaded: "WeakValueDictionary[str, Any]" = WeakValueDictionary()
_binaries: "WeakKeyDictionary[Any, bytes]" = WeakKeyDictionary()


def load_anywhere(source: str, device: Device, cache: DiskCache) -> Library:
    """By this host's compiler. Where it has none that works, any cached build that this processor can run."""
    key = cache_key("builds", source, platform.machine())
    builds: dict[str, list[str]] = json.loads(cache.get(key) or "{}")  # the instructions that each may use, by its key
    try:
        toolchain = find_toolchain()
        library = load_binary(source, toolchain, device, cache)
    except ToolchainError:
        for other, needed in reversed(builds.items()):
            if host_instructions().issuperset(needed) and (binary := cache.get(other)):
                with contextlib.suppress(ToolchainError):
                    return _loaded.get(other) or _load(binary, other, Library, cache)
        raise
    if (own := _binary_key(source, toolchain, device)) not in builds:
        builds[own] = sorted(host_instructions())
        cache.put(key, json.dumps(dict(list(builds.items())[-_MOST_BUILDS:])).encode())
    return library


def load_binary(source: str, toolchain: Toolchain, device: Device, cache: DiskCache) -> Library:
    """The library built from `source`. The compiler runs only if neither this process nor the cache has it."""
    return load_built(_binary_key(source, toolchain, device), partial(toolchain.compile, source), Library, cache)[0]


def _binary_key(source: str, toolchain: Toolchain, device: Device) -> str:
    machine = [device.to_json(), sorted(host_features()), platform.machine()]
    return cache_key("binary", source, PRELUDE, toolchain.command, toolchain.stamp, toolchain.flags, machine)


def load_built(
    key: str, build: Callable[[Path], None], load: Callable[[Path], Loaded], cache: DiskCache
) -> tuple[Loaded, bytes]:
    """The shared library that `build` writes, and its bytes. `load` raises ToolchainError where it fails."""
    library, cached = _loaded.get(key), cache.get(key)
    if library is None and cached is not None:
        with contextlib.suppress(ToolchainError):  # built against other system libraries, say
            library = _load(cached, key, load, cache)
    if library is None:
        library = _load(_build(build, cache), key, load, cache)
    if (binary := _binaries[library]) != cached:
        cache.put(key, binary)
    return library, binary


def _build(build: Callable[[Path], None], cache: DiskCache) -> bytes:
    def attempt(folder: Path) -> bytes:
        build(path := folder / "kernel.so")
        return path.read_bytes()

    return _in_scratch(attempt, cache, OutOfSpace)


def _load(binary: bytes, key: str, load: Callable[[Path], Loaded], cache: DiskCache) -> Loaded:
    """Load a private copy of the bytes that were checked: a mapped file that someone truncates kills the process."""

    def attempt(folder: Path) -> Loaded:
        (path := folder / f"{key}.so").write_bytes(binary)
        return load(path)

    library = _in_scratch(attempt, cache, ToolchainError)
    _binaries[library] = binary
    _loaded[key] = library
    return library


def _in_scratch(attempt: Callable[[Path], Loaded], cache: DiskCache, passing: type[ToolchainError]) -> Loaded:
    """In the temporary folder; or else in the cache, for machines where that one is full, read-only or noexec."""
    failures = []
    for parent in [None, cache.folder] if cache.folder.is_dir() else [None]:
        try:
            with scratch_folder(parent) as folder:
                return attempt(folder)
        except passing as error:
            failures.append(error)
        except OSError as error:
            message = f"There is no folder to build a kernel in ({error}). Set TMPDIR to a writable one."
            failures.append(ToolchainError(message))
    raise failures[0]
