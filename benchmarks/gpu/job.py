"""The main job on a GPU: `POST /kernels`, the search on the server, and a call here that looks the result up."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx

from benchmarks import report
from benchmarks.gpu import timing
from benchmarks.gpu.workloads import GPU_SUITE, small_inputs
from benchmarks.harness import fresh_home
from examples.demo import TOKEN, running_server

_WORKLOAD = next(workload for workload in GPU_SUITE if workload.name == "tbmm")
_SOURCE = "def tbmm(float(B, N, M) X, float(B, K, M) Y) -> (Z) { Z(b, n, k) +=! X(b, n, m) * Y(b, k, m) }"


def tune_on(http: httpx.Client, request: dict[str, Any]) -> dict[str, Any]:
    """The job, once it is done."""
    response = http.post("/kernels", json=request)
    if response.status_code != 202:
        raise RuntimeError(f"POST /kernels gave {response.status_code}: {response.text}")
    path = f"/jobs/{response.json()['job_id']}"
    while (job := http.get(path).raise_for_status().json())["state"] in ("queued", "running"):
        time.sleep(0.5)
    trials = http.get(f"{path}/trials", params={"limit": 1000}).raise_for_status().json()["items"]
    faults = [trial for trial in trials if trial["status"] not in ("ok", "rejected")]
    if job["state"] != "done" or faults:
        raise RuntimeError(f"The job ended as {job}, with {len(faults)} faulty trials: {faults[:3]}")
    return job


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.job", description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of tuning")
    parser.add_argument("--rehearse", action="store_true", help="with small tensors on the host")
    arguments = parser.parse_args()
    inputs = small_inputs(_WORKLOAD) if arguments.rehearse else [each.cuda() for each in _WORKLOAD.inputs()]
    sizes = dict(zip("BNMK", (*inputs[0].shape, inputs[1].shape[1]), strict=True))
    budget = {"trials": 3} if arguments.rehearse else {"seconds": arguments.seconds}
    with tempfile.TemporaryDirectory() as folder, running_server(Path(folder)) as http, fresh_home():
        job = tune_on(http, {"source": _SOURCE, "sizes": sizes, "device": "cuda", "budget": budget})
        print(f"The server tuned `tbmm` for {job['device']} in {job['trials']} trials.")
        os.environ.update(POLYEVO_SERVER=str(http.base_url), POLYEVO_TOKEN=TOKEN)
        kernel = _WORKLOAD.kernel()
        compiled = kernel.compile(*inputs, target="cuda")
        if compiled.origin != "tuned":
            raise RuntimeError(f"A call got the {compiled.origin} options, and not those of the job {job}")
        rivals = {
            "eager": _WORKLOAD.peer,
            "default": kernel.compile(*inputs, target="cuda", options={}),
            "looked up": compiled if arguments.rehearse else kernel,
        }
        seconds = timing.interleaved(rivals, inputs, _WORKLOAD.peer(*inputs))
    print("Another process, with an empty cache, looked the result up and agrees with PyTorch.\n")
    print(report.table(["As called", "µs"], [[name, report.microseconds(each)] for name, each in seconds.items()]))


if __name__ == "__main__":
    main()
