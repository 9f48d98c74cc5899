"""BERT-base inference: eager, torch.compile, generated kernels only, and the tuned mixture."""

import argparse
import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

from benchmarks import report
from benchmarks.fallbacks import refusing_fallbacks, require_kernels
from benchmarks.gpu.turns import await_turn
from benchmarks.harness import fresh_home
from polyevo.torch import tune_model

TARGET = 1.05
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}  # of the error's norm, over the result's
_TURN_SECONDS = 0.1

Rival = Callable[..., Any]


@dataclass(frozen=True)
class Row:
    seconds: float  # the median of the turns
    fastest: float
    slowest: float
    error: float


def model_and_inputs(arguments: argparse.Namespace) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    """Random weights and tokens. The sequences are padded to one length, as in a real batch."""
    torch.manual_seed(0)
    config = transformers.BertConfig(num_hidden_layers=arguments.layers)
    model = transformers.BertModel(config).eval().to(arguments.device, getattr(torch, arguments.dtype))
    batch, sequence = arguments.batch, arguments.sequence
    tokens = torch.randint(config.vocab_size, (batch, sequence))
    mask = torch.arange(sequence) < torch.randint(sequence // 2 + 1, sequence + 1, (batch, 1))
    return model, (tokens.to(arguments.device), mask.long().to(arguments.device))


def rivals_of(model: torch.nn.Module) -> dict[str, Rival]:
    return {
        "eager": model,
        "`torch.compile`": torch.compile(model),
        "generated kernels only": torch.compile(model, backend="polyevo", options={"autogen_policy": "aggressive"}),
        "tuned mixture": torch.compile(model, backend="polyevo"),
    }


def errors_of(rivals: Mapping[str, Rival], inputs: tuple[torch.Tensor, ...], tolerance: float) -> dict[str, float]:
    """Against eager mode. These calls also do any compiling that is left."""
    results = {name: [value.double() for value in rival(*inputs).to_tuple()] for name, rival in rivals.items()}
    errors = {}
    for name, outputs in results.items():
        each = [float((got - want).norm() / want.norm()) for got, want in zip(outputs, results["eager"], strict=True)]
        if not all(error <= tolerance for error in each):
            raise RuntimeError(f"{name} gives a wrong result: its relative errors are {each}")
        errors[name] = max(each)
    return errors


def times_of(rivals: Mapping[str, Rival], inputs: tuple[torch.Tensor, ...], rounds: int) -> dict[str, list[float]]:
    """The rivals take turns. A call is so long that the harness's bursts of calls would take many minutes."""
    turns = [[_turn(rival, inputs) for rival in rivals.values()] for _ in range(1 + rounds)]
    return {name: list(times) for name, times in zip(rivals, zip(*turns[1:], strict=True), strict=True)}


def _turn(rival: Rival, inputs: tuple[torch.Tensor, ...]) -> float:
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < _TURN_SECONDS:
        rival(*inputs)
        calls += 1
        if inputs[0].is_cuda:
            torch.cuda.synchronize(inputs[0].device)
    return (time.perf_counter() - start) / calls


def summary(rows: Mapping[str, Row]) -> str:
    pytorch = min(rows["eager"].seconds, rows["`torch.compile`"].seconds)
    cells = [
        [
            name,
            f"{row.seconds * 1e3:,.2f}",
            f"{row.fastest * 1e3:,.2f} to {row.slowest * 1e3:,.2f}",
            f"{pytorch / row.seconds:.2f}",
            f"{row.error:.0e}" if row.error else "0",
        ]
        for name, row in rows.items()
    ]
    verdict = "meets" if pytorch / rows["tuned mixture"].seconds >= TARGET else "misses"
    table = report.table(["", "Milliseconds", "Range", "Against PyTorch", "Relative error"], cells)
    return f"{table}\n\nThe mixture {verdict} the CPU's target of {TARGET}."


@contextlib.contextmanager
def _home(folder: Path | None) -> Iterator[None]:
    with fresh_home() as empty, mock.patch.dict(os.environ, POLYEVO_HOME=str(folder or empty)):
        yield


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bert", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", choices=list(_TOLERANCES))
    parser.add_argument("--seconds", type=float, default=120, help="of search, for the kernels that are not tuned yet")
    parser.add_argument("--rounds", type=int, default=12, help="of timing; 0 only tunes, compiles and checks")
    parser.add_argument("--home", type=Path, help="keep kernels and results here, so that a later run resumes")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--sequence", type=int, default=128)
    parser.add_argument("--json", type=Path, help="write the results here")
    return parser


@refusing_fallbacks()
def main() -> None:
    arguments = _parser().parse_args()
    model, inputs = model_and_inputs(arguments)
    with _home(arguments.home), torch.no_grad():
        rivals = rivals_of(model)
        rivals["`torch.compile`"](*inputs)
        require_kernels("the aggressive policy", rivals["generated kernels only"], *inputs)
        await_turn()
        tuning = tune_model(model, inputs, seconds=arguments.seconds)
        print(tuning, end="\n\n", flush=True)
        errors = errors_of(rivals, inputs, _TOLERANCES[arguments.dtype])
        if any(choice.used for choice in tuning.choices):
            require_kernels("the mixture", rivals["tuned mixture"], *inputs)
        else:
            print("PyTorch won every region, so the mixture runs no generated kernel.", end="\n\n")
        if not arguments.rounds:
            return
        times = times_of(rivals, inputs, arguments.rounds)
    rows = {name: Row(statistics.median(some), min(some), max(some), errors[name]) for name, some in times.items()}
    machine = torch.cuda.get_device_name(inputs[0].device) if inputs[0].is_cuda else report.machine()
    settings = {name: value for name, value in vars(arguments).items() if not isinstance(value, Path)}
    results = {name: asdict(row) for name, row in rows.items()}
    report.save(arguments.json, {"machine": machine, **settings, "results": results})
    print(summary(rows))
    sizes = f"{arguments.layers} layers, batch {arguments.batch}, sequence {arguments.sequence}, {arguments.dtype}"
    print(f"{sizes}. {machine}; transformers {transformers.__version__}.")


if __name__ == "__main__":
    main()
