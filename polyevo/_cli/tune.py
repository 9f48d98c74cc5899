"""`polyevo tune`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from polyevo._cli import flags, output
from polyevo.tuner.trials import Strategy, Tuning

_INTERRUPTED = 130


def tune(
    file: flags.File,
    entry: flags.Entry = None,
    size: flags.Sizes = None,
    constant: flags.Constants = None,
    types: flags.Types = None,
    leading: flags.Leading = None,
    gradient: flags.OfGradient = False,
    target: flags.Target = "cpu",
    pin: flags.Pins = None,
    weight: Annotated[
        list[str] | None,
        typer.Option(metavar="M=1:80", help="Sizes within the ranges that calls have, and how much they count."),
    ] = None,
    seconds: Annotated[float, typer.Option(help="Stop after this long.")] = 60,
    trials: Annotated[int | None, typer.Option(help="Stop after this many candidates, if that comes first.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the search.")] = 0,
    strategy: Annotated[Strategy, typer.Option(help="How candidates are chosen.")] = "genetic",
    retune: Annotated[bool, typer.Option("--retune", help="Search even if a result is stored.")] = False,
    hard_check: flags.HardCheck = False,
    as_json: flags.AsJson = False,
) -> None:
    """Search for fast options, store them for later calls, and print them.

    It runs here, or on POLYEVO_SERVER if that is set. Ctrl-C keeps the best so far.
    On a busy machine it waits, and if no calm moment comes it stores nothing and exits with status 1.

    For example: polyevo tune ops.tc --entry matmul --size M=128 --size K=64 --size N=256 --seconds 30
    """
    request, pins, weights = flags.request(size, constant, target), flags.pins(pin), flags.weights(weight)
    kernel, request = flags.kernel_in(file, entry, request, types, leading, gradient)
    report = kernel.analyze(pin=pins or None, **request)
    output.advise(report, hard_check)
    tuning = kernel.tune(
        pin=pins,
        weights=weights,
        seconds=seconds,
        trials=trials,
        seed=seed,
        strategy=strategy,
        retune=retune,
        **request,
    )
    if as_json:
        output.print_json({"kernel_id": kernel._program.kernel_id, **_document(tuning), "report": report.to_json()})
    elif tuning.best or tuning.stop == "interrupted":  # otherwise a warning has said why there is no result
        output.show(tuning)
        if tuning.tuned_range:
            print(json.dumps([each.to_json() for each in tuning.tuned_range.configurations]))
        elif tuning.best:
            print(json.dumps(tuning.best.options))
    if tuning.stop == "interrupted":
        raise typer.Exit(_INTERRUPTED)
    if not tuning.best:
        raise typer.Exit(1)


def _document(tuning: Tuning) -> dict[str, Any]:
    keys = "number", "options", "seconds", *(["timings"] if tuning.tuned_range else [])
    best, default = (
        trial and {key: value for key, value in asdict(trial).items() if key in keys}
        for trial in (tuning.best, tuning.default)
    )
    outcome: dict[str, Any] = {
        "stop": tuning.stop,
        "reason": tuning.reason,
        "kept": tuning.keep and tuning.best is not None,
    }
    if tuning.tuned_range:
        outcome["configurations"] = [each.to_json() for each in tuning.tuned_range.configurations]
    return {"best": best, "default": default, "speedup": tuning.speedup, "trials": len(tuning.trials), **outcome}
