"""Ten times the work: what happens to the time of a call, the time to compile, and the memory beside the outputs."""

import argparse
import time
from pathlib import Path

from benchmarks import report
from benchmarks.harness import chosen, compile_from, fresh_home, interleaved
from benchmarks.workloads import RESIZABLE, Workload
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize
from polyevo.polyhedral.pipeline import generate
from polyevo.runtime.device import host_device

_FACTORS = (2, 20)


def measure(workload: Workload, seconds: float) -> dict[str, float]:
    inputs = workload.inputs()
    with fresh_home():
        kernel = workload.kernel()
        start = time.perf_counter()
        compiled = compile_from("default", kernel, inputs)
        compile_seconds = time.perf_counter() - start
        if seconds:
            kernel.tune(*inputs, seconds=seconds)
            compiled = compile_from("tuned", kernel, inputs)
        times = interleaved({"polyevo": kernel, "eager": workload.peer}, inputs, workload.peer(*inputs))
    (program,) = load_programs(kernel.source).values()
    sized = specialize(program, tuple(tuple(tensor.shape) for tensor in inputs))
    workspace = generate(sized, host_device(), compiled.options).workspace_bytes
    return {**times, "compile": compile_seconds, "workspace": workspace}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RESIZABLE))
    parser.add_argument("--seconds", type=float, default=0, help="of tuning for each size (default: none)")
    parser.add_argument("--json", type=Path, help="write the results here, after each workload")
    arguments = parser.parse_args()
    families = chosen(parser, arguments.names, RESIZABLE)
    with fresh_home():  # the first compilation also pays for loading the optimizer
        families[0](1).kernel().compile(*families[0](1).inputs())

    results, rows = {}, []
    for name, resized in zip(arguments.names, families, strict=True):
        results[name] = small, large = [measure(resized(factor), arguments.seconds) for factor in _FACTORS]
        report.save(arguments.json, {"seconds": arguments.seconds, "results": results})
        rows.append(
            [
                f"`{name}`",
                f"{report.microseconds(small['polyevo'])} → {report.microseconds(large['polyevo'])}",
                *(f"{large[rival] / small[rival]:.1f}" for rival in ("polyevo", "eager")),
                f"{small['compile']:.2f} → {large['compile']:.2f}",
                f"{small['workspace'] / 1024:,.0f} → {large['workspace'] / 1024:,.0f}",
            ]
        )
    print(report.table(["Workload", "Call (us)", "Growth", "Eager's growth", "Compile (s)", "Workspace (KiB)"], rows))
    print(f"\n{report.machine()}.")


if __name__ == "__main__":
    main()
