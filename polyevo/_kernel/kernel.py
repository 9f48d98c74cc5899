"""The kernel that users call, compile and tune."""

import contextlib
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from polyevo._core.errors import ArgumentError, ProgramError, ToolchainError
from polyevo._core.notices import warn
from polyevo._core.records import Device, GeneValue, Shape, TunedRange, Workload
from polyevo._core.settings import settings
from polyevo._kernel.binaries import specialized
from polyevo._kernel.compiled import Built, Compiled, KernelView, RefusedCompiled, describe
from polyevo._kernel.gradient_names import chosen_positions
from polyevo._kernel.lending import lent_values
from polyevo._kernel.opening.router import Router
from polyevo._kernel.own_gradient import backward_parameters, check_backward
from polyevo._kernel.ranged import CompiledForRanges
from polyevo._kernel.slots import Slot, SlotKey, forget_program
from polyevo._kernel.space import SearchSpace, gene_values, plain
from polyevo._kernel.symbolic import Symbolic
from polyevo._lookup import source_for
from polyevo._lookup.choice import Choice, Origin, remember
from polyevo._lookup.shipped import ShippedResults
from polyevo._lookup.source import Adopt
from polyevo.dsl.program import Program, Variable
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.shapes import places_of
from polyevo.dsl.specialize import SizeRange, specialize
from polyevo.dsl.workloads import sized_for, workload_of
from polyevo.runtime.arrays.strides import as_dense, row_major
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.call.arguments import in_order, read_inputs
from polyevo.runtime.call.callee import OwnGradient, float_positions
from polyevo.runtime.call.dispatch import Dispatcher
from polyevo.runtime.executable import Executable
from polyevo.runtime.targets import Target, find_target, preferring
from polyevo.tuner import advisor
from polyevo.tuner.advisor.report import Report
from polyevo.tuner.requests import advice, checked_weights
from polyevo.tuner.trials import Budget, Strategy, Task, Tuning

if TYPE_CHECKING:
    from rich.text import Text

Sizes = Mapping[str, SizeRange]


