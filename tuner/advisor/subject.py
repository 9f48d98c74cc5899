"""What each rule is given."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from polyevo._core.errors import Position
from polyevo._core.records import Device, GeneValue
from polyevo.dsl.expr import Apply, Cast, Expr, Read, walk
from polyevo.dsl.program import Comprehension, Program
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.polyhedral.facts import Facts, intervals_of, iterations
from polyevo.polyhedral.ir.nodes import constant, indices_of
from polyevo.tuner.advisor.finding import Finding, Severity

_HOT_SHARE = 0.05  # of the iterations of the longest statement
_SHOWN_COLUMNS = 400  # a generated program may be one huge line


@dataclass(frozen=True, eq=False)
class Subject:
    """`program` and `sized` have the same statements: the one as they were written, the other with their ranges."""

    program: Program
    sized: SizedProgram
    device: Device
    pin: Mapping[str, GeneValue]
    facts: Facts

    @property
    def is_gpu(self) -> bool:
        return self.device.kind == "cuda"

    @cached_property
    def iterations(self) -> list[int]:
        return [iterations(statement) for statement in self.sized.statements]

    @cached_property
    def hot_statements(self) -> dict[int, Statement]:
        """Those that take a noticeable share of the time, by number."""
        running = {number: self.iterations[number] for number in self.facts.parallelism}
        least = max(_HOT_SHARE * max(running.values(), default=0), 1)
        return {number: self.sized.statements[number] for number in running if running[number] >= least}

    def line(self, number: int) -> int:
        return self.sized.statements[number].position.line

    def new_names(self, stem: str) -> Iterator[str]:
        """Names for temporaries that the program does not use."""
        program = self.program
        taken = {*self.sized.tensors, *program.size_names, *(parameter.name for parameter in program.parameters)}
        taken.update(index for statement in program.statements for index in statement.index_positions)
        names = (f"{stem}{number if number > 1 else ''}" for number in count(1))
        return (name for name in names if name not in taken)


Rule = Callable[[Subject], Iterator[Finding]]


def finding(
    code: str, severity: Severity, at: Position, value: str, message: str, advice: str, rewrite: str | None = None
) -> Finding:
    """A rewrite is shown below the advice."""
    advice += "".join(f"\n    {statement}" for statement in (rewrite or "").splitlines())
    text = at.text if len(at.text) <= _SHOWN_COLUMNS else ""
    return Finding(code, severity, at.line, at.column, value, message, advice, rewrite, text)


def reads_in(*roots: Expr) -> list[Read]:
    return [node for node in walk(*roots) if isinstance(node, Read)]


def extents_of(statement: Statement) -> dict[str, int]:
    """How many values each index takes."""
    return {index: high - low + 1 for index, (low, high) in intervals_of(statement).indices.items()}


def factors_of(product: Expr) -> list[Expr]:
    """From left to right. Anything but a product is its own only factor."""
    factors, stack = [], [product]
    while stack:
        node = stack.pop()
        if _is_product(node):
            stack += reversed(node.operands)
        elif isinstance(node, Apply) and node.op == "neg" and node.dtype.is_float and _is_product(node.operands[0]):
            stack += [node.operands[0], constant(node.dtype, -1)]
        else:
            factors.append(node)
    return factors


def _is_product(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op == "mul"


def over_a_common_divisor(value: Expr, written: Comprehension) -> tuple[Expr, Expr | None]:
    """A term's dividend, and a divisor that all terms of a sum share, as in a mean. Other values have no divisor."""
    if isinstance(value, Apply) and value.op == "div" and value.dtype.is_float:
        dividend, divisor = value.operands
        if indices_of(divisor).isdisjoint(written.reduction_indices):
            return dividend, divisor
    return value, None


def uncast(node: Expr) -> Expr:
    while isinstance(node, Cast):
        node = node.operand
    return node
