"""One rank's share of the vocabulary-parallel cross entropy, forward and backward: its time and its peak memory."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import report
from benchmarks.fallbacks import refusing_fallbacks, require_kernels_both_ways
from benchmarks.gpu.timing import interleaved
from benchmarks.gpu.turns import await_turn
from benchmarks.harness import ROUNDS, fresh_home
from polyevo.torch import fused_vocab_parallel_cross_entropy

Step = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Eager(torch.autograd.Function):  # type: ignore[misc]
    """Megatron-LM's unfused algorithm, less its collectives: one float32 copy, changed in place and saved."""

    @staticmethod
    def forward(context: Any, logits: Tensor, target: Tensor) -> Tensor:
        work = logits.float()
        top = work.amax(-1, keepdim=True)
        work = work - top if work is logits else work.sub_(top)
        predicted = work.gather(-1, target[..., None])
        total = work.exp_().sum(-1, keepdim=True)
        context.save_for_backward(work.div_(total), target)
        context.dtype = logits.dtype
        return (total.log() - predicted).squeeze(-1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        softmax, target = context.saved_tensors
        softmax.scatter_add_(-1, target[..., None], softmax.new_full((*target.shape, 1), -1))
        return softmax.mul_(gradient[..., None]).to(context.dtype), None


def unsharded(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits.float().flatten(0, 1), target.flatten(), reduction="none").view_as(target)


def training_step(loss_of: Callable[[Tensor, Tensor], Tensor]) -> Step:
    def step(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        loss = loss_of(logits, target)
        return loss.detach(), torch.autograd.grad(loss.sum(), logits)[0]

    return step


def memory(loss_of: Callable[[Tensor, Tensor], Tensor], logits: Tensor, target: Tensor) -> tuple[int, int]:
    """The bytes that a warm step holds between its two passes, and at its peak, the gradient included."""
    if logits.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        present, peak = torch.cuda.memory_allocated, torch.cuda.max_memory_allocated
    else:
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark of resident memory
        present, peak = partial(_process_bytes, "VmRSS"), partial(_process_bytes, "VmHWM")
    before = present()
    loss = loss_of(logits, target)
    held = present()
    torch.autograd.grad(loss.sum(), logits)
    return max(held - before, 0), peak() - before


def _process_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@refusing_fallbacks()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shape", type=int, nargs=3, default=[512, 2, 32_000], metavar=("SEQUENCE", "BATCH", "SHARD"))
    parser.add_argument("--types", nargs="+", default=["float32", "float16", "bfloat16"])
    parser.add_argument(
        "--without-compile", action="store_true", help="leave out torch.compile, which is slow to start"
    )
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    forms = {"polyevo": fused_vocab_parallel_cross_entropy, "eager form": Eager.apply, "`F.cross_entropy`": unsharded}
    if not arguments.without_compile:
        forms["`torch.compile` of that"] = torch.compile(unsharded, dynamic=False)
    rivals = {name: training_step(form) for name, form in forms.items()}

    def inputs_of(name: str) -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        logits = torch.randn(arguments.shape, device=arguments.device).to(getattr(torch, name)).requires_grad_()
        return logits, torch.randint(logits.shape[-1], logits.shape[:-1], device=arguments.device)

    rows = []
    with fresh_home():
        for logits, target in map(inputs_of, arguments.types):
            require_kernels_both_ways("the fused cross entropy", forms["polyevo"], logits, target)
            for rival in rivals.values():
                rival(logits, target)
        await_turn()
        for name in arguments.types:
            logits, target = inputs_of(name)
            seconds = interleaved(rivals, [logits, target], training_step(unsharded)(logits, target), arguments.rounds)
            rows += [
                [
                    name,
                    rival,
                    f"{seconds[rival] * 1e3:.2f}",
                    f"{seconds[rival] / seconds['polyevo']:.2f}",
                    *(f"{count / 1e6:.0f}" for count in memory(form, logits, target)),
                ]
                for rival, form in forms.items()
            ]
    print(report.table(["Logits", "Form", "ms", "polyevo's speedup", "Held MB", "Peak MB"], rows))


if __name__ == "__main__":
    main()
