import dataclasses
import gc
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from polyevo._core.errors import InternalError, ToolchainError
from polyevo.runtime.building import binaries
from polyevo.runtime.building.binaries import load_binary
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.building.library import Fault
from polyevo.runtime.building.scratch import OutOfSpace
from polyevo.runtime.building.toolchain import CompileTimeout, Toolchain, find_toolchain
from polyevo.runtime.device import host_device
from tests.runtime.limits import files_limited_to


def kernel_text(body):
    entry = "int polyevo_kernel(void *const *arguments, int threads, int64_t *fault)"
    return f"#include <stdint.h>\n#include <unistd.h>\n{entry} {{ {body} }}\n"


ECHO = kernel_text("fault[0] = threads; fault[1] = (int64_t)arguments[1]; return 1;")


@pytest.fixture
def use_compiler(tmp_path, monkeypatch):
    """Makes CC a shell script, in which $real is the true compiler."""
    real = find_toolchain().command[0]

    def use(script):
        (path := tmp_path / "compiler").write_text(f"#!/bin/sh\nreal={real}\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("CC", str(path))
        return find_toolchain()

    return use


@pytest.fixture
def load(tmp_path):
    return lambda source: load_binary(source, find_toolchain(), host_device(), DiskCache(tmp_path / "cache"))


def test_a_library_gets_its_arguments_and_reports_faults(load):
    assert load(ECHO).run([0, 2**40], 3) == Fault(3, 2**40)
    with pytest.raises(MemoryError, match="temporaries"):
        load(kernel_text("return 2;")).run([], 1)


def test_a_call_releases_the_gil(load):
    waits_for_python = kernel_text("""
        volatile int32_t *flags = arguments[0];
        flags[0] = 1;
        for (int turn = 0; turn < 20000 && !flags[1]; turn++) usleep(1000);
        return !flags[1];""")
    library, flags = load(waits_for_python), np.zeros(2, np.int32)

    def answer():
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1

    threading.Thread(target=answer, daemon=True).start()
    assert library.run([flags.ctypes.data], 1) is None


def test_the_key_covers_text_compiler_flags_and_device(tmp_path, monkeypatch, use_compiler):
    log, cache, device = tmp_path / "log", DiskCache(tmp_path / "cache"), host_device()
    script = f'echo run >> {log}; exec $real "$@"'
    toolchain = use_compiler(script)

    def builds(source=ECHO, toolchain=toolchain, device=device):
        log.write_text("")
        monkeypatch.setattr(binaries, "_loaded", {})  # as in a new process
        load_binary(source, toolchain, device, cache)
        return bool(log.read_text())

    assert builds()
    assert not builds()
    assert builds(source=ECHO + "\n")
    assert builds(device=dataclasses.replace(device, model="another"))
    assert builds(toolchain=dataclasses.replace(toolchain, command=(*toolchain.command, "-g")))
    assert builds(toolchain=use_compiler(f"{script} # upgraded in place"))
    with monkeypatch.context() as patch:
        patch.setattr(Toolchain, "flags", (*toolchain.flags, "-O1"))
        assert builds()
    with monkeypatch.context() as patch:
        patch.setattr(binaries, "host_features", lambda: {"fewer"})
        assert builds()
    assert not builds()


def test_truncating_the_cache_does_not_harm_a_loaded_kernel(tmp_path, load):
    library = load(ECHO + "// truncated")
    [entry] = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    entry.write_bytes(b"")
    assert library.run([0, 5], 1) == Fault(1, 5)


def test_a_missing_compiler_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler -O1")
    with pytest.raises(ToolchainError, match=r"CC names `no-such-compiler`.*apt install build-essential"):
        find_toolchain()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolchainError, match=r"none of cc, gcc and clang.*apt install build-essential"):
        find_toolchain()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('case "$*" in *-fopenmp*) echo "cannot find -lomp"; exit 1;; esac; exec $real "$@"', "lacks OpenMP.*libomp"),
        ("echo 'fatal error: stdlib.h: No such file'; exit 1", "does not work.*stdlib.h.*build-essential"),
        ("exit 0", "does not work.*no library"),
    ],
)
def test_a_compiler_that_cannot_build_says_why(tmp_path, use_compiler, script, message):
    with pytest.raises(ToolchainError, match=message):
        use_compiler(script).compile(ECHO, tmp_path / "out.so")
    assert not (tmp_path / "out.so").exists()


def test_refused_text_is_our_fault_and_takes_one_line(tmp_path):
    with pytest.raises(InternalError, match="fault in polyevo") as caught:
        find_toolchain().compile("int f( { nonsense", tmp_path / "out.so")
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "out.so").exists()


def test_a_hung_compiler_is_stopped(tmp_path, use_compiler):
    with pytest.raises(CompileTimeout):
        use_compiler(f"{shutil.which('sleep')} 1000").compile(ECHO, tmp_path / "out.so", timeout=0.2)


@pytest.mark.parametrize("limit", [10, 500, 8000], ids=["the text", "the object file", "the library"])
def test_a_folder_without_room_is_the_machines_fault(tmp_path, limit):
    with pytest.raises(OutOfSpace, match=f"no room to build a kernel in {tmp_path}.*TMPDIR"), files_limited_to(limit):
        find_toolchain().compile(ECHO, tmp_path / "out.so")


@pytest.mark.parametrize("words", ["No space left on device", "Disk quota exceeded"])
def test_a_folder_that_has_room_for_the_probes_alone_is_full_too(tmp_path, use_compiler, words):
    script = f'[ -e {tmp_path}/once ] && exec $real "$@"; touch {tmp_path}/once; echo "ld: error: {words}"; exit 1'
    with pytest.raises(OutOfSpace, match=words):
        use_compiler(script).compile(ECHO, tmp_path / "out.so")


def test_a_linker_that_dies_of_a_full_disk_need_not_say_so(tmp_path, use_compiler, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, free=4096))
    with pytest.raises(OutOfSpace, match="4,096 bytes are free"):
        use_compiler("echo 'ld terminated with signal 7'; exit 1").compile(ECHO, tmp_path / "out.so")


def test_the_cache_stands_in_for_a_full_temporary_folder(tmp_path, use_compiler, load):
    (tmp_path / "cache").mkdir()
    use_compiler(f'case $TMPDIR in {tmp_path}/cache/*) exec $real "$@";; esac; echo No space left on device; exit 1')
    assert load(ECHO).run([0, 7], 1) == Fault(1, 7)


def test_a_library_that_cannot_be_copied_for_loading_says_so(load):
    load(ECHO + "// cached")
    with pytest.raises(OutOfSpace, match=f"no room .* in {tempfile.gettempdir()} "), files_limited_to(1000):
        load(ECHO + "// cached")


def test_a_failed_load_gives_the_loaders_own_cause(load):
    with pytest.raises(ToolchainError, match=r"cannot be loaded: undefined symbol: missing$"):
        load("int missing(void);\n" + kernel_text("return missing();"))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_library_is_unloaded_after_its_last_call_and_openmp_is_not(load):
    def mapped():
        return sum("polyevo-scratch-" in line for line in Path("/proc/self/maps").read_text().splitlines())

    def parallel(number):
        return kernel_text(f"\n#pragma omp parallel num_threads(2)\nusleep({number});\nreturn 0;")

    load(parallel(1)).run([], 2)
    gc.collect()
    before = mapped()
    entry = load(parallel(200_000)).entry
    assert mapped() > before
    (call := threading.Thread(target=entry, args=(b"", 2, None))).start()
    del entry
    call.join()
    assert mapped() == before
    assert load(parallel(2)).run([], 2) is None
