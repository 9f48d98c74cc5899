"""`polyevo compile | export`."""

import itertools
import json
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from polyevo._cli import flags, output, planning
from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.files import write_whole
from polyevo._core.records import Configuration, Workload
from polyevo._kernel.compiled import Built, describe
from polyevo._kernel.kernel import Gradient
from polyevo._kernel.ranged import CompiledForRanges
from polyevo.dsl.workloads import open_names, workload_at

_EVERY_PASS = "all"

Dumps = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PASS",
        help="Print what a pass of the optimizer makes, and build nothing: stages, fuse, plan, schedule, loops, ... "
        f"or {_EVERY_PASS}. Repeat it for several.",
    ),
]


def compile_(
    file: flags.File,
    entry: flags.Entry = None,
    size: flags.Sizes = None,
    constant: flags.Constants = None,
    types: flags.Types = None,
    leading: flags.Leading = None,
    gradient: flags.OfGradient = False,
    target: flags.Target = "cpu",
    pin: flags.Pins = None,
    dump: Dumps = None,
    hard_check: flags.HardCheck = False,
    as_json: flags.AsJson = False,
) -> None:
    """Build a kernel into the cache, with the options that a call would use, and print its C or CUDA.

    For example: polyevo compile ops.tc --entry matmul --size M=128 --size K=64 --size N=256 --dump schedule
    """
    kernel, request = flags.kernel_in(file, entry, flags.request(size, constant, target), types, leading, gradient)
    pins = flags.pins(pin)
    report = kernel.analyze(pin=pins or None, **request)
    output.advise(report, hard_check)
    document: dict[str, Any]
    if dump:
        passes = _passes(planning.planned(kernel, request, pins), dump)
        document, text = {"passes": passes}, "".join(f"{each.rstrip()}\n" for each in passes.values())
    else:
        compiled = kernel.compile(options=planning.pinned_options(kernel, request, pins), **request)
        document, text = _document(compiled) | {"source": compiled.source}, compiled.source
        output.note(repr(compiled).strip("<>"))
    if as_json:
        output.print_json({"kernel_id": kernel._program.kernel_id, **document, "report": report.to_json()})
    else:
        sys.stdout.write(text)


def export(
    file: flags.File,
    entry: flags.Entry = None,
    size: flags.Sizes = None,
    constant: flags.Constants = None,
    types: flags.Types = None,
    leading: flags.Leading = None,
    gradient: flags.OfGradient = False,
    target: flags.Target = "cpu",
    pin: flags.Pins = None,
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where the files go.")] = Path(),
    name: Annotated[
        str | None,
        typer.Option(metavar="SYMBOL", help="Of the function and the files. By default they follow the def."),
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Write the tuned kernel as C with a header, or as CUDA with a launcher. The files need no polyevo.

    For example: polyevo export ops.tc --entry matmul --size M=128 --size K=64 --size N=256 --output kernels
    """
    from polyevo._cli.symbols import refuse_taken
    from polyevo.polyhedral import export as exporting

    kernel, request = flags.kernel_in(file, entry, flags.request(size, constant, target), types, leading, gradient)
    compiled = kernel.compile(options=planning.pinned_options(kernel, request, flags.pins(pin)), **request)
    if isinstance(kernel, Gradient) and (kernel._derivation.ranges or kernel._derivation.strides):
        _check_corners(kernel, compiled._workload)
    executable, device = compiled._executable, compiled._target.device
    boxes = [each.boxes for each in _configurations(compiled)] or [()]
    texts = [binary.executable.generated for binary in compiled._binaries]
    variants = [exporting.Implementation(*pair) for pair in zip(texts, boxes, strict=True)]
    exported = exporting.export(executable.sized, variants, device, name, _description(compiled))
    if name is not None:
        refuse_taken(name, device)
    paths = _write(folder, exported.files)
    if compiled.origin not in ("tuned", "given"):
        output.note(
            f"warning: this is not tuned here, and has {planning.ORIGINS[compiled.origin]}. Run `polyevo tune` first."
        )
    if as_json:
        written = {"files": list(map(str, paths)), "function": exported.function, "command": exported.command}
        output.print_json({"kernel_id": compiled._program.kernel_id, **_document(compiled), **written})
    else:
        print(*paths, sep="\n")
        output.note(f"Call {exported.function}(), and compile it with: {exported.command}")


def _check_corners(gradient: Gradient, workload: Workload) -> None:
    """polyevo checks at each call what a derivation presumes of the sizes. An exported function cannot.

    The presumptions compare sums of sizes, so they hold throughout the ranges if they hold at the corners.
    """
    program = gradient._program
    for corner in itertools.product(*((each.least, each.greatest) for each in workload.open_sizes)):
        try:
            gradient._check(workload_at(program, workload, corner))
        except (ArgumentError, ProgramError) as error:
            sizes = ", ".join(map("{}={}".format, open_names(program, workload), corner))
            raise ArgumentError(
                f"{program.name} does not hold at {sizes}, and an export could not tell. Narrow the ranges. {error}"
            ) from None


def _document(compiled: Built) -> dict[str, Any]:
    document = {"device": compiled._target.device.id, "origin": compiled.origin, "options": compiled.options}
    configurations = [each.to_json() for each in _configurations(compiled)]
    return document | ({"configurations": configurations} if configurations else {})


def _configurations(compiled: Built) -> tuple[Configuration, ...]:
    """Of a tuned range, in the order of its binaries."""
    return compiled._rule.configurations if isinstance(compiled, CompiledForRanges) and compiled._rule else ()


def _passes(planned: planning.Planned, wanted: Sequence[str]) -> dict[str, str]:
    from polyevo.polyhedral.pipeline import generate

    passes: dict[str, str] = {}
    generate(planned.sized, planned.device, planned.values, passes.__setitem__)
    for name in wanted:
        if name not in (*passes, _EVERY_PASS):
            raise typer.BadParameter(f"there is no pass {name!r}; they are: {', '.join(passes)}", param_hint="--dump")
    return {name: text for name, text in passes.items() if name in wanted or _EVERY_PASS in wanted}


def _description(compiled: Built) -> list[str]:
    program, device = compiled._program, compiled._target.device
    options = [each.to_json() for each in _configurations(compiled)] or [compiled.options]
    return [
        f"{describe(program, compiled._workload)}, for {device.model} ({device.isa}).",
        "",
        *(f"    {line}" for line in program.source.splitlines()),
        "",
        f"It has {planning.ORIGINS[compiled.origin]}:",
        *(f"    {line}" for each in options for line in textwrap.wrap(json.dumps(each, separators=(", ", ":")), 110)),
    ]


def _write(folder: Path, files: Mapping[str, str]) -> list[Path]:
    """Only an earlier export is overwritten, and only once every file is complete."""
    from polyevo.polyhedral.export.interface import MARK

    contents = {folder / name: text.encode() for name, text in files.items()}
    try:
        for path in contents:
            if path.exists() and not (path.is_file() and path.read_bytes().startswith(MARK.encode())):
                raise ArgumentError(f"{path} exists, and is not an export. Choose another --output or --name.")
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(contents)
    except OSError as error:
        raise ArgumentError(f"The folder {folder} cannot be written: {error.strerror or error}") from None
    return list(contents)
