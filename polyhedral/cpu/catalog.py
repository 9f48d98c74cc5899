"""Lists the genes that a workload's stages have on a CPU. docs/architecture.md says what each does."""

from collections.abc import Iterator, Sequence

from polyevo._core.records import GeneValue
from polyevo.polyhedral.cpu.caches import THREADINGS, tile_sizes
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.packing import operands
from polyevo.polyhedral.cpu.prefetching import PREFETCHES
from polyevo.polyhedral.cpu.registers import ROWS, UNROLLS, VECTORS, row_axes, vector_axes
from polyevo.polyhedral.genes import AUTO, NONE, Gene
from polyevo.polyhedral.rewrites.inline import may_inline
from polyevo.polyhedral.rewrites.reuse import may_work_in_place
from polyevo.polyhedral.rewrites.split import possible_parts
from polyevo.polyhedral.stages import Stage, Stages

_FLAG = (False, True)


def list_genes(stages: Stages, machine: Machine) -> dict[str, Gene]:
    return {
        f"{stage.name}.{name}": Gene(f"{stage.name}.{name}", (*choices, AUTO), is_ordered)
        for stage in stages
        for name, choices, is_ordered in _genes_of(stage, machine, is_first=stage is stages[0])
        if len(choices) > 1
    }


def _genes_of(stage: Stage, machine: Machine, *, is_first: bool) -> Iterator[tuple[str, Sequence[GeneValue], bool]]:
    if may_inline(stage):
        yield "inline", _FLAG, False
    if not is_first:
        yield "merge", _FLAG, False
        yield "fuse", _FLAG, False
        yield "in_place", _FLAG if may_work_in_place(stage) else (), False
    parts = possible_parts(stage)
    yield "split", parts, True
    vectors = vector_axes(stage)
    rows = row_axes(stage, None)
    yield "vector", [*vectors, NONE], False
    yield "vectors", VECTORS if vectors else (), True
    yield "row_axis", [*rows, NONE], False
    yield "rows", [count for count in ROWS if any(count <= stage.extents[name] for name in rows)], True
    yield "rows_innermost", _FLAG if len(rows) > 1 else (), False
    yield "unroll", UNROLLS if stage.loops else (), True
    yield "reload", _FLAG if stage.loops else (), False
    for number in range(len(operands(stage))):
        yield f"pack{number}", _FLAG, False
    for axis in stage.axes + (stage.loops[:1] if stage.folds and stage.is_rectangular else ()):
        yield f"tile.{axis.name}", tile_sizes(axis.extent), True
    yield "prefetch", PREFETCHES if vectors else (), False
    yield "threading", THREADINGS if machine.threads > 1 and (stage.axes or len(parts) > 1) else (), False
