"""Evolution against random search, with the same number of trials and the same heuristic seeds."""

import argparse
import statistics
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.frontier import FRONTIER
from benchmarks.harness import chosen, compile_from, fresh_home, interleaved
from benchmarks.unseen import UNSEEN
from benchmarks.workloads import SUITE, Workload

_SUITE = ("tmm", "tbmm", "gconv_16", "mlp3", "kronecker3", "attention")
_FRONTIER = ("window_attention", "decode_attention", "upsample", "low_rank", "separable_blur", "running_sum")
_STRATEGIES = ("genetic", "random")


def gains(workload: Workload, trials: int, seeds: int) -> dict[str, list[float]]:
    """Each strategy's speed-up over the default, for each seed. All the winners are timed in one interleaved run."""
    inputs = workload.inputs()
    with fresh_home():
        rivals = {"default": compile_from("default", workload.kernel(), inputs)}
    for seed in range(seeds):
        for strategy in _STRATEGIES:
            with fresh_home():
                kernel = workload.kernel()
                kernel.tune(*inputs, seconds=3600, trials=trials, seed=seed, strategy=strategy)
                rivals[f"{strategy} {seed}"] = compile_from("tuned", kernel, inputs)
    seconds = interleaved(rivals, inputs, workload.peer(*inputs))
    return {way: [seconds["default"] / seconds[f"{way} {seed}"] for seed in range(seeds)] for way in _STRATEGIES}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("names", nargs="*", default=(*_SUITE, *_FRONTIER))
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write the results here, after each workload")
    arguments = parser.parse_args()

    results = {}
    for workload in chosen(parser, arguments.names, {w.name: w for w in (*SUITE, *UNSEEN, *FRONTIER)}):
        results[workload.name] = gains(workload, arguments.trials, arguments.seeds)
        report.save(arguments.json, {"trials": arguments.trials, "gains": results})
        print(workload.name, results[workload.name], file=sys.stderr, flush=True)
    genetic, chance = ([statistics.geometric_mean(each[way]) for each in results.values()] for way in _STRATEGIES)
    columns = [genetic, chance, [a / b for a, b in zip(genetic, chance, strict=True)]]
    rows = [[f"`{name}`", *(f"{column[place]:.2f}" for column in columns)] for place, name in enumerate(results)]
    headings = ["Workload", "Evolution vs default", "Random vs default", "Evolution vs random"]
    print(report.table(headings, [*rows, ["geomean", *map(report.geomean, columns)]]))
    print(f"\nSpeed-ups after {arguments.trials} trials; geomeans over {arguments.seeds} seeds. {report.machine()}.")


if __name__ == "__main__":
    main()
