"""What a request to tune is checked by, whether it comes from Python, over HTTP or from the command line."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Integral, Real

from polyevo._core.errors import ArgumentError
from polyevo._core.records import Device, GeneValue, Workload
from polyevo.dsl.program import Program
from polyevo.dsl.workloads import open_names, sized_for, sizes_of
from polyevo.tuner import advisor
from polyevo.tuner.advisor.report import Report
from polyevo.tuner.samples import largest_call
from polyevo.tuner.trials import Weighted

MOST_WEIGHTS = 1000

_WEIGHTS = 'weights must be a list of pairs such as ({"M": 1}, 80)'


def checked_weights(program: Program, workload: Workload, weights: object) -> tuple[Weighted, ...]:
    """A user's pairs of sizes and a weight, in the order of the sizes. Those of equal sizes are added."""
    if weights is None:
        return ()
    if not isinstance(weights, Sequence) or isinstance(weights, str):
        raise ArgumentError(f"{_WEIGHTS}, but it is a {type(weights).__name__}")
    if weights and not workload.ranges:
        raise ArgumentError("weights say which sizes within a range matter, but no size is a range")
    if len(weights) > MOST_WEIGHTS:
        raise ArgumentError(f"there are {len(weights):,} weights, past the limit of {MOST_WEIGHTS:,}")
    totals: dict[tuple[int, ...], float] = defaultdict(float)
    for pair in weights:
        if not (isinstance(pair, Sequence) and len(pair) == 2 and isinstance(pair[0], Mapping)):
            raise ArgumentError(f"{_WEIGHTS}, but it has {pair!r}")
        sizes, weight = pair
        if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 < weight < 1e300:  # type: ignore[operator]
            raise ArgumentError(f"a weight must be a positive number, not {weight!r:.40}")
        totals[_point(program, workload, sizes)] += float(weight)
    return tuple(Weighted(sizes, totals[sizes]) for sizes in sorted(totals))


def advice(
    program: Program, workload: Workload, device: Device, pin: Mapping[str, GeneValue], hard_check: bool = False
) -> Report:
    """The advisor's report. A range is judged at its largest call, where a fault costs the most.

    `pin` comes from `checked_pin`. Raises ProgramError as `advisor.analyze` does.
    """
    if workload.ranges:
        from polyevo.polyhedral.space import Space

        workload = largest_call(program, workload)
        adapted, _ = Space(sized_for(program, workload), device).adapt(pin) if pin else ({}, [])
        pin = {gene: adapted[gene] for gene in pin if gene in adapted}
    return advisor.analyze(program, sized_for(program, workload), device, pin, hard_check)


def _point(program: Program, workload: Workload, given: Mapping[object, object]) -> tuple[int, ...]:
    known, names = sizes_of(program, workload), open_names(program, workload)
    for name, value in given.items():
        if not isinstance(name, str) or name not in known:
            raise ArgumentError(f"a weight names the unknown size {name!r}; the ranges are: {', '.join(names)}")
        ends = known[name]
        least, greatest = ends if isinstance(ends, tuple) else (ends, ends)
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= greatest:
            served = f"is {least}" if least == greatest else f"goes from {least} to {greatest}"
            raise ArgumentError(f"a weight has {name} = {value!r}, but {name} {served}")
    if missing := [name for name in names if name not in given]:
        raise ArgumentError(f"a weight needs a value for each range, but one has none for {', '.join(missing)}")
    return tuple(int(given[name]) for name in names)  # type: ignore[call-overload]
