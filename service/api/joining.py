"""Equal requests that wait together share one read, as when many processes start with one model."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

_Answer = TypeVar("_Answer")


class Joining:
    def __init__(self) -> None:
        self._unbegun: dict[str, asyncio.Task[Any]] = {}

    async def answer(self, key: str, read: Callable[[Callable[[], None]], Coroutine[Any, Any, _Answer]]) -> _Answer:
        """`read` calls its argument, on any thread, before it looks. Nobody joins it later, and gets an old answer."""

        def close(*_: object) -> None:
            if self._unbegun.get(key) is task:
                self._unbegun.pop(key, None)

        if (task := self._unbegun.get(key)) is None:
            task = self._unbegun[key] = asyncio.create_task(read(close))
            task.add_done_callback(close)
        answer: _Answer = await asyncio.shield(task)
        return answer
