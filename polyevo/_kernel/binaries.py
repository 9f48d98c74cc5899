"""From a choice of options to something that runs, by way of the disk cache. A hit needs no islpy and no compiler."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from polyevo import _core, dsl, polyhedral
from polyevo._core.forks import no_fork
from polyevo._core.locks import compiler_lock
from polyevo._core.records import GeneValue, Workload
from polyevo._lookup.choice import Choice, Origin
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.specialize import specialize_open
from polyevo.dsl.workloads import open_names, sized_for, sizes_of
from polyevo.polyhedral.generated import Generated
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.runtime.executable import Executable
from polyevo.runtime.loading import has_compiler, load_executable
from polyevo.runtime.targets import Target


@dataclass(frozen=True)
class BinarySpec:
    """All that one binary is made from."""

    workload: Workload
    target: Target
    choice: Choice
    typical: tuple[int, ...] = ()  # the values of the open sizes that it is planned at; () for the middle of each
    variant: int = 0  # which of a tuned range's configurations it is

    @property
    def is_borrowed(self) -> bool:
        """Whether the options were tuned at other sizes."""
        tuned = self.choice.tuned_range
        return self.choice.origin == "nearest" or (tuned is not None and tuned.workload != self.workload)

    def specialized(self, program: Program) -> SizedProgram:
        return specialized(program, self.workload, self.typical)

    def is_cached(self, disk: DiskCache) -> bool:
        return disk.get(_text_key(self)) is not None


@dataclass(frozen=True)
class Text:
    generated: Generated
    values: Mapping[str, GeneValue]  # one for each gene of this workload
    repairs: tuple[str, ...]  # what had to change in the chosen options


@dataclass(frozen=True)
class Binary:
    executable: Executable
    origin: Origin
    text: Text


def specialized(program: Program, workload: Workload, typical: tuple[int, ...] = ()) -> SizedProgram:
    if not typical:
        return sized_for(program, workload)
    planned = dict(zip(open_names(program, workload), typical, strict=True))
    return specialize_open(program, sizes_of(program, workload), layouts=workload.layouts, typical=planned)


def load(spec: BinarySpec, sized: SizedProgram, disk: DiskCache) -> Binary:
    """A host with no compiler takes the workload's latest binary, if other options or threads have none cached."""
    key, origin = _text_key(spec), spec.choice.origin
    spare_key = cache_key("spare", *_identity(spec), spec.variant, spec.target.device.isa)
    with compiler_lock():
        with no_fork():
            text, spare = _cached_text(key, disk), None if origin == "given" else disk.get(spare_key)
            if not text and spare and not has_compiler(spec.target):
                spare_text_key, spare_origin = json.loads(spare)
                if text := _cached_text(spare_text_key, disk):
                    origin = spare_origin
            if is_new := text is None:
                text = _generate(spec, sized)
        assert text is not None
        executable = load_executable(sized, text.generated, spec.target, disk)
        if is_new:
            stored = {"generated": text.generated.to_json(), "values": text.values, "repairs": text.repairs}
            disk.put(key, json.dumps(stored).encode())
        if origin != "given" and (is_new or not spare):
            disk.put(spare_key, json.dumps([key, origin]).encode())
    return Binary(executable, origin, text)


def _identity(spec: BinarySpec) -> tuple[object, ...]:
    return spec.workload.key, spec.typical, _generator_fingerprint()


def _text_key(spec: BinarySpec) -> str:
    device = spec.target.device.to_json()
    return cache_key("text", *_identity(spec), device, spec.is_borrowed, dict(spec.choice.values))


def _cached_text(key: str, disk: DiskCache) -> Text | None:
    if not (entry := disk.get(key)):
        return None
    stored = json.loads(entry)
    return Text(Generated.from_json(stored["generated"]), stored["values"], tuple(stored["repairs"]))


def _generate(spec: BinarySpec, sized: SizedProgram) -> Text:
    from polyevo.polyhedral.pipeline import generate
    from polyevo.polyhedral.space import Space

    device, choice = spec.target.device, spec.choice
    space = Space(sized, device)
    repairs: list[str] = []
    if spec.is_borrowed:
        values = space.borrow(choice.values)
    else:
        adapted, repairs = space.adapt(choice.values)
        # As with pins, a value that was chosen is reported as it was chosen, even where it has no effect.
        values = {**space.resolve(adapted), **{gene: adapted[gene] for gene in adapted if gene in choice.values}}
    return Text(generate(sized, device, values), values, tuple(repairs) if choice.values else ())


@cache
def _generator_fingerprint() -> str:
    """Covers every file that has a say in the text, so that no upgrade or local edit is served an outdated one."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for package in (_core, dsl, polyhedral):
        folder = Path(package.__path__[0])
        for path in sorted(folder.rglob("*.*")):
            if "__pycache__" not in path.parts and path.is_file():
                digest.update(f"\0{path.relative_to(folder)}\0".encode() + path.read_bytes())
    return digest.hexdigest()
