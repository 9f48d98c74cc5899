"""What the check consists of. Each step is a process of its own, so that a fault of the GPU's ends only that one."""

import sys
from dataclasses import dataclass
from pathlib import Path

# The suite's workloads, by part. They are named here, since listing them would need PyTorch.
SUITE_PARTS = {
    "suite1": ("tbmm", "mlp3", "half_product", "tmm_small", "tmm", "two_bags"),
    "suite2": ("group_norm", "add_layer_norm", "cross_entropy", "huber", "cosine_embedding", "l1_distances"),
    "suite3": ("gconv_4", "gconv_16", "kronecker3", "linear_gelu", "attention"),
}


@dataclass(frozen=True)
class Step:
    part: str
    name: str
    command: tuple[str, ...]
    seconds: float  # a guess: it is not begun with less left
    needs: tuple[str, ...] = ()  # optional packages, without which it is skipped
    shows_output: bool = False  # in the report, even if it passes


def all_steps(folder: Path, seconds: float, is_rehearsal: bool) -> list[Step]:
    """`seconds` is the time for tuning one workload. A rehearsal has the same steps on the least work."""
    seconds = min(seconds, 2) if is_rehearsal else seconds

    def module(name: str, *arguments: object) -> tuple[str, ...]:
        return sys.executable, "-m", name, *map(str, arguments)

    def tests(path: str, selection: str, rehearsed: str) -> tuple[str, ...]:
        selection = " and ".join(f"({each})" for each in (selection, rehearsed if is_rehearsal else "") if each)
        return module("pytest", "-q", "--tb=short", "-rfEs", f"tests/{path}", "-k", selection)

    def either(real: tuple[object, ...], rehearsed: tuple[object, ...]) -> tuple[object, ...]:
        return rehearsed if is_rehearsal else real

    fuzz = module("tests.fuzz.run", "--target", "cuda", "--shrink", 0, "--failures", folder / "fuzz")
    calls, sanitized = (
        "cuda/device/test_calls.py",
        tests("cuda/test_language.py", "on_gpu and small_sizes", "huber and None"),
    )
    steps = [
        Step("cases", "language", tests("cuda/test_language.py", "on_gpu", "reversal and None"), 240),
        Step(
            "cases",
            "generated programs",
            (*fuzz, *either(("--programs", "400", "--jobs", "8"), ("--programs", "2"))),
            90,
        ),
        Step("calls", "NumPy and pycuda", tests(calls, "not torch and not cupy", "copied_in"), 40),
        Step("calls", "PyTorch streams and graphs", tests(calls, "torch", "callers_stream"), 40),
        Step("calls", "CuPy streams and graphs", tests(calls, "cupy", "callers_stream"), 40, ("cupy",)),
        Step("calls", "tuning and recovery from faults", tests("cuda/device/test_tuning.py", "", "illegal"), 90),
        Step("autograd", "gradients", tests("cuda/test_gradients.py", "on_gpu", "huber"), 60),
        Step("autograd", "traced PyTorch code", tests("torch/test_traced_cuda.py", "not cuda-sim", "BCELoss"), 180),
    ]
    for tool in "memcheck", "racecheck", "synccheck":
        sanitizer = "compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"
        steps.append(Step("sanitizer", tool, (*sanitizer, *sanitized), 120))
    for part, names in SUITE_PARTS.items():
        for name in names[: 1 if is_rehearsal else None]:
            arguments = name, folder / f"{name}.timing.json", "--seconds", seconds, *either((), ("--rehearse",))
            steps.append(Step(part, name, module("benchmarks.gpu.suite", *arguments), seconds + 35))

    device = "--device", *either(("cuda",), ("cpu",))
    losses = module(
        "benchmarks.losses",
        folder / "losses",
        *either((), ("MSELoss", "--rows", 8, "--step", "time")),
        *device,
        "--seconds",
        seconds / 8,
    )
    bert = "--dtype", "float16", "--home", folder / "bert", "--seconds", 5 * seconds
    bert += either((), ("--layers", 1, "--batch", 1, "--sequence", 8, "--rounds", 1))
    entropy = module("benchmarks.cross_entropy", *device, *either((), ("--shape", 4, 2, 64, "--without-compile")))
    gradients = module("benchmarks.gradients", *either((), ("mlp3",)), *device)
    return [
        *steps,
        Step("gradients", "backward passes", gradients, 400, shows_output=True),
        Step("losses", "losses", losses, 400, shows_output=True),
        Step("models", "cross entropy", entropy, 100, shows_output=True),
        Step("models", "BERT in float16", module("benchmarks.bert", *device, *bert), 400, ("transformers",), True),
    ]
