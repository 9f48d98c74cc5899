"""Pretrained models in float32: eager, frozen Inductor, ONNX Runtime, OpenVINO, and the backend after `tune_model`.

The engines come with the `peers` extra, and the weights from the Hugging Face hub.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import native, report
from benchmarks.fallbacks import refusing_fallbacks, require_kernels
from benchmarks.harness import check, chosen, fresh_home, frozen_inductor, in_turns, seconds_of
from polyevo.torch import tune_model

Rival = Callable[..., torch.Tensor]

_PEERS = {"eager": "Eager", "inductor": "Inductor, frozen", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


class Pretrained(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of the tokens, or of the images


MODELS = {
    "MiniLM": Pretrained("sentence-transformers/all-MiniLM-L6-v2", (4, 48)),
    "ResNet-50": Pretrained("microsoft/resnet-50", (1, 3, 224, 224)),
    "BERT-base": Pretrained("google-bert/bert-base-uncased", (1, 128)),
    "DistilBERT": Pretrained("distilbert/distilbert-base-uncased", (2, 77)),
    "DINOv2-small": Pretrained("facebook/dinov2-small", (1, 3, 224, 224)),
}


class Features(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs).last_hidden_state


def inputs_for(shape: Sequence[int]) -> tuple[torch.Tensor, ...]:
    """Sequences are padded to the first one's length."""
    if len(shape) == 4:
        return (torch.randn(shape),)
    lengths = torch.randint(shape[1] // 2, shape[1] + 1, (shape[0], 1)).index_fill(0, torch.tensor(0), shape[1])
    return torch.randint(1000, 20000, shape), (torch.arange(shape[1]) < lengths).long()


def engines(model: torch.nn.Module, inputs: Sequence[torch.Tensor], names: Sequence[str]) -> dict[str, Rival]:
    made: dict[str, Rival] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        torch.onnx.export(model, tuple(inputs), path, dynamo=False)
        if "onnxruntime" in names:
            import onnxruntime

            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = torch.get_num_threads()
            session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
            feeds = [each.name for each in session.get_inputs()]
            made["onnxruntime"] = lambda *given: torch.from_numpy(
                session.run(None, {name: each.numpy() for name, each in zip(feeds, given, strict=True)})[0]
            )
        if "openvino" in names:
            import openvino

            hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
            request = openvino.Core().compile_model(path, "CPU", hints).create_infer_request()
            made["openvino"] = lambda *given: torch.from_numpy(request.infer([each.numpy() for each in given])[0])
    return made


def measured(pretrained: Pretrained, arguments: argparse.Namespace) -> dict[str, Any]:
    model, inputs = Features(pretrained.name).eval(), inputs_for(pretrained.shape)
    options = {"relaxed": arguments.relaxed}
    rivals: dict[str, Rival] = {"polyevo": torch.compile(model, backend="polyevo", options=options), "eager": model}
    first = {"polyevo": seconds_of(rivals["polyevo"], inputs)}
    twin = Features(pretrained.name).eval()  # so that no peer holds a view of our weights
    if {"onnxruntime", "openvino"} & set(arguments.peers):
        rivals |= engines(twin, inputs, arguments.peers)
    if "inductor" in arguments.peers:
        with torch.compiler.config.patch(force_disable_caches=True):
            start = time.perf_counter()
            rivals["inductor"] = frozen_inductor(twin, inputs)
            first["inductor"] = time.perf_counter() - start
    print(tune_model(model, inputs, arguments.seconds, options=options), file=sys.stderr, flush=True)
    require_kernels(pretrained.name, rivals["polyevo"], *inputs)
    with FlopCounterMode(display=False) as counter:
        expected = twin(*inputs)
    for name, rival in rivals.items():
        check(name, rival(*inputs), expected)
    seconds = in_turns(rivals, inputs, arguments.rounds)
    share = counter.get_total_flops() / seconds["polyevo"] / native.arithmetic_peak()
    return {"seconds": seconds, "first": first, "share": share}


def markdown(results: Mapping[str, Mapping[str, Any]]) -> str:
    peers = [name for name in _PEERS if all(name in each["seconds"] for each in results.values())]
    rows, ratios = [], []
    for name, result in results.items():
        seconds = result["seconds"]
        ratios.append(min(seconds[peer] for peer in peers) / seconds["polyevo"])
        times = [f"{seconds[rival] * 1e3:.1f}" for rival in ("polyevo", *peers)]
        firsts = " and ".join(f"{each:.0f}" for each in result["first"].values())
        rows.append([name, *times, f"{ratios[-1]:.2f}", f"{result['share']:.0%}", firsts])
    rows.append(["geomean", *[""] * (1 + len(peers)), report.geomean(ratios), "", ""])
    last = ["Against the fastest", "Share of peak", "First call (s), ours and Inductor's"]
    return report.table(["Milliseconds", "polyevo", *map(_PEERS.get, peers), *last], rows)


@refusing_fallbacks()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS)[:3], help=f"of {', '.join(MODELS)}")
    parser.add_argument("--seconds", type=float, default=60, help="of search")
    parser.add_argument("--peers", nargs="*", choices=list(_PEERS)[1:], default=list(_PEERS)[1:], help="beside eager")
    parser.add_argument("--relaxed", action="store_true")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(torch.get_num_threads()))
    results = {}
    for name, pretrained in zip(arguments.names, chosen(parser, arguments.names, MODELS), strict=True):
        torch.compiler.reset()
        torch.manual_seed(0)
        with fresh_home(), torch.no_grad(), contextlib.redirect_stdout(sys.stderr):
            results[name] = measured(pretrained, arguments)
        report.save(arguments.json, {"results": results})
    print(f"{markdown(results)}\n\n{report.machine()}; transformers {transformers.__version__}.")


if __name__ == "__main__":
    main()
