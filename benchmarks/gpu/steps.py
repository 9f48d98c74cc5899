"""What the check consists of. Each step is a process of its own, so that a fault of the GPU's ends only that one."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# The suite's workloads, those with a target of their own first. Listing them would need PyTorch.
MEMORY_BOUND = ("group_norm", "add_layer_norm", "cross_entropy", "huber", "cosine_embedding")
WORKLOADS = (
    *("tbmm", "mlp3", "half_product", *MEMORY_BOUND, "tmm_small", "tmm", "two_bags"),
    *("l1_distances", "gconv_4", "gconv_16", "kronecker3", "linear_gelu", "attention"),
)
FRONTIER = (
    *("half_attention", "causal_attention", "window_attention", "decode_attention", "linear_cross_entropy", "conv3x3"),
    *("upsample", "low_rank", "separable_blur", "harris", "running_sum", "int8_linear", "int4_matvec"),
)
BERT_RESULTS = "bert.json"
START_SECONDS = 20  # for finding the GPU, before the first part
_LOSS_SHARES = 3


@dataclass(frozen=True)
class Step:
    name: str
    command: tuple[str, ...]
    turn_seconds: float = 0  # that are kept for it to measure in, after its `await_turn`
    needs: tuple[str, ...] = ()  # optional packages, without which it is skipped
    shows_output: bool = False  # in the report, even if it passes


@dataclass(frozen=True)
class Part:
    name: str
    shared_seconds: float  # for its steps to run side by side, before any takes its turn
    steps: Sequence[Step]
    is_extra: bool = False  # and so runs only when it is named

    @property
    def seconds(self) -> float:
        return self.shared_seconds + sum(step.turn_seconds for step in self.steps)


def all_parts(folder: Path, is_rehearsal: bool) -> list[Part]:
    """The most telling first. A rehearsal has the same steps on the least work."""

    def either(real: tuple[object, ...], rehearsed: tuple[object, ...] = ()) -> tuple[object, ...]:
        return rehearsed if is_rehearsal else real

    def module(name: str, *arguments: object) -> tuple[str, ...]:
        return sys.executable, "-m", name, *map(str, arguments)

    def tests(path: str, selection: str, rehearsed: str, processes: int = 0) -> tuple[str, ...]:
        selection = " and ".join(f"({each})" for each in (selection, *either((), (rehearsed,))) if each)
        spread = ("-p", "xdist.plugin", "-n", *either((processes,), (1,))) if processes else ()
        return module("pytest", "-q", "--tb=short", "-rfEs", *spread, f"tests/{path}", "-k", selection)

    def suite(label: str, seconds: float, turn_seconds: float, names: Sequence[str] = WORKLOADS) -> list[Step]:
        def command(name: str) -> tuple[str, ...]:
            return module("benchmarks.gpu.suite", name, folder / f"{name}.{label}.json", "--seconds", seconds, *flag)

        return [
            Step(f"{name}, {label}", command(name), turn_seconds) for name in (names[:1] if is_rehearsal else names)
        ]

    flag, device = either((), ("--rehearse",)), ("--device", *either(("cuda",), ("cpu",)))
    path = "cuda/device/test_calls.py"
    calls = [
        Step("NumPy and pycuda", tests(path, "not torch and not cupy", "copied_in")),
        Step("PyTorch streams and graphs", tests(path, "torch", "callers_stream")),
        Step("CuPy streams and graphs", tests(path, "cupy", "callers_stream"), needs=("cupy",)),
        Step("recovery from faults", tests("cuda/device/test_tuning.py", "", "illegal")),
    ]
    fuzz = "--target", "cuda", "--shrink", 0, "--failures", folder / "fuzz", "--jobs", *either((4,), (1,))
    cases = [
        Step("language", tests("cuda/test_language.py", "on_gpu", "reversal and None", processes=6)),
        Step("generated programs", module("tests.fuzz.run", *fuzz, "--programs", *either((150,), (2,)))),
        Step("gradients", tests("cuda/test_gradients.py", "on_gpu", "huber", processes=2)),
        Step("captured models", tests("cuda/test_capture.py", "on_a_gpu", "")),
        Step("traced PyTorch code", tests("torch/test_traced_cuda.py", "not cuda-sim", "BCELoss", processes=4)),
    ]
    job = Step("POST /kernels, tuning and a looked-up call", module("benchmarks.gpu.job", *flag), shows_output=True)

    sanitized = tests("cuda/test_language.py", "on_gpu and small_sizes and None", "huber")
    sanitizer = "compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", "--tool"
    tools = [Step(tool, (*sanitizer, tool, *sanitized)) for tool in ("memcheck", "racecheck", "synccheck")]

    def losses(share: int) -> Step:
        work = "--step", "compile", "--step", "time", "--share", share, _LOSS_SHARES
        work += either((), ("--rows", 8))
        command = module("benchmarks.losses", folder / f"losses{share}", *either((), ("MSELoss",)), *work, *device)
        return Step(f"losses, {share} of {_LOSS_SHARES}", command, 18, shows_output=True)

    entropy = module("benchmarks.cross_entropy", *device, *either((), ("--shape", 4, 2, 64, "--without-compile")))
    bert = "--dtype", "float16", "--json", folder / BERT_RESULTS, "--seconds", *either((120,), (0,))
    bert += either((), ("--rounds", 1, "--layers", 1, "--batch", 1, "--sequence", 8))
    model = Step("BERT-base in float16", module("benchmarks.bert", *device, *bert), 300, ("transformers",), True)
    training = [
        Step("backward passes", module("benchmarks.gradients", *either((), ("mlp3",)), *device), 30, (), True),
        *(losses(share) for share in either(tuple(range(1, _LOSS_SHARES + 1)), (1,))),
        Step("fused cross entropy", entropy, 10, shows_output=True),
    ]
    return [
        Part("calls", 90, calls),
        Part("cases", 150, cases),
        Part("job", 85, [job]),
        Part("untuned", 70, suite("default", 0, 5)),
        Part("tuned", 50, suite("tuned", 15, 22)),
        Part("sanitizer", 80, tools),
        Part("training", 95, training),
        Part("frontier", 120, suite("tuned", 15, 25, FRONTIER), is_extra=True),
        Part("bert", 200, [model], is_extra=True),
    ]
