"""Lists the genes that a workload's stages have on a CPU. docs/architecture.md says what each does."""

from collections.abc import Iterator

from polyevo.polyhedral.backend import FLAG, GeneKind
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.plan.caches import THREADINGS, tile_sizes
from polyevo.polyhedral.cpu.plan.prefetching import PREFETCHES
from polyevo.polyhedral.cpu.plan.registers import ROWS, UNROLLS, VECTORS, row_axes, vector_axes
from polyevo.polyhedral.genes import NONE
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.rewrites.split import possible_parts


def genes_of(stage: Stage, machine: Machine) -> Iterator[GeneKind]:
    vectors = vector_axes(stage)
    rows = row_axes(stage, None)
    yield "vector", [*vectors, NONE], False
    yield "vectors", VECTORS if vectors else (), True
    yield "row_axis", [*rows, NONE], False
    yield "rows", [count for count in ROWS if any(count <= stage.extents[name] for name in rows)], True
    yield "rows_innermost", FLAG if len(rows) > 1 else (), False
    yield "unroll", UNROLLS if stage.loops else (), True
    yield "reload", FLAG if stage.loops else (), False
    for number in range(len(operands(stage))):
        yield f"pack{number}", FLAG, False
    for axis in stage.axes + (stage.loops[:1] if stage.folds and stage.is_rectangular else ()):
        yield f"tile.{axis.name}", tile_sizes(axis.extent), True
    yield "prefetch", PREFETCHES if vectors else (), False
    yield (
        "threading",
        THREADINGS if machine.threads > 1 and (stage.axes or len(possible_parts(stage)) > 1) else (),
        False,
    )
