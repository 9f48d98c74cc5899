import json
import sys
import warnings

import pytest

import polyevo
from polyevo._cli.main import main
from tests.api.programs import MATMUL, run

STRIDED = "def every(float(N) X, int step) -> (Y) { Y(i) = X(step * i) }"
SIZES = "--entry matmul --size M=8 --size K=4 --size N=16"


@pytest.fixture
def polyevo_command(tmp_path, home, monkeypatch, capsys):
    """Gives a command's exit status, output and errors. It runs beside ops.tc and wrong.tc."""
    (tmp_path / "ops.tc").write_text(f"{MATMUL}\n{STRIDED}\n")
    (tmp_path / "wrong.tc").write_text("def f(float(N) X) -> (Y) {\n Y(i) = X(i + 1) where i in 0:N }")
    monkeypatch.chdir(tmp_path)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["polyevo", *line.split()])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command


def test_check(polyevo_command, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert polyevo_command("check ops.tc") == (0, "matmul: ok\nevery: ok\n", "")
    sized = polyevo_command("check ops.tc --entry every --size N=9 --constant step=2")
    assert sized == (0, "every: ok -> float32(5) Y\n", "")
    assert polyevo_command(f"compile ops.tc {SIZES}")[2].startswith("error: polyevo needs a C compiler")


def test_compile_prints_the_source(polyevo_command):
    compiled = polyevo.define(MATMUL).matmul.compile(sizes={"M": 8, "K": 4, "N": 16})
    assert polyevo_command(f"compile ops.tc {SIZES}")[:2] == (0, compiled.source)


def test_tune_stores_what_it_prints(polyevo_command):
    kernel, sizes = polyevo.define(MATMUL).matmul, {"M": 8, "K": 4, "N": 16}
    default = kernel.compile(sizes=sizes, options={}).options  # the one pinned result that cannot lose to the default
    pins = " ".join(f"--pin {gene}={value}" for gene, value in default.items())
    status, output, _ = polyevo_command(f"tune ops.tc {SIZES} --trials 1 --seed 1 {pins}")
    assert status == 0
    compiled = kernel.compile(sizes=sizes)
    assert (compiled.origin, compiled.options) == ("tuned", json.loads(output.splitlines()[-1]))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("check absent.tc", 1, "cannot be read"),
        ("check wrong.tc --size N=4", 1, "wrong.tc:2:"),
        ("check ops.tc --entry matmol", 1, "Did you mean `matmul`"),
        ("compile ops.tc --size N=4", 1, "choose one with --entry"),
        ("compile ops.tc --entry matmul --size M=4", 1, "K"),
        (f"tune ops.tc {SIZES} --pin nothing=1", 1, "unknown gene"),
        (f"tune ops.tc {SIZES} --seconds 0", 1, "seconds must be"),
        ("check ops.tc --size N", 2, "NAME=INTEGER"),
        ("check ops.tc --size N=four", 2, "NAME=INTEGER"),
        ("check ops.tc --size N=1 --size N=2", 2, "twice"),
        (f"tune ops.tc {SIZES} --strategy psychic", 2, "psychic"),
    ],
)
def test_a_mistake_gives_a_message_and_a_status(polyevo_command, line, status, message):
    ended, output, errors = polyevo_command(line)
    assert (ended, output) == (status, "")
    assert message in errors


def test_python_dash_m():
    output = run([sys.executable, "-m", "polyevo", "--help"]).stdout
    assert all(command in output for command in ("check", "compile", "tune", "serve"))
