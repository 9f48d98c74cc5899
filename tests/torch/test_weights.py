"""Weights are packed and folded once, and no way of changing them gives a stale answer."""

import copy
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from polyevo.runtime import frozen, torch_private
from polyevo.runtime.device import host_device
from polyevo.torch._backend.runs.run import KernelRun
from polyevo.torch._backend.weights import watching
from polyevo.torch._backend.weights.keeper import Keeper
from tests.torch.models import blocks, kernel_calls, spying

pytestmark = pytest.mark.filterwarnings("error:polyevo")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


class Scaled(nn.Module):
    """Its second weight is computed from parameters."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(32, 32), nn.Parameter(torch.randn(32, 32))
        self.register_buffer("scale", torch.rand(32))

    def forward(self, x):
        return self.first(x).relu() @ (self.second.tanh() * self.scale)


@pytest.fixture(autouse=True)
def _inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def packings():
    with mock.patch.object(frozen, "KeptBlock", side_effect=frozen.KeptBlock) as made:
        yield made


def checker(model, shape=(12, 32), **options):
    run, x = (
        torch.compile(model, backend="polyevo", options={"autogen_policy": "aggressive", **options}),
        torch.randn(shape),
    )

    def check(calls=2):
        for _ in range(calls):
            torch.testing.assert_close(run(x), model(x), **CLOSE)

    return check


def optimizer_step(weight):
    weight.grad = torch.ones_like(weight)
    torch.optim.AdamW([weight], lr=1, fused=True).step()


CHANGES = [
    lambda w: w.add_(1),
    lambda w: w.data.view(-1)[5:6].fill_(9),
    lambda w: w.detach().numpy().__setitem__(1, -3),
    lambda w: np.from_dlpack(w.detach()).__setitem__(2, 4),
    lambda w: setattr(w, "data", torch.randn_like(w)),
    lambda w: w.untyped_storage().copy_(torch.randn_like(w).untyped_storage()),
    lambda w: ctypes.memset(w.data_ptr(), 0, 64),
    lambda w: torch.utils.swap_tensors(w.data, torch.randn_like(w)),
    optimizer_step,
]


def test_weights_are_packed_once_and_again_after_any_write(packings):
    check = checker(model := Scaled().eval())
    check()
    assert (at_first := packings.call_count)
    packings.reset_mock()
    with torch.profiler.profile() as profile:
        check()
    assert packings.call_count == 0
    assert [event.name for event in profile.events()].count("aten::tanh") == 2  # those of eager mode
    for tensor in model.first.weight, model.second, model.scale:
        for change in CHANGES:
            change(tensor)
            check()
    model.load_state_dict(Scaled().state_dict())
    packings.reset_mock()
    check(5)
    assert packings.call_count == at_first


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("way", ["numpy", "dlpack", "shared", "foreign"])
def test_memory_that_others_can_write_is_never_trusted(way, when):
    check = checker(model := Scaled().eval())
    check(2 * (when == "after"))
    views = []
    for weight in model.first.weight, model.second:
        if way == "foreign":
            views.append(np.ones((32, 32), np.float32))
            weight.data = torch.from_numpy(views[-1])
        elif way == "shared":  # only an address, as another process has
            views.append(np.ctypeslib.as_array((ctypes.c_float * 32).from_address(weight.share_memory_().data_ptr())))
        else:
            views.append(weight.detach().numpy() if way == "numpy" else np.from_dlpack(weight.detach()))
    with spying(KernelRun, "_launch") as launches:
        for step in range(8):
            for view in views:
                view[step] = step
            check(1)
    assert not any(kernel.lowered.frozen[2:] for kernel in launches.call_args.args[0].kernels.values())


def test_weights_from_a_file_get_memory_that_can_be_watched(tmp_path, packings):
    save_file(Scaled().state_dict(), path := tmp_path / "model.safetensors")
    saved, model = path.read_bytes(), Scaled().eval()
    model.load_state_dict(load_file(path), assign=True)
    (check := checker(model))()
    packings.reset_mock()
    check()
    assert packings.call_count == 0
    model.first.weight.data[0, 0] = 7
    check()
    assert path.read_bytes() == saved


def test_a_promise_covers_memory_that_cannot_be_watched(packings):
    (check := checker(model := Scaled().eval().share_memory(), frozen_weights=True))()
    packings.reset_mock()
    check()
    assert packings.call_count == 0
    model.load_state_dict(Scaled().state_dict())
    check()


def test_layers_that_share_a_graph_keep_their_own_weights(packings):
    model, x = blocks(6, 32).eval(), torch.randn(12, 32)
    expected = copy.deepcopy(model)(x)
    for layer in model:
        layer.compile(backend="polyevo", options={"autogen_policy": "aggressive"})
    for _ in range(8):
        torch.testing.assert_close(model(x), expected, **CLOSE)
    assert packings.call_count == 6


def kept_matrices(check, packings):
    """How many the kernels take as frozen once the calls have settled, none of which may be packed again."""
    check(6)
    packings.reset_mock()
    with spying(KernelRun, "_launch") as launches:
        check(1)
    assert packings.call_count == 0
    runs = [call.args[0] for call in launches.call_args_list]
    return sum(run._tensors[at].meta["val"].dim() == 2 for run in runs for at in run._frozen)


def test_an_operator_that_only_seems_to_write_to_a_weight_is_run_once(packings):
    model = nn.utils.parametrizations.weight_norm(nn.Linear(32, 32)).eval()
    run, x = torch.compile(model, backend="polyevo", options={"autogen_policy": "aggressive"}), torch.randn(12, 32)

    def check(calls):
        results = [run(x) for _ in range(calls)]
        torch.testing.assert_close(results, [copy.deepcopy(model)(x)] * calls, **CLOSE)

    for _ in range(2):
        model.parametrizations.weight.original0.data.mul_(2)
        assert kept_matrices(check, packings) == 1


def test_the_last_loss_of_training_does_not_count_as_a_view(packings):
    model = Scaled()
    with torch.enable_grad():
        (loss := model(torch.randn(12, 32)).sum()).backward()
    assert kept_matrices(checker(model.eval()), packings) == 2
    del loss
    _capsule = torch.to_dlpack(model.second)
    assert not watching.new_stamp(model.second)


def test_a_weight_that_nothing_is_made_of_is_left_alone(tmp_path):
    save_file(blocks(1, 32).state_dict(), path := tmp_path / "model.safetensors")
    loaded, plain = blocks(1, 32).eval(), blocks(1, 32).eval()
    loaded.load_state_dict(load_file(path), assign=True)
    for model in plain, loaded:
        torch.compiler.reset()
        address = model[0].linear.weight.data_ptr()
        checker(model, autogen_policy="medium")()
        assert not torch_private.is_copy_on_write(model[0].linear.weight)
        assert model[0].linear.weight.data_ptr() == address


def test_nothing_is_kept_where_pytorch_cannot_count_views(monkeypatch):
    monkeypatch.delitem(torch_private.HOMES, "storage_use_count")
    monkeypatch.delitem(vars(torch_private), "storage_use_count", raising=False)
    (check := checker(model := Scaled().eval()))()
    model.second.data.add_(1)
    check()


def test_threads_that_meet_one_change_together_share_one_stamp():
    weight, keeper, start = torch.ones(4), Keeper(is_promised=False), threading.Barrier(8)

    def stamp(_):
        start.wait(60)
        return keeper.stamps([weight])[0]

    with ThreadPoolExecutor(8) as pool:
        for _ in range(50):
            weight.data.add_(1)
            assert set(pool.map(stamp, range(8))) == set(keeper.stamps([weight])) != {None}
    assert not keeper.is_restless


def test_an_input_with_other_strides_than_the_graph_says_costs_no_packs(packings):
    model, run = nn.Linear(32, 32).eval(), KernelRun.run

    def transposed(self, *inputs):
        return run(self, *(each if isinstance(each, nn.Parameter) else each.T.contiguous().T for each in inputs))

    with mock.patch.object(KernelRun, "run", transposed):
        assert kept_matrices(checker(model), packings) == 1


def test_kernels_with_one_layout_keep_the_packs_of_different_arguments_apart():
    first, second, slots = frozen.Stamped.of(64, frozen.Stamp()), frozen.Stamped.of(128, frozen.Stamp()), []
    frozen.keeping(lambda _, slot: slots.append(slot), "the pack of a1", [0, 1])([first, second, 0])
    frozen.keeping(lambda _, slot: slots.append(slot), "the pack of a1", [1, 2])([0, first, second])
    assert slots[0] != slots[1]


def test_a_buffer_that_always_changes_leaves_the_other_weights_packed(packings):
    model = nn.Sequential(nn.Linear(32, 32), Scaled()).eval()
    check = checker(model)
    for _ in range(6):
        model[1].scale.add_(0.1)
        check(1)
    assert kept_matrices(check, packings) == 2


def test_a_result_that_follows_from_weights_alone_is_new_in_each_call():
    weight = nn.Linear(4, 4).eval()
    run = torch.compile(lambda x: (weight.weight.exp()[1:], x + weight.weight.exp()), backend="polyevo")
    run(torch.ones(4))[0].zero_()
    torch.testing.assert_close(run(torch.ones(4)), (weight.weight.exp()[1:], 1 + weight.weight.exp()))


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.body = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.SiLU())
        self.head = nn.Conv2d(32, 16, 1)

    def forward(self, x):
        x = self.stem(x)
        inner = self.body(x) + x
        y = self.head(torch.cat([inner, x], 1))
        return y, y[:, 1:], inner.view(len(x), -1).cumsum(1), y.mean((2, 3), keepdim=True)


@pytest.mark.parametrize(
    ("policy", "dynamic"),
    [("medium", False), *(pytest.param("aggressive", each, marks=pytest.mark.slow) for each in (True, False))],
)
def test_images_have_their_channels_last_only_between_the_convolutions(policy, dynamic):
    model = Images().eval()
    run = torch.compile(model, backend="polyevo", dynamic=dynamic, options={"autogen_policy": policy})
    for shape in [(2, 3, 12, 10), (3, 3, 8, 14)][: 1 + dynamic]:
        with kernel_calls() as calls:
            results = run(x := torch.randn(shape))
        torch.testing.assert_close(results, model(x), check_stride=True, **CLOSE)
        assert results[1].untyped_storage() is results[0].untyped_storage()
        assert any("clone" in operators for operators in calls) or shape[0] == 3


def test_kernels_are_relaxed_only_on_request():
    for is_relaxed in False, True:
        with spying(KernelRun, "_launch") as launches:
            checker(blocks(1, 32).eval(), relaxed=is_relaxed)()
        sources = [kernel.kernel.source for kernel in launches.call_args.args[0].kernels.values()]
        assert sources[0].startswith("relaxed def") is is_relaxed


@pytest.mark.skipif(not host_device().isa.startswith("avx"), reason="the default takes convolutions only on x86")
def test_the_default_takes_a_convolution_whose_weights_it_can_keep():
    model = nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()).eval()
    with kernel_calls() as calls:
        check = checker(model, (2, 8, 9, 9), autogen_policy=None)
        check()
        model[0].weight.data[3, 2, 1, 0] = 50
        check()
    assert calls == {"convolution _native_batch_norm_legit_no_training relu": 4}
