"""The child of an `Inspector`. The time that isl takes on a program has no bound, and a thread cannot be stopped."""

import logging
import pkgutil
import signal
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection

from polyevo._core.errors import Error, InternalError, ProgramError, ToolchainError
from polyevo.runtime.building.toolchain import CompileTimeout
from polyevo.service import logs
from polyevo.service.documents import Problem

_log = logging.getLogger("polyevo.inspection")


def serve(connection: Connection, answerer: str, seconds: float) -> None:
    """Answer each question within `seconds`, or die. What the answerer raises becomes a Problem."""
    logs.to_stderr()
    answer = pkgutil.resolve_name(answerer)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinding stops the C compiler and removes its files
    while True:
        question = connection.recv()
        # The signal has no handler, so it ends this process even inside isl, and even if the server has gone.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        result = _answer(question, answer)
        signal.setitimer(signal.ITIMER_REAL, 0)
        connection.send(result)


def _answer(question: Sequence[object], answer: Callable[..., object]) -> object:
    try:
        return answer(*question)
    except ProgramError as error:
        return Problem.of_fault(error)
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, InternalError):
            is_ours = isinstance(error, ToolchainError) and not isinstance(error, CompileTimeout)
            return Problem.of(503 if is_ours else 422, str(error))
        _log.exception("A submission met a fault in polyevo.")
        return Problem.of(422, f"polyevo cannot process this program, through a fault of its own: {error!r}")
