"""Finds or makes the trace for each call of a function, and runs the function itself where there can be none."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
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
_MOST_FAILURES = 8  # code that counts its calls, for one, looks new each time
_MOST_VALUES = 64  # of Python numbers and the like, in calls that are otherwise alike
_is_vetting = ContextVar("is_vetting", default=False)


def is_traced_by_others() -> bool:
    """Such a tracer must see PyTorch's own operators. It may be this one, for a function that calls this function."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or _is_vetting.get():
        return True
    return any(mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack())


@dataclass
class Caller:
    """What is known of one traced function or module."""

    latest: Trace | None = None
    warned: set[str] = field(default_factory=set)
    failures: int = 0  # to trace it, in a row
    given_up: str | None = None  # and why


class Tracer:
    """With `is_method`, the first argument is a module that runs its own hooks around the function."""

    def __init__(self, function: Callable[..., Any], name: str, is_method: bool = False) -> None:
        self.__wrapped__ = function
        self._name = name
        self._is_method = is_method
        self._traces: dict[Hashable, Trace | str] = {}  # or the reason why there is none
        self._values: Counter[int] = Counter()

    def run(self, caller: Caller, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        call = Call(self.__wrapped__, arguments, keywords)
        try:
            trace, tensors = self._find(caller, call)
        except Unsupported as error:
            caller.latest, reason = None, str(error)
        else:
            caller.latest, caller.failures = trace, 0
            with contextlib.suppress(BoundsError, Refused):
                return trace.run(call, tensors)
            return call.run()  # for PyTorch's own error
        failures, caller.failures = caller.failures, 0
        result = call.run()  # if PyTorch refuses the call, that is no fault of the tracing
        caller.failures = failures
        if failures >= _MOST_FAILURES:
            caller.given_up = reason
        if reason not in caller.warned:
            caller.warned.add(reason)
            warn(f"{self._name} runs eagerly, without generated kernels. {reason}")
        return result

    def _find(self, caller: Caller, call: Call) -> tuple[Trace, list[torch.Tensor]]:
        if caller.given_up:
            raise Unsupported(caller.given_up)
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            raise Unsupported("torch.func or forward-mode differentiation: kernels cannot be transformed")
        try:
            survey = Survey(call.function, call.arguments, call.keywords)
        except (TooLarge, RecursionError):
            caller.failures = _MOST_FAILURES
            raise Unsupported("It can reach too many Python objects to check them for each call") from None
        key = survey.facts, torch.is_grad_enabled(), torch.get_default_dtype(), autocasting(), survey.values
        if (trace := self._traces.get(key)) is None:
            if self._values[hash(key[:-1])] >= _MOST_VALUES:
                raise Unsupported("A Python value keeps changing, and each is compiled in. Make it a tensor")
            if len(self._traces) >= _MOST_TRACES:
                self._traces.clear()
                self._values.clear()
            trace = self._traces[key] = self._trace(call, survey)
            self._values[hash(key[:-1])] += isinstance(trace, Trace)
            caller.failures += 1
        if isinstance(trace, str):
            raise Unsupported(trace)
        return trace, survey.tensors

    def _trace(self, call: Call, survey: Survey) -> Trace | str:
        if hooked := [each for each in survey.hooked if not self._is_method or each is not call.arguments[0]]:
            return f"{type(hooked[0]).__name__}: its hooks would not run"
        if odd := [each for each in survey.tensors if type(each) not in (torch.Tensor, torch.nn.Parameter)]:
            return f"{type(odd[0]).__name__}: kernels take only plain tensors"
        try:
            trace = Trace(call, "traced_" + re.sub(r"\W+", "", self._name, flags=re.ASCII))
        except Unsupported as error:
            return str(error)
        vet = partial(_vet, call)
        if not trace.passes.draws:
            vet()
        elif _generator_after(vet, survey.tensors) != _generator_after(trace.draw, survey.tensors):
            return "random: it seeds or restores PyTorch's generator"
        return trace


def _generator_after(action: Callable[[], Any], tensors: Sequence[torch.Tensor]) -> list[int]:
    """The state that the CPU's generator would be left in."""
    with torch.random.fork_rng({each.device for each in tensors if each.is_cuda}):
        torch.rand((), device="cpu")  # so that seeding it always shows
        action()
        return list(torch.get_rng_state().tolist())


def _vet(call: Call) -> None:
    """Tensors without data pass checks that real ones fail, so PyTorch has the last word on types and shapes."""
    context = copy_context()
    context.run(_is_vetting.set, True)
    # A checkpoint around the call must not count what this run saves.
    with torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved):
        context.run(call.run)
