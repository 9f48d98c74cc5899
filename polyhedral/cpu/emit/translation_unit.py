"""Assembles the C file: the support code that it uses, a function for each group, and the entry."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from polyevo.dsl.expr import Apply, Expr, OpenSize
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.extents import Size, formula, total
from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.cpu.emit.lowering import Function
from polyevo.polyhedral.cpu.emit.printer import print_body
from polyevo.polyhedral.cpu.emit.storage import Workspace
from polyevo.polyhedral.cpu.emit.support import support_for
from polyevo.polyhedral.cpu.machine import LINE_BYTES
from polyevo.polyhedral.emit.printer import type_name
from polyevo.polyhedral.ir.nodes import Buffer, Role
from polyevo.polyhedral.ir.regions import Repeated, nest, storage_name
from polyevo.polyhedral.ir.versions import argument_name


def print_translation_unit(program: SizedProgram, functions: Sequence[Function], workspace: Workspace) -> str:
    parts = [_definition(number, function) for number, function in enumerate(functions)]
    code = "\n\n".join("\n".join(lines) for lines in (*parts, _entry(program, functions, workspace)))
    return f"{support_for(code)}\n\n{code}\n"


def digest_of_kept(functions: Sequence[Function], workspace: Workspace) -> str:
    """Equal for kernels that keep the same bytes of the same frozen inputs. Empty for one that keeps nothing."""
    once = [_definition(number, each) for number, each in enumerate(functions) if each.plan.runs_once]
    places = [(buffer.name, start) for buffer, start in workspace.kept.items()]
    return hashlib.sha256(repr((once, places)).encode()).hexdigest()[:32] if places else ""


def _definition(number: int, function: Function) -> list[str]:
    parameters = [f"{type_name(each.type)}restrict {each.name}" for each in function.parameters.values()]
    parameters += [f"i64 {each.name}" for each in function.sizes]
    parameters += ["i64 shares[][16]"] * (function.plan.threading == "dynamic")
    head = f"static __attribute__((noinline)) void group{number}({', '.join([*parameters, 'i64 *fault'])}) {{"
    return [head, *(f"  {line}" for line in print_body(function.body)), "}"]


def _entry(program: SizedProgram, functions: Sequence[Function], workspace: Workspace) -> list[str]:
    arguments = {argument_name(position): position for position in range(len(program.inputs + program.outputs))}
    shared_bytes, private_bytes = workspace.shared_bytes, _size(workspace.private_bytes)

    states = {buffer.name: start for buffer, start in workspace.shared.items() if buffer.role is Role.STATE}

    def pointer(buffer: Buffer, thread: str) -> str:
        if buffer in workspace.kept:
            return f"(void *)(kept + {_size(workspace.kept[buffer])})"
        if buffer in workspace.private:
            return f"(void *)(workspace + {_size(total([shared_bytes, workspace.private[buffer]]))}{thread})"
        if (name := storage_name(buffer)) in states:
            return name
        if buffer in workspace.shared:
            return f"(void *)(workspace + {_size(workspace.shared[buffer])})"
        return f"arguments[{arguments[name]}]"

    def call(number: int) -> Iterator[str]:
        function, thread = functions[number], ""
        shares = ["shares"] * (function.plan.threading == "dynamic")
        if shares:
            yield "for (int each = 0; each < threads; each++) shares[each][0] = shares[each][1] = 0;"
        if (plan := function.plan).threading != "serial":
            thread = f" + (i64){private_bytes} * THREAD"
            only_if = f" if({_size(plan.worth_threads[0])} >= {plan.worth_threads[1]})" if plan.worth_threads else ""
            yield f"#pragma omp parallel num_threads(threads){only_if}"
        values = [*(pointer(buffer, thread) for buffer in function.parameters), *(each.name for each in function.sizes)]
        yield f"group{number}({', '.join([*values, *shares, 'fault'])});"

    calls = [f"void *{name} = workspace + {_size(start)};" for name, start in states.items()]
    calls += ["i64 shares[threads][16];"] * any(each.plan.threading == "dynamic" for each in functions)
    once = sum(function.plan.runs_once for function in functions)
    has_workspace = bool(workspace.shared or workspace.private)
    if workspace.kept:
        slot = len(arguments) + bool(program.open_sizes)
        calls += _keeping(slot, workspace.kept_bytes, [line for n in range(once) for line in call(n)], has_workspace)
    calls += _repeated(nest(range(once, len(functions)), lambda n: functions[n].plan.nests[0].stage.region), call)
    if has_workspace:
        size = f"{_size(total([shared_bytes, LINE_BYTES]))} + (u64){private_bytes} * threads"
        calls = [
            "#ifndef TAKE_WORKSPACE",  # the runtime defines these, to keep a large one between calls
            "#define TAKE_WORKSPACE __builtin_malloc",
            "#define RETURN_WORKSPACE __builtin_free",
            "#endif",
            f"char *block = TAKE_WORKSPACE({size});",
            "if (!block) return 2;",
            f"char *workspace = block + (-(uintptr_t)block & {LINE_BYTES - 1});",
            *calls,
            "RETURN_WORKSPACE(block);",
        ]
    sizes = [f"i64 n{n} = ((const i64 *)arguments[{len(arguments)}])[{n}];" for n in range(len(program.open_sizes))]
    body = [*sizes, "fault[0] = -1;", *calls, "return fault[0] >= 0;"]
    return [
        "int polyevo_kernel(void *const *arguments, int threads, i64 *fault) {",
        *(f"  {line}" for line in body),
        "}",
    ]


def _keeping(slot: int, size: Size, first_calls: Sequence[str], has_workspace: bool) -> list[str]:
    """The argument at `slot` points to the block's address, which is null before the first call."""
    return [
        "#ifndef TAKE_KEPT",
        "#define TAKE_KEPT __builtin_malloc",
        "#endif",
        f"char **slot = arguments[{slot}];",
        "int is_first = !*slot;",
        f"if (is_first) *slot = TAKE_KEPT({_size(total([size, LINE_BYTES]))});",
        f"if (!*slot) return {'RETURN_WORKSPACE(block), ' * has_workspace}2;",
        f"char *kept = *slot + (-(uintptr_t)*slot & {LINE_BYTES - 1});",
        "if (is_first) {",
        *(f"  {line}" for line in first_calls),
        "}",
    ]


def _repeated(body: Iterable[int | Repeated[int]], call: Callable[[int], Iterator[str]]) -> Iterator[str]:
    for each in body:
        if isinstance(each, int):
            yield from call(each)
            continue
        step = f"n{each.repeat.step.number}"
        yield f"for (i64 {step} = {_size(each.repeat.low)}; {step} < {_size(each.repeat.high)}; {step}++) {{"
        if each.repeat.flag:
            yield f"  if ({step} && !*(i32 *){each.repeat.flag}) break;"
        yield from (f"  {line}" for line in _repeated(each.body, call))
        yield from (f"  {{ void *old = {old}; {old} = {new}; {new} = old; }}" for old, new in each.repeat.swaps)
        yield "}"


def _size(size: Size) -> str:
    def atom(node: Expr) -> str:
        if isinstance(node, OpenSize):
            return f"n{node.number}"
        assert isinstance(node, Apply)
        left, right = map(_size, node.arguments)
        return f"{left} * {right}" if node.op == "mul" else f"{node.op}_i64({left}, {right})"

    form = linear(formula(size))
    terms = [atom(node) if factor == 1 else f"{factor} * {atom(node)}" for node, factor in form.terms]
    return f"({' + '.join(terms + [str(form.constant)] * bool(form.constant))})" if terms else str(form.constant)
