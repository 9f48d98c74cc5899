"""Lists the genes that a workload's stages have on a GPU. docs/cuda.md says what each does."""

from collections.abc import Iterator

from polyevo.polyhedral.backend import FLAG, GeneKind
from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan.planning import HOMES, RESIDENT
from polyevo.polyhedral.cuda.plan.products import COUNTS, SHAPE_GENES, usable_product
from polyevo.polyhedral.cuda.plan.threads import BUFFERS, LANES, point_counts, thread_counts
from polyevo.polyhedral.cuda.plan.traits import atomic_form, traits_of
from polyevo.polyhedral.ir.nodes import Role
from polyevo.polyhedral.ir.stages import Stage


def genes_of(stage: Stage, gpu: Gpu) -> Iterator[GeneKind]:
    atomic = atomic_form(stage)
    yield "deterministic", FLAG if atomic else (), False
    stage = atomic or stage
    yield "x", list(stage.extents), False
    for name, extent in stage.extents.items():
        yield f"threads.{name}", thread_counts(extent), True
        yield f"registers.{name}", point_counts(extent), True
    yield "lanes", LANES if stage.extents else (), True
    operands = traits_of(stage).operands
    for number in range(len(operands)):
        yield f"shared{number}", FLAG, False
    yield "buffers", BUFFERS if operands else (), True
    yield "pad", FLAG if operands else (), False
    yield "read_only", FLAG, False
    yield "resident", RESIDENT, False
    yield "home", HOMES if any(buffer.role is Role.TEMPORARY for buffer in stage.writes) else (), False
    if usable_product(stage, gpu):
        yield "tensor_cores", FLAG, False
        yield from ((kind, COUNTS, True) for kind in SHAPE_GENES)
