"""Counting cores, from affinity and from cgroups' quotas."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from polyevo._core import cores
from polyevo._core.errors import ArgumentError
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.device import host_device
from polyevo.tuner.measure.local import LocalMeasurer
from tests.tuner.programs import TMM, workload

needs_affinity = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="sets its affinity")

V2 = "30 20 0:26 {root} {mount} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 20 0:27 {root} {mount} rw - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 20 0:28 {root} {mount} rw - cgroup cgroup rw,cpuset"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("cgroup", "mount", "root", "files", "expected"),
    [
        ("0::/", V2, "/", {"cpu.max": "max 100000"}, 8),
        ("0::/", V2, "/", {"cpu.max": "350000 100000"}, 3),
        ("0::/", V2, "/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", V2, "/", {"cpu.max": "1600000 100000"}, 8),
        ("0::/a/b", V2, "/", {"a/cpu.max": "100000 50000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a/b", V2, "/", {"a/b/cpu.max": "400000 100000", "c/cpu.max": "1 100000"}, 4),
        ("4:cpu,cpuacct:/a/b\n0::/", V1, "/", v1(".", -1) | v1("a", 500_000) | v1("a/b", -1), 5),
        ("4:cpu,cpuacct:/docker/1f/job", V1, "/docker/1f", v1(".", 400_000) | v1("job", 300_000), 3),
        ("4:cpu,cpuacct:/", V1, "/docker/1f", v1(".", 200_000), 2),
        ("3:cpuset:/", CPUSET, "/", v1(".", 200_000), 8),
        ("", "", "/", {}, 8),
    ],
)
def test_the_least_quota_counts_in_whole_cores(tmp_path, monkeypatch, cgroup, mount, root, files, expected):
    (tmp_path / "cgroup").write_text(f"{cgroup}\n")
    (tmp_path / "mountinfo").write_text(mount.format(root=root, mount=rf"{tmp_path}/with\040space") + "\n")
    for name, text in files.items():
        path = tmp_path / "with space" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    monkeypatch.setattr(cores, "_PROCESS", tmp_path)
    monkeypatch.setattr(cores, "allowed_processors", lambda: set(range(8)))
    assert cores.usable_cores() == expected


def run(script, **variables):
    return subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables, text=True).split()


@needs_affinity
def test_a_worker_on_one_core_serves_one_thread_whatever_its_settings():
    script = """
import os
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
from polyevo.service.workers.built_in import BuiltInWorker
print(*(name.split("-")[2] for name in BuiltInWorker().capacities() if name.startswith("cpu")))
"""
    assert run(script, POLYEVO_THREADS="2", OMP_PROC_BIND="true") == ["1t"]


@needs_affinity
def test_the_binding_of_the_main_thread_does_not_hide_the_other_cores(tmp_path):
    find_toolchain().compile("#include <omp.h>\nint count(void) { return omp_get_max_threads(); }", tmp_path / "a.so")
    script = f"""
import ctypes
ctypes.CDLL("{tmp_path}/a.so").count()
from polyevo._core.cores import allowed_processors
print(*sorted(allowed_processors()))
"""
    assert run(script, OMP_PROC_BIND="true") == [str(number) for number in sorted(os.sched_getaffinity(0))]


def test_more_threads_than_cores_are_not_timed():
    device = replace(host_device(), threads=cores.usable_cores() + 1)
    with pytest.raises(ArgumentError, match=f"{device.threads} threads cannot be timed.*POLYEVO_THREADS"):
        LocalMeasurer(workload(TMM, (7, 33), (19, 33)), device)
