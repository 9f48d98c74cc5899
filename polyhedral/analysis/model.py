"""The polyhedral model of a run of stages: their instances, accesses and dependences.

An instance is one point of a stage's axes and of its leading loop. The inner loops run whole inside an instance.
"""

from dataclasses import dataclass
from functools import lru_cache

import islpy as isl

from polyevo.dsl.expr import Expr, Index
from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.ir.nodes import Load, Role
from polyevo.polyhedral.ir.stages import Axis, Stage, Stages


@dataclass(frozen=True, eq=False)
class Model:
    domain: isl.UnionSet
    accesses: isl.UnionMap  # instance -> element, for reads and writes
    dependences: isl.UnionMap  # instance -> later instance


def dimensions(stage: Stage) -> tuple[Axis, ...]:
    return (*stage.axes, stage.leading_loop) if stage.leading_loop else stage.axes


def instance(stage: Stage) -> str:
    """`s2[i0, i1]`"""
    return f"{stage.name}[{', '.join(axis.name for axis in dimensions(stage))}]"


def _ranges(stage: Stage, axes: tuple[Axis, ...]) -> str:
    """A bound that is not plain gives way to its extreme value."""
    constraints, extremes = [], stage.intervals().indices
    for axis in axes:
        (low, high), (least, greatest) = axis.range, extremes[axis.name]
        start = sets.affine_text(low) if _is_plain(low) else least
        stop = sets.affine_text(high) if _is_plain(high) else greatest + 1
        constraints.append(f"{start} <= {axis.name} < {stop}")
    return sets.conjunction(constraints)


@lru_cache(maxsize=256)
def build_model(stages: Stages) -> Model:
    """Dependences on stages outside the run need no model, since the runs execute in the program's order."""
    domain = sets.union_set(f"{instance(stage)} : {_ranges(stage, dimensions(stage))}" for stage in stages)
    written = frozenset().union(*(stage.writes for stage in stages))
    writes = sets.union_map(_access(stage, target) for stage in stages for target in stage.targets)
    reads = sets.union_map(_access(stage, each) for stage in stages for each in stage.loads if each.buffer in written)
    order = _program_order(stages, domain)
    accesses = reads.union(writes)
    dependences = _conflicts(writes, reads, order).union(_conflicts(accesses, writes, order))
    return Model(domain, accesses, dependences.coalesce())


def _access(stage: Stage, access: Load) -> str:
    """instance -> the elements that it may touch. A subscript that is not plain may be anything in its dimension."""
    assert access.buffer.role is not Role.INPUT
    element = [f"e{d}" for d in range(len(access.subscripts))]
    constraints = [_ranges(stage, stage.axes + stage.loops)]
    for name, subscript, extent in zip(element, access.subscripts, access.buffer.shape, strict=True):
        constraints.append(f"0 <= {name} < {extent}")
        if _is_plain(subscript):
            constraints.append(f"{name} = {sets.affine_text(subscript)}")
    inner = ", ".join(loop.name for loop in stage.loops if loop is not stage.leading_loop)
    condition = f"exists ({inner} : {sets.conjunction(constraints)})" if inner else sets.conjunction(constraints)
    return f"{instance(stage)} -> {access.buffer.name}[{', '.join(element)}] : {condition}"


def _is_plain(node: Expr) -> bool:
    """Divisions and longer sums pose integer programs that can take isl minutes, and no shared loop runs along one."""
    terms = linear(node).terms
    return len(terms) <= 2 and all(isinstance(atom, Index) for atom, _ in terms)


def _program_order(stages: Stages, domain: isl.UnionSet) -> isl.Schedule:
    node = isl.Schedule.from_domain(domain).get_root().child(0)
    node = node.insert_sequence(sets.set_list(sets.union_set([instance(stage)]) for stage in stages))
    for position, stage in enumerate(stages):
        if members := [[f"{instance(stage)} -> [({axis.name})]"] for axis in dimensions(stage)]:
            node = node.grandchild(position, 0).insert_partial_schedule(sets.partial_schedule(members)).grandparent()
    return node.get_schedule()


def _conflicts(sources: isl.UnionMap, sinks: isl.UnionMap, order: isl.Schedule) -> isl.UnionMap:
    """source instance -> later sink instance that touches the same element"""
    question = isl.UnionAccessInfo.from_sink(sinks).set_may_source(sources).set_schedule(order)
    return question.compute_flow().get_may_dependence()
