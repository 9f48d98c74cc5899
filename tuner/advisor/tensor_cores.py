"""Products that a GPU's tensor cores would serve, but for their types, their sizes or a scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Expr, Index, Read, is_scattering, walk
from polyevo.dsl.sized import Statement, bounds_of
from polyevo.polyhedral.facts import served_by_tensor_cores
from polyevo.polyhedral.ir.nodes import cast, indices_of
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import (
    Subject,
    factors_of,
    finding,
    over_a_common_divisor,
    reads_in,
    shown,
    uncast,
)

_TILE = 16
_ROW = 8  # 16-bit elements in a 128-bit load
_NOTABLE_PADDING = 1.25
_SERVED_TYPES = (DType.FLOAT16, DType.BFLOAT16)


@dataclass(frozen=True)
class _Contraction:
    statement: Statement
    operands: tuple[Expr, Expr]
    extents: dict[str, int]  # of the first operand's own index, the second's, and the one that is summed over
    scales: list[Expr]  # the factors and the divisor that are the same for every term

    @property
    def unscaled(self) -> Statement:
        product = Apply(self.operands[0].dtype, "mul", self.operands)
        return replace(self.statement, value=cast(self.statement.value.dtype, product))


def missed_tensor_cores(subject: Subject) -> Iterator[Finding]:
    for contraction, has_served_types in _judged(subject):
        if not has_served_types:
            yield _types(contraction)
        elif contraction.scales:
            yield _scaled(contraction)
        else:
            yield from _sizes(subject, contraction)


def accelerated_statements(subject: Subject) -> list[Statement]:
    return [each.statement for each, has_served_types in _judged(subject) if has_served_types and not each.scales]


def _judged(subject: Subject) -> list[tuple[_Contraction, bool]]:
    """Each contraction, and whether the optimizer would give it to the tensor cores if it had no scales."""
    hot = subject.hot_statements if subject.is_gpu else {}
    found = {number: contraction for number in hot if (contraction := _contraction(subject, number))}
    if not found:
        return []
    statements = (found[at].unscaled if at in found else each for at, each in enumerate(subject.sized.statements))
    served = served_by_tensor_cores(replace(subject.sized, statements=tuple(statements)), subject.device)
    return [(contraction, number in served) for number, contraction in found.items()]


def _contraction(subject: Subject, number: int) -> _Contraction | None:
    """A sum of products of two float operands, each with an index of its own."""
    statement, written = subject.sized.statements[number], subject.written(number)
    product, divisor = over_a_common_divisor(uncast(statement.value), written)
    summed, extents = set(written.reduction_indices), subject.counts[number].extents
    factors = [factor for factor in factors_of(product) if indices_of(factor) & summed]
    is_box = not any(isinstance(node, Index | Read) for node in walk(*bounds_of(statement.ranges)))
    is_scatter = any(map(is_scattering, statement.subscripts))
    if statement.reduction != "add" or not product.dtype.is_float or not is_box or is_scatter:
        return None
    if len(factors) != 2 or not all(map(reads_in, factors)):
        return None
    left, right = map(indices_of, factors)
    groups = [left - right - summed, right - left - summed, left & right & summed]
    longest = [max(sorted(group), key=extents.__getitem__) for group in groups if group]
    if len(longest) < 3 or any(extents[name] <= 1 for name in longest):
        return None
    scales = [each for each in (*factors_of(product), divisor) if each is not None and each not in factors]
    return _Contraction(statement, (factors[0], factors[1]), {name: extents[name] for name in longest}, scales)


def _type_of(operand: Expr) -> DType:
    """The narrowest float type that the value has passed through, where a computed one has its widest tensor's."""
    types = []
    while isinstance(operand, Cast):
        types.append(operand.dtype)
        operand = operand.operand
    stored = [read.dtype for read in _float_reads(operand)]
    types.append(max(stored, key=lambda dtype: dtype.itemsize, default=operand.dtype))
    return min((dtype for dtype in types if dtype.is_float), key=lambda dtype: dtype.itemsize)


def _float_reads(*operands: Expr) -> list[Read]:
    return [read for read in reads_in(*operands) if read.dtype.is_float and read.subscripts]


def _types(contraction: _Contraction) -> Finding:
    statement, types = contraction.statement, dict.fromkeys(map(_type_of, contraction.operands))
    first, second = (shown(uncast(each), statement) for each in contraction.operands)
    is_double = DType.FLOAT64 in (statement.value.dtype, *types)
    present = "float64" if is_double else " and ".join(types)
    advice = "declare both as float16 or bfloat16, with a float32 output to keep the sum's digits"
    computed = [each for each in contraction.operands if not isinstance(each, Cast)]
    if present in _SERVED_TYPES and computed:
        rounded = " and ".join(f"`{present}({shown(each, statement)})`" for each in computed)
        present, advice = "float32", f"round what is computed: {rounded}"
    elif present == DType.FLOAT32:
        advice += ", or write `relaxed def`, which allows TF32"
    return finding(
        "tensor-core-type",
        "warning" if is_double else "info",
        statement.position,
        present,
        f"the product of `{first}` and `{second}` is in {present}, which rules out the tensor cores"
        + (", and is the slowest arithmetic of a GPU" if is_double else ""),
        f"If the precision allows, {advice}.",
    )


def _scaled(contraction: _Contraction) -> Finding:
    scales = ", ".join(shown(each, contraction.statement) for each in contraction.scales)
    product = shown(uncast(contraction.unscaled.value), contraction.statement)
    return finding(
        "tensor-core-scale",
        "warning",
        contraction.statement.position,
        scales,
        f"every term is scaled by `{scales}`, which rules out the tensor cores",
        f"Sum `{product}` alone, and scale the sum in the next statement.",
    )


def _sizes(subject: Subject, contraction: _Contraction) -> Iterator[Finding]:
    at, extents = contraction.statement.position, contraction.extents
    for name, read in {read.tensor: read for read in _float_reads(*contraction.operands)}.items():
        tensor = subject.sized.tensors[name]
        length = tensor.shape[dimension := tensor.layout[-1]]
        # Padding aligns neither a filter's short rows, nor the window that slides along an image's.
        if length % _ROW and length > _ROW and len(tensor.shape) > 1 and isinstance(read.subscripts[dimension], Index):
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
            f"tensor cores work in tiles of {_TILE}, so {1 - 1 / factor:.0%} of the work would be padding at {present}",
            f"Where the sizes are yours to choose, {', '.join(f'{n} = {e}' for n, e in padded.items())} "
            "would take them no longer.",
        )


def _rounded(extent: int, multiple: int) -> int:
    return -(-extent // multiple) * multiple
