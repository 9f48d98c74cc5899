"""The page over real servers, databases and workers, in Chromium."""

import json
import os
import re
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.cuda import stand_in
from tests.dashboard.browsing import button, card, editor, expect, field, figure, plotted
from tests.fleet.rig import Rig
from tests.servers import Redis, shared_postgres
from tests.service.samples import SOURCE

pytestmark = pytest.mark.slow

WORK_MILLISECONDS = 600_000  # for real builds and timings, on a busy machine too
MODEL = """
import torch, polyevo.torch

def gated(x, y):
    return torch.tanh(x * y + 1) * (x - y) + torch.relu(x + 2 * y) * 3

polyevo.torch.tune_model(gated, (torch.rand(256, 256), torch.rand(256, 256)), seconds=5)
"""


@pytest.fixture
def server(home):
    """The URL of `polyevo serve`, with its own worker."""
    command = [sys.executable, "-m", "polyevo", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[-1]
        process.terminate()


@pytest.fixture
def rig(tmp_path):
    """A fleet on PostgreSQL and Redis."""
    if sys.platform != "linux":
        pytest.skip("finds its processes in /proc")
    with Redis() as redis, Rig(tmp_path.resolve(), redis.url, shared_postgres().new_database()) as rig:
        yield rig


def submit(page, url, **values):
    page.goto(f"{url}/#/submit")
    editor(page).fill(SOURCE)
    for name, value in ({"M": 16, "K": 8, "N": 24, "Seconds": ""} | values).items():
        field(page, name).fill(str(value))
    button(page, "Tune").click()


def tune(page, url, **values):
    submit(page, url, **values)
    expect(page.locator(".title .pill")).to_have_text(re.compile("done|failed|gave up"), timeout=WORK_MILLISECONDS)
    expect(page.locator(".title .pill")).to_have_text("done")


@pytest.mark.long
def test_a_real_server_tunes_what_the_page_submits(page, server):
    tune(page, server, Trials=3)
    expect(card(page, "Trials").get_by_role("link")).to_have_count(3)
    page.keyboard.press("b")
    expect(card(page, "Generated code")).to_contain_text("polyevo_kernel")
    expect(card(page, "Generated code").locator(".notice")).to_have_count(0)  # it is the text that was timed
    page.get_by_role("link", name="tmm").click()
    # The idle worker measures the peaks.
    expect(card(page, "Roofline")).to_contain_text("This shape reaches", timeout=WORK_MILLISECONDS)


@pytest.mark.long
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_a_model_that_was_really_tuned_leads_to_its_kernels(page, no_charts, server):
    subprocess.run([sys.executable, "-c", MODEL], env=os.environ | {"POLYEVO_SERVER": server}, check=True)
    page.goto(server)
    card(page, "Models").get_by_role("link", name="gated").click()
    row = card(page, "Kernels by their share of the time").locator("tbody tr")
    expect(row).to_have_text([re.compile(r"100%.*tanh.*\d×$")])
    row.get_by_role("link").click()
    expect(card(page, "Source")).to_contain_text("tanh")


def test_a_fleet_on_postgresql_shows_its_workers_and_its_failed_and_wrong_trials(page, rig):
    """The faults are planted in C, which the worker really builds, runs and checks."""
    worker = rig.worker(kind="planted", variants=["slow", "skipped last step", "bad text", "abort"])
    server = rig.server()
    (name,) = server.await_workers(worker)
    url = str(server.http.base_url)
    tune(page, url, Trials=5)
    expect(figure(page, "Trials", ".note")).to_have_text("3 failed")
    failures = card(page, "Failures").locator("details")
    for status, words in ("wrong", "should be"), ("failed", "compiling"), ("crashed", "Abort"):
        expect(failures.filter(has=page.get_by_text(status, exact=True))).to_contain_text(words)
    assert all(f"on {name}" in text for text in plotted(page, "Timeline")[0][0]["hovertext"])
    failures.filter(has_text="should be").get_by_role("link").click()
    expect(page.locator(".notice.bad")).to_contain_text("Its values differed from the reference's.")
    expect(page.locator(".facts")).to_contain_text(name)

    page.goto(f"{url}/#/?search=TMM&order=speedup")
    for listing in "Kernels", "Ended jobs":
        expect(card(page, listing).locator("tbody tr")).to_have_text([re.compile(r"^tmm.*\d×")])
    row = card(page, "Devices and workers").get_by_role("listitem").filter(has_text=name).last
    expect(row.locator(".pill")).to_have_text(re.compile("idle|busy"))
    worker.send_signal(signal.SIGTERM)
    expect(row.locator(".pill")).to_have_text("stopped")
    submit(page, url, M=17)
    expect(page.locator(".notice.warn")).to_contain_text("none is connected")


@pytest.mark.long
@pytest.mark.skipif(not stand_in.is_available(), reason="pycuda is missing: see tests/cuda/build_pycuda.sh")
def test_a_gpu_worker_tunes_what_the_page_submits_and_the_copied_line_finds_it(page, rig):
    """The driver is the stand-in, whose times mean nothing."""
    worker = rig.start("-m", "polyevo", "worker", "--device", "cuda", **stand_in.environment(rig.folder))
    server = rig.server()
    server.await_workers(worker)
    tune(page, server.http.base_url, Trials=2)
    expect(figure(page, "Trials", ".note")).to_have_text("none failed")
    page.keyboard.press("b")
    expect(card(page, "Generated code")).to_contain_text(re.compile("CUDA.*__global__", re.DOTALL))
    expect(card(page, "Generated code").locator(".notice")).to_have_count(0)  # it is the text that was run
    page.get_by_role("link", name="tmm").click()
    button(page, "curl: look up").click()
    button(card(page, "Use it"), "Copy").click()
    line = page.evaluate("navigator.clipboard.readText()")
    best = json.loads(subprocess.check_output(["sh", "-c", line], env=os.environ | {"no_proxy": "*"}))
    assert (best["origin"], best["device"].split("-")[0]) == ("tuned", "cuda")
