"""What a correct kernel must give: reference values with error bounds, for all elements or for a sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from polyevo._core.records import Shape
from polyevo.dsl.reference.error_bounds import distance
from polyevo.dsl.reference.grid import Box, distinct
from polyevo.dsl.reference.piecewise import condensed
from polyevo.dsl.reference.plans import Plan, plan_for, whole_plan, work_of
from polyevo.dsl.reference.run import Chain, Given, given_tensors, run, unlimited_chain
from polyevo.dsl.reference.sampling import least_work, sample_plans
from polyevo.dsl.reference.stored import Stored
from polyevo.dsl.reference.values import Array, held
from polyevo.dsl.sized import SizedProgram, Tensor

DEFAULT_WORK = 120_000_000  # about a second


@dataclass(frozen=True, eq=False)
class Expected:
    """Elements of one output."""

    name: str
    shape: Shape
    elements: Array | None  # flat row-major positions, ascending; None for all
    value: Array  # float64, or the output's integer type
    bound: Array  # how far a correct kernel may lie from `value`; infinite where that is unknown

    @property
    def informative(self) -> float:
        """The share of the elements that can tell a wrong kernel from a right one."""
        return float(np.mean(np.isfinite(self.value) & np.isfinite(self.bound))) if self.value.size else 1.0

    def mismatch(self, actual: Array) -> str | None:
        """None if `actual`, the whole output, agrees. Otherwise a sentence on the first element that does not."""
        if actual.shape != self.shape:
            return f"{self.name} has the shape {actual.shape}, not {self.shape}"
        flat = actual.reshape(-1) if self.elements is None else actual.reshape(-1)[self.elements]
        with np.errstate(all="ignore"):
            found = flat.astype(self.value.dtype, copy=False)
            wrong = np.flatnonzero(distance(found, self.value) > self.bound)
        if not wrong.size:
            return None
        first = wrong[0]
        place = np.unravel_index(first if self.elements is None else self.elements[first], self.shape)
        return (
            f"{self.name}({', '.join(map(str, place))}) is {flat[first]}, but should be {self.value[first]} "
            f"within {self.bound[first]:.3g}; {wrong.size} of the {flat.size} elements checked are wrong"
        )


def expect(
    sized: SizedProgram,
    inputs: Sequence[Given],
    carried: Mapping[str, Given] | None = None,
    *,
    work: int | None = DEFAULT_WORK,
    seed: int = 0,
    elements: Mapping[str, Array] | None = None,
    chain: Chain = unlimited_chain,
) -> tuple[Expected, ...]:
    """One `Expected` for each output: whole if `work` allows it or is None, and otherwise a sample with the corners.

    With `elements`, flat positions by output, it holds exactly those. The bounds allow a float sum any order in which
    no term passes through more additions than `chain` allows.
    """
    sized = condensed(sized, given_tensors(sized, inputs, carried or {}))
    outputs = [sized.tensors[name] for name in sized.outputs]

    def gather(output: Tensor, plans: Sequence[Plan], only: Array | None) -> Expected:
        parts = [run(sized, inputs, carried or {}, plan, with_errors=True, chain=chain)[output.name] for plan in plans]
        return _joined(output, parts, only)

    if elements is not None:
        wanted = [distinct(np.asarray(elements.get(output.name, ()), np.int64)) for output in outputs]
        return tuple(gather(o, _plans_at(sized, o, at), at) for o, at in zip(outputs, wanted, strict=True))
    if work is None or (whole := work_of(sized, whole_plan(sized))) <= work or whole <= least_work(sized) * 5 // 4:
        tensors = run(sized, inputs, carried or {}, whole_plan(sized), with_errors=True, chain=chain)
        return tuple(_joined(output, [tensors[output.name]], None) for output in outputs)
    rng = np.random.default_rng(seed)
    return tuple(gather(o, sample_plans(sized, o.name, work // len(outputs), rng), None) for o in outputs)


def unavoidable_work(sized: SizedProgram, given: Mapping[str, Given]) -> int:
    """What `expect` takes on such inputs and carried outputs, however little `work` it is allowed."""
    sized = condensed(sized, given)
    return min(least_work(sized), work_of(sized, whole_plan(sized)))


def _plans_at(sized: SizedProgram, output: Tensor, elements: Array) -> list[Plan]:
    """One box around all the elements, or one for each, whichever is less work."""
    if not elements.size:
        return []
    places = np.unravel_index(elements, output.shape) if output.shape else ()
    around = [plan_for(sized, output.name, tuple(map(distinct, places)))]
    points: list[Box] = [tuple(place[at : at + 1] for place in places) for at in range(elements.size)]
    if work_of(sized, around[0]) <= len(points) * work_of(sized, plan_for(sized, output.name, points[0])):
        return around
    return [plan_for(sized, output.name, point) for point in points]


def _joined(output: Tensor, parts: Sequence[Stored], only: Array | None) -> Expected:
    values = [part.value.reshape(-1) for part in parts]
    bounds = [np.zeros(part.value.size) if part.error is None else part.error.reshape(-1) for part in parts]
    if not parts:
        return Expected(output.name, output.shape, only, np.zeros(0, held(output.dtype)), np.zeros(0))
    if only is None and parts[0].value.shape == output.shape:
        return Expected(output.name, output.shape, None, values[0], bounds[0])
    found = np.concatenate([_flat_positions(part) for part in parts])
    order = np.argsort(found, kind="stable")
    positions = distinct(found) if only is None else only
    first = order[np.searchsorted(found[order], positions)]
    return Expected(output.name, output.shape, positions, np.concatenate(values)[first], np.concatenate(bounds)[first])


def _flat_positions(part: Stored) -> Array:
    flat = np.zeros((), np.int64)
    for positions, extent in zip(part.box, part.shape, strict=True):
        flat = np.add.outer(flat * extent, np.arange(extent) if positions is None else positions)
    return flat.reshape(-1)
