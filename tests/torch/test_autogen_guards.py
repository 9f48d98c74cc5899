"""A trace is never stale, and leaves `torch.compile` alone."""

import array
import collections
import contextvars
import ctypes
import functools
import gc
import itertools
import math
import os
import random
import sys
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from polyevo.torch import autogen, losses
from tests.torch.comparison import check_traced

pytestmark = pytest.mark.filterwarnings("error:.*runs eagerly")
SCALE = 2.0


def places(patch):
    """For each, how to read a number that is 2 at first, and how to make it 3."""

    class Base:
        scale = 2.0

        def method(self):
            return 2.0

        def __getitem__(self, key):
            return SCALE if key == "scale" else 1 / 0

        derived = property(lambda self: 2.0)

    class Holder(Base): ...

    class Options(dict):
        scale = 2.0

    class Layer(nn.Module):
        def forward(self, x=2.0):
            return x

    def three(*_):
        return 3.0

    def imported():
        from _settings import scale

        return scale

    def setting(holder, name, value=3.0):
        return lambda: patch.setattr(holder, name, value, raising=False)

    holder, options, layer, linear, local = Holder(), Options(), Layer(), nn.Linear(1, 1), threading.local()
    module, tensor, record = types.ModuleType("_settings"), torch.ones(()), types.SimpleNamespace(zero=-0.0, list=[2.0])
    module.scale = tensor.scale = local.scale = 2.0
    patch.setitem(sys.modules, "_settings", module)
    patch.setenv("SCALE", "2")
    patch.setattr(math, "scale", 2.0, raising=False)
    optimizer, variable = torch.optim.SGD(linear.parameters(), 2.0), contextvars.ContextVar("scale", default=2.0)
    numbers, doubles, double = np.full(1, 2.0, np.float32), array.array("d", [2.0]), ctypes.c_double(2.0)
    return {
        "environ": (lambda: float(os.environ["SCALE"]), lambda: patch.setenv("SCALE", "3")),
        "getenv": (lambda: float(os.getenv("SCALE")), lambda: patch.setenv("SCALE", "3")),
        "absent variable": (lambda: float(os.environ.get("NO_SCALE", "2")), lambda: patch.setenv("NO_SCALE", "3")),
        "global": (lambda: holder["scale"], lambda: patch.setitem(globals(), "SCALE", 3.0)),
        "library's global": (lambda: math.scale, setting(math, "scale")),
        "import": (imported, setting(module, "scale")),
        "absent global": (lambda: getattr(module, "other", 2.0), setting(module, "other")),
        "list": (lambda: record.list[0], lambda: record.list.insert(0, 3.0)),
        "sign of zero": (lambda: 2.5 + math.copysign(0.5, record.zero), setting(record, "zero", 0.0)),
        "class attribute": (lambda: holder.scale, setting(Base, "scale")),
        "hidden by a subclass": (lambda: holder.scale, setting(Holder, "scale")),
        "hidden by a dict": (lambda: options.scale, setting(options, "scale")),
        "method": (lambda: holder.method(), setting(Base, "method", three)),
        "hidden method": (lambda: holder.method(), setting(holder, "method", three)),
        "special method": (lambda: holder["scale"], setting(Base, "__getitem__", three)),
        "property": (lambda: holder.derived, setting(Base, "derived", property(three))),
        "forward": (lambda: layer(), setting(Layer, "forward", three)),
        "own forward": (lambda: layer(), setting(layer, "forward", three)),
        "default": (lambda: layer(), setting(Layer.forward, "__defaults__", (3.0,))),
        "hook": (lambda: layer(), lambda: layer.register_forward_hook(three)),
        "patched function": (lambda: F.relu(2 * tensor), setting(F, "relu", three)),
        "tensor's attribute": (lambda: tensor.scale, setting(tensor, "scale")),
        "thread's own": (lambda: local.scale, setting(local, "scale")),
        "optimizer": (lambda: optimizer.param_groups[0]["lr"], lambda: optimizer.param_groups[0].update(lr=3.0)),
        "array": (lambda: torch.from_numpy(numbers)[0], lambda: numbers.fill(3.0)),
        "eager: context variable": (lambda: variable.get(), lambda: variable.set(3.0)),
        "eager: C array": (lambda: doubles[0], lambda: doubles.insert(0, 3.0)),
        "eager: C object": (lambda: double.value, setting(double, "value")),
    }


def _names():
    with pytest.MonkeyPatch.context() as patch:
        return list(places(patch))


@pytest.mark.parametrize("name", _names())
def test_a_change_is_seen(name, monkeypatch):
    read, change = places(monkeypatch)[name]
    traced, x = autogen(lambda x: x * read()), torch.ones(())
    if name.startswith("eager"):
        warnings.filterwarnings("ignore", ".*runs eagerly")
    assert [traced(x), traced(x)] == [2, 2]
    change()
    assert traced(x) == 3


@pytest.mark.parametrize("name", [__name__, "no_such_module", None])
def test_globals_that_belong_to_no_module(name, monkeypatch):
    scope, x = {"__name__": name, "SCALE": 2.0} if name else {"SCALE": 2.0}, torch.ones(())
    exec("def scaled(x): return x * abs(SCALE)", scope)
    traced = autogen(scope["scaled"])
    assert traced(x) == 2
    scope["SCALE"] = 3.0
    assert traced(x) == 3
    scope["unread"] = 0
    monkeypatch.setattr("polyevo.torch._autogen.tracer.DynamoFrame", None)
    assert traced(x) == 3


