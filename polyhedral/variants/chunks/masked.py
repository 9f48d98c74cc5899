"""Proves that a panel's points add nothing where a margin is negative, so that they may be skipped.

It follows what the guards give there through the matrices: `-inf - Top` is -inf, its `exp` is 0, and `0 / Z * V` is 0.
Such a step holds only while its other operand is finite. Those are the proof's premises, which the kernel tests.
"""

import math
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, Index, Read, walk
from polyevo.dsl.folding import FLOAT_OPERATORS, fold_floats
from polyevo.dsl.sized import PLACES, SizedProgram, Statement, identity
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import integer, is_affine
from polyevo.polyhedral.ir.guards import data_indices, intervals_of, sizes_of
from polyevo.polyhedral.ir.nodes import compared, constant, indices_of, negation
from polyevo.polyhedral.variants.chunks.panels import Panel
from polyevo.polyhedral.variants.editing import exceeds, reads_of
from polyevo.polyhedral.variants.margins import in_terms_of, margins_of

_LARGEST = 1e37  # that a float32 surely holds, whatever the order of a sum
_WITHIN_ONE = frozenset({"tanh", "sin", "cos", "sigmoid", "erf"})
_NO_LARGER = frozenset({"neg", "fabs", "abs", "min", "max", "fmin", "fmax"})

Breach = tuple[int, Expr]  # a condition that must not hold at any point of the statement with this number


@dataclass(frozen=True)
class _Fixed:
    value: float
    unless: tuple[Breach, ...] = ()


@dataclass(frozen=True)
class _Bound:
    """At most `scale * limit ** degree` in magnitude, while no leaf reaches a limit of 1 or more."""

    scale: float
    degree: int = 0
    leaves: tuple[tuple[int, Expr], ...] = ()
    unless: tuple[Breach, ...] = ()

    def joined(self, other: "_Bound", *, is_product: bool = False) -> "_Bound":
        scale = self.scale * other.scale if is_product else self.scale + other.scale
        degree = self.degree + other.degree if is_product else max(self.degree, other.degree)
        leaves, unless = dict.fromkeys(self.leaves + other.leaves), dict.fromkeys(self.unless + other.unless)
        return _Bound(max(scale, self.scale, other.scale), degree, tuple(leaves), tuple(unless))

    @property
    def unless_finite(self) -> tuple[Breach, ...] | None:
        if self.scale > math.sqrt(_LARGEST):
            return None
        limit = (_LARGEST / max(self.scale, 1)) ** (1 / max(self.degree, 1))
        limit = math.inf if (self.scale, self.degree) == (1, 1) else 10.0 ** math.floor(math.log10(limit))
        return self.unless + tuple((number, exceeds(leaf, limit)) for number, leaf in self.leaves)


def breaches_of(program: SizedProgram, panel: Panel, margin: Expr) -> tuple[Breach, ...] | None:
    """What would make the points matter. None where they may matter anyway."""
    matrices: dict[str, tuple[_Fixed | None, _Bound | None]] = {}
    found: list[Breach] = []
    for number in (each for each in panel.inside if each in panel.columns.indices):
        statement = program.statements[number]
        outside = _Outside(program, panel, number, margin, matrices)
        if statement.reduction in PLACES or outside.skips_a_check():
            return None
        if statement.target in panel.matrices:
            matrices[statement.target] = outside.matrix()
            continue
        known, dtype = outside.known(statement.value), statement.value.dtype
        is_first = all(each.target != statement.target for each in program.statements[:number])
        if not known or not (statement.reduction or is_first):
            return None
        if known.value != (identity(statement.reduction, dtype) if statement.reduction else 0):
            return None
        found += known.unless
    return tuple(dict.fromkeys(found))


