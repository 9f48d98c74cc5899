"""The options that `torch.compile` hands to the backend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from polyevo._core.errors import ArgumentError
from polyevo._lookup.shipped import ShippedResults, read_results
from polyevo.torch._backend.partition import POLICIES

_NAMES = "autogen_policy", "results", "relaxed", "frozen_weights", "defer_checks"
_POLICY, _RESULTS, *_FLAGS = _NAMES


@dataclass(frozen=True)
class BackendOptions:
    policy: str | None
    shipped: ShippedResults | None
    is_relaxed: bool
    has_frozen_weights: bool  # by the user's promise
    defers_checks: bool

    @classmethod
    def read(cls, options: Mapping[str, Any], mode: str | None) -> Self:
        if mode is not None:
            raise ArgumentError(f'the polyevo backend has no mode {mode!r}: give options={{"{_POLICY}": ...}}')
        if unknown := [name for name in options if name not in _NAMES]:
            raise ArgumentError(
                f"the polyevo backend has no option {unknown[0]!r}: it has {', '.join(map(repr, _NAMES))}"
            )
        policy = options.get(_POLICY)
        if policy is not None and policy not in list(POLICIES):
            raise ArgumentError(f"{_POLICY} must be one of {', '.join(map(repr, POLICIES))}, but it is {policy!r}")
        return cls(policy, read_results(options.get(_RESULTS)), *(_flag(options, name) for name in _FLAGS))


def _flag(options: Mapping[str, Any], name: str) -> bool:
    if not isinstance(value := options.get(name, False), bool):
        raise ArgumentError(f"{name} must be True or False, but it is {value!r}")
    return value
