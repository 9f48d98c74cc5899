import shlex
import sys
import warnings
from pathlib import Path

import pytest

from polyevo._cli.main import main
from tests.api.programs import MATMUL

STRIDED = "def every(float(N) X, int step) -> (Y) { Y(i) = X(step * i) }"


@pytest.fixture
def polyevo_command(tmp_path, home, monkeypatch, capsys):
    """Gives a command's exit status, output and errors. It runs beside ops.tc, flawed.tc and wrong.tc."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Path("ops.tc").write_text(f"{MATMUL}\n{STRIDED}\n")
    Path("flawed.tc").write_text("def f(float(N) A, float(M) B) -> (Y) {\n  T(k) += A(k) * B(k)\n  Y(k) = T(k)\n}")
    Path("wrong.tc").write_text("def f(float(N) X) -> (Y) {\n Y(i) = X(i + 1) where i in 0:N }")

    def command(line):
        monkeypatch.setattr(sys, "argv", ["polyevo", *shlex.split(line)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command
