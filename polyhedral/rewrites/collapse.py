"""Makes one long index of two that always travel together.

    for h in 0..H, w in 0..W:                       for hw in 0..H * W:
        Y[c, h, w] = X[c, h, w] * Scale[c]    =>        Y[c, hw] = X[c, hw] * Scale[c]

A buffer's two dimensions merge only if they do in every stage that touches it, so no fusion is lost.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from polyevo.dsl.expr import Expr, Index
from polyevo.dsl.sizes.extents import product
from polyevo.dsl.sizes.formula import ZERO, Formula, formula
from polyevo.dsl.sizes.linear import index, integer, linear
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, fixed_stride_along, indices_of, load, scaled
from polyevo.polyhedral.ir.stages import Axis, Stage, Stages
from polyevo.polyhedral.ir.work import value_nodes

Pair = tuple[str, str]  # the outer index and the inner one


def collapse_dimensions(stages: Stages) -> Stages:
    current = list(stages)
    users: dict[str, list[int]] = defaultdict(list)
    for position, stage in enumerate(stages):
        for buffer in stage.reads | stage.writes:
            users[buffer.name].append(position)
    tried: set[tuple[int, Pair]] = set()
    for position in range(len(stages)):
        while untried := [pair for pair in _adjacent_pairs(current[position]) if (position, pair) not in tried]:
            pairs, dimensions = {position: untried[0]}, dict[Buffer, int]()
            if _close(current, users, pairs, dimensions):
                for each, pair in pairs.items():
                    current[each] = _collapsed(current[each], pair, dimensions)
            tried.update(pairs.items())
    return tuple(current)


def _adjacent_pairs(stage: Stage) -> list[Pair]:
    return [
        (outer.name, inner.name)
        for axes in (stage.axes, stage.loops)
        for outer, inner in pairwise(axes)
        if not outer.bounds and not inner.bounds
    ]


def _close(
    stages: list[Stage], users: dict[str, list[int]], pairs: dict[int, Pair], dimensions: dict[Buffer, int]
) -> bool:
    """Add all that has to merge along with `pairs`. Returns whether all of it can."""
    pending = list(pairs)
    while pending:
        position = pending.pop()
        found = _dimensions_indexed_by(stages[position], pairs[position])
        if found is None:
            return False
        for buffer, dimension in found:
            if buffer in dimensions:
                if dimensions[buffer] != dimension:
                    return False
                continue
            dimensions[buffer] = dimension
            for user in users[buffer.name]:
                for access in stages[user].loads + stages[user].targets:
                    if access.buffer == buffer:
                        pair = _pair_at(access, dimension)
                        if pair is None or pairs.get(user, pair) != pair:
                            return False
                        if user not in pairs:
                            pairs[user] = pair
                            pending.append(user)
    return True


def _pair_at(access: Load, dimension: int) -> Pair | None:
    match access.subscripts[dimension : dimension + 2]:
        case (Index(name=outer), Index(name=inner)):
            return outer, inner
    return None


def _dimensions_indexed_by(stage: Stage, pair: Pair) -> list[tuple[Buffer, int]] | None:
    """Where the pair stands in the stage's own buffers; None if anything in the stage tells the two apart."""
    outer, inner = pair
    kinds = ({axis.name for axis in axes if not axis.bounds} for axes in (stage.axes, stage.loops))
    if outer == inner or stage.is_recurrence or not any(set(pair) <= names for names in kinds):
        return None
    sizes = stage.indices[outer].size, stage.indices[inner].size
    roots = [part for fold in stage.folds for part in (fold.initial, fold.term)]
    roots += [store.value for store in stage.stores + stage.updates]
    roots += [bound for loop in stage.loops for bound in loop.bounds or ()]
    if not {index(outer), index(inner)}.isdisjoint(value_nodes(*roots)):
        return None
    found = []
    for access in stage.loads + stage.targets:
        mentions = [d for d, each in enumerate(access.subscripts) if not indices_of(each).isdisjoint(pair)]
        if not indices_of(access.guard).isdisjoint(pair):
            return None
        if mentions and access.buffer.role is Role.INPUT:
            outer_stride, inner_stride = (_stride_along(access, name) for name in pair)
            if inner_stride is None or outer_stride != inner_stride * formula(sizes[1]):
                return None
        elif mentions:
            d = mentions[0]
            whole = access.buffer.sizes[d : d + 2] == sizes
            if mentions != [d, d + 1] or _pair_at(access, d) != pair or not whole:
                return None
            found.append((access.buffer, d))
    return found


def _stride_along(access: Load, axis: str) -> Formula | None:
    """How far one step of the axis moves the address, or None where that varies within a call."""
    stride = ZERO
    for atom, factor in access.offset.terms:
        subscript, scale = scaled(atom) or (atom, 1)
        if (step := fixed_stride_along(linear(subscript), axis)) is None:
            return None
        stride += formula(scale) * (step * factor)
    return stride


def _collapsed(stage: Stage, pair: Pair, dimensions: dict[Buffer, int]) -> Stage:
    outer, inner = pair

    def merged(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        long = Axis(inner, product(stage.indices[name].size for name in pair))
        return tuple(long if axis.name == inner else axis for axis in axes if axis.name != outer)

    def reshape(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.buffer not in dimensions:
            return node
        d, sizes = dimensions[node.buffer], node.buffer.sizes
        buffer = replace(node.buffer, sizes=(*sizes[:d], product(sizes[d : d + 2]), *sizes[d + 2 :]))
        return load(buffer, node.subscripts[:d] + node.subscripts[d + 1 :], node.guard)

    stage_after = stage.rewritten(reshape).substituted({outer: integer(0)})
    return replace(stage_after, axes=merged(stage.axes), loops=merged(stage.loops))
