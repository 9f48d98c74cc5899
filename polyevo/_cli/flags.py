"""The arguments that several commands share, and their meaning."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, TypedDict, TypeVar

import typer

from polyevo._core.errors import ArgumentError
from polyevo._core.records import GeneValue
from polyevo._kernel import Kernel
from polyevo._kernel.binding.generic import GenericKernel
from polyevo._kernel.binding.unbound import UnboundKernel
from polyevo._kernel.definitions import load
from polyevo._kernel.gradient_names import chosen_positions
from polyevo.dsl.load import GenericDef, bind_definition
from polyevo.dsl.program import Program
from polyevo.dsl.specialize import SizeRange

File = Annotated[Path, typer.Argument(metavar="FILE", help="A file of defs.", show_default=False)]
Entry = Annotated[str | None, typer.Option(metavar="NAME", help="Which def, if the file has several.")]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="M=128", help="A size, or a range of them such as M=1..700. Repeat it for each."),
]
Constants = Annotated[
    list[str] | None,
    typer.Option(
        "--constant",
        metavar="stride=2",
        help="An integer parameter that ranges or subscripts use. It may be a range too.",
    ),
]
Types = Annotated[
    list[str] | None, typer.Option("--type", metavar="T=float32", help="The type of a generic def's type parameter.")
]
Leading = Annotated[
    str | None,
    typer.Option(metavar="8,16", help="The sizes or ranges that `...` stands for. An empty text is none."),
]
Pins = Annotated[list[str] | None, typer.Option("--pin", metavar="GENE=VALUE", help="Fix a gene. Repeat it for each.")]
Target = Annotated[
    str,
    typer.Option(
        "--target",
        metavar="TARGET",
        help="cpu; cuda, the GPU at hand; an architecture such as cuda:sm_90, which needs no GPU; or cuda-sim.",
    ),
]
OfGradient = Annotated[bool, typer.Option("--gradient", help="Take the def's backward kernel, for all its inputs.")]
HardCheck = Annotated[bool, typer.Option("--hard-check", help="Fail if the advisor has a warning.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the outcome as JSON.")]

Value = TypeVar("Value")


class Request(TypedDict):
    """The keywords by which a kernel's methods take a workload and its target."""

    sizes: dict[str, SizeRange]
    constants: dict[str, SizeRange]
    target: str


def request(sizes: Sequence[str] | None, constants: Sequence[str] | None, target: str) -> Request:
    return Request(sizes=_ranges(sizes, "--size"), constants=_ranges(constants, "--constant"), target=target)


def kernel_in(
    file: Path, entry: str | None, request: Request, types: Sequence[str] | None, leading: str | None, gradient: bool
) -> tuple[Kernel, Request]:
    """A generic def is bound, and the request gains its leading sizes. It has the names of the kernel that is given."""
    kernel, request = _bound(file, entry, request, types, leading)
    if not gradient:
        return kernel, request
    backward = kernel._gradient_for(*chosen_positions(kernel._program, None, None))
    sizes, constants = (backward._renamed(each) for each in (request["sizes"], request["constants"]))
    return backward, Request(sizes=sizes, constants=constants, target=request["target"])


def _bound(
    file: Path, entry: str | None, request: Request, types: Sequence[str] | None, leading: str | None
) -> tuple[Kernel, Request]:
    given = _assignments(types, "--type", "NAME=TYPE", str)
    try:
        ranges = None if leading is None else [_range(each) for each in leading.split(",") if leading.strip()]
    except ValueError:
        raise typer.BadParameter(f"{leading!r} is not of the form SIZE,SIZE,...", param_hint="--leading") from None
    kernel = _entry_of(file, entry)
    if not isinstance(kernel, UnboundKernel):
        bind_definition(kernel._program, given, ranges)  # which refuses them
        return kernel, request
    kernel, sizes = kernel._bind_named(given, ranges)
    if twice := sorted(sizes.keys() & request["sizes"].keys()):
        raise ArgumentError(f"{twice[0]} is one of the leading sizes, so --size must not give it too")
    return kernel, request | {"sizes": request["sizes"] | sizes}


def _entry_of(file: Path, entry: str | None) -> Kernel | UnboundKernel:
    kernels = load(file)
    if entry is not None:
        return kernels[entry]
    names = list(kernels)
    if len(names) != 1:
        raise ArgumentError(f"{file} defines {', '.join(names)}: choose one with --entry" if names else no_defs(file))
    return kernels[names[0]]


def definitions_in(file: Path) -> list[Program | GenericDef]:
    kernels = load(file)
    if not kernels:
        raise ArgumentError(no_defs(file))
    found: list[Kernel | GenericKernel] = [kernels[name] for name in kernels]
    return [each._definition if isinstance(each, GenericKernel) else each._program for each in found]


def no_defs(file: Path) -> str:
    return f"{file} holds no def"


def _ranges(texts: Sequence[str] | None, flag: str) -> dict[str, SizeRange]:
    return _assignments(texts, flag, "NAME=INTEGER or NAME=LEAST..GREATEST", _range)


def _range(text: str) -> SizeRange:
    least, dots, greatest = text.partition("..")
    return (int(least), int(greatest)) if dots else int(text)


def weights(texts: Sequence[str] | None) -> list[tuple[dict[str, int], float]]:
    """Sizes with no weight have 1, so a list of calls will do."""
    found, form = [], "NAME=INTEGER[,NAME=INTEGER...][:WEIGHT]"
    for text in texts or ():
        sizes, colon, weight = text.partition(":")
        try:
            found.append((_assignments(sizes.split(","), "--weight", form, int), float(weight) if colon else 1.0))
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not of the form {form}", param_hint="--weight") from None
    return found


def pins(texts: Sequence[str] | None) -> dict[str, GeneValue]:
    return _assignments(texts, "--pin", "GENE=VALUE", _gene_value)


def _gene_value(text: str) -> GeneValue:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if text.removeprefix("-").isdecimal() else text


def _assignments(texts: Sequence[str] | None, flag: str, form: str, parse: Callable[[str], Value]) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if name in values:
            raise typer.BadParameter(f"{name} is given twice", param_hint=flag)
        try:
            if not (name and equals):
                raise ValueError(text)
            values[name] = parse(value)
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not of the form {form}", param_hint=flag) from None
    return values
