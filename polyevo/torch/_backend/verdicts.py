"""How a region's kernel compared with PyTorch's own calls, kept for later processes.

There is one JSON file for each region and device, in a folder for the regions of its family. A server keeps them too,
for each release of PyTorch. A release of polyevo that changes the files or the keys takes a new folder.
"""

import contextlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from polyevo._core.errors import Error
from polyevo._core.files import PRIVATE_FILE, make_private_folder, write_whole
from polyevo._core.notices import warn
from polyevo._core.records import Device
from polyevo._core.settings import settings
from polyevo._lookup import source_for
from polyevo._lookup.shipped import ShippedResults
from polyevo.runtime.targets import find_target
from polyevo.torch._backend.regions import GraphRegion

_FORMAT, _FIRST_FORMAT = "v2", "v1"
LIBRARY = f"torch {torch.__version__}"
_KEY = re.compile("[0-9a-f]{32}")
_REACH = 4  # the factor by which a fixed size may lie outside those that an open one was timed at
_DAMAGE = (OSError, ValueError, KeyError, TypeError)

_unsaved: dict[Path, dict[str, Any]] = {}
_edition = 0


@dataclass(frozen=True)
class Verdict:
    kernel_seconds: float | None  # None where the kernel's results differed from PyTorch's
    pytorch_seconds: float
    # The seconds that the times may be off by, in the kernel's favour if it was in use when they were taken, and else
    # against it. So a choice changes only on a clear difference.
    lean: float = 0.0

    @property
    def merit(self) -> float:
        """The seconds that the kernel counts as saving in each call. Not positive if PyTorch is to be kept."""
        return -math.inf if self.kernel_seconds is None else self.pytorch_seconds - self.kernel_seconds + self.lean


@dataclass(frozen=True, eq=False)
class TrialVerdicts:
    """Verdicts that are not recorded yet, by their regions' keys."""

    verdicts: Mapping[str, Verdict]


_proposal: ContextVar[TrialVerdicts | None] = ContextVar("proposal", default=None)


@contextlib.contextmanager
def trying(proposal: TrialVerdicts) -> Iterator[None]:
    """On this thread, its verdicts come before the recorded ones."""
    token = _proposal.set(proposal)
    try:
        yield
    finally:
        _proposal.reset(token)


def is_trying() -> bool:
    return _proposal.get() is not None


def edition() -> object:
    """Changes whenever this process records a verdict, and with each proposal."""
    return _proposal.get() or _edition


def recorded_verdict(region: GraphRegion, shipped: ShippedResults | None) -> Verdict | None:
    """Its own; or else that of the same operators at the nearest sizes, where those or these are open.

    What this machine has comes before what is shipped.
    """
    if (proposal := _proposal.get()) and region.key in proposal.verdicts:
        return proposal.verdicts[region.key]
    device, folder, found = device_of(region), _path(region).parent, []
    own = [_path(region), settings().data_dir / "choices" / _FIRST_FORMAT / device.id / f"{region.key}.json"]
    others = sorted({*folder.glob("*.json"), *(each for each in _unsaved if each.parent == folder)} - {*own})
    sources: list[tuple[str, bool, Callable[[], Any]]] = [
        (str(path), path in own, partial(_content, path)) for path in (*own, *others)
    ]
    for key, held in (
        shipped.regions(device, LIBRARY, [region.family]).get(region.family, {}).items() if shipped else ()
    ):
        sources.append(("the shipped results", key == region.key, partial(dict, held)))
    for place, is_own, read in sorted(sources, key=lambda source: not source[1]):
        with _ignoring_damage(place):
            if (content := read()) is not None and is_own:
                return _verdict(content)
            if content and (distance := _distance(region, content["extents"])) < math.inf:
                found.append((distance, _verdict(content)))
    return min(found, key=lambda each: each[0])[1] if found else None


