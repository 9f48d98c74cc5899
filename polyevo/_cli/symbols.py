"""Whether an exported function's name is free. A linker would let it replace a library's own, without a word.

The libraries and the compilers are asked, since no list of their names stays complete.
"""

import ctypes
import ctypes.util
from contextlib import suppress

from polyevo._core.errors import ArgumentError, InternalError, ToolchainError
from polyevo._core.records import Device
from polyevo.runtime.building.scratch import scratch_folder
from polyevo.runtime.building.toolchain import find_toolchain

_LIBRARIES = "c", "m", "pthread", "dl", "rt", "gomp"
_C_HEADERS = """
    assert complex ctype errno fenv float inttypes limits locale math setjmp signal stdarg stdatomic stdbool stddef
    stdint stdio stdlib string threads time uchar wchar wctype
    alloca dirent dlfcn fcntl features omp pthread sched strings unistd sys/mman sys/stat
"""


def refuse_taken(name: str, device: Device) -> None:
    """`name` is an identifier."""
    if name in (*_C_HEADERS.split(), "cuda_fp16", "cuda_bf16", "cuda_runtime"):
        raise _taken(name, "would give the export's header the name of a standard one")
    for library in filter(None, map(ctypes.util.find_library, _LIBRARIES)):
        with suppress(AttributeError, OSError):
            ctypes.CDLL(library)[name]
            raise _taken(name, f"would replace a symbol of {library} in the program that links it")
    if device.kind == "cuda" and _is_declared_in_cuda(name, device.isa):
        raise _taken(name, "is one of CUDA's own")
    with suppress(ToolchainError):  # exporting CUDA needs no C compiler
        if _is_declared_in_c(name):
            raise _taken(name, "is the C compiler's own, or is declared in a standard header")


def _is_declared_in_c(name: str) -> bool:
    headers = "".join(f"#if __has_include(<{each}.h>)\n#include <{each}.h>\n#endif\n" for each in _C_HEADERS.split())
    probe = f"""#define _GNU_SOURCE
{headers}
#ifndef __has_builtin
#define __has_builtin(name) 0
#endif
#if defined({name}) || __has_builtin({name})
#error taken
#endif
extern struct polyevo_probe {name};
"""
    try:
        with scratch_folder() as folder:
            find_toolchain().compile(probe, folder / "probe.so")
    except InternalError:
        return True
    return False


def _is_declared_in_cuda(name: str, isa: str) -> bool:
    from polyevo.runtime.cuda.nvrtc import compile_cubin

    # A function could overload the name, and a namespace could reopen it. An alias can do neither.
    probe = f"""
#ifdef {name}
#error taken
#endif
namespace polyevo_probe {{}}
namespace {name} = polyevo_probe;
extern "C" __global__ void polyevo_probe_kernel() {{}}
"""
    try:
        compile_cubin(probe, isa)
    except InternalError:
        return True
    return False


def _taken(name: str, why: str) -> ArgumentError:
    return ArgumentError(f"the name `{name}` {why}: choose another with --name, such as polyevo_{name}")
