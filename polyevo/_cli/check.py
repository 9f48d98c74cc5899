"""`polyevo check`."""

import sys
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import typer

from polyevo._cli import flags, output, planning
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Box
from polyevo._kernel import Kernel
from polyevo._kernel.binding.generic import GenericKernel
from polyevo._kernel.definitions import load
from polyevo.dsl.load import GenericDef
from polyevo.dsl.program import Program
from polyevo.dsl.sized import Tensor
from polyevo.dsl.sizes.extents import greatest, least
from polyevo.dsl.workloads import sized_for
from polyevo.runtime.targets import find_target
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.report import Report
from polyevo.tuner.phrases import format_ends

if TYPE_CHECKING:
    from polyevo.polyhedral.fitting import ShownVariant


@dataclass(frozen=True)
class _Checked:
    definition: Program | GenericDef
    findings: tuple[Finding, ...]
    report: Report | None = None  # from here on, where the sizes are known
    outputs: tuple[Tensor, ...] = ()
    variant: "ShownVariant | None" = None
    origin: str = ""  # of the options that pick it

    @property
    def warnings(self) -> int:
        return sum(finding.severity == "warning" for finding in self.findings)


def check(
    file: flags.File,
    entry: flags.Entry = None,
    size: flags.Sizes = None,
    constant: flags.Constants = None,
    types: flags.Types = None,
    leading: flags.Leading = None,
    gradient: flags.OfGradient = False,
    target: flags.Target = "cpu",
    pin: flags.Pins = None,
    hard_check: flags.HardCheck = False,
    as_json: flags.AsJson = False,
) -> None:
    """Check a program, and say what will cost speed or correctness. Needs no compiler.

    Without sizes it checks every def's syntax, names and types. With them, also one def's ranges, bounds and costs.
    It then prints the algorithm that a call would run, if the def has several.

    For example: polyevo check ops.tc --entry matmul --size M=128 --size K=64 --size N=256
    """
    request, pins = flags.request(size, constant, target), flags.pins(pin)
    if size or constant or pins or types or gradient or leading is not None:
        kernel, request = flags.kernel_in(file, entry, request, types, leading, gradient)
        is_sized = request["sizes"] or constant or pins
        checked = [_at_sizes(kernel, request, pins) if is_sized else _without_sizes(kernel, request)]
    else:
        find_target(target)
        if not (kernels := load(file)):
            raise ArgumentError(flags.no_defs(file))
        checked = [_without_sizes(kernels[name], request) for name in (kernels if entry is None else [entry])]
    if as_json:
        findings = [asdict(finding) for each in checked for finding in each.findings]
        output.print_json({"defs": list(map(_document, checked)), "findings": findings})
    else:
        for each in checked:
            _show(each)
    if (hard_check or sys.stderr.isatty()) and not all(each.report for each in checked):
        output.note("Ranges, bounds and costs were not checked: they need --size.")
    if hard_check and any(each.warnings for each in checked):
        output.note(f"error: {output.REFUSAL}")
        raise typer.Exit(1)


def _at_sizes(kernel: Kernel, request: flags.Request, pins: dict[str, Any]) -> _Checked:
    from polyevo.polyhedral.fitting import shown_variant

    report = kernel.analyze(pin=pins or None, **request)
    workload, _ = kernel._request((), **request)
    sized = sized_for(kernel._program, workload)
    outputs, planned = tuple(sized.tensors[name] for name in sized.outputs), planning.planned(kernel, request, pins)
    variant = shown_variant(kernel.source, planned.sized, planned.device, planned.values)
    return _Checked(kernel._program, report.findings, report, outputs, variant, planned.origin)


def _without_sizes(kernel: Kernel | GenericKernel, request: flags.Request) -> _Checked:
    from polyevo.tuner.advisor.rules import findings_at_any_sizes

    if isinstance(kernel, GenericKernel):
        return _Checked(kernel._definition, ())  # it has been checked at one binding, as it was loaded
    program = kernel._program
    if program.size_names or any(parameter.is_constant for parameter in program.parameters):
        return _Checked(program, findings_at_any_sizes(program))
    return _at_sizes(kernel, request, {})


def _show(checked: _Checked) -> None:
    from polyevo._kernel.display import kernel_text
    from polyevo.tuner.advisor.display import finding_text

    program, count = checked.definition, checked.warnings
    for finding in checked.findings:
        output.show(finding_text(finding, program.position.filename if isinstance(program, Program) else None))
    if (variant := checked.variant) and len(variant.choices) > 1:
        others = ", ".join(name for name in variant.choices if name != variant.name)
        print(
            f"With {planning.ORIGINS[checked.origin]}, {program.name} runs the variant {variant.name} (not {others}):"
        )
        output.show(kernel_text(variant.text.rstrip(), ()))
    verdict = f"{count} warning{'s' * (count > 1)}" if count else "ok"
    outputs = ", ".join(map(_declaration, checked.outputs))
    print(f"{program.name}: {verdict}{f' -> {outputs}' if outputs else ''}")


def _declaration(tensor: Tensor) -> str:
    extents = f"({', '.join(map(format_ends, _ends(tensor)))})" if tensor.shape else ""
    return f"{tensor.dtype}{extents} {tensor.name}"


def _ends(tensor: Tensor) -> Box:
    return tuple((max(least(size), 0), greatest(size)) for size in tensor.formulas or tensor.shape)


def _document(checked: _Checked) -> dict[str, Any]:
    program, report = checked.definition, checked.report
    outputs = [
        {
            "name": each.name,
            "dtype": each.dtype,
            "shape": [low if low == high else [low, high] for low, high in _ends(each)],
        }
        for each in checked.outputs
    ]
    return {
        "name": program.name,
        "kernel_id": program.kernel_id if isinstance(program, Program) else None,
        "warnings": checked.warnings,
        "outputs": report and outputs,
        "operations": report and report.operations,
        "bytes": report and report.bytes,
        "variant": checked.variant and asdict(checked.variant) | {"origin": checked.origin},
    }
