"""What a kernel makes of its frozen inputs, kept for as long as they stay the same.

A kernel is called on addresses. A `Stamped` one says that the memory holds what it held before under that stamp.
"""

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

_MOST_KEPT = 3  # for one array at a time. Binaries for other sizes often want the same layout

Kept = TypeVar("Kept")

_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


class KeptBlock:
    """A kernel that is given `slot` allocates and fills the block, unless an earlier call has."""

    def __init__(self) -> None:
        self._pointer = ctypes.c_void_p()
        self.slot = ctypes.addressof(self._pointer)
        weakref.finalize(self, _free, self._pointer).atexit = False  # a daemon thread may be reading it at exit

    @property
    def is_filled(self) -> bool:
        return bool(self._pointer)


class Stamp:
    """Stands for the contents of an array's memory. What was made of them goes when it does."""

    def __init__(self, version: Hashable = None) -> None:
        self.version, self.token = version, object()
        self.kept: dict[Hashable, tuple[list[Any], Any]] = {}  # the least recently used first


class Stamped(int):
    stamp: Stamp | None

    @classmethod
    def of(cls, address: int, stamp: Stamp | None) -> Self:
        stamped = cls(address)
        stamped.stamp = stamp
        return stamped


class Stamps:
    """By the objects that own the memory, for as long as those live."""

    def __init__(self) -> None:
        self._stamps: dict[int, Stamp | None] = {}

    def get(self, owner: object) -> Stamp | None:
        return self._stamps.get(id(owner))

    def put(self, owner: object, stamp: Stamp | None) -> None:
        if id(owner) not in self._stamps:
            weakref.finalize(owner, self._stamps.pop, id(owner), None)
        self._stamps[id(owner)] = stamp


_promises = Stamps()


def promised(owner: object, version: Hashable) -> Stamp:
    """On the caller's word. Another `version` shows that the word was not kept."""
    if not (stamp := _promises.get(owner)) or stamp.version != version:
        _promises.put(owner, stamp := Stamp(version))
    return stamp


def withdraw_promise(owner: object) -> None:
    if _promises.get(owner):
        _promises.put(owner, None)


@contextlib.contextmanager
def kept_with(stamps: Sequence[Stamp | None], key: Hashable, make: Callable[[], Kept]) -> Iterator[Kept]:
    """What an earlier call left under these stamps, or else a new one, which other threads see once it is filled."""
    if not (first := stamps[0]) or None in stamps:
        yield make()
        return
    tokens, kept = [stamp and stamp.token for stamp in stamps], first.kept
    entry = kept.get(key)
    if not entry or entry[0] != tokens:
        kept.pop(key, None)
        entry = tokens, make()
    yield entry[1]
    if len(kept) > 1:
        kept.pop(key, None)
    kept[key] = entry
    for old in list(kept)[:-_MOST_KEPT]:
        kept.pop(old, None)


def kept_block(layout: str, given: Mapping[int, tuple[int, Stamp | None]]) -> AbstractContextManager[KeptBlock]:
    """`given` has the address and the stamp of each frozen input, by its position, as the layout names it."""
    addresses, stamps = zip(*given.values(), strict=True)
    return kept_with(stamps, (layout, *given, *addresses), KeptBlock)


def keeping(call: Callable[[list[int], int], Any], layout: str, frozen: Sequence[int]) -> Callable[[list[int]], None]:
    """`call` takes the addresses and a block's slot. `frozen` has the positions of the frozen inputs."""

    def whole(addresses: list[int]) -> None:
        given = {at: (int(addresses[at]), getattr(addresses[at], "stamp", None)) for at in frozen}
        with kept_block(layout, given) as block:
            call(addresses, block.slot)

    return whole
