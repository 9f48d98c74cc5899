"""Assembles the C file: the support code that it uses, a function for each group, and the entry."""

from collections.abc import Mapping, Sequence

from polyevo.polyhedral.cpu.emit.lowering import Function
from polyevo.polyhedral.cpu.emit.printer import print_body
from polyevo.polyhedral.cpu.emit.storage import Storage
from polyevo.polyhedral.cpu.emit.support import support_for
from polyevo.polyhedral.cpu.machine import LINE_BYTES
from polyevo.polyhedral.emit.printer import type_name
from polyevo.polyhedral.ir.nodes import Buffer


def print_translation_unit(functions: Sequence[Function], storage: Storage, arguments: Mapping[str, int]) -> str:
    """`arguments` gives the position of each buffer that the caller provides."""
    parts = [_definition(number, function) for number, function in enumerate(functions)]
    code = "\n\n".join("\n".join(lines) for lines in (*parts, _entry(functions, storage, arguments)))
    return f"{support_for(code)}\n\n{code}\n"


def _definition(number: int, function: Function) -> list[str]:
    parameters = [f"{type_name(each.type)}restrict {each.name}" for each in function.parameters.values()]
    head = f"static __attribute__((noinline)) void group{number}({', '.join([*parameters, 'i64 *fault'])}) {{"
    return [head, *(f"  {line}" for line in print_body(function.body)), "}"]


def _entry(functions: Sequence[Function], storage: Storage, arguments: Mapping[str, int]) -> list[str]:
    def pointer(buffer: Buffer, thread: str) -> str:
        placement = storage.placements.get(buffer)
        if placement is None:
            return f"arguments[{arguments[buffer.name]}]"
        if placement.is_private:
            return f"(void *)(workspace + {storage.shared_bytes + placement.start}{thread})"
        return f"(void *)(workspace + {placement.start})"

    calls = []
    for number, function in enumerate(functions):
        thread = f" + (i64){storage.private_bytes} * THREAD" if function.is_parallel else ""
        if function.is_parallel:
            calls.append("#pragma omp parallel num_threads(threads)")
        pointers = [pointer(buffer, thread) for buffer in function.parameters]
        calls.append(f"group{number}({', '.join([*pointers, 'fault'])});")
    if storage.placements:
        size = f"{storage.shared_bytes + LINE_BYTES} + (u64){storage.private_bytes} * threads"
        calls = [
            f"char *block = __builtin_malloc({size});",
            "if (!block) return 2;",
            f"char *workspace = block + (-(uintptr_t)block & {LINE_BYTES - 1});",
            *calls,
            "__builtin_free(block);",
        ]
    body = ["fault[0] = -1;", *calls, "return fault[0] >= 0;"]
    return [
        "int polyevo_kernel(void *const *arguments, int threads, i64 *fault) {",
        *(f"  {line}" for line in body),
        "}",
    ]
