"""`autogen` and `autogen_loss`."""

import inspect
import sys
import types
import weakref
from collections.abc import Callable
from functools import partial, update_wrapper, wraps
from typing import Any, TypeVar

from torch import nn

from polyevo._core.errors import ArgumentError
from polyevo._lookup.shipped import Results, ShippedResults, read_results
from polyevo.torch._autogen.dynamo import FunctionCall
from polyevo.torch._autogen.exporting import exported, is_being_exported
from polyevo.torch._autogen.tracer import Caller, Tracer, is_traced_by_others
from polyevo.tuner.trials import Tuning

ModuleClass = TypeVar("ModuleClass", bound=type[nn.Module])

# Apart from the modules, so that they are copied and pickled as before. Traces belong to the class, since much code
# makes a new loss object for each step.
_callers: "weakref.WeakKeyDictionary[Any, Caller]" = weakref.WeakKeyDictionary()
_subclasses: dict[tuple[type[nn.Module], bool | None, ShippedResults | None], type[nn.Module]] = {}


def autogen(code: Callable[..., Any], *, dynamic: bool | None = None, results: Results = None) -> Any:
    """A function or module that computes the same with one generated kernel forwards and one backwards.

    `.source` shows the kernels of the latest call, and `.tune(seconds=...)` tunes them. A module shares its
    parameters and all other state with the original. The arguments' sizes become symbolic once they keep changing; with
    `dynamic=True` they are from the first call, and with False never. `results` is as in `polyevo.define`.
    """
    if dynamic is not None and not isinstance(dynamic, bool):
        raise ArgumentError(f"dynamic must be True, False or None, but it is {dynamic!r}")
    shipped = read_results(results)
    if isinstance(code, nn.Module):
        module = object.__new__(_traced_subclass(type(code), dynamic, shipped))
        object.__setattr__(module, "__dict__", vars(code))
        return module
    if isinstance(code, type) or not callable(code):
        hint = " For a module's class, use autogen_loss." if isinstance(code, type) else ""
        raise ArgumentError(f"autogen takes a function or a module, but got {code!r:.80}.{hint}")
    return _TracedFunction(code, dynamic, shipped)


def autogen_loss(loss: ModuleClass) -> ModuleClass:
    """Decorates a module's class: its instances run as under `autogen`, unless given `use_autogen=False`."""
    if not isinstance(loss, type) or not issubclass(loss, nn.Module):
        raise ArgumentError(f"autogen_loss takes a subclass of torch.nn.Module, but got {loss!r:.80}")
    # Others may be using a class that is bound to its name already. One that is being defined must stay the same
    # class, or `super(Name, self)` would never get past it.
    is_in_use = getattr(sys.modules.get(loss.__module__), loss.__name__, None) is loss
    return _traced_subclass(loss) if is_in_use else _make_traced(loss)  # type: ignore[return-value]


