"""What the service answers with. Every field is public. Readers ignore fields that they do not know."""

from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

from polyevo._core.errors import ProgramError
from polyevo._core.records import Configuration, TunedRange, Workload
from polyevo.service import results
from polyevo.tuner import trials as search

Genes = Annotated[
    dict[str, StrictBool | StrictInt | StrictStr], Field(examples=[{"s0.vector": "i1", "s0.tile.i0": 64}])
]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True, examples=[0.00021])]
Instant = Annotated[float, Field(description="Seconds since the epoch.", examples=[1767225600.0])]
KernelId = Annotated[str, Field(examples=["k1-5d41402abc4b2a76b9719d91"])]
JobId = Annotated[str, Field(pattern=r"^[\w-]+$", examples=["3f9c1b7e52a04d68"])]
AliasId = Annotated[str, Field(examples=["9f86d081884c7d659a2feaa0"])]
DeviceId = Annotated[str, Field(examples=["cpu-avx2-8t-9f86d081"])]
Timings = Annotated[list[tuple[list[int], Seconds]], Field(examples=[[]])]  # the open sizes' values, and a call's time
State = Literal["queued", "running", "done", "cancelled", "failed"]
Phase = Literal["waiting", "preparing", "searching", "blocked", "finals"]
Item = TypeVar("Item")

_Pair = Annotated[list[int], Field(min_length=2, max_length=2)]  # some tools fail on the schema of a tuple


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, from_attributes=True, use_attribute_docstrings=True)


class Page(Document, Generic[Item]):
    items: list[Item]
    # Text, since a cursor of 0 would end a client's `while next` early.
    next: str | None = Field(examples=[None])
    """Pass it as `after` for the next page. Null on the last."""


class Problem(Document):
    """An error, after RFC 9457."""

    type: str = "about:blank"
    title: str = Field(examples=["Unprocessable Entity"])
    status: int = Field(examples=[422])
    detail: str = Field(examples=["no size is given for N"])
    line: int | None = None
    """Of a fault in the program, from 1."""
    column: int | None = None
    cure: str | None = None
    callers: list[_Pair] | None = None
    """Of a fault in a def that another uses: the line and the column of each call that led to it, innermost first."""

    @classmethod
    def of(cls, status: int, detail: str, **fault: Any) -> Self:
        return cls(title=HTTPStatus(status).phrase, status=status, detail=results.storable(detail), **fault)

    @classmethod
    def of_fault(cls, error: ProgramError) -> Self:
        callers = [[call.line, call.column] for call in error.position.callers]
        detail = f"line {error.line}, column {error.column}: {error.message}"
        detail += f" (called from line {callers[-1][0]})" if callers else ""
        return cls.of(422, detail, line=error.line, column=error.column, cure=error.cure, callers=callers or None)


class Health(Document):
    status: Literal["ok", "degraded"]
    """It is "degraded" while the broker cannot be used: lookups and submissions work, and jobs wait."""
    version: str = Field(examples=["0.1.0"])


class DeviceDocument(Document):
    id: DeviceId
    kind: str = Field(examples=["cpu"])
    model: str = Field(examples=["AMD Ryzen 7 5800X 8-Core Processor (25/33)"])
    isa: str = Field(examples=["avx2"])
    threads: int = Field(examples=[8])


class WorkloadSizes(Document):
    shapes: list[list[int]] = Field(examples=[[[500, 26, 72], [500, 26, 72]]])
    """Of the inputs of rank 1 and more, in parameter order."""
    constants: list[int] = Field(examples=[[]])
    layouts: list[list[int]] = Field(examples=[[]])
    """Each shape's dimensions in memory, outermost first. Empty where all are row-major."""
    ranges: list[tuple[int, int, int]] = Field([], examples=[[]])
    """Of a range: for each size and then each constant, its place among all the extents and constants, its least value
    and its greatest. `shapes` and `constants` are then those of the call in which each is at its greatest."""
    least_numbers: list[int] = Field([], examples=[[]])
    """Of a range: all the extents and constants of the call in which each size is at its least."""


class ConfigurationDocument(Document):
    options: Genes
    boxes: list[list[_Pair]]
    """The parts of the range that it serves. Each has the least and the greatest value of every open size."""
    trial: int


class RangeDocument(WorkloadSizes):
    configurations: list[ConfigurationDocument]
    """Each is built for the whole range. The first serves the most."""


class SurveyDocument(Document):
    ranges: list[RangeDocument]
    """The narrowest first."""
    exact: list[str] = Field(examples=[[]])
    """The keys by which polyevo's own client knows the fixed workloads that are tuned."""
    is_whole: bool
    """False, with both lists empty, past 1,000 results of either sort."""


