"""The driver's functions, by their names without a version. A kernel runs as the simulator's build of its text."""

import atexit
import ctypes
import inspect
import os
import re
import threading
import traceback
from ctypes import c_float, c_int, c_uint64
from types import SimpleNamespace

from polyevo.polyhedral.generated import Launch
from polyevo.runtime.cuda import module
from polyevo.runtime.cuda.simulator.build import build_twin
from tests.cuda.stand_in import hardware
from tests.cuda.stand_in.hardware import Context, Refusal, Stream, require

GPUS = 2
_RELAXED = 2
# By the numbers of CUdevice_attribute: threads, shared bytes, the warp, registers, multiprocessors, the capability.
_ATTRIBUTES = {1: 1024, 8: 48 << 10, 10: 32, 12: 65_536, 16: 4, 39: 2048, 75: 9, 76: 0, 97: 227 << 10}


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.capture_mode, self.text = [], 0, None


_thread, _lock, _process = _Thread(), threading.RLock(), os.getpid()
_objects, _primaries, _texts = {}, {}, {}


def _handle(thing):
    _objects[id(thing)] = thing
    return id(thing)


def _give(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def _word(address, position=0):
    return c_uint64.from_address(address + 8 * position).value


def _contexts():
    return [each for each in _objects.values() if isinstance(each, Context)]


def current():
    require(_thread.contexts, hardware.INVALID_CONTEXT)
    require(not _thread.contexts[-1].fault, hardware.ILLEGAL_ADDRESS)
    return _thread.contexts[-1]


def primary(ordinal):
    require(0 <= ordinal < GPUS)
    if ordinal not in _primaries:
        _handle(_primaries.setdefault(ordinal, Context(ordinal)))
    return _primaries[ordinal]


def new_stream(context, is_blocking):
    context.streams.append(stream := Stream(context, is_blocking))
    return _handle(stream)


def stream_of(handle):
    return _objects[handle] if handle else current().default_stream


def owner_of(address):
    return next((context for context in _contexts() if context.holds(address)), None)


def _unsafe():
    """The current context, for a call that a capture forbids."""
    is_forbidden = any(stream.captured is not None and stream.is_strict for stream in current().streams)
    require(_thread.capture_mode == _RELAXED or not is_forbidden, hardware.CAPTURE_UNSUPPORTED)
    return current()


def _waited():
    _unsafe().synchronize(only_blocking=True)
    return current()


class Api:
    """A parameter marked `int` has 32 bits, and the others 64."""

    def cuInit():
        pass

    def cuDriverGetVersion(result):
        _give(result, 13_000, c_int)

    def cuGetErrorString(status: int, result):
        faults = [context.fault for context in _contexts() if context.fault and status == hardware.ILLEGAL_ADDRESS]
        _thread.text = ctypes.create_string_buffer(" ".join([f"status {status}", *faults]).encode())
        _give(result, ctypes.addressof(_thread.text))

    def cuDeviceGetCount(result):
        _give(result, GPUS, c_int)

    def cuDeviceGet(result, ordinal: int):
        require(0 <= ordinal < GPUS)
        _give(result, ordinal, c_int)

    def cuDeviceGetName(result):
        ctypes.memmove(result, b"Stand-in\0", 9)

    def cuDeviceGetUuid(result, ordinal: int):
        ctypes.memset(result, ordinal + 1, 16)

    def cuDeviceComputeCapability(major, minor):
        _give(major, 9, c_int)
        _give(minor, 0, c_int)

    def cuDeviceGetAttribute(result, attribute: int):
        require(attribute in _ATTRIBUTES)
        _give(result, _ATTRIBUTES[attribute], c_int)

    def cuDevicePrimaryCtxRetain(result, ordinal: int):
        _give(result, id(primary(ordinal)))

    def cuCtxCreate(result, parameters, flags: int, ordinal: int):
        _thread.contexts.append(context := Context(ordinal))
        _give(result, _handle(context))

    def cuCtxPushCurrent(context):
        _thread.contexts.append(_objects[context])

    def cuCtxPopCurrent(result):
        require(_thread.contexts, hardware.INVALID_CONTEXT)
        _give(result, id(_thread.contexts.pop()))

    def cuCtxDetach():
        _thread.contexts.pop()

    def cuCtxSetCurrent(context):
        _thread.contexts[-1:] = [_objects[context]] if context else []

    def cuCtxGetCurrent(result):
        _give(result, id(_thread.contexts[-1]) if _thread.contexts else 0)

    def cuCtxGetDevice(result):
        _give(result, current().ordinal, c_int)

    def cuCtxSynchronize():
        _unsafe().synchronize()

    def cuMemGetInfo(free, total):
        _give(free, hardware.MEMORY_BYTES - sum(current().allocations.values()))
        _give(total, hardware.MEMORY_BYTES)

    def cuMemAlloc(result, size):
        _give(result, _unsafe().allocate(size))

    def cuMemFree(address):
        _unsafe().synchronize()
        require(current().allocations.pop(address, None))

    def cuMemHostAlloc(result, size):
        _handle(memory := ctypes.create_string_buffer(size))
        _unsafe().allocations[ctypes.addressof(memory)] = size
        _give(result, ctypes.addressof(memory))

    def cuMemHostGetDevicePointer(result, address):
        _give(result, address)

    def cuMemPoolCreate(result, properties):
        require(list((c_int * 22).from_address(properties)) == [1, 0, 1, _unsafe().ordinal, *[0] * 18])
        _give(result, id(current()))

    def cuMemPoolSetAttribute(pool, attribute: int):
        require(pool in _objects and attribute == 4)

    def cuMemAllocFromPoolAsync(result, size, pool, stream):
        context = _objects[pool]
        del context.allocations[address := context.allocate(size)]
        stream_of(stream).put(lambda: context.allocations.update({address: size}))
        _give(result, address)

    def cuMemFreeAsync(address, stream):
        stream_of(stream).put(lambda: owner_of(address).allocations.pop(address))

    def cuPointerGetAttribute(result, attribute: int, address):
        require((context := owner_of(address)) and attribute in (1, 9))
        _give(*((result, id(context)) if attribute == 1 else (result, context.ordinal, c_int)))

    def cuMemcpyHtoD(to, source, size):
        _waited().require_inside(to, size)
        current().move(to, source, size)

    def cuMemcpyDtoH(to, source, size):
        _waited().require_inside(source, size)
        current().move(to, source, size)

    def cuMemcpyDtoD(to, source, size):
        _waited().require_inside(source, size)
        Api.cuMemcpyHtoD(to, source, size)

    def cuMemsetD8(to, byte: int, size):
        Api.cuMemcpyHtoD(to, bytes([byte & 0xFF]) * size, size)

    def cuStreamCreate(result, flags: int):
        _give(result, new_stream(current(), is_blocking=not flags))

    def cuStreamSynchronize(stream):
        stream_of(stream).synchronize()

    def cuEventCreate(result):
        _give(result, _handle(SimpleNamespace(stream=None, time=None)))

    def cuEventRecord(event, stream):
        event = _objects[event]
        event.stream, event.time = stream_of(stream), None
        event.stream.put(lambda: setattr(event, "time", event.stream.context.milliseconds))

    def cuEventSynchronize(event):
        _objects[event].stream.synchronize()

    def cuEventElapsedTime(result, start, end):
        require(None not in (_objects[start].time, _objects[end].time), hardware.INVALID_HANDLE)
        _give(result, _objects[end].time - _objects[start].time, c_float)

    def cuThreadExchangeStreamCaptureMode(cell):
        require(_thread.contexts, hardware.INVALID_CONTEXT)
        cell = c_int.from_address(cell)
        cell.value, _thread.capture_mode = _thread.capture_mode, cell.value

    def cuStreamBeginCapture(stream, mode: int):
        require(stream, hardware.CAPTURE_UNSUPPORTED)
        _objects[stream].captured, _objects[stream].is_strict = [], mode != _RELAXED

    def cuStreamIsCapturing(stream, result):
        _give(result, stream_of(stream).captured is not None, c_int)

    def cuStreamEndCapture(stream, result):
        _give(result, _handle(_objects[stream].captured))
        _objects[stream].captured = None

    def cuGraphInstantiateWithFlags(result, graph):
        _give(result, _handle(list(_objects[graph])))

    def cuGraphLaunch(graph, stream):
        for work in _objects[graph]:
            stream_of(stream).put(work)

    def cuGraphDestroy(handle):
        del _objects[handle]

    cuGraphExecDestroy = cuEventDestroy = cuStreamDestroy = cuGraphDestroy
    cuFuncSetBlockShape = cuDevicePrimaryCtxRelease = cuInit

    def cuModuleLoadData(result, image):
        # The driver is told no length, so compare a little at a time.
        def matches(known):
            return all(ctypes.string_at(image + at, 1) == known[at : at + 1] for at in range(64)) and (
                ctypes.string_at(image, len(known)) == known
            )

        source = next(source for known, source in _texts.items() if matches(known))
        twin = build_twin(source, hardware.disk())
        _give(result, _handle(SimpleNamespace(context=_unsafe(), twin=twin)))

    def cuModuleLoadDataEx(result, image, count: int, options, values):
        ctypes.memset(values, 0, 8 * count)  # the sizes of the logs
        Api.cuModuleLoadData(result, image)

    def cuModuleGetFunction(result, loaded, name):
        name = ctypes.string_at(name).decode()
        _give(result, _handle(SimpleNamespace(**vars(_objects[loaded]), name=name, most_shared=48 << 10)))

    def cuFuncSetAttribute(function, attribute: int, value: int):
        require(attribute == 8 and value <= _ATTRIBUTES[97])
        _objects[function].most_shared = value

    def cuLaunchKernel(function, a: int, b: int, c: int, x: int, y: int, z: int, shared: int, stream, pointers, extra):
        function, stream, context = _objects[function], stream_of(stream), current()
        require(context is function.context is stream.context, hardware.INVALID_HANDLE)
        require(shared <= function.most_shared and min(a, b, c, x, y, z) > 0 and x * y * z <= 1024)
        count = _word(function.twin.kernel(function.name), 1) // 8
        if pointers:
            words = [_word(_word(pointers, at)) for at in range(count)]
        else:
            require(_word(_word(extra, 3)) == 8 * count)
            words = [_word(_word(extra, 1), at) for at in range(count)]
        launch = Launch(function.name, (a, b, c), (x, y, z), shared, ())
        stream.put(lambda: context.run(function.twin, launch, words))


@ctypes.CFUNCTYPE(c_int, ctypes.c_char_p, ctypes.POINTER(c_uint64))
def _dispatch(name, words):
    if not (function := getattr(Api, re.sub(r"_v\d$", "", name.decode()), None)):
        return hardware.NOT_SUPPORTED
    if os.getpid() != _process and function is not Api.cuGetErrorString:
        return hardware.NOT_INITIALIZED
    kinds = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    try:
        with _lock:
            function(*(c_int(words[at]).value if kind is int else words[at] for at, kind in enumerate(kinds)))
    except Refusal as refusal:
        return refusal.args[0]
    except Exception:
        traceback.print_exc()
        return hardware.INVALID_HANDLE
    return 0


def _note_text(self, gpu, generated, image, arguments, original=module.Module.__init__):
    _texts[image] = generated.source
    original(self, gpu, generated, image, arguments)


module.Module.__init__ = _note_text
_library = ctypes.CDLL("libcuda.so.1")
ctypes.c_void_p.in_dll(_library, "dispatch").value = ctypes.cast(_dispatch, ctypes.c_void_p).value
atexit.register(setattr, c_int.in_dll(_library, "has_ended"), "value", 1)
