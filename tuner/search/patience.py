"""How long a search waits for a machine that is busy, or short of something."""

import math
import threading
import time

_PAUSES = (0.1, 2.0)  # the first, which doubles, and the longest
_ENDLESS_SECONDS = 30.0  # of waiting at a stretch, where no budget of time ends it
_SHORTAGE_SECONDS = 10.0  # a full disk seldom clears by itself, so its owner should hear of it soon


class Patience:
    def __init__(self, cancel: threading.Event) -> None:
        self.cause = ""  # of the last wait, as a sentence
        self._cancel = cancel
        self._earlier = 0.0
        self._since = math.inf
        self._pause = _PAUSES[0]

    @property
    def waited(self) -> float:
        """The seconds of all waits so far."""
        return self._earlier + max(time.monotonic() - self._since, 0)

    def wait(self, cause: str, is_shortage: bool, left: float, grace: float = 0) -> bool:
        """Pause, and say whether to try again. `left` is the budget's; a wait may last for `grace` in any case."""
        now = time.monotonic()
        self.cause, self._since = cause, min(self._since, now)
        longest = _SHORTAGE_SECONDS if is_shortage else _ENDLESS_SECONDS if left == math.inf else math.inf
        if self._cancel.is_set():
            left = 0
        left = max(min(left, self._since + longest - now), self._since + grace - now)
        if left <= 0:
            return False
        pause, self._pause = min(self._pause, left), min(2 * self._pause, _PAUSES[1])
        (time.sleep if self._cancel.is_set() else self._cancel.wait)(pause)
        return True

    def end(self) -> None:
        """The machine has served again."""
        self._earlier, self._since, self._pause = self.waited, math.inf, _PAUSES[0]
