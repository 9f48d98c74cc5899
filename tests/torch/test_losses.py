import copy
import inspect
import math
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.loss_inputs import INPUTS
from polyevo.torch import losses
from tests.torch.comparison import check_traced, results_of

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean'", "ignore:size_average", "ignore:Using a target size")
ROWS, CLASSES = 6, 19
INF, NAN = math.inf, math.nan
SPECIAL = [-INF, -1e30, -120, -2, -1, -0.5, 0, 1e-30, 0.5, 1, 2, 120, 1e30, INF, NAN]
UNIT = [0, 1e-44, 1e-20, 0.25, 1 - 2**-24, 1]
WEIGHT = torch.linspace(0.5, 2, CLASSES)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def check(name, options, *inputs, **tolerances):
    check_traced(getattr(losses, name)(**options), getattr(nn, name)(**options), *inputs, **tolerances)


def scores(*shape):
    return torch.randn(shape, requires_grad=True)


def grid(*axes):
    """Every combination of the values."""
    columns = torch.cartesian_prod(*[torch.tensor(axis, dtype=torch.float32) for axis in axes])
    return [column.clone().requires_grad_() for column in columns.T]


def ignoring(index, *shape):
    return scores(ROWS, CLASSES, *shape), torch.randint(CLASSES, (ROWS, *shape)).index_fill(0, torch.tensor(1), index)


def test_there_are_eighteen_with_their_originals_arguments():
    assert sorted(losses.__all__) == sorted(INPUTS)
    assert len(INPUTS) == 18
    for name in INPUTS:
        ours, theirs = getattr(losses, name), getattr(nn, name)
        assert issubclass(ours, theirs)
        assert set(inspect.signature(ours).parameters) == {*inspect.signature(theirs).parameters, "use_autogen"}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("reduction", ["mean", *[pytest.param(r, marks=pytest.mark.slow) for r in ("sum", "none")]])
def test_defaults(name, reduction):
    check(name, {"reduction": reduction}, *INPUTS[name](ROWS, CLASSES))


@pytest.mark.slow
@pytest.mark.parametrize("name", INPUTS)
def test_float64_bfloat16_and_empty_batches(name):
    def converted(tensors, dtype):
        return [x.detach().to(dtype).requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in tensors]

    inputs = INPUTS[name](ROWS, CLASSES)
    check(name, {}, *converted(inputs, torch.float64), rtol=1e-10, atol=1e-12)
    if name != "MultiMarginLoss":  # PyTorch gives an uninitialised mean of nothing, and refuses bfloat16
        check(name, {}, *INPUTS[name](0, CLASSES))
        narrow, loss = converted(inputs, torch.bfloat16), getattr(losses, name)()
        actual, exact = results_of(loss, narrow), results_of(getattr(nn, name)(), converted(narrow, torch.float64))
        assert actual[0][0].dtype is torch.bfloat16
        assert "bfloat16" in loss.source
        torch.testing.assert_close(actual, exact, check_dtype=False, rtol=0.02, atol=1e-4)


def _case(name, options, inputs=None, slow=True):
    make = inputs or (lambda: INPUTS[name](ROWS, CLASSES))
    return pytest.param(name, options, make, id=f"{name}-{'-'.join(options)}", marks=[pytest.mark.slow] * slow)


