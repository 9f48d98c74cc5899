"""Which of a graph's regions become kernels when no policy is given."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from polyevo._lookup.shipped import ShippedResults
from polyevo.torch._backend.partition import DEFAULT_POLICY
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.verdicts import fetch_verdicts, recorded_verdict


def chosen_regions(
    candidates: Mapping[GraphRegion, Sequence[str]], shipped: ShippedResults | None = None
) -> list[GraphRegion]:
    """Those that together were measured to save the most, and the default policy's where nothing was measured."""
    distinct = {region.key: region for region in candidates}
    fetch_verdicts(distinct.values())
    verdicts = {key: recorded_verdict(region, shipped) for key, region in distinct.items()}
    chosen = best_packing({region: verdict.merit for region in candidates if (verdict := verdicts[region.key])})
    taken = {member for region in chosen for member in region.members}
    return chosen + [
        region
        for region, policies in candidates.items()
        if DEFAULT_POLICY in policies and not verdicts[region.key] and taken.isdisjoint(region.members)
    ]


def best_packing(savings: Mapping[GraphRegion, float]) -> list[GraphRegion]:
    """The regions that do not overlap, and save the most. A large one may be worth less than two that it cuts."""
    regions = [region for region, saving in savings.items() if saving > 0]
    holders = defaultdict(list)
    for position, region in enumerate(regions):
        for member in region.members:
            holders[member].append(position)
    conflicts = sorted({tuple(positions) for positions in holders.values() if len(positions) > 1})
    if not conflicts:
        return regions

    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import lil_array

    overlaps = lil_array((len(conflicts), len(regions)))
    for row, positions in enumerate(conflicts):
        overlaps[row, list(positions)] = 1
    nanoseconds = np.array([savings[region] * 1e9 for region in regions])  # large beside the solver's tolerances
    solution = milp(
        -nanoseconds,
        integrality=1,
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(overlaps, ub=1),
        options={"mip_rel_gap": 0},
    )
    return [region for region, share in zip(regions, solution.x, strict=True) if share > 0.5]
