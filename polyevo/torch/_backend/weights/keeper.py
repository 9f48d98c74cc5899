"""A graph's view of its weights: their stamps, and whether they change too often to be worth it."""

from collections import Counter
from collections.abc import Sequence
from threading import get_ident
from typing import Any

import torch

from polyevo.runtime.frozen import Stamp, promised
from polyevo.runtime.torch_private import version_of
from polyevo.torch._backend.weights.watching import can_be_watched, current_stamp, drop_old_stamp, new_stamp

_MOST_MISSES = 4  # of one weight, in calls that follow each other
_MOST_THREADS = 256  # that miss one weight. A server may start one for each call
_MOST_STRANGERS = 4096  # weights that were all new. The layers of a model may share one graph


class Keeper:
    def __init__(self, is_promised: bool) -> None:
        self.is_restless = False
        self._is_promised = is_promised
        self._misses: dict[int, Counter[int]] = {}  # by the `id` of a tensor, and then by thread

    def can_keep(self, weight: torch.Tensor) -> bool:
        return self._is_promised or can_be_watched(weight)

    def without_restless(self, positions: Sequence[int], arguments: Sequence[Any]) -> Sequence[int]:
        """The positions of the weights that are still worth keeping: none, if no particular one is to blame."""
        if not self.is_restless:  # another thread has seen to it
            return positions
        misses, self._misses, self.is_restless = self._misses, {}, False
        restless = {at for at in positions if sum([*misses.get(id(arguments[at]), {}).values()]) > 1}
        for position in restless:
            drop_old_stamp(arguments[position])
        return [position for position in positions if restless and position not in restless]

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
        """Each thread counts alone, or a few that meet one change together would take it for many."""
        misses = self._misses.setdefault(id(weight), Counter())
        misses[get_ident()] += 1
        is_often = misses[get_ident()] >= _MOST_MISSES or len(misses) > _MOST_THREADS
        self.is_restless |= is_often or len(self._misses) > _MOST_STRANGERS
