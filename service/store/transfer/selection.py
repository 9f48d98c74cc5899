"""Which stored kernels come from given defs: the defs themselves, at any binding, and their gradients."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo.dsl.calls.generics import Actual, binding_for
from polyevo.dsl.gradient import derive
from polyevo.dsl.load import GenericDef, load_programs
from polyevo.dsl.program import Program, Variable
from polyevo.service.store.transfer.export_format import Export, KernelRecord


def stored_programs(records: Iterable[KernelRecord]) -> list[Program]:
    """Without those whose source no longer loads, which no def can match."""
    programs: list[Program] = []
    for record in records:
        with suppress(ProgramError):
            programs += load_programs(record.source, stored=True).values()
    return programs


def programs_from(definition: Program | GenericDef, stored: Iterable[Program]) -> Iterator[tuple[Program, bool]]:
    """Those of the stored programs that come from the def, in its own names, and whether each is a gradient."""
    for program in stored:
        if forward := _bound(definition, program):
            if forward.kernel_id == program.kernel_id:
                yield forward, False
            elif gradient := _gradient(forward, program):
                yield gradient, True


def only(export: Export, definitions: Iterable[Program | GenericDef]) -> Export:
    """Without other kernels, and without models or the choices for their regions."""
    stored = stored_programs(export.kernels)
    kept = {program.kernel_id for each in definitions for program, _ in programs_from(each, stored)}
    jobs = [job for job in export.jobs if job.kernel_id in kept]
    job_ids, device_ids = {job.id for job in jobs}, {job.device_id for job in jobs}
    return Export(
        kernels=[each for each in export.kernels if each.id in kept],
        devices=[each for each in export.devices if each.id in device_ids],
        results=[each for each in export.results if each.kernel_id in kept],
        jobs=jobs,
        trials=[each for each in export.trials if each.job_id in job_ids],
        aliases=[each for each in export.aliases if each.kernel_id in kept],
    )


def _bound(definition: Program | GenericDef, program: Program) -> Program | None:
    """A gradient's parameters begin with those of its def."""
    if isinstance(definition, Program):
        return definition
    count = len(definition.parameter_names)
    actuals = [Actual(each.dtype, each.rank) for each in program.parameters[:count]]
    if len(actuals) == count:
        with suppress(ArgumentError, ProgramError):
            binding = binding_for(definition.definition, actuals, lambda _, fault: ArgumentError(fault))
            return definition.bound(binding).program
    return None


def _gradient(forward: Program, program: Program) -> Program | None:
    count = len(forward.parameters)
    if not program.name.endswith("_gradient") or _kinds(program.parameters[:count]) != _kinds(forward.parameters):
        return None
    for inputs in _subsets(forward.parameters, program.outputs):
        for outputs in _subsets(forward.outputs, program.parameters[count:]):
            with suppress(ProgramError):
                if (backward := derive(forward, inputs, outputs).backward).kernel_id == program.kernel_id:
                    return backward
    return None


def _subsets(variables: Sequence[Variable], gradients: Sequence[Variable]) -> list[tuple[int, ...]]:
    """The positions of the variables that these may be the gradients of. Those whose names fit come first."""
    floats = [at for at, each in enumerate(variables) if each.dtype.is_float]
    subsets = [
        subset
        for subset in itertools.combinations(floats, len(gradients))
        if [variables[at].rank for at in subset] == [each.rank for each in gradients]
    ]
    names = {each.name for each in gradients}
    return sorted(subsets, key=lambda subset: sum(f"d{variables[at].name}" not in names for at in subset))


def _kinds(variables: Sequence[Variable]) -> list[tuple[object, int]]:
    return [(each.dtype, each.rank) for each in variables]
