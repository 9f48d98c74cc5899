"""What a call must save first, so that a failed bounds check leaves the `out=` that a reduction starts from as it was.

To save a large table for a few updates would cost far more than the kernel. So where the checked subscripts are plain
elements of small inputs, those are looked at instead, and nothing is saved if all are in range.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Cast, Read, walk
from polyevo.dsl.sized import SizedProgram, Tensor
from polyevo.polyhedral.generated import Check
from polyevo.runtime.arrays.strides import Array


@dataclass(frozen=True)
class ArgumentMemory:
    """The memory of one of a call's arguments, which is dense."""

    position: int  # among the inputs and the outputs
    count: int
    dtype: DType

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize


@dataclass(frozen=True)
class Undo:
    carried: tuple[ArgumentMemory, ...]
    subscripts: (
        dict[ArgumentMemory, int] | None
    )  # with the extent that each must stay below; None where saving is the way

    def is_needed(self, read: Callable[[ArgumentMemory], Array]) -> bool:
        """Whether a check may fail. `read` gives an input's elements, on the host."""
        return self.subscripts is None or not all(
            _is_within(read(block), extent) for block, extent in self.subscripts.items() if block.count
        )


def undo_for(sized: SizedProgram, checks: Sequence[Check], look_bytes: int, look_factor: int) -> Undo | None:
    """None where no call needs any.

    A look at the subscripts takes as long as saving `look_bytes`, and `look_factor` for each of their own bytes.
    """
    if not checks:
        return None
    tensors = [sized.tensors[name] for name in (*sized.inputs, *sized.outputs)]
    blocks = {tensor.name: _block(position, tensor) for position, tensor in enumerate(tensors)}
    carried = tuple(blocks[tensor.name] for tensor in tensors if tensor.carried and 0 not in tensor.shape)
    if not carried:
        return None
    if (extents := _plain_subscripts(sized, checks)) is None:
        return Undo(carried, None)
    subscripts = {blocks[name]: extent for name, extent in extents.items()}
    is_cheaper = look_bytes + look_factor * sum(each.size for each in subscripts) < sum(each.size for each in carried)
    return Undo(carried, subscripts if is_cheaper else None)


def _block(position: int, tensor: Tensor) -> ArgumentMemory:
    return ArgumentMemory(position, math.prod(tensor.shape), tensor.dtype)


def _plain_subscripts(sized: SizedProgram, checks: Sequence[Check]) -> dict[str, int] | None:
    """The inputs whose elements are checked, each with its least extent. None if anything else is checked."""
    extents: dict[str, int] = {}
    names = list(sized.tensors)
    for check in checks:
        statement, name = sized.statements[check.statement], names[check.tensor]
        nodes = walk(*statement.subscripts, statement.value)
        accesses = [node.subscripts for node in nodes if isinstance(node, Read) and node.tensor == name]
        for subscripts in [*accesses, statement.subscripts] if statement.target == name else accesses:
            subscript = subscripts[check.dimension]
            source = subscript.operand if isinstance(subscript, Cast) else subscript
            if not isinstance(source, Read) or source.tensor not in sized.inputs:
                return None
            if source.dtype.is_float or not source.subscripts:
                return None
            extents[source.tensor] = min(check.extent, extents.get(source.tensor, check.extent))
    return extents


def _is_within(subscripts: Array, extent: int) -> bool:
    return int(np.minimum.reduce(subscripts)) >= 0 and int(np.maximum.reduce(subscripts)) < extent
