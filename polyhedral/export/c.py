"""Generated C behind a function with typed parameters."""

import re
from collections.abc import Iterator

from polyevo._core.records import Device
from polyevo.polyhedral.cpu.emit.support import support_for
from polyevo.polyhedral.export.formulas import definitions_for
from polyevo.polyhedral.export.interface import MARK, Exported, Interface, refuse_clash
from polyevo.polyhedral.generated import Generated

_FLAGS = "-O2 -march=native -fopenmp -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-trapping-math"
_USAGE = (
    "Tensors are dense and row-major, and no output may overlap another argument. Calls may run at the same time.",
    "It uses OpenMP's number of threads, which never changes the result. Link with -fopenmp -lm.",
)
_NO_MEMORY, _WRONG_SIZES = -1, -2
# The results depend on the first of these, so they are not left to the user's flags where a file can ask for them.
_PROLOGUE = """\
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "-ffast-math would change this kernel's results"
#endif
#ifdef __clang__
#pragma clang fp contract(off)
#else
#pragma GCC optimize("wrapv", "no-strict-aliasing", "fp-contract=off")
#endif
#pragma GCC diagnostic ignored "-Wunused-parameter" /* all groups are called alike */
#pragma GCC diagnostic ignored "-Wpsabi" /* no vector leaves this file */
#ifndef _OPENMP
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#endif
"""
_OWN_FUNCTION = re.compile(r"\b(group\d+|polyevo_kernel)\(")


def c_files(interface: Interface, device: Device) -> Exported:
    stem, head = interface.stem, interface.head(_kept_parameter(interface))
    code = "\n".join(_code(each.generated, number) for number, each in enumerate(interface.variants))
    body = "".join(f"  {line}\n" for line in _body(interface))
    text = f"{support_for(code)}\n\n{code}\n{definitions_for(body)}"
    refuse_clash(interface, text)
    source = f"""{MARK}
#include "{stem}.h"

{_PROLOGUE}
{text}
{head} {{
#ifdef _OPENMP
  int omp_get_max_threads(void);
  int threads = omp_get_max_threads();
#else
  int threads = 1;
#endif
{body}}}
"""
    command = f"cc {_FLAGS} -c {stem}.c"
    usage = [*_USAGE, *interface.workspace(f"It allocates its own workspace, which on {device.threads} threads takes")]
    negative = [f"{_NO_MEMORY}: there was no memory for the temporaries", *interface.wrong_sizes(_WRONG_SIZES)]
    header = interface.header(head, command, usage, negative)
    return Exported(interface.function, {f"{stem}.h": header, f"{stem}.c": source}, command)


def _kept_parameter(interface: Interface) -> list[tuple[str, str]]:
    """Every def with a frozen input has it, so that tuning changes no signature but for the length of the array."""
    remark = "nulls before the first call with these frozen inputs, which must run alone; free() each after the last"
    has_frozen = any(each.tensor.is_frozen for each in interface.arguments)
    return [(f"void *kept[{len(interface.variants)}]", remark)] * has_frozen


def _code(generated: Generated, number: int) -> str:
    """Without its support. Its functions are static and numbered, so that others can share its file and its program."""
    first = _OWN_FUNCTION.search(generated.source)
    assert first
    code = generated.source[generated.source.rindex("\n", 0, first.start()) + 1 :]
    code = code.replace("int polyevo_kernel(", f"static int run_groups{number}(")
    return _OWN_FUNCTION.sub(rf"\1_{number}(", code) if number else code


def _body(interface: Interface) -> Iterator[str]:
    addresses = [f"(void *){'&' * each.is_value}{each.name}" for each in interface.arguments]
    yield from interface.size_checks(str(_WRONG_SIZES))
    if interface.sizes:
        yield f"i64 sizes[] = {{{', '.join(interface.size_names.values())}}};"
    addresses += ["sizes"] * bool(interface.sizes) + ["kept"] * bool(_kept_parameter(interface))
    yield f"void *arguments[] = {{{', '.join(addresses)}}};"
    yield "i64 fault[2];"

    def call(number: int, generated: Generated) -> Iterator[str]:
        if generated.kept and number:
            yield f"arguments[{len(addresses) - 1}] = kept + {number};"
        yield f"int status = run_groups{number}(arguments, threads, fault);"
        if generated.checks:
            yield f"static const int failures[] = {{{interface.failure_numbers(generated)}}};"
            yield "if (status == 1) return failures[fault[0]];"
        yield f"return status ? {_NO_MEMORY} : 0;"

    yield from interface.dispatch(call)
