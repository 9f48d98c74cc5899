"""What every benchmark does: start with nothing tuned, check outputs, and time rivals in turns."""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

_BURST_SECONDS = 0.06
_LEAST_CALLS = 3
_PAUSE_SECONDS = 0.1  # in which the last rival's threads stop spinning
ROUNDS = 8


@contextlib.contextmanager
def fresh_home() -> Iterator[str]:
    """An empty cache and database, and no server."""
    with tempfile.TemporaryDirectory(prefix="polyevo-benchmark-") as home:
        isolated = {"POLYEVO_HOME": home, "POLYEVO_SERVER": "", "POLYEVO_DATABASE_URL": ""}
        with mock.patch.dict(os.environ, isolated):
            yield home


def compile_from(origin: str, kernel: Any, inputs: Sequence[torch.Tensor]) -> Any:
    """What a call would run now, which must be what the benchmark means to measure."""
    compiled = kernel.compile(*inputs)
    if compiled.origin != origin:
        raise RuntimeError(f"the options came from {compiled.origin!r}, not from {origin!r}")
    return compiled


def outputs_of(result: Any) -> Sequence[torch.Tensor]:
    return [result] if isinstance(result, torch.Tensor) else result


def check(name: str, result: Any, expected: Any) -> None:
    for got, want in zip(outputs_of(result), outputs_of(expected), strict=True):
        error = (got - want).abs()
        # The norm catches a small error everywhere, the maximum a large one in one place. NaN fails both.
        is_close = error.norm() <= 1e-4 * want.norm() and error.max() <= 1e-3 * want.abs().max()
        if got.shape != want.shape or not is_close:
            raise RuntimeError(f"{name} gives a wrong result")


def interleaved(
    rivals: Mapping[str, Callable[..., Any]], inputs: Sequence[torch.Tensor], expected: Any, rounds: int = ROUNDS
) -> dict[str, float]:
    """Each rival's seconds for a call, allocation included: the least of its medians. Its outputs are checked first."""
    for name, rival in rivals.items():
        check(name, rival(*inputs), expected)
    medians = [[_median_seconds(rival, inputs) for rival in rivals.values()] for _ in range(rounds)]
    return dict(zip(rivals, map(min, zip(*medians, strict=True)), strict=True))


def _median_seconds(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> float:
    function(*inputs)
    times: list[float] = []
    end = time.perf_counter() + _BURST_SECONDS
    while (start := time.perf_counter()) < end or len(times) < _LEAST_CALLS:
        function(*inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def seconds_of(rival: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> float:
    start = time.perf_counter()
    rival(*inputs)
    return time.perf_counter() - start


def in_turns(rivals: Mapping[str, Callable[..., Any]], inputs: Sequence[torch.Tensor], rounds: int) -> dict[str, float]:
    """The median of each rival's turns, where a turn gives the least of a few calls."""

    def turn(rival: Callable[..., Any]) -> float:
        time.sleep(_PAUSE_SECONDS)
        return min(seconds_of(rival, inputs) for _ in range(_LEAST_CALLS))

    turns = [[turn(rival) for rival in rivals.values()] for _ in range(rounds)]
    return dict(zip(rivals, map(statistics.median, zip(*turns, strict=True)), strict=True))


def frozen_inductor(model: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Callable[..., Any]:
    """Compiled by a first call. Dynamo reads `freezing` too, so an option of `torch.compile` would come too late."""
    import torch._inductor.config

    with torch._inductor.config.patch(freezing=True):
        (compiled := torch.compile(model))(*inputs)
    return compiled


def chosen(parser: argparse.ArgumentParser, names: Sequence[str], known: Mapping[str, Any]) -> list[Any]:
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no workload is called {unknown[0]}; there are {', '.join(known)}")
    return [known[name] for name in names]
