"""`polyevo check | compile | tune | serve`.

Results go to the standard output, and all else to the standard error. The exit status is 0 for success, 1 for an error
of polyevo's, 2 for a command line that cannot be read, and 130 after Ctrl-C.
"""

import json
import sys
import warnings
from typing import Annotated

import typer

from polyevo._cli import db, flags
from polyevo._core.errors import ArgumentError, Error
from polyevo._core.notices import warn
from polyevo._definitions import load
from polyevo.dsl.program import Program
from polyevo.dsl.sized import Tensor
from polyevo.tuner.trials import Strategy

_INTERRUPTED = 130

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"polyevo {version('polyevo')}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile tensor operations written in index notation, and evolve their schedules.

    For example: polyevo tune ops.tc --entry matmul --size M=128 --size K=64 --size N=256
    """


@app.command()
def check(
    file: flags.File,
    entry: flags.Entry = None,
    size: flags.Sizes = None,
    constant: flags.Constants = None,
) -> None:
    """Check a file's syntax, names and types; with sizes, also its ranges and bounds. Needs no C compiler."""
    sizes, constants = flags.integers(size, "--size"), flags.integers(constant, "--constant")
    if sizes or constants:
        kernel = flags.kernel_in(file, entry)
        sized = kernel.space(sizes=sizes, constants=constants)._sized
        _warn_about(kernel._program)
        print(f"{sized.name}: ok -> {', '.join(_declaration(sized.tensors[name]) for name in sized.outputs)}")
        return
    kernels = load(file)
    if not kernels:
        raise ArgumentError(flags.no_defs(file))
    for name in kernels if entry is None else [entry]:
        _warn_about(kernels[name]._program)
        print(f"{name}: ok")


@app.command("compile")
def compile_(
    file: flags.File,
    entry: flags.Entry = None,
    size: flags.Sizes = None,
    constant: flags.Constants = None,
) -> None:
    """Build a kernel into the cache, with the options that a call would use, and print its C."""
    sizes, constants = flags.integers(size, "--size"), flags.integers(constant, "--constant")
    compiled = flags.kernel_in(file, entry).compile(sizes=sizes, constants=constants)
    sys.stdout.write(compiled.source)
    print(repr(compiled).strip("<>"), file=sys.stderr)


@app.command()
def tune(
    file: flags.File,
    entry: flags.Entry = None,
    size: flags.Sizes = None,
    constant: flags.Constants = None,
    pin: flags.Pins = None,
    seconds: Annotated[float, typer.Option(help="Stop after this long.")] = 60,
    trials: Annotated[int | None, typer.Option(help="Stop after this many candidates, if that comes first.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the search.")] = 0,
    strategy: Annotated[Strategy, typer.Option(help="How candidates are chosen.")] = "genetic",
    retune: Annotated[bool, typer.Option("--retune", help="Search even if a result is stored.")] = False,
) -> None:
    """Search for fast options, store them for later calls, and print them.

    It runs here, or on POLYEVO_SERVER if that is set. Ctrl-C keeps the best so far.
    """
    from polyevo.tuner.progress import summary

    sizes, constants, pins = flags.integers(size, "--size"), flags.integers(constant, "--constant"), flags.pins(pin)
    tuning = flags.kernel_in(file, entry).tune(
        sizes=sizes,
        constants=constants,
        pin=pins,
        seconds=seconds,
        trials=trials,
        seed=seed,
        strategy=strategy,
        retune=retune,
    )
    if tuning.best or tuning.stop == "interrupted":  # otherwise a warning has said why there is no result
        print(summary(tuning))
    if tuning.best:
        print(json.dumps(tuning.best.options))
    if tuning.stop == "interrupted":
        raise typer.Exit(_INTERRUPTED)
    if not tuning.best:
        raise typer.Exit(1)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
) -> None:
    """Run the HTTP service, with a worker that tunes on this machine."""
    from polyevo.service import server

    server.serve(host, port)


app.add_typer(db.app, name="db")


def _warn_about(program: Program) -> None:
    for message in (*program.warnings, *program.carried_warnings.values()):
        warn(message)


def _declaration(tensor: Tensor) -> str:
    extents = f"({', '.join(map(str, tensor.shape))})" if tensor.shape else ""
    return f"{tensor.dtype}{extents} {tensor.name}"


def main() -> None:
    shown = set()

    def show_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    warnings.showwarning = show_once
    try:
        app(prog_name="polyevo")
    except (Error, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(1)
