import subprocess
import sys
import threading

import numpy as np
import pytest

import polyevo
from polyevo.runtime.cuda.gpu import all_gpus
from polyevo.tuner.measure.local import LocalMeasurer
from polyevo.tuner.measure.measurer import Batch, Control
from tests.cuda import planted

RIGHT = {"variant": "right"}


@pytest.fixture(scope="module")
def measurer():
    gpu = all_gpus()[-1]
    with LocalMeasurer(planted.WORKLOAD, gpu.device, planted.generate, gpu.ordinal) as made:
        yield made


@pytest.fixture(scope="module")
def control(measurer):
    (outcome,) = measurer.measure(Batch([RIGHT]), threading.Event())
    assert (outcome.status, outcome.message) == ("ok", "")
    return Control(RIGHT, outcome.seconds)


@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_fault_costs_one_trial(measurer, control, fault):
    _, status, words = planted.FAULTS[fault]
    batch = Batch([{"variant": fault}, RIGHT | {"label": fault}], control=control)
    faulty, following = measurer.measure(batch, threading.Event())
    assert (faulty.status, faulty.seconds) == (status, None), faulty.message
    assert words in faulty.message
    assert following.status == "ok" and 0 < following.seconds < 1


def test_the_finals_go_on_without_one_that_faults(measurer, control):
    outcomes = measurer.compare([RIGHT, {"variant": "illegal address"}, RIGHT | {"label": "other"}], 0.1)
    assert [outcome.status for outcome in outcomes] == ["ok", "crashed", "ok"]
    assert measurer.toolchain.startswith("NVRTC")


LOOK_UP = f"""
import numpy as np, polyevo
kernel = polyevo.define({planted.SOURCE!r}).product
for rows, target in (20, "cuda"), (33, "cuda"), (20, "cpu"):
    a, b = np.ones((rows, 40), np.float32), np.ones((24, 40), np.float32)
    compiled = kernel.compile(a, b, target=target)
    print(compiled.origin, set(compiled(a, b).flat) == {{40}})
"""


def test_a_result_is_stored_and_found_by_another_process(home):
    kernel = polyevo.define(planted.SOURCE).product
    a, b = np.ones((20, 40), np.float32), np.ones((24, 40), np.float32)
    tuning = kernel.tune(a, b, target="cuda", seconds=None, trials=4)
    assert tuning.default.status == tuning.best.status == "ok"
    assert {trial.status for trial in tuning.trials} <= {"ok", "rejected"}
    assert tuning.toolchain.startswith("NVRTC")
    assert kernel.compile(a, b, target="cuda").options == tuning.best.options
    done = subprocess.run([sys.executable, "-c", LOOK_UP], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == ["tuned True", "nearest True", "default True"]
