"""CUDA text to a library for the CPU, in which every access calls the machine first."""

import ctypes
import re
import shutil
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from polyevo._core.errors import SimulationError, ToolchainError
from polyevo.polyhedral.cpu.emit.support import support_for
from polyevo.runtime.building.binaries import load_built
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.runtime.building.library import open_library
from polyevo.runtime.building.scratch import scratch_folder
from polyevo.runtime.building.toolchain import run_compiler

_INCLUDE = Path(str(files("polyevo.runtime.cuda.simulator"))) / "include"
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fno-exceptions", "-fno-strict-aliasing", f"-I{_INCLUDE}")
_MACHINE_FLAGS = ("-O2", "-ldl")
# Unoptimized, the library makes exactly the accesses that the text does, and is built in the least time.
_KERNEL_FLAGS = (
    *("-O0", "-g1", "-ffp-contract=off", "-fvisibility=hidden", "-fno-threadsafe-statics"),
    "-fsanitize=thread,bounds,alignment,signed-integer-overflow,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
    *("-nodefaultlibs", "-lm", "-lc", "-lgcc"),  # and so no sanitizer's library
)
_TIMEOUT = 600.0
_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)")
_ASSEMBLY = re.compile(r'\basm(?: volatile)?\("([\w.]+)([^"]*)"([^;]*)\);')
# CUDA's functions that the C library lacks, with their numbers of arguments. The CPU back end has them all.
_SPECIAL = {
    **dict.fromkeys(("cospi", "sinpi", "erfcinv", "erfcx", "erfinv", "normcdf", "normcdfinv", "rcbrt"), 1),
    **{"cyl_bessel_i0": 1, "cyl_bessel_i1": 1, "rhypot": 2, "norm3d": 3, "rnorm3d": 3, "norm4d": 4, "rnorm4d": 4},
}


@dataclass(frozen=True)
class Twin:
    """The CPU's build of a CUDA text."""

    source: str
    library: ctypes.CDLL
    binary: bytes

    def kernel(self, name: str) -> int:
        """The address of its `sim::Kernel`."""
        return ctypes.addressof(ctypes.c_char.in_dll(self.library, f"sim_kernel_{name}"))

    def line_at(self, offset: int) -> str:
        """The line of the text that this code came from, with its number; or nothing, where that cannot be told."""
        if not (program := shutil.which("addr2line")):
            return ""
        with scratch_folder() as folder:
            (path := folder / "twin.so").write_bytes(self.binary)
            _, answer = run_compiler([program, "-e", str(path), hex(offset)], "", _TIMEOUT)
        found = re.search(r"kernel\.cu:(\d+)", answer)
        return f"{found[1]}: {self.source.splitlines()[int(found[1]) - 1].strip()}" if found else ""


def build_twin(source: str, disk: DiskCache) -> Twin:
    declarations, definitions = _special_functions(source)
    entries = "".join(
        f'extern "C" __attribute__((visibility("default"))) const sim::Kernel sim_kernel_{name} = {{'
        f"[](const char *p) {{ sim::call({name}, p); }}, sim::parameter_bytes({name}), &sim::machine, "
        "sim_shared + sim::MARGIN_BYTES};\n"
        for name in _KERNEL.findall(source)
    )
    code = _ASSEMBLY.sub(_as_call, source)
    text = f'#include "prelude.h"\n{declarations}#line 1 "kernel.cu"\n{code}\n#line 1 "end"\n{entries}{definitions}'
    return Twin(source, *_library(text, _KERNEL_FLAGS, disk))


@cache
def build_machine(disk: DiskCache) -> ctypes.CDLL:
    return _library('#include "machine.h"\n', _MACHINE_FLAGS, disk)[0]


def _as_call(assembly: re.Match[str]) -> str:
    """An instruction of PTX as a call into include/ptx.h, on as many lines."""
    opcode, operands, bindings = assembly.groups()
    values = re.findall(r'"[=+]?\w"\(([^()]*)\)', bindings)
    arguments = [values[int(n)] if is_bound else n for is_bound, n in re.findall(r"(%?)(\d+)", operands)]
    return f"sim::ptx::{opcode.replace('.', '_')}({', '.join(arguments)});" + "\n" * bindings.count("\n")


def _special_functions(source: str) -> tuple[str, str]:
    declarations = bodies = ""
    for name, arity in _SPECIAL.items():
        if re.search(rf"\b{name}f?\(", source):
            arguments = ", ".join("abcd"[:arity])
            for real, suffix in ("double", ""), ("float", "f"), ("float", ""):
                head = f"{real} {name}{suffix}({', '.join(f'{real} {each}' for each in 'abcd'[:arity])})"
                declarations += f"{head};\n"
                bodies += f"{head} {{ return cpu::{name}_f64({arguments}); }}\n"
    return declarations, bodies and f"namespace cpu {{\n{support_for(bodies)}\n}}\n{bodies}"


def _library(text: str, flags: tuple[str, ...], disk: DiskCache) -> tuple[ctypes.CDLL, bytes]:
    if not (compiler := shutil.which("g++")):
        raise ToolchainError(
            "The target 'cuda-sim' needs GCC's C++ compiler, and g++ is not on the PATH (Debian and Ubuntu: "
            "`apt install g++`; Fedora: `dnf install gcc-c++`)."
        )

    def build(path: Path) -> None:
        command = [compiler, *_FLAGS, "-x", "c++", "-", "-o", str(path), *flags]
        status, output = run_compiler(command, text, _TIMEOUT, folder=path.parent)
        if status:
            complaints = [line for line in output.splitlines() if "error" in line or "undefined" in line]
            raise SimulationError(
                "The simulator cannot build this CUDA text:\n" + "\n".join(complaints[:5] or [output])
            )

    key = cache_key("simulated", text, flags, _headers(), compiler, Path(compiler).stat().st_mtime_ns)
    return load_built(key, build, open_library, disk)


@cache
def _headers() -> str:
    return cache_key([path.read_text() for path in sorted(_INCLUDE.glob("*.h"))])
