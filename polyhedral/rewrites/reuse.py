"""Keeps a temporary in the output that is computed from it element by element.

    E[r, c] = exp(X[r, c])              Y[r, c] = exp(X[r, c])
    ...                         =>      ...
    Y[r, c] = E[r, c] / Total[r]        Y[r, c] = Y[r, c] / Total[r]

That saves the temporary's memory, and the output's cache misses overlap the earlier, costlier stage.
"""

from polyevo.polyhedral.genes import Choices, GeneKind
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role
from polyevo.polyhedral.ir.stages import Stage, Stages, with_buffers

IN_PLACE = GeneKind("in_place", is_structural=True)


def may_work_in_place(stage: Stage) -> bool:
    return not stage.loops and any(target.buffer.role is Role.OUTPUT for target in stage.targets)


def reuse_outputs(stages: Stages, choices: Choices) -> Stages:
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for position, stage in enumerate(stages):
        for buffer in stage.reads | stage.writes:
            first_use.setdefault(buffer, position)
            last_use[buffer] = position
    homes: dict[Buffer, Buffer] = {}
    for position, stage in enumerate(stages):
        pairs = [
            (source.buffer, target.buffer)
            for target in stage.targets
            if target.buffer.role is Role.OUTPUT and first_use[target.buffer] == position
            for source in stage.loads
            if last_use[source.buffer] == position and _may_overwrite(stage, source, target)
        ]
        # A stencil that wrote an output could no longer be computed with its producers at a later stage's tile.
        if pairs and choices.flag(IN_PLACE.of(stage), not stages[first_use[pairs[0][0]]].is_stencil):
            homes.update(pairs[:1])
    return tuple(with_buffers(stage, homes) for stage in stages)


def _may_overwrite(stage: Stage, source: Load, target: Load) -> bool:
    temporary, output = source.buffer, target.buffer
    if temporary.role is not Role.TEMPORARY or (temporary.dtype, temporary.sizes) != (output.dtype, output.sizes):
        return False
    if stage.loops or not stage.covers(target) or output in stage.reads or temporary in stage.writes:
        return False
    return all(each.subscripts == target.subscripts for each in stage.loads if each.buffer == temporary)
