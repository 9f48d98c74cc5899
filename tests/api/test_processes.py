"""Threads, forks, new processes and the cache that they share."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo._core.errors import Position
from tests.api.programs import GATHER, MATMUL, floats, run, run_script, script_command

CALL = """
    a = np.arange(64, dtype=np.float32).reshape(8, 8)
    assert (matmul(a, a) == a @ a).all()
"""
HEAVY = {"torch", "islpy", "sqlalchemy", "fastapi", "pydantic", "httpx", "deap", "rich", "scipy", "typer"}


def test_importing_loads_nothing_heavy():
    loaded = set(run([sys.executable, "-c", "import sys, polyevo; print(*sys.modules)"]).stdout.split())
    assert "polyevo" in loaded
    assert not loaded & HEAVY
    assert {name for name in loaded if name.startswith("polyevo.service.")} <= {"polyevo.service.results"}


def test_a_warm_cache_needs_neither_the_optimizer_nor_the_compiler(home):
    watched = "    sys.addaudithook(lambda event, _: event == 'subprocess.Popen' and print('compiler'))"
    script = watched + CALL + "    print(*sys.modules)"
    assert {"islpy", "compiler"} <= set(run_script(script).split())
    assert not {*HEAVY, "compiler"} & set(run_script(script).split())

    entries = {path: path.read_bytes() for path in (home / "cache").rglob("*") if path.is_file()}
    for path, entry in entries.items():
        path.write_bytes(entry[: len(entry) // 2])
    assert {"islpy", "compiler"} <= set(run_script(script).split())
    assert not {*HEAVY, "compiler"} & set(run_script(script).split())


def test_a_change_to_the_generator_is_never_served_old_text(home, monkeypatch):
    from polyevo._kernel import binaries
    from polyevo.polyhedral import pipeline

    generate, generated = pipeline.generate, []
    monkeypatch.setattr(pipeline, "generate", lambda *arguments: generated.append(1) or generate(*arguments))
    for fingerprint, count in [("old", 1), ("old", 1), ("new", 2)]:
        monkeypatch.setattr(binaries, "_generator_fingerprint", lambda fingerprint=fingerprint: fingerprint)
        polyevo.define(MATMUL).matmul.compile(floats(2, 2), floats(2, 2))
        assert len(generated) == count


@pytest.mark.slow
def test_eight_processes_race_on_one_cold_key(home):
    command = script_command("    print(flush=True); input()" + CALL)
    racers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(8)]
    for racer in racers:
        racer.stdout.readline()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda racer: racer.communicate(b"\n", timeout=240), racers))
    assert [racer.returncode for racer in racers] == [0] * 8
    # The text, the binary, and the two notes by which a host with no compiler finds it.
    assert len([path for path in home.rglob("*") if path.is_file()]) == 4


def test_threads_race_on_cold_keys_and_keep_their_own_results(home):
    kernel = polyevo.define(MATMUL).matmul

    def work(seed):
        a = floats(40 + seed % 2, 40, seed=seed)
        return all((kernel(a, a[:40]) == a @ a[:40]).all() for _ in range(50))

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(16)))


def test_a_call_works_where_nothing_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POLYEVO_HOME", str(tmp_path / "file" / "home"))
    a = floats(3, 3)
    with pytest.warns(UserWarning, match="cannot write to its cache"):
        assert_array_equal(polyevo.define(MATMUL).matmul(a, a), a @ a)


def test_a_forked_child_gives_the_same_bits():
    script = """
        import os, signal
        a = np.random.default_rng(0).standard_normal((256, 256), np.float32)
        expected = matmul(a, a), matmul(a, a)
        if os.fork() == 0:
            signal.alarm(100)
            print(np.array_equal(matmul(a, a), expected[0]), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_script(script, POLYEVO_THREADS="2") == "True"


@pytest.mark.slow
def test_forks_on_one_thread_hold_up_no_first_call_of_another_nor_their_own(home):
    script = """
        import os, signal, threading, time
        a, children = np.ones((8, 8), np.float32), []
        waited, release = os.pipe()

        def work():
            pipe = os.pipe
            os.pipe = lambda: (pipe(), time.sleep(0.2))[0]  # so that a fork is tried while each is open
            matmul(a, a)

        (worker := threading.Thread(target=work)).start()
        while worker.is_alive() and len(children) < 200:
            if (child := os.fork()) == 0:
                os.close(release)
                os.read(waited, 1)
                signal.alarm(100)
                os._exit(0 if len(children) > 3 or matmul(a, a)[0, 0] == 8 else 1)
            children.append(child)
            time.sleep(0.1)
        worker.join(100)
        print(worker.is_alive())
        os.close(release)
        print({os.waitpid(child, 0)[1] for child in children})
    """
    assert run_script(script) == "False\n{0}"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process that it was forked")
def test_a_fork_before_the_import_is_noticed():
    script = """if True:
        import os
        if child := os.fork():
            os.wait()
        from polyevo.runtime import threads
        print(threads.is_forked)
    """
    assert run([sys.executable, "-c", script]).stdout.split() == ["True", "False"]


def test_kernels_pickle_into_another_process(tmp_path):
    kernel, a = polyevo.define(MATMUL).matmul, floats(4, 4)
    kernel(a, a)
    compiled = kernel.compile(a, a.T, options=kernel.space(a, a.T).sample(1))
    (tmp_path / "saved").write_bytes(pickle.dumps((kernel, compiled, compiled.source, a)))
    script = f"""
        import pickle
        kernel, compiled, source, a = pickle.load(open({str(tmp_path / "saved")!r}, "rb"))
        print((kernel(a, a) == a @ a).all(), (compiled(a, a) == a @ a).all())
        print(compiled.source == source, compiled.origin)
    """
    assert run_script(script) == "True True\nTrue given"


def test_a_pickle_opens_though_its_program_is_refused_by_now(monkeypatch):
    a = floats(4, 4)
    saved = pickle.dumps((polyevo.define(MATMUL).matmul.compile(a, a), "the rest"))
    with monkeypatch.context() as patch:
        patch.setattr(polyevo.Kernel, "_specialize", Mock(side_effect=polyevo.ProgramError("no more", Position(1, 1))))
        refused, rest = pickle.loads(saved)
    assert (rest, refused.origin) == ("the rest", "default")
    with pytest.raises(polyevo.ProgramError, match="no more"):
        refused(a, a)
    assert_array_equal(pickle.loads(pickle.dumps(refused))(a, a), a @ a)


def test_a_copy_keeps_its_file_and_lines():
    kernel = copy.deepcopy(polyevo.define(f"{MATMUL}\n\n{GATHER}", "ops.tc").gather)
    with pytest.raises(polyevo.BoundsError, match=r"ops\.tc:3"):
        kernel(floats(2), floats(2).astype("int64") + 100)
