"""One way to drive each library of GPU arrays.

`get` waits only for the current stream. `assign_late` copies on that stream, after keeping it busy for a while.
`capture` gives the work's result, and a function that replays it on the current stream.
"""

from functools import cache

import numpy as np
import pytest

from polyevo.runtime.call.detection import family_of
from polyevo.runtime.cuda.gpu import open_gpu
from tests.cuda import stand_in

_BUSY_CYCLES = 200_000_000


class Torch:
    def __init__(self):
        self._torch = pytest.importorskip("torch")
        if not self._torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")

    def put(self, array, gpu=0):
        tensor = self._torch.from_numpy(np.array(array, order="C")).to(f"cuda:{gpu}")
        self._torch.cuda.synchronize(gpu)
        return tensor

    def get(self, tensor):
        return tensor.cpu().numpy()

    def assign_late(self, to, source):
        self._torch.cuda._sleep(_BUSY_CYCLES)
        to.copy_(source)

    def side_stream(self):
        return self._torch.cuda.stream(self._torch.cuda.Stream())

    def capture(self, work):
        with self._torch.cuda.graph(graph := self._torch.cuda.CUDAGraph()):
            result = work()
        return result, graph.replay


class CuPy:
    def __init__(self):
        self._cupy = pytest.importorskip("cupy")
        text = 'extern "C" __global__ void spin(long long n) { long long t = clock64(); while (clock64() - t < n); }'
        self._spin = self._cupy.RawKernel(text, "spin")

    def put(self, array, gpu=0):
        with self._cupy.cuda.Device(gpu) as device:
            result = self._cupy.asarray(np.array(array, order="C"))
            device.synchronize()
        return result

    def get(self, array):
        return array.get()

    def assign_late(self, to, source):
        self._spin((1,), (1,), (np.int64(_BUSY_CYCLES),))
        to[...] = source

    def side_stream(self):
        return self._cupy.cuda.Stream(non_blocking=True)

    def capture(self, work):
        with self.side_stream() as stream:
            stream.begin_capture()
            try:
                result = work()
            finally:
                graph = stream.end_capture()
        return result, graph.launch


class PyCuda:
    def put(self, array, gpu=0):
        from pycuda import gpuarray

        with open_gpu(gpu).current():
            return gpuarray.to_gpu(np.array(array, order="C"))

    def get(self, array):
        with open_gpu(family_of(array).gpu).current():
            return array.get()


@cache
def library_named(name):
    if name != "PyCuda" and stand_in.is_in_use():
        from tests.cuda.stand_in import libraries

        return getattr(libraries, name)()
    return {"Torch": Torch, "CuPy": CuPy, "PyCuda": PyCuda}[name]()
