"""The vocabulary-parallel cross entropy against PyTorch's on the whole vocabulary."""

import sys

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

import polyevo
from polyevo.torch import _vocab_parallel
from polyevo.torch import fused_vocab_parallel_cross_entropy as cross_entropy
from tests.api.programs import run

SEQUENCE, BATCH, CLASSES = 5, 3, 148
TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float64: 1e-12}


def sample(dtype=torch.float32, ignored=-100):
    generator = torch.Generator().manual_seed(0)
    logits = (4 * torch.randn(SEQUENCE, BATCH, CLASSES, generator=generator) + 20).to(dtype)
    target = torch.randint(CLASSES, (SEQUENCE, BATCH), generator=generator)
    target[0] = torch.tensor([0, CLASSES // 2, CLASSES - 1])  # at the ends of shards
    target[1, 1] = ignored
    return logits, target


def assert_right(logits, target, columns=slice(None), group=None, function=cross_entropy, **options):
    weights = torch.linspace(-1, 2, target.numel()).view(target.shape)
    whole = logits.double().detach().requires_grad_()
    expected = F.cross_entropy(whole.view(-1, CLASSES), target.flatten().long(), reduction="none", **options)
    expected.view(target.shape).backward(weights.double())

    shard = logits[..., columns].clone().requires_grad_()
    loss = function(shard, target, group, **options)
    loss.backward(weights.to(loss.dtype))
    assert loss.dtype == torch.promote_types(logits.dtype, torch.float32)
    assert torch.equal(shard, logits[..., columns])
    torch.testing.assert_close(loss.double(), expected.view(target.shape), atol=1e-5, rtol=1e-6)
    tolerance = TOLERANCES[logits.dtype]
    torch.testing.assert_close(shard.grad.double(), whole.grad[..., columns], atol=tolerance / 10, rtol=tolerance)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_without_a_group(dtype):
    for smoothing in (0.0, 0.1, 1.0):
        assert_right(*sample(dtype), label_smoothing=smoothing)
    assert_right(*sample(dtype, ignored=7), ignore_index=7)


def test_masked_and_huge_logits():
    logits, target = sample()
    assert_right(logits * 1e4, target)
    logits[..., 100:] = -torch.inf
    assert_right(logits, target % 100)


def test_nan_spreads_to_its_token_only_and_not_from_an_ignored_one():
    logits, target = sample()
    logits[1, 1, 3] = logits[2, 2, 3] = torch.nan
    loss = cross_entropy(logits.requires_grad_(), target, None)
    loss.sum().backward()
    assert loss.isnan().nonzero().tolist() == logits.grad.isnan().any(-1).nonzero().tolist() == [[2, 2]]
    assert logits.grad[2, 2].isnan().all()
    assert loss[1, 1] == 0 and not logits.grad[1, 1].any()


def test_any_layout_leading_shape_and_type_of_target():
    logits, target = sample()
    assert_right(logits.flatten(0, 1), target.flatten().int())
    transposed = logits.transpose(0, 1).contiguous().transpose(0, 1)
    assert torch.equal(cross_entropy(transposed, target, None), cross_entropy(logits, target, None))
    assert cross_entropy(logits[:0], target[:0], None).shape == (0, BATCH)


def test_it_saves_only_its_input_and_row_statistics():
    logits, target = sample()
    loss = cross_entropy(logits.requires_grad_(), target, None)
    saved = [tensor for tensor in loss.grad_fn.saved_tensors if tensor.data_ptr() != logits.data_ptr()]
    assert sum(tensor.numel() for tensor in saved) <= 7 * target.numel()
    first, second = (torch.autograd.grad(loss.sum(), logits, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(torch.autograd.grad(loss.mul_(2).sum(), logits)[0], 2 * first)


def test_a_second_derivative_is_refused():
    logits, target = sample()
    loss = cross_entropy(logits.requires_grad_(), target, None)
    with pytest.raises(polyevo.Error, match="no second derivative"):
        torch.autograd.grad(loss.sum(), logits, create_graph=True)


@pytest.mark.parametrize("bad", [-1, CLASSES, 2**40])
def test_a_target_outside_the_vocabulary_is_refused(bad):
    logits, target = sample()
    target[3, 0] = bad
    with pytest.raises(polyevo.BoundsError, match=f"the target {bad} is not one of the {CLASSES} classes"):
        cross_entropy(logits, target, None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: cross_entropy(x.long(), y, None), "vocab_parallel_logits must be a float32"),
        (lambda x, y: cross_entropy(x, y.T, None), r"target must be an integer tensor of the shape \(5, 3\)"),
        (lambda x, y: cross_entropy(x, y.float(), None), "it is a torch.float32 tensor"),
        (lambda x, y: cross_entropy(x, y.to("meta"), None), "target must be on cpu"),
        (lambda x, y: cross_entropy(x, y, None, 1.5), "label_smoothing must be a number from 0 to 1"),
        (lambda x, y: cross_entropy(x, y, None, ignore_index=None), "ignore_index must be an integer"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(polyevo.ArgumentError, match=message):
        call(*sample())


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_inside_torch_compile():
    assert_right(*sample(), function=torch.compile(cross_entropy, backend="aot_eager", fullgraph=True))


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)], ids=str)
def test_on_the_simulated_gpu(dtype, monkeypatch):
    def simulated(kernel):
        return lambda *arguments: kernel.compile(*arguments, target="cuda-sim")(*arguments)

    kernels = {name: simulated(kernel) for name, kernel in _vocab_parallel.KERNELS[dtype].items()}
    monkeypatch.setitem(_vocab_parallel.KERNELS, dtype, kernels)
    assert_right(*sample(dtype), label_smoothing=0.1)


def as_one_of_several(rank, ranks, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    group, width = dist.group.WORLD, CLASSES // ranks
    columns = slice(rank * width, (rank + 1) * width)
    calls, all_reduce = [], dist.all_reduce
    dist.all_reduce = lambda tensor, op, group: calls.append(op) or all_reduce(tensor, op, group)
    assert_right(*sample(), columns, group)
    assert calls == [dist.ReduceOp.MAX, dist.ReduceOp.SUM]
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert_right(*sample(dtype, ignored=3), columns, group, label_smoothing=0.2, ignore_index=3)

    logits, target = sample()
    with pytest.raises(polyevo.BoundsError, match=f"not one of the {CLASSES} classes"):
        cross_entropy(logits[..., columns], target + CLASSES, group)
    uneven = slice(columns.start - (rank == 1), columns.stop - (rank == 0))
    assert_right(logits, target, uneven, group, label_smoothing=0.2)
    logits[..., -width:] = -torch.inf  # the last rank holds only padding
    assert_right(logits, target % width, columns, group)

    if ranks == 4:  # tensor-parallel pairs, whose ranks differ from the global ones
        pairs = [dist.new_group(members) for members in ([0, 2], [1, 3])]
        half = slice(rank // 2 * CLASSES // 2, (rank // 2 + 1) * CLASSES // 2)
        assert_right(*sample(), half, pairs[rank % 2])
        with pytest.raises(polyevo.ArgumentError, match="not a member"):
            cross_entropy(logits[..., half], target, pairs[1 - rank % 2])
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.slow
@pytest.mark.skipif(not (dist.is_available() and dist.is_gloo_available()), reason="PyTorch was built without gloo")
@pytest.mark.parametrize("ranks", [2, 4])
def test_among_gloo_processes(ranks, tmp_path, pytestconfig):
    # A process of its own forks the ranks, so that PyTorch is imported once, and before any thread exists.
    command = [sys.executable, "-m", "tests.torch.test_vocab_parallel", str(ranks), tmp_path / "store"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    done = run(command, cwd=pytestconfig.rootpath, GLOO_SOCKET_IFNAME=loopback, OMP_NUM_THREADS="1")
    assert done.stdout.strip() == f"{ranks} ranks agree"


if __name__ == "__main__":
    count = int(sys.argv[1])
    torch.multiprocessing.start_processes(as_one_of_several, (count, sys.argv[2]), count, start_method="fork")
    print(f"{count} ranks agree")
