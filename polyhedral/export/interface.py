"""The exported function as its callers see it: its name, its parameters, and its header."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo.dsl.sized import SizedProgram, Tensor
from polyevo.polyhedral.generated import Generated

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


@dataclass(frozen=True)
class Argument:
    name: str
    tensor: Tensor
    is_output: bool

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
        parts = [f"{tensor.dtype}{''.join(f'[{extent}]' for extent in tensor.shape)}"]
        parts += ["as its bits"] * (tensor.dtype.computed is not tensor.dtype)
        parts += ["also read: the reduction starts from it"] * bool(tensor.carried)
        return ", ".join(parts)


@dataclass(frozen=True)
class Interface:
    function: str
    stem: str  # of the files' names
    arguments: tuple[Argument, ...]  # the inputs, and then the outputs
    description: tuple[str, ...]
    failures: tuple[str, ...]  # what each check's failure means

    def head(self, more: Sequence[tuple[str, str]] = ()) -> str:
        """The function up to its body. `more` gives further parameters, each with its remark."""
        parameters = [*((each.declaration, each.remark) for each in self.arguments), *more]
        ended = [f"{declaration}," for declaration, _ in parameters[:-1]] + [parameters[-1][0]]
        width = max(map(len, ended))
        lines = [f"    {text:<{width}}  // {remark}" for text, (_, remark) in zip(ended, parameters, strict=True)]
        return "\n".join([f"int {self.function}(", *lines, ")"])

    def header(self, head: str, command: str, usage: Sequence[str], negative: str, declarations: str = "") -> str:
        """`negative` says what a result below 0 means."""
        guard = f"POLYEVO_HEADER_OF_{self.function}"  # in its own case, since `f` and `F` are two exports
        results = [negative, *(f"{number}: {failure}" for number, failure in enumerate(self.failures, 1))]
        contract = [*usage, "It returns 0, or else leaves the outputs undefined and returns:", *_indented(results)]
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
    program: SizedProgram, generated: Generated, name: str | None, description: Sequence[str]
) -> Interface:
    if name is None and not program.name.isascii():
        raise ArgumentError(f"`{program.name}` is no portable name in C: choose one with --name")
    if name is not None:
        _refuse_reserved(name)
    arguments = [
        # The prefix keeps a name such as `I` or `new` clear of macros and keywords.
        Argument(f"{role}_{tensor}" if tensor.isascii() else f"{role}{at}", program.tensors[tensor], role == "out")
        for role, tensors in (("in", program.inputs), ("out", program.outputs))
        for at, tensor in enumerate(tensors)
    ]
    tensors = list(program.tensors)
    failures = [
        f"a subscript of {tensors[check.tensor]} was outside 0:{check.extent} along dimension {check.dimension}, "
        f"in statement {check.statement + 1}"
        for check in generated.checks
    ]
    # Likewise, a def may be called `exp` or `select`.
    function = name or f"polyevo_{program.name}"
    return Interface(function, name or program.name, tuple(arguments), tuple(description), tuple(failures))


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
