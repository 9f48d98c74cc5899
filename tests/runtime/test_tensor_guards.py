"""The one-step recognition of a repeated call accepts only what the probes would."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from polyevo.runtime.arrays import tensor_guards
from polyevo.runtime.arrays.tensor_guards import recogniser_of


def freed():
    tensor = torch.ones(4, 4)
    tensor.untyped_storage().resize_(0)
    return tensor


UNLIKE = {
    "shape": lambda: torch.ones(3, 4),
    "rank": lambda: torch.ones(4, 4, 1),
    "strides": lambda: torch.ones(4, 4).T,
    "type": lambda: torch.ones(4, 4, dtype=torch.int32),
    "device": lambda: torch.ones(4, 4, device="meta"),
    "negated": lambda: torch.ones(4, 4)._neg_view(),
    "sparse": lambda: torch.ones(4, 4).to_sparse(),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(4)] * 4, layout=torch.jagged),
    "gradient": lambda: torch.ones(4, 4, requires_grad=True),
    "unaligned": lambda: torch.frombuffer(bytearray(65), dtype=torch.float32, offset=1).view(4, 4),
    "freed": freed,
    "array": lambda: torch.ones(4, 4).numpy(),
}


def test_like_tensors_give_their_addresses():
    tensors = torch.ones(4, 4), torch.ones(2)
    assert recogniser_of([torch.zeros(4, 4), torch.zeros(2)])(tensors) == [each.data_ptr() for each in tensors]


@pytest.mark.parametrize("name", UNLIKE)
def test_any_difference_is_noticed(name):
    assert recogniser_of([torch.ones(2), torch.ones(4, 4)])((torch.ones(2), UNLIKE[name]())) is None


def test_a_tensor_changed_in_place_is_noticed():
    tensor = torch.ones(4, 4)
    recognise = recogniser_of([tensor])
    assert recognise((tensor.t_(),)) is None


def test_parameters_pass_only_while_gradients_are_off():
    weight = torch.nn.Parameter(torch.ones(4))
    with torch.no_grad():
        recognise = recogniser_of([weight])
        assert recognise((weight,)) == [weight.data_ptr()]
    assert recognise((weight,)) is None


@pytest.mark.parametrize("mode", [forward_ad.dual_level, TorchDispatchMode])
def test_nothing_passes_while_operations_are_followed(mode):
    tensor = torch.ones(4)
    recognise = recogniser_of([tensor])
    with mode():
        assert recognise((tensor,)) is None


def test_guards_that_miss_a_difference_are_not_used(monkeypatch):
    monkeypatch.setattr(tensor_guards, "_guard", lambda examples: lambda *tensors: True)
    assert not tensor_guards._guards_work.__wrapped__()
