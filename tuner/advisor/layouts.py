"""Statements in which no index runs along memory, for a CPU's vectors or a GPU's warps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyevo.dsl.expr import Read
from polyevo.dsl.reference.grid import independent_indices
from polyevo.dsl.sized import Statement, Tensor
from polyevo.dsl.sizes.linear import is_affine
from polyevo.polyhedral.ir.nodes import indices_of, offset_of, row_major, stride_along
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import Subject, finding, reads_in, shown, uncast

_FEWEST_ITERATIONS = 256
_SHORTEST_AXIS = 4
_SHOWN = 3  # accesses
_NEAR = 4  # elements; a stride up to this, as in pooling, still uses much of each cache line
_WORTH_A_COPY = 8  # uses of each element, from which the optimizer's packs and shared tiles hide the layout


@dataclass(frozen=True)
class _StridedRead:
    tensor: Tensor
    read: Read

    def stride(self, index: str) -> int | None:
        """In elements, or None where it depends on data. Quotients and remainders count as running along memory."""
        subscripts, layout = self.read.subscripts, self.tensor.layout
        if any(index in indices_of(each) and not is_affine(each) for each in subscripts):
            return None
        strides = row_major(tuple(self.tensor.shape[d] for d in layout))
        stride = stride_along(offset_of(tuple(subscripts[d] for d in layout), strides), index)
        return 1 if stride is None else abs(stride)

    def is_near(self, index: str) -> bool:
        return (stride := self.stride(index)) is not None and stride <= _NEAR

    def turned(self, index: str) -> Tensor:
        """The tensor with a dimension that the index runs along as its innermost."""
        layout = sorted(self.tensor.layout, key=lambda d: index in indices_of(self.read.subscripts[d]))
        return replace(self.tensor, layout=tuple(layout))


def strided_accesses(subject: Subject) -> Iterator[Finding]:
    for number, statement in subject.hot_statements.items():
        count = subject.counts[number]
        if count.iterations < _FEWEST_ITERATIONS * count.steps:
            continue
        accesses = _streamed(subject, statement, count.extents)
        indices = [index for index, extent in count.extents.items() if extent >= _SHORTEST_AXIS]
        if statement.is_recurrence:  # whose lanes cannot wait for each other
            indices = [index for index in indices if index in independent_indices(statement)]
        far = {index: [access for access in accesses if not access.is_near(index)] for index in reversed(indices)}
        if not far or not all(far.values()):
            continue
        curable = [index for index in far if _is_curable(index, far[index], accesses)]
        regular = [index for index in far if all(access.stride(index) is not None for access in far[index])]
        # An output's layout is the caller's business. It is the last to change, and is kept for the sake of a gather.
        turns_output = {index: any(each.tensor.name in subject.sized.outputs for each in far[index]) for index in far}
        is_gather = any(all(access.stride(index) is None for access in far[index]) for index in far)
        if candidates := [index for index in curable or regular if not (is_gather and turns_output[index])]:
            best = min(candidates, key=lambda index: (turns_output[index], len(far[index])))
            yield _strided(subject, statement, best, far[best], bool(curable))


def _streamed(subject: Subject, statement: Statement, extents: Mapping[str, int]) -> list[_StridedRead]:
    """The accesses that reach a new element at most iterations."""
    tensors = subject.sized.tensors
    target = Read(tensors[statement.target].dtype, statement.target, statement.subscripts, statement.position)
    reads = {(read.tensor, read.subscripts): read for read in reads_in(statement.value, target)}
    return [
        _StridedRead(tensors[name], read)
        for (name, _), read in reads.items()
        if _WORTH_A_COPY * min(math.prod(tensors[name].shape), math.prod(extents[each] for each in indices_of(read)))
        > math.prod(extents.values())
    ]


def _is_curable(index: str, far: Sequence[_StridedRead], accesses: Sequence[_StridedRead]) -> bool:
    turned = {access.tensor.name: access.turned(index) for access in far}
    return all(replace(each, tensor=turned.get(each.tensor.name, each.tensor)).is_near(index) for each in accesses)


def _strided(
    subject: Subject, statement: Statement, index: str, far: Sequence[_StridedRead], is_curable: bool
) -> Finding:
    strides = ", ".join(
        f"`{shown(access.read, statement)}` by {access.stride(index):,} elements" for access in far[:_SHOWN]
    )
    layouts = {access.tensor.name: access.tensor.layout for access in far}
    effect = "a warp's accesses do not coalesce" if subject.is_gpu else "vectors must be gathered or transposed"
    if not is_curable:
        advice = "No layout suits every access. If these elements are read again, copy them to a dense tensor once."
    else:
        changes = {access.tensor.name: _change(subject, statement, access, index) for access in far}
        advice = " ".join(changes.values())
    return finding(
        "no-contiguous-axis",
        "warning" if is_curable and not _is_copy(statement) and not statement.is_recurrence else "info",
        statement.position,
        ", ".join(f"{name} in the layout {layout}" for name, layout in layouts.items()),
        f"no index is contiguous in all that this statement streams, so {effect}: "
        f"the best, `{index}`, steps through {strides}",
        advice,
    )


def _change(subject: Subject, statement: Statement, access: _StridedRead, index: str) -> str:
    name, layout = access.tensor.name, access.turned(index).layout
    transposed = shown(access.read.with_operands(tuple(access.read.subscripts[d] for d in layout)), statement)
    if name in subject.sized.inputs:
        otherwise = f"; or declare it transposed, and read `{transposed}`" * (list(layout) != sorted(layout))
        return f"Pass `{name}` in the layout {layout}, with dimension {layout[-1]} innermost{otherwise}."
    return f"Give `{name}` the layout {layout}, with dimension {layout[-1]} innermost: write it as `{transposed}`."


def _is_copy(statement: Statement) -> bool:
    """Then changing the layout is its purpose."""
    return statement.reduction is None and isinstance(uncast(statement.value), Read)