class _TracedFunction:
    def __init__(self, function: Callable[..., Any], dynamic: bool | None, shipped: ShippedResults | None) -> None:
        update_wrapper(self, function, updated=())
        self._tracer = Tracer(function, getattr(function, "__name__", type(function).__name__), dynamic, shipped)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if is_traced_by_others():
            if is_being_exported():
                return exported(FunctionCall(self._tracer.__wrapped__, arguments, keywords), self._tracer.title)
            return self._tracer.__wrapped__(*arguments, **keywords)
        return self._tracer.run(_caller(self), arguments, keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        function = self._tracer.__wrapped__
        name = getattr(function, "__name__", "")
        is_decorated = getattr(sys.modules.get(self.__module__), name, None) is self
        return (
            name
            if is_decorated
            else (partial(autogen, dynamic=self._tracer.dynamic, results=self._tracer.shipped), (function,))
        )

    @property
    def source(self) -> str:
        return _source(self)

    def tune(self, /, *arguments: Any, **options: Any) -> list[Tuning]:
        return _tune(self, *arguments, **options)


def _caller(traced: Any) -> Caller:
    return _callers.get(traced) or _callers.setdefault(traced, Caller())


def _source(traced: Any) -> str:
    trace = _caller(traced).latest
    return "\n\n".join(lowered.source for lowered in trace.kernels) if trace else ""


def _tune(traced: Any, /, *arguments: Any, seconds: float | None = 60, **options: Any) -> list[Tuning]:
    """Tune the kernels of a call with these arguments, or else of the latest call. They share the seconds."""
    if arguments:
        traced(*arguments)
    if (trace := _caller(traced).latest) is None:
        raise ArgumentError("there are no kernels to tune: it has not been called, or its latest call ran eagerly")
    sizes = trace.latest_sizes
    share = seconds / max(len(trace.kernels), 1) if isinstance(seconds, int | float) else seconds
    return [
        tuning
        for lowered in trace.kernels
        if (tuning := lowered.tune([lowered.examples(sizes)], seconds=share, **options))
    ]


def _make_traced(
    kind: type[nn.Module], dynamic: bool | None = None, shipped: ShippedResults | None = None
) -> type[nn.Module]:
    tracer, initialise, find = Tracer(kind.forward, kind.__name__, dynamic, shipped), kind.__init__, kind.__getattr__

    @wraps(initialise)
    def __init__(self: nn.Module, *arguments: Any, use_autogen: bool | None = None, **keywords: Any) -> None:
        initialise(self, *arguments, **keywords)
        if use_autogen is not None:
            self.use_autogen = use_autogen

    @wraps(kind.forward)
    def forward(self: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        if not self.use_autogen or is_traced_by_others():
            if self.use_autogen and is_being_exported():
                return exported(FunctionCall(tracer.__wrapped__, (self, *arguments), keywords), tracer.title)
            return tracer.__wrapped__(self, *arguments, **keywords)
        return tracer.run(_caller(self), (self, *arguments), keywords)

    def __getattr__(self: nn.Module, name: str) -> Any:
        try:
            return find(self, name)  # a submodule may be called `source`
        except AttributeError:
            if name not in ("source", "tune"):
                raise
        return _source(self) if name == "source" else partial(_tune, self)

    __init__.__signature__ = _with_switch(inspect.signature(initialise))  # type: ignore[attr-defined]
    kind.__init__, kind.forward, kind.__getattr__, kind.use_autogen = __init__, forward, __getattr__, True
    return kind


def _with_switch(signature: inspect.Signature) -> inspect.Signature:
    switch = inspect.Parameter("use_autogen", inspect.Parameter.KEYWORD_ONLY, default=True, annotation=bool)
    parameters = {switch.name: switch, **signature.parameters}.values()
    return signature.replace(parameters=sorted(parameters, key=lambda each: each.kind))


def _traced_subclass(
    base: type[nn.Module], dynamic: bool | None = None, shipped: ShippedResults | None = None
) -> type[nn.Module]:
    def __reduce_ex__(self: nn.Module, protocol: int) -> Any:
        return _new_traced, (base, dynamic, shipped), self.__getstate__()

    members = {"__module__": __name__, "__doc__": base.__doc__, "__reduce_ex__": __reduce_ex__}
    if base.__module__ == __name__:
        return base if (dynamic, shipped) == (None, None) else _traced_subclass(base.__bases__[0], dynamic, shipped)
    if (base, dynamic, shipped) not in _subclasses:
        _subclasses[base, dynamic, shipped] = _make_traced(type(base.__name__, (base,), members), dynamic, shipped)
    return _subclasses[base, dynamic, shipped]


def _new_traced(base: type[nn.Module], dynamic: bool | None = None, shipped: ShippedResults | None = None) -> nn.Module:
    """Users' pickles name this function, so it must keep its name and place."""
    return object.__new__(_traced_subclass(base, dynamic, shipped))
