"""The file that `polyevo db export` writes: JSON with one record to a line, so that it diffs and merges well.

These records are apart from the HTTP documents, since they must never change. A change is a new version.
What version 2 added has defaults and is left out where it is empty. A file that needs none of it is still of version 1.
"""

import json
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, Strict, ValidationError

from polyevo._core.errors import ArgumentError

FORMAT = "polyevo-export"
VERSION = 2

_MAX_FAULTS = 3
_OPTIONAL_SECTIONS = "regions", "aliases", "models"
JOB_HISTORY: dict[str, Any] = {"alias": None, "spent_seconds": None, "blocked": []}  # without the history

# The bounds are those of the columns.
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
_Seconds = Annotated[float, Field(ge=0)]
_Instant = Annotated[float, Field(ge=0, lt=2**37)]
_Genes = Annotated[dict[str, bool | int | str], AfterValidator(lambda genes: dict(sorted(genes.items())))]
_Pair = Annotated[list[_Int64], Field(min_length=2, max_length=2)]
_Triple = Annotated[list[_Int64], Field(min_length=3, max_length=3)]
_Positive = Annotated[float, Field(gt=0, strict=True)]
_AtSizes = list[Annotated[tuple[list[_Int64], _Positive], Strict(False)]]  # JSON has lists in place of tuples


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)


class KernelRecord(_Record):
    id: str
    name: str
    source: str
    created: _Instant


class AliasRecord(_Record):
    id: str
    kernel_id: str
    name: str
    source: str
    submitted: _Instant


class DeviceRecord(_Record):
    id: str
    kind: str
    model: str
    isa: str
    threads: Annotated[_Count, Field(gt=0)]


class Placed(_Record):
    """A workload on a device."""

    kernel_id: str
    shapes: list[list[_Int64]]
    constants: list[_Int64]
    layouts: list[list[int]]
    ranges: list[_Triple] = []
    least_numbers: list[_Int64] = []
    device_id: str

    @property
    def place(self) -> tuple[object, ...]:
        shapes, layouts, ranges = (tuple(map(tuple, lists)) for lists in (self.shapes, self.layouts, self.ranges))
        return self.kernel_id, shapes, tuple(self.constants), layouts, ranges, self.device_id


class ConfigurationRecord(_Record):
    options: _Genes
    boxes: list[list[_Pair]]
    trial: _Count


class ResultRecord(Placed):
    seconds: _Seconds
    default_seconds: _Seconds | None
    options: _Genes
    space_version: _Count
    compiler_version: str
    toolchain_version: str
    job_id: str
    updated: _Instant
    configurations: list[ConfigurationRecord] = []


class BlockageRecord(_Record):
    started: _Instant
    finished: _Instant
    cause: str


class JobRecord(Placed):
    id: Annotated[str, Field(pattern=r"^[0-9A-Za-z_-]{1,64}$")]
    budget_seconds: _Seconds | None
    budget_trials: Annotated[_Int64, Field(gt=0)] | None
    seed: _Int64
    strategy: Literal["genetic", "random"]
    pin: _Genes
    state: Literal["done", "cancelled", "failed"]
    space_version: _Count | None
    compiler_version: str | None
    toolchain_version: str | None
    trials: _Count
    generation: _Count
    best_trial: _Count | None
    best_seconds: _Seconds | None
    default_seconds: _Seconds | None
    stop: Literal["trials", "seconds", "stalled", "exhausted", "cancelled", "interrupted", "blocked"] | None
    reason: str | None
    kept: bool
    error: str | None
    created: _Instant
    started: _Instant | None
    finished: _Instant
    weights: _AtSizes = []
    configurations: list[ConfigurationRecord] = []
    best_timings: _AtSizes = []
    default_timings: _AtSizes = []
    alias: str | None = None
    spent_seconds: _Seconds | None = None
    blocked: list[BlockageRecord] = []


class TrialRecord(_Record):
    job_id: str
    number: _Count
    generation: _Count
    status: Literal["ok", "rejected", "wrong", "crashed", "timeout", "failed"]
    seconds: _Seconds | None
    options: _Genes
    message: str
    predicted_seconds: _Seconds | None
    started: _Instant
    finished: _Instant
    digest: str
    worker: str
    timings: _AtSizes = []


class RegionRecord(_Record):
    device_id: Annotated[str, Field(max_length=200)]
    library: Annotated[str, Field(max_length=200)]
    family: Annotated[str, Field(max_length=32)]
    region: Annotated[str, Field(max_length=32)]
    content: dict[str, JsonValue]
    updated: _Instant

    @property
    def key(self) -> tuple[str, ...]:
        return self.device_id, self.library, self.family, self.region


class ModelRecord(_Record):
    id: str
    name: str
    device_id: str
    library: str
    kernels: list[dict[str, JsonValue]]
    updated: _Instant


class Export(_Record):
    kernels: list[KernelRecord]
    devices: list[DeviceRecord]
    results: list[ResultRecord]
    jobs: list[JobRecord]
    trials: list[TrialRecord]
    regions: list[RegionRecord] = []
    aliases: list[AliasRecord] = []
    models: list[ModelRecord] = []

    def counts(self) -> dict[str, int]:
        return {name: len(records) for name, records in self if records or name not in _OPTIONAL_SECTIONS}

    def to_text(self) -> str:
        """ASCII, which survives any shell's redirection."""
        content = self.model_dump(exclude_defaults=True)
        sections = [
            f'"{name}": [' + ",".join(f"\n{json.dumps(record)}" for record in records) + "\n]"
            for name, records in content.items()
        ]
        has_news = any(job.keys() & {"ranges", *JOB_HISTORY} for job in content["jobs"])
        version = VERSION if has_news or content.keys() & _OPTIONAL_SECTIONS else 1
        return f'{{"format": "{FORMAT}", "version": {version},\n' + ",\n".join(sections) + "}\n"


def parse(content: bytes) -> Export:
    """Raises ArgumentError, which says where the file is wrong."""
    try:
        document = json.loads(content, object_pairs_hook=_distinct)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"it is not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise ArgumentError(f'it lacks "format": "{FORMAT}", which `polyevo db export` writes')
    version = document.pop("version", None)
    if type(version) is not int or version < 1:
        raise ArgumentError(f"version should be a positive integer, but is {version!r:.40}")
    if version > VERSION:
        raise ArgumentError(f"its version, {version}, is newer than this polyevo's ({VERSION}). Upgrade polyevo")
    try:
        return Export.model_validate(document)
    except ValidationError as error:
        raise ArgumentError("; ".join(map(fault_of, error.errors()[:_MAX_FAULTS]))) from None


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A bad merge repeats a key, and all but its last value would be dropped in silence."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r:.60} is repeated")
    return fields


def fault_of(error: Any) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    return f"{path[1:]}: {error['msg'][0].lower()}{error['msg'][1:]}"
