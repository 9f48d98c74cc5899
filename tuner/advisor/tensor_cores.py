"""Products that a GPU's tensor cores would serve, but for their types, their sizes or a scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr, Read
from polyevo.dsl.sized import Statement
from polyevo.dsl.unparse import expr_text
from polyevo.polyhedral.nodes import indices_of
from polyevo.tuner.advisor.report import Finding
from polyevo.tuner.advisor.subject import Subject, extents_of, factors_of, finding, over_a_constant, uncast

_TILE = 16
_ROW = 8  # 16-bit elements in a 128-bit load
_NOTABLE_PADDING = 1.25
_SERVED_TYPES = (DType.FLOAT16, DType.BFLOAT16)


@dataclass(frozen=True)
class _Contraction:
    statement: Statement
    operands: tuple[Read, Read]
    types: tuple[DType, DType]
    extents: dict[str, int]  # of the first operand's own index, the second's, and the one that is summed over
    scales: list[Expr]  # the factors and the divisor that are the same for every term


def missed_tensor_cores(subject: Subject) -> Iterator[Finding]:
    for contraction in _contractions(subject):
        if not _has_served_types(contraction):
            yield _types(contraction)
        elif contraction.scales:
            yield _scaled(contraction)
        else:
            yield from _sizes(subject, contraction)


def accelerated_statements(subject: Subject) -> list[Statement]:
    return [each.statement for each in _contractions(subject) if _has_served_types(each) and not each.scales]


def _contractions(subject: Subject) -> Iterator[_Contraction]:
    """The hot sums of products of two float operands, each with an index of its own, on a GPU."""
    for number, statement in subject.hot_statements.items() if subject.is_gpu else ():
        product, divisor = over_a_constant(uncast(statement.value))
        factors = [factor for factor in factors_of(product) if indices_of(factor)]
        is_box = not any(indices_of(each.low) | indices_of(each.high) for each in statement.ranges)
        if statement.reduction != "add" or len(factors) != 2 or not product.dtype.is_float or not is_box:
            continue
        first, second = map(uncast, factors)
        if not (isinstance(first, Read) and isinstance(second, Read)):
            continue
        extents, summed = extents_of(statement), subject.program.statements[number].reduction_indices
        left, right = indices_of(first), indices_of(second)
        groups = [(left - right).difference(summed), (right - left).difference(summed), (left & right) & {*summed}]
        longest = [max(sorted(group), key=extents.__getitem__) for group in groups if group]
        scales = [each for each in (*factors_of(product), divisor) if each is not None and each not in factors]
        if len(longest) == 3 and all(extents[name] > 1 for name in longest):
            types = _type_of(factors[0]), _type_of(factors[1])
            yield _Contraction(statement, (first, second), types, {name: extents[name] for name in longest}, scales)


def _has_served_types(contraction: _Contraction) -> bool:
    first, second = contraction.types
    return first is second and first in _SERVED_TYPES and contraction.statement.value.dtype is DType.FLOAT32


def _type_of(factor: Expr) -> DType:
    """The narrowest float type that the value has passed through."""
    types = [factor.dtype]
    while not isinstance(factor, Read):
        (factor,) = factor.operands
        types.append(factor.dtype)
    return min((dtype for dtype in types if dtype.is_float), key=lambda dtype: dtype.itemsize, default=factor.dtype)


def _types(contraction: _Contraction) -> Finding:
    statement, (first, second) = contraction.statement, contraction.operands
    is_double = DType.FLOAT64 in (statement.value.dtype, *contraction.types)
    present = "float64" if is_double else " and ".join(dict.fromkeys(contraction.types))
    return finding(
        "tensor-core-type",
        "warning" if is_double else "info",
        statement.position,
        present,
        f"the product of `{first.tensor}` and `{second.tensor}` is in {present}, which rules out the tensor cores"
        + (", and is the slowest arithmetic of a GPU" if is_double else ""),
        "If the precision allows, declare both as float16 or bfloat16, with a float32 output to keep the sum's digits.",
    )


def _scaled(contraction: _Contraction) -> Finding:
    statement, (first, second) = contraction.statement, contraction.operands
    scales = ", ".join(map(expr_text, contraction.scales))
    return finding(
        "tensor-core-scale",
        "warning",
        statement.position,
        scales,
        f"every term is scaled by `{scales}`, which rules out the tensor cores",
        f"Sum `{expr_text(first)} * {expr_text(second)}` alone, and scale the sum in the next statement.",
    )


def _sizes(subject: Subject, contraction: _Contraction) -> Iterator[Finding]:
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
