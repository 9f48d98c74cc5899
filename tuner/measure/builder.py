"""Options to text, and text to a library or a cubin. This runs in a sandbox, several at a time."""

import dataclasses
import hashlib
import math
import os
import pickle
import re
import signal
from collections.abc import Callable
from pathlib import Path

from polyevo._core.errors import InternalError
from polyevo._core.records import Device, Workload
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.generated import Generated
from polyevo.runtime.building.scratch import needing_room
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.cuda.limits import launch_objection, spill_objection
from polyevo.runtime.cuda.nvrtc import compile_cubin
from polyevo.tuner.measure.sandbox import Lost
from polyevo.tuner.memory import available_bytes, limit_growth
from polyevo.tuner.trials import Values

Generator = Callable[[SizedProgram, Device, Values], Generated]

_MEMORY_LIMIT = 4 << 30
_OUTSIDE_LIMIT = 86_400  # the sandbox's own limit comes first
_STARVED = re.compile(r"Killed|out of memory|memory exhausted|allocate memory|temporarily unavailable|open files")


def library_path(folder: Path, digest: str) -> Path:
    return folder / f"{digest}.so"


def digest_of(generated: Generated) -> str:
    text = generated.source + "".join(map(repr, generated.launches))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class CandidateBuilder:
    def __init__(self, workload: Workload, device: Device, folder: Path, generator: Generator) -> None:
        limit_growth(_MEMORY_LIMIT)
        self._sized = specialize_workload(workload)
        self._device = device
        self._folder = folder
        self._generator = generator
        self._generated = Generated("", (), 0)

    def generate(self, values: Values) -> str:
        """The digest of the candidate's text, which is kept for `compile`."""
        try:
            generated = self._generator(self._sized, self._device, values)
        except InternalError as error:
            raise Lost("failed", str(error)) from None
        if self._device.kind == "cpu" and generated.workspace_bytes > available_bytes():
            size = math.ceil(generated.workspace_bytes / 2**20)
            raise Lost("rejected", f"its temporaries need {size:,} MiB, which is more than is free")
        self._generated = generated
        return digest_of(generated)

    def compile(self, digest: str) -> str | None:
        """Gives the reason, where the compiler's report shows that the candidate should not be run."""
        partial = self._folder / f"{os.getpid()}.partial"
        try:
            objection = self._compile_cuda(partial) if self._device.kind == "cuda" else self._compile_c(partial)
        except InternalError as error:
            # A compiler that is killed, or cannot start its own programs, seems to refuse the text.
            raise Lost("failed", str(error), "shortage" if _STARVED.search(str(error)) else None) from None
        if not objection:
            partial.replace(library_path(self._folder, digest))
        return objection

    def _compile_c(self, path: Path) -> str | None:
        toolchain = dataclasses.replace(find_toolchain(), own_group=False)
        # SIGTERM says that the parent has died. The compiler would not hear of it.
        signal.signal(signal.SIGTERM, lambda *_: os.killpg(0, signal.SIGKILL))
        try:
            toolchain.compile(self._generated.source, path, timeout=_OUTSIDE_LIMIT)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return None

    def _compile_cuda(self, path: Path) -> str | None:
        generated, device = self._generated, self._device
        cubin = compile_cubin(generated.source, device.isa)
        with needing_room(self._folder):
            path.write_bytes(pickle.dumps((generated, cubin.image)))
        return launch_objection(generated, device, cubin.resources) or spill_objection(cubin.resources)
