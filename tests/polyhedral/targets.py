"""Builds generated text with other compilers and for other processors than this one's, and runs it."""

import platform
import shutil
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from polyevo._core.records import Device
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.device import host_device, is_arm
from tests.fuzz.compare import DRIVER

# Without OpenMP, which is a package apart for Clang and for cross compilers.
FLAGS = [flag for flag in find_toolchain().flags if flag.startswith(("-std", "-O", "-f")) and flag != "-fopenmp"]
WARNINGS = ["-Wall", "-Werror", "-Wno-psabi", "-Wno-unknown-pragmas"]
NATIVE = "-mcpu=native" if is_arm() else "-march=native"
HOST = host_device().isa


@dataclass(frozen=True)
class Target:
    isa: str  # that the text is generated for
    compiler: tuple[str, ...]
    emulator: tuple[str, ...] = ()

    def require(self):
        for program in (self.compiler[0], *self.emulator):
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")
        if subprocess.run([*self.compiler, "-E", "-x", "c", "-"], input=b"", capture_output=True).returncode:
            pytest.skip(f"`{' '.join(self.compiler)}` does not build for that processor on {platform.machine()}")
        return self

    def source(self, sized, genes):
        """`genes` is a seed for random options, or else what every statement is given, as in {"vectors": 1}."""
        device = Device("cpu", "test", self.isa, 1)
        space = Space(sized, device)
        if isinstance(genes, int):
            return generate(sized, device, space.sample(genes)).source
        values = {name: genes[kind] for name in space.genes if (kind := name.partition(".")[2]) in genes}
        return generate(sized, device, space.resolve(values)).source

    def compile(self, source, *arguments):
        command = [*self.compiler, *FLAGS, *WARNINGS, "-x", "c", "-", *arguments]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:3000]
        return done.stdout

    def execute(self, source, buffers=()):
        """The entry's status, and the bytes of all the buffers as it left them."""
        request = struct.pack("qq", 1, len(buffers)) + b"".join(struct.pack("q", len(b)) + b for b in buffers)
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder) / "kernel"
            self.compile(source, DRIVER, "-o", program, "-lm")
            answer = subprocess.run([*self.emulator, program], input=request, capture_output=True, check=True).stdout
        return struct.unpack_from("q", answer)[0], memoryview(answer)[24:]

    def run(self, text, *inputs, genes):
        """The outputs of the program `f`."""
        sized = sized_for(text, inputs)
        outputs = [np.full(sized.tensors[name].shape, 77, sized.tensors[name].dtype.numpy) for name in sized.outputs]
        status, rest = self.execute(self.source(sized, genes), [array.tobytes() for array in (*inputs, *outputs)])
        assert status == 0
        ends = np.cumsum([array.nbytes for array in (*inputs, *outputs)])[len(inputs) :]
        return [
            np.frombuffer(rest[end - like.nbytes : end], like.dtype).reshape(like.shape)
            for like, end in zip(outputs, ends, strict=True)
        ]


def sized_for(text, inputs):
    return specialize(load_programs(text)["f"], [array.shape for array in inputs])


TARGETS = {
    "native": Target(HOST, (*find_toolchain().command, NATIVE)),
    "baseline": Target("generic", ("gcc", "-march=x86-64")),  # no FMA, and none of the headers' instructions
    "neon": Target("neon", ("aarch64-linux-gnu-gcc", "-static"), ("qemu-aarch64",)),
    "clang": Target(HOST, ("clang", NATIVE)),
    "gcc-11": Target(HOST, ("gcc-11", NATIVE)),  # no __builtin_shufflevector
    "other-width": Target("avx2" if HOST == "avx512" else "avx512", ("gcc", NATIVE)),
}


def on_targets(*quick, slow=()):
    marked = [pytest.param(name, marks=pytest.mark.slow) for name in slow]
    return pytest.mark.parametrize("target", [*quick, *marked], indirect=True)


@pytest.fixture
def target(request):
    return TARGETS[request.param].require()
