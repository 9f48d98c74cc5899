"""The processor that this process runs on."""

import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

from polyevo._core.records import Device
from polyevo._core.settings import settings

_AVX2 = {"avx2", "fma"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_X86_INSTRUCTIONS = (
    *("sse", "ssse", "pni", "avx", "amx", "apx", "fma", "f16c", "xop", "gfni", "aes", "vaes", "pclmul", "vpclmul"),
    *("bmi", "abm", "tbm", "adx", "popcnt", "movbe", "cx16", "lahf", "cmpccxadd", "3dnow"),
)


def host_device() -> Device:
    """This machine's CPU, with the number of threads that the settings give a kernel."""
    return Device("cpu", _model(), _isa(), settings().threads)


def host_features() -> frozenset[str]:
    """Every extension that a binary built here may use. Virtual machines of one model can differ in these."""
    fields = _processor_fields()
    return frozenset((fields.get("flags") or fields.get("Features") or "").split())


def host_instructions() -> frozenset[str]:
    """Those of the features that a compiler may emit by itself. Most of x86's concern only the operating system."""
    return frozenset(each for each in host_features() if is_arm() or each.startswith(_X86_INSTRUCTIONS))


def is_arm() -> bool:
    return platform.machine().lower() in ("aarch64", "arm64")


def _isa() -> str:
    if is_arm():
        return "neon"
    features = host_features()
    return "avx512" if features >= _AVX512 else "avx2" if features >= _AVX2 else "generic"


def _model() -> str:
    fields = _processor_fields()
    name = " ".join((fields.get("model name") or platform.machine()).split())
    # Hypervisors give several generations one name, and Arm has none, so the numbers go in too.
    numbers = [fields[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields]
    return f"{name} ({'/'.join(numbers)})" if numbers else name


@cache
def _processor_fields() -> dict[str, str]:
    """The first processor's entry in /proc/cpuinfo, or its equivalent on macOS."""
    fields: dict[str, str] = {}
    try:
        if sys.platform == "darwin":
            return {
                "model name": _sysctl("machdep.cpu.brand_string"),
                "flags": _sysctl("machdep.cpu.features", "machdep.cpu.leaf7_features").lower(),
            }
        with Path("/proc/cpuinfo").open() as lines:
            for line in lines:
                key, colon, value = line.partition(":")
                if not colon and fields:
                    break
                fields[key.strip()] = value.strip()
    except OSError:
        pass  # an unknown processor gets generic vectors
    return fields


def _sysctl(*names: str) -> str:
    return subprocess.run(["/usr/sbin/sysctl", "-in", *names], capture_output=True, text=True, check=False).stdout
