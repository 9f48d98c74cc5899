"""The exported function as its callers see it: its name, its parameters, and its header."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Box
from polyevo.dsl.sized import SizedProgram, Tensor
from polyevo.dsl.sizes.formula import Formula, formula, maximum
from polyevo.dsl.specialize import OpenProgram
from polyevo.polyhedral.export.formulas import Names, as_c, conjuncts, is_in, parsed, shown
from polyevo.polyhedral.generated import Check, Generated, formula_key

MARK = "// Exported by polyevo."  # the first line of each file

_IDENTIFIER = re.compile("[A-Za-z][A-Za-z0-9_]*")
_KEYWORDS = re.compile(  # of C and C++, with the other words that they give a meaning
    "main|std|defined|alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|char8_t|char16_t|"
    "char32_t|class|compl|concept|const|const_cast|consteval|constexpr|constinit|continue|contract_assert|co_await|"
    "co_return|co_yield|decltype|default|delete|do|double|dynamic_cast|else|enum|explicit|export|extern|false|float|"
    "for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|noreturn|not|not_eq|nullptr|nullptr_t|operator|"
    "or|or_eq|private|protected|public|register|reinterpret_cast|requires|restrict|return|short|signed|sizeof|static|"
    "static_assert|static_cast|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename|typeof|"
    "typeof_unqual|union|unsigned|using|virtual|void|volatile|wchar_t|while|xor|xor_eq"
)
# The program may be linked on another machine, with releases of these libraries that have more names than ours.
_PREFIXES = {
    "OpenMP": re.compile("(omp[cdtx]?|kmpc?|GOMP|GOACC)_"),
    "the C library": re.compile("(pthread|posix|stdc)_"),
    "CUDA": re.compile("(cu|cuda|cublas|cudnn|curand|nvrtc)[A-Z]|CU[a-z_]|CUDA"),
}
_C_TYPES = {
    DType.BOOL: "bool",
    DType.FLOAT16: "uint16_t",
    DType.BFLOAT16: "uint16_t",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}


@dataclass(frozen=True)
class Exported:
    function: str
    files: Mapping[str, str]  # by name: the header, and then the source
    command: str  # compiles the source


class Implementation(NamedTuple):
    """A text for the whole program, and the sizes at which it runs. The first runs where no other does."""

    generated: Generated
    boxes: Sequence[Box] = ()


@dataclass(frozen=True)
class SizeArgument:
    name: str
    shown: str  # the program's name for it
    least: int
    greatest: int


@dataclass(frozen=True)
class Argument:
    name: str
    tensor: Tensor
    is_output: bool
    extents: tuple[str, ...]  # as the header shows them

    @property
    def is_value(self) -> bool:
        return not self.is_output and not self.tensor.shape

    @property
    def declaration(self) -> str:
        element = _C_TYPES.get(self.tensor.dtype, f"{self.tensor.dtype}_t")
        return f"{element} {self.name}" if self.is_value else f"{'const ' * (not self.is_output)}{element} *{self.name}"

    @property
    def remark(self) -> str:
        tensor = self.tensor
        parts = [f"{tensor.dtype}{''.join(f'[{extent}]' for extent in self.extents)}"]
        parts += ["as its bits"] * (tensor.dtype.computed is not tensor.dtype)
        parts += ["frozen"] * tensor.is_frozen
        parts += ["also read: the reduction starts from it"] * bool(tensor.carried)
        return ", ".join(parts)


@dataclass(frozen=True)
class Interface:
    function: str
    stem: str  # of the files' names
    sizes: tuple[SizeArgument, ...]  # the open ones, which come first
    arguments: tuple[Argument, ...]  # the inputs, and then the outputs
    description: tuple[str, ...]
    variants: tuple[Implementation, ...]
    failures: Mapping[Check, str]  # what each means, in the order of their numbers
    demands: tuple[Formula, ...]  # of the sizes, beside their ranges: each must be at least 0

    @property
    def size_names(self) -> Names:
        return {number: each.name for number, each in enumerate(self.sizes)}

    def _shown(self, size: Formula) -> str:
        return shown(size.expr, {number: each.shown for number, each in enumerate(self.sizes)})

    def size_checks(self, result: str) -> Iterator[str]:
        """C that returns `result` for sizes that are not served. The ranges come first, so that nothing overflows."""
        if self.sizes:
            ranges = tuple((each.least, each.greatest) for each in self.sizes)
            yield f"if (!({is_in([ranges], self.size_names)})) return {result};"
        yield from (f"if ({as_c(each, self.size_names)} < 0) return {result};" for each in self.demands)

    def wrong_sizes(self, result: int | str) -> list[str]:
        """The header's words for those checks."""
        demands = [f"    or since {self._shown(each)} is below 0" for each in self.demands]
        return [f"{result}: nothing ran, since a size is outside its range", *demands] if self.sizes else []

    def workspace(self, lead: str) -> list[str]:
        """The header's words for it."""
        texts = [each.generated for each in self.variants]
        size = maximum(
            parsed(dict(each.formulas).get(formula_key("workspace"), each.workspace_bytes)) for each in texts
        )
        return ["It needs no workspace."] if size.number == 0 else [f"{lead} up to {self._shown(size)} bytes."]

    def dispatch(self, call: Callable[[int, Generated], Iterable[str]]) -> Iterator[str]:
        """C that picks a variant. `call` gives the lines for one, which return."""
        for number, (generated, boxes) in enumerate(self.variants[1:], 1):
            yield f"if ({is_in(boxes, self.size_names) or 'false'}) {{"
            yield from (*(f"  {line}" for line in call(number, generated)), "}")
        yield from call(0, self.variants[0].generated)

    def failure_numbers(self, generated: Generated) -> str:
        """What the function returns for each of a variant's checks."""
        return ", ".join(str(list(self.failures).index(check) + 1) for check in generated.checks)

    def head(self, more: Sequence[tuple[str, str]] = ()) -> str:
        """The function up to its body. `more` gives further parameters, each with its remark."""
        sizes = ((f"int64_t {each.name}", f"{each.shown}, from {each.least} to {each.greatest}") for each in self.sizes)
        parameters = [*sizes, *((each.declaration, each.remark) for each in self.arguments), *more]
        ended = [f"{declaration}," for declaration, _ in parameters[:-1]] + [parameters[-1][0]]
        width = max(map(len, ended))
        lines = [f"    {text:<{width}}  // {remark}" for text, (_, remark) in zip(ended, parameters, strict=True)]
        return "\n".join([f"int {self.function}(", *lines, ")"])

    def header(
        self, head: str, command: str, usage: Sequence[str], negative: Sequence[str], declarations: str = ""
    ) -> str:
        """`negative` says what the results below 0 mean."""
        guard = f"POLYEVO_HEADER_OF_{self.function}"  # in its own case, since `f` and `F` are two exports
        results = [*negative, *(f"{number}: {failure}" for number, failure in enumerate(self.failures.values(), 1))]
        rounding = ["In formulas of the sizes, / rounds down."] if self.sizes else []
        contract = [
            *usage,
            *rounding,
            "It returns 0, or else leaves the outputs undefined and returns:",
            *_indented(results),
        ]
        return f"""{MARK}
{_comment(["", *self.description, "", "Compile it with:", *_indented([command])])}

#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif
{declarations}
{_comment(contract)}
{head};

#ifdef __cplusplus
}}
#endif

#endif
"""


