"""Tiles a block across time: one pass of its loop takes several steps, whose values between them are temporaries.

    for t in 0:T:                   for u in 0:T / 2:
        B = step(A)         =>          C = step(A)
        swap A and B                    B = step(C)
                                        swap A and B
                                    for t in T / 2 * 2:T: as before

The later passes then see a pipeline. They inline pointwise steps, and compute a stencil's at one tile, with halos.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index, Step
from polyevo.dsl.sizes.extents import greatest, least, size_of
from polyevo.dsl.sizes.linear import expression, integer, is_affine, is_division, linear
from polyevo.polyhedral.genes import Choices, Gene, GeneKind, nearest
from polyevo.polyhedral.ir.nodes import Buffer, Role, indices_of
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.regions import Region, Repeat, storage_name
from polyevo.polyhedral.ir.stages import Stage, Stages, assignment, regions_of, with_buffers
from polyevo.polyhedral.rewrites.rotation import without_copies

Decision = TypeVar("Decision")

DEPTH = GeneKind("depth", is_ordered=True, is_structural=True, follows_sizes=True)

_DEPTHS = (1, 2, 3, 4, 5, 6, 8, 10)
_MOST_STAGES = 36  # of all the steps in one pass
_STAYS_IN_CACHE = 512 << 10  # bytes
_USUAL_STAGES = 8


def depth_genes(stages: Stages) -> dict[str, list[Gene]]:
    """By the name of the first statement's stage, for each block whose steps can run together."""
    return {
        first.name: [DEPTH.of(first).offering(depths)]
        for body in regions_of(stages)
        for first in [min(body, key=lambda stage: stage.statement)]
        if len(depths := _possible_depths(body, stages)) > 1
    }


def tile_steps(stages: Stages, choices: Choices, has_launches: bool) -> Stages:
    """Where each pass is a launch, fewer passes pay even for a state that stays in cache."""
    number = max((each.step.number for stage in stages for each in stage.region.repeats), default=0)
    tiled: list[Stage] = []
    for body in regions_of(stages):
        depths, first = _possible_depths(body, stages), min(body, key=lambda stage: stage.statement)
        depth = choices.pick(DEPTH.of(first), depths, partial(_usual_depth, body, depths, has_launches))
        # A launch that runs a whole loop can tell its host only of buffers that swap in pairs.
        alone = without_copies(body, stages) if _is_whole_step(body, stages) and not has_launches else body
        tiled += _tiled(body, alone, depth, number := number + 1) if depth > 1 else alone
    return tuple(tiled)


def like_last_step(stages: Stages, choices: Choices, decide: Callable[[Stage, Choices], Decision]) -> list[Decision]:
    """Decides about each stage of a group. One of an earlier step has no genes, and follows those of the last step."""
    names = {stage.name for stage in stages}

    def choices_for(stage: Stage) -> Choices:
        last = re.sub(r"u\d+$", "", stage.name)
        if last == stage.name or last not in names:
            return choices
        own = {stage.name + name.removeprefix(last): name for name in choices.genes if name.startswith(f"{last}.")}
        given = {name: choices.given[source] for name, source in own.items() if source in choices.given}
        return Choices({name: choices.genes[source] for name, source in own.items()}, given)

    return [decide(stage, choices_for(stage)) for stage in stages]


def _swapped(body: Stages) -> list[tuple[Buffer, Buffer]]:
    """What a step begins with, and what it ends with. A value that the step never reads has no such pair."""
    buffers = {buffer.name: buffer for stage in body for buffer in stage.reads | stage.writes}
    return [(buffers[old], buffers[new]) for old, new in body[0].region.repeats[-1].swaps if old in buffers]


def _is_whole_step(body: Stages, stages: Stages) -> bool:
    """Whether a region is all that a block repeats, and names each buffer in one way only."""
    repeats = body[0].region.repeats
    if not repeats or repeats[-1].flag or sum(repeats[-1] in stage.region.repeats for stage in stages) > len(body):
        return False
    return all(storage_name(each) == each.name for stage in body for each in stage.reads)