def record_verdicts(verdicts: Mapping[GraphRegion, Verdict], calls: Mapping[str, Sequence[Sequence[Any]]]) -> None:
    """`calls` has the inputs that each was timed on, by its key."""
    global _edition
    shared: dict[Device, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for region, verdict in verdicts.items():
        seen = zip(*map(region.extents_in, calls[region.key]), strict=True)
        extents = [[min(n), max(n)] if is_open else n[0] for n, (_, is_open) in zip(seen, region.extents, strict=True)]
        content = {**asdict(verdict), "operators": region.operators, "extents": extents, "library": LIBRARY}
        _save(_path(region), content)
        shared[device_of(region)][region.family][region.key] = content
    _edition += 1
    try:
        for device, families in shared.items():
            source_for(settings()).share_regions(device, LIBRARY, families)
    except Error as error:
        warn(f"The server did not take what tune_model chose, so only this machine will know it: {error}")


def fetch_verdicts(regions: Collection[GraphRegion]) -> None:
    """Copy what the server has for their families. What was timed on this machine stays."""
    config, folders = settings(), defaultdict[Device, dict[str, Path]](dict)
    for region in regions:
        folders[device_of(region)][region.family] = _path(region).parent
    for device, own in folders.items():
        for family, contents in source_for(config).shared_regions(device, LIBRARY, list(own)).items():
            for key, content in contents.items() if family in own else ():
                with contextlib.suppress(*_DAMAGE):
                    _verdict(content)
                    copy, path = {**content, "is_copy": True}, own[family] / f"{key}.json"
                    if (
                        _KEY.fullmatch(key)
                        and (held := _content(path) or {"is_copy": True}) != copy
                        and held.get("is_copy")
                    ):
                        _save(path, copy)


def _distance(region: GraphRegion, timed: Sequence[int | Sequence[int]]) -> float:
    """Infinite where those times say nothing of this region."""
    total, has_open = 0.0, False
    for (own, is_open), other in zip(region.extents, timed, strict=True):
        low, high = (other, other) if isinstance(other, int) else other
        ratio = max(low / own, own / high, 1) if min(own, low, high) > 0 else 1 if own == low else math.inf
        if not is_open and ratio > (1 if isinstance(other, int) else _REACH):
            return math.inf
        total, has_open = total + math.log(ratio), has_open or is_open or not isinstance(other, int)
    return total if has_open else math.inf


@contextlib.contextmanager
def _ignoring_damage(place: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        warn(f"polyevo ignores the choice in {place}, which it cannot read ({error!r}). tune_model makes it anew.")


def _content(path: Path) -> dict[str, Any] | None:
    try:
        content = _unsaved.get(path) or json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not isinstance(content, dict):
        raise TypeError("it holds no object")
    return content


def _verdict(content: Mapping[str, Any]) -> Verdict:
    ours, theirs = content["kernel_seconds"], content["pytorch_seconds"]
    _seconds(abs(lean := content.get("lean", 0.0)))
    return Verdict(None if ours is None else _seconds(ours), _seconds(theirs), lean)


def _save(path: Path, content: dict[str, Any]) -> None:
    try:
        make_private_folder(path.parent)
        write_whole({path: json.dumps(content).encode()}, PRIVATE_FILE)
        _unsaved.pop(path, None)
    except OSError as error:
        folder = path.parents[1]
        if not content.get("is_copy") and not any(other.parents[1] == folder for other in _unsaved):
            warn(
                f"polyevo cannot write to {folder} ({error.strerror or error}), so only this process will know "
                "what tune_model chose. Set POLYEVO_HOME to a folder that is writable and has room."
            )
        _unsaved[path] = content


def device_of(region: GraphRegion) -> Device:
    return find_target(region.device.type, region.device.index).device


def _path(region: GraphRegion) -> Path:
    return settings().data_dir / "choices" / _FORMAT / device_of(region).id / region.family / f"{region.key}.json"


def _seconds(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{value!r} is not a time")
    return value
