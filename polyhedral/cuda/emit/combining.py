"""Combines the partial results of a block's threads in a fixed order: within a warp by shuffles, then across warps."""

from collections.abc import Sequence

from polyevo.polyhedral.cuda.emit.integers import ZERO, number
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.machine import WARP
from polyevo.polyhedral.cuda.plan.mapping import StageMapping
from polyevo.polyhedral.emit.loops import Array, Element, Offset, Variable


def combine(
    evaluator: Evaluator,
    mapping: StageMapping,
    digits: Sequence[Offset],
    is_working: list[Variable],
    needs_total: list[Variable],
    sums: list[Array],
) -> None:
    frame, integers, stage = evaluator.frame, evaluator.integers, mapping.stage
    distances: list[int] = []
    is_first_in_warp: list[Variable] = []
    warp = owner = ZERO
    below = warps = owners = 1
    for (name, radix), digit in zip(mapping.digits, digits, strict=True):
        if not stage.is_loop(name):
            owner, owners = owner + digit * owners, owners * radix
        elif below < WARP:
            distances += [below << bit for bit in range(radix.bit_length() - 1)]
            is_first_in_warp += integers.less(digit, number(1))
        else:
            warp, warps = warp + digit * warps, warps * radix
        below *= radix

    with integers.counter("cell", mapping.cells) as cell:
        for fold, array in zip(stage.folds, sums, strict=True):
            total = evaluator.current(Element(array, (cell,)), fold.term.dtype)
            for distance in distances:
                other = frame.builder.define("shuffle", total.type, total, distance)
                total = evaluator.apply(fold.op, total, other)
            evaluator.assign(Element(array, (cell,)), total)
    if warps == 1:
        return

    partials = frame.scratch([(f"{each.name}_parts", each.dtype, mapping.partials_shape) for each in sums])
    with frame.when(is_working + is_first_in_warp), integers.counter("cell", mapping.cells) as cell:
        for array, parts in zip(sums, partials, strict=True):
            evaluator.assign(
                Element(parts, (warp, cell, owner)), evaluator.current(Element(array, (cell,)), array.dtype)
            )
    frame.barrier()
    with frame.builder.fence(), frame.when(needs_total), integers.counter("cell", mapping.cells) as cell:
        for fold, array, parts in zip(stage.folds, sums, partials, strict=True):
            own, dtype = Element(array, (cell,)), fold.term.dtype
            evaluator.assign(own, evaluator.current(Element(parts, (ZERO, cell, owner)), dtype))
            with integers.counter("warp", warps - 1, unroll=8) as earlier:
                part = evaluator.current(Element(parts, (earlier + 1, cell, owner)), dtype)
                evaluator.assign(own, evaluator.apply(fold.op, evaluator.current(own, dtype), part))
    frame.is_scratch_busy = True
