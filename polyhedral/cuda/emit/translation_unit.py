"""Assembles the CUDA file: the support code that it uses, and each kernel with its parameters and its launch."""

from collections.abc import Iterator, Mapping, Sequence

from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.extents import greatest
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.cuda.emit.printer import dimensions, print_body, value_type
from polyevo.polyhedral.cuda.homes import array_bytes
from polyevo.polyhedral.cuda.support import support_for
from polyevo.polyhedral.describe import size_text
from polyevo.polyhedral.emit.loops import Array, Define, Element, Type, all_instructions, operands_of
from polyevo.polyhedral.generated import Launch, Parameter
from polyevo.polyhedral.ir.regions import Repeat, storage_name
from polyevo.polyhedral.ir.versions import argument_name

Starts = Mapping[str, int]  # of each temporary in the workspace, by its name, at the greatest sizes


def print_translation_unit(program: SizedProgram, kernels: Sequence[KernelCode], starts: Starts) -> str:
    code = "\n\n".join("\n".join(_definition(program, n, kernel, starts)) for n, kernel in enumerate(kernels))
    return f"{support_for(code)}\n\n{code}\n"


def launch_of(program: SizedProgram, number: int, kernel: KernelCode, starts: Starts) -> Launch:
    ends = [array.start + array_bytes(array) for array in _arrays(kernel) if array.space == "shared"]
    parameters = tuple(parameter for parameter, _ in _parameters(program, kernel, starts))
    grid, block = (greatest(kernel.blocks), 1, 1), (kernel.plan.threads, 1, 1)
    return Launch(f"polyevo_kernel{number}", grid, block, max(ends, default=0), parameters)


def _arrays(kernel: KernelCode) -> list[Array]:
    operands = (operand for each in all_instructions(kernel.body) for operand in operands_of(each))
    return sorted({each.array for each in operands if isinstance(each, Element)}, key=lambda array: array.name)


def _scalars(program: SizedProgram) -> set[str]:
    return {argument_name(at) for at, name in enumerate(program.inputs) if not program.tensors[name].shape}


def _parameters(program: SizedProgram, kernel: KernelCode, starts: Starts) -> Iterator[tuple[Parameter, str]]:
    positions = {argument_name(at): at for at in range(len(program.inputs + program.outputs))}
    written = {buffer.name for mapping in kernel.plan.mappings for buffer in mapping.stage.writes}
    storage = {buffer.name: storage_name(buffer) for mapping in kernel.plan.mappings for buffer in mapping.stage.reads}
    for array in (each for each in _arrays(kernel) if each.space == "global"):
        name, element, stored = array.name, value_type(Type(array.dtype)), storage.get(array.name, array.name)
        # What is both const and restrict is read through the read-only cache. What is written must not be restrict:
        # the compiler would take it that no other thread writes it, and move its reads above a barrier.
        restrict = "__restrict__ " if name not in written and kernel.plan.uses_read_only_cache else ""
        pointer = f"{'' if name in written else 'const '}{element} *{restrict}"
        if stored in starts:
            yield Parameter("workspace", starts[stored]), pointer + name
        elif name in _scalars(program):
            yield Parameter("tensor", positions[name]), f"{pointer}{name}_at"
            yield Parameter("value", positions[name]), f"u64 {name}_bits"
        else:
            yield Parameter("tensor", positions[stored]), pointer + name
    definitions = [each for each in all_instructions(kernel.body) if isinstance(each, Define)]
    numbers = {n for each in definitions if each.op == "size" for n in each.operands if isinstance(n, int)}
    for retry in _retries(kernel):
        numbers.add(retry.step.number)
        yield Parameter("workspace", starts[str(retry.flag)]), f"i32 *flag{retry.step.number}"
    for number in sorted(numbers):
        yield Parameter("size", number), f"i64 n{number}"
    if any(each.op == "checked" for each in definitions):
        yield Parameter("fault"), "u64 *fault"


def _retries(kernel: KernelCode) -> list[Repeat]:
    return [repeat for repeat in kernel.plan.mappings[0].stage.region.repeats if repeat.flag]


def _early_returns(kernel: KernelCode) -> Iterator[str]:
    """The host launches a retry's second step without waiting to see its flag, so each kernel looks for itself."""
    written = {buffer.name for mapping in kernel.plan.mappings for buffer in mapping.stage.writes}
    for retry in _retries(kernel):
        step, flag = f"n{retry.step.number}", f"flag{retry.step.number}"
        if retry.flag in written:  # which leaves it as it is at this step, but must not race with the look
            yield from (f"if ({step} && !atomicAdd({flag}, 0)) return;", "__syncthreads();")
        else:
            yield f"if ({step} && !*{flag}) return;"


def _definition(program: SizedProgram, number: int, kernel: KernelCode, starts: Starts) -> list[str]:
    launch = launch_of(program, number, kernel, starts)
    declarations = list(_early_returns(kernel))
    for array in _arrays(kernel):
        name, element = array.name, value_type(Type(array.dtype))
        if array.space == "shared":
            declarations.append(f"auto &{name} = *({element} (*){dimensions(array)})(pv_shared + {array.start});")
        elif name in _scalars(program):
            declarations.append(
                f"const {element} {name}[1] = {{{name}_at ? *{name}_at : pv_bits<{element}>({name}_bits)}};"
            )
    bounds = ", ".join(str(count) for count in (kernel.plan.threads, kernel.plan.resident) if count)
    parameters = ", ".join(text for _, text in _parameters(program, kernel, starts))
    blocks = size_text(kernel.blocks)
    return [
        f"/* {blocks} blocks of {launch.block[0]} threads, {launch.shared_bytes} bytes of shared memory */",
        f'extern "C" __global__ void __launch_bounds__({bounds}) {launch.kernel}({parameters}) {{',
        *(f"  {line}" for line in declarations + print_body(kernel)),
        "}",
    ]
