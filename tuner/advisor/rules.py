"""The advisor, as the list of its rules. docs/advisor.md describes their codes."""

from collections.abc import Iterable, Mapping
from itertools import islice

from polyevo._core.records import Device, GeneValue
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.facts import facts_of
from polyevo.tuner.advisor import costs, detours, exponentials, layouts, products, ranges, slips, tensor_cores, work
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.report import Report
from polyevo.tuner.advisor.subject import Rule, Subject

MOST_FINDINGS = 20  # of each rule

_RULES_FOR_ANY_SIZES = (slips.missing_resets, slips.unused_inputs, slips.unused_temporaries)
_RULES: tuple[Rule, ...] = (
    slips.overwritten_values,
    ranges.narrowed_ranges,
    exponentials.unshifted_exponentials,
    products.cheaper_orders,
    detours.growing_ranges,
    detours.guarded_ranges,
    detours.places_by_comparison,
    layouts.strided_accesses,
    tensor_cores.missed_tensor_cores,
    costs.scarce_parallelism,
    costs.unfused_temporaries,
    costs.checked_subscripts,
    costs.pinned_genes,
)


def report_on(program: Program, sized: SizedProgram, device: Device, pin: Mapping[str, GeneValue]) -> Report:
    with sets.compiling():  # for its deep stack too
        subject = Subject(program, sized, device, pin, facts_of(sized, device))
        findings = list(findings_at_any_sizes(program))
        findings += [each for rule in _RULES for each in islice(rule(subject), MOST_FINDINGS)]
        totals = work.totals_of(subject)
        findings.append(work.limit_on_speed(subject, totals))
    return Report(program.name, _in_order(findings), totals.operations, totals.bytes, program.position.filename)


def findings_at_any_sizes(program: Program) -> tuple[Finding, ...]:
    return _in_order(each for rule in _RULES_FOR_ANY_SIZES for each in islice(rule(program), MOST_FINDINGS))


def _in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda each: (each.severity != "warning", each.line, each.column)))