ARGUMENTS = [
    _case(
        "CrossEntropyLoss", {"weight": WEIGHT, "ignore_index": 3, "label_smoothing": 0.2}, lambda: ignoring(3), False
    ),
    _case("CrossEntropyLoss", {"weight": WEIGHT, "reduction": "none"}, lambda: ignoring(-100, 2, 3), False),
    _case("CrossEntropyLoss", {"label_smoothing": 0.1, "reduction": "sum"}, lambda: ignoring(-100, 5)),
    _case("CrossEntropyLoss", {"weight": WEIGHT}, lambda: (scores(CLASSES), torch.tensor(4)), False),
    _case(
        "CrossEntropyLoss", {"weight": WEIGHT, "label_smoothing": 0.1}, lambda: (scores(3, CLASSES), scores(3, CLASSES))
    ),
    _case("CrossEntropyLoss", {}, lambda: (scores(CLASSES, 3).T, torch.tensor([1, 0, 7], dtype=torch.uint8))),
    _case("NLLLoss", {"weight": WEIGHT, "ignore_index": -1}, lambda: ignoring(-1, 2, 2, 2)),
    _case("NLLLoss", {"reduction": "none"}, lambda: (scores(CLASSES), torch.tensor(4))),
    _case("MultiMarginLoss", {"p": 2, "margin": 0.7, "weight": WEIGHT}, slow=False),
    _case("MultiMarginLoss", {"reduction": "none"}, lambda: (scores(CLASSES), torch.tensor(4))),
    _case("MultiMarginLoss", {"reduction": "none", "p": 1}, lambda: (scores(CLASSES), torch.tensor([4]))),
    _case("BCELoss", {"weight": WEIGHT}),
    _case("BCEWithLogitsLoss", {"weight": WEIGHT, "pos_weight": WEIGHT.flip(0)}, slow=False),
    _case("MultiLabelSoftMarginLoss", {"weight": WEIGHT}),
    _case("KLDivLoss", {"log_target": True, "reduction": "batchmean"}, lambda: (scores(4, 5), scores(4, 5))),
    _case("PoissonNLLLoss", {"log_input": False, "full": True, "eps": 0.1}, lambda: grid([0, 0.5, 3], [0, 1, 2, 7])),
    _case(
        "GaussianNLLLoss", {"full": True, "eps": 0.5}, lambda: (scores(4, 5), scores(4, 5), *grid([0, 2], [1, 3])[:1])
    ),
    _case("GaussianNLLLoss", {}, lambda: (scores(4, 5), scores(4, 5), 0.3)),
    _case("SmoothL1Loss", {"beta": 0.3}),
    _case("SmoothL1Loss", {"beta": 0.0}),
    _case("HuberLoss", {"delta": 0.4}),
    _case("MSELoss", {"size_average": False}, lambda: (scores(4, 5), scores(4, 1))),
    _case("L1Loss", {"reduce": False}, lambda: (scores(), torch.tensor(2))),
    _case("MarginRankingLoss", {"margin": 0.5}),
    _case("HingeEmbeddingLoss", {"margin": 0.5}, lambda: (scores(8), torch.tensor([1, -1] * 4))),
    _case("CosineEmbeddingLoss", {"margin": -0.2}, lambda: (scores(7), scores(7), torch.tensor(-1))),
    *[_case("TripletMarginLoss", {"p": p, "swap": True, "margin": 2.0, "eps": 0.01}) for p in (0.5, 1, 1.5, 3, INF)],
    _case(
        "TripletMarginWithDistanceLoss", {"distance_function": lambda a, b: 1 - F.cosine_similarity(a, b)}, slow=False
    ),
    _case("TripletMarginWithDistanceLoss", {"distance_function": nn.PairwiseDistance(1), "swap": True}),
]


@pytest.mark.parametrize(("name", "options", "inputs"), ARGUMENTS)
def test_arguments(name, options, inputs):
    check(name, options, *inputs())


def _rows(*columns):
    return torch.stack(grid(*columns), 1).detach().requires_grad_()


def _classified(values):
    rows = _rows(values, values, [0, 1])
    return rows, torch.arange(len(rows)) % 3


