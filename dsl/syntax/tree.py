"""The syntax tree: a program as it was written, before any name is resolved."""

from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position
from polyevo.dsl.expr import COMPARISONS
from polyevo.dsl.sized import Reduction

TYPE_NAMES: dict[str, DType] = {dtype.value: dtype for dtype in DType} | {
    "float": DType.FLOAT32,
    "double": DType.FLOAT64,
    "half": DType.FLOAT16,
    "int": DType.INT32,
    "byte": DType.UINT8,
}
NAMED_NUMBERS = ("inf", "nan")
REDUCTIONS: dict[str, Reduction] = {
    "+=": "add",
    "*=": "mul",
    "min=": "min",
    "max=": "max",
    "argmin=": "argmin",
    "argmax=": "argmax",
}
REDUCTION_SYMBOLS = {reduction: symbol for symbol, reduction in REDUCTIONS.items()}
BINARY_OPERATORS = {
    **{"||": "or", "&&": "and", "<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "mod"},
    **{"|": "bitor", "^": "bitxor", "&": "bitand", "<<": "shl", ">>": "shr"},
}
_LEVELS = ("?", "||", "&&", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / %")
PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
PREFIX_OPERATORS = {"-": "neg", "!": "not", "~": "bitnot"}
SYMBOLS = {op: symbol for symbol, op in (*BINARY_OPERATORS.items(), *PREFIX_OPERATORS.items(), ("?", "select"))}


@dataclass(frozen=True, eq=False)
class Node:
    position: Position
    operands: tuple["Node", ...]
    nesting: int  # of calls, casts, prefixes and `?:`; a chain of binary operators is flat


@dataclass(frozen=True, eq=False)
class Number(Node):
    value: int | float


@dataclass(frozen=True, eq=False)
class Name(Node):
    name: str


@dataclass(frozen=True, eq=False)
class ExtentOf(Node):
    """`tensor.axis`"""

    tensor: str
    axis: int


@dataclass(frozen=True, eq=False)
class Invocation(Node):
    """A read, a builtin or a call of a def."""

    name: str


@dataclass(frozen=True, eq=False)
class BuiltinCall(Invocation):
    """One that comes from a called def, and means the builtin even where the caller has a tensor of that name."""


@dataclass(frozen=True, eq=False)
class Dots(Node):
    """`...`, the first of some dimensions or subscripts."""


@dataclass(frozen=True, eq=False)
class GenericConversion(Node):
    type_parameter: str


@dataclass(frozen=True, eq=False)
class Conversion(Node):
    dtype: DType


@dataclass(frozen=True, eq=False)
class Operation(Node):
    """A prefix or binary operator, or `?` with three operands."""

    symbol: str
    is_bracketed: bool = False  # noted only for a comparison


def is_comparison(node: Node) -> bool:
    return isinstance(node, Operation) and BINARY_OPERATORS.get(node.symbol) in COMPARISONS


@dataclass(frozen=True)
class Interval:
    position: Position
    name: str
    low: Node
    high: Node


@dataclass(frozen=True)
class Binding:
    position: Position
    name: str
    value: Node


@dataclass(frozen=True)
class Exists:
    value: Node


Clause = Interval | Binding | Exists


@dataclass(frozen=True, eq=False)
class ForHeader:
    """`for step in low:high`. The statements of one block share one such object."""

    position: Position
    step: str
    low: Node
    high: Node


@dataclass(frozen=True)
class SizeMatch:
    """Two sizes that an expanded call needs to be equal. It has no text, since it changes no answer."""

    position: Position
    actual: Node
    wanted: Node
    subject: str  # what has each size, for the message
    origin: str


@dataclass(frozen=True)
class Assignment:
    position: Position
    target: str
    subscripts: tuple[Node, ...]
    reduction: Reduction | None
    reset: bool
    value: Node
    clauses: tuple[Clause, ...] = ()
    equivalent: tuple[Node, ...] = ()  # the arguments after `<=>`
    blocks: tuple[ForHeader, ...] = ()  # around it, outermost first
    more_targets: tuple[str, ...] = ()  # of `A, B = name(...)`
    matches: tuple[SizeMatch, ...] = ()

    @property
    def targets(self) -> tuple[str, ...]:
        return self.target, *self.more_targets

    @property
    def local_names(self) -> set[str]:
        """The names that the clauses introduce, and those that stand bare on the left."""
        bare = {subscript.name for subscript in self.subscripts if isinstance(subscript, Name)}
        return bare | {clause.name for clause in self.clauses if not isinstance(clause, Exists)}


@dataclass(frozen=True)
class Declaration:
    position: Position
    name: str
    dtype: DType | None = None  # None for a bare name, and for a type parameter
    dimensions: tuple[Node, ...] = ()
    type_parameter: str | None = None
    is_frozen: bool = False


@dataclass(frozen=True)
class Definition:
    position: Position
    name: str
    parameters: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    statements: tuple[Assignment, ...]  # those in blocks too
    span: tuple[int, int] = (0, 0)  # of its text in the file
    is_relaxed: bool = False
    type_parameters: tuple[str, ...] = ()