class BestDocument(Document):
    origin: Literal["tuned", "nearest"]
    options: Genes
    space_version: StrictInt = Field(examples=[1])
    seconds: Seconds | None
    """For one call. Of a range, the mean over its samples. Null where this very workload was not timed."""
    default_seconds: Seconds | None
    device: DeviceId
    """The device that the options were tuned on."""
    tuned_range: RangeDocument | None = None
    """Where the options are those of a range that covers the workload."""

    @classmethod
    def of(cls, best: results.Best) -> Self:
        tuned_range = best.tuned_range and best.tuned_range.to_json()
        return cls.model_validate(vars(best) | best.options.to_json() | {"tuned_range": tuned_range})


class Findings(Document):
    bests: list[BestDocument | None]
    """For each workload in turn. Null where `/best` gives a 404."""
    surveys: list[SurveyDocument]


class Speedup(Document):
    factor: float = Field(examples=[1.42])
    """The time of what it is `against`, over the best's."""
    against: Literal["default", "pinned default"]
    """Trial 0: the default options, with the job's pins if it has any."""
    timed_in: Literal["finals", "search"]
    """In the finals both ran side by side. The search has each trial's first time, whose best is partly luck."""

    @classmethod
    def of(cls, seconds: float | None, default: float | None, is_pinned: bool, had_finals: bool) -> Self | None:
        if not (seconds and default):
            return None
        against: Any = "pinned default" if is_pinned else "default"
        return cls(factor=default / seconds, against=against, timed_in="finals" if had_finals else "search")


class Tuned(WorkloadSizes, BestDocument):
    job_id: JobId
    speedup: Speedup | None = None
    """The same as its job's."""
    compiler_version: str = Field(examples=["0.1.0"])
    toolchain_version: str = Field(examples=["gcc (Debian 12.2.0-14) 12.2.0"])


class KernelDocument(Document):
    id: KernelId
    name: str = Field(examples=["tbmm"])
    source: str
    """As first submitted, or that of the `alias` asked for. Renamed and reformatted copies share the id."""
    created: Instant


class Alias(Document):
    """A renamed or reformatted copy of a kernel."""

    id: AliasId
    name: str = Field(examples=["scores"])
    submitted: Instant


class Miss(WorkloadSizes):
    """A workload of a known kernel that lookups asked for, and that is not tuned."""

    kernel_id: KernelId
    name: str = Field(examples=["tbmm"])
    device: DeviceId
    """The client's, which this server may not know."""
    lookups: int = Field(examples=[64])
    """Revalidations count too, so a shape gains for as long as processes run it."""
    asked: Instant
    request: dict[str, Any] = Field(examples=[{"sizes": {"N": 8}, "constants": {}, "layouts": [], "device": "cpu"}])
    """With the kernel's `source`, the body of the `POST /kernels` that tunes it."""
    job_id: JobId | None
    """A job for it that is queued or running."""


class KernelDetail(KernelDocument):
    aliases: list[Alias] = []
    """The latest first, and 32 at most."""
    tuned: list[Tuned]
    """Smallest first, and 1,000 at most."""


class Output(Document):
    name: str = Field(examples=["Z"])
    dtype: str = Field(examples=["float32"])
    shape: list[int] = Field(examples=[[500, 26, 26]])
    """Of a range, the greatest."""


class FindingDocument(Document):
    code: str
    severity: Literal["warning", "info"]
    line: int
    column: int
    value: str
    """What the program has now."""
    message: str
    advice: str
    rewrite: str | None
    text: str


class ReportDocument(Document):
    """What the advisor finds in a program at given sizes."""

    name: str = Field(examples=["tbmm"])
    findings: list[FindingDocument]
    operations: int
    bytes: int


class VariantDocument(Document):
    """The algorithm that some options run."""

    name: str = Field(examples=["as_written"])
    """The value of the gene `variant`."""
    text: str
    """A def that computes the same at these sizes."""
    choices: list[str] = Field(examples=[["as_written"]])
    """The names of all the workload's variants."""
    origin: Literal["tuned", "nearest", "default", "given"]
    """Of the options. "given" is the default with pins."""


class Receipt(Document):
    """The answer to a submission. Fields that do not apply are left out, but for `job_id`."""

    kernel_id: KernelId
    job_id: JobId | None
    """The job that tunes the workload, or that did. Null for the modes that store nothing."""
    alias: AliasId | None = None
    """Where the kernel was first submitted with another text. `GET /kernels/{id}?alias=` then has these names."""
    outputs: list[Output]
    warnings: list[str] = Field(examples=[[]])
    report: ReportDocument
    joined: bool = False
    """Whether an equal job was queued or running already."""
    best: BestDocument | None = None
    """Where the workload is tuned already."""
    variant: VariantDocument | None = None
    """For the modes that store nothing: that of the default options, with the pins."""
    options: Genes | None = None
    """For "compile_only": the default options, with the pins."""
    source: str | None = None
    """For "compile_only": the generated C or CUDA."""


