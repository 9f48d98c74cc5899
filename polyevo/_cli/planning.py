"""What a command would build, found with no compiler."""

from collections.abc import Mapping
from typing import NamedTuple

from polyevo._cli import flags
from polyevo._core.records import Device, GeneValue
from polyevo._kernel import Kernel
from polyevo._kernel.ranged import specs_for
from polyevo._lookup.choice import Choice
from polyevo.dsl.sized import SizedProgram

ORIGINS = {
    "tuned": "its tuned options",
    "nearest": "options that were tuned at other sizes or on another device",
    "default": "the default options",
    "given": "the default options and the pins",
}


class Planned(NamedTuple):
    sized: SizedProgram
    device: Device
    origin: str
    values: Mapping[str, GeneValue]


def pinned_options(
    kernel: Kernel, request: flags.Request, pins: Mapping[str, GeneValue]
) -> dict[str, GeneValue] | None:
    """For `Kernel.compile`. A pin that does not fit is an error, where an option would only be repaired."""
    return kernel.space(**request)._checked_pin(pins) if pins else None


def planned(kernel: Kernel, request: flags.Request, pins: Mapping[str, GeneValue]) -> Planned:
    """The options that a call would use, or the default ones with the pins. Of a tuned range, its first."""
    workload, target = kernel._request((), **request)
    options = pinned_options(kernel, request, pins)
    choice = kernel._look_up(workload, target.device) if options is None else Choice("given", options)
    spec = specs_for(workload, target, choice)[0]
    sized = spec.specialized(kernel._program)
    origin, values, _ = spec.fitted(sized)
    return Planned(sized, target.device, origin, values)