def _possible_depths(body: Stages, stages: Stages) -> tuple[int, ...]:
    if not _is_whole_step(body, stages):
        return (1,)
    repeats, pairs = body[0].region.repeats, _swapped(body)
    if not pairs or any(old.sizes != new.sizes or not old.bytes for old, new in pairs):
        return (1,)
    if any(stage.is_recurrence for stage in body):
        return (1,)
    most = min(greatest(size_of(linear(repeats[-1].high) - linear(repeats[-1].low))), _MOST_STAGES // len(body))
    return tuple(depth for depth in _DEPTHS if depth <= max(most, 1))


def _usual_depth(body: Stages, depths: tuple[int, ...], has_launches: bool) -> int:
    """One that leaves no steps over is better, if it is near. Each of those would cross memory."""
    wanted = nearest(_wanted_depth(body, has_launches), depths)
    if wanted == 1:
        return 1
    steps = linear(body[0].region.repeats[-1].high) - linear(body[0].region.repeats[-1].low)
    even = [
        each for each in depths if wanted < 2 * each <= 2 * wanted and not steps.terms and steps.constant % each == 0
    ]
    return max(even, default=wanted)


def _wanted_depth(body: Stages, has_launches: bool) -> int:
    """Several steps pay where each reads only near its own point, and the state does not stay in cache anyway."""
    written = frozenset().union(*(stage.writes for stage in body))
    reads = [(stage, read) for stage in body for read in stage.loads if read.buffer.role is not Role.INPUT]
    reads = [(stage, read) for stage, read in reads if read.buffer in written or read.buffer in dict(_swapped(body))]
    is_near = all(
        _stays_near(each) and not all(map(stage.is_loop, indices_of(each) or [""]))
        for stage, read in reads
        for each in read.subscripts
    )
    if not is_near or any(len(operands(stage)) > 1 or stage.updates or stage.has_checks for stage in body):
        return 1
    if any(not stage.axes for stage in body):
        return 1
    is_pointwise = all(isinstance(each, Index) for _, read in reads for each in read.subscripts)
    if not (is_pointwise or has_launches) and sum(old.bytes for old, _ in _swapped(body)) <= _STAYS_IN_CACHE:
        return 1
    working = sum(bool(stage.loops) or stage.stores[0].value not in stage.loads for stage in body)
    return max(_USUAL_STAGES // max(working, 1), 1)


def _stays_near(subscript: Expr) -> bool:
    """No halo serves one that wraps around. One that is clamped only comes nearer."""
    if isinstance(subscript, Apply) and subscript.op in ("min", "max"):
        return all(map(_stays_near, subscript.arguments))
    return is_affine(subscript) and not any(
        is_division(atom) and indices_of(atom) for atom, _ in linear(subscript).terms
    )


def _tiled(body: Stages, alone: Stages, depth: int, number: int) -> Iterator[Stage]:
    """`alone` is the body of the steps that are left over."""
    region, repeat = body[0].region, body[0].region.repeats[-1]
    steps = linear(repeat.high) - linear(repeat.low)
    passes = linear(Apply(DType.INT64, "div", (expression(steps), integer(depth))))
    if least(size_of(steps)) < 0:
        passes = linear(Apply(DType.INT64, "max", (expression(passes), integer(0))))
    counter = Step(DType.INT64, number, 0, max(greatest(size_of(passes)) - 1, 0))
    whole = Region(region.name, (*region.repeats[:-1], Repeat(counter, integer(0), expression(passes), repeat.swaps)))
    first = linear(repeat.low) + linear(counter) * depth
    for stage in _pipeline(body, [expression(first + k) for k in range(depth)]):
        yield replace(stage, region=whole)
    if steps.terms or steps.constant % depth:
        left_over = replace(alone[0].region.repeats[-1], low=expression(linear(repeat.low) + passes * depth))
        rest = Region(f"{region.name}r", (*region.repeats[:-1], left_over))
        for stage in alone:
            yield replace(with_buffers(stage, _own_temporaries(body, "r")), name=f"{stage.name}r", region=rest)


def _pipeline(body: Stages, steps: list[Expr]) -> Iterator[Stage]:
    """The last step's stages keep their names, and so their genes.

    Several values of one shape are all stored by one last stage, at whose tile the others can then be computed.
    """
    pairs, step = _swapped(body), body[0].region.repeats[-1].step
    is_joint = len(pairs) > 1 and len({new.sizes for _, new in pairs}) == 1
    values = {old: old for old, _ in pairs}
    for number, value in enumerate(steps):
        is_last = number == len(steps) - 1 and not is_joint
        made = (
            {} if is_last else {new: replace(new, name=f"{new.name}u{number}", role=Role.TEMPORARY) for _, new in pairs}
        )
        buffers = values | made | _own_temporaries(body, f"u{number}")
        for stage in body:
            copy = with_buffers(stage.rewritten(lambda node: value if node is step else node), buffers)  # noqa: B023
            yield copy if is_last else replace(copy, name=f"{stage.name}u{number}")
        values = {old: made.get(new, new) for old, new in pairs}
    if is_joint:
        yield assignment(body[-1].name, {new: values[old] for old, new in pairs})


def _own_temporaries(body: Stages, ending: str) -> dict[Buffer, Buffer]:
    written = (buffer for stage in body for buffer in stage.writes if buffer.role is Role.TEMPORARY)
    return {buffer: replace(buffer, name=buffer.name + ending) for buffer in written}