def interface_of(
    program: SizedProgram, variants: Sequence[Implementation], name: str | None, description: Sequence[str]
) -> Interface:
    if name is None and not program.name.isascii():
        raise ArgumentError(f"`{program.name}` is no portable name in C: choose one with --name")
    if name is not None:
        _refuse_reserved(name)
    names = {size.number: shown_name for shown_name, size in program.open_sizes}
    sizes = [
        SizeArgument(_parameter("size", each, size.number), each, size.least, size.greatest)
        for each, size in program.open_sizes
    ]
    arguments = [
        Argument(_parameter(role, tensor.name, at), tensor, role == "out", _extents(tensor, names))
        for role, tensors in (("in", program.inputs), ("out", program.outputs))
        for at, tensor in enumerate(map(program.tensors.__getitem__, tensors))
    ]
    checks = (check for each in variants for check in each.generated.checks)
    failures = {check: _failure(program, check, names) for check in checks}
    demands = list(map(formula, program.premises)) + (
        [-program.refused - 1] if isinstance(program, OpenProgram) else []
    )
    demands = list(dict.fromkeys(part for each in demands for part in conjuncts(each)))
    function = name or f"polyevo_{program.name}"  # a def may be called `exp` or `select`
    parts = tuple(sizes), tuple(arguments), tuple(description), tuple(variants)
    return Interface(function, name or program.name, *parts, failures, tuple(demands))


def _parameter(role: str, name: str, position: int) -> str:
    """The prefix keeps a name such as `I` or `new` clear of macros and keywords."""
    is_plain = name.isascii() and (role, name) != ("size", "t")  # C has a `size_t`
    return f"{role}_{name}" if is_plain else f"{role}{position}"


def _extents(tensor: Tensor, names: Names) -> tuple[str, ...]:
    return tuple(shown(formula(each).expr, names) for each in tensor.formulas or tensor.shape)


def _failure(program: SizedProgram, check: Check, names: Names) -> str:
    tensor = list(program.tensors.values())[check.tensor]
    return (
        f"a subscript of {tensor.name} was outside 0:{_extents(tensor, names)[check.dimension]} along dimension "
        f"{check.dimension}, on line {program.statements[check.statement].position.line}"
    )


def refuse_clash(interface: Interface, text: str) -> None:
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    if re.search(rf"\b{interface.function}\b", code):
        raise ArgumentError(f"the generated text uses the name `{interface.function}`: choose another with --name")


def _refuse_reserved(name: str) -> None:
    if not _IDENTIFIER.fullmatch(name) or _KEYWORDS.fullmatch(name):
        raise ArgumentError(f"{name!r} cannot name a function in C and C++: choose another with --name")
    for owner, prefix in _PREFIXES.items():
        if prefix.match(name):
            raise ArgumentError(f"names that begin as `{name}` does belong to {owner}: choose another with --name")


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _comment(lines: Iterable[str]) -> str:
    """A line may not end in a backslash, or in its trigraph, which would join the next to it."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    return "\n".join(re.sub(r"(\s|\\|\?\?/)+$", "", f"// {line}") for line in printable)
