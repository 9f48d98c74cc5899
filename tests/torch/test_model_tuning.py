"""`extract_tasks` and `tune_model`."""

import copy
import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
import torch
from torch import nn

import polyevo
from polyevo.runtime.targets import find_target
from polyevo.torch import extract_tasks, tune_model
from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.runs.run import KernelRun
from polyevo.torch._model_tuning import comparison, judging, mixtures, tuning
from polyevo.torch._model_tuning.comparison import Comparison
from polyevo.tuner.measure.contention import Busy
from polyevo.tuner.trials import Tuning
from tests.torch.models import blocks, compiled, kernel_calls

pytestmark = pytest.mark.filterwarnings("error:polyevo")

MILD, MEDIUM, PRODUCT, NORM = "gelu add", "gelu add native_layer_norm", "addmm gelu add", "native_layer_norm"
JOINED = f"{PRODUCT} {NORM}"


@pytest.fixture(scope="module")
def model():
    torch.compiler.reset()
    return blocks().eval()


@pytest.fixture(scope="module")
def inputs():
    return (torch.randn(2, 5, 16),)


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch, tmp_path_factory):
    """Choices and results are this test's own, but built kernels are shared."""
    cache = tmp_path_factory.getbasetemp() / "model-cache"
    cache.mkdir(exist_ok=True)
    (tmp_path / "cache").symlink_to(cache)
    monkeypatch.setenv("POLYEVO_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def timings(monkeypatch):
    """Sets the kernels' times. PyTorch takes 10 s for anything."""

    def set_times(times, doubt=0):
        def compare(region, *_):
            if isinstance(seconds := times.get(" ".join(region.operators), 11), Busy):
                raise seconds
            return Comparison(seconds, 10, doubt)

        monkeypatch.setattr(judging, "compare", compare)
        monkeypatch.setattr(tuning, "model_seconds", as_the_regions_say)

    return set_times


def as_the_regions_say(_, mixtures):
    """The model is fastest under the cautious choices: not the earlier ones, and not those that doubt no kernel."""
    return [1 if any(verdict.lean <= 0 for verdict in each.verdicts.values()) else 2 for each in mixtures]


def kernels_in(model, inputs, policy=None):
    torch.compiler.reset()
    with kernel_calls() as calls, torch.no_grad():
        torch.testing.assert_close(compiled(model, policy)(*inputs), model(*inputs))
    return calls


def by_name(items):
    return {" ".join(getattr(item, "task", item).operators): item for item in items}


def test_equal_layers_share_a_task(model, inputs):
    tasks = by_name(extract_tasks(model, inputs))
    assert {name: (task.count, task.policies) for name, task in tasks.items()} == {
        MILD: (3, ("mild",)),
        MEDIUM: (3, ("medium",)),
        PRODUCT: (3, ("aggressive",)),
        NORM: (3, ("aggressive",)),
        JOINED: (3, ()),
    }
    task = tasks[PRODUCT]
    expected = nn.functional.gelu(model[0].linear(*inputs)) + inputs[0]
    torch.testing.assert_close(polyevo.define(task.source).fused_addmm_gelu_add(*task.inputs), expected)


def test_counts_follow_calls_across_graph_breaks():
    def layer(x):
        torch._dynamo.graph_break()
        return x.sin()

    def function(x):
        for _ in range(4):
            x = layer(x)
        return x

    assert [(task.operators, task.count) for task in extract_tasks(function, (torch.ones(3),))] == [(("sin",), 4)]


def test_training_includes_the_backward_pass_and_changes_nothing():
    network = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh())
    network.register_buffer("calls", torch.zeros(()))
    network.register_forward_pre_hook(lambda module, _: setattr(module, "calls", module.calls + 1))
    x = torch.randn(6, 4)
    before = copy.deepcopy((x, network.state_dict(), torch.get_rng_state()))
    assert any("tanh_backward" in task.operators for task in extract_tasks(network, (x,)))
    torch.testing.assert_close((x, network.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in network.parameters())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({}, {}),
        ({MILD: 9}, {MILD: 3}),
        ({MILD: 9, NORM: 9, MEDIUM: 7}, {MEDIUM: 3}),
        ({PRODUCT: 8, NORM: 8, MEDIUM: 7}, {PRODUCT: 3, NORM: 3}),
    ],
)
def test_later_compiles_use_the_regions_that_save_most(model, inputs, timings, times, expected):
    timings(times)
    report = tune_model(model, inputs, seconds=0)
    choices = by_name(report.choices)
    assert {name: choice.used for name, choice in choices.items() if choice.used} == expected
    assert {name for name, choice in choices.items() if choice.winner == "polyevo"} == set(times)
    assert report.saved_seconds == sum(3 * (10 - times[name]) for name in expected)
    assert len(str(report).partition("\n\n")[0].splitlines()) == 6
    left = {"addmm", "gelu", "add", NORM} - {operator for name in expected for operator in name.split()}
    assert {(each.name, each.reason, each.count) for each in report.left} == {
        (n, "PyTorch is as fast", 3) for n in left
    }
    assert kernels_in(model, inputs) == expected


