"""The polyhedral model of a run of stages: their instances, accesses and dependences.

An instance is one point of a stage's axes and of its leading loop. The inner loops run whole inside an instance.
"""

from dataclasses import dataclass
from functools import lru_cache

import islpy as isl

from polyevo.dsl.expr import Apply, Expr, walk
from polyevo.polyhedral import sets
from polyevo.polyhedral.linear import is_affine
from polyevo.polyhedral.nodes import Load, Role
from polyevo.polyhedral.stages import Axis, Stage, Stages

_MOST_DIVISIONS = 4  # in one access; isl's time is exponential in them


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


def _ranges(axes: tuple[Axis, ...]) -> str:
    return sets.conjunction(sets.range_text(axis.name, *axis.range) for axis in axes)


@lru_cache(maxsize=256)
def build_model(stages: Stages) -> Model:
    """Dependences on stages outside the run need no model, since the runs execute in the program's order."""
    domain = sets.union_set(f"{instance(stage)} : {_ranges(dimensions(stage))}" for stage in stages)
    written = frozenset().union(*(stage.writes for stage in stages))
    writes = sets.union_map(_access(stage, target) for stage in stages for target in stage.targets)
    reads = sets.union_map(_access(stage, each) for stage in stages for each in stage.loads if each.buffer in written)
    order = _program_order(stages, domain)
    accesses = reads.union(writes)
    dependences = _conflicts(writes, reads, order).union(_conflicts(accesses, writes, order))
    return Model(domain, accesses, dependences.coalesce())


def _access(stage: Stage, access: Load) -> str:
    """instance -> the elements that it may touch. A subscript that is left out may be anything in its dimension."""
    assert access.buffer.role is not Role.INPUT
    element = [f"e{d}" for d in range(len(access.subscripts))]
    constraints = [_ranges(tuple(each for each in stage.axes + stage.loops if _is_plain(*each.range)))]
    is_tractable = len(sets.divisions(*filter(is_affine, access.subscripts))) <= _MOST_DIVISIONS
    for name, subscript, extent in zip(element, access.subscripts, access.buffer.shape, strict=True):
        constraints.append(f"0 <= {name} < {extent}")
        if is_affine(subscript) and (is_tractable or _is_plain(subscript)):
            constraints.append(f"{name} = {sets.affine_text(subscript)}")
    inner = ", ".join(loop.name for loop in stage.loops if loop is not stage.leading_loop)
    condition = f"exists ({inner} : {sets.conjunction(constraints)})" if inner else sets.conjunction(constraints)
    return f"{instance(stage)} -> {access.buffer.name}[{', '.join(element)}] : {condition}"


def _is_plain(*affine: Expr) -> bool:
    return not any(isinstance(node, Apply) and node.op in ("div", "mod") for node in walk(*affine))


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
