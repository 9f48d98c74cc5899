"""How a region's kernel compared with PyTorch's own calls, kept for later processes.

There is one JSON file for each region and device. It stays on this machine even where there is a server, since half of
it is about the PyTorch that is installed here. A release that changes the files or the keys takes a new folder.
"""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from polyevo._core.files import PRIVATE_FILE, make_private_folder, write_whole
from polyevo._core.notices import warn
from polyevo._core.settings import settings
from polyevo.runtime.targets import find_target
from polyevo.torch._backend.regions import GraphRegion

_FORMAT = "v1"

_unsaved: dict[Path, "Verdict"] = {}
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


def edition() -> int:
    """Changes whenever this process records a verdict."""
    return _edition


def recorded_verdict(region: GraphRegion) -> Verdict | None:
    path = _path(region)
    if path in _unsaved:
        return _unsaved[path]
    try:
        stored = json.loads(path.read_bytes())
        ours, theirs = stored["kernel_seconds"], stored["pytorch_seconds"]
        _seconds(abs(lean := stored.get("lean", 0.0)))
        return Verdict(None if ours is None else _seconds(ours), _seconds(theirs), lean)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        warn(f"polyevo ignores the choice in {path}, which it cannot read ({error!r}). tune_model makes it anew.")
        return None


def record_verdict(region: GraphRegion, verdict: Verdict) -> None:
    global _edition
    path = _path(region)
    content = {**asdict(verdict), "operators": region.operators, "pytorch": str(torch.__version__)}
    try:
        make_private_folder(path.parent)
        write_whole({path: json.dumps(content).encode()}, PRIVATE_FILE)
        _unsaved.pop(path, None)
    except OSError as error:
        if not any(other.parent == path.parent for other in _unsaved):
            warn(
                f"polyevo cannot write to {path.parent} ({error.strerror or error}), so only this process will know "
                "what tune_model chose. Set POLYEVO_HOME to a folder that is writable and has room."
            )
        _unsaved[path] = verdict
    _edition += 1


def _path(region: GraphRegion) -> Path:
    device = find_target(region.device.type, region.device.index).device
    return settings().data_dir / "choices" / _FORMAT / device.id / f"{region.key}.json"


def _seconds(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{value!r} is not a time")
    return value
