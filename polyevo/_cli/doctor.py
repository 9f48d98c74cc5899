"""`polyevo doctor`."""

from dataclasses import asdict

import typer

from polyevo._cli import flags, output

_STYLES = {"ok": "green", "absent": "dim", "fault": "bold red"}


def doctor(as_json: flags.AsJson = False) -> None:
    """Report the compilers, devices, cache, database and server, with a cure for each fault.

    It changes nothing. The exit status is 1 if there is a fault; an optional part that is absent is none.
    """
    from rich.text import Text

    from polyevo._cli.examination import examine

    results = list(examine())
    faults = sum(result.status == "fault" for result in results)
    if as_json:
        output.print_json({"ok": not faults, "checks": list(map(asdict, results))})
    else:
        width = max(len(result.name) for result in results)
        for result in results:
            status = f"{result.status:<8}", _STYLES[result.status]
            line = Text.assemble(status, (f"{result.name:<{width}}  ", "bold"), result.detail)
            output.show(line.append(f"\n{'':<{width + 10}}{result.cure}", "cyan") if result.cure else line)
        print(f"{faults} fault{'s' * (faults > 1)}." if faults else "No faults.")
    if faults:
        raise typer.Exit(1)
