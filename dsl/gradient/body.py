"""The backward program as it grows: its tensors, its steps, and names that collide with nothing."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from polyevo._core.dtypes import DType
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.check.promotion import cast
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Expr, Index, Read
from polyevo.dsl.gradient.substitution import neutral
from polyevo.dsl.sized import Reduction
from polyevo.dsl.sizes.bounding import Bounds, Ranges
from polyevo.dsl.sizes.formula import ZERO, Formula
from polyevo.dsl.sizes.linear import index
from polyevo.dsl.syntax.tree import NAMED_NUMBERS, TYPE_NAMES

RESERVED = frozenset({*BUILTINS, *NAMED_NUMBERS, *TYPE_NAMES, "def", "where", "in", "exists"})


@dataclass(frozen=True)
class SymbolicTensor:
    name: str
    dtype: DType
    shape: tuple[Formula, ...]

    def read(self, subscripts: Iterable[Expr]) -> Expr:
        """An element, in the type that arithmetic runs in."""
        return cast(Read(self.dtype, self.name, tuple(subscripts), NOWHERE), self.dtype.computed)

    def whole(self, indices: Iterable[str]) -> dict[str, Bounds]:
        return {name: Bounds(ZERO, extent) for name, extent in zip(indices, self.shape, strict=True)}


@dataclass(frozen=True)
class Step:
    """A statement whose ranges are all known. It iterates each of them, named in the value or not."""

    target: SymbolicTensor
    subscripts: tuple[Expr, ...]
    reduction: Reduction | None
    value: Expr
    ranges: Ranges
    reset: bool = True
    labels: Mapping[Expr, str] = field(default_factory=dict)  # names for parts of the value

    @property
    def covers(self) -> bool:
        """Whether its subscripts are distinct indices that run over the whole target."""
        names = [subscript.name for subscript in self.subscripts if isinstance(subscript, Index)]
        return len(set(names)) == len(self.subscripts) and self.target.whole(names).items() <= self.ranges.items()


class Body:
    def __init__(self, sizes: Iterable[str], indices: Iterable[str]) -> None:
        self.tensors: dict[str, SymbolicTensor] = {}
        self.steps: list[Step] = []
        self._globals = {*RESERVED, *sizes}
        self._indices = set(indices)

    def global_name(self, wanted: str) -> str:
        name = next(n for n in _variants(wanted, "_") if n not in self._globals and n not in self._indices)
        self._globals.add(name)
        return name

    def local_name(self, wanted: str, taken: Container[str] = ()) -> str:
        """For an index or a `where` value."""
        name = next(n for n in _variants(wanted, "") if n not in self._globals and n not in taken)
        self._indices.add(name)
        return name

    def indices_for(self, hints: Sequence[Expr | None]) -> list[str]:
        """Distinct indices, named as those subscripts that are indices."""
        names: list[str] = []
        kept = [hint.name for hint in hints if isinstance(hint, Index)]
        for axis, hint in enumerate(hints):
            if isinstance(hint, Index) and hint.name not in names:
                names.append(hint.name)
            else:
                names.append(self.local_name("ijklmnpqrstuvwxy"[axis], [*kept, *names]))
        return names

    def tensor(self, name: str, dtype: DType, shape: Iterable[Formula]) -> SymbolicTensor:
        tensor = SymbolicTensor(self.global_name(name), dtype, tuple(shape))
        self.tensors[tensor.name] = tensor
        return tensor

    def assign(self, target: SymbolicTensor, indices: Sequence[str], value: Expr) -> Step:
        step = Step(target, tuple(map(index, indices)), None, value, target.whole(indices))
        self.steps.append(step)
        return step

    def fill(self, target: SymbolicTensor, reduction: Reduction | None = None) -> None:
        self.assign(target, self.indices_for([None] * len(target.shape)), neutral(reduction, target.dtype))

    def define(self, step: Step) -> Step:
        """Add a tensor's first step. One that does not cover it needs another before it, to fix the shape."""
        if not step.covers:
            self.fill(step.target, step.reduction)
        self.steps.append(step)
        return step

    def reduce_like(self, step: Step, name: str, reduction: Reduction, value: Expr) -> Expr:
        """Another reduction over the same iterations, as those read it."""
        target = self.tensor(f"{step.target.name}_{name}", value.dtype, step.target.shape)
        self.define(replace(step, target=target, reduction=reduction, value=value))
        return target.read(step.subscripts)


def _variants(name: str, separator: str) -> Iterator[str]:
    yield name
    yield from (f"{name}{separator}{serial}" for serial in count(2))
