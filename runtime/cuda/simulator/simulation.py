"""All of a text's launches, on NumPy arrays, in both orders of threads and blocks."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polyevo._core.errors import SimulationError
from polyevo._core.records import Device
from polyevo.dsl.sized import SizedProgram, Tensor
from polyevo.polyhedral.generated import CUDA_ALIGNMENT, Generated
from polyevo.runtime.arrays.strides import Array, bytes_of
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.building.library import Fault
from polyevo.runtime.cuda.limits import launch_objection
from polyevo.runtime.cuda.parameters import Parameters, bits_of, fault_in
from polyevo.runtime.cuda.simulator.build import Twin, build_machine, build_twin
from polyevo.runtime.cuda.simulator.machine import Allocation, run_launch
from polyevo.runtime.executable import Executable

# What memory holds before it is written, in each order. The first makes a NaN of every float type, which `fmax` would
# swallow, and the second a huge number of most.
_POISONS = (0xFF, 0x7B)


@dataclass(frozen=True)
class _Pass:
    outputs: list[Array]  # their bits, flat
    fault: Fault | None
    has_atomics: bool


def simulate(sized: SizedProgram, generated: Generated, device: Device, disk: DiskCache) -> "Simulation":
    if objection := launch_objection(generated, device):
        raise SimulationError(f"A GPU would refuse this CUDA text: {objection}")
    return Simulation(sized, generated, build_machine(disk), build_twin(generated.source, disk))


@dataclass(frozen=True)
class Simulation(Executable):
    """Raises SimulationError wherever the text breaks a rule of CUDA's."""

    machine: ctypes.CDLL
    twin: Twin

    def _tensors(self, names: Sequence[str]) -> list[Tensor]:
        return [self.sized.tensors[name] for name in names]

    def _compute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Fault | None:
        forward, backward = (self._pass(inputs, outputs, is_reversed) for is_reversed in (False, True))
        if fault := forward.fault or backward.fault:
            return fault
        tensors = self._tensors(self.sized.outputs)
        for tensor, output, first, second in zip(tensors, outputs, forward.outputs, backward.outputs, strict=True):
            poisons = [int.from_bytes([poison] * first.itemsize) for poison in _POISONS]
            _refuse_any(tensor, (first == poisons[0]) & (second == poisons[1]), "are never written")
            if not forward.has_atomics:
                _refuse_any(
                    tensor, first != second, "depend on the order of threads, or on memory that was not written"
                )
            output[...] = first.view(output.dtype).reshape(output.shape)
        return None

    def _pass(self, inputs: Sequence[Array], outputs: Sequence[Array], is_reversed: bool) -> _Pass:
        poison = _POISONS[is_reversed]
        sources = [_filled(*pair, None, False) for pair in zip(self._tensors(self.sized.inputs), inputs, strict=True)]
        results = [
            _filled(tensor, array, None if tensor.carried else poison, True)
            for tensor, array in zip(self._tensors(self.sized.outputs), outputs, strict=True)
        ]
        size = self.generated.workspace_bytes
        workspace = Allocation("the workspace", size, CUDA_ALIGNMENT, is_writable=True, is_watched=True)
        workspace.bytes.fill(poison)
        record = Allocation("the fault record", 16, CUDA_ALIGNMENT, is_writable=True, is_watched=False)
        record.bytes.fill(0)

        addresses = [memory.address for memory in (*sources, *results)]
        values = [0] * len(addresses)
        for position, array in enumerate(inputs):
            if array.ndim == 0 and not is_reversed:  # scalars go by value one way, and by address the other
                addresses[position], values[position] = 0, bits_of(array)
        parameters = Parameters(self.generated, len(addresses))
        words = parameters.words(addresses, values, workspace.address, record.address)
        regions = [memory.region for memory in (*sources, *results, workspace, record)]
        has_atomics = False
        for number, grid in parameters.launches(words):
            launch = replace(self.generated.launches[number], grid=grid)
            packed = np.array([words[slot] for slot in parameters.slots[number]], np.uint64).tobytes()
            has_atomics |= run_launch(self.machine, self.twin, launch, packed, regions, is_reversed, poison)
        bits = [memory.bytes.view(f"u{array.itemsize}") for memory, array in zip(results, outputs, strict=True)]
        return _Pass(bits, fault_in(record.bytes.view(np.int64)), has_atomics)


def _filled(tensor: Tensor, array: Array, poison: int | None, is_output: bool) -> Allocation:
    alignment = CUDA_ALIGNMENT if array.ndim else array.itemsize
    memory = Allocation(f"`{tensor.name}`", array.nbytes, alignment, is_writable=is_output, is_watched=is_output)
    memory.bytes[:] = bytes_of(array, tensor.layout) if poison is None else poison
    return memory


def _refuse_any(tensor: Tensor, is_wrong: Array, what: str) -> None:
    if is_wrong.any():
        first = ", ".join(map(str, np.unravel_index(is_wrong.argmax(), tensor.shape)))
        raise SimulationError(
            f"{np.count_nonzero(is_wrong):,} of the elements of `{tensor.name}` {what}; the first is at ({first})"
        )
