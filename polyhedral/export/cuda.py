"""Generated CUDA with a launcher, which follows the convention of `Generated.launches`."""

from collections.abc import Iterator

from polyevo._core.records import Device
from polyevo.polyhedral.export.interface import MARK, Exported, Interface, refuse_clash
from polyevo.polyhedral.generated import CUDA_ALIGNMENT, Generated, Launch

_STREAM = ("struct CUstream_st *stream", "a cudaStream_t")
_SHARED_WITHOUT_ASKING = 48 << 10  # bytes
_FAULT_BYTES = 256  # before the workspace, which stays aligned


def cuda_files(interface: Interface, generated: Generated, device: Device) -> Exported:
    stem, head = interface.stem, interface.head([_STREAM])
    refuse_clash(interface, generated.source)
    # Kernels have C linkage, so they get names of their own, and several exports can be linked into one program.
    kernels = dict.fromkeys(launch.kernel for launch in generated.launches)
    renamings = "".join(f"#define {kernel} {interface.function}_{kernel}\n" for kernel in kernels)
    body = "".join(f"  {line}\n" for line in _launcher(interface, generated))
    source = f"""{MARK}
#include <cuda_runtime.h>
#include <string.h>

#include "{stem}.h"

{renamings}
{generated.source}
{head} {{
{body}}}
"""
    usage = (
        f"Pointers are to the GPU's memory, and aligned to {CUDA_ALIGNMENT} bytes where the rank is 1 or more.",
        "Tensors are dense and row-major, and no output may overlap another argument.",
        "It waits for the stream, to read the outcome of its checks."
        if generated.checks
        else "It puts the work on the stream, and does not wait for it.",
    )
    command = f"nvcc -std=c++17 -arch={device.isa} -c {stem}.cu"
    header = interface.header(head, command, usage, "below 0: a cudaError_t, negated", "\nstruct CUstream_st;\n")
    return Exported(interface.function, {f"{stem}.h": header, f"{stem}.cu": source}, command)


def _launcher(interface: Interface, generated: Generated) -> Iterator[str]:
    if tensors := [f"(uintptr_t){each.name}" for each in interface.arguments if each.tensor.shape]:
        yield f"if (({' | '.join(tensors)}) % {CUDA_ALIGNMENT}) return -(int)cudaErrorMisalignedAddress;"
    for at, argument in enumerate(interface.arguments):
        if argument.is_value:
            yield f"uint64_t value{at} = 0;"
            yield f"memcpy(&value{at}, &{argument.name}, sizeof {argument.name});"
    kinds = {parameter.kind for launch in generated.launches for parameter in launch.parameters}
    has_block = bool(kinds & {"workspace", "fault"})
    yield "cudaError_t status = cudaSuccess;"
    if has_block:
        yield "char *block = nullptr;  // the record of a failed check, and then the workspace"
        yield f"status = cudaMallocAsync((void **)&block, {_FAULT_BYTES + generated.workspace_bytes}ull, stream);"
        yield "if (status) return -(int)status;"
    if "fault" in kinds:
        yield "int64_t fault[2] = {0, 0};"
        yield "status = cudaMemsetAsync(block, 0, sizeof fault, stream);"
    for launch in generated.launches:
        yield from _launch(launch, interface)
    if "fault" in kinds:
        yield "if (!status) status = cudaMemcpyAsync(fault, block, sizeof fault, cudaMemcpyDeviceToHost, stream);"
        yield "if (!status) status = cudaStreamSynchronize(stream);"
    if has_block:
        yield "cudaError_t freed = cudaFreeAsync(block, stream);"
        yield "if (!status) status = freed;"
    yield "return status ? -(int)status : (int)fault[0];" if "fault" in kinds else "return -(int)status;"


def _launch(launch: Launch, interface: Interface) -> Iterator[str]:
    kernel, shared = f"(const void *){launch.kernel}", launch.shared_bytes
    if shared > _SHARED_WITHOUT_ASKING:
        attribute = "cudaFuncAttributeMaxDynamicSharedMemorySize"
        yield f"if (!status) status = cudaFuncSetAttribute({kernel}, {attribute}, {shared});"
    words = list(_words(launch, interface)) or ["0"]
    yield "if (!status) {"
    yield f"  uint64_t words[] = {{{', '.join(words)}}};"
    yield f"  void *parameters[] = {{{', '.join(f'&words[{at}]' for at in range(len(words)))}}};"
    yield f"  status = cudaLaunchKernel({kernel}, dim3{launch.grid}, dim3{launch.block}, parameters, {shared}, stream);"
    yield "}"


def _words(launch: Launch, interface: Interface) -> Iterator[str]:
    for position, parameter in enumerate(launch.parameters):
        match parameter.kind:
            case "tensor":
                argument = interface.arguments[parameter.at]
                yield "0" if argument.is_value else f"(uintptr_t){argument.name}"
            case "value":
                yield f"value{launch.parameters[position - 1].at}"
            case "workspace":
                yield f"(uintptr_t)(block + {_FAULT_BYTES + parameter.at})"
            case "fault":
                yield "(uintptr_t)block"
