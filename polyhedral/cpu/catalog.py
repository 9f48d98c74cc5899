"""Lists the genes that a workload's stages have on a CPU. docs/architecture.md says what each does."""

from collections.abc import Iterator

from polyevo.dsl.sizes.extents import greatest
from polyevo.polyhedral.cpu.dots.grouping import forms_of
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.plan import caches, prefetching, registers
from polyevo.polyhedral.genes import FLAG, NONE, Gene
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.rewrites.split import possible_parts


def genes_of(stage: Stage, machine: Machine) -> Iterator[Gene]:
    vectors, rows = registers.vector_axes(stage), registers.row_axes(stage, None)
    longest_rows = max((stage.extents[name] for name in rows), default=0)
    yield registers.DOT.of(stage).offering(forms_of(stage, machine))
    yield registers.VECTOR_AXIS.of(stage).offering([*vectors, NONE])
    yield registers.VECTORS.of(stage).offering(registers.VECTOR_COUNTS if vectors else ())
    yield registers.ROW_AXIS.of(stage).offering([*rows, NONE])
    yield registers.ROWS.of(stage).offering(count for count in registers.ROW_COUNTS if count <= longest_rows)
    if len(rows) > 1:
        yield registers.ROWS_INNERMOST.of(stage).offering(FLAG)
    if stage.loops:
        yield registers.UNROLL.of(stage).offering(registers.UNROLLS)
        yield registers.RELOAD.of(stage).offering(FLAG)
    for number in range(len(operands(stage))):
        yield registers.PACK.of(stage, number).offering(FLAG)
    for axis in stage.parallel_axes + (stage.loops[:1] if stage.folds and stage.is_rectangular else ()):
        yield caches.TILE.of(stage, axis.name).offering(caches.tile_sizes(greatest(axis.size)))
    if len(stage.parallel_axes) > 1 and (stage.is_stencil or stage.region.repeats):
        yield caches.ROLLING.of(stage).offering(caches.ROLLINGS)
    if vectors:
        yield prefetching.PREFETCH.of(stage).offering(prefetching.PREFETCHES)
    if machine.threads > 1 and (stage.axes or len(possible_parts(stage)) > 1):
        yield caches.THREADING.of(stage).offering(caches.THREADINGS)
