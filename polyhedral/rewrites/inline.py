"""Computes a pointwise temporary where it is read, instead of storing it.

Gap[i] = fabs(X[i] - Y[i])
Loss += Gap[i] * Gap[i]         =>      Loss += fabs(X[i] - Y[i]) * fabs(X[i] - Y[i])
"""

import math
from collections import Counter, defaultdict

from polyevo.dsl.expr import Expr, Index, walk
from polyevo.dsl.sizes.linear import is_affine
from polyevo.polyhedral.genes import Choices, GeneKind
from polyevo.polyhedral.ir.graph import meetings
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, both, has_checks, indices_of, load
from polyevo.polyhedral.ir.stages import LARGEST_STAGE, Stage, Stages, stable_buffers
from polyevo.polyhedral.ir.work import arithmetic
from polyevo.polyhedral.rewrites.merge import joined_stage

INLINE = GeneKind("inline", is_structural=True)

_AS_CHEAP_AS_A_STORE = 3  # additions
_FEW = 8  # one in so many


def may_inline(stage: Stage) -> bool:
    return not stage.loops and len(stage.stores) == 1 and stage.is_recomputable


def inline_temporaries(stages: Stages, choices: Choices) -> Stages:
    stable = stable_buffers(stages)
    writers = Counter(buffer for stage in stages for buffer in stage.writes)
    readers: dict[Buffer, list[int]] = defaultdict(list)
    for position, stage in enumerate(stages):
        for buffer in stage.reads:
            readers[buffer].append(position)
    current = dict(enumerate(stages))
    for position in range(len(stages)):
        producer = current[position]
        if not may_inline(producer) or writers[producer.targets[0].buffer] > 1 or not producer.reads <= stable:
            continue
        buffer = producer.targets[0].buffer
        uses = {reader: [each for each in current[reader].loads if each.buffer == buffer] for reader in readers[buffer]}
        if any(has_checks(use) for loads in uses.values() for use in loads):
            continue
        if any(current[reader].size + len(loads) * producer.size > LARGEST_STAGE for reader, loads in uses.items()):
            continue
        evaluations = sum(_evaluations(current[reader], use) for reader, loads in uses.items() for use in loads)
        repeated_work = (evaluations / producer.points - 1) * _arithmetic(producer)
        # As the epilogue of a reduction, the value is computed once and costs no store of its own.
        earlier = [stage for at, stage in current.items() if at < position]
        reductions = (each.partner for each in meetings(earlier, producer) if each.partner.folds)
        is_epilogue = any(joined_stage(reduction, producer) for reduction in reductions)
        is_wanted = repeated_work <= _AS_CHEAP_AS_A_STORE and not is_epilogue and not _picks_a_few(producer)
        if choices.flag(INLINE.of(producer), is_wanted):
            del current[position]
            for reader in uses:
                current[reader] = _inlined(producer, current[reader])
    return tuple(current.values())


def _picks_a_few(producer: Stage) -> bool:
    """Of a large temporary, by data. That one can stay in a tile only while they are picked there."""
    gathered = (each.buffer for each in producer.loads if not all(map(is_affine, each.subscripts)))
    return any(each.role is Role.TEMPORARY and math.prod(each.shape) > _FEW * producer.points for each in gathered)


def _arithmetic(producer: Stage) -> int:
    """A subscript that is clamped or reflected costs its operations too."""
    subscripts = (each for read in producer.loads for each in read.subscripts if not is_affine(each))
    return arithmetic(producer.stores[0].value, *subscripts)


def _evaluations(consumer: Stage, use: Load) -> int:
    """How often a read is evaluated: it is hoisted out of the loops inside the last one that it depends on."""
    names = list(consumer.extents)
    depth = max((names.index(name) + 1 for name in indices_of(use)), default=0)
    return math.prod(consumer.extents[name] for name in names[:depth])


def _inlined(producer: Stage, consumer: Stage) -> Stage:
    (store,) = producer.stores

    def expand(use: Expr) -> Expr:
        if not isinstance(use, Load) or use.buffer != store.target.buffer:
            return use
        pairs = zip(store.target.subscripts, use.subscripts, strict=True)
        values = {written.name: read for written, read in pairs if isinstance(written, Index)}
        return _under_guard(store.value, values, use.guard)

    return consumer.rewritten(expand)


def _under_guard(value: Expr, indices: dict[str, Expr], guard: Expr) -> Expr:
    """The value at these indices. Where the guard fails they may be outside the producer, so nothing is read."""
    rebuilt: dict[Expr, Expr] = {}
    for node in walk(value):
        operands = tuple(rebuilt[operand] for operand in node.operands)
        if isinstance(node, Load):
            rebuilt[node] = load(node.buffer, operands[:-1], both(guard, operands[-1]))
        else:
            rebuilt[node] = indices[node.name] if isinstance(node, Index) else node.with_operands(operands)
    return rebuilt[value]
