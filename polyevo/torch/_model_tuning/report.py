"""What `tune_model` chose, and where the model's time goes."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import fx

from polyevo.runtime.torch_private import OpOverload
from polyevo.torch._backend.preparation import is_mutation
from polyevo.torch._backend.recording import Recording
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.verdicts import Verdict
from polyevo.torch._lowering.symbols.forms import is_number
from polyevo.torch._lowering.symbols.values import depends_on_data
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


@dataclass(frozen=True)
class LeftOperator:
    """One of PyTorch's that stays with it."""

    name: str
    reason: str
    count: int
    seconds: float  # of all its calls


@dataclass(frozen=True, repr=False)
class ModelTuning:
    """Shows as a table."""

    choices: tuple[RegionChoice, ...]  # those that take the most time first
    left: tuple[LeftOperator, ...] = ()  # likewise
    seconds_before: float | None = None  # of the whole model, under the choices that were found
    seconds: float | None = None  # and under those that are left

    @property
    def saved_seconds(self) -> float:
        """In one run of the model, against leaving everything to PyTorch, going by the regions' separate times."""
        return sum(choice.used * choice._saving for choice in self.choices)

    def __repr__(self) -> str:
        in_kernels = [choice.used * (choice.kernel_seconds or 0) for choice in self.choices]
        total = sum(in_kernels) + sum(each.seconds for each in self.left) or 1
        rows = [["Operators", "Largest input", "Runs", "Count", "PyTorch us", "polyevo us", "Search s", "Share"]]
        rows += (
            [*_cells(each), f"{own / total:.0%}" * bool(own)]
            for each, own in zip(self.choices, in_kernels, strict=True)
        )
        lines = _table(rows, "<<<>>>>>")
        if self.left:
            rows = [[each.name, each.reason, str(each.count), f"{each.seconds / total:.0%}"] for each in self.left]
            lines += ["", *_table([["Left to PyTorch", "Why", "Count", "Share"], *rows], "<<>>")]
        if self.seconds and self.seconds_before:
            before, after = (f"{seconds * 1e3:,.3f} ms" for seconds in (self.seconds_before, self.seconds))
            lines += ["", f"The model takes {after}. Under the earlier choices it takes {before}."]
        return "\n".join(lines)


def left_operators(
    recording: Recording, used: Collection[GraphRegion], verdicts: Mapping[str, Verdict]
) -> tuple[LeftOperator, ...]:
    replaced = {member for region in used for member in region.members}
    groups: dict[tuple[str, str], list[fx.Node]] = defaultdict(list)
    for graph in recording.graphs:
        partitioner = graph.chosen().partitioner
        holders = defaultdict(list)
        for region in partitioner.candidates:
            for member in region.members:
                holders[member].append(verdicts.get(region.key))
        for node in partitioner.graph.nodes:
            is_work = isinstance(node.target, OpOverload) and not is_number(node) and not node.target.is_view
            is_work = is_work and node.target is not torch.ops.aten.empty.memory_format
            if is_work and node not in replaced and node not in partitioner.free:
                groups[node.target.overloadpacket.__name__, next(_reasons(node, holders[node]))].append(node)
    left = (
        LeftOperator(*key, len(nodes), sum(recording.seconds.get(node, 0) for node in set(nodes)))
        for key, nodes in groups.items()
    )
    return tuple(sorted(left, key=lambda each: -each.seconds))


def _reasons(node: fx.Node, verdicts: Sequence[Verdict | None]) -> Iterator[str]:
    """The most telling first. `verdicts` are those of the regions that hold the node."""
    if any(verdict and verdict.kernel_seconds for verdict in verdicts):
        yield "PyTorch is as fast"
    if verdicts:
        yield "its kernel's results differ" if any(verdicts) else "its kernel could not be built"
    if torch.Tag.nondeterministic_seeded in node.target.tags:
        yield "it draws random numbers"
    if is_mutation(node):
        yield "it changes an input"
    yield "its size depends on data" if depends_on_data(node.meta.get("val")) else "it has no form in the language"


def _table(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return ["  ".join(map(format, row, alignments)).rstrip() for row in rows]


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
