"""Finds or makes the trace for each call of a function, and runs the function itself where there can be none."""

import inspect
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import torch
from torch import fx, nn

from polyevo._core.errors import BoundsError
from polyevo._core.notices import warn
from polyevo.runtime.torch_private import (
    are_functorch_transforms_active,
    dispatch_stack_length,
    is_in_forward_ad,
    tree_leaves,
)
from polyevo.torch._autogen.dynamo import MISS, DynamoFrame, FunctionCall
from polyevo.torch._autogen.trace import TracedGraph
from polyevo.torch._autogen.vetting import is_vetting, vet
from polyevo.torch._lowering import Refused, Unsupported

_MOST_KINDS = 512
_MOST_VALUES = 64  # of Python numbers and the like, in calls of one kind
_MOST_FAILURES = 3  # code that fills a cache on its first call can be traced on its second
_tracing = threading.RLock()
os.register_at_fork(before=_tracing.acquire, after_in_parent=_tracing.release, after_in_child=_tracing.release)


def is_traced_by_others() -> bool:
    """Such a tracer must see PyTorch's own operators. It may be this one, for a function that calls this function."""
    if torch.compiler.is_dynamo_compiling() or torch.jit.is_tracing() or is_vetting.get():
        return True
    return bool(dispatch_stack_length())


@dataclass
class Caller:
    """What is known of one traced function or module."""

    frame: DynamoFrame | None = None  # of the latest call, if that ran kernels
    warned: set[str] = field(default_factory=set)

    @property
    def latest(self) -> TracedGraph | None:
        return self.frame.compute if self.frame and isinstance(self.frame.compute, TracedGraph) else None


@dataclass
class _Kind:
    """The calls that look alike from outside. The guards tell them apart."""

    frames: list[DynamoFrame] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # the reasons of those in a row that left no guards


class Tracer:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.__wrapped__ = function
        self._name = name
        self._kinds: dict[Hashable, _Kind] = {}

    def run(self, caller: Caller, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        call, kind = FunctionCall(self.__wrapped__, arguments, keywords), None
        try:
            if are_functorch_transforms_active() or is_in_forward_ad():
                raise Unsupported("torch.func or forward-mode differentiation: kernels cannot be transformed")
            if (latest := caller.frame) and (result := latest.run(call)) is not MISS:
                return result
            kind = self._kind_of(call)
            return self._run_another(caller, call, kind, latest)
        except (BoundsError, Refused):
            reason = None  # the eager call raises PyTorch's own error
        except Unsupported as error:
            caller.frame, reason = None, str(error)
        try:
            result = call.run()
        except Exception:
            if kind and len(kind.failures) < _MOST_FAILURES:
                kind.failures.clear()  # a call that PyTorch refuses says nothing of the next
            raise
        if reason and reason not in caller.warned:
            caller.warned.add(reason)
            warn(f"{self._name} runs eagerly, without generated kernels. {reason}")
        return result

    def _kind_of(self, call: FunctionCall) -> _Kind:
        key = torch.is_grad_enabled(), *call.keywords, *_outline((*call.arguments, *call.keywords.values()))
        if key not in self._kinds and len(self._kinds) >= _MOST_KINDS:
            self._kinds.clear()
        return self._kinds.get(key) or self._kinds.setdefault(key, _Kind())

    def _run_another(self, caller: Caller, call: FunctionCall, kind: _Kind, tried: DynamoFrame | None) -> Any:
        def attempt(frames: Sequence[DynamoFrame]) -> Any:
            for frame in frames:
                if (result := frame.run(call)) is not MISS:
                    caller.frame = frame
                    return result
            return MISS

        if (result := attempt([each for each in kind.frames if each is not tried])) is not MISS:
            return result
        if len(kind.failures) >= _MOST_FAILURES:
            raise Unsupported(kind.failures[-1])
        with _tracing:
            # Another thread may have been tracing this call, and guards fail while FX has `nn.Module` patched.
            kind.frames = [each for each in kind.frames if not each.is_forgotten]
            frame = next((each for each in kind.frames if each.serves(call)), None) or self._trace(call, kind)
        while (result := attempt([frame])) is MISS:
            with _tracing:
                if not frame.serves(call):
                    raise Unsupported("What it reads changes while it runs")
        return result

    def _trace(self, call: FunctionCall, kind: _Kind) -> DynamoFrame:
        if len(kind.frames) >= _MOST_VALUES:
            raise Unsupported("A Python value keeps changing, and each is compiled in. Make it a tensor")
        frame = DynamoFrame()
        try:
            inputs = frame.capture(call)
        except Unsupported as error:
            kind.failures.append(str(error))
            raise
        try:
            title = "traced_" + re.sub(r"\W+", "", self._name, flags=re.ASCII)
            trace = TracedGraph(frame.graph.forward, inputs, _names(call), title)
            vet(call, frame, trace, inputs)
            frame.compute = trace
        except Unsupported as error:
            frame.compute = partial(_refuse, str(error))
        kind.frames, kind.failures = [frame, *kind.frames], []
        return frame


def _refuse(reason: str, *_: Any) -> NoReturn:
    raise Unsupported(reason)


def _outline(values: Sequence[Any]) -> Iterator[object]:
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.layout is not torch.strided or value.is_nested or nn.parameter.is_lazy(value):
                raise Unsupported("A sparse, nested or uninitialised tensor: kernels take only dense ones")
            yield value.shape, value.stride(), value.dtype, value.device, value.requires_grad
        elif isinstance(value, nn.Module):
            yield type(value), *(each for each in vars(value).values() if type(each) in (bool, str))
            yield from _outline([*value._parameters.values(), *value._buffers.values(), *value._modules.values()])
        elif type(value) in (tuple, list, dict):
            yield len(value)
            yield from _outline(list(value.values()) if type(value) is dict else value)
        elif isinstance(value, fx.Proxy):
            raise Unsupported("torch.fx: it must record PyTorch's own operators")
        else:
            yield value if type(value) is bool else getattr(value, "__code__", type(value))


def _names(call: FunctionCall) -> dict[int, str]:
    try:
        named = inspect.signature(call.function).bind(*call.arguments, **call.keywords).arguments
    except (TypeError, ValueError):  # a builtin has no signature
        named = {}
    by_id = {id(value): name for name, value in named.items()}
    names: dict[int, str] = {}
    for value in tree_leaves((call.arguments, call.keywords)):
        for prefix, part in value.named_modules() if isinstance(value, nn.Module) else ():
            own = *part.named_parameters(prefix, recurse=False), *part.named_buffers(prefix, recurse=False)
            for name, tensor in own:
                names.setdefault(id(tensor), name)
        names.setdefault(id(value), by_id.get(id(value), "input"))
    return names
