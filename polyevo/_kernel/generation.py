"""From a choice of options to generated text, by way of the disk cache. A hit needs no islpy."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from polyevo import _core, dsl, polyhedral
from polyevo._core.records import Device, GeneValue
from polyevo._lookup.choice import Choice
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.generated import Generated
from polyevo.runtime.building.cache import DiskCache, cache_key


@dataclass(frozen=True)
class Text:
    generated: Generated
    values: Mapping[str, GeneValue]  # one for each gene of this workload
    repairs: tuple[str, ...]  # what had to change in the chosen options


def text_for(sized: SizedProgram, identity: str, device: Device, choice: Choice, disk: DiskCache) -> Text:
    """`identity` tells the sized program from all others."""
    is_borrowed = choice.origin == "nearest"
    key = cache_key("text", identity, device.to_json(), is_borrowed, dict(choice.values), _generator_fingerprint())
    if entry := disk.get(key):
        stored = json.loads(entry)
        return Text(Generated.from_json(stored["generated"]), stored["values"], tuple(stored["repairs"]))
    text = _generate(sized, device, choice)
    stored = {"generated": text.generated.to_json(), "values": text.values, "repairs": text.repairs}
    disk.put(key, json.dumps(stored).encode())
    return text


def _generate(sized: SizedProgram, device: Device, choice: Choice) -> Text:
    from polyevo.polyhedral.pipeline import generate
    from polyevo.polyhedral.space import Space

    space = Space(sized, device)
    repairs: list[str] = []
    if choice.origin == "nearest":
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
