"""From a choice of options to something that runs, by way of the disk cache. A hit needs no islpy and no compiler."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from polyevo.polyhedral.fitting import Fitted


@dataclass(frozen=True)
class BinarySpec:
    """All that one binary is made from."""

    workload: Workload
    target: Target
    choice: Choice
    typical: tuple[int, ...] = ()  # the values of the open sizes that it is planned at; () for the middle of each
    configuration: int = 0  # its number among those of a tuned range

    @property
    def is_borrowed(self) -> bool:
        """Whether the options were tuned at other sizes."""
        tuned = self.choice.tuned_range
        return self.choice.origin == "nearest" or (tuned is not None and tuned.workload != self.workload)

    def specialized(self, program: Program) -> SizedProgram:
        return specialized(program, self.workload, self.typical)

    def fitted(self, sized: SizedProgram) -> "Fitted":
        """The options that take effect."""
        from polyevo.polyhedral.fitting import fit
        from polyevo.polyhedral.space import Space

        return fit(Space(sized, self.target.device), self.choice.origin, self.choice.values, self.is_borrowed)

    def is_cached(self, disk: DiskCache) -> bool:
        return disk.get(_text_key(self)) is not None


@dataclass(frozen=True)
class Text:
    generated: Generated
    is_default: bool  # though other options may have been chosen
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
    spare_key = cache_key("spare", *_identity(spec), spec.configuration, spec.target.device.isa)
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
            stored = vars(text) | {"generated": text.generated.to_json()}
            disk.put(key, json.dumps(stored).encode())
        if origin != "given" and (is_new or not spare):
            disk.put(spare_key, json.dumps([key, origin]).encode())
    return Binary(executable, "default" if text.is_default else origin, text)


def _identity(spec: BinarySpec) -> tuple[object, ...]:
    return spec.workload.key, spec.typical, _generator_fingerprint()


def _text_key(spec: BinarySpec) -> str:
    device, choice = spec.target.device.to_json(), spec.choice
    return cache_key("text", *_identity(spec), device, choice.origin, spec.is_borrowed, dict(choice.values))


def _cached_text(key: str, disk: DiskCache) -> Text | None:
    if not (entry := disk.get(key)):
        return None
    stored = json.loads(entry)
    generated = Generated.from_json(stored["generated"])
    return Text(generated, stored["is_default"], stored["values"], tuple(stored["repairs"]))


def _generate(spec: BinarySpec, sized: SizedProgram) -> Text:
    from polyevo.polyhedral.pipeline import generate

    origin, values, repairs = spec.fitted(sized)
    return Text(generate(sized, spec.target.device, values), origin == "default", values, repairs)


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
