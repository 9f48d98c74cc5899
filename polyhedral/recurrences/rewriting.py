"""The rewrites of recurrences as one pass, and their genes."""

from collections.abc import Iterator
from dataclasses import replace

from polyevo.polyhedral.genes import FLAG, Choices, Gene
from polyevo.polyhedral.ir.regions import Region
from polyevo.polyhedral.ir.stages import Stage, Stages, regions_of
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.chunks import CHUNK, chunk_lengths, run_in_chunks
from polyevo.polyhedral.recurrences.fronts import front_of
from polyevo.polyhedral.recurrences.hosting import Host, within
from polyevo.polyhedral.recurrences.scans import SCAN, block_lengths, scan_in_blocks
from polyevo.polyhedral.recurrences.states import STATE, keep_state, may_keep_state, state_spares_history
from polyevo.polyhedral.recurrences.wavefronts import STRIP, WAVEFRONT, forms_of, run_in_fronts, strip_heights


def recurrence_genes(stage: Stage, breadth: Breadth) -> Iterator[Gene]:
    yield SCAN.of(stage).offering(block_lengths(stage))
    yield STATE.of(stage).offering(FLAG if may_keep_state(stage) else ())
    yield CHUNK.of(stage).offering(chunk_lengths(stage))
    if front := front_of(stage):
        yield WAVEFRONT.of(stage).offering(forms_of(breadth))
        yield STRIP.of(stage).offering(strip_heights(front, breadth))


def rewrite_recurrences(stages: Stages, choices: Choices, breadth: Breadth, open_sizes: int) -> Stages:
    """`open_sizes` counts the program's. A recurrence that an earlier one's rewrite has changed is left so."""
    host = Host(stages, open_sizes)

    def rewritten(name: str, depth: int, region: Stages) -> Stages:
        if len(region[0].region.repeats) != depth or all(stage.name != name for stage in region):
            return region
        alone = tuple(replace(stage, region=Region()) for stage in region)
        recurrence = next(stage for stage in alone if stage.name == name)
        changed = _rewritten(recurrence, alone, choices, breadth, host)
        return within(region[0].region, changed) if changed else region

    for name, depth in [(stage.name, len(stage.region.repeats)) for stage in stages if stage.is_recurrence]:
        stages = tuple(stage for region in regions_of(stages) for stage in rewritten(name, depth, region))
    return stages


def _rewritten(recurrence: Stage, stages: Stages, choices: Choices, breadth: Breadth, host: Host) -> Stages | None:
    if scan := scan_in_blocks(recurrence, stages, choices, breadth, host):
        return scan
    if not may_keep_state(recurrence):
        return run_in_fronts(recurrence, stages, choices, breadth, host)
    if state_spares_history(recurrence, stages):
        return keep_state(recurrence, stages, choices, breadth) or run_in_chunks(
            recurrence, stages, choices, breadth, host
        )
    return run_in_chunks(recurrence, stages, choices, breadth, host) or keep_state(recurrence, stages, choices, breadth)
