"""Which elements the outputs depend on.

Any other element has the gradient 0, but 0 times an infinite derivative, or times a NaN beside it, is NaN. So a tensor
that may be needed only in part gets a mask, which counts the needed reads of each element. Masks flow backward as
gradients do, and one that guards nothing is dropped with the other dead nests.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Apply, Cast, Expr, Index, Read, indices_of, rewrite, walk
from polyevo.dsl.gradient.backward.masks import NO_READ, ONE_READ, Mask
from polyevo.dsl.gradient.backward.picks import as_comparison
from polyevo.dsl.gradient.backward.pullback import Path, pull_back
from polyevo.dsl.gradient.backward.recurrences import reverse_recurrence
from polyevo.dsl.gradient.backward.summation import summed
from polyevo.dsl.gradient.backward.transposition import Contribution, transpose
from polyevo.dsl.gradient.body import Body, SymbolicNest, SymbolicTensor
from polyevo.dsl.gradient.substitution import TRUE, guarded, undecided
from polyevo.dsl.sizes.linear import index

_POLYNOMIAL = frozenset({"add", "sub", "mul", "neg"})


@dataclass(frozen=True)
class _Use:
    iterations: Contribution
    leaves_unread: bool


class Reach:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._uses: dict[str, list[_Use | None]] = defaultdict(list)  # None for one that needs every element

    def note(self, nest: SymbolicNest, mask: Mask | None, read: Read, path: Path) -> None:
        """`nest`, whose target has this `mask`, needs `read` where the `path` holds."""
        self._uses[read.tensor].append(self._use(nest, mask, read, path))

    def note_whole(self, name: str) -> None:
        self._uses[name].append(None)

    def mask_of(self, nest: SymbolicNest, at: Position) -> Mask | None:
        """Of its target, or None if all of that is needed. Every other reader must have been noted."""
        tensor = nest.target
        found = self._counted(tensor, self._uses.pop(tensor.name))
        if not found:
            return None
        mask, direct = found
        if not nest.is_recurrence:
            return mask.defined(direct, self._body)
        needed, outer = mask.condition(nest.subscripts), indices_of(*nest.subscripts)
        own = [
            Contribution(tensor, read.subscripts, (*path, needed), ONE_READ, nest.ranges, outer)
            for read, path, _ in pull_back(nest.value, nest.value, (), {tensor.name}, at)
        ]
        reverse_recurrence(nest, mask.counts, direct, own, self._body, at)
        return mask

    def cleaned_factors(self, nest: SymbolicNest, mask: Mask, path: Path, others: Container[str]) -> dict[str, str]:
        """For each operand of a contraction but the `others`, a copy with 0 wherever no needed result reads it.

        A guard on each term would do the same, but then the gradient would be no contraction, and slow.
        """
        uses: dict[str, list[_Use | None]] = defaultdict(list)
        indexed = {name for name, tensor in self._body.tensors.items() if tensor.shape and name not in others}
        for read, conditions, _ in pull_back(nest.value, nest.value, path, indexed, NOWHERE):
            uses[read.tensor].append(self._use(nest, mask, read, conditions))
        copies = {}
        for name, own in uses.items():
            tensor = self._body.tensors[name]
            if (found := self._counted(tensor, own)) and (needed := found[0].defined(found[1], self._body)):
                indices = self._body.indices_for([None] * len(tensor.shape))
                element = tuple(map(index, indices))
                copy = self._body.tensor(f"{name}_used", tensor.dtype, tensor.shape)
                self._body.assign(copy, indices, guarded([needed.condition(element).test], tensor.read(element)))
                copies[name] = copy.name
        return copies

    def _use(self, nest: SymbolicNest, mask: Mask | None, read: Read, path: Path) -> _Use | None:
        tensor = self._body.tensors[read.tensor]
        path = tuple(condition for condition in path if undecided([condition.test], nest.ranges))
        is_whole = SymbolicNest(tensor, read.subscripts, None, read, nest.ranges).covers
        leaves_unread = not is_whole or any(each.protects for each in path) or bool(mask and mask.has_unread)
        if mask:  # without the indices that make no difference to the read, so that no mask costs a contraction
            bounds = (end.expr for interval in nest.ranges.values() for end in interval)
            needed = mask.projected(nest, indices_of(*read.subscripts, *(c.test for c in path), *bounds), self._body)
            path = path if needed.test is TRUE else (*path, needed)
        if is_whole and not path:
            return None
        named = set(indices_of(*read.subscripts, *(condition.test for condition in path)))
        for name, (low, high) in reversed(list(nest.ranges.items())):
            named.update((*low.indices, *high.indices) if name in named else ())
        ranges = {name: interval for name, interval in nest.ranges.items() if name in named}
        return _Use(
            Contribution(tensor, read.subscripts, path, ONE_READ, ranges, indices_of(*nest.subscripts)), leaves_unread
        )

    def _counted(self, tensor: SymbolicTensor, uses: Sequence[_Use | None]) -> tuple[Mask, list[SymbolicNest]] | None:
        """The mask, and the terms of its counts."""
        partial = [use for use in uses if use]
        if len(partial) < len(uses):
            return None
        counts = self._body.tensor(f"{tensor.name}_needed", DType.FLOAT32, tensor.shape)
        terms = summed(transpose(as_comparison(use.iterations, self._body), counts, self._body)[0] for use in partial)
        return Mask(counts, all(use.leaves_unread for use in partial)), terms


def must_guard(mask: Mask, value: Expr, gradient: SymbolicTensor) -> bool:
    """A loser's polynomial is 0 unless an operand is not finite, where PyTorch gives NaN too.

    Guarding it would double the cost of a nearest-neighbour loss.
    """
    is_polynomial = all(node.op in _POLYNOMIAL for node in walk(value) if isinstance(node, Apply))
    return not _keeps_zero(value, gradient) and (mask.has_unread or not is_polynomial)


def _keeps_zero(value: Expr, gradient: SymbolicTensor) -> bool:
    """Whether `value` is 0 wherever `gradient` is, since each of its arms only scales that by literals and sizes."""

    def others(node: Expr) -> Expr:
        match node:
            case Read(tensor=gradient.name):
                return NO_READ
            case Apply(dtype, "select", (_, *arms)):  # whichever is chosen
                return Apply(dtype, "add", tuple(arms))
        return node

    return not any(isinstance(node, Read | Index) for node in walk(rewrite(value, others)))


def is_contraction(nest: SymbolicNest) -> bool:
    """A sum of products of reads, some of which serve several results."""
    reads = [node for node in walk(nest.value) if isinstance(node, Read) and node.dtype.is_float]
    left = set(indices_of(*nest.subscripts))
    is_reused = any(read.subscripts and not left.issubset(indices_of(read)) for read in reads)
    return nest.reduction == "add" and is_reused and _is_product(nest.value)


def _is_product(value: Expr) -> bool:
    stack = [value]
    while stack:
        match node := stack.pop():
            case Read():
                pass
            case _ if not any(isinstance(each, Read) and each.subscripts for each in walk(node)):
                pass
            case Cast() | Apply(op="mul" | "neg"):
                stack += node.operands
            case Apply(op="select"):
                stack += node.operands[1:]
            case Apply(op="div", arguments=(dividend, divisor)) if not indices_of(divisor):
                stack.append(dividend)
            case _:
                return False
    return True
