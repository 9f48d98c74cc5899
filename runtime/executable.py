"""A loaded kernel together with the program that gives its arguments their meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from polyevo._core.errors import BoundsError
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.generated import Generated
from polyevo.runtime import threads
from polyevo.runtime.library import Fault, Library
from polyevo.runtime.strides import Array, as_dense, is_dense


@dataclass(frozen=True)
class Executable:
    sized: SizedProgram  # in the caller's own names and lines, which the generated text does not know
    generated: Generated
    library: Library
    threads: int

    def run(self, inputs: Sequence[Array], outputs: Mapping[str, Array]) -> bool:
        """Compute into `outputs`, copying what the kernel cannot use as it is. True if nothing needed a copy.

        Types and shapes must have been checked.
        """
        tensors = self.sized.tensors
        sources = [as_dense(array, tensors[name].layout) for name, array in zip(self.sized.inputs, inputs, strict=True)]
        results = [outputs[name] for name in self.sized.outputs]
        targets = [self._target(name, outputs[name], sources) for name in self.sized.outputs]
        addresses = [array.ctypes.data for array in (*sources, *targets)]
        if fault := self.library.run(addresses, 1 if threads.is_forked else self.threads):
            raise self.bounds_error(fault)
        for result, target in zip(results, targets, strict=True):
            if target is not result:
                np.copyto(result, target)
        return all(used is given for used, given in zip((*sources, *targets), (*inputs, *results), strict=True))

    def _target(self, name: str, output: Array, sources: Sequence[Array]) -> Array:
        """Where the kernel writes an output: in place, or aside if it is strided or overlaps an input."""
        tensor = self.sized.tensors[name]
        if is_dense(output, tensor.layout) and not any(np.may_share_memory(output, source) for source in sources):
            return output
        dtype = tensor.dtype.numpy
        return np.array(output, dtype, order="C") if tensor.carried else np.empty(tensor.shape, dtype)

    def bounds_error(self, fault: Fault) -> BoundsError:
        check = self.generated.checks[fault.check]
        name = list(self.sized.tensors)[check.tensor]
        at = self.sized.statements[check.statement].position
        message = (
            f"{at.filename or '<source>'}:{at.line}: the subscript {fault.value} is out of bounds for dimension "
            f"{check.dimension} of `{name}`, whose extent is {check.extent}"
        )
        return BoundsError(f"{message}\n    {at.text.strip()}" if at.text else message)
