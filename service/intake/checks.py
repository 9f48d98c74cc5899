"""Checking a submission. The server does it in a child, through an `Inspector`."""

import math
import signal

from polyevo._core.errors import ArgumentError, Position, ProgramError
from polyevo._core.records import Device, Workload
from polyevo.dsl.gradient import derive
from polyevo.dsl.load import GenericDef, bind_definition, load_definitions, load_programs
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.workloads import sized_for, sizes_of, workload_of
from polyevo.polyhedral.fitting import fit, shown_variant
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.runtime.building.scratch import scratch_folder
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.cuda.nvrtc import compile_cubin
from polyevo.service.documents import Genes, Output, VariantDocument
from polyevo.service.intake.inspector import AboutVariant, Inspected
from polyevo.service.intake.submission import MAX_TENSOR_BYTES, MAX_WORK, Submission
from polyevo.tuner.advisor.counting import count_of
from polyevo.tuner.pins import checked_pin
from polyevo.tuner.requests import advice, checked_weights
from polyevo.tuner.samples import largest_call, samples_of


def answer(subject: Submission | AboutVariant, device: Device) -> Inspected | VariantDocument:
    return inspect(subject, device) if isinstance(subject, Submission) else _running_variant(subject, device)


def inspect(submission: Submission, device: Device) -> Inspected:
    program, leading = bind_definition(_entry(submission), submission.types, submission.leading)
    if twice := sorted(leading.keys() & submission.sizes.keys()):
        raise ArgumentError(f"{twice[0]} is one of the leading sizes, so sizes must not give it too")
    workload = workload_of(program, submission.sizes | leading, submission.constants, _layouts(program, submission))
    if submission.gradient:
        program, workload = _gradient(program, workload)
    sized = sized_for(program, workload)
    _check_bytes(sized)
    if submission.mode == "tune":
        _check_work(sized_for(program, largest_call(program, workload)))
    space = Space(sized, device)
    weights = checked_weights(program, workload, [(each.sizes, each.weight) for each in submission.weights])
    samples_of(workload, weights, program)
    pin = checked_pin(space, submission.pin)
    report = advice(program, workload, device, pin, submission.hard_check)
    variant = options = source = None
    if submission.mode != "tune":
        variant = _variant(program, sized, device, "given" if pin else "default", pin)
    if submission.mode == "compile_only":
        options = {**space.resolve(pin), **pin}
        source = generate(sized, device, options).source
        _build(source, device)
    outputs = [sized.tensors[name] for name in sized.outputs]
    return Inspected(
        name=program.name,
        text=program.source,
        workload=workload,
        pin=pin,
        weights=weights,
        outputs=[Output(name=tensor.name, dtype=tensor.dtype.value, shape=list(tensor.shape)) for tensor in outputs],
        warnings=list(sized.warnings),
        report=report,
        variant=variant,
        options=options,
        source=source,
    )


def _gradient(forward: Program, workload: Workload) -> tuple[Program, Workload]:
    """The gradients of the outputs are row-major."""
    derivation = derive(forward)
    program = derivation.backward
    sizes = {derivation.size_names[name]: size for name, size in sizes_of(forward, workload).items()}
    seeds = [tuple(range(each.rank)) for each in program.parameters[len(forward.parameters) :] if each.rank]
    backward = workload_of(program, sizes, layouts=(*workload.layouts, *seeds) if workload.layouts else ())
    if not backward.ranges:  # each call checks its own sizes
        derivation.check(backward.shapes, backward.constants)
    return program, backward


def _running_variant(subject: AboutVariant, device: Device) -> VariantDocument:
    (program,) = load_programs(subject.source).values()
    best, asked = subject.best, subject.workload
    # A call within a tuned range runs that range's own binary.
    workload = best.tuned_range.workload if best and best.tuned_range else asked
    sized = sized_for(program, workload_of(program, sizes_of(program, workload), layouts=workload.layouts))
    _check_bytes(sized)
    if best is None:
        return _variant(program, sized, device, "default", {})
    origin, values, _ = fit(Space(sized, device), best.origin, best.options.values, best.origin == "nearest")
    return _variant(program, sized, device, origin, values)


def _variant(program: Program, sized: SizedProgram, device: Device, origin: str, values: Genes) -> VariantDocument:
    shown = shown_variant(program.source, sized, device, values)
    return VariantDocument.model_validate(vars(shown) | {"origin": origin})


def _entry(submission: Submission) -> Program | GenericDef:
    if "\0" in submission.source:  # even in a comment, since the text could not be stored as it is
        lines = (submission.source.partition("\0")[0] + "\0").splitlines()
        raise ProgramError("the source holds a NUL character", Position(len(lines), len(lines[-1])), "Remove it.")
    programs = load_definitions(submission.source)
    names = ", ".join(programs) or "none"
    if submission.entry is None:
        if len(programs) != 1:
            raise ArgumentError(f"entry must name one of the source's defs, which are: {names}")
        return next(iter(programs.values()))
    if submission.entry not in programs:
        raise ArgumentError(f"entry is {submission.entry!r}, but the source's defs are: {names}")
    return programs[submission.entry]


def _layouts(program: Program, submission: Submission) -> tuple[tuple[int, ...], ...]:
    given = submission.layouts
    if isinstance(given, list):
        return tuple(map(tuple, given))
    ranks = {parameter.name: parameter.rank for parameter in program.parameters if parameter.rank}
    if unknown := sorted(given.keys() - ranks.keys()):
        names = ", ".join(ranks) or "none"
        raise ArgumentError(f"layouts names {unknown[0]!r}, but the inputs of rank 1 and more are: {names}")
    return tuple(tuple(given.get(name, range(rank))) for name, rank in ranks.items())


def _check_bytes(sized: SizedProgram) -> None:
    sizes = {name: math.prod(tensor.shape) * tensor.dtype.itemsize for name, tensor in sized.tensors.items()}
    if sum(sizes.values()) > MAX_TENSOR_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise ArgumentError(
            f"the tensors are too large: this server takes {MAX_TENSOR_BYTES:,} bytes in all, "
            f"and the largest, {largest}, has the shape {sized.tensors[largest].shape}"
        )


def _check_work(sized: SizedProgram) -> None:
    if (work := sum(count_of(each, sized).iterations for each in sized.statements)) > MAX_WORK:
        raise ArgumentError(
            f"one call is too much work to tune: it has {work:,} iterations, and this server takes {MAX_WORK:,}"
        )


def _build(source: str, device: Device) -> None:
    if device.kind == "cuda":
        compile_cubin(source, device.isa)
        return
    # The toolchain takes over the time that is left, since the alarm would leave the compiler running.
    seconds_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    with scratch_folder() as folder:
        find_toolchain().compile(source, folder / "kernel.so", timeout=math.ceil(seconds_left))
