"""Ranges that inference has narrowed, so that part of a tensor is left out."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from polyevo.dsl.expr import Apply, Expr, Read
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.linear import is_affine, linear
from polyevo.polyhedral.ir.guards import intervals_of
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import Subject, finding, reads_of, shown


@dataclass(frozen=True)
class _IndexUse:
    """One subscript of a read, and the elements `first:end` that it reaches, whatever guards it."""

    statement: int
    read: Read
    subscript: Expr
    first: int
    end: int


def narrowed_ranges(subject: Subject) -> Iterator[Finding]:
    """It matters where nothing else reads the rest, and where a reduction then leaves out terms."""
    sized, seen = subject.sized, set()
    for (name, dimension), uses in _uses(subject).items():
        extent, by_all = sized.tensors[name].shape[dimension], _hull(uses)
        by_statement: dict[int, list[_IndexUse]] = defaultdict(list)
        for use in uses:
            if is_affine(use.subscript):
                by_statement[use.statement].append(use)
        for number, own in by_statement.items():
            written, (first, end) = subject.written(number), _hull(own)
            for use in own if first >= 0 and end <= extent else ():  # one that reaches outside is a guarded shift
                is_reduced = not indices_of(use.read).isdisjoint(written.reduction_indices)
                if not is_reduced and name in sized.outputs:
                    continue
                index = _narrowed_index(use.subscript, written, (first, end) if is_reduced else by_all, extent)
                if index and (number, name, index) not in seen:
                    seen.add((number, name, index))
                    yield _narrowing(subject, use, index, dimension, (first, end))


def _uses(subject: Subject) -> dict[tuple[str, int], list[_IndexUse]]:
    uses = defaultdict(list)
    for number, statement in subject.statements.items():
        intervals = intervals_of(statement)
        empty = {each.index for each in statement.ranges if each.low is each.high}
        for read in reads_of(statement):
            if (statement.is_recurrence or statement.blocks) and read.tensor == statement.target:
                continue  # it takes no part in inference
            for dimension, subscript in enumerate(read.subscripts):
                low, high = (0, -1) if indices_of(subscript) & empty else intervals.of(subscript)
                uses[read.tensor, dimension].append(_IndexUse(number, read, subscript, low, high + 1))
    return uses


def _hull(uses: list[_IndexUse]) -> tuple[int, int]:
    return min(use.first for use in uses), max(use.end for use in uses)


def _narrowed_index(subscript: Expr, written: Comprehension, reached: tuple[int, int], extent: int) -> str | None:
    """A remainder shorter than a stride is no fault, and nor is an offset from a left-hand index, which starts at 0."""
    terms = linear(subscript).terms
    stride = max((abs(factor) for _, factor in terms), default=1)
    given = {clause.index for clause in written.ranges}
    is_offset = not (indices_of(subscript) - given).isdisjoint(written.left_indices)
    for atom, factor in sorted(terms, key=lambda term: -abs(term[1])):
        if isinstance(atom, Apply) and atom.op == "mod":
            return None
        before, after = (reached[0], extent - reached[1])[:: 1 if factor > 0 else -1]
        for index in sorted(indices_of(atom) - given):
            if after >= stride or (before >= stride and not is_offset):
                return index
    return None


def _narrowing(subject: Subject, use: _IndexUse, index: str, dimension: int, reached: tuple[int, int]) -> Finding:
    statement, tensors, name = subject.sized.statements[use.statement], subject.sized.tensors, use.read.tensor
    intervals = intervals_of(statement)
    (span,) = (
        f"{shown(each.low, statement)}:{shown(each.high, statement)}"
        for each in statement.ranges
        if each.index == index
    )
    accesses = [(read.tensor, read.subscripts) for read in reads_of(statement)]
    limits = [
        other
        for other, subscripts in (*accesses, (statement.target, statement.subscripts))
        for subscript, extent in zip(subscripts, tensors[other].shape, strict=True)
        if other != name and index in indices_of(subscript) and intervals.of(subscript)[1] == extent - 1
    ]
    return finding(
        "narrowed-range",
        "warning",
        use.read.position,
        f"{index} in {span}",
        f"inference narrows `{index}` to {span}{f' to fit `{limits[0]}`' if limits else ''}, so this reads "
        f"only {reached[0]}:{reached[1]} of the {tensors[name].shape[dimension]} elements of `{name}` along "
        f"dimension {dimension}",
        "Give the dimensions that must agree one size name. If the rest is meant to be left out, say so with "
        f"`where {index} in {span}`.",
    )
