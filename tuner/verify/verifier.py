"""Whether a kernel computes what its program says.

Only the reference, with its error bounds, ever calls a value wrong. Where it can afford only a sample, the rest is
compared with the first kernel that passed, and the reference is asked about the elements where the two differ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyevo.dsl.expectation import DEFAULT_WORK, Expected
from polyevo.dsl.sized import SizedProgram
from polyevo.tuner.verify.baseline import Baseline
from polyevo.tuner.verify.buffers import GuardedBuffer
from polyevo.tuner.verify.operands import Operands
from polyevo.tuner.verify.probes import Probe, extra_probes, hard_probes, main_probe

_POISONS = (0xFF, 0x7F)  # bytes; the first makes a NaN of every float type


@dataclass(frozen=True)
class Answers(Probe):
    """The probe that kernels are timed on, and the others. Small enough to keep for a restart."""

    extras: tuple[Probe, ...]
    hard: tuple[Probe, ...]


class Verifier:
    """Owns the tensors that kernels run on. Raises ArgumentError where it finds no inputs that would prove anything."""

    def __init__(
        self, sized: SizedProgram, answers: Answers | None = None, work: int = DEFAULT_WORK, has_variants: bool = False
    ) -> None:
        self._operands = Operands(sized)
        self.inputs = self._operands.inputs
        self._outputs = {name: GuardedBuffer(sized.tensors[name]) for name in sized.outputs}
        self._carried = self._operands.carried
        main = answers or main_probe(self._operands, work)
        self.answers = answers or Answers(
            main.recipe,
            main.thinned().expected,
            tuple(extra_probes(self._operands, main, work)),
            tuple(hard_probes(self._operands, main.recipe, work) if has_variants else ()),
        )
        self._operands.load(main.recipe, keep=bool(self.answers.extras or self.answers.hard))
        self.outputs = list(self._outputs.values())
        self.addresses = [buffer.address for buffer in (*self.inputs, *self.outputs)]
        self.disputed: list[Expected] = []  # elements on which an earlier kernel proved wrong
        self._expected = main.expected  # in full, until one kernel has passed and can stand in for them
        self._baselines: dict[str, Baseline] = {}

    def check(self, run: Callable[[], object]) -> str | None:
        """Run a kernel on `addresses`. None if it is right, or else what is wrong with it."""
        try:
            complaint = next(filter(None, (self._failure(probe, run) for probe in self.answers.extras)), None)
        finally:
            self._operands.load(self.answers.recipe)
        complaint = complaint or self._run_poisoned(run) or self._mismatch((*self._expected, *self.disputed))
        for name, baseline in list(self._baselines.items()):
            complaint = complaint or self._disagreement(name, baseline)
        if complaint is None:
            self._expected = self.answers.expected
            for expected in self._expected:
                if expected.elements is not None and expected.name not in self._baselines:
                    self._baselines[expected.name] = Baseline(self._outputs[expected.name].flat, expected)
        return complaint

    def check_hard(self, run: Callable[[], object]) -> str | None:
        """Like `check`, on the inputs that take too long for each trial."""
        try:
            for probe in self.answers.hard:
                if complaint := self._failure(probe, run):
                    return f"on {'huge' if probe.recipe.is_huge else 'infinite'} inputs, {complaint}"
        finally:
            self._operands.load(self.answers.recipe)
        return None

    def reset_carried(self) -> None:
        for name, start in self._carried.items():
            self._outputs[name].array[...] = start

    def _failure(self, probe: Probe, run: Callable[[], object]) -> str | None:
        self._operands.load(probe.recipe, keep=True)
        return self._run_poisoned(run) or self._mismatch(probe.expected)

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
            asked = self._operands.expect_at(self.answers.recipe, name, suspects)
            if complaint := asked.mismatch(output.array):
                return complaint
            if asked.mismatch(baseline.values.reshape(output.array.shape)):
                self.disputed.append(asked)
                del self._baselines[name]
                return None
            if not baseline.tolerate(output.flat, suspects):
                break
        return None
