"""The server's side of `explainer`. It has a child of its own, so that the page never holds up a submission."""

from collections import OrderedDict

from anyio import CapacityLimiter, to_thread

from polyevo.service.dashboard.questions import Answer, Question, Subject
from polyevo.service.documents import Problem
from polyevo.service.inspector import Inspector

KEPT_BYTES = 32 * 2**20


class Explanations:
    """Use it from the event loop only."""

    def __init__(self, kept_bytes: int = KEPT_BYTES) -> None:
        self.inspector = Inspector(module="polyevo.service.dashboard.explainer")
        self._turn = CapacityLimiter(1)
        self._kept: OrderedDict[str, str | Problem] = OrderedDict()
        self._room = kept_bytes

    async def of(self, subject: Subject) -> str | Problem:
        """The answer as JSON. A refusal is kept too, since it may have taken all the time allowed."""
        key = subject.model_dump_json()
        if key not in self._kept:
            async with self._turn:
                if key not in self._kept:  # an equal question may have stood ahead
                    return self._keep(key, await to_thread.run_sync(self._ask, subject))
        self._kept.move_to_end(key)
        return self._kept[key]

    def _ask(self, subject: Subject) -> str | Problem:
        answer = self.inspector.ask(Question(subject=subject, seconds=self.inspector.seconds), Answer)
        return answer if isinstance(answer, Problem) else answer.model_dump_json()

    def _keep(self, key: str, answer: str | Problem) -> str | Problem:
        self._kept[key] = answer
        self._room -= _size(key, answer)
        while self._room < 0:
            self._room += _size(*self._kept.popitem(last=False))
        return answer


def _size(key: str, answer: str | Problem) -> int:
    return len(key) + len(answer if isinstance(answer, str) else answer.detail)
