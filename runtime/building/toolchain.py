"""The C compiler: finding it, and building a shared library from generated text."""

import contextlib
import errno
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from polyevo._core.errors import InternalError, ToolchainError
from polyevo._core.forks import no_fork
from polyevo.runtime.building import workspace
from polyevo.runtime.building.scratch import NO_ROOM, needing_room, out_of_space
from polyevo.runtime.device import is_arm

COMPILE_TIMEOUT = 300.0

_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-ffp-contract=off",  # the generated text places every fused multiply-add itself
    "-fno-strict-aliasing",
    "-shared",
    "-fPIC",
    "-pipe",
)
_OPENMP = "-fopenmp"
_INSTALL_COMPILER = (
    "Install GCC or Clang (Debian and Ubuntu: `apt install build-essential`; Fedora: `dnf install gcc`; "
    "macOS: `brew install gcc`), or set CC to the one that you have."
)
_INSTALL_OPENMP = (
    "Install its OpenMP library (for Clang on Debian and Ubuntu: `apt install libomp-dev`; on Fedora: "
    "`dnf install libomp-devel`), or set CC to a GCC, which has its own (macOS: `brew install gcc`)."
)
_NO_ROOM_WORDS = (*map(os.strerror, NO_ROOM), "File size limit exceeded")
_LEAST_ROOM = 1 << 20  # bytes; a linker that maps its output dies of a full disk without saying so
_SHORTAGES = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE)
_PLAIN_PROBE = "#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n"
_OPENMP_PROBE = "#include <omp.h>\nvoid probe(int *to) {\n#pragma omp parallel\nto[omp_get_thread_num()] = 1; }\n"


class CompileTimeout(ToolchainError):
    """The C compiler ran past its time, and was stopped."""


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]  # the compiler's path, and any arguments that CC gives it
    stamp: str  # changes when the compiler is replaced; unlike the version, it is known without running it
    # The driver starts programs of its own. In a process group of their own, a timeout stops them all; a sandbox,
    # which is itself stopped as a group, keeps them in that one.
    own_group: bool = True

    @property
    def flags(self) -> tuple[str, ...]:
        return (*_FLAGS, "-mcpu=native" if is_arm() else "-march=native", _OPENMP)

    @property
    def version(self) -> str:
        """The compiler's own words, such as "gcc (Debian 12.2.0-14) 12.2.0"."""
        return _version(self)

    def compile(
        self, source: str, output_path: str | Path, extra_flags: Sequence[str] = (), timeout: float = COMPILE_TIMEOUT
    ) -> None:
        """Build a shared library.

        Raises CompileTimeout, OutOfSpace, ToolchainError where the compiler cannot build even a trivial text, and
        otherwise InternalError, since a text that we generated should always compile.
        """
        source = workspace.PRELUDE + source if any(hook in source for hook in workspace.HOOKS) else source
        complaint = self._build(source, output_path, (*self.flags, *extra_flags), timeout)
        if complaint is None:
            return
        name = shlex.join(self.command)
        serial_flags = [flag for flag in self.flags if flag != _OPENMP]
        try:
            if plain := self._build(_PLAIN_PROBE, output_path, serial_flags, timeout):
                raise ToolchainError(f"The C compiler `{name}` does not work ({plain}). {_INSTALL_COMPILER}")
            if self._build(_OPENMP_PROBE, output_path, self.flags, timeout):
                raise ToolchainError(f"The C compiler `{name}` lacks OpenMP. {_INSTALL_OPENMP}")
        finally:
            Path(output_path).unlink(missing_ok=True)
        raise InternalError(f"`{name}` refused a generated kernel ({complaint}). This is a fault in polyevo.")

    def _build(self, source: str, output_path: str | Path, flags: Sequence[str], timeout: float) -> str | None:
        """None on success, or else the compiler's first complaint."""
        command = [*self.command, *flags, "-x", "c", "-", "-o", str(output_path), "-lm"]
        status, output = run_compiler(command, source, timeout, self.own_group, Path(output_path).parent)
        if status == 0 and Path(output_path).exists():
            return None
        lines = output.strip().splitlines() or [f"exit status {status}, and no library"]
        return next((line for line in lines if "error" in line), lines[0]).strip()[:300]


def find_toolchain() -> Toolchain:
    """The compiler that CC names, or else the first of cc, gcc and clang on the PATH. It is not run."""
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise ToolchainError(f"CC cannot be read as a command ({error}): {os.environ['CC']!r}") from None
    for name, *arguments in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            # A launcher such as ccache has the real compiler among its arguments.
            programs = [path, *filter(None, map(shutil.which, arguments))]
            return Toolchain((str(Path(path).absolute()), *arguments), " ".join(map(_stamp, programs)))
    cause = f"CC names `{chosen[0]}`, which was not found" if chosen else "none of cc, gcc and clang is on the PATH"
    raise ToolchainError(f"polyevo needs a C compiler, but {cause}. {_INSTALL_COMPILER}")


def _stamp(program: str) -> str:
    real = Path(program).resolve()
    status = real.stat()
    return f"{real}:{status.st_size}:{status.st_mtime_ns}"


@cache
def _version(toolchain: Toolchain) -> str:
    status, output = run_compiler([*toolchain.command, "--version"], "", 60, toolchain.own_group)
    if status != 0 or not output.strip():
        raise ToolchainError(f"The C compiler `{shlex.join(toolchain.command)}` does not work. {_INSTALL_COMPILER}")
    return output.strip().splitlines()[0]


def run_compiler(
    command: Sequence[str], text: str, timeout: float, own_group: bool = True, folder: Path | None = None
) -> tuple[int, str]:
    """Its exit status and its messages, given `text` as its input. Its temporary files go to `folder`.

    Raises OutOfSpace where it fails because that is full.
    """
    with _start(command, text, own_group, folder) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if own_group else os.kill)(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                raise CompileTimeout(f"The C compiler took more than {timeout:g} s, and was stopped.") from None
            raise
    if process.returncode and folder:
        if cause := next((words for words in _NO_ROOM_WORDS if words in output), None):
            raise out_of_space(folder, cause)
        if (usage := shutil.disk_usage(folder)).free < _LEAST_ROOM and usage.total:
            raise out_of_space(folder, f"{usage.free:,} bytes are free")
    return process.returncode, output


def _start(command: Sequence[str], text: str, own_group: bool, folder: Path | None) -> "subprocess.Popen[str]":
    """The text comes from a file. A pipe would not end while a child that another thread forks holds it open."""
    with contextlib.ExitStack() as stack:
        source: IO[bytes] | int = subprocess.DEVNULL
        if text:
            stack.enter_context(needing_room(folder or Path(tempfile.gettempdir())))
            source = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            source.write(text.encode())
            source.seek(0)
        try:
            with no_fork():  # Popen has closed our copies of the pipes' writing ends when it returns
                return subprocess.Popen(
                    command,
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env={**os.environ, "LC_ALL": "C", **({"TMPDIR": str(folder)} if folder else {})},
                    encoding="utf-8",
                    errors="replace",
                    process_group=0 if own_group else None,
                )
        except OSError as error:
            cure = "" if error.errno in _SHORTAGES else f" {_INSTALL_COMPILER}"
            raise ToolchainError(f"The C compiler `{command[0]}` cannot be run ({error}).{cure}") from None
