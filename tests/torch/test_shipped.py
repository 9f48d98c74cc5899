"""Tuned options and choices of regions, from a file that travels with the code."""

import pickle

import pytest
import torch
from torch import nn

import polyevo
from polyevo.runtime.device import host_device
from polyevo.service.store import regions
from polyevo.service.store.database import Database
from polyevo.service.store.transfer import exporting
from polyevo.torch import autogen, extract_tasks
from polyevo.torch._autogen.wrappers import _caller
from polyevo.torch._backend import verdicts
from polyevo.torch._backend.runs.run import KernelRun
from polyevo.torch._model_tuning.dry_run import DryRun
from polyevo.tuner.trials import Task
from tests.service.samples import store_result
from tests.torch.models import blocks, spying

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:polyevo")]


def ship(path, kernel, arguments, families=None):
    task = Task(kernel._request(arguments, None, None, None)[0], host_device())
    with Database.open(f"sqlite:///{path}.db") as database:
        store_result(database, task, program=kernel._program, **{"s0.vector": "none"})
        with database.write() as connection:
            regions.share(connection, host_device().id, verdicts.LIBRARY, families or {})
        with database.read() as connection:
            path.write_text(exporting.export(connection).to_text())
    return path


def test_autogen_takes_the_options_also_after_a_pickle(home):
    def kernel_of(traced):
        torch.testing.assert_close(traced(x), x.tanh())
        return _caller(traced).latest.passes.forward.kernel

    x = torch.randn(3, 9)
    path = ship(home / "tuned.json", plain := kernel_of(autogen(nn.Tanh())), [x])
    traced = pickle.loads(pickle.dumps(autogen(nn.Tanh(), results=path)))
    assert [each.compile(x).origin for each in (plain, kernel_of(traced))] == ["default", "tuned"]
    with pytest.raises(polyevo.ArgumentError, match="cannot be read"):
        autogen(torch.tanh, results=home / "absent.json")


def test_the_backend_takes_the_options_and_the_choices(home):
    torch.compiler.reset()
    model, x = blocks(1).eval(), torch.randn(2, 5, 16)
    (task,) = (each for each in extract_tasks(model, (x,)) if each.policies == ("mild",))
    (graph,) = DryRun(model, (x,), None, None).record().graphs
    (region,) = (each for each in graph.chosen().partitioner.candidates if each.operators == task.operators)
    choice = {"kernel_seconds": 1, "pytorch_seconds": 2, "extents": []}
    path = ship(home / "tuned.json", task.kernel, task.inputs, {region.family: {region.key: choice}})
    with spying(KernelRun, "__init__") as runs, torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="polyevo", options={"results": path})(x), model(x))
    ((used, kernel),) = runs.call_args.args[1].items()
    assert (used.operators, kernel.kernel.compile(*task.inputs).origin) == (("gelu", "add"), "tuned")
    assert not (home / "choices").exists()
