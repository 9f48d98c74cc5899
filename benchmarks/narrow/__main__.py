"""Time each program of narrow integers, untuned, beside PyTorch eager and torch.compile."""

import argparse
import os
from pathlib import Path

import numpy as np
import torch

import polyevo
from benchmarks import report
from benchmarks.harness import ROUNDS, chosen, compile_from, fresh_home, interleaved
from benchmarks.narrow.inputs import WORKLOADS, random_array
from benchmarks.narrow.peers import PEERS


def measure(entry: str, descriptions: list[str], arguments: argparse.Namespace) -> tuple[float, float]:
    """The seconds of PyTorch and of polyevo."""
    rng = np.random.default_rng(0)
    first, *others = (torch.from_numpy(random_array(each, rng)).clone() for each in descriptions)
    peer = PEERS[entry](*others)
    kernel = polyevo.load(Path(__file__).with_name("programs.tc"))[entry]
    compile_from("default", kernel, [first, *others])
    rivals = {"polyevo": lambda x: kernel(x, *others), "eager": peer}
    if arguments.compile:
        torch.compiler.reset()
        rivals["compile"] = torch.compile(peer, dynamic=False)
    seconds = interleaved(rivals, [first], peer(first).float(), arguments.rounds)
    ours = seconds.pop("polyevo")
    return min(seconds.values()), ours


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.narrow", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="of interleaved timing")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="leave out torch.compile")
    arguments = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # no pool of compilers starting up beside the timing
    rows, ratios = [], []
    with fresh_home():
        for name in chosen(parser, arguments.names, {name: name for name in WORKLOADS}) or WORKLOADS:
            entry, *descriptions = WORKLOADS[name]
            theirs, ours = measure(entry, descriptions, arguments)
            ratios.append(theirs / ours)
            rows.append([f"`{name}`", report.microseconds(theirs), report.microseconds(ours), f"{ratios[-1]:.2f}"])
    rows.append(["geomean", "", "", report.geomean(ratios)])
    print(report.table(["Workload", "PyTorch", "Default", "Ratio"], rows))
    pytorch = "the faster of eager and `torch.compile`" if arguments.compile else "eager alone"
    print(f"\nMicroseconds for a call; PyTorch is {pytorch}. {report.machine()}.")


if __name__ == "__main__":
    main()
