"""Generated CUDA with a launcher, which follows the convention of `Generated.launches`."""

import re
from collections.abc import Iterator

from polyevo._core.records import Device
from polyevo.polyhedral.cuda.support import support_for
from polyevo.polyhedral.export.formulas import Names, as_c, definitions_for, parsed
from polyevo.polyhedral.export.interface import MARK, Exported, Interface, refuse_clash
from polyevo.polyhedral.generated import CUDA_ALIGNMENT, Generated, HostLoop, Launch, Order, formula_key

_STREAM = ("struct CUstream_st *stream", "a cudaStream_t")
_SHARED_WITHOUT_ASKING = 48 << 10  # bytes
_FAULT_BYTES = 256  # before the workspace, which stays aligned
_WRONG_SIZES = "-cudaErrorInvalidValue"


def cuda_files(interface: Interface, device: Device) -> Exported:
    stem, head = interface.stem, interface.head([_STREAM])
    code = "\n".join(_code(each.generated, _prefix(interface, n)) for n, each in enumerate(interface.variants))
    body = "".join(f"  {line}\n" for line in _body(interface))
    text = f"{support_for(code)}\n\n{code}\n{definitions_for(body)}"
    refuse_clash(interface, text)
    source = f"""{MARK}
#include <cuda_runtime.h>
#include <string.h>

#include "{stem}.h"

#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used

{text}
{head} {{
{body}}}
"""
    usage = (
        f"Pointers are to the GPU's memory, and aligned to {CUDA_ALIGNMENT} bytes where the rank is 1 or more.",
        "Tensors are dense and row-major, and no output may overlap another argument.",
        "It waits for the stream, to read the outcome of its checks."
        if interface.failures
        else "It puts the work on the stream, and does not wait for it.",
        *interface.workspace("It takes its workspace from the stream's memory pool:"),
    )
    command = f"nvcc -std=c++17 -arch={device.isa} -c {stem}.cu"
    negative = ["below 0: a cudaError_t, negated", *interface.wrong_sizes(_WRONG_SIZES)]
    header = interface.header(head, command, usage, negative, "\nstruct CUstream_st;\n")
    return Exported(interface.function, {f"{stem}.h": header, f"{stem}.cu": source}, command)


def _prefix(interface: Interface, variant: int) -> str:
    """Kernels have C linkage, so they get names of their own, and several exports can be linked into one program."""
    return f"{interface.function}_{variant}_"


def _code(generated: Generated, prefix: str) -> str:
    """Without its support. Each kernel follows a line of comment."""
    first = re.search(r'^.*\nextern "C" __global__', generated.source, re.MULTILINE)
    return re.sub(r"\b(?=polyevo_kernel\d+\()", prefix, generated.source[first.start() :]) if first else ""


def _body(interface: Interface) -> Iterator[str]:
    yield from interface.size_checks(_WRONG_SIZES)
    if tensors := [f"(uintptr_t){each.name}" for each in interface.arguments if each.tensor.shape]:
        yield f"if (({' | '.join(tensors)}) % {CUDA_ALIGNMENT}) return -(int)cudaErrorMisalignedAddress;"
    for at, argument in enumerate(interface.arguments):
        if argument.is_value:
            yield f"uint64_t value{at} = 0;"
            yield f"memcpy(&value{at}, &{argument.name}, sizeof {argument.name});"
        elif not argument.tensor.shape:
            yield f"(void){argument.name};"
    yield "(void)stream;"
    yield from interface.dispatch(lambda number, generated: _Launcher(interface, number, generated).lines())


