"""A kernel built once for ranges of sizes."""

from typing import Any

from polyevo._core.records import TunedRange, Workload
from polyevo._kernel.binaries import BinarySpec
from polyevo._kernel.compiled import Built, Owner
from polyevo._kernel.symbolic import Symbolic
from polyevo._lookup.choice import Choice
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.extents import middle
from polyevo.dsl.specialize import OpenProgram, Unserved, open_size_values
from polyevo.dsl.workloads import sized_for, sizes_of
from polyevo.runtime.call.dispatch import Dispatcher
from polyevo.runtime.executable import Executable
from polyevo.runtime.targets import Target

_MOST_EXACT = 16


class CompiledForRanges(Built):
    """Callable like its kernel, at any sizes within the ranges that it was compiled for.

    Within a tuned range it has that range's own binaries, since they are what was timed, and the rule picks one.
    """

    def __init__(
        self,
        kernel: Owner,
        sized: SizedProgram,
        workload: Workload,
        target: Target,
        choice: Choice,
        typical: tuple[int, ...] = (),
    ) -> None:
        self._rule = rule = _needed_part(choice.tuned_range, workload) if choice.tuned_range else None
        built = sized_for(kernel._program, rule.workload) if rule and rule.workload != workload else sized
        assert isinstance(sized, OpenProgram)
        assert isinstance(built, OpenProgram)
        self._asked, self._opened = sized, built
        self._exact: dict[Workload, Executable] = {}
        super().__init__(kernel, built, workload, specs_for(workload, target, choice, typical))

    def __reduce__(self) -> tuple[Any, ...]:
        rule = self._rule.to_json() if self._rule else None
        sizes = sizes_of(self._program, self._workload)
        return self._kernel._rebuild_for_ranges, (sizes, {}, self._target.name, self.options, self.origin, rule)

    def _view_of(self, derived: Owner) -> Dispatcher:
        sizes = self._asked.open_sizes
        derived._inherit({name: Symbolic(size.least, size.greatest, middle(size)) for name, size in sizes})
        return super()._view_of(derived)

    def _executable_for(self, workload: Workload, gpu: int | None) -> Executable:
        self._check_place(gpu)
        try:
            if self._asked is not self._opened:
                open_size_values(self._asked, workload.shapes, workload.constants)
            return self._at(workload)
        except Unserved:
            return self._exactly(workload)

    def _at(self, call: Workload) -> Executable:
        """Raises whatever a build for exactly this call would, and ArgumentError where no binary here serves it."""
        opened = self._opened
        values = open_size_values(opened, call.shapes, call.constants)
        self._kernel._check(call)
        binary = self._binaries[self._rule.pick(call) if self._rule else 0]
        tensors = opened.tensors_at(values)
        return binary.executable.at(
            SizedProgram(opened.name, tensors, opened.inputs, opened.outputs, opened.statements), values
        )

    def _exactly(self, call: Workload) -> Executable:
        """For sizes within the ranges that no open binary can serve, such as those of an empty tensor."""
        if (executable := self._exact.get(call)) is None:
            if len(self._exact) >= _MOST_EXACT:
                self._exact.clear()
            choice = Choice("default") if self.origin == "default" else Choice("nearest", self.options)
            executable = self._exact[call] = self._kernel._built_with(call, self._target, choice)._executable
        return executable


def specs_for(workload: Workload, target: Target, choice: Choice, typical: tuple[int, ...] = ()) -> list[BinarySpec]:
    """Of the binaries that serve a workload, fixed or not."""
    if not workload.ranges or not (tuned := choice.tuned_range):
        return [BinarySpec(workload, target, choice, typical)]
    return [
        BinarySpec(tuned.workload, target, Choice("tuned", each.values), (), tuned.configurations.index(each))
        for each in _needed_part(tuned, workload).configurations
    ]


def _needed_part(tuned: TunedRange, workload: Workload) -> TunedRange:
    """Without the configurations that no call within the workload's ranges would pick."""
    asked = {each.place: each for each in workload.ranges}
    limits = [asked[each.place] for each in tuned.workload.open_sizes]
    needed = tuple(
        configuration
        for configuration in tuned.configurations
        if any(
            all(low <= each.greatest and each.least <= high for each, (low, high) in zip(limits, box, strict=True))
            for box in configuration.boxes
        )
    )
    return TunedRange(tuned.workload, needed or tuned.configurations[:1])
