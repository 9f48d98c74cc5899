"""From generated text to an executable, for any target."""

from collections.abc import Sequence
from dataclasses import dataclass

from polyevo._core.errors import ArgumentError, InternalError, ToolchainError
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.generated import Generated
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.building.binaries import load_anywhere
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.building.library import Fault
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.executable import CpuExecutable, Executable
from polyevo.runtime.targets import Target, toolchain_version


@dataclass(frozen=True)
class _CompiledOnly(Executable):
    target: str

    def _compute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Fault | None:
        raise ArgumentError(
            f"{self.sized.name} was built for the target '{self.target}', which only compiles. Use 'cuda' to run it "
            "on a GPU, or 'cuda-sim' to check it on the CPU."
        )


def has_compiler(target: Target) -> bool:
    """Whether one is installed. It is not run."""
    try:
        if target.mode in ("cpu", "simulate"):
            find_toolchain()
        else:
            toolchain_version(target.device)
    except ToolchainError:
        return False
    return True


def load_executable(sized: SizedProgram, generated: Generated, target: Target, disk: DiskCache) -> Executable:
    device = target.device
    if target.mode == "cpu":
        library = load_anywhere(generated.source, device, disk)
        return CpuExecutable(sized, generated, library, device.threads)
    if target.mode == "simulate":
        from polyevo.runtime.cuda.simulator.simulation import simulate

        return simulate(sized, generated, device, disk)

    from polyevo.runtime.cuda.limits import launch_objection
    from polyevo.runtime.cuda.nvrtc import load_cubin

    cubin = load_cubin(generated.source, device.isa, disk)
    if objection := launch_objection(generated, device, cubin.resources):
        raise InternalError(f"With these options, {sized.name} cannot run on {device.isa}: {objection}")
    if target.gpu is None:
        return _CompiledOnly(sized, generated, target.name)

    from polyevo.runtime.cuda.executable import load_on_gpu

    return load_on_gpu(sized, generated, cubin, target.gpu)