class _Outside:
    """One statement, at the points where the margin is negative."""

    def __init__(
        self,
        program: SizedProgram,
        panel: Panel,
        number: int,
        margin: Expr,
        matrices: dict[str, tuple[_Fixed | None, _Bound | None]],
    ) -> None:
        self.program, self.panel, self.number, self.margin, self.matrices = program, panel, number, margin, matrices
        self.statement: Statement = program.statements[number]
        self.row, self.column = panel.rows.indices[number], panel.columns.indices[number]
        self.intervals = intervals_of(self.statement)
        self._known: dict[Expr, _Fixed | None] = {}
        self._bounds: dict[Expr, _Bound | None] = {}

    def skips_a_check(self) -> bool:
        """A bad index in a skipped term must still raise."""
        subscripts = [*self.statement.subscripts, *(s for read in reads_of(self.statement) for s in read.subscripts)]
        return bool(data_indices(self.statement)) or not all(map(is_affine, subscripts))

    def matrix(self) -> tuple[_Fixed | None, _Bound | None]:
        """What the target then holds."""
        statement, tensor = self.statement, self.program.tensors[self.statement.target]
        ranges = {each.index: each for each in statement.ranges}
        own = [ranges.pop(each.name, None) if isinstance(each, Index) else None for each in statement.subscripts]
        if [each and (each.low, each.high) for each in own] != [(integer(0), formula(s)) for s in sizes_of(tensor)]:
            return None, None
        value = statement.value
        if statement.reduction and not statement.reset and not ranges:
            old = Read(tensor.dtype, tensor.name, statement.subscripts, statement.position)
            value = Apply(value.dtype, statement.reduction, (Cast(value.dtype, old), value))
        elif statement.reduction:
            if statement.reduction != "add" or not statement.reset:
                return None, None
            terms = math.prod(self.intervals.indices[name][1] - self.intervals.indices[name][0] + 1 for name in ranges)
            known, bound = self.known(value), self.bound(value)
            bound = bound and bound.joined(_Bound(terms), is_product=True)
            return known if known and known.value == 0 else None, bound if tensor.dtype is value.dtype else None
        stored = Cast(tensor.dtype, value) if tensor.dtype is not value.dtype else value
        return self.known(stored), self.bound(stored)

    def known(self, node: Expr) -> _Fixed | None:
        if node not in self._known:
            self._known[node] = self._find(node)
        return self._known[node]

    def _find(self, node: Expr) -> _Fixed | None:
        if node.dtype is DType.BOOL:
            for outcome in True, False:
                if any(in_terms_of(each, self.row, self.column) is self.margin for each in margins_of(node, outcome)):
                    return _Fixed(not outcome)
        match node:
            case Const(value=value) if value in (0, 1, -1, math.inf, -math.inf):  # no type rounds these
                return _Fixed(value)
            case Read(tensor=name):
                return self.matrices.get(name, (None, None))[0]
            case Cast(operand=operand) if known := self.known(operand):
                return known if node.dtype.is_float or known.value in (0, 1) else None
            case Apply(op="select", arguments=(test, then, otherwise)):
                if decided := self.known(test):
                    arm = self.known(then if decided.value else otherwise)
                    return arm and _Fixed(arm.value, decided.unless + arm.unless)
                first, second = self.known(then), self.known(otherwise)
                is_same = first and second and first.value == second.value
                return _Fixed(first.value, first.unless + second.unless) if first and second and is_same else None
            case Apply():
                return self._applied(node)
        return None

    def _applied(self, node: Apply) -> _Fixed | None:
        op, operands = node.op, [self.known(each) for each in node.arguments]
        known = [each for each in operands if each]
        if len(known) == len(operands) and (
            op == "not" or (op in FLOAT_OPERATORS and node.arguments[0].dtype.is_float)
        ):
            value = not known[0].value if op == "not" else fold_floats(op, *(each.value for each in known))
            unless = tuple(dict.fromkeys(breach for each in known for breach in each.unless))
            return _Fixed(value, unless) if value in (0, 1, -1, math.inf, -math.inf) else None
        if len(operands) != 2:
            return None
        for place, own in enumerate(operands):
            if own and (more := self._absorbs(op, own.value, place, node.arguments[1 - place])) is not None:
                stand_ins = (own.value, 1.0)[:: -1 if place else 1]
                return _Fixed(fold_floats(op, *stand_ins), own.unless + more)
        return None

    def _absorbs(self, op: str, value: float, place: int, other: Expr) -> tuple[Breach, ...] | None:
        """Unless these hold, the other operand could as well be 1."""
        if op == "mul" and value == 0 and other.dtype.is_integer:
            return ()
        if (op == "mul" and value == 0) or (math.isinf(value) and (op in ("add", "sub") or op in COMPARISONS)):
            bound = self.bound(other)
            return bound.unless_finite if bound else None
        if not other.dtype.is_float or not self._is_leaf(other) or op not in ("mul", "div") or (op == "div" and place):
            return None
        if value == 0:
            return (
                (self.number, negation(compared("gt", Apply(other.dtype, "fabs", (other,)), constant(other.dtype, 0)))),
            )
        is_positive = compared("gt", other, constant(other.dtype, 0))
        return ((self.number, exceeds(other)), (self.number, negation(is_positive))) if math.isinf(value) else None

    def _is_leaf(self, node: Expr) -> bool:
        """Whether one cheap pass can test it: it is no value of a row and a column, unless it is read as one."""
        if not isinstance(node, Read) and {self.row, self.column} <= indices_of(node):
            return False
        reads = [each for each in walk(node) if isinstance(each, Read)]
        written = {self.program.statements[each].target for each in self.panel.inside}
        for read in reads:
            sizes = sizes_of(self.program.tensors[read.tensor])
            if not all(
                self.intervals.is_inside(s, formula(size)) for s, size in zip(read.subscripts, sizes, strict=True)
            ):
                return False
        return self.column not in indices_of(node) or all(each.tensor not in written for each in reads)

    def bound(self, node: Expr) -> _Bound | None:
        if node not in self._bounds:
            self._bounds[node] = self._find_bound(node)
        return self._bounds[node]

    def _find_bound(self, node: Expr) -> _Bound | None:
        if not node.dtype.is_float:
            return _Bound(1 if node.dtype is DType.BOOL else max(map(abs, self.intervals.of(node))))
        if isinstance(node, Const):
            return _Bound(abs(node.value)) if math.isfinite(node.value) else None
        if known := self.known(node):
            return _Bound(1, unless=known.unless) if math.isfinite(known.value) else None
        if self._is_leaf(node):
            return _Bound(1, 1, ((self.number, node),))
        match node:
            case Read(tensor=name):
                return self.matrices.get(name, (None, None))[1]
            case Cast(operand=operand) if node.dtype is node.dtype.computed:
                return self.bound(operand)
            case Apply(op="div", arguments=(left, right)):
                inverse = _Bound(1, 1, ((self.number, Apply(node.dtype, "div", (constant(node.dtype, 1), right))),))
                bound = self.bound(left) if self._is_leaf(right) else None
                return bound and bound.joined(inverse, is_product=True)
            case Apply(op="select", arguments=(test, then, otherwise)):
                if not (decided := self.known(test)):
                    return self._joined([then, otherwise])
                bound = self.bound(then if decided.value else otherwise)
                return bound and bound.joined(_Bound(0, unless=decided.unless))
            case Apply(op=op, arguments=arguments) if op in _WITHIN_ONE:
                bound = self.bound(arguments[0])
                return _Bound(1, unless=unless) if bound and (unless := bound.unless_finite) is not None else None
            case Apply(op=op, arguments=arguments) if op in ("add", "sub", "mul") or op in _NO_LARGER:
                return self._joined(list(arguments), is_product=op == "mul")
        return None

    def _joined(self, nodes: list[Expr], *, is_product: bool = False) -> _Bound | None:
        total = self.bound(nodes[0])
        for node in nodes[1:]:
            other = self.bound(node)
            total = total and other and total.joined(other, is_product=is_product)
        return total
