"""Names in expressions: from syntax to typed values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.check.promotion import Value, ValueKind, element, explicit_cast, literal, operate, subscript
from polyevo.dsl.check.traps import chained_comparison, floored_operand
from polyevo.dsl.expr import Index, Read
from polyevo.dsl.limits import MAX_INDICES
from polyevo.dsl.program import Extent, Size, StepName, Variable
from polyevo.dsl.sized import Reduction
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.near_misses import FOREIGN_WORDS, suggestion


class OtherDefs(NamedTuple):
    """The defs of the text, for messages."""

    order: Mapping[str, int]
    own: int  # the place of the one that is being checked


@dataclass
class Scope:
    """What a statement can see."""

    sizes: dict[str, None]  # an ordered set
    defined: dict[str, Variable]  # the parameters, and the tensors that earlier statements assign
    declared: dict[str, Variable]  # the outputs that have a declaration
    assigned: dict[str, set[Reduction | None]]  # the targets of all statements, and how those assign them
    outputs: frozenset[str]
    defs: OtherDefs
    steps: dict[str, StepName] = field(default_factory=dict)  # of the blocks around the statement
    expired: dict[str, Position] = field(default_factory=dict)  # the temporaries of ended blocks, and those blocks
    traps: list[ProgramError] = field(default_factory=list)
    chains: list[ProgramError] = field(default_factory=list)  # the traps of the form `a < b < c`

    def refuse(self, trap: ProgramError | None) -> None:
        self.traps += [trap] if trap else []

    def __contains__(self, name: str) -> bool:
        return name in self.sizes or name in self.defined or name in self.steps

    def unavailable(self, name: str, at: Position) -> ProgramError:
        """For a tensor that some statement assigns, but that this one cannot see."""
        if name not in self.expired:
            return read_too_early(name, at)
        message = f"`{name}` is a temporary of the block on line {self.expired[name].line}, and ends with it"
        return ProgramError(message, at, "To keep it, assign it before the block too.")

    def near_name(self, name: str) -> str | None:
        return suggestion(name, [*self.sizes, *self.defined]) or FOREIGN_WORDS.get(name.lower())


@dataclass
class Resolver:
    """Types the expressions of one statement, and notes the indices that they name."""

    scope: Scope
    local_names: set[str] = field(default_factory=set)
    indices: dict[str, Position] = field(default_factory=dict)
    # A value may be typed differently inside a subscript, so each binding has two: outside, and inside.
    bindings: dict[str, tuple[Value, Value]] = field(default_factory=dict)
    # In a statement that may be a recurrence: its target, and what a read of it gives.
    recurrent: tuple[Variable, Callable[[Read], Value]] | None = None

    def bind(self, binding: tree.Binding) -> None:
        outside = self.value(binding.value)
        if binding.name in self.indices:
            message = f"`{binding.name}` is used before `where` gives it a value"
            raise ProgramError(message, self.indices[binding.name], "A `where` value sees only the earlier ones.")
        self.bindings[binding.name] = (outside, self.value(binding.value, in_subscript=True))

    def value(self, root: tree.Node, in_subscript: bool = False) -> Value:
        values: list[Value] = []
        stack = [(root, in_subscript, False)]
        while stack:
            node, inside, expanded = stack.pop()
            if node.operands and not expanded:
                stack.append((node, inside, True))
                inside = inside or (isinstance(node, tree.Invocation) and self.is_read(node))
                stack.extend((operand, inside, False) for operand in reversed(node.operands))
            else:
                first = len(values) - len(node.operands)
                values[first:] = [self._combine(node, values[first:], inside)]
        return values[0]

    def index(self, name: str, position: Position) -> Value:
        self.indices.setdefault(name, position)
        if len(self.indices) > MAX_INDICES:
            message = f"this statement has more than the limit of {MAX_INDICES} indices"
            raise ProgramError(message, position, "Split it, with a temporary.")
        return Value(Index(DType.INT64, name), DType.INT32, ValueKind.EXACT, position)

    def _combine(self, node: tree.Node, operands: list[Value], inside: bool) -> Value:
        at = node.position
        match node:
            case tree.Name(name=name):
                return self._name(name, at, inside)
            case tree.Number(value=number):
                return literal(number, at)
            case tree.Operation(symbol="?"):
                return self._operate("select", operands, at, inside)
            case tree.Operation(symbol=symbol) if len(operands) == 2:
                if chain := chained_comparison(node, operands[1]):
                    self.scope.chains.append(chain)
                return self._operate(tree.BINARY_OPERATORS[symbol], operands, at, inside)
            case tree.Operation(symbol="+"):
                return explicit_cast(operands[0], DType.INT32, at) if operands[0].dtype is DType.BOOL else operands[0]
            case tree.Operation(symbol=symbol):
                return operate(tree.PREFIX_OPERATORS[symbol], operands, at, inside)
            case tree.Conversion(dtype=dtype):
                return explicit_cast(operands[0], dtype, at)
            case tree.Invocation(name=name) if self.recurrent and name == self.recurrent[0].name:
                target, value_of = self.recurrent
                check_rank(target, len(operands), at)
                return value_of(Read(target.dtype, name, tuple(map(subscript, operands)), at))
            case tree.Invocation(name=name) if self.is_read(node):
                return self._read(self.scope.defined[name], operands, at)
            case tree.Invocation(name=name):
                _check_arity(name, len(operands), at)
                return self._operate(name, operands, at, inside)
        assert isinstance(node, tree.ExtentOf)
        return self._extent(node)

    def _operate(self, op: str, operands: list[Value], at: Position, inside: bool) -> Value:
        result = operate(op, operands, at, inside)
        self.scope.refuse(floored_operand(op, operands))
        return result

    def _name(self, name: str, at: Position, inside: bool) -> Value:
        if name in self.bindings:
            return self.bindings[name][inside]
        if name in self.scope.defined:
            return self._read(self.scope.defined[name], [], at)
        if name in self.scope.steps:
            return Value(self.scope.steps[name], DType.INT32, ValueKind.EXACT, at)
        if name in self.scope.sizes:
            return Value(Size(DType.INT64, name), DType.INT32, ValueKind.EXACT, at)
        if name in tree.NAMED_NUMBERS and name not in self.local_names:
            return literal(float(name), at)
        return self.index(name, at)

    def is_read(self, call: tree.Invocation) -> bool:
        name, defs = call.name, self.scope.defs
        if isinstance(call, tree.BuiltinCall):
            return False
        if name in self.scope.defined or name in BUILTINS:
            return name in self.scope.defined
        if self.recurrent and name == self.recurrent[0].name:
            return True
        if name in self.scope.assigned:
            raise self.scope.unavailable(name, call.position)
        if name in self.scope or name in self.local_names:
            raise ProgramError(f"`{name}` is not a tensor", call.position, f"To multiply, write `{name} * (...)`.")
        if defs.order.get(name, -1) == defs.own:
            message = f"`{name}` cannot call itself"
            raise ProgramError(message, call.position, "Write a recurrence, or repeat statements with a `for` block.")
        if defs.order.get(name, -1) > defs.own:
            message = f"`{name}` is defined further down, but a def may use only those above it"
            raise ProgramError(message, call.position, f"Move `{name}` up.")
        known = [*self.scope.defined, *BUILTINS, *tree.TYPE_NAMES, *defs.order]
        without_suffix = name.lstrip("_").removesuffix("f")  # of C's `expf` and CUDA's `__expf`
        near = f"Did you mean `{without_suffix}`?" if without_suffix in BUILTINS else suggestion(name, known)
        cure = FOREIGN_WORDS.get(name) or near or "Make it a parameter, or assign it first."
        raise ProgramError(f"there is no tensor or builtin `{name}`", call.position, cure)

    def _read(self, tensor: Variable, subscripts: list[Value], at: Position) -> Value:
        check_rank(tensor, len(subscripts), at)
        if tensor.is_constant:
            return Value(Size(DType.INT64, tensor.name), tensor.dtype, ValueKind.EXACT, at)
        read = Read(tensor.dtype, tensor.name, tuple(map(subscript, subscripts)), at)
        return element(read, tensor, is_parameter=tensor.name not in self.scope.assigned)

    def _extent(self, node: tree.ExtentOf) -> Value:
        name, at = node.tensor, node.position
        tensor = self.scope.defined.get(name) or self.scope.declared.get(name)
        if name in self.scope.expired:
            raise self.scope.unavailable(name, at)
        if tensor is None:
            cure = suggestion(name, self.scope.defined) or "Only an input or an earlier tensor has known extents."
            raise ProgramError(f"there is no tensor `{name}` yet", at, cure)
        if node.axis >= tensor.rank:
            message = f"`{name}` has rank {tensor.rank}, so it has no dimension {node.axis}"
            raise ProgramError(message, at, "Dimensions count from 0.")
        return Value(Extent(DType.INT64, name, node.axis), DType.INT32, ValueKind.EXACT, at)


def read_too_early(name: str, at: Position) -> ProgramError:
    cure = "Assign it in an earlier statement. To add up values, reduce with `+=!`."
    return ProgramError(f"`{name}` is read before any statement has assigned it", at, cure)


def check_rank(tensor: Variable, count: int, at: Position) -> None:
    if count != tensor.rank:
        example = f"{tensor.name}({', '.join('ijklmnpqrstuvwxy'[: tensor.rank])})" if tensor.rank else tensor.name
        message = f"`{tensor.name}` has rank {tensor.rank}, but is given {count} subscript{'s' * (count != 1)}"
        raise ProgramError(message, at, f"Write it as in `{example}`.")


def _check_arity(name: str, count: int, at: Position) -> None:
    arity = BUILTINS[name].arity
    if count != arity:
        cure = f"Write `{name}({', '.join('xyzw'[:arity])})`."
        if name in ("min", "max"):
            cure += f" To reduce over an index, use a statement with `{name}=!`."
        raise ProgramError(f"`{name}` takes {arity} argument{'s' * (arity != 1)}, but is given {count}", at, cure)
