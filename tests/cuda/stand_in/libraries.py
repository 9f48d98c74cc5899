"""As much of PyTorch's CUDA side and of CuPy as polyevo uses, on the stand-in. Both have streams that do not block."""

import contextlib
import ctypes
import math
import sys
from types import SimpleNamespace

import numpy as np

from polyevo.runtime.cuda import driver as api
from polyevo.runtime.cuda.arrays import gpu_view
from tests.cuda.stand_in import driver


class _Library:
    """Has the methods of those in tests/cuda/device/libraries.py."""

    handle = 0  # of the current stream

    def put(self, array, gpu=0):
        result, array = self.empty(array.shape, array.dtype, gpu), np.array(array, order="C")
        driver.primary(gpu).move(self.address(result), array.ctypes.data, array.nbytes)
        return result

    def get(self, array):
        result, context = np.empty(tuple(array.shape), self.dtype(array)), driver.owner_of(self.address(array))
        if result.size:
            self._stream(context).synchronize()
            context.move(result.ctypes.data, self.address(array), result.nbytes)
        return result

    def assign_late(self, to, source):
        context = driver.primary(0)
        self._stream(context).put(lambda: context.move(self.address(to), self.address(source), to.nbytes))

    @contextlib.contextmanager
    def side_stream(self):
        before, self.handle = self.handle, driver.new_stream(driver.primary(0), is_blocking=False)
        try:
            yield
        finally:
            self.handle = before

    def capture(self, work):
        with self.side_stream():
            api.call("cuStreamBeginCapture", self.handle, api.api().CUstreamCaptureMode(0))
            try:
                result = work()
            finally:
                graph = api.call("cuStreamEndCapture", self.handle)
        return result, lambda: [self._stream(driver.primary(0)).put(each) for each in driver._objects[int(graph)]]

    def _stream(self, context):
        return driver.stream_of(self.handle) if self.handle else context.default_stream


class Torch(_Library):
    """A CPU tensor whose memory is the stand-in's says that it is on that GPU."""

    def __init__(self):
        import torch

        from polyevo.runtime.arrays import tensor_guards

        def ordinal(tensor):
            context = driver.owner_of(tensor.untyped_storage().data_ptr())
            return context.ordinal if context else -1

        def empty(shape, *, dtype=None, device=None, original=torch.empty):
            if device is None or torch.device(device).type != "cuda":
                return original(shape, dtype=dtype, device=device)
            shape = shape if isinstance(shape, tuple) else (shape,)
            size = math.prod(shape) * dtype.itemsize
            memory = (ctypes.c_char * (size or 8)).from_address(driver.primary(device.index).allocate(size or 8))
            return torch.frombuffer(memory, dtype=dtype)[: math.prod(shape)].view(shape)

        def guard(examples, original=tensor_guards._guard):  # the real ones compare devices too
            is_alike, places = original(examples), list(map(ordinal, examples))
            return lambda *tensors: is_alike(*tensors) and list(map(ordinal, tensors)) == places

        tensor_guards._guard = guard
        self._torch, torch.empty = torch, empty
        torch._C._cuda_getCurrentRawStream = lambda _: self.handle
        torch.Tensor.get_device = ordinal
        torch.Tensor.is_cuda = property(lambda tensor: ordinal(tensor) >= 0)
        torch.Tensor.is_cpu = property(lambda tensor: ordinal(tensor) < 0)
        torch.Tensor.device = property(lambda t: torch.device(f"cuda:{ordinal(t)}" if t.is_cuda else "cpu"))

    def empty(self, shape, dtype, gpu):
        torch = self._torch
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=torch.device("cuda", gpu))

    def address(self, tensor):
        return tensor.untyped_storage().data_ptr() + tensor.storage_offset() * tensor.element_size()

    def dtype(self, tensor):
        return str(tensor.dtype).removeprefix("torch.")


class _CuPyArray:
    def __init__(self, view, gpu):
        self._view, self.device = view, SimpleNamespace(id=gpu)
        self.data = SimpleNamespace(ptr=view.ctypes.data if view.size else 0, device_id=gpu)
        self.shape, self.strides, self.dtype, self.nbytes = view.shape, view.strides, view.dtype, view.nbytes

    def __getitem__(self, slices):
        return _CuPyArray(np.ndarray.__getitem__(self._view, slices), self.device.id)

    @property
    def T(self):
        return _CuPyArray(self._view.T, self.device.id)


class CuPy(_Library):
    def __init__(self):
        chosen = [0]

        @contextlib.contextmanager
        def device(gpu):
            chosen.append(gpu)
            yield
            chosen.pop()

        cuda = SimpleNamespace(Device=device, get_current_stream=lambda _: SimpleNamespace(ptr=self.handle))
        sys.modules["cupy"] = SimpleNamespace(
            ndarray=_CuPyArray, cuda=cuda, empty=lambda shape, dtype: self.empty(shape, dtype, chosen[-1])
        )

    def empty(self, shape, dtype, gpu):
        address = driver.primary(gpu).allocate(math.prod(shape) * dtype.itemsize or 1)
        return _CuPyArray(gpu_view(None, address, shape, None, dtype), gpu)

    def address(self, array):
        return array.data.ptr

    def dtype(self, array):
        return array.dtype
