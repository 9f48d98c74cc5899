"""Whether a kernel computes what its program says.

Only the reference, with its error bounds, ever calls a value wrong. Where it can afford only a sample, the rest is
compared with the first kernel that passed, and the reference is asked about the elements where the two differ.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError, BoundsError
from polyevo.dsl.expectation import DEFAULT_WORK, Expected, expect
from polyevo.dsl.sized import SizedProgram
from polyevo.tuner.baseline import Baseline
from polyevo.tuner.buffers import Buffer
from polyevo.tuner.inputs import FloatStyle, IntegerStyle, Recipe, fill
from polyevo.tuner.usage import Usage, usage_of

_POISONS = (0xFF, 0x7F)  # bytes; the first makes a NaN of every float type
_INFORMATIVE = 0.9
_KEPT_ELEMENTS = 1 << 16  # of an output's reference values; comparing more with them would take longer than the trial
_LARGEST = {DType.FLOAT16: 65504.0}  # no spike comes near the other types' limits
_LOOSE = 0.01  # a bound, as a share of its value


@dataclass(frozen=True)
class Answers:
    """The inputs, as their recipe, and what the reference makes of them. Small enough to keep for a restart."""

    recipe: Recipe
    expected: tuple[Expected, ...]
    spiked: tuple[Expected, ...] = ()  # for the same inputs with huge last elements, where the others are loose


class Verifier:
    """Owns the tensors that kernels run on. Raises ArgumentError where it finds no inputs that would prove anything."""

    def __init__(self, sized: SizedProgram, answers: Answers | None = None, work: int = DEFAULT_WORK) -> None:
        self._sized = sized
        self._work = work
        self._usage = usage_of(sized)
        self.inputs = [Buffer(sized.tensors[name]) for name in sized.inputs]
        self._outputs = {name: Buffer(sized.tensors[name]) for name in sized.outputs}
        self._carried = {name: np.empty_like(out.array) for name, out in self._outputs.items() if out.tensor.carried}
        self._recipe: Recipe | None = None
        if answers is None:
            recipe, expected = self._find_inputs()
            self._fill(recipe)
            answers = Answers(recipe, tuple(map(_thinned, expected)), self._spiked_answers(expected))
        else:
            self._fill(answers.recipe)
            expected = answers.expected
        self.answers = answers
        self.outputs = list(self._outputs.values())
        self.addresses = [buffer.address for buffer in (*self.inputs, *self.outputs)]
        self.disputed: list[Expected] = []  # elements on which an earlier kernel proved wrong
        self._expected = expected  # in full, until one kernel has passed and can stand in for them
        self._baselines: dict[str, Baseline] = {}

    def check(self, run: Callable[[], object]) -> str | None:
        """Run a kernel on `addresses`. None if it is right, or else what is wrong with it."""
        complaint = None
        if self.answers.spiked:
            with self._spikes():
                complaint = self._run_poisoned(run) or self._mismatch(self.answers.spiked)
        complaint = complaint or self._run_poisoned(run) or self._mismatch((*self._expected, *self.disputed))
        for name, baseline in list(self._baselines.items()):
            complaint = complaint or self._disagreement(name, baseline)
        if complaint is None:
            self._expected = self.answers.expected
            for expected in self._expected:
                if expected.elements is not None and expected.name not in self._baselines:
                    self._baselines[expected.name] = Baseline(self._outputs[expected.name].flat, expected)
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

    def _disagreement(self, name: str, baseline: Baseline) -> str | None:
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
        return expect(self._sized, [buffer.array for buffer in self.inputs], self._carried, **selection)

    def _spiked_answers(self, expected: tuple[Expected, ...]) -> tuple[Expected, ...]:
        if not any(map(_is_loose, map(_thinned, expected))):
            return ()
        try:
            with self._spikes():
                return tuple(map(_thinned, self._expect(work=self._work)))
        except BoundsError:
            return ()

    @contextlib.contextmanager
    def _spikes(self) -> Iterator[None]:
        """Each input's last element outweighs all its others, so a sum of any length shows whether it got there."""
        floats = [buffer for buffer in self.inputs if buffer.tensor.dtype.is_float and buffer.flat.size > 1]
        usual = [buffer.flat[-1] for buffer in floats]

        def put(values: list[Any]) -> None:
            for buffer, value in zip(floats, values, strict=True):
                buffer.set_writable(True)
                buffer.flat[-1] = value
                buffer.set_writable(False)

        # No two are alike, or their difference would vanish.
        largest = [_LARGEST.get(buffer.tensor.dtype, math.inf) for buffer in floats]
        put([min(64 * floats[place].flat.size, most) / (place + 1) for place, most in enumerate(largest)])
        try:
            yield
        finally:
            put(usual)

    def _find_inputs(self) -> tuple[Recipe, tuple[Expected, ...]]:
        """The most searching inputs on which the outputs are finite, since NaN against NaN proves nothing."""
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
                    return recipe, expected
                if (share := share + sum(each.informative for each in expected)) > best_share:
                    best, best_share = (recipe, tuple(map(_thinned, expected))), share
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
        for seed, buffer in enumerate(self.inputs):
            buffer.set_writable(True)
            fill(buffer.flat, buffer.tensor, self._usage[buffer.tensor.name], recipe, seed)
            buffer.set_writable(False)
        for seed, (name, start) in enumerate(self._carried.items(), len(self.inputs)):
            fill(start.reshape(-1), self._sized.tensors[name], Usage(), recipe, seed)


def _is_loose(expected: Expected) -> bool:
    """Whether the bounds are so wide that a reduction could lose its last steps unnoticed."""
    known = np.isfinite(expected.value) & np.isfinite(expected.bound)
    return bool(known.any() and np.median(expected.bound[known]) > _LOOSE * np.median(np.abs(expected.value[known])))


def _thinned(expected: Expected) -> Expected:
    size = expected.value.size
    if size <= _KEPT_ELEMENTS:
        return expected
    kept = np.unique([0, size - 1, *np.random.default_rng(0).choice(size, _KEPT_ELEMENTS)])
    elements = kept if expected.elements is None else expected.elements[kept]
    return dataclasses.replace(expected, elements=elements, value=expected.value[kept], bound=expected.bound[kept])
