"""Typed expressions of a sized program.

Nodes are interned: equal expressions are one object. So comparing and hashing take constant time, a value named by
`where` is shared rather than copied, and `walk` and `rewrite` visit it once. Neither recurses, since a long flat sum is
a deep tree.

Nothing is implicit. The operands of an operator have one type, and every conversion is a `Cast`. Only `Read` and `Cast`
have a 16-bit float type. Arithmetic on indices and sizes alone is in int64, and is cast where it meets data.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any
from weakref import WeakValueDictionary

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position

_interned: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()


class _Interning(type):
    def __call__(cls, *values: object) -> Any:
        # A float goes by its text: 0.0 equals -0.0, and NaN does not equal itself.
        key = (cls, *(value.hex() if isinstance(value, float) else value for value in values))
        node = _interned.get(key)
        return node if node is not None else _interned.setdefault(key, super().__call__(*values))


@dataclass(frozen=True, eq=False)
class Expr(metaclass=_Interning):
    """A node. Give every field, and by position."""

    dtype: DType

    @property
    def operands(self) -> tuple["Expr", ...]:
        return ()

    def with_operands(self, operands: tuple["Expr", ...]) -> "Expr":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """A number. A float keeps the literal's full precision, to be rounded to `dtype` by whoever computes in it."""

    value: bool | int | float


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """An index of the statement; always int64."""

    name: str


@dataclass(frozen=True, eq=False)
class OpenSize(Expr):
    """A size or an integer constant that the kernel takes as it runs; always int64."""

    number: int  # its position among the program's open sizes
    least: int
    greatest: int
    typical: int | None = None  # what heuristics plan at, where calls have shown it


@dataclass(frozen=True, eq=False)
class Step(OpenSize):
    """The step of a `for` block. It is numbered after the open sizes, and `least` and `greatest` enclose its values."""


@dataclass(frozen=True, eq=False)
class Read(Expr):
    """An element of a tensor; a run-time scalar has no subscripts. Subscripts are int64."""

    tensor: str
    subscripts: tuple[Expr, ...]
    position: Position

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.subscripts

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Read(self.dtype, self.tensor, operands, self.position)


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    """Integers wrap. Float to integer truncates and saturates, and NaN gives 0. To bool is `!= 0`."""

    operand: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.operand,)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Cast(self.dtype, operands[0])


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """An operator or a builtin, the latter under its name in the language.

    The operators are add, sub, mul, div, mod, neg, lt, le, gt, ge, eq, ne, and, or, not, and select (condition, then,
    otherwise). `select` evaluates only the chosen arm; `and` and `or` short-circuit.

    The operators on bits are bitand, bitor, bitxor, bitnot, shl and shr. They wrap, and take integers of 32 or 64 bits,
    signed or not; the first three also take bools. `shr` is arithmetic on signed types. A count that is negative, or
    not less than the width, gives 0, or -1 for `shr` of a negative value.
    """

    op: str
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Apply(self.dtype, self.op, operands)


COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
SHIFTS = frozenset({"shl", "shr"})
BIT_OPERATORS = SHIFTS | {"bitand", "bitor", "bitxor", "bitnot"}


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct node once, operands before their users."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.operands))


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to each node, after its operands have been rewritten."""
    rewritten: dict[Expr, Expr] = {}
    for node in walk(root):
        operands = tuple(rewritten[operand] for operand in node.operands)
        rewritten[node] = rule(node if operands == node.operands else node.with_operands(operands))
    return rewritten[root]


def indices_of(*roots: Expr) -> tuple[str, ...]:
    """By first use."""
    return tuple(node.name for node in walk(*roots) if isinstance(node, Index))


def is_scattering(subscript: Expr) -> bool:
    return not isinstance(subscript, Index) and any(isinstance(node, Index | Read) for node in walk(subscript))
