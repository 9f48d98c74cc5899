"""A graph's view of its weights: their stamps, and whether they change too often to be worth it."""

from collections import Counter
from collections.abc import Sequence

import torch

from polyevo.runtime.frozen import Stamp, promised
from polyevo.runtime.torch_private import version_of
from polyevo.torch._backend.weights.watching import current_stamp, new_stamp

_MOST_MISSES = 4  # of one weight, in calls that follow each other
_MOST_STRANGERS = 4096  # weights that were all new. The layers of a model may share one graph


class Keeper:
    def __init__(self, is_promised: bool) -> None:
        self.is_restless = False
        self._is_promised = is_promised
        self._misses = Counter[int]()  # by the `id` of a tensor

    def can_keep(self, weight: torch.Tensor) -> bool:
        return self._is_promised or bool(current_stamp(weight) or new_stamp(weight))

    def stamps(self, weights: Sequence[torch.Tensor]) -> list[Stamp | None]:
        """None for one that must be taken to have changed."""
        stamps: list[Stamp | None] = []
        for weight in weights:
            if self._is_promised:
                stamp: Stamp | None = promised(weight.untyped_storage(), version_of(weight))
            elif not (stamp := current_stamp(weight)):
                stamp = new_stamp(weight)
                self._miss(weight)
            elif self._misses:
                self._misses.pop(id(weight), None)
            stamps.append(stamp)
        return stamps

    def _miss(self, weight: torch.Tensor) -> None:
        self._misses[id(weight)] += 1
        self.is_restless |= self._misses[id(weight)] >= _MOST_MISSES or len(self._misses) > _MOST_STRANGERS
