"""Products that a GPU's tensor cores would serve, but for their types or their sizes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr, Read
from polyevo.dsl.sized import Statement
from polyevo.polyhedral.nodes import indices_of
from polyevo.tuner.advisor.report import Finding
from polyevo.tuner.advisor.subject import Subject, extents_of, factors_of, finding, uncast

_TILE = 16
_ROW = 8  # 16-bit elements in a 128-bit load
_NOTABLE_PADDING = 1.25
_FIRST_ARCHITECTURE = {DType.FLOAT16: 70, DType.BFLOAT16: 80}


@dataclass(frozen=True)
class Contraction:
    statement: Statement
    operands: tuple[Read, Read]
    types: tuple[DType, DType]
    extents: dict[str, int]  # of the first operand's own index, the second's, and the one that is summed over


def missed_tensor_cores(subject: Subject) -> Iterator[Finding]:
    for contraction in contractions(subject):
        yield from (
            _sizes(subject, contraction) if fits_tensor_cores(subject, contraction) else _types(subject, contraction)
        )


def contractions(subject: Subject) -> Iterator[Contraction]:
    """The hot sums of products of two float operands, each with an index of its own, on a GPU with tensor cores."""
    for number, statement in subject.hot_statements.items() if _served_types(subject) else ():
        factors = [factor for factor in factors_of(uncast(statement.value)) if indices_of(factor)]
        if statement.reduction != "add" or len(factors) != 2 or not statement.value.dtype.is_float:
            continue
        first, second = map(uncast, factors)
        if not (isinstance(first, Read) and isinstance(second, Read)):
            continue
        extents, summed = extents_of(statement), subject.program.statements[number].reduction_indices
        left, right = indices_of(first), indices_of(second)
        groups = [(left - right).difference(summed), (right - left).difference(summed), (left & right) & {*summed}]
        longest = [max(sorted(group), key=extents.__getitem__) for group in groups if group]
        types = _type_of(factors[0]), _type_of(factors[1])
        if len(longest) == 3 and all(extents[name] > 1 for name in longest) and all(t.is_float for t in types):
            yield Contraction(statement, (first, second), types, {name: extents[name] for name in longest})


def fits_tensor_cores(subject: Subject, contraction: Contraction) -> bool:
    first, second = contraction.types
    return first is second and first in _served_types(subject) and contraction.statement.value.dtype is DType.FLOAT32


def _served_types(subject: Subject) -> list[DType]:
    digits = "".join(filter(str.isdecimal, subject.device.isa)) if subject.is_gpu else ""
    return [dtype for dtype, first in _FIRST_ARCHITECTURE.items() if int(digits or 0) >= first]


def _type_of(factor: Expr) -> DType:
    """The narrowest float type that the value has passed through."""
    types = [factor.dtype]
    while not isinstance(factor, Read):
        (factor,) = factor.operands
        types.append(factor.dtype)
    return min((dtype for dtype in types if dtype.is_float), key=lambda dtype: dtype.itemsize, default=factor.dtype)


def _types(subject: Subject, contraction: Contraction) -> Iterator[Finding]:
    statement, (first, second) = contraction.statement, contraction.operands
    is_double = DType.FLOAT64 in (statement.value.dtype, *contraction.types)
    present = "float64" if is_double else " and ".join(dict.fromkeys(contraction.types))
    served = " or ".join(_served_types(subject))
    yield finding(
        "tensor-core-type",
        "warning" if is_double else "info",
        statement.position,
        present,
        f"the product of `{first.tensor}` and `{second.tensor}` is in {present}, which rules out the tensor cores"
        + (", and is the slowest arithmetic of a GPU" if is_double else ""),
        f"If the precision allows, declare both as {served}, with a float32 output to keep the sum's digits.",
    )


def _sizes(subject: Subject, contraction: Contraction) -> Iterator[Finding]:
    at, extents = contraction.statement.position, contraction.extents
    tensors = {read.tensor: subject.sized.tensors[read.tensor] for read in contraction.operands}
    for name, tensor in tensors.items():
        dimension = tensor.layout[-1]
        if (length := tensor.shape[dimension]) % _ROW and length > _ROW:  # a shorter one is a window, as of a filter
            yield finding(
                "tensor-core-size",
                "warning",
                at,
                str(length),
                f"the rows of `{name}` have {length} elements, which is no multiple of {_ROW}, so the tensor cores "
                "cannot be fed by 128-bit loads",
                f"Pad dimension {dimension} of `{name}` with zeros to {_rounded(length, _ROW)}.",
            )
    padded = {name: _rounded(extent, _TILE) for name, extent in extents.items() if extent % _TILE}
    if (factor := math.prod(padded[name] / extents[name] for name in padded)) >= _NOTABLE_PADDING:
        present = ", ".join(f"{name} = {extents[name]}" for name in padded)
        yield finding(
            "tensor-core-size",
            "info",
            at,
            present,
            f"tensor cores work in tiles of {_TILE}, so {1 - 1 / factor:.0%} of their work is padding at {present}",
            f"Where the sizes are yours to choose, {', '.join(f'{n} = {e}' for n, e in padded.items())} "
            "would take them no longer.",
        )


def _rounded(extent: int, multiple: int) -> int:
    return -(-extent // multiple) * multiple
