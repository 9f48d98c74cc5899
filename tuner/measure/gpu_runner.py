"""Checks and times built candidates on a GPU. This runs in a sandbox, which any error of the driver's ends.

After a fault in a kernel, a CUDA context fails every later call, and only a new process gets a new one.
"""

import contextlib
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from polyevo._core.errors import GpuError
from polyevo.runtime.cuda.faults import borrow_record
from polyevo.runtime.cuda.gpu import open_gpu
from polyevo.runtime.cuda.module import Module, load_module
from polyevo.runtime.cuda.timer import GpuTimer
from polyevo.tuner.measure.builder import library_path
from polyevo.tuner.measure.contention import Reader
from polyevo.tuner.measure.runner import Runner, Station, Wrong, alarm
from polyevo.tuner.measure.sandbox import Lost
from polyevo.tuner.memory import TooLittleMemory

_MARGIN = 4096  # bytes, which also keeps the alignment that allocators give
_CANARY, _POISON = 0xFE, 0xFF
_ANSWER_SECONDS = 0.0005  # a free GPU answers in tens of microseconds, and a program's turn on it lasts for thousands


class _Guarded:
    """Memory on the GPU, between canaries."""

    def __init__(self, cuda: Any, name: str, size: int) -> None:
        self._cuda, self.name, self.size = cuda, name, size
        self._memory = cuda.mem_alloc(size + 2 * _MARGIN)
        self.address = int(self._memory) + _MARGIN
        cuda.memset_d8(self._memory, _CANARY, size + 2 * _MARGIN)

    def is_intact(self) -> bool:
        margins = np.empty((2, _MARGIN), np.uint8)
        for margin, start in zip(margins, (self.address - _MARGIN, self.address + self.size), strict=True):
            self._cuda.memcpy_dtoh(margin, start)
        return bool((margins == _CANARY).all())


class GpuRunner(Runner):
    """The verifier's tensors stay on the host, and each check copies them in and out."""

    def __init__(self, ordinal: int, station: Station) -> None:
        self._gpu = open_gpu(ordinal)
        super().__init__(station)
        buffers = [*self._verifier.inputs, *self._verifier.outputs]
        with self._gpu.current() as cuda:
            if (needed := sum(buffer.bytes.size for buffer in buffers)) > (free := cuda.mem_get_info()[0]):
                raise TooLittleMemory(
                    f"There is too little memory on the GPU to tune at these sizes: the test tensors take "
                    f"{needed >> 20:,} MiB, and {free >> 20:,} MiB is free. Tune at a smaller size: calls at this one "
                    "will borrow the result."
                )
            self._twins = {buffer: _Guarded(cuda, buffer.tensor.name, buffer.bytes.size) for buffer in buffers}
            self._timer = GpuTimer(self._gpu)
        self._record = borrow_record(self._gpu)

    def _checked_call(self, digest: str, limit: float) -> Callable[[], float]:
        with self._driver():
            module, workspace, words = self._load(digest)

        def call() -> float:
            with self._driver() as cuda:
                for buffer, twin in self._twins.items():
                    if twin.size:
                        cuda.memcpy_htod(twin.address, buffer.bytes)
                if workspace.size:
                    cuda.memset_d8(workspace.address, _POISON, workspace.size)
                cuda.Context.synchronize()
                with alarm(limit):
                    seconds = self._timer.once(lambda stream: module.launch(words, stream))
                if fault := self._record.take_fault():
                    raise Wrong.out_of_bounds(fault)
                if spoilt := [each.name for each in (*self._twins.values(), workspace) if not each.is_intact()]:
                    raise Wrong(f"it wrote outside {spoilt[0]}")
                for buffer in self._verifier.outputs:
                    if buffer.bytes.size:
                        cuda.memcpy_dtoh(buffer.bytes, self._twins[buffer].address)
            return seconds

        return call

    def _reader(self, digest: str, limit: float) -> Reader:
        with self._driver(), alarm(4 * limit):
            module, workspace, words = self._load(digest)
            replay = self._timer.replayer(lambda stream: module.launch(words, stream), keep=workspace)

        def read() -> tuple[float, bool]:
            with self._driver(), alarm(4 * limit):
                was_free = self._is_free()
                return replay(), self._is_free() and was_free

        return self._station.sentry.repeating(read, "another program kept using its GPU")

    def _is_free(self) -> bool:
        """Programs take turns on a GPU, so even a pair of events with nothing between them waits for another's turn."""
        start = time.perf_counter()
        self._timer.once(lambda stream: None)
        return time.perf_counter() - start < _ANSWER_SECONDS

    def _load(self, digest: str) -> tuple[Module, _Guarded, list[int]]:
        generated, image = pickle.loads(library_path(self._station.folder, digest).read_bytes())
        addresses = [twin.address for twin in self._twins.values()]
        module = load_module(self._gpu, generated, image, len(addresses))
        module.functions  # noqa: B018 (loaded now, and not between two events)
        if self._station.point:
            module = module.at(generated := generated.at(self._station.point))
        with self._gpu.current() as cuda:
            workspace = _Guarded(cuda, "its workspace", generated.workspace_bytes)
            cuda.Context.synchronize()
        words = module.parameters.words(addresses, [0] * len(addresses), workspace.address, self._record.address)
        return module, workspace, words

    @contextlib.contextmanager
    def _driver(self) -> Iterator[Any]:
        try:
            with self._gpu.current() as cuda:
                yield cuda
        except GpuError as error:
            raise Lost("crashed", str(error)) from None