class BudgetDocument(Document):
    seconds: float | None = Field(examples=[60])
    trials: int | None = Field(examples=[None])


class TrialDocument(Document):
    number: int
    """From 0, which is the default options."""
    generation: int
    options: Genes
    status: search.Status
    seconds: Seconds | None
    message: str
    """Why the status is not "ok"."""
    predicted_seconds: Seconds | None
    started: Instant
    finished: Instant
    worker: str = ""
    """The id of the worker that measured it. Empty where `kernel.tune` did, with no server."""
    timings: Timings = []
    """Of a range. `seconds` is then their weighted geometric mean."""

    def trial(self) -> search.Trial:
        fields: dict[str, Any] = {**dict(self), "timings": search.timings_from(self.timings)}
        return search.Trial(**fields)


class Blockage(Document):
    """A time during which a job's machine could not measure."""

    started: Instant
    finished: Instant
    """While it lasts, the last that was heard of it."""
    cause: str = Field(examples=["The machine was too busy to time on: other programs kept its cores busy."])


class Job(WorkloadSizes):
    id: JobId
    kernel_id: KernelId
    name: str = Field("", examples=["tbmm"])
    """Of the def, as this job's submitter wrote it."""
    alias: AliasId | None = None
    """That submitter's text, where it is not the kernel's first."""
    device: DeviceId
    budget: BudgetDocument
    seed: int
    strategy: search.Strategy
    pin: Genes
    weights: list[tuple[list[int], float]] = Field([], examples=[[]])
    """Of a range: pairs of the open sizes' values and a weight."""
    state: State
    phase: Phase | None
    """While it runs."""
    waiting_for: str | None = Field(examples=[None])
    trials: int = Field(examples=[48])
    generation: int = Field(examples=[3])
    best_trial: int | None = Field(examples=[41])
    best_seconds: Seconds | None
    """The best so far; in the end, its time beside the default in the finals."""
    default_seconds: Seconds | None
    speedup: Speedup | None = None
    """Of those two times."""
    spent_seconds: float = Field(0.0, examples=[21.5])
    """Of its budget; in the end, the time that it took. Outages and waits for its turn do not count."""
    counted: Instant | None = None
    """Up to when `spent_seconds` has counted. Null while the job's clock stands still."""
    blocked: list[Blockage] = Field([], examples=[[]])
    """The oldest first, and the last 100."""
    configurations: list[ConfigurationDocument] = Field([], examples=[[]])
    """Of a range that has ended. `best_trial` is then the first one's, and `best_seconds` is that of them together."""
    best_timings: Timings = []
    """Of a range that has ended: from the finals, each by the configuration that serves its sizes."""
    default_timings: Timings = []
    stop: search.Stop | None
    """What ended the search."""
    reason: str | None = Field(examples=[None])
    """The same, as a sentence."""
    kept: bool
    """Whether its best was stored for calls to use."""
    error: str | None = Field(examples=[None])
    toolchain_version: str | None
    created: Instant
    started: Instant | None
    finished: Instant | None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")

    def progress(self) -> search.Progress:
        phase = "waiting" if self.waiting_for and self.phase != "blocked" else self.phase or "finals"
        obstacle = self.blocked[-1].cause if phase == "blocked" and self.blocked else ""
        return search.Progress(phase, self.trials, self.generation, self.best_seconds, self.default_seconds, obstacle)

    def tuning(self, trials: Sequence[search.Trial], workload: Workload | None = None) -> search.Tuning:
        """The search's result as the tuner gave it; for a job that has not ended, what it has found so far.

        A range needs its `workload`, whose program no job holds.
        """
        configurations = tuple(Configuration.from_json(dict(each)) for each in self.configurations)
        numbered = {trial.number: trial for trial in trials}
        best = None if self.best_trial is None else numbered.get(self.best_trial)
        default = numbered.get(0)
        return search.Tuning(
            best=best and replace(best, seconds=self.best_seconds, timings=search.timings_from(self.best_timings)),
            default=default
            and replace(default, seconds=self.default_seconds, timings=search.timings_from(self.default_timings)),
            trials=tuple(trials),
            stop=self.stop or "interrupted",
            reason=self.reason or "Interrupted; the job goes on without this process.",
            keep=self.kept,
            toolchain=self.toolchain_version or "",
            tuned_range=TunedRange(workload, configurations) if workload and configurations else None,
        )


def as_stored(tuning: search.Tuning) -> search.Tuning:
    """An earlier search's result, given in place of a new search."""
    return replace(tuning, reason="This workload was tuned already; ask for a retune to search again.")
