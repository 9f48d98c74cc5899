"""Lists the genes that a workload's stages have on a GPU. docs/cuda.md says what each does."""

from collections.abc import Iterator

from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan import joints, planning, products, scans, threads
from polyevo.polyhedral.cuda.plan.traits import atomic_form, traits_of
from polyevo.polyhedral.genes import FLAG, Gene
from polyevo.polyhedral.ir.nodes import Role
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.recurrences.compositions import composition_of


def genes_of(stage: Stage, gpu: Gpu) -> Iterator[Gene]:
    if stage.region.joint and not joints.is_product(stage):  # it follows its neighbours
        return
    if atomic := atomic_form(stage):
        yield threads.DETERMINISTIC.of(stage).offering(FLAG)
    stage = atomic or stage
    if stage.runs > 1 or sum(axis.is_sequential for axis in stage.axes) > 1:  # a wavefront's steps come later
        yield threads.ONE_BLOCK.of(stage).offering(FLAG)
    if (composition := composition_of(stage)) and not composition.earlier:
        yield scans.WARP_SCAN.of(stage).offering(FLAG)
    yield threads.FIRST_AXIS.of(stage).offering(stage.extents)
    for name, extent in stage.extents.items():
        yield threads.THREADS.of(stage, name).offering(threads.thread_counts(stage.indices[name], extent))
        yield threads.REGISTERS.of(stage, name).offering(threads.point_counts(stage.indices[name], extent))
    if stage.extents:
        yield threads.LANES.of(stage).offering(threads.LANE_COUNTS)
    if operands := traits_of(stage).operands:
        yield from (threads.SHARED.of(stage, number).offering(FLAG) for number in range(len(operands)))
        yield threads.BUFFERS.of(stage).offering(threads.BUFFER_COUNTS)
        yield threads.PAD.of(stage).offering(FLAG)
    yield planning.READ_ONLY.of(stage).offering(FLAG)
    yield planning.RESIDENT.of(stage).offering(planning.RESIDENT_COUNTS)
    if any(buffer.role is Role.TEMPORARY for buffer in stage.writes):
        yield planning.HOME.of(stage).offering(planning.HOMES)
    if (joints.product_of if stage.region.joint else products.usable_product)(stage, gpu):
        yield products.TENSOR_CORES.of(stage).offering(FLAG)
        yield from (locus.offering(products.COUNTS) for locus in products.shape_loci(stage))
