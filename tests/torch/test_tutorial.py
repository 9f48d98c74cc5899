"""docs/tutorial.md works as a reader would follow it, with shorter searches, smaller sizes and another port."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import free_port

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
DONE = "the block is done"
# The reference evaluator takes most of a search of one trial, and a range has it run at each sample.
SMALLER = {"B=1..8": "B=3", "Q=1..64": "Q=20", "K=1..96": "K=49..50", "128": "8", "100": "5", "96": "12", "64": "4"}


class Terminal(contextlib.AbstractContextManager):
    """One shell, which ends at the first command that fails."""

    def __init__(self, packages):
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            # The reader's package goes to a folder of its own, and nothing is fetched.
            **dict.fromkeys(("PIP_TARGET", "PYTHONPATH"), str(packages)),
            **{"PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"},
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._shell = subprocess.Popen(["bash", "-e"], **pipes, text=True, env=environment, start_new_session=True)

    def run(self, commands):
        print(commands, f"echo {DONE}", sep="\n", file=self._shell.stdin, flush=True)
        lines = []
        while (line := self._shell.stdout.readline()) != f"{DONE}\n":
            assert line, f"{commands}failed after it printed:\n{''.join(lines)}"
            lines.append(line)
        return "".join(lines)

    def __exit__(self, *_):
        with self._shell, contextlib.suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)


def quickened(code, port):
    code = re.sub(r"--seconds \d+", "--trials 1", re.sub(r"seconds=\d+", "trials=1", code)).replace("8000", str(port))
    # A reader takes longer to type the next command than the server takes to start.
    wait = f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do kill -0 $!; sleep 0.2; done\n"
    return code.replace(" &\n", f" >/dev/null &\n{wait}")


@pytest.mark.slow
@pytest.mark.long
def test_every_step_gives_what_the_page_shows(home, tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    page = re.sub("|".join(SMALLER), lambda size: SMALLER[size[0]], TUTORIAL.read_text(encoding="utf-8"))
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", page, re.M | re.S)
    session, port, printed = {}, free_port(), None
    with Terminal(tmp_path / "packages") as terminal:
        for language, code in blocks:
            if named := re.match(r"# (\S+\.\w+)\n", code):
                Path(named[1]).parent.mkdir(exist_ok=True)
                Path(named[1]).write_text(code, encoding="utf-8")
            elif language == "python":
                exec(quickened(code, port), session)
                printed = capsys.readouterr().out
            elif language == "sh":
                printed = terminal.run(quickened(code, port))
            else:
                assert (language, printed) == ("text", code)
    assert (tmp_path / "packages" / "additive" / "tuned.json").exists()
