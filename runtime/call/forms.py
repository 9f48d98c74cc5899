"""The first call at a new shape.

If its arguments are like a checked call's in all but their sizes, then only the sizes need a check.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from polyevo._core.records import Workload
from polyevo.dsl.program import Program
from polyevo.runtime.arrays.families import STRIDES_IN_BYTES
from polyevo.runtime.arrays.strides import Layout, row_major
from polyevo.runtime.call.launcher import LauncherPlan
from polyevo.runtime.executable import Executable


class _DenseArray(NamedTuple):
    position: int
    description: Any  # of the example
    inner_first: Layout
    unit: int  # the innermost stride
    # Unless array and binary are both row-major, the dimensions of one element decide whether their layouts agree.
    ones: list[bool] | None

    def shape_of(self, description: Any) -> tuple[int, ...] | None:
        """If it is like the example, dense and not empty."""
        example = self.description
        if type(description) is not tuple or description[3:] != example[3:] or description[0] != example[0]:
            return None
        shape, strides, expected = tuple(description[1]), description[2], self.unit
        if len(shape) != len(self.inner_first):
            return None
        for axis in self.inner_first:
            extent = shape[axis]
            if type(extent) is not int or not extent or (extent != 1 and strides[axis] != expected):
                return None
            expected *= extent
        return shape if self.ones is None or self.ones == [extent == 1 for extent in shape] else None


@dataclass(frozen=True)
class CallForm:
    plan: LauncherPlan
    example: Workload
    arrays: Sequence[_DenseArray]
    scalars: Sequence[tuple[int, Any]]  # each one's position and description
    constants: Sequence[tuple[int, int, int]]  # each one's position and limits
    layouts: list[Layout]  # in which the example's executable read the arrays, uncopied

    @classmethod
    def of(
        cls,
        program: Program,
        arguments: Sequence[Any],
        descriptions: Any,
        workload: Workload,
        executable: Executable,
        plan: LauncherPlan,
    ) -> Self | None:
        """From a call that passed every check uncopied, where its arrays' descriptions can be read."""
        arrays: list[_DenseArray] = []
        scalars, constants, layouts = [], [], _layouts(executable)
        for position, (parameter, argument) in enumerate(zip(program.parameters, arguments, strict=True)):
            if not parameter.rank:
                scalars.append((position, descriptions[position]))
                constants += [(position, *parameter.dtype.limits)] if parameter.is_constant else []
                continue
            if (in_bytes := STRIDES_IN_BYTES.get(type(argument))) is None:
                return None
            shape, plain = workload.shapes[len(arrays)], row_major(parameter.rank)
            layout = workload.layouts[len(arrays)] if workload.layouts else plain
            ones = None if layout == layouts[len(arrays)] == plain else [extent == 1 for extent in shape]
            unit = parameter.dtype.itemsize if in_bytes else 1
            arrays.append(_DenseArray(position, descriptions[position], layout[::-1], unit, ones))
        return cls(plan, workload, arrays, scalars, constants, layouts)

    def workload_of(self, descriptions: Any, addresses: Sequence[Any]) -> Workload | None:
        """None unless the call has this form. A number's address is the number itself."""
        shapes = []
        for array in self.arrays:
            if (shape := array.shape_of(descriptions[array.position])) is None:
                return None
            shapes.append(shape)
        for position, description in self.scalars:
            if descriptions[position] != description:
                return None
        if not all(least <= addresses[position] <= greatest for position, least, greatest in self.constants):
            return None
        constants = tuple([addresses[position] for position, _, _ in self.constants])
        return Workload(self.example.program, tuple(shapes), constants, self.example.layouts)

    def suits(self, executable: Executable) -> bool:
        return _layouts(executable) == self.layouts


def _layouts(executable: Executable) -> list[Layout]:
    sized = executable.sized
    return [sized.tensors[name].layout for name in sized.inputs if sized.tensors[name].shape]
