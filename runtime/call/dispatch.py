"""A call, from its arguments to its outputs."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from sys import modules
from typing import Any

from polyevo._core.notices import warn
from polyevo._core.records import Workload
from polyevo.dsl.program import Program
from polyevo.dsl.sized import identity
from polyevo.runtime.arrays.families import NUMPY, PROBES, Recogniser
from polyevo.runtime.call.arguments import in_order, out_values, read_inputs, read_outputs
from polyevo.runtime.call.callee import CALLEES, Callee, OwnGradient, derived_key
from polyevo.runtime.call.detection import family_of
from polyevo.runtime.call.forms import CallForm
from polyevo.runtime.call.launcher import Launcher, LauncherPlan
from polyevo.runtime.executable import Executable

_MAX_LAUNCHERS = 4096
_MAX_FORMS = 8
_REPEATS_TO_RECOGNISE = 16
_serials = itertools.count()


@dataclass(slots=True)
class _Warm:
    launchers: dict[Hashable, Launcher] = field(default_factory=dict)  # by the arguments' descriptions
    latest: tuple[Recogniser, Launcher] | None = None  # for calls without `out=`
    previous: Launcher | None = None
    repeats: int = 0  # of the previous
    forms: tuple[CallForm, ...] = ()  # of the calls that open binaries have served

    def add(self, signature: Hashable, launcher: Launcher) -> None:
        if len(self.launchers) >= _MAX_LAUNCHERS:
            self.launchers.clear()
        self.launchers[signature] = launcher


class Dispatcher(ABC):
    """Calls a program on any arrays. A subclass says which executable serves each workload."""

    def __init__(self, program: Program, parent: Callee | None = None, step: Sequence[object] = ()) -> None:
        """`step` says how it comes from its `parent`, in terms that JSON has."""
        self._program = program
        self._parameter_names = tuple(parameter.name for parameter in program.parameters)
        self._arity = len(program.parameters)
        self._constants = [position for position, parameter in enumerate(program.parameters) if parameter.is_constant]
        self._promised = [position for position, parameter in enumerate(program.parameters) if parameter.is_frozen]
        self._warm = _Warm()
        # PyTorch caches graphs on disk by their text, so the key tells programs apart in any process.
        self._key = (
            derived_key(parent._key, step) if parent else f"{program.name}:{program.kernel_id}::{next(_serials)}"
        )
        self._key_source = parent._key_source if parent else program.source
        self._own_gradient: OwnGradient | None = None
        CALLEES[self._key] = self

    @abstractmethod
    def _backward_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Callee:
        """`Callee` describes this method and the next three."""

    @abstractmethod
    def _tangent_for(self, inputs: tuple[int, ...]) -> Callee: ...

    @abstractmethod
    def _batched_for(self, positions: tuple[int, ...]) -> Callee: ...

    @abstractmethod
    def _operations(self, shapes: Sequence[Sequence[int]], constants: Sequence[int]) -> int: ...

    @abstractmethod
    def _executable_for(self, workload: Workload, gpu: int | None) -> Executable:
        """One for exactly these shapes and constants, though perhaps for other layouts; or else an error.

        `gpu` is the ordinal of the GPU that holds the inputs, or None on the host.
        """

    def __call__(self, /, *arguments: Any, out: Any = None, **named: Any) -> Any:
        """Run the kernel. The result is one array, or a tuple for several outputs, of the inputs' kind.

        `out` is an array to write to, or a tuple of them for several outputs.
        """
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            from polyevo.runtime.call.tracing import call_in_graph

            return call_in_graph(self, arguments, out, named)
        if named or len(arguments) != self._arity:
            arguments = in_order(self._program, arguments, named)
        # Every step up to the launch is paid by each warm call, which takes a few microseconds in all.
        warm = self._warm
        if out is None and (latest := warm.latest) and (recognised := latest[0](arguments)):  # noqa: SIM102
            if (result := latest[1](recognised, ())) is not None:
                return result
        outs = () if out is None else out_values(self._program, out)
        addresses, descriptions = [], []
        signature: Hashable
        try:
            for value in arguments + outs:
                address, description = PROBES[type(value)](value)
                addresses.append(address)
                descriptions.append(description)
            for position in self._constants:
                descriptions.append(addresses[position])
            signature = tuple(descriptions)
            launcher = warm.launchers.get(signature)
        except (LookupError, RuntimeError):
            signature = launcher = None
        if launcher is None and signature is not None and warm.forms and not outs:
            launcher = self._resized(warm, signature, addresses)
        if self._promised and launcher:
            for position in self._promised:
                value = arguments[position]
                addresses[position] = (family_of(value) or NUMPY).promised(value, addresses[position])
        if launcher is None or (result := launcher(addresses, outs)) is None:
            return self._call_checked(arguments, outs, signature)
        if launcher is not warm.previous:
            warm.previous, warm.repeats = launcher, 0
        elif warm.repeats < _REPEATS_TO_RECOGNISE:
            warm.repeats += 1
            if warm.repeats == _REPEATS_TO_RECOGNISE and not outs and arguments and not self._promised:
                recogniser = (family_of(arguments[0]) or NUMPY).recogniser(arguments)
                warm.latest = (recogniser, launcher) if recogniser else warm.latest
        return result

    def _resized(self, warm: _Warm, signature: Any, addresses: Sequence[Any]) -> Launcher | None:
        """For a call that differs from a checked one only in its sizes."""
        for form in warm.forms:
            if workload := form.workload_of(signature, addresses):
                executable = self._executable_for(workload, form.plan.family.gpu)
                if form.suits(executable) and (launcher := form.plan.launcher(executable, ())):
                    warm.add(signature, launcher)
                    return launcher
                break
        return None

    def _forget_launchers(self) -> None:
        # A new table, so that a call that is under way leaves its outdated launcher in the old one.
        self._warm = _Warm()

    def _call_checked(self, arguments: Sequence[Any], outs: Sequence[Any], signature: Hashable) -> Any:
        if modules.get("torch"):
            from polyevo.runtime.call.interception import intercepted

            if (result := intercepted(self, arguments, outs)) is not None:
                return result
        program, warm = self._program, self._warm
        inputs = read_inputs(program, arguments)
        family = inputs.family
        if outs and family.gpu is None and not inputs.workload.shapes:  # with only scalars to go by, follow `out=`
            family = next((each for each in map(family_of, outs) if each and each.gpu is not None), family)
        executable = self._executable_for(inputs.workload, family.gpu)
        sized = executable.sized
        given = outs or out_values(program, None)
        arrays = read_outputs(sized, given, family)
        allocated = {}
        for name, value in zip(sized.outputs, given, strict=True):
            if value is not None:
                (family_of(value) or NUMPY).note_write(value)
                continue
            tensor = sized.tensors[name]
            allocated[name] = family.allocator(tensor.shape, tensor.dtype)()
            arrays[name] = (family_of(allocated[name]) or NUMPY).view(allocated[name], f"output `{name}`")
            if tensor.carried:
                if message := program.carried_warnings[name]:
                    warn(message)
                family.fill(arrays[name], identity(tensor.carried, tensor.dtype))

        is_uncopied = executable.run(inputs.arrays, arrays, family)
        plan = LauncherPlan.of(program, arguments, family) if signature is not None and is_uncopied else None
        if plan and (launcher := plan.launcher(executable, outs)):
            warm.add(signature, launcher)
            is_open = bool(executable.generated.sizes) and not outs
            if is_open and (form := CallForm.of(program, arguments, signature, inputs.workload, executable, plan)):
                warm.forms = (form, *warm.forms[: _MAX_FORMS - 1])
        results = [
            family.finish(allocated[name]) if value is None else value
            for name, value in zip(sized.outputs, given, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)
