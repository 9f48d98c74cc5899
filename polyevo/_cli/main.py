"""The commands, and how each of them ends.

The exit status is 0 for success, 1 for an error of polyevo's, 2 for a command line that cannot be read, and 130 after
Ctrl-C.
"""

import io
import sys
from typing import Annotated

import typer

import polyevo
from polyevo._cli import building, check, db, doctor, output, serve, tune, verify, worker
from polyevo._core.errors import Error

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"polyevo {polyevo.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile tensor operations written in index notation, and evolve their schedules.

    For example: polyevo tune ops.tc --entry matmul --size M=128 --size K=64 --size N=256

    Exit status: 0 for success, 1 for an error, 2 for a command line that cannot be read, 130 after Ctrl-C.
    """


app.command()(check.check)
app.command("compile")(building.compile_)
app.command()(tune.tune)
app.command()(building.export)
app.command()(verify.verify)
app.command()(serve.serve)
app.command()(worker.worker)
app.add_typer(db.app, name="db")
app.command()(doctor.doctor)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on the standard error: not every locale is UTF-8
    output.show_warnings_once()
    try:
        app(prog_name="polyevo")
    except (Error, output.CommandRefused, MemoryError) as error:
        output.show_error(error, as_json="--json" in sys.argv)
        sys.exit(1)
