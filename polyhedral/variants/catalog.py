"""Lists a program's variants, and says which one some options mean."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from polyevo._core.records import Device
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.bounds import prove_bounds
from polyevo.polyhedral.genes import AUTO
from polyevo.polyhedral.variants.chunks.choice import in_chunks
from polyevo.polyhedral.variants.gpu import cycles_on_gpu
from polyevo.polyhedral.variants.products import in_best_order
from polyevo.polyhedral.variants.residues import by_residues
from polyevo.polyhedral.variants.scans import as_scans
from polyevo.polyhedral.variants.streams.choice import as_streams
from polyevo.polyhedral.variants.streams.passes import in_tiles
from polyevo.polyhedral.variants.variant import AS_WRITTEN, Variant
from polyevo.polyhedral.variants.weights.factors import with_shared_factors
from polyevo.polyhedral.variants.weights.groups import in_integer_groups
from polyevo.polyhedral.variants.windows.padding import with_padded_copies
from polyevo.polyhedral.variants.windows.winograd import by_winograd

VARIANT = "variant"  # the gene's name
_DOUBT = 0.9  # of an estimate that was never measured

Rewrite = Callable[[SizedProgram, Device], Iterable[Variant]]
Value = TypeVar("Value")

# Each is tried on the written program, and on the best variant that those before it have made.
_REWRITES: tuple[Rewrite, ...] = (
    by_residues,
    in_best_order,
    with_shared_factors,
    in_integer_groups,
    as_scans,
    in_chunks,
    as_streams,
    in_tiles,
    by_winograd,
    with_padded_copies,
)


@lru_cache(maxsize=16)
@sets.compiling()  # the rewrites recurse through long sums
def variants_of(program: SizedProgram, device: Device) -> tuple[Variant, ...]:
    """The written program comes first. Raises `ProgramError` for it, and the others inherit its proof of bounds."""
    prove_bounds(program)
    variants = [Variant(AS_WRITTEN, program)]
    for rewrite in _REWRITES:
        best = max(variants, key=lambda each: each.gain)
        variants += rewrite(program, device)
        if best is not variants[0]:
            further = rewrite(best.program, device)
            variants += (Variant(f"{best.name}+{each.name}", each.program, best.gain * each.gain) for each in further)
        if device.kind == "cuda":  # the rewrites' own estimates are a CPU's
            cycles = [cycles_on_gpu(each.program, device.threads) for each in variants]
            variants[1:] = [replace(v, gain=_DOUBT * cycles[0] / c) for v, c in zip(variants, cycles, strict=True)][1:]
    return tuple(variants)


def chosen_variant(variants: Sequence[Variant], values: Mapping[str, object]) -> Variant:
    """The one that the values name; or else the first that they give a gene of; or else the best by the estimates."""
    named = (each for each in variants if each.name == values.get(VARIANT))
    given = [gene for gene, value in values.items() if value != AUTO] if values.get(VARIANT, AUTO) == AUTO else []
    implied = (each for each in variants if any(map(each.owns, given)))
    return next(named, None) or next(implied, None) or max(variants, key=lambda each: each.gain)


def own_values(variant: Variant, values: Mapping[str, Value]) -> dict[str, Value]:
    """Those of its genes, by the names that its passes know."""
    own = (name for name in values if name != VARIANT and variant.owns(name))
    return {name.removeprefix(variant.prefix): values[name] for name in own}
