"""The backward program as it grows: its tensors, its nests, and names that collide with nothing."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.check.promotion import cast
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Expr, Index, Read, walk
from polyevo.dsl.gradient.ranges import are_impossible, inequalities, over_steps, upper_bound, with_bounds
from polyevo.dsl.gradient.substitution import neutral
from polyevo.dsl.program import StepName
from polyevo.dsl.sized import Reduction
from polyevo.dsl.sizes.bounding import Bounds, Ranges
from polyevo.dsl.sizes.formula import ZERO, Formula, formula
from polyevo.dsl.sizes.linear import has_steps, index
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

    def assigned(self, indices: Sequence[str], value: Expr) -> "SymbolicNest":
        return SymbolicNest(self, tuple(map(index, indices)), None, value, self.whole(indices))


@dataclass(frozen=True)
class SymbolicNest:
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

    @property
    def is_recurrence(self) -> bool:
        """Of a tensor's first nest."""
        return self.target.name in tensors_read(self)

    def changed(self, change: Callable[[Expr], Expr]) -> "SymbolicNest":
        return replace(
            self,
            subscripts=tuple(map(change, self.subscripts)),
            value=change(self.value),
            ranges=with_bounds(self.ranges, change),
            labels={change(part): label for part, label in self.labels.items()},
        )


@dataclass(eq=False)
class SymbolicLoop:
    """A `for` block."""

    step: StepName
    bounds: Bounds
    position: Position
    nests: list["SymbolicNest | SymbolicLoop"] = field(default_factory=list)

    @property
    def mirrored(self) -> Formula:
        """The step's values, from the last to the first."""
        return self.bounds.high - 1 + self.bounds.low - formula(self.step)

    def holds(self, other: "SymbolicLoop") -> bool:
        return self is other or any(each.holds(other) for each in self.nests if isinstance(each, SymbolicLoop))


def tensors_read(nest: SymbolicNest) -> set[str]:
    bounds = (end.expr for interval in nest.ranges.values() for end in interval)
    return {node.tensor for node in walk(nest.value, *nest.subscripts, *bounds) if isinstance(node, Read)}


def live_nests(items: Sequence[SymbolicNest | SymbolicLoop], live: set[str]) -> list[SymbolicNest | SymbolicLoop]:
    """Those that lead to the `live` tensors, to which it adds all that they read."""
    kept: list[SymbolicNest | SymbolicLoop] = []
    for item in reversed(items):
        if isinstance(item, SymbolicLoop):
            known = -1
            while known < len(live):  # a step may read what a later statement of the step before has written
                known, inner = len(live), live_nests(item.nests, live)
            kept += [replace(item, nests=inner)] if inner else []
        elif item.target.name in live:
            kept.append(item)
            live |= tensors_read(item)
    return kept[::-1]


class Body:
    def __init__(self, sizes: Iterable[str], indices: Iterable[str]) -> None:
        self.tensors: dict[str, SymbolicTensor] = {}
        self.nests: list[SymbolicNest | SymbolicLoop] = []  # of the innermost open block
        self.loops: list[SymbolicLoop] = []  # the open blocks, outermost first
        self._outermost = self.nests
        self._step_numbers = count()
        self._globals = {*RESERVED, *sizes}
        self._indices = set(indices)

    def global_name(self, wanted: str) -> str:
        name = next(n for n in _variants(wanted, "_") if n not in self._globals and n not in self._indices)
        self._globals.add(name)
        return name

    def step(self, wanted: str) -> StepName:
        return StepName(DType.INT64, next(self._step_numbers), self.global_name(wanted))

    @contextmanager
    def inside(self, loop: SymbolicLoop) -> Iterator[None]:
        around, self.nests = self.nests, loop.nests
        self.loops.append(loop)
        yield
        self.loops.pop()
        self.nests = around

    @contextmanager
    def looping(self, loop: SymbolicLoop) -> Iterator[None]:
        """Add a block, and open it."""
        self.nests.append(loop)
        with self.inside(loop):
            yield

    @property
    def _steps(self) -> dict[str, Bounds]:
        return {each.step.name: Bounds(*map(over_steps, each.bounds)) for each in self.loops}

    def is_nonnegative(self, form: Formula, ranges: Ranges | None = None) -> bool:
        """Whether it provably is, throughout the ranges and at each step of the open blocks."""
        return are_impossible([-form - 1, *inequalities(self._steps), *inequalities(ranges or {})])

    def greatest(self, form: Formula, at: Position) -> Formula:
        """An upper bound for all steps of the open blocks."""
        if found := upper_bound(over_steps(form), self._steps):
            return found
        message = "the gradient needs room for the longest range here, but its bounds are not affine in the steps"
        raise ProgramError(message, at, "Give the widest range, and guard the value.")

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

    def assign(self, target: SymbolicTensor, indices: Sequence[str], value: Expr) -> None:
        self.nests.append(target.assigned(indices, value))

    def fill(self, target: SymbolicTensor, reduction: Reduction | None = None) -> None:
        self.assign(target, self.indices_for([None] * len(target.shape)), neutral(reduction, target.dtype))

    def define(self, nest: SymbolicNest) -> None:
        """Add a tensor's first nest. One that does not cover it needs another before it, to fix the shape."""
        if not nest.covers:
            self.fill(nest.target, nest.reduction)
            nest = replace(nest, reset=not has_steps(*nest.subscripts))  # where the language refuses a `!`
        self.nests.append(nest)

    def add_up(self, target: SymbolicTensor, nests: Sequence[SymbolicNest], is_declared: bool = False) -> None:
        """Define a tensor as the sum of what the nests give it."""
        if not nests:
            self.fill(target)
        elif is_declared:
            self.nests.append(nests[0])
        else:
            self.define(nests[0])
        self.nests += [replace(nest, reduction="add", reset=False) for nest in nests[1:]]

    def fill_before(self, loop: SymbolicLoop, target: SymbolicTensor) -> None:
        """With zeros, before the outermost block that holds this one."""
        at = next(at for at, each in enumerate(self._outermost) if isinstance(each, SymbolicLoop) and each.holds(loop))
        self.fill(target)
        self._outermost.insert(at, self.nests.pop())

    def reduce_like(self, nest: SymbolicNest, name: str, reduction: Reduction, value: Expr) -> Expr:
        """Another reduction over the same iterations, as those read it."""
        target = self.tensor(f"{nest.target.name}_{name}", value.dtype, nest.target.shape)
        self.define(replace(nest, target=target, reduction=reduction, value=value))
        return target.read(nest.subscripts)


def _variants(name: str, separator: str) -> Iterator[str]:
    yield name
    yield from (f"{name}{separator}{serial}" for serial in count(2))
