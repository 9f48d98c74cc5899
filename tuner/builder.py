"""Options to text, and text to a library. This runs in a sandbox, several at a time."""

import dataclasses
import hashlib
import math
import os
import signal
from collections.abc import Callable
from pathlib import Path

from polyevo._core.errors import InternalError
from polyevo._core.records import Device, Workload
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.specialize import specialize_workload
from polyevo.polyhedral.generated import Generated
from polyevo.runtime.toolchain import find_toolchain
from polyevo.tuner.memory import available_bytes, limit_growth
from polyevo.tuner.sandbox import Lost
from polyevo.tuner.trials import Values

Generator = Callable[[SizedProgram, Device, Values], Generated]

_MEMORY_LIMIT = 4 << 30
_OUTSIDE_LIMIT = 86_400  # the sandbox's own limit comes first


def library_path(folder: Path, digest: str) -> Path:
    return folder / f"{digest}.so"


class Builder:
    def __init__(self, workload: Workload, device: Device, folder: Path, generator: Generator) -> None:
        limit_growth(_MEMORY_LIMIT)
        self._sized = specialize_workload(workload)
        self._device = device
        self._folder = folder
        self._generator = generator
        self._toolchain = dataclasses.replace(find_toolchain(), own_group=False)
        self._source = ""

    def generate(self, values: Values) -> str:
        """The digest of the candidate's text, which is kept for `compile`."""
        try:
            generated = self._generator(self._sized, self._device, values)
        except InternalError as error:
            raise Lost("failed", str(error)) from None
        if generated.workspace_bytes > available_bytes():
            size = math.ceil(generated.workspace_bytes / 2**20)
            raise Lost("rejected", f"its temporaries need {size:,} MiB, which is more than is free")
        self._source = generated.source
        return hashlib.sha256(self._source.encode()).hexdigest()[:32]

    def compile(self, digest: str) -> None:
        # SIGTERM says that the parent has died. The compiler would not hear of it.
        signal.signal(signal.SIGTERM, lambda *_: os.killpg(0, signal.SIGKILL))
        partial = self._folder / f"{os.getpid()}.partial"
        try:
            self._toolchain.compile(self._source, partial, timeout=_OUTSIDE_LIMIT)
        except InternalError as error:
            raise Lost("failed", str(error)) from None
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        partial.replace(library_path(self._folder, digest))
