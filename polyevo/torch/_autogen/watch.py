"""Guards what Dynamo reads and leaves unguarded: the methods of classes, the environment, and a few things more."""

import builtins
import collections
import functools
import inspect
import math
import operator
import os
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.nn.modules import module as modules

from polyevo.torch._lowering import Unsupported

Aspect = Callable[[Any], Any]
_IS_IMMUTABLE = 1 << 8  # a flag of the types that are written in C
_LIBRARIES = sysconfig.get_path("stdlib"), "<frozen ", "site-packages", "dist-packages"
_PURE_PACKAGES = {"torch", "_operator", "builtins", "math", "einops"}
_FILLED_ON_USE = "torch.ops.", "numpy.", "polyevo."  # modules that gain members as a kernel is built
_ENVIRONMENT = os.environ, os.environb, os.getenv, os.getenvb
_QUERIES = sys.getrecursionlimit, torch.is_inference_mode_enabled, torch.cuda.is_initialized
_GLOBAL_HOOKS = (
    modules._global_forward_hooks,
    modules._global_forward_pre_hooks,
    modules._global_backward_hooks,
    modules._global_backward_pre_hooks,
)


class Reading(NamedTuple):
    """An object that the traced code has read."""

    value: Any
    again: Callable[[Any], Any]  # gives what another call has in its place


class ExtraGuards:
    """Raises Unsupported where the graph differs from the code in a way that no guard can tell."""

    def __init__(self, readings: Iterable[Reading], graph: fx.GraphModule) -> None:
        readings = list(readings)
        values = [each.value for each in readings]
        _check_graph(graph)
        for value in values:
            _check_value(value)
        kinds = {base for each in values for base in (each if isinstance(each, type) else type(each)).__mro__}
        self._classes = [vars(kind) for kind in kinds if not kind.__flags__ & _IS_IMMUTABLE]
        self._members = list(map(dict, self._classes))
        members = [each for kind in self._members for each in kind.values()]
        names = {each: set(_names_in(each.__code__)) for each in (*values, *members) if _is_users_function(each)}
        used = set[str]().union(*names.values())
        self._aspects = [(again, each, each(value)) for value, again in readings for each in _aspects(value, used)]
        # A new global would hide a builtin.
        absent = [(each.__globals__.keys(), own & vars(builtins).keys()) for each, own in names.items()]
        self._absent = [(scope, own - scope) for scope, own in absent if own - scope]
        scopes = {each for each in values if isinstance(each, types.ModuleType)}
        self._scopes = [vars(each) for each in scopes if not f"{each.__name__}.".startswith(_FILLED_ON_USE)]
        self._sizes = list(map(len, self._scopes))  # as in `getattr(settings, "scale", 1)`
        self._tables = list(_GLOBAL_HOOKS) if torch.nn.Module in kinds else []
        if any(each is part for each in values for part in _ENVIRONMENT):
            self._tables.append(os.environ._data)  # type: ignore[attr-defined]
        self._contents = list(map(dict, self._tables))

    def holds(self, call: Any) -> bool:
        if self._tables != self._contents or list(map(len, self._scopes)) != self._sizes:
            return False
        for scope, names in self._absent:
            if not scope.isdisjoint(names):
                return False
        try:
            for again, aspect, expected in self._aspects:
                if aspect(again(call)) != expected:
                    return False
        except Exception:  # this call has something else there, or nothing
            return False
        try:
            if self._classes == self._members:
                return True
        except (RuntimeError, ValueError):  # a tensor or an array was replaced
            pass
        return self._has_the_same_methods()

    def _has_the_same_methods(self) -> bool:
        """Dynamo guards the other values of a class, if the code reads them."""
        members = list(map(dict, self._classes))
        if list(map(_methods, members)) != list(map(_methods, self._members)):
            return False
        self._members = members
        return True


def _aspects(value: Any, used: set[str]) -> Iterator[Aspect]:
    """What Dynamo takes to be constant about a value, where the user's code has the names `used`."""
    if isinstance(value, float) and value == 0:
        yield functools.partial(math.copysign, 1)
    elif isinstance(value, torch.Tensor):
        if used & {"is_leaf", "grad_fn"}:
            yield operator.attrgetter("is_leaf")
        if used & {"getattr", "hasattr"}:
            yield functools.partial(_attributes_among, used)
    elif isinstance(value, torch.nn.Module):
        if torch.__version__ < "2.11":  # an attribute of its own may hide a method
            yield functools.partial(_attributes_among, {name for kind in type(value).__mro__ for name in vars(kind)})
    elif any(value is each for each in _QUERIES):
        yield operator.call
    elif isinstance(value, types.FunctionType):
        if value.__module__ == "torch.distributed.distributed_c10d":
            yield lambda _: torch.distributed.is_initialized() and _place_in_the_world()
        elif used & {"getattr", "hasattr"}:
            yield functools.partial(_attributes_among, used)
    elif type(value).__module__.startswith("polyevo._kernel"):  # a kernel fills its caches as it runs
        return
    elif type(value).__dictoffset__ and not isinstance(value, type | types.ModuleType):
        yield lambda each: set(each.__dict__)


def _attributes_among(names: set[str], value: Any) -> set[str]:
    return names.intersection(value.__dict__)


def _place_in_the_world() -> tuple[int, int]:
    return torch.distributed.get_rank(), torch.distributed.get_world_size()


def _is_users_function(value: Any) -> bool:
    return type(value) is types.FunctionType and not any(each in value.__code__.co_filename for each in _LIBRARIES)


def _names_in(code: types.CodeType) -> Iterator[str]:
    """With its strings, which `getattr` may take."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant


def _methods(members: Mapping[str, Any]) -> dict[str, int | None]:
    """With the names of the other members, since a new one may hide that of a base class."""
    return {
        name: id(value) if callable(value) or hasattr(type(value), "__get__") else None
        for name, value in members.items()
        if name not in ("__slotnames__", "__annotations__")  # Python adds these on first use
    }


def _check_value(value: Any) -> None:
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        owner, value = value.__self__, getattr(value, "__func__", value)
    else:
        owner = value
    if issubclass(owner if isinstance(owner, type) else type(owner), random.Random):
        raise Unsupported("random: it draws numbers in Python")
    if isinstance(value, collections.deque) and torch.__version__ < "2.6":
        raise Unsupported("deque: this release of Dynamo does not notice when the code changes one")
    # Dynamo skips the cache. Libraries cache what is constant, but a user's cache may hold a draw or an old setting.
    if isinstance(value, functools._lru_cache_wrapper):
        function = inspect.unwrap(value)
        if _is_users_function(function) or not isinstance(function, types.FunctionType):
            raise Unsupported(f"functools.cache: a trace would not use what {function!r:.80} has kept")
    is_constant = _is_users_function(value) and hasattr(value, "_dynamo_marked_constant")
    if is_constant and not str(value.__module__).startswith("polyevo."):  # ours read only their arguments
        raise Unsupported(f"{value.__name__}: nothing guards what it reads, since its result is assumed constant")


def _check_graph(graph: fx.GraphModule) -> None:
    """Dynamo does not look into a function that is marked `allow_in_graph`."""
    for part in graph.modules():
        for node in part.graph.nodes if isinstance(part, fx.GraphModule) else ():
            function = node.target
            if isinstance(function, types.FunctionType) and function.__module__.split(".")[0] not in _PURE_PACKAGES:
                raise Unsupported(f"{function.__name__}: nothing guards what it reads, since it is allowed in graphs")
