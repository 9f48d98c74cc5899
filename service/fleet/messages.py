"""What a search and its workers say to each other, as JSON. No code travels: a worker generates its own."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from polyevo._core.records import Device, Workload
from polyevo.tuner.measure.measurer import Batch, Outcome
from polyevo.tuner.samples import Samples


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True)


class Order(_Message):
    """Candidates for one worker. Each attempt has an id of its own, so a late reply to an earlier one is known."""

    id: str
    search: str
    job_id: str | None
    workload: Workload
    device: Device
    samples: Samples = Samples()
    batch: Batch  # with no `seconds`, which would pass in the queue
    deadline: float | None = None  # by the broker's clock
    race_seconds: float | None = None  # given for finalists, which are compared rather than measured
    shunned: frozenset[str] = frozenset()  # workers that must leave it to others
    has_others: bool = False  # whether the search could go on without the worker that takes it


class Reply(_Message):
    """An order gets one of these for each outcome, and then one with its ending."""

    order: str
    worker: str
    place: int = 0  # of the outcome, among the order's candidates
    outcome: Outcome | None = None
    waits: bool | None = None  # sent by itself, as another search holds the worker's machine and as it lets go
    # "done" may come early, when the time is up. "left": another worker should do the rest.
    ending: Literal["done", "left", "error"] | None = None
    error: str = ""
    toolchain: str = ""
