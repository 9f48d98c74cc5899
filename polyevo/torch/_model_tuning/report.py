"""What `tune_model` chose."""

import math
import textwrap
from dataclasses import dataclass, field

from polyevo.torch._model_tuning.tasks import ModelTask
from polyevo.tuner.trials import Tuning

_OPERATORS_WIDTH = 48


@dataclass(frozen=True)
class RegionChoice:
    task: ModelTask
    kernel_seconds: float | None  # for one call; None where its results differed from PyTorch's
    pytorch_seconds: float
    winner: str  # "polyevo" or "pytorch". A kernel that wins may still give way to overlapping ones that save more
    used: int  # in how many of the task's `count` places the kernel runs
    budget: float  # the seconds of search that it was given
    tuning: Tuning | None = field(repr=False)  # None if it was given none

    @property
    def _saving(self) -> float:
        return 0 if self.kernel_seconds is None else self.pytorch_seconds - self.kernel_seconds


@dataclass(frozen=True, repr=False)
class ModelTuning:
    """Shows as a table."""

    choices: tuple[RegionChoice, ...]  # those that take the most time first

    @property
    def saved_seconds(self) -> float:
        """In one run of the model, against leaving everything to PyTorch, going by the regions' separate times."""
        return sum(choice.used * choice._saving for choice in self.choices)

    def __repr__(self) -> str:
        rows = [["Operators", "Largest input", "Runs", "Count", "PyTorch us", "polyevo us", "Search s"]]
        rows += map(_cells, self.choices)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        alignments = [f"{side}{width}" for side, width in zip("<<<>>>>", widths, strict=True)]
        lines = ["  ".join(map(format, row, alignments)) for row in rows]
        return "\n".join([*lines, f"The chosen kernels save {self.saved_seconds * 1e3:,.3f} ms in each run."])


def _cells(choice: RegionChoice) -> list[str]:
    task, seconds = choice.task, choice.kernel_seconds
    if choice.used:
        runs = "polyevo" if choice.used == task.count else f"polyevo in {choice.used}"
    else:
        runs = "PyTorch" if choice.winner == "pytorch" else "in others"
    return [
        textwrap.shorten(" ".join(task.operators), _OPERATORS_WIDTH, placeholder=" ..."),
        "x".join(map(str, max(task.shapes, key=math.prod))) or "scalar",
        runs,
        str(task.count),
        f"{choice.pytorch_seconds * 1e6:,.1f}",
        "differs" if seconds is None else f"{seconds * 1e6:,.1f}",
        f"{choice.budget:.1f}",
    ]
