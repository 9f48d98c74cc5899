"""Whether a kernel computes what its program says.

Only the reference, with its error bounds, ever calls a value wrong. Where it can afford only a sample, the rest is
compared with the first kernel that passed, and the reference is asked about the elements where the two differ.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from polyevo._core.errors import ArgumentError, BoundsError
from polyevo.dsl.expectation import DEFAULT_WORK, Expected, expect
from polyevo.dsl.sized import SizedProgram
from polyevo.tuner.buffers import Buffer
from polyevo.tuner.inputs import FloatStyle, IntegerStyle, Recipe, fill
from polyevo.tuner.usage import Usage, usage_of

_POISONS = (0xFF, 0x7F)  # bytes; the first makes a NaN of every float type
_INFORMATIVE = 0.9
_KEPT_ELEMENTS = 1 << 16  # of an output's reference values; comparing more with them would take longer than the trial
_SUSPECTS = 64
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Answers:
    """The inputs, as their recipe, and what the reference makes of them. Small enough to keep for a restart."""

    recipe: Recipe
    expected: tuple[Expected, ...]


class Verifier:
    """Owns the tensors that kernels run on. Raises ArgumentError where it finds no inputs that would prove anything."""

    def __init__(self, sized: SizedProgram, answers: Answers | None = None, work: int = DEFAULT_WORK) -> None:
        self._sized = sized
        self._work = work
        self._usage = usage_of(sized)
        self._inputs = [Buffer(sized.tensors[name]) for name in sized.inputs]
        self._outputs = {name: Buffer(sized.tensors[name]) for name in sized.outputs}
        self._carried = {name: np.empty_like(out.array) for name, out in self._outputs.items() if out.tensor.carried}
        self._recipe: Recipe | None = None
        answers = answers or self._find_answers()
        self._fill(answers.recipe)
        self.answers = Answers(answers.recipe, tuple(map(_thinned, answers.expected)))
        self.addresses = [buffer.address for buffer in (*self._inputs, *self._outputs.values())]
        self.disputed: list[Expected] = []  # elements on which an earlier kernel proved wrong
        self._expected = answers.expected  # whole, until one kernel has passed and can stand in for them
        self._baselines: dict[str, _Baseline] = {}

    def check(self, run: Callable[[], object]) -> str | None:
        """Run a kernel on `addresses`. None if it is right, or else what is wrong with it."""
        complaint = self._run_poisoned(run) or self._mismatch((*self._expected, *self.disputed))
        for name, baseline in list(self._baselines.items()):
            complaint = complaint or self._disagreement(name, baseline)
        if complaint is None:
            self._expected = self.answers.expected
            for expected in self._expected:
                if expected.elements is not None and expected.name not in self._baselines:
                    self._baselines[expected.name] = _Baseline(self._outputs[expected.name].flat, expected)
        return complaint

    def reset_carried(self) -> None:
        for name, start in self._carried.items():
            self._outputs[name].array[...] = start

    def _run_poisoned(self, run: Callable[[], object]) -> str | None:
        """An element may equal the poison by chance. One that equals a second poison too was not written."""
        unwritten: dict[str, Any] = {name: True for name in self._outputs if name not in self._carried}
        for poison in _POISONS:
            for name in unwritten:
                self._outputs[name].bytes.fill(poison)
            self.reset_carried()
            run()
            if spoilt := [name for name, output in self._outputs.items() if output.repair_margins()]:
                return f"it wrote outside {spoilt[0]}"
            for name in list(unwritten):
                bits = self._outputs[name].bits
                unwritten[name] &= bits == int.from_bytes([poison] * bits.itemsize)
                if not unwritten[name].any():
                    del unwritten[name]
            if not unwritten:
                return None
        name, mask = next(iter(unwritten.items()))
        first = ", ".join(map(str, np.unravel_index(mask.argmax(), self._outputs[name].array.shape)))
        return (
            f"it left {np.count_nonzero(mask):,} of the elements of {name} unwritten, the first being {name}({first})"
        )

    def _mismatch(self, expectations: tuple[Expected, ...]) -> str | None:
        complaints = (expected.mismatch(self._outputs[expected.name].array) for expected in expectations)
        return next(filter(None, complaints), None)

    def _disagreement(self, name: str, baseline: "_Baseline") -> str | None:
        output = self._outputs[name]
        while (suspects := baseline.suspects(output.flat)).size:
            asked = self._expect(elements={name: suspects})[self._sized.outputs.index(name)]
            if complaint := asked.mismatch(output.array):
                return complaint
            if asked.mismatch(baseline.values.reshape(output.array.shape)):
                self.disputed.append(asked)
                del self._baselines[name]
                return None
            if not baseline.tolerate(output.flat, suspects):
                break
        return None

    def _expect(self, **selection: Any) -> tuple[Expected, ...]:
        return expect(self._sized, [buffer.array for buffer in self._inputs], self._carried, **selection)

    def _find_answers(self) -> Answers:
        """From the most searching inputs on which the outputs are finite, since NaN against NaN proves nothing."""
        best, best_share, out_of_bounds = None, 0.0, None
        styles = get_args(FloatStyle) if any(t.dtype.is_float for t in self._sized.tensors.values()) else ("signed",)
        for floats in styles:
            for integers in get_args(IntegerStyle):
                self._fill(recipe := Recipe(floats, integers))
                try:
                    expected = self._expect(work=self._work)
                except BoundsError as error:
                    out_of_bounds = error
                    continue
                share = min(each.informative for each in expected)
                if share >= _INFORMATIVE:
                    return Answers(recipe, expected)
                if (share := share + sum(each.informative for each in expected)) > best_share:
                    best, best_share = Answers(recipe, tuple(map(_thinned, expected))), share
                break
        if best:
            return best
        cause = f"a subscript leaves its tensor ({out_of_bounds})" if out_of_bounds else "no output is finite"
        raise ArgumentError(
            f"This program cannot be checked, and so is not tuned: on every input that was tried, {cause}"
        )

    def _fill(self, recipe: Recipe) -> None:
        if recipe == self._recipe:
            return
        self._recipe = recipe
        for seed, buffer in enumerate(self._inputs):
            buffer.set_writable(True)
            fill(buffer.flat, buffer.tensor, self._usage[buffer.tensor.name], recipe, seed)
            buffer.set_writable(False)
        for seed, (name, start) in enumerate(self._carried.items(), len(self._inputs)):
            fill(start.reshape(-1), self._sized.tensors[name], Usage(), recipe, seed)


class _Baseline:
    """One output of a kernel that passed, and how far from it another may lie without a question being asked."""

    def __init__(self, values: NDArray[Any], expected: Expected) -> None:
        self.values = values.copy()
        bounds = expected.bound[np.isfinite(expected.bound)]
        self._tolerance = 2 * float(np.median(bounds)) if bounds.size else 0.0
        self._is_exact = values.dtype.kind in "biu"
        self._settled = np.empty(0, np.int64)

    def suspects(self, actual: NDArray[Any]) -> NDArray[np.int64]:
        """The positions of the elements that differ most."""
        found: list[NDArray[np.int64]] = []
        for start in range(0, actual.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            if not np.array_equal(actual[part], self.values[part]):
                gaps = self._gaps(actual[part], self.values[part])
                if (far := np.flatnonzero(gaps > self._tolerance)).size:
                    far = far[~np.isin(start + far, self._settled)]
                    found.append(start + far[np.argsort(-gaps[far])[:_SUSPECTS]])
        if not found:
            return np.empty(0, np.int64)
        at = np.concatenate(found)
        return np.sort(at[np.argsort(-self._gaps(actual[at], self.values[at]))[:_SUSPECTS]])

    def tolerate(self, actual: NDArray[Any], at: NDArray[np.int64]) -> bool:
        """Both kernels are right at these positions. Gives whether the search for suspects should go on."""
        gaps = self._gaps(actual[at], self.values[at])
        is_rounding = gaps <= np.abs(self.values[at].astype(np.float64)) / 64
        # Rounding is as large elsewhere. A jump, where a condition could go either way, says nothing of other elements.
        self._tolerance = max(self._tolerance, 2 * float(gaps[is_rounding & np.isfinite(gaps)].max(initial=0)))
        self._settled = np.concatenate([self._settled, at])
        return at.size == _SUSPECTS and self._settled.size < 4 * _SUSPECTS

    def _gaps(self, actual: NDArray[Any], baseline: NDArray[Any]) -> NDArray[Any]:
        if self._is_exact:
            return np.where(actual == baseline, 0.0, np.inf)
        wide = np.float64 if actual.itemsize == 8 else np.float32
        actual, baseline = actual.astype(wide, copy=False), baseline.astype(wide, copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps: NDArray[Any] = np.abs(actual - baseline)
        if (odd := np.isnan(gaps)).any():  # two NaNs agree, and so do two like infinities
            gaps[odd] = np.where(np.isnan(actual[odd]) == np.isnan(baseline[odd]), 0, np.inf)
        return gaps


def _thinned(expected: Expected) -> Expected:
    if expected.value.size <= _KEPT_ELEMENTS or expected.elements is not None:
        return expected
    kept = np.unique(
        [0, expected.value.size - 1, *np.random.default_rng(0).choice(expected.value.size, _KEPT_ELEMENTS)]
    )
    return dataclasses.replace(expected, elements=kept, value=expected.value[kept], bound=expected.bound[kept])
