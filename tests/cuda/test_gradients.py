"""The suite's backward kernels as CUDA, against PyTorch's own gradients."""

import pytest
import torch

from benchmarks.gpu.workloads import GPU_SUITE, small_inputs
from polyevo.runtime.cuda.gpu import usable_gpus

PLACES = {"simulated": ("cpu", "cuda-sim")}
if usable_gpus():
    PLACES["on_gpu"] = "cuda" if torch.cuda.is_available() else "cpu", "cuda"


@pytest.mark.slow
@pytest.mark.parametrize(("device", "target"), PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("workload", GPU_SUITE, ids=lambda workload: workload.name)
def test_gradients(workload, device, target):
    def gradients(function, inputs):
        leaves = [each.clone().requires_grad_(each.is_floating_point() and not is_sign(each)) for each in inputs]
        results = function(*leaves)
        result = results[0] if isinstance(results, tuple) else results
        weights = torch.linspace(-1, 1, result.numel(), device=result.device).view(result.shape) + 2
        (weights * result).sum().backward()
        return [
            leaf.grad.cpu().double() if leaf.grad is not None else torch.zeros(leaf.shape).double() for leaf in leaves
        ]

    def is_sign(tensor):
        return bool((tensor.abs() == 1).all())

    inputs = small_inputs(workload)
    placed = [each.to(device) for each in inputs]
    ours = gradients(workload.kernel().compile(*placed, target=target), placed)
    theirs = gradients(workload.peer, [each.double() if each.is_floating_point() else each for each in inputs])
    for got, wanted in zip(ours, theirs, strict=True):
        assert (got - wanted).norm() <= (1e-4 if inputs[0].dtype == torch.float32 else 5e-3) * wanted.norm()
