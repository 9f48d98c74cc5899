"""Chooses the inputs that kernels are checked on: random ones, and others that show what those would hide."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from polyevo._core.errors import ArgumentError, BoundsError
from polyevo.dsl.expectation import Expected, unavoidable_work
from polyevo.dsl.reference.feedback.scans import scan_of
from polyevo.dsl.reference.grid import Grid, distinct
from polyevo.dsl.reference.listing import usual_lengths
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.variants.variant import work_of
from polyevo.tuner.verify.inputs import WHOLES, FloatStyle, IntegerStyle, Recipe, WholeRange, Wholes
from polyevo.tuner.verify.operands import Operands
from polyevo.tuner.verify.palette import classes_for, work_with
from polyevo.tuner.verify.stability import feedback_statements

_INFORMATIVE = 0.9
_KEPT_ELEMENTS = 1 << 16  # of an output's reference values; comparing more with them would take longer than the trial
_LONG_SUM = 2048  # terms, from which one of them can hide in the rounding of random ones
# Bounds, as shares of their values.
_SPIKE_SHOWS, _LOOSE, _SHARP = 0.1, 0.01, 2.0**-21
_STEADY = 0.05
_MUCH_SHARPER = 4
_SPIKES = (1, 1 / 4)
# The work of one evaluation, as a share of the reference's.
_PALETTE_SHARE, _RANGE_SHARE, _HARD_SHARE, _SUM_SHARE = 3, 8, 16, 60
_MOST_INFINITE = 3  # inputs
_KERNEL_WORK = 64  # times the reference's, that a kernel may spend on infinities


@dataclass(frozen=True)
class Probe:
    """Inputs, as their recipe, and what the reference makes of them."""

    recipe: Recipe
    expected: tuple[Expected, ...]

    @property
    def informative(self) -> float:
        return min(each.informative for each in self.expected)

    def thinned(self) -> "Probe":
        return Probe(self.recipe, tuple(map(_thinned, self.expected)))


def main_probe(operands: Operands, work: int) -> Probe:
    """The most searching inputs on which the outputs are finite, since NaN against NaN proves nothing."""
    sized = operands.sized
    best, best_share, out_of_bounds = None, 0.0, None
    styles = get_args(FloatStyle) if any(t.dtype.is_float for t in sized.tensors.values()) else ("signed",)
    palette = classes_for(sized, work // _PALETTE_SHARE) if unavoidable_work(sized, {}) > work else None
    # A palette repeats rows, and a program may divide by the distance between two.
    for classes in dict.fromkeys([palette, None]):
        for floats in styles:
            for integers in get_args(IntegerStyle):
                recipe = Recipe(floats, integers, classes)
                try:
                    probe = Probe(recipe, operands.expect(recipe, work // _PALETTE_SHARE if classes else work))
                except BoundsError as error:
                    out_of_bounds = error
                    continue
                drift = _drift(sized, probe)
                if probe.informative >= _INFORMATIVE and drift < _STEADY:
                    return probe
                share = probe.informative + sum(each.informative for each in probe.expected)
                if (share := share * max(1 - drift, 0)) > best_share:
                    best, best_share = probe.thinned(), share
                break
        if best and (best.informative or not classes):
            return best
    if best:
        return best
    cause = f"a subscript leaves its tensor ({out_of_bounds})" if out_of_bounds else "no output is finite"
    cause += (
        ""
        if out_of_bounds or not feedback_statements(sized)
        else ", or its steps magnify rounding until nothing is left"
    )
    raise ArgumentError(f"This program cannot be checked, and so is not tuned: on every input that was tried, {cause}")


def _drift(sized: SizedProgram, probe: Probe) -> float:
    """The share of the outputs that rounding may change, where steps can magnify it. A scan has exact probes."""
    if all(not s.blocks and scan_of(s, sized.tensors[s.target].dtype) for s in feedback_statements(sized)):
        return 0.0
    floats = [each for each in probe.thinned().expected if each.value.dtype.kind == "f" and each.value.any()]
    return max((min(_looseness(each), 1.0) for each in floats if each.informative >= _INFORMATIVE), default=0.0)


def extra_probes(operands: Operands, main: Probe, work: int) -> Iterator[Probe]:
    yield from _whole_range_probes(operands, main.recipe, work // _RANGE_SHARE)
    yield from _varied_probes(operands, main.recipe, work // _RANGE_SHARE)
    looseness = [_looseness(each) for each in main.thinned().expected]
    is_loose = any(_LOOSE < each < math.inf for each in looseness)
    if is_loose or _has_long_sum(operands.sized):
        recipe = replace(main.recipe, classes=classes_for(operands.sized, work // _SUM_SHARE))
        affordable = work // max(work_with(operands.sized, recipe.classes), 1)  # evaluations
        has_spike = is_loose and not feedback_statements(operands.sized)
        yield from _spiked_probes(operands, recipe, _SPIKES[: max(affordable, has_spike)], work // _SUM_SHARE)
        affordable = max(affordable, is_loose and _has_scan(operands.sized))
        stride = math.ceil(len(WHOLES) / max(2 * affordable, 1))
        ladder = WHOLES[stride // 2 :: stride] if affordable else ()
        yield from _exact_probes(operands, recipe, ladder, looseness, work // _SUM_SHARE)


def hard_probes(operands: Operands, recipe: Recipe, work: int) -> Iterator[Probe]:
    """Where rewrites go wrong: huge scores, and infinities. A NaN that is due counts as an answer here."""
    sized, share = operands.sized, work // _HARD_SHARE
    floats = [name for name in sized.inputs if sized.tensors[name].dtype.is_float and sized.tensors[name].shape]
    recipe = replace(recipe, classes=classes_for(sized, share))
    if not floats or feedback_statements(sized) or work_with(sized, recipe.classes) > 2 * share:
        return
    # An infinity makes a variant run the program as it is written, which may take far longer.
    affordable = min(int(_KERNEL_WORK * work / work_of(sized)), _MOST_INFINITE)
    for each in replace(recipe, is_huge=True), *(replace(recipe, infinite=name) for name in floats[::-1][:affordable]):
        with suppress(BoundsError):
            yield Probe(each, operands.expect(each, share)).thinned()


def _probe(operands: Operands, recipe: Recipe, work: int, must_be_whole: bool = False) -> Probe | None:
    """None where a subscript leaves its tensor, or where nothing is finite."""
    try:
        expected = operands.expect(recipe, work)
    except BoundsError:
        return None
    is_sample = any(each.elements is not None for each in expected)
    if (must_be_whole and is_sample) or not any(each.informative for each in expected):
        return None
    return Probe(recipe, expected).thinned()


def _whole_range_probes(operands: Operands, recipe: Recipe, work: int) -> Iterator[Probe]:
    sized = operands.sized
    integers = [usage for name, usage in operands.usage.items() if sized.tensors[name].dtype.numpy.kind in "iu"]
    ranges: list[WholeRange] = ["all"] if any(usage.subscript for usage in integers) else []
    ranges += ["values"] if not all(usage.subscript for usage in integers) else []
    for each in ranges:
        wide = replace(recipe, classes=classes_for(sized, work), whole_range=each)
        # A program may guard or wrap its subscripts, but a sample cannot show that it does so everywhere.
        if probe := _probe(operands, wide, work, must_be_whole=each == "all"):
            yield probe
            return


def _varied_probes(operands: Operands, recipe: Recipe, work: int) -> Iterator[Probe]:
    """Rows that threads cannot share evenly, and a scan whose blocks depend on more than their neighbours."""
    sized, usages = operands.sized, operands.usage.values()
    recipes = [replace(recipe, is_uneven=True)] * any(each.ragged and each.ragged.role != "count" for each in usages)
    recipes += [replace(recipe, is_lasting=True)] * (_has_scan(sized) and any(each.gain for each in usages))
    yield from filter(None, (_probe(operands, each, work) for each in recipes))


def _spiked_probes(operands: Operands, recipe: Recipe, spikes: Sequence[float], work: int) -> Iterator[Probe]:
    """The highest spike, and lower ones until the bounds are tight: an exponential cannot take a high one."""
    for spike in spikes:
        if probe := _probe(operands, replace(recipe, spike=spike), work):
            looseness = [_looseness(each) for each in probe.expected]
            yield from [probe] if min(looseness) < 1 else []
            if max(looseness) < _SPIKE_SHOWS:
                return


def _exact_probes(
    operands: Operands, recipe: Recipe, ladder: Sequence[Wholes], looseness: list[float], work: int
) -> Iterator[Probe]:
    """For each output, the most varied whole numbers on which its bound is about as tight as on any."""
    chosen: dict[int, Probe] = {}
    for wholes in ladder:
        if max(looseness) <= _SHARP:
            break
        probe = _probe(operands, replace(recipe, wholes=wholes), work)
        for output, expected in enumerate(probe.expected if probe else ()):
            if probe and looseness[output] > _SHARP and _MUCH_SHARPER * _looseness(expected) < looseness[output]:
                chosen[output], looseness[output] = probe, _looseness(expected)
    yield from {probe.recipe: probe for probe in chosen.values()}.values()


def _has_scan(sized: SizedProgram) -> bool:
    return any(scan_of(each, sized.tensors[each.target].dtype) for each in sized.statements)


def _has_long_sum(sized: SizedProgram) -> bool:
    for statement in sized.statements:
        target = sized.tensors[statement.target]
        if statement.reduction == "add" and target.dtype.is_float:
            terms = math.prod(usual_lengths(sized, statement, Grid.of(statement, (None,) * len(target.shape))).values())
            if terms >= _LONG_SUM * math.prod(target.shape) > 0:
                return True
    return False


def _looseness(expected: Expected) -> float:
    """The usual bound, as a share of its value. Infinite where the values tell little."""
    if not expected.value.size:
        return 0.0
    telling = np.isfinite(expected.value) & np.isfinite(expected.bound) & (expected.value != 0)
    if expected.informative < _INFORMATIVE or not telling.any():
        return math.inf
    with np.errstate(over="ignore"):
        return float(np.median(expected.bound[telling] / np.abs(expected.value[telling].astype(np.float64))))


def _thinned(expected: Expected) -> Expected:
    size = expected.value.size
    if size <= _KEPT_ELEMENTS:
        return expected
    kept = distinct(np.r_[0, size - 1, np.random.default_rng(0).choice(size, _KEPT_ELEMENTS - 2)])
    elements = kept if expected.elements is None else expected.elements[kept]
    return replace(expected, elements=elements, value=expected.value[kept], bound=expected.bound[kept])
