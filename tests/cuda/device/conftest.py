"""These tests need a GPU. `make gpu-check` runs them on a real one, and test_stand_in.py on the stand-in driver."""

import contextlib

import pytest

from polyevo.runtime.cuda.gpu import open_gpu, usable_gpus
from tests.cuda.device.libraries import library_named


@pytest.fixture(autouse=True, scope="module")
def _gpu():
    if not usable_gpus():
        pytest.skip("there is no GPU")


@pytest.fixture(params=["Torch", "CuPy", "PyCuda"])
def library(request):
    # pycuda cannot even slice an array without a context. The others have none made current for them.
    with open_gpu(0).current() if request.param == "PyCuda" else contextlib.nullcontext():
        yield library_named(request.param)


@pytest.fixture(params=["Torch", "CuPy"])
def streaming(request):
    """A library that has a current stream."""
    return library_named(request.param)
