"""What the optimizer knows of a program before any gene is chosen, in terms of its statements and tensors."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from polyevo._core.records import Device
from polyevo.dsl.expr import Index, walk
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.linear import is_affine
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.bounds import prove_bounds
from polyevo.polyhedral.analysis.recurrences import order_recurrences
from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan.products import usable_product
from polyevo.polyhedral.cuda.plan.traits import atomic_form
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.genes import Choices, Locus
from polyevo.polyhedral.ir.from_program import make_stages
from polyevo.polyhedral.ir.graph import path
from polyevo.polyhedral.ir.guards import intervals_of
from polyevo.polyhedral.ir.nodes import Buffer, Checked, Role, indices_of, loads_in
from polyevo.polyhedral.ir.stages import Stage, Stages, in_each_region
from polyevo.polyhedral.rewrites.inline import inline_temporaries
from polyevo.polyhedral.rewrites.merge import merge_stages
from polyevo.polyhedral.rewrites.split import possible_parts
from polyevo.polyhedral.schedule.fusion import fuse_groups
from polyevo.polyhedral.schedule.halos import overlap_stages

__all__ = [
    "Facts",
    "Obstacle",
    "Parallelism",
    "Unfused",
    "facts_of",
    "intervals_of",
    "served_by_tensor_cores",
]

_MOST_TEMPORARIES = 12  # the largest; each costs questions to isl's scheduler

# "whole": each point of the reader needs all of it. "gathered" and "scattered": at subscripts that come from data.
# "shifted": at other points than the reader's own. "between": the two could fuse, but not with what runs in between.
Obstacle = Literal["whole", "gathered", "scattered", "shifted", "between"]


@dataclass(frozen=True)
class Parallelism:
    points: int  # that are independent of one another
    parts: int  # the most into which the reduction at each can be split


@dataclass(frozen=True)
class Unfused:
    """A value that is stored whole under any options."""

    tensor: str
    bytes: int
    writer: int  # these two are numbers of statements
    reader: int
    obstacle: Obstacle


@dataclass(frozen=True)
class Facts:
    parallelism: dict[int, Parallelism]  # by statement; one that is empty, or whose result is never used, is absent
    checks: dict[Check, int]  # how many subscripts each one sees in a call
    unfused: tuple[Unfused, ...]


def facts_of(program: SizedProgram, device: Device) -> Facts:
    """Raises ProgramError where a subscript leaves its tensor."""
    with sets.compiling():
        prove_bounds(program)
        stages = order_recurrences(make_stages(program), program)
        parallelism = {number: _parallelism(stage, device) for number, stage in _by_statement(stages).items()}
        checks = {
            node.check: math.prod(stage.extents[name] for name in indices_of(node.subscript))
            for stage in stages
            for node in walk(*stage.values)
            if isinstance(node, Checked)
        }
        return Facts(parallelism, checks, tuple(_unfused(program, stages)))


def served_by_tensor_cores(program: SizedProgram, device: Device) -> set[int]:
    """The numbers of the statements that this GPU's tensor cores can compute."""
    with sets.compiling():
        stages = _by_statement(make_stages(program))
        return {number for number, stage in stages.items() if usable_product(stage, Gpu.of(device, program.is_relaxed))}


class _Eager(Choices):
    """Takes every chance to inline, merge and fuse."""

    def __init__(self) -> None:
        super().__init__({}, {})

    def flag(self, locus: Locus, default: bool) -> bool:
        return True


def _unfused(program: SizedProgram, stages: Stages) -> Iterator[Unfused]:
    stages = in_each_region(inline_temporaries)(stages, _Eager())
    stages = in_each_region(merge_stages)(stages, _Eager(), lambda *_: True)
    writers: dict[Buffer, int] = {}
    uses: dict[Buffer, list[tuple[int, int]]] = {}  # the positions of each reader, and of the last writer before it
    for position, stage in enumerate(stages):
        for buffer in dict.fromkeys(load.buffer for load in stage.loads):
            if buffer.role is Role.TEMPORARY and buffer in writers and buffer not in stage.writes:
                uses.setdefault(buffer, []).append((writers[buffer], position))
        writers |= dict.fromkeys(stage.writes, position)
    for buffer in sorted(uses, key=lambda buffer: -buffer.bytes)[:_MOST_TEMPORARIES]:
        for first, last in uses[buffer]:
            writer, reader = stages[first], stages[last]
            if not _is_read_once(buffer, reader) and (obstacle := _obstacle(buffer, path(stages[first : last + 1]))):
                tensor = list(program.tensors)[_tensor_of(buffer)]
                yield Unfused(tensor, buffer.bytes, writer.statement, reader.statement, obstacle)
                break


def _is_read_once(buffer: Buffer, reader: Stage) -> bool:
    """As when two totals are divided: no loop waits for it."""
    repeated = [fold.term for fold in reader.folds] + [update.value for update in reader.updates]
    return not reader.axes and all(load.buffer != buffer for load in loads_in(*repeated))


def _obstacle(buffer: Buffer, run: Stages) -> Obstacle | None:
    """Why the first stage of a run cannot share a parallel loop with the last."""
    writer, reader = run[0], run[-1]
    if _can_fuse((writer, reader)):
        return None if _can_fuse(run) else "between"
    if writer.is_scatter:
        return "scattered"
    subscripts = [subscript for load in reader.loads if load.buffer == buffer for subscript in load.subscripts]
    if not all(map(is_affine, subscripts)):
        return "gathered"
    axes = {axis.name for axis in reader.axes}
    along_axes = [subscript for subscript in subscripts if indices_of(subscript) & axes]
    is_own = bool(along_axes) and all(isinstance(subscript, Index) for subscript in along_axes)
    is_reduced = any(reader.is_loop(name) for subscript in subscripts for name in indices_of(subscript))
    return "whole" if not along_axes or (is_own and is_reduced) else "shifted"


def _can_fuse(run: Stages) -> bool:
    return len(fuse_groups(overlap_stages(run, _Eager()), _Eager(), lambda _: True)) == 1


def _by_statement(stages: Stages) -> dict[int, Stage]:
    """The other stages fill or copy a buffer."""
    return {stage.statement: stage for stage in stages if stage.name[1:].isdecimal()}


def _parallelism(stage: Stage, device: Device) -> Parallelism:
    """A GPU runs the terms of most scatters side by side, with atomics."""
    atomic = atomic_form(stage) if device.kind == "cuda" else None
    return Parallelism(math.prod(axis.extent for axis in (atomic or stage).parallel_axes), possible_parts(stage)[-1])


def _tensor_of(buffer: Buffer) -> int:
    """Buffers are named by their tensor's position, as in `t4_1`."""
    return int(re.findall(r"\d+", buffer.name)[0])
