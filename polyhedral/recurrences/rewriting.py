"""The rewrites of recurrences as one pass, and their genes."""

from collections.abc import Iterator

from polyevo.polyhedral.genes import FLAG, Choices, Gene
from polyevo.polyhedral.ir.stages import Stage, Stages, in_each_region
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.fronts import front_of
from polyevo.polyhedral.recurrences.hosting import Hosting
from polyevo.polyhedral.recurrences.scans import SCAN, block_lengths, scan_in_blocks
from polyevo.polyhedral.recurrences.states import STATE, keep_state, may_keep_state
from polyevo.polyhedral.recurrences.wavefronts import STRIP, WAVEFRONT, forms_of, run_in_fronts, strip_heights


def recurrence_genes(stage: Stage, breadth: Breadth) -> Iterator[Gene]:
    yield SCAN.of(stage).offering(block_lengths(stage))
    yield STATE.of(stage).offering(FLAG if may_keep_state(stage) else ())
    if front := front_of(stage):
        yield WAVEFRONT.of(stage).offering(forms_of(breadth))
        yield STRIP.of(stage).offering(strip_heights(front, breadth))


def rewrite_recurrences(stages: Stages, choices: Choices, breadth: Breadth, open_sizes: int) -> Stages:
    """`open_sizes` counts the program's, whose numbers new steps must not take."""
    if not any(stage.is_recurrence for stage in stages):
        return stages
    hosting = Hosting(stages, open_sizes)

    def rewritten(region: Stages) -> Stages:
        for name in [stage.name for stage in region if stage.is_recurrence]:
            if recurrence := next((stage for stage in region if stage.name == name), None):
                region = (
                    scan_in_blocks(recurrence, region, choices, breadth, hosting)
                    or keep_state(recurrence, region, choices, breadth)
                    or run_in_fronts(recurrence, region, choices, breadth, hosting)
                    or region
                )
        return region

    return hosting.placed(in_each_region(rewritten)(stages))
