"""A kernel built for one workload."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.forks import no_fork
from polyevo._core.locks import compiler_lock
from polyevo._core.notices import warn
from polyevo._core.records import GeneValue, Workload
from polyevo._core.settings import settings
from polyevo._kernel.binaries import BinarySpec, load
from polyevo._kernel.symbolic import Symbolic
from polyevo._lookup.choice import Choice, Origin
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.workloads import sizes_of
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.runtime.call.callee import Callee
from polyevo.runtime.call.dispatch import Dispatcher
from polyevo.runtime.executable import Executable
from polyevo.runtime.targets import Target

_SHOWN_REPAIRS = 5
_serials = itertools.count()


class Owner(Callee, Protocol):
    """What a Compiled needs of its kernel."""

    _defers_checks: bool

    def _rebuild(self, *state: Any, **named: Any) -> object: ...

    def _rebuild_for_ranges(self, *state: Any, **named: Any) -> object: ...

    def _backward_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Owner": ...

    def _tangent_for(self, inputs: tuple[int, ...]) -> "Owner": ...

    def _batched_for(self, positions: tuple[int, ...]) -> "Owner": ...

    def _on_target(self, target: str) -> Dispatcher: ...

    def _inherit(self, sizes: Mapping[str, Symbolic]) -> None: ...

    def _built_with(self, workload: Workload, target: Target, choice: Choice) -> "Built": ...

    def _check(self, call: Workload) -> None: ...

    def _forget_calls(self) -> None: ...


class KernelView(Dispatcher):
    """A kernel that runs on one target, wherever its tensors are. What PyTorch derives from a call runs there too."""

    def __init__(self, kernel: Owner, target: str, label: str) -> None:
        """`label` tells it from the views that accept other calls, or run them otherwise."""
        super().__init__(kernel._program, kernel, ("view", label, next(_serials)))
        self._kernel, self._target_name, self._own_gradient = kernel, target, kernel._own_gradient

    def _backward_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Dispatcher:
        return self._view_of(self._kernel._backward_for(inputs, outputs))

    def _tangent_for(self, inputs: tuple[int, ...]) -> Dispatcher:
        return self._view_of(self._kernel._tangent_for(inputs))

    def _batched_for(self, positions: tuple[int, ...]) -> Dispatcher:
        return self._view_of(self._kernel._batched_for(positions))

    def _operations(self, shapes: Sequence[Sequence[int]], constants: Sequence[int]) -> int:
        return self._kernel._operations(shapes, constants)

    def _view_of(self, derived: Owner) -> Dispatcher:
        return derived._on_target(self._target_name)


class Built(KernelView):
    """What `compile` gives. It has one binary for each spec, and shows the first."""

    def __init__(self, kernel: Owner, sized: SizedProgram, workload: Workload, specs: Sequence[BinarySpec]) -> None:
        target = specs[0].target
        super().__init__(kernel, target.name, cache_key(workload.key, target.name, dict(specs[0].choice.values))[:16])
        disk = DiskCache(settings().cache_dir)
        self._binaries = [load(spec, sized, disk) for spec in specs]
        if kernel._defers_checks:
            self._binaries = [replace(each, executable=each.executable.deferring_checks()) for each in self._binaries]
        first = self._binaries[0]
        self._workload, self._target = workload, target
        self._sized, self._executable = sized, first.executable
        self._choice = Choice(first.origin, first.text.values)
        if repairs := [repair for binary in self._binaries for repair in binary.text.repairs]:
            more = len(repairs) - _SHOWN_REPAIRS
            warn(
                f"The {first.origin} options do not fit {sized.name} at these sizes, on this device and in this "
                f"release, and were repaired: {'; '.join(repairs[:_SHOWN_REPAIRS])}"
                + (f"; and {more} more" if more > 0 else "")
            )

    def __repr__(self) -> str:
        target = "" if self._target.mode == "cpu" else f" for {self._target.name}"
        return f"<compiled {describe(self._program, self._workload)}{target}, {self.origin} options>"

    @property
    def source(self) -> str:
        """The generated C or CUDA."""
        return self._executable.generated.source

    @property
    def variant(self) -> str:
        """The algorithm that it runs, as a def for these sizes. That is the kernel's source, unless it is rewritten."""
        with compiler_lock(), no_fork():
            from polyevo.polyhedral.fitting import shown_variant

            return shown_variant(self._program.source, self._sized, self._target.device, self._choice.values).text

    @property
    def options(self) -> dict[str, GeneValue]:
        """A value for each gene, as plain JSON. `Kernel.compile(options=...)` takes it, in later releases too."""
        return dict(self._choice.values)

    @property
    def origin(self) -> Origin:
        """Where the options came from: "tuned", "nearest", "default" or "given"."""
        return self._choice.origin

    def _check_place(self, gpu: int | None) -> None:
        if gpu not in (None, self._target.gpu):
            place = f"'{self._target.name}'" if self._target.gpu is None else f"GPU {self._target.gpu}"
            raise ArgumentError(
                f"{self._program.name} was compiled for {place}, but its arguments are on GPU {gpu}. "
                "The kernel itself takes any."
            )


