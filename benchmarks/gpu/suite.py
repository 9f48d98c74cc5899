"""Tune one workload on the GPU, and time it beside PyTorch eager and torch.compile, all at full precision."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu import timing
from benchmarks.gpu.workloads import GPU_SUITE, small_inputs
from benchmarks.harness import ROUNDS, fresh_home
from benchmarks.workloads import Workload


def measure(workload: Workload, seconds: float, is_rehearsal: bool) -> dict[str, Any]:
    """A rehearsal has small tensors on the host, which polyevo copies in and out."""
    inputs = small_inputs(workload) if is_rehearsal else [each.cuda() for each in workload.inputs()]
    expected, rounds = workload.peer(*inputs), 1 if is_rehearsal else ROUNDS
    rivals = {"eager": workload.peer}
    if not is_rehearsal:
        rivals["compile"] = torch.compile(workload.peer, dynamic=False)
    with fresh_home():
        kernel = workload.kernel()
        rivals["default"] = kernel.compile(*inputs, target="cuda")
        tuning = kernel.tune(*inputs, target="cuda", seconds=seconds, trials=2 if is_rehearsal else None)
        rivals["tuned"] = tuned = kernel.compile(*inputs, target="cuda")
        if tuned.origin != "tuned":
            raise RuntimeError(tuning.reason)
        called = timing.interleaved(rivals, inputs, expected, rounds)
        replayed = called if is_rehearsal else timing.replayed(rivals, inputs, expected)
    size = kernel.analyze(*inputs, target="cuda").bytes
    faults = [trial for trial in tuning.trials if trial.status not in ("ok", "rejected")]
    return {
        "called": called,
        "replayed": replayed,
        "copy": _copy_seconds(size, inputs[0].device),
        "trials": len(tuning.trials),
        "faults": [f"{trial.status}: {trial.message} {json.dumps(trial.options)}" for trial in faults],
        "options": tuned.options,
    }


def _copy_seconds(size: int, device: torch.device) -> float:
    """For a copy that reads and writes this many bytes in all, so that the caches help it as they do the workload."""
    source = torch.randn(size // 8, device=device)
    rivals = {"copy": torch.empty_like(source).copy_}
    return (timing.replayed if source.is_cuda else timing.interleaved)(rivals, [source], source)["copy"]


def main() -> None:
    workloads = {workload.name: workload for workload in GPU_SUITE}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.suite", description=__doc__)
    parser.add_argument("name", choices=workloads)
    parser.add_argument("json", type=Path, help="write the result here")
    parser.add_argument("--seconds", type=float, default=40, help="of tuning")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    result = measure(workloads[arguments.name], arguments.seconds, arguments.rehearse)
    arguments.json.write_text(json.dumps(result, indent=1))
    if result["faults"]:
        raise SystemExit("Some candidates were faulty:\n" + "\n".join(result["faults"][:5]))


if __name__ == "__main__":
    main()
