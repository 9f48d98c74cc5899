"""Gives a stage of its own to an expensive value that several stages compute. Its `inline` gene can undo that.

Total[r] += exp(X[r, c])                    E[r, c] = exp(X[r, c])
Y[r, c] = exp(X[r, c]) / Total[r]     =>    Total[r] += E[r, c]
                                            Y[r, c] = E[r, c] / Total[r]
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.linear import index
from polyevo.polyhedral.ir.nodes import TRUE, Buffer, Role, has_checks, indices_of, load, loads_in, substitute
from polyevo.polyhedral.ir.stages import Axis, Stage, Stages, Store, stable_buffers
from polyevo.polyhedral.ir.work import EXPENSIVE, own_cost, value_nodes

_MOST_PER_STAGE = 4

Key = tuple[Expr, tuple[Axis, ...]]  # a value, with its indices named by their order, and their extents


def share_expensive_values(stages: Stages) -> Stages:
    stable = stable_buffers(stages)
    uses: dict[Key, dict[int, Expr]] = defaultdict(dict)
    for position, stage in enumerate(stages):
        for key, node in _candidates(stage, stable):
            uses[key][position] = node
    producers: dict[int, list[Stage]] = defaultdict(list)
    replacements: dict[int, dict[Expr, Expr]] = defaultdict(dict)
    for (value, axes), nodes in uses.items():
        if len(nodes) > 1:
            first = min(nodes)
            name = f"{stages[first].name}e{len(producers[first])}"
            buffer = Buffer(f"t_{name}", value.dtype, tuple(axis.size for axis in axes), Role.TEMPORARY)
            producers[first].append(
                Stage(name, axes, (Store(load(buffer, tuple(index(a.name) for a in axes)), value),))
            )
            for position, node in nodes.items():
                replacements[position][node] = load(buffer, tuple(map(index, stages[position].extents)))
    result: list[Stage] = []
    for position, stage in enumerate(stages):
        result += [*producers[position], stage.replaced(replacements[position])]
    return tuple(result)


def _candidates(stage: Stage, stable: set[Buffer]) -> Iterator[tuple[Key, Expr]]:
    """The outermost expensive calls that vary with every index; the others are hoisted anyway."""
    if not stage.is_rectangular or not stage.extents:
        return
    names = {name: f"i{position}" for position, name in enumerate(stage.extents)}
    axes = tuple(Axis(names[name], axis.size) for name, axis in stage.indices.items())
    written = list(stage.targets)
    taken: list[Expr] = []
    inside: set[Expr] = set()
    for node in value_nodes(*stage.values):
        if own_cost(node) < EXPENSIVE or node in inside or has_checks(node) or indices_of(node) != set(names):
            continue
        loads = loads_in(node)
        # A value of a pair, such as exp(X[i] * Y[j]), would need far more memory than any tensor of the program.
        is_small = stage.points <= max((math.prod(each.buffer.shape) for each in loads + written), default=0)
        if is_small and all(each.guard is TRUE and each.buffer in stable for each in loads):
            yield (substitute(node, {old: index(new) for old, new in names.items()}), axes), node
            inside.update(value_nodes(node))
            taken.append(node)
        if len(taken) == _MOST_PER_STAGE:
            return
