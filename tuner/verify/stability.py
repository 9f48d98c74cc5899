"""The inputs that decide whether a recurrence or a block blows up, and values of them with which it does not."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read, walk
from polyevo.dsl.reference.grid import Grid
from polyevo.dsl.reference.listing import usual_lengths
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.tuner.verify.reading import definitions_of, reads_of, uncast, values_read

_MEMORY = 4096  # steps, in inputs that last
_NEVER_NEGATIVE = frozenset({"exp", "exp2", "sigmoid", "sqrt", "rsqrt", "fabs", "abs", "log1p", "log"})


@dataclass(frozen=True)
class Gain:
    """An input that scales what is fed back."""

    terms: float = 1.0  # how many earlier values it scales into one new one
    sign: int = 0  # unless 0, it is part of an exponent, which this sign keeps below 0
    is_lost_share: bool = False  # as `a` is in `(1 - a) * earlier`
    has_pivots: bool = False  # its diagonal is divided by


def feedback_statements(sized: SizedProgram) -> list[Statement]:
    return [each for each in sized.statements if each.blocks or each.is_recurrence]


def gains_of(sized: SizedProgram) -> dict[str, Gain]:
    search, statements = _GainSearch(sized), feedback_statements(sized)
    for statement in statements:
        partners = [each for each in statements if each is statement or each.blocks[:1] == statement.blocks[:1] != ()]
        search.follow(statement, partners)
    return search.gains


def gain_values(rng: np.random.Generator, size: int, gain: Gain, is_lasting: bool) -> NDArray[Any]:
    """If `is_lasting`, an element counts for thousands of steps, so that a carry that is lost on the way shows."""
    values = rng.uniform(0.1, 0.9, size)
    if gain.sign:
        return values * gain.sign / (_MEMORY if is_lasting and gain.sign < 0 else 1)
    if is_lasting:
        values = values / _MEMORY if gain.is_lost_share else 1 - values / _MEMORY
    is_signed = gain.terms > 2 and size > 1
    return np.asarray(values / gain.terms * (rng.choice([-1, 1], size) if is_signed else 1))


class _GainSearch:
    def __init__(self, sized: SizedProgram) -> None:
        self._sized, self._definitions = sized, definitions_of(sized)
        self.gains: dict[str, Gain] = {}
        self._weights: dict[str, float] = {}  # of a block's temporaries: how many earlier values each element sums
        self._seen: set[tuple[Expr, Gain]] = set()

    def follow(self, statement: Statement, partners: list[Statement]) -> None:
        """`partners` are the statements of its block."""
        fresh = {name for each in partners for block in each.blocks for name in block.temporaries}
        state = {each.target: 1.0 for each in partners if each.target not in fresh or each.is_recurrence}
        state |= {name: weight for name, weight in self._weights.items() if name in fresh and name not in state}
        lengths = usual_lengths(self._sized, statement, Grid.of(statement, (None,) * len(statement.subscripts)))
        summed = lengths.keys() - {getattr(each, "name", "") for each in statement.subscripts}
        terms = math.prod(lengths[index] for index in summed) if statement.reduction == "add" else 1
        weights, products = dict[Expr, float](), list[tuple[Expr, float]]()
        for node in walk(statement.value):
            own = [weights[operand] for operand in node.operands]
            weights[node] = state.get(node.tensor, 0.0) if isinstance(node, Read) else max(own, default=0.0)
            if isinstance(node, Apply) and node.op in ("add", "sub"):
                weights[node] = sum(own)
            elif isinstance(node, Apply) and node.op in ("mul", "fma") and (own[0] > 0) != (own[1] > 0):
                factor, weight = uncast(node.arguments[own[0] > 0]), max(own[:2])
                is_number = isinstance(factor, Const)
                weights[node] = (weight * abs(factor.value) if isinstance(factor, Const) else 1.0) + sum(own[2:])
                products += [] if is_number else [(factor, weight)]
        for factor, weight in products:
            self._note(factor, Gain(max(weight * terms * len(products), 1.0)))
        self._weights[statement.target] = 1.0 if products else weights[statement.value] * terms
        self._note_pivots(statement)

    def _note(self, node: Expr, gain: Gain) -> None:
        if (node, gain) in self._seen:
            return
        self._seen.add((node, gain))
        match node:
            case Read(tensor=name) if name in self._definitions:
                self._note(self._definitions[name].value, gain)
            case Read(tensor=name) if name in self._sized.inputs and node.dtype.is_float:
                if name not in self.gains or (gain.terms > self.gains[name].terms and not self.gains[name].has_pivots):
                    self.gains[name] = gain
            case Cast(operand=operand):
                self._note(operand, gain)
            case Apply(op="exp" | "exp2", arguments=(exponent,)) if not gain.sign:
                self._note(exponent, Gain(sign=-1))
            case Apply(op="neg", arguments=(operand,)):
                self._note(operand, Gain(sign=-gain.sign) if gain.sign else gain)
            case Apply(op="sub", arguments=(Const(), lost)) if not gain.sign:
                self._note(lost, Gain(is_lost_share=not gain.is_lost_share))
            case Apply(op="mul", arguments=(left, right)) if gain.sign:
                left, right = (right, left) if self._sign_of(right) else (left, right)
                self._note(right, Gain(sign=gain.sign * (self._sign_of(left) or 1)))
                self._note(left, Gain(sign=self._sign_of(left) or 1))
            case Apply(op="add" | "mul" | "select" | "div" as op, arguments=arguments):
                for operand in {"select": arguments[1:], "div": arguments[:1]}.get(op, arguments):
                    self._note(operand, gain)

    def _sign_of(self, node: Expr) -> int:
        """0 where inputs decide it. A logarithm in an exponent's factor is most often a softplus."""
        match uncast(node):
            case Const(value=value):
                return 1 if value >= 0 else -1
            case Read(tensor=name) if name in self._definitions:
                return self._sign_of(self._definitions[name].value)
            case Apply(op="neg", arguments=(operand,)):
                return -self._sign_of(operand)
            case Apply(op=op):
                return int(op in _NEVER_NEGATIVE)
        return 0

    def _note_pivots(self, statement: Statement) -> None:
        """A step that reads a diagonal is most often one of a factorization or a triangular solve."""
        for read in reads_of(statement):
            if len(read.subscripts) > 1 and read.subscripts[-1] is read.subscripts[-2]:
                writers = (each.value for each in self._sized.statements if each.target == read.tensor)
                for name in {read.tensor}.union(*map(values_read, writers)).intersection(self._sized.inputs):
                    shape = self._sized.tensors[name].shape
                    if self._sized.tensors[name].dtype.is_float and len(shape) > 1 and shape[-1] == shape[-2]:
                        self.gains[name] = Gain(terms=max(shape[-1], 1), has_pivots=True)