def test_a_choice_changes_only_on_a_clear_difference(model, inputs, timings):
    for times, expected in [
        ({MEDIUM: 10.5, MILD: 9.5}, {MEDIUM}),  # the default policy's
        ({MEDIUM: 11.5, MILD: 9.5}, set()),
        ({MEDIUM: 9.5, MILD: 9.5}, set()),
        ({MEDIUM: 9.5, MILD: 5}, {MILD}),
        ({MEDIUM: 4, MILD: 5.5}, {MILD}),
        ({MEDIUM: 3, MILD: 5.5}, {MEDIUM}),
    ]:
        timings({PRODUCT: 20, NORM: 20, **times}, doubt=1)
        choices = by_name(tune_model(model, inputs, seconds=0).choices)
        assert {name for name, choice in choices.items() if choice.used} == expected
        assert all(choices[name].winner == "polyevo" for name in expected)


def test_choices_that_slow_the_whole_model_or_change_its_results_are_not_kept(model, inputs, timings, monkeypatch):
    timings({PRODUCT: 1, NORM: 1})
    monkeypatch.setattr(tuning, "model_seconds", lambda _, mixtures: [2 + bool(each.verdicts) for each in mixtures])
    report = tune_model(model, inputs, seconds=0)
    assert (report.seconds_before, report.seconds) == (2, 2)
    assert kernels_in(model, inputs) == {MEDIUM: 3}

    def wrong_with_products(self, *given):
        return [each + any("addmm" in region.operators for region in self.kernels) for each in run(self, *given)]

    run = KernelRun.run
    monkeypatch.setattr(tuning, "model_seconds", mixtures.model_seconds)
    monkeypatch.setattr(KernelRun, "run", wrong_with_products)
    torch.compiler.reset()
    tune_model(model, inputs, seconds=0)
    assert kernels_in(model, inputs) == {MEDIUM: 3}


def test_a_product_takes_its_norm_where_that_is_faster(model, inputs, timings):
    timings({JOINED: 1})
    tune_model(model, inputs, seconds=0)
    assert kernels_in(model, inputs) == {JOINED: 3}


def test_products_of_one_input_run_as_one_where_that_is_faster(timings):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.up, self.down = (nn.Linear(16, 16, bias=False) for _ in range(3))

        def forward(self, x):
            return self.down(self.gate(x).relu() * self.up(x))

    timings({"mm relu mm mul": 1, "mm": 9})
    tune_model(gated := Gated().eval(), given := (torch.randn(5, 16),), seconds=0)
    assert kernels_in(gated, given) == {"mm relu mm mul": 1, "mm": 1}


