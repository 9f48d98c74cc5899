"""What we take from PyTorch's private modules. A new release of PyTorch fails here first."""

import pytest
import torch

from polyevo.runtime import torch_private
from tests.api.programs import run_script


@pytest.mark.parametrize("name", torch_private.HOMES)
def test_each_is_where_we_look_for_it(name):
    if name == "current_raw_stream" and not torch.backends.cuda.is_built():
        pytest.skip("this PyTorch is not built for CUDA")
    assert getattr(torch_private, name) is not None


def test_a_plain_call_loads_no_dynamo(home):
    script = """
        import torch
        a = torch.ones(4, 4)
        matmul(a, a), matmul(a, a)
        print("torch._dynamo" in sys.modules)
    """
    assert run_script(script) == "False"
