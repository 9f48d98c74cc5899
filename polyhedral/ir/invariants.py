"""What must hold of the stages after every rewrite. A pass that breaks it fails here, rather than in the C."""

from polyevo._core.errors import InternalError
from polyevo.dsl.expr import Expr, walk
from polyevo.polyhedral.ir.nodes import Buffer, Result, Role, indices_of
from polyevo.polyhedral.ir.stages import Stage, Stages


def check_stages(stages: Stages, after: str) -> None:
    buffers: dict[str, Buffer] = {}
    written: set[Buffer] = set()
    for stage in stages:
        accesses = stage.loads + stage.targets
        faults = {
            "reads a temporary that nothing has written": any(
                buffer.role is Role.TEMPORARY and buffer not in written and buffer.bytes
                for buffer in stage.reads - (stage.writes if stage.is_sequential else frozenset())
            ),
            "writes an input": any(buffer.role is Role.INPUT for buffer in stage.writes),
            "gives a buffer another shape": any(
                buffers.setdefault(a.buffer.name, a.buffer) != a.buffer for a in accesses
            ),
            "has a subscript too many or too few": any(len(a.subscripts) != len(a.buffer.shape) for a in accesses),
            "uses an index outside its loop": not _binds_its_indices(stage),
            "uses a result in an address": _has_result(*(part for access in accesses for part in access.operands)),
        }
        for fault, is_present in faults.items():
            if is_present:
                raise InternalError(f"after the pass `{after}`, the stage {stage.name} {fault}")
        written |= stage.writes


def _binds_its_indices(stage: Stage) -> bool:
    outside = [fold.initial for fold in stage.folds] + [part for s in stage.stores for part in (s.target, s.value)]
    axes = {axis.name for axis in stage.axes}
    return all(indices_of(root) <= stage.extents.keys() for root in stage.values) and all(
        indices_of(root) <= axes for root in outside
    )


def _has_result(*roots: Expr) -> bool:
    return any(isinstance(node, Result) for node in walk(*roots))