def test_what_differs_in_each_call_runs_eagerly(tmp_path):
    steps, generator, queue, path = itertools.count(), random.Random(0), collections.deque(range(9)), tmp_path / "scale"

    @torch.compiler.allow_in_graph
    def opaque():
        return torch.tensor(time.perf_counter(), dtype=torch.float64)

    for read in (
        lambda: np.random.default_rng().random(),
        lambda: np.random.rand(),
        lambda: random.uniform(0, 1),
        lambda: random.Random().random(),
        lambda: generator.random(),
        lambda: time.perf_counter(),
        lambda: next(steps),
        lambda: queue.pop(),
        lambda: float(path.read_text()),
        opaque,
    ):
        traced, seen = autogen(lambda x, read=read: x * read()), set()
        with pytest.warns(UserWarning, match="runs eagerly") as caught:
            for step in range(5):
                path.write_text(str(step))
                seen.add(traced(torch.ones((), dtype=torch.float64)).item())
        assert (len(seen), len(caught)) == (5, 1)
    assert (next(steps), len(queue)) == (5, 4)


def test_what_a_cache_has_kept_is_used():
    noise, module = functools.cache(lambda: torch.randn(3)), types.SimpleNamespace(noise=None)

    def lazily(x):
        if module.noise is None:
            module.noise = torch.randn(3)
        return x * module.noise

    for traced, kept in ((autogen(lambda x: x * noise()), noise), (autogen(lazily), lambda: module.noise)):
        with pytest.warns(UserWarning, match="runs eagerly"):
            assert all(torch.equal(traced(torch.ones(3)), kept()) for _ in range(2))
    assert "def " in traced.source


def test_parameters_and_modes_are_guarded():
    module, x = nn.Sequential(nn.PReLU()), -torch.ones(2)
    traced = autogen(module)
    for change in (lambda: None, lambda: module.requires_grad_(False), module.double):
        change()
        check_traced(traced, module, x.to(module[0].weight.dtype), parameters=list(module.parameters()))
    traced = autogen(lambda x: x / 2)
    assert traced(x.long()).dtype is torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("cpu"):
            assert traced(x.long()).dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_global_hook_runs():
    traced, x = autogen(nn.Sequential(nn.Identity())), torch.ones(())
    assert traced(x) == 1
    with nn.modules.module.register_module_forward_hook(lambda module, inputs, output: output * 2):
        assert traced(x) == 4


class Lora(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.active, self.scaling = (
            nn.Linear(4, 3).requires_grad_(False),
            ["first"],
            {"first": 2.0, "b": 0.5},
        )
        self.down = nn.ModuleDict({name: nn.Linear(4, 2, bias=False) for name in self.scaling})
        self.up = nn.ModuleDict({name: nn.Linear(2, 3, bias=False) for name in self.scaling})

    def forward(self, x, *arguments, **keywords):
        result = self.base(x, *arguments, **keywords)
        for name in self.active:
            if name in self.down.keys():  # noqa: SIM118
                result = result + self.up[name](self.down[name](x)) * self.scaling[name]
        return result


def test_adapters_give_kernels_and_may_be_switched():
    module = nn.Sequential(Lora(), nn.Tanh())
    traced = autogen(module)
    for module[0].active in (["first"], ["b"]):
        check_traced(traced, module, torch.randn(2, 4), parameters=list(module.parameters()))


def test_equal_instances_share_a_trace_and_a_dropped_function_frees_its_own(monkeypatch):
    x = torch.ones(3)
    losses.HuberLoss(delta=0.3)(x, x * 2)
    traced = autogen(lambda x: x * 2)
    traced(x)
    trace = weakref.ref(sys.modules[autogen.__module__]._caller(traced).latest)
    del traced
    gc.collect()
    assert trace() is None
    monkeypatch.setattr("polyevo.torch._autogen.tracer.DynamoFrame", None)
    check_traced(losses.HuberLoss(delta=0.3), nn.HuberLoss(delta=0.3), x, x * 2)


def test_many_shapes_and_modules_meet_no_limit(monkeypatch):
    monkeypatch.setattr("polyevo.torch._autogen.tracer._MOST_VALUES", 1)
    with torch._dynamo.config.patch(cache_size_limit=1):
        for size in (2, 3, 4):
            check_traced(autogen(nn.Tanh()), torch.tanh, torch.randn(size))
            module = nn.Sequential(nn.Linear(2, size)).requires_grad_(False)
            check_traced(autogen(module), module, torch.randn(2))


def test_a_size_that_is_marked_as_dynamic():
    def function(x):
        return x.sum() / x.shape[0], x.shape[0]

    traced = autogen(function)
    for size in (3, 4, 3):
        torch._dynamo.mark_dynamic(x := torch.randn(size), 0)
        check_traced(traced, function, x)


def test_torch_compile_is_left_alone(monkeypatch):
    def function(x):
        return x * 2

    monkeypatch.setattr("polyevo.torch._autogen.tracer._MOST_VALUES", 1)
    graphs, x, settings = [], torch.ones(()), torch._dynamo.config.get_config_copy()
    traced, compiled = (
        autogen(function),
        torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph),
    )
    assert [each(x) for each in (compiled, traced, compiled, traced)] == [2] * 4
    assert len(graphs) == 1
    assert torch._dynamo.config.get_config_copy() == settings
    torch.compiler.reset()
    check_traced(traced, function, x)


def test_threads_trace_and_call_at_once():
    module = nn.Sequential(nn.Tanh())
    traced, inputs = autogen(module), [torch.randn(2 + step % 3) for step in range(60)]
    with ThreadPoolExecutor(4) as threads:
        torch.testing.assert_close(list(threads.map(traced, inputs)), list(map(torch.tanh, inputs)))
    assert "def " in traced.source
