"""The server's side of `explainer`. It has a child of its own, so that the page never holds up a submission."""

from collections import OrderedDict

from anyio import CapacityLimiter, to_thread
from pydantic import BaseModel

from polyevo.service.api import problems
from polyevo.service.dashboard.questions import Subject
from polyevo.service.documents import Problem
from polyevo.service.intake.inspector import Inspector

KEPT_CHARACTERS = 32 * 2**20
MOST_WAITING = 16


class Explanations:
    """Use it from the event loop only."""

    def __init__(self, room: int = KEPT_CHARACTERS) -> None:
        self.inspector = Inspector(answerer="polyevo.service.dashboard.explainer:explain")
        self._turn = CapacityLimiter(1)
        self._kept: OrderedDict[str, str] = OrderedDict()
        self._room = room

    async def of(self, subject: Subject) -> str | Problem:
        """The answer as JSON. A refusal is not kept, since a busy machine may have been its cause."""
        key = subject.model_dump_json()
        if key not in self._kept:
            if self._turn.statistics().tasks_waiting >= MOST_WAITING:
                raise problems.too_many(f"{MOST_WAITING} programs are waiting to be read already; try again shortly")
            async with self._turn:
                if key not in self._kept:  # an equal question may have stood ahead
                    answer = await to_thread.run_sync(self._ask, subject)
                    return answer if isinstance(answer, Problem) else self._keep(key, answer)
        self._kept.move_to_end(key)
        return self._kept[key]

    def _ask(self, subject: Subject) -> str | Problem:
        answer: BaseModel = self.inspector.ask(subject)
        return answer if isinstance(answer, Problem) else answer.model_dump_json()

    def _keep(self, key: str, answer: str) -> str:
        self._kept[key] = answer
        self._room -= len(key) + len(answer)
        while self._room < 0:
            self._room += sum(map(len, self._kept.popitem(last=False)))
        return answer
