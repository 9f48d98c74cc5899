"""The warm path: a call whose arguments are like those of an earlier one, which passed every check uncopied."""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram, Tensor
from polyevo.runtime.arrays.families import NUMPY, PROBES, Family
from polyevo.runtime.call.detection import family_of
from polyevo.runtime.executable import Caller, Executable

# Takes what the probes gave for the arguments and any `out=`, and the latter's arrays. Gives the call's result, or
# None, with nothing done, if these particular values need the full path after all.
Launcher = Callable[[list[Any], Sequence[Any]], Any]

_Number = tuple[int, Any, float, float]  # its position among the inputs, its C type, and its limits
_NUMBERS = (bool, int, float, np.float64)


def _probe_number(number: Any) -> tuple[Any, type]:
    return number, type(number)


PROBES.update(dict.fromkeys(_NUMBERS, _probe_number))


@dataclass(frozen=True)
class LauncherPlan:
    """What a launcher needs to know of a call's arguments, apart from their sizes."""

    family: Family
    constants: Sequence[int]  # positions among the arguments
    numbers: Sequence[_Number]
    on_host: Sequence[int]  # positions among the inputs

    @classmethod
    def of(cls, program: Program, arguments: Sequence[Any], family: Family) -> Self | None:
        """None where calls like this one can have no launcher."""
        constants, numbers, on_host = [], [], []
        for position, (parameter, argument) in enumerate(zip(program.parameters, arguments, strict=True)):
            is_number, dtype = type(argument) in _NUMBERS, parameter.dtype
            if parameter.is_constant:
                if not is_number:
                    return None  # an array's value can change under one description
                constants.append(position)
                continue
            if (family_of(argument) or NUMPY).gpu is None:
                on_host.append(position - len(constants))
            if is_number:
                if dtype.computed is not dtype:
                    return None  # ctypes has no 16-bit floats
                numbers.append((position - len(constants), np.ctypeslib.as_ctypes_type(dtype.numpy), *_limits(dtype)))
        return cls(family, constants, numbers, on_host)

    def launcher(self, executable: Executable, outs: Sequence[Any]) -> Launcher | None:
        """Where that is possible. `outs` has every output's array, or is empty."""
        if not (call := executable.caller(self.family, self.on_host)):
            return None
        outputs = [executable.sized.tensors[name] for name in executable.sized.outputs]
        if outs:
            launcher = _writing(call, executable.sized, outs)
        elif any(output.carried for output in outputs):
            return None
        else:
            launcher = _allocating(call, outputs, self.family)
        return _with_scalars(launcher, self.constants, self.numbers) if self.constants or self.numbers else launcher


def _allocating(call: Caller, outputs: Sequence[Tensor], family: Family) -> Launcher:
    address_of = family.address_of
    allocators = [family.allocator(output.shape, output.dtype) for output in outputs]
    allocate = allocators[0]

    def launch_one(addresses: list[Any], _: Sequence[Any]) -> Any:
        result = allocate()
        try:
            if not (address := address_of(result)):
                return None  # empty, or made under a PyTorch mode that only pretends to allocate
        except RuntimeError:
            return None  # made under a transform of torch.func, which wraps it
        addresses.append(address)
        call(addresses)
        return result

    def launch_several(addresses: list[Any], _: Sequence[Any]) -> Any:
        results = [allocate() for allocate in allocators]
        try:
            if not all(allocated := list(map(address_of, results))):
                return None
        except RuntimeError:
            return None
        call(addresses + allocated)
        return tuple(results)

    return launch_one if len(outputs) == 1 else launch_several


def _writing(call: Caller, sized: SizedProgram, examples: Sequence[Any]) -> Launcher:
    tensors = [sized.tensors[name] for name in (*sized.inputs, *sized.outputs)]
    sizes = [math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in tensors]
    pairs = [(i, j, sizes[i], sizes[j]) for i in range(len(sized.inputs), len(tensors)) for j in range(i)]
    notes = [(position, family.note_write) for position, family in enumerate(map(family_of, examples)) if family]

    def launch(addresses: list[Any], outs: Sequence[Any]) -> Any:
        for output, other, output_size, other_size in pairs:
            if -output_size < addresses[output] - addresses[other] < other_size:
                return None
        for position, note_write in notes:
            note_write(outs[position])
        call(addresses)
        return outs[0] if len(outs) == 1 else tuple(outs)

    return launch


def _with_scalars(launcher: Launcher, constants: Sequence[int], boxed: Sequence[_Number]) -> Launcher:
    """Drop the constants, which the executable has, and give the other numbers an address."""
    dropped = constants[::-1]

    def launch(addresses: list[Any], outs: Sequence[Any]) -> Any:
        for position in dropped:
            del addresses[position]
        cells = []  # keeps them alive
        for position, box, least, greatest in boxed:
            number = addresses[position]
            if not least <= number <= greatest:
                return None
            cells.append(cell := box(number))
            addresses[position] = ctypes.addressof(cell)
        return launcher(addresses, outs)

    return launch


def _limits(dtype: DType) -> tuple[float, float]:
    if not dtype.is_float:
        return dtype.limits
    greatest = float(np.finfo(dtype.numpy).max)
    return -greatest, greatest
