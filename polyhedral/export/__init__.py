"""Generated text as files that build with no polyevo present: a header, and C or CUDA. Nothing here loads isl."""

from collections.abc import Sequence

from polyevo._core.records import Device
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.specialize import OpenProgram
from polyevo.polyhedral.export.agreement import require_agreement
from polyevo.polyhedral.export.c import c_files
from polyevo.polyhedral.export.cuda import cuda_files
from polyevo.polyhedral.export.interface import Exported, Implementation, interface_of

__all__ = ["Exported", "Implementation", "export"]


def export(
    program: SizedProgram,
    variants: Sequence[Implementation],
    device: Device,
    name: str | None,
    description: Sequence[str],
) -> Exported:
    """`name` is that of the function and the files; by default they follow the def. `description` heads the header."""
    interface = interface_of(program, variants, name, description)
    if isinstance(program, OpenProgram):
        require_agreement(program, interface.demands)
    return cuda_files(interface, device) if device.kind == "cuda" else c_files(interface, device)
