"""Finds or makes the trace for each call of a function, and runs the function itself where there can be none."""

import contextlib
import inspect
import os
import re
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import torch
from torch import nn

from polyevo._core.errors import BoundsError, LateBoundsError
from polyevo._core.notices import warn
from polyevo._lookup.shipped import ShippedResults
from polyevo.runtime.torch_private import (
    are_functorch_transforms_active,
    dispatch_stack_length,
    is_in_forward_ad,
    tree_leaves,
)
from polyevo.torch._autogen.dynamo import MISS, DynamoFrame, FunctionCall, Varying
from polyevo.torch._autogen.families import CallFamily, family_key, layouts_of
from polyevo.torch._autogen.trace import TracedGraph
from polyevo.torch._autogen.vetting import is_vetting, vet
from polyevo.torch._lowering import Refused, Unsupported
from polyevo.torch._lowering.symbols.values import is_symbolic

_MOST_FAMILIES = 512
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


class Tracer:
    def __init__(
        self, function: Callable[..., Any], name: str, dynamic: bool | None, shipped: ShippedResults | None
    ) -> None:
        self.__wrapped__ = function
        self._name, self.dynamic, self.shipped = name, dynamic, shipped
        self._families: dict[Hashable, CallFamily] = {}

    @property
    def title(self) -> str:
        return "traced_" + re.sub(r"\W+", "", self._name, flags=re.ASCII)

    def run(self, caller: Caller, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        call, family = FunctionCall(self.__wrapped__, arguments, keywords), None
        try:
            if are_functorch_transforms_active() or is_in_forward_ad():
                raise Unsupported("torch.func or forward-mode differentiation: kernels cannot be transformed")
            # A shape that has a trace of its own keeps it, and so keeps what was tuned for it.
            latest = caller.frame if caller.frame and not caller.frame.is_open else None
            if latest and (result := latest.run(call)) is not MISS:
                return result
            key, tensors = family_key(call)
            if key not in self._families and len(self._families) >= _MOST_FAMILIES:
                self._families.clear()
            family = self._families.get(key) or self._families.setdefault(key, CallFamily())
            return self._run_another(caller, call, family, tensors, latest)
        except LateBoundsError:
            raise  # which is not this call's
        except (BoundsError, Refused):
            reason = None  # the eager call raises PyTorch's own error
        except Unsupported as error:
            caller.frame, reason = None, str(error)
        try:
            result = call.run()
        except Exception:
            for kind in (family.kinds.get(layouts_of(tensors)), family.opened) if family else ():
                if kind and len(kind.failures) < _MOST_FAILURES:
                    kind.failures.clear()  # a call that PyTorch refuses says nothing of the next
            raise
        if reason and reason not in caller.warned:
            caller.warned.add(reason)
            warn(f"{self._name} runs eagerly, without generated kernels. {reason}")
        return result

    def _run_another(
        self,
        caller: Caller,
        call: FunctionCall,
        family: CallFamily,
        tensors: Sequence[torch.Tensor],
        tried: DynamoFrame | None,
    ) -> Any:
        def attempt(frames: Sequence[DynamoFrame]) -> Any:
            for frame in frames:
                if (result := frame.run(call)) is not MISS:
                    caller.frame = frame
                    return result
            return MISS

        kinds = [each for each in (family.kinds.get(layouts_of(tensors)), family.opened) if each]
        if (result := attempt([each for kind in kinds for each in kind.frames if each is not tried])) is not MISS:
            return result
        for kind in kinds:
            if len(kind.failures) >= _MOST_FAILURES:
                raise Unsupported(kind.failures[-1])
        with _tracing:
            # Another thread may have been tracing this call, and guards fail while FX has `nn.Module` patched.
            kinds = [family.kind_for(tensors), family.opened]
            for kind in kinds:
                kind.frames = [each for each in kind.frames if not each.is_forgotten]
            serving = (each for kind in kinds for each in kind.frames if each.serves(call))
            frame = next(serving, None) or self._trace(call, family, tensors)
        while (result := attempt([frame])) is MISS:
            with _tracing:
                if not frame.serves(call):
                    raise Unsupported("What it reads changes while it runs")
        return result

    def _trace(self, call: FunctionCall, family: CallFamily, tensors: Sequence[torch.Tensor]) -> DynamoFrame:
        kind = family.kind_for(tensors)
        if len(kind.frames) >= _MOST_VALUES:
            raise Unsupported("A Python value keeps changing, and each is compiled in. Make it a tensor")
        may_open = not family.is_fixed and self.dynamic is not False and len(family.opened.frames) < _MOST_VALUES
        varying = family.varying(tensors, self.dynamic) if may_open else []
        frame = None
        try:
            with contextlib.suppress(*[Unsupported] * bool(varying)):
                frame = self._frame(call, varying, may_open)
            if frame is None or (frame.is_open and not isinstance(frame.compute, TracedGraph)):
                fixed = self._frame(call, [], may_open=False)
                family.is_fixed = isinstance(fixed.compute, TracedGraph)
                # Code that has no kernels either way is then refused at all sizes, with no further trace.
                frame = fixed if family.is_fixed or frame is None else frame
        except Unsupported as error:
            (family.opened if varying else kind).failures.append(str(error))
            raise
        home = family.opened if frame.is_open else kind
        home.frames, kind.failures, family.opened.failures = [frame, *home.frames], [], []
        return frame

    def _frame(self, call: FunctionCall, varying: Varying, may_open: bool) -> DynamoFrame:
        """Raises Unsupported only where Dynamo gives no guards. Any other refusal is what the frame computes."""
        frame = DynamoFrame()
        inputs = frame.capture(call, varying)
        frame.is_open = may_open and is_symbolic(frame.likes)
        likes = [
            like if frame.is_open and is_symbolic(like) else own for own, like in zip(inputs, frame.likes, strict=True)
        ]
        try:
            trace = TracedGraph(frame.graph.forward, inputs, likes, _names(call), self.title, self.shipped)
            vet(call, frame, trace, inputs)
            frame.guard(inputs, likes, trace.serves)
            frame.compute = trace
        except Unsupported as error:
            frame.compute = partial(_refuse, str(error))
        return frame


def _refuse(reason: str, *_: Any) -> NoReturn:
    raise Unsupported(reason)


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
