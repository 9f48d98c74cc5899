"""A model's cache that was built ahead of time serves a host that has no compiler, and cannot write to it."""

import shutil

import pytest

from tests.api.programs import run_script

SCRIPT = """
    import warnings
    import torch
    from tests.torch.models import blocks, compiled, kernel_calls

    warnings.filterwarnings("error", "(?s).*polyevo")
    model = torch.nn.Sequential(torch.nn.Embedding(9, 128), blocks(1, 128)).eval()
    run = compiled(model, dynamic=True)
    with torch.no_grad(), kernel_calls() as calls:
        for sizes in {}:
            tokens = torch.randint(9, sizes)
            torch.testing.assert_close(run(tokens), model(tokens), rtol=1e-4, atol=1e-4)
    print(sorted(calls.items()), "islpy" in sys.modules, sep="\\n")
"""


@pytest.mark.slow
def test_a_rehearsed_model_runs_at_other_sizes(home, tmp_path):
    kernels, has_compiled = run_script(SCRIPT.format([(2, 8), (8, 512)])).splitlines()
    assert "native_layer_norm" in kernels
    assert has_compiled == "True"
    image = shutil.move(home, tmp_path / "image")
    paths = sorted([image, *image.rglob("*")])
    for path in paths:
        path.chmod(0o500)
    try:
        host = {"POLYEVO_HOME": str(image), "PATH": "", "CC": ""}
        assert run_script(SCRIPT.format([(7, 300), (3, 2)]), **host).splitlines() == [kernels, "False"]
        assert paths == sorted([image, *image.rglob("*")])
    finally:
        for path in paths:
            path.chmod(0o700)
