"""A process that is told to stop is gone within the ten seconds that container engines allow, whatever it waits for.

That loses nothing. Transactions are all or nothing, leases and claims lapse, and sandboxes die with their parents.
"""

import logging
import os
import threading
import time
from collections.abc import Callable

from polyevo._core.deadlines import scaled

SECONDS = scaled(8)
CHILD_SECONDS = scaled(6)  # so that a server outlasts its children

_log = logging.getLogger("polyevo.stopping")


def begin(ask: Callable[[], None], seconds: float = SECONDS) -> None:
    """Have `ask` start an orderly end, and exit without one after `seconds`. A signal's handler may call this.

    `ask` runs in a thread, since the handler may have interrupted code that holds a lock which it needs.
    """

    def run() -> None:
        ask()
        time.sleep(seconds)
        _log.warning("Not stopped after %g s, as when the database or the broker is held up. Exiting now.", seconds)
        os._exit(0)

    threading.Thread(target=run, name="polyevo-stopping", daemon=True).start()
