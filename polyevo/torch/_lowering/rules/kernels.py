"""A call of a kernel becomes a call of its def, which the language expands."""

from collections.abc import Sequence

import torch

from polyevo._core.dtypes import DType
from polyevo.runtime.call.callee import SAVED_PROGRAMS
from polyevo.runtime.call.custom_operator import merged_arguments
from polyevo.torch._lowering.arrays import CalledDef, Element, LazyArray, ResultNode, Rules
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.rules.primitives import primitive
from polyevo.torch._lowering.symbols.lengths import Length
from polyevo.torch._lowering.terms import literal


def _called(
    result: ResultNode,
    path: str,
    source: str,
    tensors: Sequence[LazyArray],
    integers: Sequence[Length],
    kinds: str,
    position: int,
) -> CalledDef:
    if any(0 in each.shape for each in tensors):
        raise Unsupported("it passes a tensor that has no elements")
    program = SAVED_PROGRAMS.kernel_at(path, source)._program
    arguments = merged_arguments(tensors, integers, kinds)
    for at in (at for at, each in enumerate(program.parameters) if each.dtype is DType.BOOL):
        if not isinstance(flag := arguments[at], LazyArray):
            arguments[at] = LazyArray((), torch.bool, _constant(flag), result.is_on_cpu)
    return CalledDef(program, arguments, position)


def _constant(flag: Length) -> Element:
    return lambda at: literal(flag, torch.bool)


called = primitive(
    "called(str path, str source, Tensor[] tensors, SymInt[] integers, str kinds, int position)",
    lambda *given: torch.ops.polyevo.call(*given[:-1])[given[-1]],
)

KERNELS: Rules = {called: _called}