class Compiled(Built):
    """Callable like its kernel, for the shapes and constants that it was compiled for."""

    def __init__(self, kernel: Owner, sized: SizedProgram, workload: Workload, target: Target, choice: Choice) -> None:
        super().__init__(kernel, sized, workload, [BinarySpec(workload, target, choice)])

    def __reduce__(self) -> tuple[Any, ...]:
        workload = self._workload
        state = workload.shapes, workload.constants, workload.layouts, self.origin, self.options, self._target.name
        return self._kernel._rebuild, state

    def _executable_for(self, workload: Workload, gpu: int | None) -> Executable:
        self._check_place(gpu)
        built = self._workload
        if (workload.shapes, workload.constants) == (built.shapes, built.constants):
            return self._executable
        pairs = zip(_facts(self._program, built).items(), _facts(self._program, workload).values(), strict=True)
        name, expected, given = next((name, old, new) for (name, old), new in pairs if old != new)
        raise ArgumentError(
            f"argument `{name}` of {self._program.name} was compiled for the "
            f"{'shape' if isinstance(expected, tuple) else 'value'} {expected}, but has {given}. "
            "The kernel itself takes any."
        )


@dataclass(frozen=True, eq=False)
class RefusedCompiled:
    """A pickled Compiled whose program is refused by now. The rest of its pickle opens, and its use raises."""

    _error: ProgramError
    options: dict[str, GeneValue]
    origin: Origin
    _pickled: tuple[Any, ...]

    @property
    def source(self) -> str:
        return self()

    variant = source

    def __call__(self, /, *arguments: Any, **named: Any) -> NoReturn:
        raise copy.copy(self._error)

    def __repr__(self) -> str:
        return f"<compiled kernel that is refused: {self._error.message}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled


def describe(program: Program, workload: Workload) -> str:
    """Such as `conv(X: 8x32, K: 3, stride=2)`, or over ranges `conv(B=1..8, N=32, K=3, stride=2)`."""
    if workload.ranges:
        sizes = sorted(sizes_of(program, workload).items(), key=lambda size: isinstance(size[1], int))
        shown = [f"{name}={each}" if isinstance(each, int) else f"{name}={each[0]}..{each[1]}" for name, each in sizes]
        return f"{program.name}({', '.join(shown)})"
    facts = [
        f"{name}: {'x'.join(map(str, fact))}" if isinstance(fact, tuple) else f"{name}={fact}"
        for name, fact in _facts(program, workload).items()
    ]
    return f"{program.name}({', '.join(facts)})"


def _facts(program: Program, workload: Workload) -> dict[str, tuple[int, ...] | int]:
    """Each tensor's shape and each constant's value, by the parameter's name."""
    shapes, constants = iter(workload.shapes), iter(workload.constants)
    return {
        parameter.name: next(constants) if parameter.is_constant else next(shapes)
        for parameter in program.parameters
        if parameter.is_constant or parameter.rank
    }
