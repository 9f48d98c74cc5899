"""A kernel, as PyTorch's autograd and graphs see it."""

from typing import Any, Protocol
from weakref import WeakValueDictionary

from polyevo.dsl.program import Program


class Callee(Protocol):
    _program: Program
    _parameter_names: tuple[str, ...]
    _arity: int
    _key: str

    def __call__(self, /, *arguments: Any, out: Any = None, **named: Any) -> Any: ...

    def _gradient_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Callee": ...


CALLEES: "WeakValueDictionary[str, Callee]" = WeakValueDictionary()  # by the keys that PyTorch's graphs hold
