"""The whole service in a minute: submit a kernel, watch it evolve, and call it from another process.

Run it with `make demo`. It works in temporary folders and on a free loopback port, and leaves nothing behind.
"""

import argparse
import contextlib
import os
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np

import polyevo

SOURCE = """\
def tbmm(float(B, N, M) X, float(B, K, M) Y) -> (Z) {
    Z(b, n, k) +=! X(b, n, m) * Y(b, k, m)
}"""
SIZES = {"B": 500, "N": 26, "M": 72, "K": 26}
TOKEN = secrets.token_hex(16)


def environment(home, **settings):
    """Ours, but with an empty home, and without the user's own server, database or tokens."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("POLYEVO_") or "THREADS" in name}
    return {**kept, "POLYEVO_HOME": str(home), "POLYEVO_TOKEN": TOKEN, **settings}


@contextlib.contextmanager
def running_server(folder):
    command, log = [sys.executable, "-m", "polyevo", "serve", "--port", "0"], folder / "server.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=environment(folder), stdout=subprocess.PIPE, stderr=errors, text=True) as server,
    ):
        try:
            announcement = server.stdout.readline()  # "Serving on http://127.0.0.1:PORT"
            if not announcement:
                sys.exit(f"The server did not start:\n{log.read_text()}")
            headers = {"Authorization": f"Bearer {TOKEN}"}
            with httpx.Client(base_url=announcement.split()[-1], headers=headers, timeout=60, trust_env=False) as http:
                yield http
        finally:
            server.terminate()


def tune_on(http, seconds):
    print(f"\nPOST /kernels, with the sizes {SIZES} and {seconds:g} s to search:\n\n{SOURCE}\n")
    response = http.post("/kernels", json={"source": SOURCE, "sizes": SIZES, "budget": {"seconds": seconds}})
    if not response.is_success:
        sys.exit(f"The server refused it: {response.text}")
    job_id, shown = response.json()["job_id"], None
    while True:
        job = http.get(f"/jobs/{job_id}").raise_for_status().json()
        if job["best_seconds"] and (job["generation"], job["best_seconds"]) != shown:
            shown = job["generation"], job["best_seconds"]
            print(f"  generation {job['generation']:2}, {job['trials']:3} trials: best {micros(job['best_seconds'])}")
        if job["state"] == "done":
            print(f"Done after {job['trials']} trials.")
            return
        if job["state"] not in ("queued", "running"):
            sys.exit(f"The job ended as {job['state']}: {job['error']}")
        time.sleep(1)


def call():
    """The second process: it has never compiled or tuned anything."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal([SIZES[name] for name in "BNM"], np.float32)
    y = rng.standard_normal([SIZES[name] for name in "BKM"], np.float32)
    kernel = polyevo.define(SOURCE).tbmm

    def with_numpy(x, y):
        return x @ y.transpose(0, 2, 1)

    np.testing.assert_allclose(kernel(x, y), with_numpy(x.astype(np.float64), y.astype(np.float64)), atol=1e-4)
    origin = kernel.compile(x, y).origin
    if origin != "tuned":
        sys.exit(f"The options should have come from the server, but they are the {origin} ones.")
    print("It got the tuned options from the server, and its result agrees with NumPy's.\n")

    times = median_times({"default": kernel.compile(x, y, options={}), "tuned": kernel}, x, y)
    times |= median_times({"NumPy": with_numpy}, x, y)  # last, since its threads keep the cores busy afterwards
    for name, seconds in times.items():
        print(f"  {name:8}{micros(seconds):>10}{seconds / times['tuned']:7.2f}x the tuned time")


def median_times(functions, *arguments):
    """The functions take turns, so that a busy moment slows them alike."""
    samples = {name: [] for name in functions}
    for _ in range(10):
        for name, function in functions.items():
            for _ in range(20):
                started = time.perf_counter()
                function(*arguments)
                samples[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in samples.items()}


def micros(seconds):
    return f"{seconds * 1e6:.0f} us"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="how long to search (default: 30)")
    parser.add_argument("--call", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.call:
        return call()

    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the server is stopped then too
    with tempfile.TemporaryDirectory(prefix="polyevo-demo-") as folder, running_server(Path(folder)) as http:
        print(f"The service runs at {http.base_url}, on an embedded SQLite database and its built-in worker.")
        tune_on(http, arguments.seconds)
        print("\nA second process, with an empty cache, calls the kernel.")
        client = environment(Path(folder, "client"), POLYEVO_SERVER=str(http.base_url))
        return subprocess.run([sys.executable, __file__, "--call"], env=client, check=False).returncode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
