"""What a correct kernel must give: reference values with error bounds, for all elements or for a sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from polyevo._core.records import Shape
from polyevo.dsl.leeway import with_leeway
from polyevo.dsl.reference.error_bounds import distance
from polyevo.dsl.reference.feedback.noise import Noise, is_loose, with_likely_bounds
from polyevo.dsl.reference.feedback.scans import scan_of
from polyevo.dsl.reference.grid import Box, distinct
from polyevo.dsl.reference.piecewise import condensed
from polyevo.dsl.reference.plans import Plan, plan_for, whole_plan, work_of
from polyevo.dsl.reference.run import Chain, Given, given_tensors, run, unlimited_chain
from polyevo.dsl.reference.sampling import least_work, sample_boxes
from polyevo.dsl.reference.stored import Stored
from polyevo.dsl.reference.values import Array, held
from polyevo.dsl.sized import SizedProgram, Tensor

DEFAULT_WORK = 120_000_000  # about a second
_MOST_CERTAIN_WORK = 2 * DEFAULT_WORK  # of the steps of a block, with bounds that are certain


@dataclass(frozen=True, eq=False)
class Expected:
    """Elements of one output."""

    name: str
    shape: Shape
    elements: Array | None  # flat row-major positions, ascending; None for all
    value: Array  # float64, or the output's integer type
    bound: Array  # how far a correct kernel may lie from `value`; infinite where that is unknown
    # Of places of extremes: pairs of a flat position and a place that a near tie allows there. No other may differ.
    rivals: Array | None = None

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
            is_wrong = distance(found, self.value) > self.bound
        if self.rivals is not None:
            allowed = set(map(tuple, self.rivals.tolist()))
            for at in np.flatnonzero(~is_wrong & (found != self.value)):
                is_wrong[at] = (at if self.elements is None else self.elements[at], found[at]) not in allowed
        wrong = np.flatnonzero(is_wrong)
        if not wrong.size:
            return None
        first = wrong[0]
        place = np.unravel_index(first if self.elements is None else self.elements[first], self.shape)
        leeway = f"within {self.bound[first]:.3g}" if self.rivals is None else "or the place of a near tie"
        return (
            f"{self.name}({', '.join(map(str, place))}) is {flat[first]}, but should be {self.value[first]} "
            f"{leeway}; {wrong.size} of the {flat.size} elements checked are wrong"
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
    sized = condensed(with_leeway(sized), given_tensors(sized, inputs, carried or {}))
    outputs = [sized.tensors[name] for name in sized.outputs]

    def computed(plan: Plan, boxes: Mapping[str, Box]) -> dict[str, Stored]:
        def once(with_errors: bool, noise: Noise | None = None) -> dict[str, Stored]:
            tensors = run(sized, inputs, carried or {}, plan, with_errors, chain, noise)
            return {name: _without_rim(sized, name, tensors[name], box) for name, box in boxes.items()}

        return _with_bounds(sized, plan, [sized.tensors[name] for name in boxes], once)

    def gather(output: Tensor, boxes: Sequence[Box], only: Array | None) -> Expected:
        parts = [computed(plan_for(sized, output.name, box), {output.name: box})[output.name] for box in boxes]
        return _joined(output, parts, only)

    if elements is not None:
        wanted = [distinct(np.asarray(elements.get(output.name, ()), np.int64)) for output in outputs]
        return tuple(gather(o, _boxes_at(sized, o, at), at) for o, at in zip(outputs, wanted, strict=True))
    if work is None or (whole := work_of(sized, whole_plan(sized))) <= work or whole <= least_work(sized) * 5 // 4:
        tensors = computed(whole_plan(sized), {output.name: (None,) * len(output.shape) for output in outputs})
        return tuple(_joined(output, [tensors[output.name]], None) for output in outputs)
    rng = np.random.default_rng(seed)
    return tuple(gather(o, sample_boxes(sized, o.name, work // len(outputs), rng), None) for o in outputs)


def _with_bounds(
    sized: SizedProgram, plan: Plan, outputs: Sequence[Tensor], once: Callable[..., dict[str, Stored]]
) -> dict[str, Stored]:
    """Certain ones, unless steps that feed on each other make those useless or too slow."""
    statements = [sized.statements[number] for number in plan]
    floats = [each for each in outputs if each.dtype.is_float]
    is_slow = any(each.blocks for each in statements) and work_of(sized, plan) > _MOST_CERTAIN_WORK
    is_certain = not is_slow or len(floats) < len(outputs)
    found = once(is_certain)
    if any(s.blocks or (s.is_recurrence and not scan_of(s, sized.tensors[s.target].dtype)) for s in statements):
        with np.errstate(all="ignore"):
            loose = [each for each in floats if not is_certain or is_loose(found[each.name], each.dtype)]
            disturbed = [once(False, Noise(is_random=is_random)) for is_random in (True, False) if loose]
            for each in loose:
                found[each.name] = with_likely_bounds(found[each.name], [d[each.name] for d in disturbed], each.dtype)
    return found


def _without_rim(sized: SizedProgram, name: str, stored: Stored, box: Box) -> Stored:
    """A block holds more of its tensors than it gets right."""
    writers = [each for each in sized.statements if each.target == name]
    if not writers or not writers[-1].blocks or all(each is None for each in stored.box):
        return stored
    return stored.part(tuple(None if own is None else each for own, each in zip(stored.box, box, strict=True)))


def unavoidable_work(sized: SizedProgram, given: Mapping[str, Given]) -> int:
    """What `expect` takes on such inputs and carried outputs, however little `work` it is allowed."""
    sized = condensed(with_leeway(sized), given)
    return min(least_work(sized), work_of(sized, whole_plan(sized)))


def _boxes_at(sized: SizedProgram, output: Tensor, elements: Array) -> list[Box]:
    """One box around all the elements, or one for each, whichever is less work."""
    if not elements.size:
        return []
    places = np.unravel_index(elements, output.shape) if output.shape else ()
    around: Box = tuple(map(distinct, places))
    points: list[Box] = [tuple(place[at : at + 1] for place in places) for at in range(elements.size)]
    together, alone = (work_of(sized, plan_for(sized, output.name, box)) for box in (around, points[0]))
    return [around] if together <= len(points) * alone else points


def _joined(output: Tensor, parts: Sequence[Stored], only: Array | None) -> Expected:
    values = [part.value.reshape(-1) for part in parts]
    bounds = [np.zeros(part.value.size) if part.error is None else part.error.reshape(-1) for part in parts]
    if not parts:
        return Expected(output.name, output.shape, only, np.zeros(0, held(output.dtype)), np.zeros(0))
    if only is None and parts[0].value.shape == output.shape:
        return Expected(output.name, output.shape, None, values[0], bounds[0], parts[0].rivals)
    found = np.concatenate([_flat_positions(part) for part in parts])
    order = np.argsort(found, kind="stable")
    positions = distinct(found) if only is None else only
    first = order[np.searchsorted(found[order], positions)]
    value, bound = np.concatenate(values)[first], np.concatenate(bounds)[first]
    return Expected(output.name, output.shape, positions, value, bound, _joined_rivals(parts))


def _joined_rivals(parts: Sequence[Stored]) -> Array | None:
    known = [np.c_[_flat_positions(p)[p.rivals[:, 0]], p.rivals[:, 1]] for p in parts if p.rivals is not None]
    return np.concatenate(known) if known and len(known) == sum(each.error is not None for each in parts) else None


def _flat_positions(part: Stored) -> Array:
    flat = np.zeros((), np.int64)
    for positions, extent in zip(part.box, part.shape, strict=True):
        flat = np.add.outer(flat * extent, np.arange(extent) if positions is None else positions)
    return flat.reshape(-1)
