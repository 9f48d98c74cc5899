"""Finds what is worth copying to nearer memory: a CPU's packs, or a GPU's shared memory.

An operand is any part of a reduction's term that some axis does not change, so a copy also stores a guarded read with
its padding, a strided one made dense, or the result of a costly function.
"""

from functools import lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.polyhedral.nodes import Load, indices_of, loads_in
from polyevo.polyhedral.stages import Stage

MOST_OPERANDS = 4


@lru_cache(maxsize=1024)
def operands(stage: Stage) -> tuple[Expr, ...]:
    """The largest parts of the terms that vary with the reduction but not with every axis."""
    if not stage.is_rectangular:
        return ()
    axes, loops = {axis.name for axis in stage.axes}, {loop.name for loop in stage.loops}
    found: list[Expr] = []
    seen: set[Expr] = set()
    pending = [fold.term for fold in reversed(stage.folds)]
    while pending and len(found) < MOST_OPERANDS:
        node = pending.pop()
        if node in seen or not indices_of(node) & loops:
            continue
        seen.add(node)
        if set() < indices_of(node) & axes < axes and node.dtype is not DType.BOOL and loads_in(node):
            found.append(node)
        elif not isinstance(node, Load):
            pending.extend(reversed(node.operands))
    return tuple(found)