class Kernel(Dispatcher):
    """One def. Call it on arrays: it compiles with the best options that are known for their shapes.

    Sizes that keep changing are opened, so that one binary serves them all.
    `compile`, `space`, `analyze` and `tune` take the arguments of a call, or `sizes=` and `constants=` in their place.
    A size or a constant may be a range, `(least, greatest)`.
    Their `target` is "cpu", "cuda", an architecture such as "cuda:sm_90" (which only compiles) or "cuda-sim" (which
    runs the CUDA text on the CPU). None follows the arguments.
    """

    def __init__(
        self,
        program: Program,
        definitions: object,
        shipped: ShippedResults | None = None,
        defers_checks: bool = False,
        parent: "Kernel | None" = None,
        step: Sequence[object] = (),
    ) -> None:
        """`definitions` holds it by name, and is what a pickle stores."""
        super().__init__(program, parent, step)
        self._definitions, self._shipped, self._defers_checks = definitions, shipped, defers_checks
        self._slots: dict[SlotKey, Slot] = {}
        self._routers: dict[tuple[str, int | None], Router] = {}
        self._declared: dict[str, Symbolic] = {}
        self._gradients: dict[tuple[tuple[int, ...], tuple[int, ...]], Gradient] = {}
        self._batches: dict[tuple[int, ...], Batched] = {}
        self._on_targets: dict[str, Dispatcher] = {}

    @property
    def source(self) -> str:
        """Its text in the language."""
        return self._program.source

    def reference(self, /, *arguments: Any, **named: Any) -> Any:
        """The result by the slow NumPy evaluator, which shares nothing with the compiler. Floats come as float64."""
        from polyevo.dsl.reference import evaluate
        from polyevo.polyhedral.analysis.bounds import prove_bounds

        inputs = read_inputs(self._program, in_order(self._program, arguments, named))
        sized = self._specialize(inputs.workload)
        prove_bounds(sized)
        arrays = map(inputs.family.on_host, inputs.arrays)
        outputs = evaluate(sized, [as_dense(array, row_major(array.ndim)) for array in arrays])
        return outputs[0] if len(outputs) == 1 else outputs

    def compile(
        self,
        *arguments: Any,
        target: str | None = None,
        options: Mapping[str, GeneValue] | None = None,
        sizes: Sizes | None = None,
        constants: Sizes | None = None,
    ) -> Built:
        """Build it for these shapes, with `options` or else with those that a call would use.

        With ranges, the result is callable at any sizes within them.
        Options that do not fit, such as those saved under another release, are repaired with a warning.
        """
        workload, place = self._request(arguments, target, sizes, constants)
        if options is None:
            return self._router(place.name, place.gpu).compiled_for(workload)
        return self._built_with(workload, place, Choice("given", gene_values(options, "options")))

    def space(
        self, *arguments: Any, target: str | None = None, sizes: Sizes | None = None, constants: Sizes | None = None
    ) -> SearchSpace:
        """The genes that tuning searches at these shapes."""
        workload, place = self._request(arguments, target, sizes, constants)
        return SearchSpace(self._specialize(workload), place.device)

    def analyze(
        self,
        *arguments: Any,
        target: str | None = None,
        pin: Mapping[str, GeneValue] | None = None,
        hard_check: bool = False,
        sizes: Sizes | None = None,
        constants: Sizes | None = None,
    ) -> Report:
        """What will cost speed or correctness at these shapes. `hard_check` makes any warning a ProgramError."""
        workload, place = self._request(arguments, target, sizes, constants)
        # Not `_specialize`, whose warnings the report holds.
        sized = sized_for(self._program, workload)
        checked_pin = {} if pin is None else SearchSpace(sized, place.device)._checked_pin(pin)
        return advice(self._program, workload, place.device, checked_pin, hard_check)

    def gradient(self, *, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> "Kernel":
        """The backward kernel: (inputs..., gradients of the float outputs...) -> gradients of the float inputs.

        `inputs` and `outputs` name fewer. Raises ProgramError for what cannot be differentiated.
        """
        return self._gradient_for(*chosen_positions(self._program, inputs, outputs))

    def with_gradient(self, backward: "Kernel", *, inputs: Sequence[str] | None = None) -> "Kernel":
        """The same kernel, whose gradient is `backward` and not a derived one. This kernel is left as it is.

        `backward` has the signature of `gradient(inputs=inputs)`, or else this raises ArgumentError.
        """
        check_is_kernel(backward)
        positions = chosen_positions(self._program, inputs, None)[0]
        return self._with_gradient(backward._bound_for(backward_parameters(self._program)), positions)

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
        hard_check: bool = False,
        sizes: Sizes | None = None,
        constants: Sizes | None = None,
        weights: Sequence[tuple[Mapping[str, int], float]] | None = None,
    ) -> Tuning:
        """Search for fast options at these shapes, here or on POLYEVO_SERVER, and use them for later calls.

        It stops at whichever of `seconds` and `trials` comes first; Ctrl-C stops it too, and keeps the best so far.
        A workload that is tuned already gives its stored result unless `retune` is set. `pin` fixes genes.
        The advisor's warnings are shown first, and with `hard_check` they are a ProgramError.
        `weights` says which sizes within ranges matter, as in `[({"M": 1}, 80), ({"M": 512}, 20)]`.
        """
        from polyevo.tuner.progress import show_progress

        budget = Budget(plain(seconds), plain(trials))
        workload, place = self._request(arguments, target, sizes, constants)
        if place.mode in ("compile", "simulate"):
            raise ArgumentError(f"Nothing is timed on the target '{place.name}', so it cannot be tuned: use 'cuda'")
        sized = self._specialize(workload)
        checked_pin = SearchSpace(sized, place.device)._checked_pin({} if pin is None else pin)
        weighted, config = checked_weights(self._program, workload, weights), settings()
        task = Task(workload, place.device, budget, plain(seed), strategy, checked_pin, weighted)
        advisor.warn_of(advice(self._program, workload, place.device, checked_pin, hard_check), sized)
        with preferring(place.gpu), show_progress(describe(self._program, workload), budget) as observer:
            tuning = source_for(config).tune(self._program, task, retune, observer)
        if not tuning.best and (tuning.stop != "interrupted" or tuning.trials):
            warn(f"Tuning {self._program.name} gave no result. {tuning.reason}")
        if tuning.keep and tuning.best:
            remember(workload, task.device, Choice.found_by(tuning), DiskCache(config.cache_dir))
            forget_program(self._program)  # every shape may now borrow the result
            # So that the next call, in any process, finds it built. One who only submits jobs may have no compiler.
            with contextlib.suppress(ToolchainError):
                self._router(place.name, place.gpu).compiled_for(workload)
        return tuning

    def __repr__(self) -> str:
        program = self._program
        inputs, outputs = (", ".join(item.name for item in items) for items in (program.parameters, program.outputs))
        return f"<kernel {program.name}({inputs}) -> ({outputs})>"

    def __rich__(self) -> "Text":
        from polyevo._kernel.display import kernel_text

        return kernel_text(self.source, self._compiled.values())

    def _repr_html_(self) -> str:
        from polyevo._kernel.display import kernel_html

        return kernel_html(self.source, self._compiled.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._definitions, self._program.name)

    def _rebuild_for_ranges(
        self,
        sizes: Sizes,
        constants: Sizes,
        target: str | None,
        options: Mapping[str, GeneValue] | None,
        origin: Origin = "given",
        tuned_range: Mapping[str, Any] | None = None,
    ) -> Built:
        """Users' pickles name this method too."""
        workload, place = workload_of(self._program, sizes, constants), find_target(target)
        if tuned_range:
            rule = TunedRange.from_json(tuned_range, self._program.canonical)
            return self._built_with(workload, place, Choice.within(rule, workload))
        compiled = self._built_with(workload, place, Choice("given", options or {}))
        compiled._choice = Choice("default" if options is None else origin, compiled.options)
        return compiled

    def _rebuild(
        self,
        shapes: tuple[Shape, ...],
        constants: tuple[int, ...],
        layouts: tuple[tuple[int, ...], ...],
        origin: Origin,
        options: Mapping[str, GeneValue],
        target: str,
    ) -> Built | RefusedCompiled:
        """Unpickle a Compiled. Users' pickles name this method, so it must keep its name and parameters."""
        workload = Workload(self._program.canonical, shapes, constants, layouts)
        try:
            compiled = self._built_with(workload, find_target(target), Choice("given", options))
        except ProgramError as error:
            state = shapes, constants, layouts, origin, options, target
            return RefusedCompiled(error.with_traceback(None), dict(options), origin, (self._rebuild, state))
        compiled._choice = Choice(origin, compiled.options)
        return compiled

    @property
    def _compiled(self) -> dict[SlotKey, Built]:
        return {key: slot.compiled for key, slot in list(self._slots.items())}

    def _open(self, sizes: Mapping[str, Symbolic]) -> None:
        """Open these sizes and constants from the next new shape on, in its gradients too. It builds nothing."""
        self._declared.update(sizes)
        for gradient in list(self._gradients.values()):
            gradient._inherit(sizes)

    def _inherit(self, sizes: Mapping[str, Symbolic]) -> None:
        """Open those that it shares with the kernel that it comes from."""
        names = places_of(self._program)
        self._open({name: size for name, size in list(sizes.items()) if name in names})

    def _prepare(self, *arguments: Any) -> bool:
        """Build what a call would run, without running it. False if a size that `_open` named had to stay fixed."""
        inputs = read_inputs(self._program, arguments)
        self._executable_for(inputs.workload, gpu := inputs.family.gpu)
        return self._router("cpu" if gpu is None else "cuda", gpu).history.refused.isdisjoint(self._declared)

    def _gradient_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Gradient":
        if (inputs, outputs) not in self._gradients:
            self._gradients.setdefault((inputs, outputs), Gradient(self, inputs, outputs))._inherit(self._declared)
        return self._gradients[inputs, outputs]

    def _backward_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Kernel":
        if not (own := self._own_gradient):
            return self._gradient_for(inputs, outputs)
        if missing := [self._parameter_names[at] for at in inputs if at not in own.inputs]:
            raise ArgumentError(
                f"`{missing[0]}` of {self._program.name} needs a gradient, but `with_gradient` was given none for it: "
                "detach that argument, or add it to `inputs`"
            )
        return cast(Kernel, own.kernel)

    def _tangent_for(self, inputs: tuple[int, ...]) -> "Kernel":
        """A backward kernel is linear in the outputs' gradients, so its own gradient in those is the forward mode."""
        backward = self._backward_for(inputs, float_positions(self._program.outputs))
        given = self._own_gradient.inputs if self._own_gradient else inputs
        return backward._gradient_for(tuple(range(self._arity, backward._arity)), tuple(map(given.index, inputs)))

    def _batched_for(self, positions: tuple[int, ...]) -> "Kernel":
        if positions not in self._batches:
            self._batches.setdefault(positions, Batched(self, positions))._inherit(self._declared)
        return self._batches[positions]

    def _with_gradient(self, backward: "Kernel", inputs: tuple[int, ...]) -> "Kernel":
        """Users' pickles name this method."""
        check_backward(self._program, backward._program, inputs)
        return WithGradient(self, backward, inputs)

    def _bound_for(self, parameters: Sequence[Variable]) -> "Kernel":
        """What a call would run, whose arguments have the types and ranks of these."""
        return self

    def _operations(self, shapes: Sequence[Sequence[int]], constants: Sequence[int]) -> int:
        from polyevo.tuner.advisor.work import operations_of

        return operations_of(specialize(self._program, shapes, constants))

    def _on_target(self, target: str) -> Dispatcher:
        """This kernel, running there wherever its tensors are."""
        if target == "cpu":
            return self
        return self._on_targets.get(target) or self._on_targets.setdefault(target, _OnTarget(self, target))

    def _forget_launchers(self) -> None:
        super()._forget_launchers()
        self._on_targets = {}

    def _forget_calls(self) -> None:
        """Route each shape anew."""
        for router in list(self._routers.values()):
            router.forget_calls()
        self._forget_launchers()

    def _forget_results(self) -> None:
        """Look each workload up anew."""
        self._slots = {}
        for router in list(self._routers.values()):
            router.forget_results()
        self._forget_calls()

    def _request(
        self, arguments: Sequence[Any], target: str | None, sizes: object, constants: object
    ) -> tuple[Workload, Target]:
        if sizes is None and constants is None:
            inputs = read_inputs(self._program, arguments)
            return inputs.workload, find_target(target, inputs.family.gpu)
        if arguments:
            raise ArgumentError("sizes= and constants= stand in for a call's arguments: give those or these, not both")
        return workload_of(self._program, _named(sizes, "sizes"), _named(constants, "constants")), find_target(target)

    def _look_up(self, workload: Workload, device: Device, adopt: Adopt | None = None) -> Choice:
        """With `adopt`, a bound method, a miss may queue a job, and later results are handed to it."""
        config = settings()
        return source_for(config).look_up(workload, device, config, self._program, adopt, self._shipped)

    def _uses_results_of(self, program: Program) -> bool:
        return program.kernel_id == self._program.kernel_id

    def _check(self, call: Workload) -> None:
        """Refuse a call for a reason that the program's text does not show."""

    def _specialize(self, workload: Workload, typical: tuple[int, ...] = ()) -> SizedProgram:
        if not workload.ranges:
            self._check(workload)
        sized = specialized(self._program, workload, typical)
        for message in sized.warnings:
            warn(message)
        return sized

    def _built_with(self, workload: Workload, target: Target, choice: Choice) -> Built:
        kind = CompiledForRanges if workload.ranges else Compiled
        return kind(self, self._specialize(workload), workload, target, choice)

    def _executable_for(self, workload: Workload, gpu: int | None) -> Executable:
        return self._router("cpu" if gpu is None else "cuda", gpu).executable_for(workload)

    def _router(self, target: str, gpu: int | None) -> Router:
        return self._routers.get((target, gpu)) or self._routers.setdefault((target, gpu), Router(self, target, gpu))


