"""From generated text to a loaded library, by way of the disk cache."""

import contextlib
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from polyevo._core.errors import ToolchainError
from polyevo._core.records import Device
from polyevo.runtime.cache import DiskCache, cache_key
from polyevo.runtime.device import host_features
from polyevo.runtime.library import Library
from polyevo.runtime.scratch import scratch_folder
from polyevo.runtime.toolchain import Toolchain

Loaded = TypeVar("Loaded")

# Libraries are never unloaded, since OpenMP's threads may outlive a call, so each is loaded only once.
_loaded: dict[str, tuple[Any, bytes]] = {}


def load_binary(source: str, toolchain: Toolchain, device: Device, cache: DiskCache) -> Library:
    """The library built from `source`. The compiler runs only if neither this process nor the cache has it."""
    machine = [device.to_json(), sorted(host_features()), platform.machine()]
    key = cache_key("binary", source, toolchain.command, toolchain.stamp, toolchain.flags, machine)
    return load_built(key, partial(toolchain.compile, source), Library, cache)[0]


def load_built(
    key: str, build: Callable[[Path], None], load: Callable[[Path], Loaded], cache: DiskCache
) -> tuple[Loaded, bytes]:
    """The shared library that `build` writes, and its bytes. `load` raises ToolchainError where it fails."""
    cached = cache.get(key)
    if key not in _loaded and cached is not None:
        with contextlib.suppress(ToolchainError):  # built against other system libraries, say
            _loaded[key] = _load(cached, key, load, cache), cached
    if key not in _loaded:
        built = _build(build, cache)
        _loaded[key] = _load(built, key, load, cache), built
    library, binary = _loaded[key]
    if binary != cached:
        cache.put(key, binary)
    return library, binary


def _build(build: Callable[[Path], None], cache: DiskCache) -> bytes:
    for parent in _scratch_parents(cache):
        try:
            with scratch_folder(parent) as folder:
                build(path := folder / "kernel.so")
                return path.read_bytes()
        except OSError as error:
            failure = error
    raise ToolchainError(f"There is no folder to build a kernel in ({failure}). Set TMPDIR to a writable one.")


def _load(binary: bytes, key: str, load: Callable[[Path], Loaded], cache: DiskCache) -> Loaded:
    """Load a private copy of the bytes that were checked: a mapped file that someone truncates kills the process."""
    for parent in _scratch_parents(cache):
        try:
            with scratch_folder(parent) as folder:
                (path := folder / f"{key}.so").write_bytes(binary)
                return load(path)
        except (OSError, ToolchainError) as error:
            failure = error
    raise ToolchainError(f"{failure}. Set TMPDIR to a folder that has room and from which programs may run.")


def _scratch_parents(cache: DiskCache) -> list[Path | None]:
    """The temporary folder, then the cache for machines where that one is read-only or mounted noexec."""
    return [None, cache.folder] if cache.folder.is_dir() else [None]
