"""A training step of whole models, forward and backward, after `tune_model`, beside eager and Inductor."""

import argparse
import copy
import ctypes
import sys
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import report
from benchmarks.fallbacks import refusing_fallbacks, require_kernels
from benchmarks.harness import chosen, fresh_home, in_turns
from benchmarks.networks import ResNet18
from examples.small_gpt import GPT
from polyevo.runtime.building import workspace
from polyevo.torch import tune_model
from polyevo.torch._backend.runs import arena

_TOLERANCE = 2e-2  # of the gradients' norm. A ReLU near zero may go either way

MODELS: dict[str, Callable[[], tuple[nn.Module, tuple[Tensor, ...]]]] = {
    "GPT": lambda: (GPT(), (torch.randint(128, (8, 64)), torch.randint(128, (8, 64)))),
    "GPT-wide": lambda: (
        GPT(4096, 128, 256, dropout=0.0),
        (torch.randint(4096, (8, 128)), torch.randint(4096, (8, 128))),
    ),
    "ResNet-18": lambda: (ResNet18(100), (torch.randn(8, 3, 112, 112), torch.randint(100, (8,)))),
}


def step(model: Any, *batch: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(model(*batch), list(model.parameters()))


def gradients(rival: Callable[..., tuple[Tensor, ...]], batch: tuple[Tensor, ...]) -> Tensor:
    torch.manual_seed(1)
    return torch.cat([each.flatten() for each in rival(*batch)])


def peak_bytes(rival: Callable[..., Any], batch: tuple[Tensor, ...]) -> int:
    """Of the tensors that a step makes, with the arena and the workspace that polyevo keeps between its calls."""
    spare = ctypes.c_void_p.from_address(workspace._spare)
    arena._spare.clear()
    spare.value = None
    with torch.profiler.profile(profile_memory=True) as profile:
        rival(*batch)
    changes = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
    tensors = max(accumulate(each.nbytes() for each in sorted(changes, key=lambda each: each.start_ns())))
    kept = sum(block.nbytes for _, block in arena._spare)
    return tensors + kept + (ctypes.c_ulong.from_address(spare.value).value if spare.value else 0)


def measured(model: nn.Module, batch: tuple[Tensor, ...], arguments: argparse.Namespace) -> dict[str, Any]:
    twin = copy.deepcopy(model)
    print(tune_model(model, batch, arguments.seconds), file=sys.stderr, flush=True)
    models = {"polyevo": torch.compile(model, backend="polyevo"), "eager": twin}
    if arguments.inductor:
        models["inductor"] = torch.compile(twin)
    rivals = {name: partial(step, each) for name, each in models.items()}
    require_kernels("the step", rivals["polyevo"], *batch)
    got, expected = (gradients(rivals[name], batch) for name in ("polyevo", "eager"))  # Inductor's dropout is its own
    if not (got - expected).norm() <= _TOLERANCE * expected.norm():
        raise RuntimeError("polyevo gives wrong gradients")
    seconds = in_turns(rivals, batch, arguments.rounds)
    return {"seconds": seconds, "bytes": {name: peak_bytes(each, batch) for name, each in rivals.items()}}


@refusing_fallbacks()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--seconds", type=float, default=60, help="of search")
    parser.add_argument("--no-inductor", dest="inductor", action="store_false")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    results, rows = {}, []
    for name, make in zip(arguments.names, chosen(parser, arguments.names, MODELS), strict=True):
        torch.compiler.reset()
        torch.manual_seed(0)
        with fresh_home():
            results[name] = result = measured(*make(), arguments)
        ours, *others = times = list(result["seconds"].values())
        memory = ", ".join(f"{each / 1e6:.1f}" for each in result["bytes"].values())
        rows.append([name, *(f"{each * 1e3:.1f}" for each in times), f"{min(others) / ours:.2f}", memory])
        report.save(arguments.json, {"results": results})
    rivals = ["polyevo", "Eager", *["Inductor"] * arguments.inductor]
    print(report.table(["Milliseconds", *rivals, "Against the faster", "Peak of each, MB"], rows))
    print(f"\n{report.machine()}.")


if __name__ == "__main__":
    main()
