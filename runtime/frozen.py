"""What a kernel makes of its frozen inputs, kept for as long as they stay the same.

A kernel is called on addresses. A `Stamped` one says that the memory holds what it held before under that stamp.
"""

import ctypes
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

_MOST_LAYOUTS = 3  # of one array at a time. Binaries for other sizes often want the same one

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
    """Stands for the contents of an array's memory. The blocks that were made of them go when it does."""

    def __init__(self, version: Hashable = None) -> None:
        self.version, self.token = version, object()
        self.blocks: dict[Hashable, tuple[list[object], KeptBlock]] = {}  # the least recently used first


class Stamped(int):
    stamp: Stamp

    @classmethod
    def of(cls, address: int, stamp: Stamp) -> Self:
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


def promised(address: int, owner: object, version: Hashable) -> Stamped:
    """On the caller's word. Another `version` shows that the word was not kept."""
    if not (stamp := _promises.get(owner)) or stamp.version != version:
        _promises.put(owner, stamp := Stamp(version))
    return Stamped.of(address, stamp)


def keeping(call: Callable[[list[int], int], Any], layout: str, frozen: Sequence[int]) -> Callable[[list[int]], None]:
    """`call` takes the addresses and a block's slot. `frozen` has the positions of the frozen inputs."""

    def whole(addresses: list[int]) -> None:
        given: list[Any] = [addresses[position] for position in frozen]
        if not all(type(each) is Stamped for each in given):
            block = KeptBlock()
            call(addresses, block.slot)
            return
        blocks, key, tokens = given[0].stamp.blocks, (layout, *map(int, given)), [each.stamp.token for each in given]
        entry = blocks.get(key)
        if not entry or entry[0] != tokens:
            entry = tokens, KeptBlock()
            blocks.pop(key, None)
        call(addresses, entry[1].slot)  # other threads see a new block only once it is filled
        if len(blocks) > 1:
            blocks.pop(key, None)
        blocks[key] = entry
        for old in list(blocks)[:-_MOST_LAYOUTS]:
            blocks.pop(old, None)

    return whole
