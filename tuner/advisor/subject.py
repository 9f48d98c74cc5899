"""What each rule is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from polyevo._core.dtypes import DType
from polyevo._core.errors import InternalError, Position
from polyevo._core.records import Device, GeneValue
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Apply, Cast, Expr, Read, rewrite, walk
from polyevo.dsl.program import Comprehension, Program, Size, Variable
from polyevo.dsl.sized import SizedProgram, Statement, bounds_of
from polyevo.dsl.unparse import program_text
from polyevo.polyhedral.facts import Facts
from polyevo.polyhedral.ir.nodes import constant, indices_of
from polyevo.tuner.advisor.counting import IterationCount, count_of
from polyevo.tuner.advisor.finding import Finding, Severity

_HOT_SHARE = 0.05  # of the iterations of the longest statement
_SHOWN_COLUMNS = 400  # a generated program may be one huge line


@dataclass(frozen=True, eq=False)
class Subject:
    """Statements go by their numbers in `sized`, which has none of a block that never runs, and may add fills."""

    program: Program
    sized: SizedProgram
    device: Device
    pin: Mapping[str, GeneValue]
    facts: Facts

    @property
    def is_gpu(self) -> bool:
        return self.device.kind == "cuda"

    @cached_property
    def counts(self) -> list[IterationCount]:
        return [count_of(statement, self.sized) for statement in self.sized.statements]

    @cached_property
    def iterations(self) -> list[int]:
        return [each.iterations for each in self.counts]

    @cached_property
    def statements(self) -> dict[int, Statement]:
        """Those that the user wrote."""
        return {number: each for number, each in enumerate(self.sized.statements) if each.origin is not None}

    @cached_property
    def hot_statements(self) -> dict[int, Statement]:
        """Those that take a noticeable share of the time."""
        running = {number: self.iterations[number] for number in self.facts.parallelism if number in self.statements}
        least = max(_HOT_SHARE * max(running.values(), default=0), 1)
        return {number: self.sized.statements[number] for number in running if running[number] >= least}

    def written(self, number: int) -> Comprehension:
        return self.program.statements[self._origin(number)]

    def _origin(self, number: int) -> int:
        origin = self.sized.statements[number].origin
        assert origin is not None
        return origin

    def spelt(self, number: int, statements: Sequence[Comprehension], new: Sequence[Variable] = ()) -> str | None:
        """Text to stand in a statement's place. None where the language has none, or it is in another def's names."""
        program = self.program
        if self.written(number).position.callers:
            return None
        changed = replace(
            program,
            statements=(*program.statements[: self._origin(number)], *statements),
            temporaries=(*program.temporaries, *new),
        )
        try:
            lines = [line.strip() for line in program_text(changed).splitlines()]
        except InternalError:
            return None
        return "\n".join([line for line in lines if not line.endswith(("{", "}"))][-len(statements) :])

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
    """Advice that ends in a colon leads to the rewrite, which is shown below it."""
    if not rewrite and advice.endswith(":"):
        advice = f"{advice[:-1]}."
    advice += "".join(f"\n    {statement}" for statement in (rewrite or "").splitlines())
    message += f" (in the call on line {at.callers[-1].line})" if at.callers else ""
    text = at.text if len(at.text) <= _SHOWN_COLUMNS else ""
    return Finding(code, severity, at.line, at.column, value, message, advice, rewrite, text)


def reads_in(*roots: Expr) -> list[Read]:
    return [node for node in walk(*roots) if isinstance(node, Read)]


def reads_of(statement: Statement | Comprehension) -> list[Read]:
    return reads_in(*statement.subscripts, statement.value, *bounds_of(statement.ranges))


def shown(root: Expr, statement: Statement) -> str:
    """A part of a sized statement, with its steps by their names."""
    names: dict[Expr, Expr] = {block.step: Size(DType.INT64, block.name) for block in statement.blocks}
    return expr_text(rewrite(root, lambda node: names.get(node, node)))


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
