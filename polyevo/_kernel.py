"""The kernel that users call, compile and tune."""

import contextlib
import operator
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from polyevo._compiled import Compiled, compiler_lock, describe
from polyevo._core.errors import ArgumentError, InternalError, ToolchainError
from polyevo._core.notices import warn
from polyevo._core.records import GeneValue, Shape, Workload
from polyevo._core.settings import settings
from polyevo._generation import Choice, Origin
from polyevo._lookup import look_up, note_answer, remember
from polyevo._space import SearchSpace, gene_values, plain
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.specialize import shapes_from_sizes, specialize
from polyevo.runtime.arguments import in_order, read_inputs
from polyevo.runtime.cache import DiskCache
from polyevo.runtime.device import host_device
from polyevo.runtime.dispatch import Dispatcher
from polyevo.runtime.executable import Executable
from polyevo.runtime.strides import as_dense, row_major
from polyevo.runtime.toolchain import CompileTimeout
from polyevo.tuner.trials import Budget, Strategy, Task, Tuning

if TYPE_CHECKING:
    from polyevo._definitions import Definitions

Sizes = Mapping[str, int]

_kernels_in_use: "weakref.WeakSet[Kernel]" = weakref.WeakSet()  # guarded by the compiler's lock


class Kernel(Dispatcher):
    """One def. Call it on arrays: it compiles for each new shape, with the best options that are known for it.

    `compile`, `space` and `tune` take the arguments of a call, or `sizes=` and `constants=` in their place.
    """

    def __init__(self, program: Program, definitions: "Definitions") -> None:
        super().__init__(program)
        self._definitions = definitions
        self._compiled: dict[Workload, Compiled] = {}

    @property
    def source(self) -> str:
        """Its text in the language."""
        return self._program.source

    def reference(self, /, *arguments: Any, **named: Any) -> Any:
        """The result by the slow NumPy evaluator, which shares nothing with the compiler. Floats come as float64."""
        from polyevo.dsl.reference import evaluate
        from polyevo.polyhedral.bounds import prove_bounds

        inputs = read_inputs(self._program, in_order(self._program, arguments, named))
        sized = self._specialize(inputs.workload)
        prove_bounds(sized)
        outputs = evaluate(sized, [as_dense(array, row_major(array.ndim)) for array in inputs.arrays])
        return outputs[0] if len(outputs) == 1 else outputs

    def compile(
        self,
        *arguments: Any,
        target: str | None = None,
        options: Mapping[str, GeneValue] | None = None,
        sizes: Sizes | None = None,
        constants: Sizes | None = None,
    ) -> Compiled:
        """Build it for these shapes, with `options` or else with those that a call would use.

        Options that do not fit, such as those saved under another release, are repaired with a warning.
        """
        workload = self._workload(arguments, target, sizes, constants)
        if options is None:
            return self._compiled_for(workload)
        return Compiled(self, self._specialize(workload), workload, Choice("given", gene_values(options, "options")))

    def space(
        self, *arguments: Any, target: str | None = None, sizes: Sizes | None = None, constants: Sizes | None = None
    ) -> SearchSpace:
        """The genes that tuning searches at these shapes."""
        return SearchSpace(self._specialize(self._workload(arguments, target, sizes, constants)))

    def tune(
        self,
        *arguments: Any,
        target: str | None = None,
        seconds: float | None = 60,
        trials: int | None = None,
        seed: int = 0,
        pin: Mapping[str, GeneValue] | None = None,
        retune: bool = False,
        strategy: Strategy = "genetic",
        sizes: Sizes | None = None,
        constants: Sizes | None = None,
    ) -> Tuning:
        """Search for fast options at these shapes, here or on POLYEVO_SERVER, and use them for later calls.

        It stops at whichever of `seconds` and `trials` comes first; Ctrl-C stops it too, and keeps the best so far.
        A workload that is tuned already gives its stored result unless `retune` is set. `pin` fixes genes.
        """
        from polyevo.tuner.progress import show_progress

        budget = Budget(plain(seconds), plain(trials))
        workload = self._workload(arguments, target, sizes, constants)
        checked_pin = SearchSpace(self._specialize(workload))._checked_pin({} if pin is None else pin)
        task, config = Task(workload, host_device(), budget, plain(seed), strategy, checked_pin), settings()
        with show_progress(describe(self._program, workload), budget) as observer:
            if config.server:
                from polyevo._client import Client

                with Client(config.server, config.token or config.read_token) as client:
                    tuning = client.tune(self._program, task, retune=retune, observer=observer)
            else:
                from polyevo.service import local

                tuning = local.tune(self._program, task, retune=retune, observer=observer)
        note_answer(config)
        if not tuning.best and tuning.stop != "interrupted":
            warn(f"Tuning {self._program.name} gave no result. {tuning.reason}")
        if tuning.keep and tuning.best:
            remember(workload, task.device, Choice("tuned", tuning.best.options), DiskCache(config.cache_dir))
            self._look_up_anew()
            # So that the next call, in any process, finds it built. One who only submits jobs may have no compiler.
            with contextlib.suppress(ToolchainError):
                self._compiled_for(workload)
        return tuning

    def __repr__(self) -> str:
        program = self._program
        inputs, outputs = (", ".join(item.name for item in items) for items in (program.parameters, program.outputs))
        return f"<kernel {program.name}({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._definitions, self._program.name)

    def _rebuild(
        self,
        shapes: tuple[Shape, ...],
        constants: tuple[int, ...],
        layouts: tuple[tuple[int, ...], ...],
        origin: Origin,
        options: Mapping[str, GeneValue],
    ) -> Compiled:
        """Unpickle a Compiled. Users' pickles name this method, so it must keep its name and parameters."""
        workload = Workload(self._program.canonical, shapes, constants, layouts)
        compiled = Compiled(self, self._specialize(workload), workload, Choice("given", options))
        compiled._choice = Choice(origin, compiled.options)
        return compiled

    def _workload(
        self, arguments: Sequence[Any], target: str | None, sizes: Sizes | None, constants: Sizes | None
    ) -> Workload:
        if target not in (None, "cpu"):
            raise ArgumentError(f"target must be 'cpu' or None, but it is {target!r}: there is no other back end")
        if sizes is None and constants is None:
            return read_inputs(self._program, arguments).workload
        if arguments:
            raise ArgumentError("sizes= and constants= stand in for a call's arguments: give those or these, not both")
        shapes, values = shapes_from_sizes(self._program, _named(sizes, "sizes"), _named(constants, "constants"))
        return Workload(self._program.canonical, shapes, values)

    def _specialize(self, workload: Workload) -> SizedProgram:
        sized = specialize(self._program, workload.shapes, workload.constants, workload.layouts)
        for message in sized.warnings:
            warn(message)
        return sized

    def _executable_for(self, workload: Workload) -> Executable:
        return self._compiled_for(workload)._executable

    def _compiled_for(self, workload: Workload) -> Compiled:
        if compiled := self._compiled.get(workload):
            return compiled
        with compiler_lock():  # threads that race on one workload build it once
            if workload not in self._compiled:
                self._compiled[workload] = self._build(workload)
                _kernels_in_use.add(self)
            return self._compiled[workload]

    def _build(self, workload: Workload) -> Compiled:
        sized = self._specialize(workload)
        choice = look_up(workload, host_device(), settings())
        if choice.origin != "default":
            try:
                return Compiled(self, sized, workload, choice)
            except (InternalError, CompileTimeout) as error:
                warn(f"{sized.name} uses the default options, since the {choice.origin} ones do not build: {error}")
        return Compiled(self, sized, workload, Choice("default"))

    def _look_up_anew(self) -> None:
        """After tuning: in every copy of this program, and at every shape, since others may now borrow the result."""
        with compiler_lock():
            for kernel in _kernels_in_use:
                if kernel._program.kernel_id == self._program.kernel_id:
                    kernel._compiled = {}
                    kernel._forget_launchers()


def _named(values: Sizes | None, subject: str) -> dict[str, int]:
    if values is not None and not isinstance(values, Mapping):
        raise ArgumentError(f'{subject} must be a dict such as {{"M": 128}}, but it is a {type(values).__name__}')
    return {name: plain(value) for name, value in (values or {}).items()}
