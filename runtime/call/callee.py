"""A kernel, as PyTorch's autograd and graphs see it."""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol
from weakref import WeakValueDictionary

from polyevo.dsl.program import Program

_LOADS_SAVED_PROGRAMS = "torch._export.serde.serialize"


class Callee(Protocol):
    _program: Program
    _parameter_names: tuple[str, ...]
    _arity: int
    _key: str  # its def's name, what tells it from other callees, and a step for each gradient that is taken of it
    _key_source: str  # the text of that def

    def __call__(self, /, *arguments: Any, out: Any = None, **named: Any) -> Any: ...

    def _gradient_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Callee": ...


CALLEES: "WeakValueDictionary[str, Callee]" = WeakValueDictionary()  # by the keys that PyTorch's graphs hold


def gradient_key(key: str, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> str:
    return f"{key}/{json.dumps([inputs, outputs])}"


class SavedPrograms:
    """Lets `torch.export.load` find our operator, whichever library is imported first, without importing PyTorch.

    It is an import finder that finds nothing, and only notices when PyTorch's loader is about to be imported.
    """

    define: Callable[[str, str], Callee]  # takes a text and the name of a def in it

    def enable(self, define: Callable[[str, str], Callee]) -> None:
        self.define = define
        if _LOADS_SAVED_PROGRAMS in sys.modules:
            self.find_spec(_LOADS_SAVED_PROGRAMS)
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        if name == _LOADS_SAVED_PROGRAMS:
            import_module("polyevo.runtime.call.custom_operator")


SAVED_PROGRAMS = SavedPrograms()
