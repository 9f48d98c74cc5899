"""`polyevo verify`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from polyevo._cli import flags, output
from polyevo._core.errors import ArgumentError, Error, InternalError, ProgramError
from polyevo._core.records import Device
from polyevo._core.settings import settings
from polyevo._kernel.compiled import describe
from polyevo._lookup.shipped import read_export
from polyevo.dsl.calls.graph import uses_of
from polyevo.dsl.load import GenericDef
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.syntax.parser import parse
from polyevo.dsl.syntax.source import decode
from polyevo.dsl.workloads import sized_for
from polyevo.runtime.building.binaries import load_binary
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.building.toolchain import CompileTimeout, find_toolchain
from polyevo.runtime.device import host_device
from polyevo.runtime.loading import has_compiler, load_executable
from polyevo.runtime.targets import Target, ordinal_of
from polyevo.service.presence import served_devices
from polyevo.tuner.trials import Values

if TYPE_CHECKING:
    from polyevo.service.store.lookup import StoredResult

Outcome = tuple[Literal["verified", "compiled", "generated", "failed"], str]


@dataclass(frozen=True)
class _Verification:
    file: str
    name: str  # of the def
    workload: str | None  # these two are None where the def has no result
    device: str | None
    status: str
    detail: str


def verify(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files of defs.", show_default=False)],
    results: Annotated[Path, typer.Option(metavar="FILE", help="What `polyevo db export` wrote.", show_default=False)],
    as_json: flags.AsJson = False,
) -> None:
    """Fail if a def has no result in a file, or if a result does not build or disagrees with the reference.

    Results of devices that are not at hand are only compiled. Nothing is timed, so the machine may be busy.

    For example: polyevo verify ops.tc --results tuned.json
    """
    found = []
    for each in _verifications(files, results):
        found.append(each)
        if not as_json:
            subject = f"{each.workload} on {each.device}" if each.workload else each.name
            print(f"{each.file}: {subject}: {each.status}: {each.detail}", flush=True)
    failed = list(dict.fromkeys(each.name for each in found if each.status == "failed"))
    if as_json:
        output.print_json({"ok": not failed, "results": list(map(asdict, found))})
    if failed:
        output.note(f"error: {results} does not hold for {', '.join(failed)}")
        raise typer.Exit(1)


def _verifications(files: list[Path], results: Path) -> Iterator[_Verification]:
    from polyevo.service.store.transfer.selection import programs_from, stored_programs

    defs = [(str(file), *each) for file in files for each in _defs_in(file)]
    export, shipped = read_export(results)
    stored = stored_programs(export.kernels)
    for file, definition, is_called in defs:
        own = [
            (program, is_gradient, result)
            for program, is_gradient in programs_from(definition, stored)
            for result in shipped.stored(program.kernel_id, program.canonical)
        ]
        is_untuned = all(is_gradient for _, is_gradient, _ in own)
        if is_untuned and is_called:
            yield _Verification(file, definition.name, None, None, "called", "it has no result, but others use it")
        elif is_untuned:
            detail = "it has no result, so it is new or has been edited. Tune it, and export again"
            yield _Verification(file, definition.name, None, None, "failed", detail)
        for program, _, result in own:
            try:
                workload, outcome = describe(program, result.workload), _outcome(program, result)
            except (ArgumentError, ProgramError, InternalError, CompileTimeout) as error:
                workload, outcome = program.name, ("failed", str(error))
            yield _Verification(file, definition.name, workload, result.device.id, *outcome)


def _defs_in(file: Path) -> list[tuple[Program | GenericDef, bool]]:
    """Each, and whether another calls it."""
    definitions = flags.definitions_in(file)
    uses = uses_of(parse(decode(file.read_bytes(), str(file)), str(file)))
    called = {name for each in uses.values() for name in each.callees}
    return [(each, each.name in called) for each in definitions]


def _outcome(program: Program, result: "StoredResult") -> Outcome:
    from polyevo.polyhedral.fitting import fit
    from polyevo.polyhedral.space import Space
    from polyevo.tuner.measure.local import LocalMeasurer

    sized, device = sized_for(program, result.workload), result.device
    space = Space(sized, device)
    fitted = [fit(space, "tuned", each.values, is_borrowed=False) for each in result.configurations or [result]]
    for each in fitted:
        if each.origin != "tuned":
            return "failed", "calls do not use it, since this release has a far faster variant. Tune it again"
        if each.repairs:
            return "failed", f"its options do not fit: {each.repairs[0]}. Tune it again"
    candidates = [each.values for each in fitted]
    if not _is_at_hand(device):
        return _compiled(sized, device, candidates)
    with LocalMeasurer(result.workload, device) as measurer:
        for outcome in measurer.check(candidates):
            if outcome.status != "ok":
                return "failed", f"{outcome.status}: {outcome.message}"
    return "verified", "it agrees with the reference"


def _is_at_hand(device: Device) -> bool:
    if device.kind == "cpu":
        return device in served_devices(host_device())
    try:
        ordinal_of(device)
    except Error:
        return False
    return True


def _compiled(sized: SizedProgram, device: Device, candidates: list[Values]) -> Outcome:
    from polyevo.polyhedral.pipeline import generate

    texts, disk = [generate(sized, device, values) for values in candidates], DiskCache(settings().cache_dir)
    gpu = Target(f"cuda:{device.isa}", device)
    if device.kind == "cuda" and not has_compiler(gpu):
        return "generated", "not compiled and not run, since neither its device nor NVRTC is at hand"
    for text in texts:
        if device.kind == "cuda":
            load_executable(sized, text, gpu, disk)
        else:  # for this processor, since the text has a portable form of each instruction
            load_binary(text.source, find_toolchain(), host_device(), disk)
    return "compiled", "it was compiled only, since its device is not at hand"
