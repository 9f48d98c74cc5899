"""Assembles the CUDA file: the support code that it uses, and each kernel with its parameters and its launch."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from polyevo.dsl.expr import Apply, Expr, OpenSize, walk
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.extents import formula, greatest
from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.cuda.emit.printer import dimensions, print_body, value_type
from polyevo.polyhedral.cuda.homes import array_bytes
from polyevo.polyhedral.cuda.host import Launched, Work, parts_of
from polyevo.polyhedral.cuda.support import support_for
from polyevo.polyhedral.describe import size_text
from polyevo.polyhedral.emit.formulas import postfix
from polyevo.polyhedral.emit.loops import Array, Define, Element, Type, all_instructions, operands_of
from polyevo.polyhedral.generated import Launch, Parameter
from polyevo.polyhedral.ir.regions import Repeat, Repeated, storage_name
from polyevo.polyhedral.ir.versions import argument_name

Starts = Mapping[str, int]  # of each temporary in the workspace, by its name, at the greatest sizes


def print_translation_unit(entries: Sequence["EntryPoint"]) -> str:
    code = "\n\n".join("\n".join(entry.lines()) for entry in entries)
    return f"{support_for(code)}\n\n{code}\n"


class EntryPoint:
    """One `__global__` function."""

    def __init__(self, program: SizedProgram, number: int, launched: Launched, starts: Starts) -> None:
        self.name, self.launched, self.starts = f"polyevo_kernel{number}", launched, starts
        self.positions = {argument_name(at): at for at in range(len(program.inputs + program.outputs))}
        self.scalars = {argument_name(at) for at, name in enumerate(program.inputs) if not program.tensors[name].shape}
        self.plan = launched.kernels[0].plan
        self.arrays = {kernel: _arrays(kernel) for kernel in launched.kernels}
        self.loops = [each.repeat for each in parts_of(launched.work) if isinstance(each, Repeated)]
        self.retries = [repeat for repeat in launched.repeats if repeat.flag]
        stages = [mapping.stage for kernel in launched.kernels for mapping in kernel.plan.mappings]
        self.storage = {buffer.name: storage_name(buffer) for stage in stages for buffer in stage.reads}
        self.written = {buffer.name for stage in stages for buffer in stage.writes}

    @cached_property
    def pointers(self) -> dict[str, str]:
        """The element type of each buffer in global memory. A loop takes a buffer once, whatever names it has."""
        used = sorted((each for arrays in self.arrays.values() for each in arrays), key=lambda array: array.name)
        types = {self.pointer_of(each): value_type(Type(each.dtype)) for each in used if each.space == "global"}
        for pair in (pair for loop in self.loops for pair in self.swaps(loop)):
            types |= {name: types.get(pair[0]) or types.get(pair[1], "char") for name in pair}
        return types

    def pointer_of(self, array: Array) -> str:
        return self.storage.get(array.name, array.name) if self.loops else array.name

    def swaps(self, loop: Repeat) -> list[tuple[str, str]]:
        return [pair for pair in loop.swaps if set(pair) <= self.starts.keys()]

    @cached_property
    def launch(self) -> Launch:
        shared = (each for arrays in self.arrays.values() for each in arrays if each.space == "shared")
        shared_bytes = max((array.start + array_bytes(array) for array in shared), default=0)
        grid, block = (greatest(self.launched.blocks), 1, 1), (self.plan.threads, 1, 1)
        blocks = postfix(formula(self.launched.blocks)) if self.launched.varies_by_step else ""
        return Launch(self.name, grid, block, shared_bytes, tuple(each for each, _ in self.parameters()), blocks)

    def parameters(self) -> Iterator[tuple[Parameter, str]]:
        changing = self.written.union(*(pair for loop in self.loops for pair in loop.swaps))
        for name, element in self.pointers.items():
            # What is both const and restrict is read through the read-only cache. What is written must not be restrict:
            # the compiler would take it that no other thread writes it, and move its reads above a barrier.
            restrict = "__restrict__ " if name not in changing and self.plan.uses_read_only_cache else ""
            pointer, stored = (
                f"{'' if name in changing else 'const '}{element} *{restrict}",
                self.storage.get(name, name),
            )
            if stored in self.starts:
                yield Parameter("workspace", self.starts[stored]), pointer + name
            elif name in self.scalars:
                yield Parameter("tensor", self.positions[name]), f"{pointer}{name}_at"
                yield Parameter("value", self.positions[name]), f"u64 {name}_bits"
            else:
                yield Parameter("tensor", self.positions[stored]), pointer + name
        for retry in self.retries:
            yield Parameter("workspace", self.starts[str(retry.flag)]), f"i32 *flag{retry.step.number}"
        instructions = (each for kernel in self.launched.kernels for each in all_instructions(kernel.body))
        definitions = [each for each in instructions if isinstance(each, Define)]
        numbers = {n for each in definitions if each.op == "size" for n in each.operands if isinstance(n, int)}
        ends = (end for loop in self.loops for end in (loop.low, loop.high))
        numbers |= {node.number for node in walk(*ends, *(r.step for r in self.retries)) if isinstance(node, OpenSize)}
        for number in sorted(numbers - {loop.step.number for loop in self.loops}):
            yield Parameter("size", number), f"i64 n{number}"
        if any(each.op == "checked" for each in definitions):
            yield Parameter("fault"), "u64 *fault"

    def lines(self) -> list[str]:
        launch, blocks = self.launch, size_text(self.launched.blocks)
        bounds = ", ".join(str(count) for count in (self.plan.threads, self.plan.resident) if count)
        parameters = ", ".join(text for _, text in self.parameters())
        return [
            f"/* {blocks} blocks of {launch.block[0]} threads, {launch.shared_bytes} bytes of shared memory */",
            f'extern "C" __global__ void __launch_bounds__({bounds}) {self.name}({parameters}) {{',
            *(f"  {line}" for line in (*self.early_returns(), *self.body(self.launched.work))),
            "}",
        ]

    def early_returns(self) -> Iterator[str]:
        """The host launches a retry's second step without waiting to see its flag, so each kernel looks for itself."""
        for retry in self.retries:
            step, flag = f"n{retry.step.number}", f"flag{retry.step.number}"
            if retry.flag in self.written:  # which leaves it as it is at this step, but must not race with the look
                yield from (f"if ({step} && !atomicAdd({flag}, 0)) return;", "__syncthreads();")
            else:
                yield f"if ({step} && !*{flag}) return;"

    def body(self, work: Work) -> Iterator[str]:
        if isinstance(work, KernelCode):
            yield from (*self.declarations(work), *print_body(work))
            return
        step = f"n{work.repeat.step.number}"
        yield f"for (i64 {step} = {_size(work.repeat.low)}; {step} < {_size(work.repeat.high)}; {step}++) {{"
        for each in work.body:
            inner = list(self.body(each))
            if isinstance(each, KernelCode):
                inner = ["{", *(f"  {line}" for line in inner), "}", "__syncthreads();"]
            yield from (f"  {line}" for line in inner)
        yield from (f"  {{ auto *old = {a}; {a} = {b}; {b} = old; }}" for a, b in self.swaps(work.repeat))
        yield "}"

    def declarations(self, kernel: KernelCode) -> Iterator[str]:
        for array in self.arrays[kernel]:
            name, element = array.name, value_type(Type(array.dtype))
            if array.space == "shared":
                yield f"auto &{name} = *({element} (*){dimensions(array)})(pv_shared + {array.start});"
            elif name in self.scalars:
                yield f"const {element} {name}[1] = {{{name}_at ? *{name}_at : pv_bits<{element}>({name}_bits)}};"
            elif self.pointer_of(array) != name:
                yield f"const {element} *{name} = {self.pointer_of(array)};"


def _arrays(kernel: KernelCode) -> list[Array]:
    operands = (operand for each in all_instructions(kernel.body) for operand in operands_of(each))
    return sorted({each.array for each in operands if isinstance(each, Element)}, key=lambda array: array.name)


def _size(size: Expr) -> str:
    def atom(node: Expr) -> str:
        if isinstance(node, OpenSize):
            return f"n{node.number}"
        assert isinstance(node, Apply)
        left, right = map(_size, node.arguments)
        return f"({left}) * ({right})" if node.op == "mul" else f"pv_{node.op}<i64>({left}, {right})"

    form = linear(size)
    terms = [atom(node) if factor == 1 else f"{factor} * {atom(node)}" for node, factor in form.terms]
    return " + ".join(terms + [f"{form.constant}LL"] * bool(form.constant or not terms))
