"""Finds or makes the trace for each call of a function, and runs the function itself where there can be none."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from polyevo._core.errors import BoundsError
from polyevo._core.notices import warn
from polyevo.torch._autogen.capture import Call, autocasting
from polyevo.torch._autogen.survey import Survey, TooLarge
from polyevo.torch._autogen.trace import Trace
from polyevo.torch._lowering import Refused, Unsupported

_MOST_TRACES = 512
_MOST_VALUES = 32  # of Python numbers, in calls that are otherwise alike
_is_vetting = ContextVar("is_vetting", default=False)


def is_traced_by_others() -> bool:
    """Such a tracer must see PyTorch's own operators. It may be this one, for a function that calls this function."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or _is_vetting.get():
        return True
    return any(mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack())


class Tracer:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.__wrapped__ = function
        self._name = name
        self._traces: dict[Hashable, Trace | str] = {}  # or the reason why there is none
        self._values: Counter[int] = Counter()
        self._warned: set[str] = set()
        self._never: str | None = None

    def run(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Trace | None]:
        """The result, and the trace that gave it."""
        call = Call(self.__wrapped__, arguments, keywords)
        try:
            trace, tensors = self._find(call)
        except Unsupported as error:
            reason = str(error)
        else:
            try:
                return trace.run(call, tensors), trace
            except (BoundsError, Refused):
                reason = ""  # PyTorch has its own error for this data
        result = call.run()  # before any warning, since a call that PyTorch refuses is no fault of the tracing
        if reason and reason not in self._warned:
            self._warned.add(reason)
            warn(f"{self._name} runs eagerly, without generated kernels, because of {reason}")
        return result, None

    def _find(self, call: Call) -> tuple[Trace, list[torch.Tensor]]:
        if self._never:
            raise Unsupported(self._never)
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            raise Unsupported("torch.func or forward-mode differentiation: kernels cannot be transformed")
        try:
            survey = Survey(call.function, call.arguments, call.keywords)
        except (TooLarge, RecursionError):
            self._never = "its surroundings: it can reach too many objects to check them for each call"
            raise Unsupported(self._never) from None
        key = survey.facts, torch.is_grad_enabled(), torch.get_default_dtype(), autocasting(), survey.numbers
        if (trace := self._traces.get(key)) is None:
            if self._values[hash(key[:-1])] >= _MOST_VALUES:
                raise Unsupported(
                    "a Python number that keeps changing: each value would be compiled in. Make it a tensor"
                )
            trace = self._trace(call, survey.tensors)
            if len(self._traces) >= _MOST_TRACES:
                self._traces.clear()
                self._values.clear()
            self._traces[key] = trace
            self._values[hash(key[:-1])] += 1
        if isinstance(trace, str):
            raise Unsupported(trace)
        return trace, survey.tensors

    def _trace(self, call: Call, tensors: Sequence[torch.Tensor]) -> Trace | str:
        try:
            trace = Trace(call, "traced_" + re.sub(r"\W+", "", self._name, flags=re.ASCII))
        except Unsupported as error:
            return str(error)
        copy_context().run(_vet, call, tensors)
        return trace


def _vet(call: Call, tensors: Sequence[torch.Tensor]) -> None:
    """Tensors without data pass checks that real ones fail, so PyTorch has the last word on types and shapes."""
    _is_vetting.set(True)
    with torch.no_grad(), torch.random.fork_rng({each.device for each in tensors if each.is_cuda}):
        call.run()
