"""Everything that a call's trace depends on: its arguments, and what the code can reach from where it stands.

A trace has numbers and branches built in, so it may serve only calls whose survey has the same key.
"""

import argparse
import dis
import importlib.util
import pickle
import random
import sys
import sysconfig
import threading
import types
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.optim.lr_scheduler import LRScheduler

from polyevo.torch._autogen.snapshot import Snapshot
from polyevo.torch._lowering import Unsupported

_MOST_OBJECTS = 20_000
_ATOMS = {type(None), bool, torch.dtype, torch.device}
_VALUES = {float, int, complex, str, bytes}
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_NOT_FOR_CALLS = {"__init__", "__repr__", "__eq__", "__hash__", "__getstate__", "__setstate__"}
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_RECORDS = (types.SimpleNamespace, argparse.Namespace, UserDict, UserList, ChainMap, LRScheduler)
_ABSENT = object()


class TooLarge(Exception):
    """The survey itself would cost more than the kernels save."""


class _Itself:
    """Equal only for the same object, whose address it keeps from being reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value


class Survey:
    """The key has two parts: `facts` about structure, and `values`, of which a caller may bring ever new ones."""

    def __init__(
        self, function: Callable[..., Any], arguments: Any, keywords: Any, snapshot: Snapshot | None = None
    ) -> None:
        self.tensors: list[torch.Tensor] = []
        self.hooked: list[nn.Module] = []
        self._facts: list[Any] = [len(arguments), *keywords]
        self._values: list[Hashable] = []
        self._seen: dict[int, int] = {}
        self._snapshot = snapshot
        self._has_iterator = self._calls_next = False
        for value in (*arguments, *keywords.values(), function):
            self._visit(value)
        if self._has_iterator and self._calls_next:
            raise Unsupported("next: it may advance an iterator, which a kernel would not")
        self.facts: Hashable = tuple(self._facts)
        self.values: Hashable = tuple(self._values)

    def _visit(self, value: Any) -> None:
        kind, note = type(value), self._facts.append
        if kind in _ATOMS:
            return note(value)
        if kind in _VALUES:
            note(kind)
            return self._values.append(repr(value))  # which tells 0.0 from -0.0, and equals itself for NaN
        if isinstance(value, tuple):  # whether equal ones are one object is chance
            note((kind, len(value)))
            if len(value) > _MOST_OBJECTS:
                raise TooLarge
            return self._visit_all(value if kind is tuple else (*value, kind))
        if (position := self._seen.get(id(value))) is not None:
            return note(("again", position))
        self._seen[id(value)] = len(self._seen)
        note(kind)
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            if value.layout is not torch.strided or value.is_nested:
                raise Unsupported("A sparse or nested tensor: kernels take only dense ones")
            if attributes := vars(value):
                self._visit_entries(attributes, attributes)
            return note((value.shape, value.stride(), value.dtype, value.device, value.requires_grad))
        if len(self._facts) > _MOST_OBJECTS:
            raise TooLarge
        return self._visit_object(value)

    def _visit_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._visit(value)

    def _visit_object(self, value: Any) -> None:
        if isinstance(value, nn.Module):
            self._visit_module(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, dict):
            self._facts.append(len(value))
            self._visit_entries(value, value)
            self._visit_attributes(value)
        elif isinstance(value, list | set | deque):
            self._keep(value)
            self._visit(tuple(value))
            self._visit_attributes(value)
        elif isinstance(value, fx.Proxy):
            raise Unsupported("torch.fx: it must record PyTorch's own operators")
        elif isinstance(value, types.MethodType):
            self._visit_all((value.__self__, value.__func__))
        elif isinstance(value, partial):
            self._visit_all((value.func, value.args, value.keywords))
        elif isinstance(value, staticmethod | classmethod | property):
            self._visit(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, np.ndarray | np.generic):
            self._values.append((value.dtype, value.shape, value.tobytes()))
        elif isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            self._values.append(pickle.dumps(value))  # so that a draw shows as a change
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            self._visit_holder(value)

    def _visit_holder(self, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            self._facts.append(_Itself(value))
            if _is_users(value.__name__):
                self._visit_entries(vars(value), [name for name in vars(value) if not name.startswith("__")])
        elif _is_ours_or_torch(type(value).__module__) and hasattr(value, "__wrapped__"):  # traced code in traced code
            self._visit(value.__wrapped__)
        elif isinstance(value, threading.local):
            raise Unsupported("threading.local: code is traced in a thread of its own")
        elif isinstance(value, torch.optim.Optimizer):
            for group in value.param_groups:
                self._visit_entries(group, [name for name in group if name != "params"])
        elif isinstance(value, ContextVar | weakref.ref):
            self._visit(value.get(None) if isinstance(value, ContextVar) else value())
        elif isinstance(value, types.MappingProxyType):
            self._visit(tuple(value.items()))
        elif hasattr(value, "__dict__") and _has_plain_attributes(value.__class__):
            self._visit_attributes(value)
        else:
            self._values.append(_Itself(value))
            self._has_iterator |= isinstance(value, Iterator)
            self._visit_attributes(value)

    def _visit_attributes(self, value: Any) -> None:
        if _has_plain_attributes(kind := value.__class__):  # which for a weak proxy is not its type
            if hasattr(value, "__dict__"):
                self._visit_entries(vars(value), vars(value))
            self._visit_all((*(getattr(value, name, None) for name in _slots(kind)), kind))

    def _visit_module(self, module: nn.Module) -> None:
        own = vars(module)
        self._visit_entries(own, [name for name in own if name not in _MODULE_INTERNALS])
        for name in ("_parameters", "_buffers", "_modules"):
            if own[name] or self._snapshot:
                self._visit_entries(own[name], own[name])
        if any(map(own.get, _HOOKS)):
            self.hooked.append(module)
            self._facts.append("hooked")
        self._visit(type(module))

    def _visit_class(self, kind: type) -> None:
        self._facts.append(kind)
        for base in _users_classes(kind):
            for name, value in list(vars(base).items()):
                if not name.startswith("__") or (isinstance(value, types.FunctionType) and name not in _NOT_FOR_CALLS):
                    if self._snapshot:
                        self._snapshot.keep_class_attribute(base, name)
                    self._visit(value)

    def _visit_function(self, function: types.FunctionType) -> None:
        self._facts.append(_Itself(function.__code__))
        if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
            self._visit_all((function.__defaults__, function.__kwdefaults__, *self._cells(function)))
        if _is_users(function.__globals__.get("__name__", "")):
            names, entered = _names_in(function.__code__), set[int]()
            self._calls_next |= "next" in names
            self._visit_globals(function.__globals__, names, entered)
            for name in _imports_in(function.__code__, function.__globals__.get("__package__")):
                self._enter(sys.modules.get(name), names, entered)
            if vars(function):
                self._visit_entries(vars(function), vars(function))

    def _cells(self, function: types.FunctionType) -> list[Any]:
        values = []
        for cell in function.__closure__ or ():
            try:
                values.append(cell.cell_contents)
            except ValueError:  # a variable that is not assigned yet
                continue
            if self._snapshot:
                self._snapshot.keep_cell(cell)
        return values

    def _visit_globals(self, scope: dict[str, Any], names: tuple[str, ...], entered: set[int]) -> None:
        entered.add(id(scope))
        for name in names:
            value = scope.get(name, _ABSENT)
            if self._snapshot:
                self._snapshot.keep_global(scope, name)
            if isinstance(value, types.ModuleType):  # as in `settings.TEMPERATURE`
                self._enter(value, names, entered)
            elif value is not _ABSENT:
                self._visit(value)

    def _enter(self, module: types.ModuleType | None, names: tuple[str, ...], entered: set[int]) -> None:
        if module and _is_users(module.__name__) and id(vars(module)) not in entered:
            if "getattr" in names:
                self._visit(module)
            else:
                self._visit_globals(vars(module), names, entered)

    def _visit_entries(self, entries: dict[Any, Any], keys: Iterable[Any]) -> None:
        self._keep(entries)
        for key in keys:
            self._facts.append(key)
            self._visit(entries[key])
        if len(self._facts) > _MOST_OBJECTS:
            raise TooLarge

    def _keep(self, container: Any) -> None:
        if self._snapshot:
            self._snapshot.keep_container(container)


@lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names_in(each)]
    return tuple(dict.fromkeys([*code.co_names, *inner]))


@lru_cache(maxsize=4096)
def _imports_in(code: types.CodeType, package: str | None) -> tuple[str, ...]:
    """The modules that its own `import` statements name."""
    found = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _imports_in(each, package)]
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (package or not level.argval):
            found.append(importlib.util.resolve_name("." * level.argval + step.argval, package))
    return tuple(found)


@lru_cache(maxsize=4096)
def _slots(kind: type) -> tuple[str, ...]:
    members = [item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items()]
    return tuple(name for name, value in members if isinstance(value, types.MemberDescriptorType))


def _is_ours_or_torch(module: str) -> bool:
    return module.partition(".")[0] in ("polyevo", "torch")


@lru_cache(maxsize=4096)
def _is_users(module: str) -> bool:
    """An installed library's globals are taken to be constant."""
    if _is_ours_or_torch(module) or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    return not (getattr(sys.modules.get(module), "__file__", None) or "").startswith(_INSTALLED)


@lru_cache(maxsize=4096)
def _users_classes(kind: type) -> tuple[type, ...]:
    return tuple(base for base in kind.__mro__ if _is_users(base.__module__))


@lru_cache(maxsize=4096)
def _has_plain_attributes(kind: type) -> bool:
    """A logger or a lock has state that no result depends on."""
    is_machinery = _is_ours_or_torch(kind.__module__) or kind.__module__.partition(".")[0] in sys.stdlib_module_names
    return issubclass(kind, _RECORDS) or not is_machinery
