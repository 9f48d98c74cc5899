"""The work that a program does as it is written, for its share of the machine's peaks."""

import math
from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from polyevo.dsl.expr import Apply, Const, Read, walk
from polyevo.dsl.load import load_programs
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.specialize import specialize


def sized_program(source: str, inputs: Sequence[Tensor]) -> SizedProgram:
    (program,) = load_programs(source).values()
    return specialize(program, tuple(tuple(tensor.shape) for tensor in inputs))


def operations_and_bytes(sized: SizedProgram) -> tuple[int, int]:
    """A builtin such as exp counts as one operation. The bytes are those written, and those of inputs that are read."""
    operations = 0
    reads: Counter[str] = Counter()
    for statement in sized.statements:
        points = 1
        for bounds in statement.ranges:
            assert isinstance(bounds.low, Const) and isinstance(bounds.high, Const), "a triangular range"
            points *= int(bounds.high.value - bounds.low.value)
        nodes = list(walk(statement.value))
        arithmetic = sum(isinstance(node, Apply) and node.dtype.is_float and node.op != "select" for node in nodes)
        operations += points * (arithmetic + (statement.reduction is not None))
        for node in nodes:
            if isinstance(node, Read):
                reads[node.tensor] += points
    sizes = {name: math.prod(tensor.shape) for name, tensor in sized.tensors.items()}
    touched = {name: min(sizes[name], reads[name]) for name in sized.inputs} | {
        name: sizes[name] for name in sized.outputs
    }
    return operations, sum(count * sized.tensors[name].dtype.itemsize for name, count in touched.items())