def test_choices_that_change_a_gradient_are_not_kept(timings, monkeypatch):
    def wrong_backwards(self, *given):
        is_wrong = any(region.operators == ("mm",) for region in self.kernels)
        return [each + 9 * is_wrong for each in run(self, *given)]

    def correctness_alone(*given):
        return [
            each and 2 - bool(own.verdicts) for each, own in zip(mixtures.model_seconds(*given), given[1], strict=True)
        ]

    run, network, given = KernelRun.run, nn.Sequential(nn.Linear(4, 4), nn.Tanh()), (torch.randn(6, 4),)
    timings({"mm": 1})
    monkeypatch.setattr(tuning, "model_seconds", correctness_alone)
    for is_right in False, True:
        torch.compiler.reset()
        monkeypatch.setattr(KernelRun, "run", run if is_right else wrong_backwards)
        assert bool(by_name(tune_model(network, given, seconds=0).choices)["mm"].used) == is_right


def test_the_report_says_why_an_operator_stays(timings):
    timings({})
    report = tune_model(lambda x: torch.linalg.inv(x + torch.rand_like(x)).sin(), (torch.eye(3) * 9,), seconds=0)
    reasons = {each.name: each.reason for each in report.left}
    assert reasons["rand_like"] == "it draws random numbers"
    assert reasons["linalg_inv_ex"] == "it has no form in the language"
    assert all(each.seconds > 0 for each in report.left) and "Left to PyTorch" in str(report)


def stored_choices(home):
    return {path: path.read_bytes() for path in home.glob("choices/*/*/*/*")}


def test_one_region_that_cannot_be_timed_leaves_every_choice_as_it_was(model, inputs, timings, own_home, monkeypatch):
    timings({MILD: 1})
    tune_model(model, inputs, seconds=0)
    before = stored_choices(own_home)
    assert {path.stat().st_mode & 0o777 for path in (own_home / "choices").rglob("*")} == {0o700, 0o600}
    monkeypatch.setattr(tuning, "_LEAST_PATIENCE", 0.3)
    timings({MEDIUM: 1, PRODUCT: 1, NORM: Busy("The machine was too busy.")})
    with pytest.warns(UserWarning, match="leaves the choices as they were. The machine was too busy"):
        assert tune_model(model, inputs, seconds=0).choices == ()
    assert stored_choices(own_home) == before


def test_a_busy_spell_is_waited_out(model, inputs, monkeypatch):
    answers = iter([Comparison(11, 10, 0), Busy(), Busy(), *[Comparison(11, 10, 0)] * 4])
    monkeypatch.setattr(judging, "compare", Mock(side_effect=answers))
    assert len(tune_model(model, inputs, seconds=0).choices) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the affinity")
def test_readings_beside_busy_processes_are_never_recorded(model, inputs, own_home, monkeypatch):
    monkeypatch.setattr(tuning, "_LEAST_PATIENCE", 0)
    monkeypatch.delenv("_POLYEVO_ASSUME_QUIET", raising=False)
    compare = judging.compare

    def crowded(*arguments):
        with sharing_a_core():
            return compare(*arguments)

    monkeypatch.setattr(judging, "compare", crowded)
    with pytest.warns(UserWarning, match="too busy"):
        tune_model(model, inputs, seconds=0)
    assert not stored_choices(own_home)


@contextmanager
def sharing_a_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    rivals = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3)]
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        for rival in rivals:
            rival.kill()
            rival.wait()


def test_readings_that_scatter_leave_a_doubt_as_wide(model, inputs, monkeypatch):
    def reading(rival, *_):
        return next(stalls) if "KernelRun" in repr(rival.func) else 1.0

    stalls = itertools.cycle([0.5, 3, 3, 0.5])
    monkeypatch.setattr(comparison, "_reading", reading)
    monkeypatch.setattr(tuning, "model_seconds", as_the_regions_say)
    choices = by_name(tune_model(model, inputs, seconds=0).choices)
    assert {name for name, choice in choices.items() if choice.used} == {MEDIUM}


def test_a_model_that_is_compiled_already_follows_but_a_given_policy_holds(model, inputs, timings):
    torch.compiler.reset()
    timings({NORM: 1})
    run = torch.compile(model, backend="polyevo")
    with kernel_calls() as calls, torch.no_grad():
        run(*inputs)
        tune_model(run, inputs, seconds=0)
        run(*inputs)
    assert calls == {MEDIUM: 3, NORM: 3}
    assert kernels_in(model, inputs, "mild") == {MILD: 3}