EDGES = {
    **dict.fromkeys(("L1Loss", "MSELoss", "SmoothL1Loss", "HuberLoss"), lambda: grid(SPECIAL, SPECIAL)),
    "PoissonNLLLoss": lambda: grid(SPECIAL, [0, 1, 2.5]),
    "KLDivLoss": lambda: grid(SPECIAL, [-1, *UNIT, NAN]),
    "BCELoss": lambda: grid(UNIT, UNIT),
    "BCEWithLogitsLoss": lambda: grid(SPECIAL, UNIT),
    "MultiLabelSoftMarginLoss": lambda: [each[:, None] for each in grid(SPECIAL, UNIT)],
    "GaussianNLLLoss": lambda: grid(SPECIAL, [0, 1], [0, 1e-7, 1e-6, 1, INF, NAN]),
    "MarginRankingLoss": lambda: grid(SPECIAL, SPECIAL, [-1, 0, 1]),
    "HingeEmbeddingLoss": lambda: grid(SPECIAL, [-1, 0, 1]),
    **dict.fromkeys(("CrossEntropyLoss", "NLLLoss", "MultiMarginLoss"), lambda: _classified(SPECIAL)),
    "CosineEmbeddingLoss": lambda: (_rows(*[[0, 1, NAN]] * 2), torch.eye(9, 2), torch.tensor([1, -1, 0]).repeat(3)),
    **dict.fromkeys(
        ("TripletMarginLoss", "TripletMarginWithDistanceLoss"),
        lambda: [each[:, None] for each in grid([0, INF, NAN], [0, 1e-6, 1], [0, 1e-6, 1, 2])],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", INPUTS)
def test_edges(name):
    check(name, {"reduction": "none"}, *EDGES[name]())


def test_a_batch_that_is_all_ignored_and_classes_that_are_masked():
    logits, target = INPUTS["CrossEntropyLoss"](ROWS, CLASSES)
    check("CrossEntropyLoss", {}, logits, torch.full_like(target, -100))
    check(
        "CrossEntropyLoss", {}, logits.detach().index_fill(1, torch.tensor(0), -INF).requires_grad_(), target.clamp(1)
    )


BAD_DATA = [
    *[("BCELoss", position, value) for position in (0, 1) for value in (-1e-9, 1.0001, NAN)],
    *[
        (name, 1, value)
        for name in ("CrossEntropyLoss", "NLLLoss", "MultiMarginLoss")
        for value in (-1, CLASSES, 2**32)
    ],
    ("GaussianNLLLoss", 2, -1e-9),
]


def check_refused(name, options, *inputs):
    with pytest.raises((RuntimeError, ValueError, IndexError, AssertionError)) as expected:
        getattr(nn, name)(**options)(*inputs)
    with pytest.raises(expected.type) as actual:
        getattr(losses, name)(**options)(*inputs)
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize(("name", "position", "value"), BAD_DATA)
def test_the_kernel_refuses_data_as_pytorch_does(name, position, value):
    inputs = INPUTS[name](ROWS, CLASSES)
    check(name, {}, *inputs)
    inputs[position].detach().view(-1)[-1] = value
    check_refused(name, {}, *inputs)


@pytest.mark.filterwarnings("error:.*runs eagerly")
@pytest.mark.parametrize(
    ("name", "options", "inputs"),
    [
        ("MSELoss", {}, (torch.ones(3), torch.ones(4))),
        ("MSELoss", {}, (torch.ones(3).long(), torch.ones(3).long())),
        ("MSELoss", {"reduction": "most"}, (torch.ones(3), torch.ones(3))),
        ("BCELoss", {}, (torch.ones(3), torch.ones(3).double())),
        ("HuberLoss", {"delta": 0.0}, (torch.ones(3), torch.ones(3))),
        ("SmoothL1Loss", {"beta": -1.0}, (torch.ones(3), torch.ones(3))),
        ("CrossEntropyLoss", {}, (torch.ones(3, 4), torch.ones(3).int())),
        ("CrossEntropyLoss", {"weight": torch.ones(5)}, (torch.ones(3, 4), torch.ones(3).long())),
        ("CrossEntropyLoss", {"label_smoothing": 1.5}, (torch.ones(3, 4), torch.ones(3).long())),
        ("NLLLoss", {"weight": torch.ones(4).double()}, (torch.ones(3, 4), torch.ones(3).long())),
        ("NLLLoss", {"weight": torch.ones(4, requires_grad=True)}, (scores(3, 4), torch.ones(3).long())),
    ],
)
def test_types_shapes_and_arguments_are_refused_as_pytorch_does(name, options, inputs):
    check_refused(name, options, *inputs)


def test_use_autogen_false_is_pytorch():
    inputs, loss = INPUTS["MSELoss"](ROWS, CLASSES), losses.MSELoss(use_autogen=False)
    assert type(loss(*inputs).grad_fn) is type(nn.MSELoss()(*inputs).grad_fn)
    assert loss.source == ""


def test_copies_and_state_are_as_pytorchs():
    inputs, loss = INPUTS["CrossEntropyLoss"](ROWS, CLASSES), losses.CrossEntropyLoss(WEIGHT)
    expected = loss(*inputs)
    assert list(loss.state_dict()) == ["weight"]
    for twin in (copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))):
        assert twin(*inputs) == expected
        assert twin.source == loss.source


def test_cross_entropy_saves_only_its_inputs_and_row_statistics():
    logits, target = INPUTS["CrossEntropyLoss"](ROWS, CLASSES)
    loss = losses.CrossEntropyLoss()(logits, target)
    saved = loss.grad_fn.saved_tensors
    assert [each.numel() for each in saved if each is not logits and each is not target] == [ROWS, ROWS, 1]


@pytest.mark.slow
@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("name", ["BCELoss", "CrossEntropyLoss", "CosineEmbeddingLoss"])
def test_the_tuner_finds_inputs_on_which_it_can_check_a_loss(name):
    tunings = getattr(losses, name)().tune(*INPUTS[name](8, 32), trials=1, seconds=None)
    assert [each.best.status for each in tunings] == ["ok", "ok"]