class _Launcher:
    def __init__(self, interface: Interface, number: int, generated: Generated) -> None:
        self.interface, self.generated, self.prefix = interface, generated, _prefix(interface, number)
        self.formulas = dict(generated.formulas)

    def size(self, names: Names, otherwise: str | int, *key: str | int) -> str:
        return as_c(parsed(self.formulas.get(formula_key(*key), otherwise)), names)

    def lines(self) -> Iterator[str]:
        generated, names = self.generated, self.interface.size_names
        has_block = bool(generated.starts or generated.checks)
        yield "cudaError_t status = cudaSuccess;"
        if has_block:
            size = f"{_FAULT_BYTES} + (size_t)({self.size(names, generated.workspace_bytes, 'workspace')})"
            yield "char *block = nullptr;  // the record of a failed check, and then the workspace"
            yield f"status = cudaMallocAsync((void **)&block, {size}, stream);"
            yield "if (status) return -(int)status;"
        for start in generated.starts:
            yield f"char *buffer{start} = block + {_FAULT_BYTES} + ({self.size(names, start, 'start', start)});"
        if generated.checks:
            yield "int64_t fault[2] = {0, 0};"
            yield "status = cudaMemsetAsync(block, 0, sizeof fault, stream);"
        for launch in generated.launches:
            if launch.shared_bytes > _SHARED_WITHOUT_ASKING:
                attribute = f"cudaFuncAttributeMaxDynamicSharedMemorySize, {launch.shared_bytes}"
                yield f"if (!status) status = cudaFuncSetAttribute({self.kernel(launch)}, {attribute});"
        yield from self.in_order(generated.order or tuple(range(len(generated.launches))), names)
        if generated.checks:
            yield "if (!status) status = cudaMemcpyAsync(fault, block, sizeof fault, cudaMemcpyDeviceToHost, stream);"
            yield "if (!status) status = cudaStreamSynchronize(stream);"
        if has_block:
            yield "cudaError_t freed = cudaFreeAsync(block, stream);"
            yield "if (!status) status = freed;"
        if generated.checks:
            yield f"static const int failures[] = {{{self.interface.failure_numbers(generated)}}};"
            yield "if (!status && fault[0]) return failures[fault[0] - 1];"
        yield "return -(int)status;"

    def kernel(self, launch: Launch) -> str:
        return f"(const void *){self.prefix}{launch.kernel}"

    def in_order(self, order: Order, names: Names) -> Iterator[str]:
        for each in order:
            head, *body = self.loop(each, names) if isinstance(each, HostLoop) else self.launch(each, names)
            yield from (f"{head} {{", *(f"  {line}" for line in body), "}")

    def loop(self, loop: HostLoop, names: Names) -> Iterator[str]:
        step, (low, high) = f"step{loop.step}", (as_c(parsed(end), names) for end in (loop.low, loop.high))
        yield f"for (int64_t {step} = {low}; !status && {step} < {high}; {step}++)"
        yield from self.in_order(loop.body, {**names, loop.step: step})
        for one, other in loop.swaps:
            yield f"{{ char *spare = buffer{one}; buffer{one} = buffer{other}; buffer{other} = spare; }}"

    def launch(self, number: int, names: Names) -> Iterator[str]:
        launch = self.generated.launches[number]
        words = list(self.words(launch, names)) or ["0"]
        blocks = self.size(names, launch.blocks or launch.grid[0], "blocks", number)
        yield f"if (int64_t blocks = {blocks}; !status && blocks > 0)"
        yield f"uint64_t words[] = {{{', '.join(words)}}};"
        yield f"void *parameters[] = {{{', '.join(f'&words[{at}]' for at in range(len(words)))}}};"
        shape = f"dim3((unsigned)blocks), dim3{launch.block}"
        yield f"status = cudaLaunchKernel({self.kernel(launch)}, {shape}, parameters, {launch.shared_bytes}, stream);"

    def words(self, launch: Launch, names: Names) -> Iterator[str]:
        for parameter in launch.parameters:
            match parameter.kind:
                case "tensor":
                    argument = self.interface.arguments[parameter.at]
                    yield "0" if argument.is_value else f"(uintptr_t){argument.name}"
                case "value":
                    yield f"value{parameter.at}"
                case "workspace":
                    yield f"(uintptr_t)buffer{parameter.at}"
                case "size":
                    yield f"(uint64_t){names[parameter.at]}"
                case "fault":
                    yield "(uintptr_t)block"