def test_choices_in_the_first_format_are_followed(model, inputs, own_home):
    (folder := own_home / "choices" / "v1" / find_target("cpu").device.id).mkdir(parents=True)
    stored = {"kernel_seconds": 1e-6, "pytorch_seconds": 2e-6, "operators": ["gelu", "add"], "pytorch": "2.13.0"}
    (folder / "e7cc64b1b6ed91245843d791f125a6aa.json").write_text(json.dumps(stored))
    assert kernels_in(model, inputs) == {MILD: 3}


@pytest.mark.parametrize("damage", ["", "[]", '{"kernel_seconds": NaN, "pytorch_seconds": 1}'])
def test_damaged_choices_give_the_default(model, inputs, timings, own_home, damage):
    timings({})
    tune_model(model, inputs, seconds=0)
    for path in own_home.glob("choices/*/*/*/*.json"):
        path.write_text(damage)
    with pytest.warns(UserWarning, match="ignores the choice in"):
        assert kernels_in(model, inputs) == {MEDIUM: 3}


def test_choices_that_cannot_be_saved_hold_for_this_process(model, inputs, timings, own_home):
    (own_home / "choices").touch()
    timings({NORM: 1})
    with pytest.warns(UserWarning, match="only this process will know") as warnings:
        tune_model(model, inputs, seconds=0)
    assert len(warnings) == 1
    assert kernels_in(model, inputs) == {NORM: 3}


def test_a_kernel_whose_results_differ_is_not_chosen(model, inputs, monkeypatch):
    run = RegionKernel.run
    monkeypatch.setattr(RegionKernel, "run", lambda *arguments: [value * 1.01 for value in run(*arguments)])
    report = tune_model(model, inputs, seconds=60)
    assert {(choice.kernel_seconds, choice.used, choice.budget) for choice in report.choices} == {(None, 0, 0)}
    assert "differs" in str(report)


def test_a_gpu_is_waited_for_around_each_reading(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: events.append(device.index))
    comparison._reading(lambda: events.append("call"), 2, torch.device("cuda", 1))
    assert events == [1, "call", "call", 1]


@pytest.mark.parametrize(
    ("seconds", "expected"), [(100, {"a": 62.5, "b": 37.5}), (400, {"a": 247.5, "b": 148.5, "c": 4}), (1, {"a": 1})]
)
def test_shares(seconds, expected):
    assert tuning.shares({"c": 1, "b": 37.125, "a": 61.875}, seconds) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("stop", "spent", "budgets"),
    [
        ("seconds", 1, [75, 25]),
        ("stalled", 0.5, [75, 62.5]),
        ("interrupted", 0.5, [75]),
        ("blocked", 0.5, [75]),
    ],
)
def test_one_budget_is_shared_by_time_among_the_kernels_that_would_run(
    model, inputs, timings, monkeypatch, stop, spent, budgets
):
    given = []
    timings({PRODUCT: 6, MEDIUM: 3, NORM: 2, MILD: 9})
    monkeypatch.setattr(tuning, "time", SimpleNamespace(monotonic=lambda: spent * sum(given)))
    result = replace(Tuning(None, None), stop=stop)
    monkeypatch.setattr(polyevo.Kernel, "tune", lambda *_, seconds, retune: given.append(seconds) or result)
    report = tune_model(model, inputs, seconds=100)
    assert given == pytest.approx(budgets)
    assert [choice.budget for choice in report.choices if choice.tuning] == given


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.sin, torch.ones(2)), "inputs must be a tuple"),
        (("model", ()), "model must be"),
        *(((torch.sin, (torch.ones(2),), seconds), "seconds must be") for seconds in (-1, None, "9", float("nan"))),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(polyevo.ArgumentError, match=message):
        tune_model(*arguments)


def test_a_model_without_a_graph_says_so():
    with pytest.warns(UserWarning, match="found no graph"):
        assert tune_model(lambda x: x, (torch.ones(2),)).choices == ()


