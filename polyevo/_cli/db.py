"""`polyevo db upgrade | export | import | prune`. Each imports the store only when it runs."""

import json
import math
import sys
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from polyevo._cli import flags, output
from polyevo._core.errors import ArgumentError, Error
from polyevo._core.settings import settings

if TYPE_CHECKING:
    from polyevo.service.store.database import Database

_STANDARD_STREAM = Path("-")
_SECONDS_IN_A_DAY = 86_400

AsJson = Annotated[bool, typer.Option("--json", help="Print the outcome as JSON.")]

app = typer.Typer(no_args_is_help=True, help="Maintain the database: POLYEVO_DATABASE_URL, or else the embedded one.")


@app.command()
def upgrade(as_json: AsJson = False) -> None:
    """Create the schema, or bring it to this release's. An SQLite file is backed up first."""
    from polyevo.service.store.database import MAINTENANCE_PATIENCE, Database

    with Database(settings().database_url, MAINTENANCE_PATIENCE) as database:
        done = database.upgrade()
    if done.before == done.after:
        text = f"{database} has schema {done.after} already."
    elif done.before is None:
        text = f"Created {database}, with schema {done.after}."
    else:
        text = f"Upgraded {database} from schema {done.before} to {done.after}."
    backup = done.backup and str(done.backup)
    outcome = asdict(done) | {"database": str(database), "backup": backup}
    print(json.dumps(outcome) if as_json else text + (f" Its backup is {backup}." if backup else ""))


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="Where to write. By default, the standard output.")] = _STANDARD_STREAM,
    program: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Take only this file's defs and their gradients. Repeat it for several."),
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="Add every ended job, with all its trials.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file, whatever is lost with it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write the best results as JSON, to commit or to take to another machine.

    It replaces only an export whose workloads the new one has too. From a damaged database it saves what is whole, and
    ends with status 1.
    """
    from polyevo._cli import export_file
    from polyevo.service.results import Damaged
    from polyevo.service.store.database import Database
    from polyevo.service.store.transfer import exporting, selection

    definitions = [each for path in program or () for each in flags.definitions_in(path)]
    with suppress(Damaged):
        _existing_database().close()
    with Database(settings().database_url, salvages=True) as database, database.read() as connection:
        found = exporting.salvage(connection, history)
    if program:
        found = replace(found, export=selection.only(found.export, definitions))
    if found.damage:
        output.note(
            f"error: {database} is damaged, so the export has only what is whole: {output.first_of(found.damage)}"
        )
    if file == _STANDARD_STREAM:
        sys.stdout.write(found.export.to_text())
    else:
        export_file.write(file, found.export, bool(found.damage), bool(program), force)
        counts = found.export.counts()
        outcome = {"file": str(file), **counts} | ({"damage": found.damage} if found.damage else {})
        print(json.dumps(outcome) if as_json else f"Wrote {file}. {_listed(counts)}")
    if found.damage:
        raise typer.Exit(1)


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="An export, or - for the standard input.")], as_json: AsJson = False
) -> None:
    """Add an export's results, all or none. A stored result yields only to a faster one, or to its revalidation."""
    from polyevo.service.store.database import MAINTENANCE_PATIENCE, Database
    from polyevo.service.store.transfer import export_format, importing, merging

    try:
        content = sys.stdin.buffer.read() if file == _STANDARD_STREAM else file.read_bytes()
        rows = importing.checked_rows(export_format.parse(content))
        with Database.open(settings().database_url, MAINTENANCE_PATIENCE) as database, database.write() as connection:
            merged = merging.merge(connection, rows)
    except OSError as error:
        raise ArgumentError(f"{file} cannot be read: {error.strerror or error}") from None
    except ArgumentError as error:
        raise ArgumentError(f"Nothing was imported from {file}: {error}") from None
    results = f"{merged.added:,} added, {merged.replaced:,} replaced, {merged.unchanged:,} left as they were"
    text = f"Imported into {database}. Results: {results}. New jobs: {merged.new_jobs:,}."
    print(json.dumps(asdict(merged)) if as_json else text)


@app.command()
def prune(
    days: Annotated[float, typer.Option(min=0, help="Keep the jobs that ended within this many days.")] = 30,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be deleted.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old jobs and trials. Best results stay, and so do jobs that have not ended."""
    from polyevo.service.store import pruning

    if not math.isfinite(days):
        raise typer.BadParameter("must be a finite number", param_hint="--days")
    with _existing_database() as database:
        counts = asdict(pruning.prune(database, days * _SECONDS_IN_A_DAY, dry_run))
    text = f"{'Would prune' if dry_run else 'Pruned'} {database}. {_listed(counts)}"
    print(json.dumps(counts | {"dry_run": dry_run}) if as_json else text)


def _existing_database() -> "Database":
    from polyevo.service.store.database import MAINTENANCE_PATIENCE, Database

    config = settings()
    with Database(config.database_url) as database:
        if database.revision() is None:
            hint = " A server's results are in its own database: run this where it runs." if config.server else ""
            raise Error(f"Nothing is stored in {database}. Check POLYEVO_HOME and POLYEVO_DATABASE_URL.{hint}")
    return Database.open(config.database_url, MAINTENANCE_PATIENCE)


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items()).capitalize() + "."
