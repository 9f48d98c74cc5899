"""The tests that need a GPU, through the real pycuda on the stand-in driver, in processes of their own."""

import os
import re
import subprocess
import sys

import pytest

from tests.cuda import stand_in

pytestmark = pytest.mark.skipif(not stand_in.is_available(), reason="pycuda is missing: see tests/cuda/build_pycuda.sh")


@pytest.mark.slow
@pytest.mark.parametrize("selection", ["test_calls.py", "test_tuning.py"])
def test_on_the_stand_in(selection, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path / 'tests'}"]
    done = subprocess.run(
        [*command, f"tests/cuda/device/{selection}"],
        env=os.environ | stand_in.environment(tmp_path),
        cwd=stand_in.ROOT,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert re.search(r"^\d+ passed in ", done.stdout, re.MULTILINE), done.stdout  # and none was skipped
