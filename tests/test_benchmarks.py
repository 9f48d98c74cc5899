"""A benchmark must fail where polyevo has left the work to eager PyTorch."""

import sys

import pytest
import torch

from benchmarks import losses as benchmark
from benchmarks.fallbacks import refusing_fallbacks, require_kernels
from polyevo.torch import autogen, losses
from polyevo.torch._backend import kernels

X = torch.arange(4.0)


def test_a_traced_function_that_runs_eagerly_is_an_error():
    with refusing_fallbacks(), pytest.raises(UserWarning, match="runs eagerly"):
        autogen(lambda x: x[x > 1].sort().values)(X)


def test_a_region_that_the_backend_gives_up_is_an_error(monkeypatch):
    monkeypatch.setattr(kernels, "lower", lambda *_: 1 / 0)
    with refusing_fallbacks(), pytest.raises(UserWarning, match="to PyTorch"):
        torch.compile(lambda x: (x * 1.25).sin() - 3, backend="polyevo")(X)


def test_a_backend_that_silently_makes_no_kernel_is_an_error():
    def compiled(policy):
        return torch.compile(lambda x: (x * 2).cos(), backend="polyevo", options={"autogen_policy": policy})

    torch.testing.assert_close(require_kernels("it", compiled("mild"), X), (X * 2).cos())
    with pytest.raises(RuntimeError, match="it ran no generated kernel"):
        require_kernels("it", compiled("disabled"), X)


def test_the_losses_are_not_timed_if_they_are_pytorchs_own(monkeypatch, tmp_path):
    monkeypatch.setattr(losses, "MSELoss", torch.nn.MSELoss)
    monkeypatch.setattr(benchmark.os, "environ", dict(benchmark.os.environ))
    monkeypatch.setattr(sys, "argv", ["losses", str(tmp_path), "MSELoss", "--rows", "2", "--step", "time"])
    with pytest.raises(RuntimeError, match="MSELoss ran no generated kernel"):
        benchmark.main()
