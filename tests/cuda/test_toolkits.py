"""Which NVRTC is chosen, and what a host can do without one."""

import subprocess

import pytest

from polyevo._core.errors import ToolchainError
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.cuda import nvrtc, toolkits

TEXT = 'extern "C" __global__ void nothing() {}'


@pytest.fixture
def host(monkeypatch):
    """Gives the process these installations, and a driver for this version."""

    def arrange(roots, driver):
        monkeypatch.setattr(toolkits, "_roots", lambda: iter(roots))
        monkeypatch.setattr(toolkits, "driver_version", lambda: driver)
        toolkits.chosen_toolkit.cache_clear()

    yield arrange
    toolkits.chosen_toolkit.cache_clear()


def installed(root, folder, major):
    """An NVRTC that only knows its version."""
    (root / folder).mkdir(parents=True)
    text = f"int nvrtcVersion(int *major, int *minor) {{ *major = {major}; *minor = 4; return 0; }}"
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", root / folder / f"libnvrtc.so.{major}"]
    subprocess.run(command, input=text, text=True, check=True)
    return root


def test_the_first_that_the_driver_can_load_is_chosen(host, tmp_path):
    roots = [installed(tmp_path / "new", "lib", 13), installed(tmp_path / "old", "cuda_nvrtc/lib", 12)]
    for driver, chosen in (None, "NVRTC 13.4"), ((13, 0), "NVRTC 13.4"), ((12, 2), "NVRTC 12.4"):
        host(roots, driver)
        nvrtc.require_driver()
        assert nvrtc.nvrtc_version() == chosen
    host(roots[:1], (12, 8))
    with pytest.raises(ToolchainError, match=r"driver is for CUDA 12, .* NVRTC 13.4 .* Update it .*\[cuda12\]"):
        nvrtc.require_driver()


def test_one_that_is_damaged_is_passed_over(host, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libnvrtc.so.13").write_text("not a library")
    host([tmp_path, installed(tmp_path / "other", "lib64", 12)], None)
    assert nvrtc.nvrtc_version() == "NVRTC 12.4"


def test_a_cached_cubin_needs_no_compiler(host, tmp_path):
    disk = DiskCache(tmp_path)
    cubin, major = nvrtc.load_cubin(TEXT, "sm_90", disk), toolkits.chosen_toolkit().major
    host([], (major, 0))
    nvrtc.require_driver()
    assert nvrtc.load_cubin(TEXT, "sm_90", disk) == cubin
    with pytest.raises(ToolchainError, match="pip install"):
        nvrtc.load_cubin(TEXT, "sm_80", disk)
    host([], (major - 1, 0))
    with pytest.raises(ToolchainError, match="pip install"):
        nvrtc.load_cubin(TEXT, "sm_90", disk)