@pytest.mark.slow
def test_another_process_follows_the_choices_without_importing_polyevo(model, inputs, timings):
    timings({PRODUCT: 1})
    tune_model(model, inputs, seconds=0)
    script = """if True:
        import torch
        from torch import nn
        linear, norm, x = nn.Linear(16, 16), nn.LayerNorm(16), torch.randn(2, 5, 16)
        run = torch.compile(lambda x: norm(nn.functional.gelu(linear(x)) + x), backend="polyevo")
        with torch.no_grad():
            run(x)
            with torch.profiler.profile() as profile:
                run(x)
        print(*(event.name for event in profile.events()))"""
    names = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "aten::native_layer_norm" in names
    assert "aten::addmm" not in names


@pytest.mark.slow
def test_a_real_search_is_stored_and_not_repeated():
    arguments = nn.Softplus().eval(), (torch.randn(64, 33),)
    (first,) = tune_model(*arguments, seconds=2).choices
    assert first.tuning.best
    assert first.task.kernel.compile(*first.task.inputs).origin == "tuned"
    assert min(first.kernel_seconds, first.pytorch_seconds) > 0
    assert tune_model(*arguments, seconds=2).choices[0].tuning is None


@pytest.mark.slow
def test_the_search_runs_on_the_server(own_home, monkeypatch):
    from tests.service.test_server import Server

    with Server(own_home / "server") as server:
        monkeypatch.setenv("POLYEVO_SERVER", server.url)
        (choice,) = tune_model(nn.Softsign().eval(), (torch.randn(64, 35),), seconds=2).choices
        (job,) = httpx.get(f"{server.url}/jobs", trust_env=False).json()["items"]
    assert (job["state"], job["trials"]) == ("done", len(choice.tuning.trials))
    assert not (own_home / "polyevo.db").exists()


def kernels_at_other_sizes(model, dynamic, sizes=(3, 7)):
    torch.compiler.reset()
    x = torch.randn(*sizes, 16)
    with kernel_calls() as calls, torch.no_grad():
        torch.testing.assert_close(compiled(model, dynamic=dynamic)(x), model(x))
    return calls


@pytest.mark.slow
def test_choices_at_fixed_sizes_serve_a_graph_whose_sizes_are_open(model, inputs, timings):
    timings({MILD: 1})
    tune_model(model, inputs, seconds=0)
    assert kernels_at_other_sizes(model, dynamic=True) == {MILD: 3}
    assert kernels_at_other_sizes(model, dynamic=False) == {MEDIUM: 3}


@pytest.mark.slow
def test_choices_for_open_sizes_hold_for_a_range_and_reach_other_machines(model, timings, own_home, monkeypatch):
    from tests.service.test_server import Server

    timings({MILD: 1})
    runs = [(torch.randn(*sizes, 16),) for sizes in [(2, 5), (4, 9)]]
    with Server(own_home / "server") as server:
        monkeypatch.setenv("POLYEVO_SERVER", server.url)
        torch.compiler.reset()
        assert by_name(tune_model(model, runs, seconds=0, dynamic=True).choices)[MILD].used == 6
        shutil.rmtree(own_home / "choices")
        assert kernels_at_other_sizes(model, dynamic=True) == {MILD: 3}
    monkeypatch.delenv("POLYEVO_SERVER")
    assert kernels_at_other_sizes(model, dynamic=False) == {MILD: 3}
    assert kernels_at_other_sizes(model, dynamic=False, sizes=(3, 50)) == {MEDIUM: 3}


@pytest.mark.slow
def test_a_search_with_open_sizes_tunes_a_range():
    arguments = nn.Softplus().eval(), [(torch.randn(rows, 33),) for rows in (20, 64)]
    (first,) = tune_model(*arguments, seconds=4, dynamic=True).choices
    assert first.task.kernel.compile(torch.randn(200, 7)).origin == "tuned"
    assert tune_model(*arguments, seconds=4, dynamic=True).choices[0].tuning is None
