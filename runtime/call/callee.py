"""A kernel, as PyTorch's autograd, transforms and graphs see it."""

import json
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from polyevo.dsl.program import Program, Variable

_LOADS_SAVED_PROGRAMS = "torch._export.serde.serialize"


class OwnGradient(NamedTuple):
    """A backward kernel that the user wrote. It takes the gradient of every float output."""

    kernel: "Callee"
    inputs: tuple[int, ...]  # the positions of the parameters whose gradients it gives
    summed: tuple[tuple[int, ...], ...]  # for each, the dimensions of `vmap` that the parameter lacks


class Transformable(Protocol):
    """Each of its derivatives and batched forms is another, so PyTorch's transforms compose in any order."""

    _program: Program
    _own_gradient: OwnGradient | None

    def __call__(self, /, *arguments: Any) -> Any: ...

    def _backward_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Transformable":
        """What gives the gradients of the parameters at these positions, from those of the outputs at these.

        With `_own_gradient` it takes and gives all that that does.
        """

    def _tangent_for(self, inputs: tuple[int, ...]) -> "Transformable":
        """(arguments..., zeros like each float output..., tangents of these inputs...) -> those outputs' tangents."""

    def _batched_for(self, positions: tuple[int, ...]) -> "Transformable":
        """With a leading dimension on the parameters at these positions, and on every output."""


class Callee(Transformable, Protocol):
    _parameter_names: tuple[str, ...]
    _arity: int
    _key: str  # its def's name, what tells it from other callees, and the steps that lead to it from that def
    _key_source: str  # the text of that def

    def __call__(self, /, *arguments: Any, out: Any = None, **named: Any) -> Any: ...

    def _backward_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Callee": ...

    def _tangent_for(self, inputs: tuple[int, ...]) -> "Callee": ...

    def _batched_for(self, positions: tuple[int, ...]) -> "Callee": ...

    def _operations(self, shapes: Sequence[Sequence[int]], constants: Sequence[int]) -> int:
        """The arithmetic of one call, as the advisor counts it."""


CALLEES: "WeakValueDictionary[str, Callee]" = WeakValueDictionary()  # by the keys that PyTorch's graphs hold


def derived_key(key: str, step: Sequence[object]) -> str:
    """The last `/` of the result comes before the step, which is JSON."""
    return f"{key}/" + json.dumps(step).replace("/", r"\u002f")


def float_positions(variables: Sequence[Variable]) -> tuple[int, ...]:
    return tuple(at for at, each in enumerate(variables) if each.dtype.is_float)


def as_results(result: Any) -> tuple[Any, ...]:
    """One for each output."""
    return result if isinstance(result, tuple) else (result,)


def as_result(results: Sequence[Any]) -> Any:
    """As a call gives them."""
    return results[0] if len(results) == 1 else tuple(results)


class SavedPrograms:
    """Lets `torch.export.load` find our operator, whichever library is imported first, without importing PyTorch.

    It is an import finder that finds nothing, and only notices when PyTorch's loader is about to be imported.
    """

    kernel_at: Callable[[str, str], Callee]  # takes a callee's `_key` and `_key_source`

    def enable(self, kernel_at: Callable[[str, str], Callee]) -> None:
        self.kernel_at = kernel_at
        if _LOADS_SAVED_PROGRAMS in sys.modules:
            self.find_spec(_LOADS_SAVED_PROGRAMS)
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        if name == _LOADS_SAVED_PROGRAMS:
            import_module("polyevo.runtime.call.custom_operator")


SAVED_PROGRAMS = SavedPrograms()
