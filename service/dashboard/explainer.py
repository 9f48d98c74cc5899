"""A child of the server's that reads programs for the page. Neither isl nor a lexer has a bound on its time."""

import itertools
import re
from contextlib import suppress
from typing import Literal

from polyevo._core.errors import ProgramError
from polyevo.dsl.load import GenericDef, bind_definition, load_definitions, load_programs
from polyevo.dsl.program import Program
from polyevo.dsl.workloads import open_names, sized_for, sizes_of, specialize_workload, workload_at
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.facts import facts_of
from polyevo.polyhedral.fitting import shown_variant
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.polyhedral.variants.variant import AS_WRITTEN
from polyevo.service.dashboard import snippets
from polyevo.service.dashboard.highlighting import highlight
from polyevo.service.dashboard.questions import (
    AboutAlgorithm,
    AboutRange,
    AboutText,
    AboutTrial,
    AboutWorkload,
    Algorithm,
    Analysis,
    Code,
    Outline,
    RangeWork,
    Signature,
    StatementNames,
    Subject,
    WorkAt,
)
from polyevo.service.documents import Problem
from polyevo.tuner.advisor.subject import Subject as Advised
from polyevo.tuner.advisor.work import totals_of
from polyevo.tuner.measure.builder import digest_of
from polyevo.tuner.requests import advice
from polyevo.tuner.samples import largest_call

_KERNEL_START = re.compile(r"^.*(?:void group0\(|__global__)", re.MULTILINE)


def explain(subject: Subject) -> Outline | Analysis | RangeWork | Algorithm | Code:
    match subject:
        case AboutText(source=source):
            return _outline(source)
        case AboutWorkload():
            return _analysis(subject)
        case AboutRange():
            return _range_work(subject)
        case AboutAlgorithm():
            return _algorithm(subject)
        case AboutTrial():
            return _code(subject)


def _outline(source: str) -> Outline:
    lines = highlight(source, "polyevo")
    try:
        return Outline(lines=lines, defs=list(map(_signature, load_definitions(source).values())), fault=None)
    except ProgramError as error:
        fault = Problem.of_fault(error)
        return Outline(lines=lines, defs=[], fault=fault)


def _signature(program: Program | GenericDef) -> Signature:
    if isinstance(program, GenericDef):
        return _generic_signature(program)
    constants = [parameter.name for parameter in program.parameters if parameter.is_constant]
    return Signature(name=program.name, sizes=list(program.size_names), constants=constants)


def _generic_signature(definition: GenericDef) -> Signature:
    """Its sizes are those of any binding that it accepts."""
    signature = Signature(name=definition.name, sizes=[], constants=[])
    for dtype, count in itertools.product(("float32", "int32"), range(1, 4) if definition.has_leading else [0]):
        with suppress(ProgramError):
            bound, leading = bind_definition(definition, dict.fromkeys(definition.type_parameters, dtype), [1] * count)
            signature = _signature(bound)
            signature.sizes = [name for name in signature.sizes if name not in leading]
            break
    signature.types, signature.has_leading = list(definition.type_parameters), definition.has_leading
    return signature


def _analysis(subject: AboutWorkload) -> Analysis:
    (program,) = load_programs(subject.source).values()
    workload, signature = subject.workload, _signature(program)
    sized, values, call = sized_for(program, workload), sizes_of(program, workload), largest_call(program, workload)
    sizes, constants = ({name: values[name] for name in names} for names in (signature.sizes, signature.constants))
    genes = Space(sized, subject.device).genes
    pin = {name: value for name, value in subject.pin.items() if name in genes}  # the job may be an older release's
    return Analysis(
        sizes=sizes,
        constants=constants,
        statements=[
            StatementNames(line=each.position.line, target=each.target, indices=[loop.index for loop in each.ranges])
            for each in sized.statements
        ],
        report=advice(program, workload, subject.device, pin),
        python=highlight(snippets.python(subject, program, call), "python"),
        lookup=highlight(snippets.lookup(subject), "bash"),
        retune=highlight(snippets.retune(subject, sizes, constants), "bash"),
    )


def _range_work(subject: AboutRange) -> RangeWork:
    (program,) = load_programs(subject.source).values()

    def work_at(point: tuple[int, ...]) -> WorkAt:
        sized = sized_for(program, workload_at(program, subject.workload, point))
        with sets.compiling():
            totals = totals_of(Advised(program, sized, subject.device, {}, facts_of(sized, subject.device)))
        return WorkAt(sizes=point, operations=totals.operations, bytes=totals.bytes)

    return RangeWork(names=open_names(program, subject.workload), points=list(map(work_at, subject.points)))


def _algorithm(subject: AboutAlgorithm) -> Algorithm:
    (program,) = load_programs(subject.source).values()
    variant = shown_variant(program.source, sized_for(program, subject.workload), subject.device, subject.options)
    written, rewritten = (highlight(text.rstrip(), "polyevo") for text in (subject.source, variant.text))
    return Algorithm(name=variant.name, written=written, rewritten=None if variant.name == AS_WRITTEN else rewritten)


def _code(subject: AboutTrial) -> Code:
    sized = specialize_workload(subject.workload)
    options, _ = Space(sized, subject.device).adapt(subject.options)
    stages: dict[str, str] = {}
    generated = generate(sized, subject.device, options, stages.__setitem__)
    source = generated.source
    language: Literal["c", "cuda"] = "cuda" if subject.device.kind == "cuda" else "c"
    # The tree stops at whole tiles, whose shapes the plan gives. A pass's first line is its time.
    schedule = "\n\n".join(stages[name].partition("\n")[2] for name in ("schedule", "plan"))
    start = _KERNEL_START.search(source)
    return Code(
        schedule=highlight(schedule, "schedule"),
        source=highlight(source.rstrip(), language),
        language=language,
        support_lines=source.count("\n", 0, start.start()) if start else 0,
        is_as_measured=subject.digest in ("", digest_of(generated)),
    )
