"""What the page asks of `explainer`, and what that answers."""

from typing import Literal

from pydantic import BaseModel

from polyevo._core.records import Device, Workload
from polyevo.dsl.specialize import SizeRange
from polyevo.service.dashboard.highlighting import Lines
from polyevo.service.documents import Genes, Problem
from polyevo.tuner.advisor.report import Report


class AboutText(BaseModel):
    """Any text, right or wrong."""

    kind: Literal["text"] = "text"
    source: str


class _AboutJob(BaseModel):
    source: str
    workload: Workload
    device: Device


class AboutWorkload(_AboutJob):
    kind: Literal["workload"] = "workload"
    pin: Genes
    server: str  # its URL as the user knows it
    needs_token: bool


class AboutRange(_AboutJob):
    kind: Literal["range"] = "range"
    points: list[tuple[int, ...]]  # the open sizes' values


class AboutAlgorithm(_AboutJob):
    kind: Literal["algorithm"] = "algorithm"
    options: Genes


class AboutTrial(_AboutJob):
    kind: Literal["trial"] = "trial"
    options: Genes
    digest: str


Subject = AboutText | AboutWorkload | AboutRange | AboutAlgorithm | AboutTrial


class Signature(BaseModel):
    name: str
    sizes: list[str]
    constants: list[str]
    types: list[str] = []  # these two of a generic def
    has_leading: bool = False


class Outline(BaseModel):
    lines: Lines
    defs: list[Signature]  # none where there is a fault
    fault: Problem | None


class StatementNames(BaseModel):
    """What a gene's `s0` and `i1` stand for."""

    line: int
    target: str
    indices: list[str]


class Analysis(BaseModel):
    sizes: dict[str, SizeRange]
    constants: dict[str, SizeRange]
    statements: list[StatementNames]
    report: Report
    python: Lines
    lookup: Lines  # these two with curl
    retune: Lines


class WorkAt(BaseModel):
    sizes: tuple[int, ...]
    operations: int
    bytes: int


class RangeWork(BaseModel):
    names: list[str]  # of the open sizes
    points: list[WorkAt]


class Algorithm(BaseModel):
    name: str  # the variant's
    written: Lines
    rewritten: Lines | None


class Code(BaseModel):
    schedule: Lines
    source: Lines
    language: Literal["c", "cuda"]
    support_lines: int  # that come before the kernel proper
    is_as_measured: bool  # false where this release generates other text than the trial had
