"""Time one workload on the GPU, tuned or not, beside PyTorch eager and torch.compile, all at full precision."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import torch

from benchmarks import report
from benchmarks.fallbacks import refusing_fallbacks
from benchmarks.gpu import timing
from benchmarks.gpu.turns import await_turn
from benchmarks.gpu.workloads import GPU_FRONTIER, GPU_SUITE, small_inputs
from benchmarks.harness import ROUNDS, fresh_home, outputs_of
from benchmarks.workloads import Workload

_COLD_CACHES = 3  # how many times the L2 cache a round of the copies must touch, to count as cold


def measure(workload: Workload, seconds: float, is_rehearsal: bool) -> dict[str, Any]:
    """A rehearsal has small tensors on the host, which polyevo copies in and out."""
    inputs = small_inputs(workload) if is_rehearsal else [each.cuda() for each in workload.inputs()]
    expected, rounds = workload.peer(*inputs), 1 if is_rehearsal else ROUNDS
    kernel, trials = workload.kernel(), []
    rivals = {"eager": workload.peer, "default": kernel.compile(*inputs, target="cuda")}
    if not is_rehearsal:
        rivals["compile"] = torch.compile(workload.peer, dynamic=False)
    for name, rival in rivals.items():
        timing.check(name, rival(*inputs), expected)
    size = kernel.analyze(*inputs, target="cuda").bytes

    await_turn()
    if seconds:
        budget = {"seconds": None, "trials": 2} if is_rehearsal else {"seconds": seconds}
        tuning = kernel.tune(*inputs, target="cuda", **budget)
        rivals["tuned"], trials = kernel.compile(*inputs, target="cuda"), tuning.trials
        if rivals["tuned"].origin != "tuned":
            raise RuntimeError(tuning.reason)
    called = timing.interleaved(rivals, inputs, expected, rounds)
    cache = math.inf if is_rehearsal else torch.cuda.get_device_properties(inputs[0].device).L2_cache_size
    faults = [trial for trial in trials if trial.status not in ("ok", "rejected")]
    return {
        "called": called,
        "replayed": called if is_rehearsal else timing.replayed(rivals, inputs, expected),
        "copy": _copy_seconds(size, inputs[0].device),
        "is_cold": size * timing.copies_for([*inputs, *outputs_of(expected)]) >= _COLD_CACHES * cache,
        "trials": len(trials),
        "faults": [f"{trial.status}: {trial.message} {json.dumps(trial.options)}" for trial in faults],
        "options": rivals["tuned" if seconds else "default"].options,
    }


def _copy_seconds(size: int, device: torch.device) -> float:
    """For a copy that reads and writes this many bytes in all, as cold as the workload."""
    source = torch.randn(size // 8, device=device)
    rivals = {"copy": torch.neg}  # in a graph, `clone` would become a transfer and not a kernel
    return (timing.replayed if source.is_cuda else timing.interleaved)(rivals, [source], -source)["copy"]


@refusing_fallbacks()
def main() -> None:
    workloads = {workload.name: workload for workload in GPU_SUITE + GPU_FRONTIER}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.suite", description=__doc__)
    parser.add_argument("name", choices=workloads)
    parser.add_argument("json", type=Path, help="write the result here")
    parser.add_argument("--seconds", type=float, default=40, help="of tuning; 0 times only the default")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    with fresh_home():
        result = measure(workloads[arguments.name], arguments.seconds, arguments.rehearse)
    report.save(arguments.json, result)
    if result["faults"]:
        raise SystemExit("Some candidates were faulty:\n" + "\n".join(result["faults"][:5]))


if __name__ == "__main__":
    main()
