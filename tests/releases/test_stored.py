"""What a release stored opens whole. Each folder here was written by that release, and never changes."""

import json
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import polyevo
from polyevo._core.records import Device, Workload
from polyevo.service import local

FOLDER = Path(__file__).with_name("0.1.0")
SAVED = json.loads((FOLDER / "options.json").read_bytes())
EXPORT = json.loads((FOLDER / "export.json").read_bytes())

X, W, BIAS = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(50, 64), (40, 64), 40])
GRID = np.arange(16 * 24, dtype=np.float32).reshape(16, 24)
CALLS = {
    "linear_relu": ((X, W, BIAS), np.maximum(X.astype(float) @ W.T + BIAS, 0)),
    "total": ((np.full(4096, 0.25, np.float32),), 1024),
    "every": ((GRID, 2), GRID[::2]),
    "half_mean": ((np.full(1000, 100, np.float16),), 100),
    "byte_dot": ((np.full(100, 100, np.int8),) * 2, 10**6),
}


def assert_right(name, kernel):
    arguments, expected = CALLS[name]
    np.testing.assert_allclose(kernel(*arguments), expected, rtol=1e-5, atol=1e-4)


def polyevo_db(*arguments):
    subprocess.run([sys.executable, "-m", "polyevo", "db", *arguments], check=True)


@pytest.mark.parametrize("name", SAVED)
def test_programs_keep_their_ids_and_saved_options_build(name):
    kernel, saved = polyevo.load(FOLDER / "programs.tc")[name], SAVED[name]
    assert kernel._program.kernel_id == saved["kernel_id"]
    assert_right(name, kernel.compile(*CALLS[name][0], options=saved["tuned"]))
    assert_right(name, kernel.compile(*CALLS[name][0], options=saved["sampled"]["cpu"][0]))
    assert_right(name, kernel.compile(*CALLS[name][0], options=saved["sampled"]["cuda:sm_90"][0], target="cuda-sim"))


def test_pickled_kernels_run():
    kernels = pickle.loads((FOLDER / "kernels.pickle").read_bytes())
    for kernel in kernels["definitions"].linear_relu, kernels["kernel"], kernels["compiled"]:
        assert_right("linear_relu", kernel)
    assert kernels["compiled"].origin == "tuned"
    assert_right("every", kernels["simulated"])
    is_active = CALLS["linear_relu"][1] > 0
    for gradient in kernels["gradient"], kernels["compiled_gradient"]:
        result = gradient(X, W, BIAS, np.ones((50, 40), np.float32))
        np.testing.assert_allclose(result, is_active.T.astype(float) @ X, atol=1e-4)
    for name in "loaded_latin1", "loaded_utf16", "loaded_utf16_unmarked":
        np.testing.assert_array_equal(kernels[name](BIAS), 2 * BIAS)


def test_pickles_of_programs_that_are_now_refused_open_and_give_the_cure():
    kernels = pickle.loads((FOLDER / "traps.pickle").read_bytes())
    uneven = np.ones(5, np.float32), np.ones(3, np.float32)
    for name, arguments in {"halved": (BIAS,), "uneven_dot": uneven, "compiled_uneven_dot": uneven}.items():
        with pytest.raises(polyevo.ProgramError) as caught:
            kernels[name](*arguments)
        assert caught.value.cure
    compiled = pickle.loads(pickle.dumps(kernels))["compiled_uneven_dot"]
    assert (compiled.origin, compiled.options["s0.vector"]) == ("tuned", "i0")


def test_the_pickle_of_a_file_opens_though_loading_the_file_is_refused():
    path = FOLDER / "traps.tc"
    with pytest.raises(polyevo.ProgramError, match="floors"):
        polyevo.load(path)

    class Loaded:
        def __reduce__(self):
            return polyevo.define, (path.read_bytes(), "traps.tc")

    definitions = pickle.loads(pickle.dumps(Loaded()))
    assert list(definitions) == ["halved", "uneven_dot"]
    assert definitions.uneven_dot(GRID[0], GRID[0]) == GRID[0] @ GRID[0]
    gradient = pickle.loads(pickle.dumps(definitions.halved.gradient()))
    with pytest.raises(polyevo.ProgramError, match=r"traps\.tc:1"):
        gradient(BIAS, BIAS)


@pytest.mark.parametrize("stored", ["database.sql", "export.json"])
def test_results_are_served_and_exported_whole(stored, home, tmp_path):
    if stored == "export.json":
        polyevo_db("import", FOLDER / stored)
    else:
        home.mkdir()
        with closing(sqlite3.connect(home / "polyevo.db")) as connection:
            connection.executescript((FOLDER / stored).read_text(encoding="utf-8"))
    polyevo_db("export", "--history", tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == EXPORT
    device = Device("cpu", "AMD EPYC (25/1)", "avx2", 2)
    program = polyevo.load(FOLDER / "programs.tc").linear_relu._program
    best = local.find_best(Workload(program.canonical, (X.shape, W.shape, BIAS.shape)), device)
    assert (best.origin, best.options.values) == ("tuned", SAVED["linear_relu"]["tuned"])


def test_a_models_choices_are_read(home):
    torch = pytest.importorskip("torch")
    from polyevo.runtime.targets import find_target
    from polyevo.torch._backend.verdicts import Verdict, recorded_verdict

    (stored,) = (FOLDER / "choices" / "v1").iterdir()
    shutil.copytree(stored, home / "choices" / "v1" / find_target("cpu").device.id)
    verdicts = {
        recorded_verdict(SimpleNamespace(device=torch.device("cpu"), key=path.stem, family="0"), None)
        for path in stored.iterdir()
    }
    assert verdicts == {
        Verdict(8.044379310847254e-06, 1.848378260744895e-05),
        Verdict(8.970907407080665e-06, 3.498794117884994e-05),
    }
