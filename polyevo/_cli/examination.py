"""What `polyevo doctor` looks at. Each part is tried as a call would use it, and leaves nothing behind."""

import ctypes
import importlib
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polyevo
from polyevo._cli import output
from polyevo._core.errors import ArgumentError, Error, GpuError
from polyevo._core.records import Workload
from polyevo._core.settings import Settings, settings
from polyevo.runtime.building.binaries import load_binary
from polyevo.runtime.building.cache import CACHE_BYTES, DiskCache
from polyevo.runtime.building.scratch import scratch_folder
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.device import host_device
from polyevo.service.results import Damaged

_PATIENCE = 3.0  # seconds
_C_PROBE = """\
int polyevo_kernel(void *const *arguments, int threads, long long *fault) {
#pragma omp parallel num_threads(threads)
  __atomic_fetch_add((int *)arguments[0], 1, __ATOMIC_RELAXED);
  return 0;
}
"""
_CUDA_PROBE = 'extern "C" __global__ void probe(float *to) { *to = expf(*to); }\n'
_CUDA_PROBE_ISA = "sm_80"
_HOME_CURE = "Set POLYEVO_HOME to a folder that is writable and has room."
_DAMAGE_CURE = (
    "Restore a backup. Or save what is whole with `polyevo db export --history saved.json`, move the database aside "
    "(with its -wal and -shm files), and run `polyevo db import saved.json`."
)


@dataclass(frozen=True)
class Diagnosis:
    name: str
    status: Literal["ok", "absent", "fault"]  # only what is optional can be absent
    detail: str
    cure: str | None = None


def examine() -> Iterator[Diagnosis]:
    yield _libraries()
    try:
        config = settings()
    except ArgumentError as error:
        yield Diagnosis(
            "settings", "fault", f"{error}.", "Correct or unset it. The other checks depend on the settings."
        )
        return
    device = host_device()
    yield Diagnosis("CPU", "ok", f"{device.model}, {device.isa}, {device.threads} threads ({device.id})")
    yield _tried("C compiler", _c_compiler, "Install GCC, or set CC to a compiler that has OpenMP.")
    yield from _cuda()
    yield _tried("cache", lambda: _cache(config.cache_dir), _HOME_CURE)
    yield _tried("database", lambda: _database(config), _database_cure(config.database_url))
    if config.server:
        yield _tried("server", lambda: _server(config), "Check POLYEVO_SERVER, POLYEVO_TOKEN and POLYEVO_READ_TOKEN.")
    else:
        yield Diagnosis("server", "absent", "POLYEVO_SERVER is not set, so tuning and lookups use the database here")
    if url := config.broker_url:
        yield _tried("broker", lambda: _broker(url), "Start Redis, or correct POLYEVO_BROKER_URL.")


class _Fault(Exception):
    """Raised by a probe that knows a better cure than its usual one."""

    def __init__(self, detail: str, cure: str) -> None:
        super().__init__(detail)
        self.cure = cure


def _tried(name: str, probe: Callable[[], str], cure: str) -> Diagnosis:
    try:
        return Diagnosis(name, "ok", probe())
    except _Fault as fault:
        return Diagnosis(name, "fault", str(fault), fault.cure)
    except (Error, OSError) as error:
        return Diagnosis(name, "fault", str(error), cure)


def _libraries() -> Diagnosis:
    for module in ("polyhedral.pipeline", "tuner.search.loop", "tuner.search.cost_model"):
        try:
            importlib.import_module(f"polyevo.{module}")
        except (ImportError, OSError) as error:
            cure = "Reinstall it: `pip install --force-reinstall polyevo`."
            return Diagnosis("polyevo", "fault", f"A library cannot be loaded: {error}", cure)
    return Diagnosis("polyevo", "ok", f"{polyevo.__version__}, on Python {platform.python_version()}")


def _c_compiler() -> str:
    toolchain, device, count = find_toolchain(), host_device(), ctypes.c_int(0)
    with scratch_folder() as folder:
        library = load_binary(_C_PROBE, toolchain, device, DiskCache(folder))
    library.run([ctypes.addressof(count)], device.threads)
    if count.value != device.threads:
        raise _Fault(
            f"OpenMP ran {count.value} of {device.threads} threads.",
            "Unset OMP_THREAD_LIMIT and OMP_DYNAMIC, or lower POLYEVO_THREADS.",
        )
    return f"{toolchain.version}, with OpenMP"


