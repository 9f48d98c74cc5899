"""What each target does where there is no GPU."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import polyevo
from polyevo.runtime.cuda import nvrtc
from polyevo.runtime.cuda.gpu import usable_gpus
from tests.cuda import stand_in

SOURCE = "def twice(float(N) X) -> (Y) { Y(i) = 2 * X(i) }"
X = np.arange(5, dtype=np.float32)


def test_an_architecture_only_compiles(home, monkeypatch):
    kernel = polyevo.define(SOURCE).twice
    compiled = kernel.compile(sizes={"N": 5}, target="cuda:sm_80")
    assert "__global__" in compiled.source and "for cuda:sm_80" in repr(compiled)
    assert compiled.options.keys() == kernel.space(X, target="cuda:sm_80").genes.keys() != kernel.space(X).genes.keys()
    with pytest.raises(polyevo.ArgumentError, match="only compiles"):
        compiled(X)
    monkeypatch.delattr(nvrtc, "compile_cubin")  # the cache has it now
    assert polyevo.define(SOURCE).twice.compile(X, target="cuda:sm_80").source == compiled.source


def test_the_simulator_runs_the_text_for_sm_90_on_any_hosts_arrays():
    torch, kernel = pytest.importorskip("torch"), polyevo.define(SOURCE).twice
    compiled = pickle.loads(pickle.dumps(kernel.compile(X, target="cuda-sim")))
    assert compiled.source == kernel.compile(X, target="cuda:sm_90").source != kernel.compile(X).source
    assert compiled(X[::-1]).tolist() == [8, 6, 4, 2, 0]
    assert torch.equal(compiled(torch.arange(5.0)), torch.arange(0.0, 10, 2))


@pytest.mark.parametrize("target", ["cuda-sim", "cuda:sm_90"])
def test_what_is_not_timed_is_not_tuned(target, home):
    with pytest.raises(polyevo.ArgumentError, match="cannot be tuned"):
        polyevo.define(SOURCE).twice.tune(X, target=target)
    assert not list(home.glob("*.db"))


@pytest.mark.parametrize("target", ["gpu", "cuda:0", "cuda:sm_35", "", 0])
def test_an_unknown_target_is_refused(target):
    with pytest.raises(polyevo.ArgumentError, match=r"target must be .* sm_90"):
        polyevo.define(SOURCE).twice.compile(X, target=target)


def test_without_a_driver_nothing_falls_back():
    if usable_gpus():
        pytest.skip("there is a GPU")
    kernel = polyevo.define(SOURCE).twice
    for method in kernel.compile, kernel.space, kernel.tune:
        with pytest.raises(polyevo.Error, match=r"driver|pycuda"):
            method(X, target="cuda")


@pytest.mark.parametrize("missing", ["pycuda", "cuda"])
def test_a_missing_package_is_named_with_its_extra(missing, tmp_path):
    if not stand_in.is_available():
        pytest.skip("pycuda is missing")
    script = f"""import sys, polyevo
kernel = polyevo.define({SOURCE!r}).twice
kernel.compile(sizes={{"N": 5}})
assert not {{"pycuda", "cuda"}} & set(sys.modules)
sys.modules[{missing!r}] = None
kernel.compile(sizes={{"N": 5}}, target="cuda")"""
    environment = os.environ | stand_in.environment(tmp_path)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "pip install 'polyevo[cuda]'" in done.stderr.splitlines()[-1]