class DerivedKernel(Kernel):
    """It has its parent's settings. From the parent's key, `keys.py` takes the same step again."""

    def __init__(self, program: Program, parent: Kernel, step: Sequence[object]) -> None:
        super().__init__(program, parent._definitions, parent._shipped, parent._defers_checks, parent, step)


class Gradient(DerivedKernel):
    """A kernel like any other, which also makes sure that its derivation holds at each new size."""

    def __init__(self, forward: Kernel, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> None:
        from polyevo.dsl.gradient import derive

        self._derivation = derive(forward._program, inputs, outputs)
        self._origin = forward, inputs, outputs
        super().__init__(self._derivation.backward, forward, (inputs, outputs))
        self._lender: Gradient | None = None  # once it has been asked

    def __reduce__(self) -> tuple[Any, ...]:
        # Users' pickles name this method, so it must keep its name and parameters.
        forward, inputs, outputs = self._origin
        return forward._gradient_for, (inputs, outputs)

    def _renamed(self, sizes: Sizes) -> dict[str, SizeRange]:
        """From the forward program's names."""
        return {self._derivation.size_names.get(name, name): size for name, size in sizes.items()}

    def _inherit(self, sizes: Mapping[str, Symbolic]) -> None:
        """They go by the forward program's names."""
        names = self._derivation.size_names
        self._open({names[name]: size for name, size in list(sizes.items()) if name in names})

    def _look_up(self, workload: Workload, device: Device, adopt: Adopt | None = None) -> Choice:
        """The gradient of all the inputs lends its options, unless this one has some that are as close."""
        own = super()._look_up(workload, device, adopt)
        forward, inputs, outputs = self._origin
        if own.origin == "tuned" or (everything := chosen_positions(forward._program, None, None)[0]) == inputs:
            return own
        try:
            lender = self._lender = forward._gradient_for(everything, outputs)
            theirs = replace(workload, program=lender._program.canonical)  # both take the same arguments
            found = lender._look_up(theirs, device)
            if found.origin in ("default", own.origin):
                return own
            sized = sized_for(lender._program, theirs), sized_for(self._program, workload)
            values = lent_values(found.values, *sized, device)
        except ProgramError:  # another input may have no gradient
            return own
        return Choice("nearest", values) if values else own

    def _uses_results_of(self, program: Program) -> bool:
        return super()._uses_results_of(program) or bool(self._lender and self._lender._uses_results_of(program))

    def _check(self, call: Workload) -> None:
        if refusal := self._derivation.forward.refusal:  # of a stored program
            raise ProgramError(*refusal.args)
        self._derivation.check(call.shapes, call.constants)
        forward = self._origin[0]  # which forward mode never runs, if it is a gradient too
        forward._check(
            Workload(forward._program.canonical, *self._derivation.forward_call(call.shapes, call.constants))
        )


class Batched(DerivedKernel):
    """What `torch.vmap` calls."""

    def __init__(self, sample: Kernel, positions: tuple[int, ...]) -> None:
        from polyevo.dsl.batching import batched

        program = batched(sample._program, positions)
        super().__init__(program, sample, ("vmap", positions))
        self._sample, self._positions = sample, positions
        if own := sample._own_gradient:
            backward = own.kernel._batched_for((*positions, *range(self._arity, own.kernel._arity)))
            summed = tuple(
                (0,) * (at not in positions) + tuple(axis + 1 for axis in axes)
                for at, axes in zip(own.inputs, own.summed, strict=True)
            )
            self._own_gradient = OwnGradient(backward, own.inputs, summed)

    def _tangent_for(self, inputs: tuple[int, ...]) -> Kernel:
        first = self._arity + len(float_positions(self._program.outputs))
        tangents = (first + place for place, at in enumerate(inputs) if at in self._positions)
        return self._sample._tangent_for(inputs)._batched_for((*self._positions, *range(self._arity, first), *tangents))

    def _check(self, call: Workload) -> None:
        program, shapes = self._sample._program, iter(call.shapes)
        given = [next(shapes) if each.rank else () for each in self._program.parameters]
        own = (shape[1:] if at in self._positions else shape for at, shape in enumerate(given))
        sample = Workload(program.canonical, tuple(filter(None, own)), call.constants)
        if any(statement.agreements for statement in program.statements):  # which no text holds
            specialized(program, sample, ())
        self._sample._check(sample)


class WithGradient(DerivedKernel):
    """The same program, with a backward kernel that the user wrote."""

    def __init__(self, forward: Kernel, backward: Kernel, inputs: tuple[int, ...]) -> None:
        step = "with_gradient", backward._key, backward._key_source, inputs
        super().__init__(forward._program, forward, step)
        self._forward, self._backward, self._inputs = forward, backward, inputs
        self._own_gradient = OwnGradient(backward, inputs, ((),) * len(inputs))

    def gradient(self, *, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> Kernel:
        """The kernel that `with_gradient` was given."""
        asked, given = chosen_positions(self._program, inputs, outputs)
        if (inputs is not None and asked != self._inputs) or given != float_positions(self._program.outputs):
            raise ArgumentError(
                f"the gradient of {self._program.name} is {self._backward._program.name}, which has no form for other "
                "inputs or outputs"
            )
        return self._backward

    def __reduce__(self) -> tuple[Any, ...]:
        return self._forward._with_gradient, (self._backward, self._inputs)

    def _look_up(self, workload: Workload, device: Device, adopt: Adopt | None = None) -> Choice:
        return self._forward._look_up(workload, device, adopt)

    def _uses_results_of(self, program: Program) -> bool:
        return self._forward._uses_results_of(program)

    def _check(self, call: Workload) -> None:
        self._forward._check(call)


class _OnTarget(KernelView):
    def __init__(self, kernel: Kernel, target: str) -> None:
        super().__init__(kernel, target, target)
        self._router = kernel._router

    def _executable_for(self, workload: Workload, gpu: int | None) -> Executable:
        return self._router(self._target_name, gpu).executable_for(workload)


def check_is_kernel(backward: object) -> None:
    if not isinstance(backward, Kernel):
        raise ArgumentError(f"with_gradient() takes a kernel that define() or load() gave, but got {backward!r:.80}")


def _named(values: object, subject: str) -> dict[str, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise ArgumentError(f'{subject} must be a dict such as {{"M": 128}}, but it is a {type(values).__name__}')
    return {name: plain(value) for name, value in (values or {}).items()}