def _cuda() -> Iterator[Diagnosis]:
    from polyevo.runtime.cuda.gpu import all_gpus
    from polyevo.runtime.cuda.nvrtc import compile_cubin, require_driver
    from polyevo.runtime.cuda.toolkits import chosen_toolkit, driver_version

    try:
        gpus = list(all_gpus())
    except GpuError as error:
        gpus = []
        yield Diagnosis("GPU", "fault", str(error), "Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES.")
    except Error as error:
        gpus = []
        yield Diagnosis("GPU", "absent", str(error), "Only the target 'cuda' needs one, with NVIDIA's driver.")
    for gpu in gpus:
        device = gpu.device
        yield Diagnosis("GPU", "ok", f"{device.model}, {device.isa}, {device.threads} multiprocessors ({device.id})")
    try:
        for isa in {gpu.device.isa for gpu in gpus} or {_CUDA_PROBE_ISA}:
            compile_cubin(_CUDA_PROBE, isa)
        require_driver()
        toolkit, driver = chosen_toolkit(), driver_version()
        loads = "the driver, for CUDA {}.{}, can load its output".format(*driver) if driver else "there is no driver"
        yield Diagnosis("CUDA compiler", "ok", f"{toolkit.name}, from {toolkit.path}; {loads}")
    except Error as error:
        yield Diagnosis(
            "CUDA compiler",
            "fault" if gpus else "absent",
            str(error),
            "The CUDA targets need the NVRTC of CUDA 12 or 13.",
        )
    if nvcc := shutil.which("nvcc"):
        yield Diagnosis("nvcc", "ok", nvcc)
    else:
        yield Diagnosis(
            "nvcc", "absent", "It is not on the PATH.", "Only exported CUDA needs it: install the CUDA toolkit."
        )


def _cache(folder: Path) -> str:
    _require_writable(folder)
    used = sum(path.stat().st_size for path in folder.glob("*/*") if path.is_file())
    return f"{folder}, {used / 2**20:.0f} of {CACHE_BYTES >> 20} MiB used"


def _database(config: Settings) -> str:
    from polyevo.service.store.database import Database
    from polyevo.service.store.embedded import sqlite_file
    from polyevo.service.store.lookup import REVISION
    from polyevo.service.store.schema import revisions
    from polyevo.service.store.transfer.exporting import damage_in

    file = sqlite_file(config.database_url)
    with Database(config.database_url, _PATIENCE, salvages=True) as database:
        try:
            with Database(config.database_url, _PATIENCE) as as_others_open_it:
                found, damage = as_others_open_it.revision(), []
        except Damaged:
            found, damage = REVISION, ["the file: its schema cannot be read, or it is cut short"]
        if found == REVISION:
            with database.read() as connection:
                damage += damage_in(connection)
    if damage:
        raise _Fault(f"{database} is damaged:{output.first_of(damage)}", _DAMAGE_CURE)
    if file:
        _require_writable(file.parent)
    if found is None:
        return f"{database}, which the first tuning will set up"
    if found == REVISION:
        return f"{database}, schema {found}"
    if found not in revisions():
        raise _Fault(f"{database} has schema {found}, which is newer than this polyevo's.", "Upgrade polyevo.")
    if file:
        return f"{database}, schema {found}, which its next use will upgrade to {REVISION}"
    raise _Fault(f"{database} has schema {found}, not {REVISION}.", "Back it up, and run `polyevo db upgrade`.")


def _database_cure(url: str) -> str:
    if url.startswith("sqlite"):
        return "Restore the file or move it aside, or choose another with POLYEVO_HOME or POLYEVO_DATABASE_URL."
    return "Start it, or correct POLYEVO_DATABASE_URL."


def _server(config: Settings) -> str:
    from polyevo._lookup.client import Client
    from polyevo._lookup.endpoint import Endpoint
    from polyevo._lookup.remote import find_best

    assert config.server
    for token in {config.token, config.read_token} - {None} or {None}:
        find_best(config.server, token, Workload("", ()), host_device(), timeout=_PATIENCE)
    return f"{Endpoint(config.server)}, polyevo {Client(config.server).health().version}"


def _broker(url: str) -> str:
    try:
        from polyevo.service.fleet.broker import Broker
    except ImportError as error:
        raise _Fault(f"Its libraries are missing ({error}).", "Run: pip install 'polyevo[fleet]'") from None
    broker = Broker(url)
    broker.probe()
    return str(broker)


def _require_writable(folder: Path) -> None:
    """Or creatable."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"0")
    except OSError as error:
        raise _Fault(f"{folder} cannot be written ({error.strerror or error}).", _HOME_CURE) from None
