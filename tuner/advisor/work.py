"""The work of a program as it is written, and whether arithmetic or memory is likely to bound its speed."""

import math
from collections import Counter
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Read, walk
from polyevo.dsl.sized import SizedProgram, Statement, bounds_of
from polyevo.dsl.sizes.linear import has_steps, is_affine
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.polyhedral.ir.work import own_cost
from polyevo.tuner.advisor.counting import IterationCount, count_of
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import Subject, finding, reads_in, reads_of
from polyevo.tuner.advisor.tensor_cores import accelerated_statements

# Rough float32 additions that a device does in the time that a byte takes from memory. A core has two multiply-add
# units as wide as its vectors, and gets about four bytes a cycle.
_CPU_BALANCE = {"avx512": 16, "avx2": 8}
_NARROW_CPU_BALANCE = 4
_GPU_BALANCE = 16
_TENSOR_CORE_GAIN = 8


@dataclass(frozen=True)
class WorkTotals:
    operations: int
    bytes: int
    additions: float  # the operations' cost, in float32 additions


def operations_of(sized: SizedProgram) -> int:
    return sum(_operations(statement, count_of(statement, sized)) for statement in sized.statements)


def _operations(statement: Statement, count: IterationCount) -> int:
    return count.iterations * (len(_arithmetic(statement.value)) + (statement.reduction is not None))


def totals_of(subject: Subject) -> WorkTotals:
    sized = subject.sized
    accelerated = accelerated_statements(subject)
    operations, additions, reached = 0, 0.0, Counter[str]()
    for statement, count in zip(sized.statements, subject.counts, strict=True):
        nodes, reduces = _arithmetic(statement.value), statement.reduction is not None
        operations += _operations(statement, count)
        cost = count.iterations * reduces
        cost += sum(_distinct(node, statement, count, count.steps) * own_cost(node) for node in nodes)
        width = max(statement.value.dtype.itemsize / 4, 1)
        additions += cost * width / (_TENSOR_CORE_GAIN if statement in accelerated else 1)
        for read in reads_of(statement):
            is_moving = has_steps(read, *bounds_of(statement.ranges)) or len(reads_in(read)) > 1
            reached[read.tensor] += _distinct(read, statement, count, count.steps if is_moving else 1)
    elements = {name: math.prod(sized.tensors[name].shape) for name in (*sized.inputs, *sized.outputs)}
    elements |= {name: min(elements[name], reached[name]) for name in sized.inputs}
    return WorkTotals(
        operations, sum(n * sized.tensors[name].dtype.itemsize for name, n in elements.items()), additions
    )


def limit_on_speed(subject: Subject, totals: WorkTotals) -> Finding:
    balance = _GPU_BALANCE if subject.is_gpu else _CPU_BALANCE.get(subject.device.isa, _NARROW_CPU_BALANCE)
    is_arithmetic = totals.additions > balance * totals.bytes
    is_estimate = any(count.is_estimate for count in subject.counts)
    intensity = f"{totals.operations / max(totals.bytes, 1):,.2f}".rstrip("0").rstrip(".")
    return finding(
        "work",
        "info",
        subject.program.position,
        "arithmetic" if is_arithmetic else "memory",
        f"{'about ' * is_estimate}{totals.operations:,} operations on {totals.bytes:,} bytes, "
        f"or {intensity} for each byte: {'arithmetic' if is_arithmetic else 'memory'} is likely to bound the speed",
        "Tuning brings it nearer the device's peak. Past that, only fewer operations or narrower types help."
        if is_arithmetic
        else "Move fewer bytes: use narrower types, or put the operations before and after it into the same def.",
    )


def format_bytes(count: int) -> str:
    size = float(count)
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:,.0f} TiB"


def _arithmetic(value: Expr) -> list[Expr]:
    """The operations on values. Addresses, conditions and the choice between two values do not count."""
    needed, found = {value}, list[Expr]()
    for node in reversed(list(walk(value))):
        if node in needed and not isinstance(node, Read) and not is_affine(node):
            needed.update(node.operands)
            if isinstance(node, Apply) and node.op != "select" and node.dtype is not DType.BOOL:
                found.append(node)
    return found


def _distinct(node: Expr, statement: Statement, count: IterationCount, steps: int) -> int:
    """How many values it takes, since the others are hoisted or come from a cache."""
    names = set(indices_of(node))
    for each in reversed(statement.ranges):  # a range that starts elsewhere for each row has other values
        names |= indices_of(each.low) if each.index in names else set()
    return min(count.iterations, steps * math.prod(count.extents[name] for name in names))
