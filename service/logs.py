"""The log of the server, its children and the workers."""

import logging

from polyevo._core.errors import Error


def to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s[%(process)d] %(message)s")
    logging.getLogger("polyevo").setLevel(logging.INFO)


class Outage:
    """For a step that is tried again and again: logs each cause of failure once, and then the recovery."""

    def __init__(self, log: logging.Logger, step: str) -> None:
        self._log, self._step = log, step
        self._cause: str | None = None

    def note(self, error: Exception) -> None:
        if str(error) != self._cause:
            self._log.warning("%s is held up. %s", self._step, error, exc_info=not isinstance(error, Error))
        self._cause = str(error)

    def end(self) -> None:
        if self._cause is not None:
            self._log.info("%s goes on.", self._step)
        self._cause = None
