"""A machine that lacks what a build needs, with real processes. No candidate is blamed for it."""

import errno
import os
import resource
import threading
import time
from multiprocessing.connection import Pipe

import pytest

from polyevo._core.errors import ToolchainError
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.device import host_device
from polyevo.tuner.measure import sandbox
from polyevo.tuner.measure.local import LocalMeasurer
from polyevo.tuner.measure.measurer import Batch, Control
from tests.tuner import planted
from tests.tuner.programs import TMM, workload

RIGHT = {"variant": "right"}
FAILURES = {
    "a full disk": (f"echo 'ld: final link failed: {os.strerror(errno.ENOSPC)}'; exit 1", "no room"),
    "no processes": (f"echo 'cc: fatal error: vfork: {os.strerror(errno.EAGAIN)}'; exit 1", "temporarily unavailable"),
    "a killed compiler": (
        "rm $0.fault; echo 'cc: fatal error: Killed signal terminated program cc1'; exit 1",
        "Killed",
    ),
}


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    """It runs the file beside it, if there is one, before the real compiler."""
    path = tmp_path_factory.mktemp("compiler") / "cc"
    path.write_text(f'#!/bin/sh\n[ -e $0.fault ] && . $0.fault\nexec {" ".join(find_toolchain().command)} "$@"\n')
    path.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", str(path))
        yield path


def open_measurer():
    return LocalMeasurer(workload(TMM, (7, 33), (19, 33)), host_device(), planted.generate)


@pytest.fixture(scope="module")
def measurer(compiler):
    with open_measurer() as measurer:
        assert measure(measurer, "first")[0].status == "ok"
        yield measurer


def measure(measurer, label, control=None):
    return list(measurer.measure(Batch([RIGHT | {"label": label}], control=control), threading.Event()))


@pytest.mark.parametrize("failure", FAILURES)
def test_a_candidate_is_built_once_the_machine_has_recovered(measurer, compiler, failure):
    script, words = FAILURES[failure]
    fault = compiler.with_suffix(".fault")
    fault.write_text(script)
    (outcome,) = measure(measurer, failure)
    fault.unlink(missing_ok=True)
    assert (outcome.status, words in outcome.message) == ("shortage", True), outcome.message
    assert measure(measurer, failure)[0].status == "ok"


def test_nothing_is_timed_without_its_control_or_its_rival(measurer, compiler):
    unbuilt = RIGHT | {"label": "unbuilt"}
    moved = compiler.rename(compiler.with_name("moved"))
    try:
        assert [outcome.status for outcome in measure(measurer, "first", Control(unbuilt, 1))] == ["shortage"]
        assert [outcome.status for outcome in measurer.compare([RIGHT | {"label": "first"}, unbuilt], 0)] == [
            "shortage"
        ] * 2
    finally:
        moved.rename(compiler)


def test_a_process_with_no_file_to_spare_blames_no_candidate(measurer):
    for builder in measurer._builders:
        builder.stop()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        (outcome,) = measure(measurer, "no files")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (outcome.status, os.strerror(errno.EMFILE) in outcome.message) == ("shortage", True)
    assert measure(measurer, "no files")[0].status == "ok"


def test_a_compiler_that_has_never_worked_is_an_error_at_once(compiler):
    fault = compiler.with_suffix(".fault")
    fault.write_text('[ "$1" = --version ] || exit 1')
    try:
        with open_measurer() as measurer, pytest.raises(ToolchainError, match="does not work"):
            measure(measurer, "broken")
    finally:
        fault.unlink()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_on_another_thread_does_not_hide_a_crash(monkeypatch):
    """The fork is asked for at the worst moment, and its child outlives the test."""
    children, pipe = [], Pipe

    def fork():
        if not (child := os.fork()):
            time.sleep(600)
            os._exit(0)
        children.append(child)

    def pipe_beside_a_fork():
        ends = pipe()
        thread.start()
        thread.join(0.3)
        return ends

    thread = threading.Thread(target=fork)
    monkeypatch.setattr("polyevo._core.children.Pipe", pipe_beside_a_fork)
    try:
        with pytest.raises(sandbox.Lost, match="Abort"):
            sandbox.Sandbox(os.abort, dict(os.environ)).call("any", limit=30)
    finally:
        thread.join()
        os.kill(children[0], 9)
        os.waitpid(children[0], 0)
