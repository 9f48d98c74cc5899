"""Prints a program for people to read."""

from collections import Counter
from collections.abc import Sequence

import torch

from polyevo.torch._lowering.program import Program, Statement
from polyevo.torch._lowering.subscripts import Division, Index, Linear
from polyevo.torch._lowering.terms import (
    TYPE_NAMES,
    Apply,
    Literal,
    Position,
    Read,
    Tensor,
    Term,
    atoms_in,
    parts_of,
    typed,
    walk,
)

_WIDTH = 110
_WIDEST_VALUE = 50
_CONTINUED = " " * 8
_INDEX_NAMES = "ijklmnpq"
_CHOICE, _COMPARISON, _SUM, _PRODUCT, _PREFIX, _ATOM = 0, 3, 4, 5, 6, 7
_BINDING = {
    **{"||": 1, "&&": 2, "+": _SUM, "-": _SUM},
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), _COMPARISON),
    **dict.fromkeys("*/%", _PRODUCT),
}

Text = tuple[str, int]  # with how tightly it binds


def print_program(program: Program, inputs: Sequence[Tensor], name: str) -> str:
    outputs = [*program.outputs.values(), *program.refusals]
    names = _distinct_names([*inputs, *outputs, *(statement.target.tensor for statement in program.statements)])

    def declared(tensors: Sequence[Tensor]) -> list[str]:
        shapes = [f"({', '.join(map(str, each.shape))})" if each.shape else "" for each in tensors]
        return [f"{TYPE_NAMES[t.dtype]}{shape} {names[t]}" for t, shape in zip(tensors, shapes, strict=True)]

    takes, gives = _listed(f"def {name}(", declared(inputs), ")"), _listed("-> (", declared(outputs), ") {")
    heading = f"{takes} {gives}" if len(takes + gives) < _WIDTH else f"{takes}\n{_CONTINUED}{gives}"
    return "\n".join([heading, *(_Printer(each, names).text() for each in program.statements), "}"])


def _listed(opening: str, items: Sequence[str], closing: str) -> str:
    lines = [opening + items[0]]
    for item in items[1:]:
        lines[-1:] = (
            [f"{lines[-1]}, {item}"] if len(lines[-1] + item) < _WIDTH else [f"{lines[-1]},", _CONTINUED + item]
        )
    return "\n".join(lines) + closing


def _distinct_names(tensors: Sequence[Tensor]) -> dict[Tensor, str]:
    counts: Counter[str] = Counter()
    names = {}
    for tensor in dict.fromkeys(tensors):
        counts[tensor.name] += 1
        names[tensor] = tensor.name + (str(counts[tensor.name]) if counts[tensor.name] > 1 else "")
    return names


class _Printer:
    """For one statement. Values that repeat or are long go into its `where` clauses."""

    def __init__(self, statement: Statement, tensors: dict[Tensor, str]) -> None:
        self.statement = statement
        self.tensors = tensors
        self.terms = [*walk(statement.target), *walk(statement.value)]
        self.uses = Counter(part for term in set(self.terms) for part in parts_of(term))
        indices = dict.fromkeys(atom for atom in atoms_in(statement.target, statement.value) if isinstance(atom, Index))
        self.indices = {each: _INDEX_NAMES[n] if n < len(_INDEX_NAMES) else f"i{n}" for n, each in enumerate(indices)}
        self.printed: dict[Term, Text] = {}
        self.clauses: list[str] = []

    def text(self) -> str:
        statement = self.statement
        line = f"    {self.bare(statement.target)[0]} {statement.assign} {self.bare(typed(statement.value))[0]}"
        ranges = [f"{name} in 0:{index.extent}" for index, name in self.indices.items() if not self.is_inferred(index)]
        clauses = self.clauses + [", ".join(ranges)] * bool(ranges)
        if not clauses:
            return line
        if len(single := f"{line} where {', '.join(clauses)}") <= _WIDTH:
            return single
        return f"{line}\n{_CONTINUED}where " + f",\n{_CONTINUED}      ".join(clauses)

    def is_inferred(self, index: Index) -> bool:
        """Whether its reads all run through whole dimensions, and no guard on subscripts makes that doubtful."""
        tested = [part for each in self.terms if each.dtype is torch.bool for part in parts_of(each)]
        if any(isinstance(each, Position) for each in tested):
            return False
        reads = [each for each in walk(self.statement.value) if isinstance(each, Read)]
        uses = {
            use for each in reads for use in zip(each.at, each.tensor.shape, strict=True) if index in use[0].atoms()
        }
        return uses == {(Linear.of(index), index.extent)}

    def term(self, term: Term, binding: int = _CHOICE) -> str:
        if term not in self.printed:
            text, _ = self.printed[term] = self.bare(term)
            is_cast = isinstance(term, Apply) and term.op in TYPE_NAMES.values() and len(text) < _WIDEST_VALUE // 2
            if isinstance(term, Apply) and not is_cast and (self.uses[term] > 1 or len(text) > _WIDEST_VALUE):
                self.printed[term] = f"t{len(self.clauses)}", _ATOM
                self.clauses.append(f"{self.printed[term][0]} = {text}")
        text, own = self.printed[term]
        return text if own >= binding else f"({text})"

    def bare(self, term: Term) -> Text:
        match term:
            case Literal(dtype=torch.bool):
                return f"bool({term.text})", _ATOM
            case Literal():
                return term.text, _PREFIX
            case Read():
                subscripts = ", ".join(self.subscript(each)[0] for each in term.at)
                return self.tensors[term.tensor] + (f"({subscripts})" if term.at else ""), _ATOM
            case Position():
                return self.subscript(term.subscript)
            case Apply(op="?", operands=(condition, chosen, otherwise)):
                return f"{self.term(condition, 1)} ? {self.term(chosen, 1)} : {self.term(otherwise)}", _CHOICE
            case Apply(op="-" | "!", operands=(operand,)):
                return term.op + self.term(operand, _ATOM), _PREFIX
            case Apply(operands=(left, right)) if binding := _BINDING.get(term.op):
                first = self.term(left, binding + (binding == _COMPARISON))
                return f"{first} {term.op} {self.term(right, binding + 1)}", binding
        assert isinstance(term, Apply)
        return f"{term.op}({', '.join(map(self.term, term.operands))})", _ATOM

    def subscript(self, subscript: Linear) -> Text:
        parts = [(factor, self.atom(atom, abs(factor))) for atom, factor in subscript.terms]
        if subscript.constant or not parts:
            parts.append((subscript.constant, str(abs(subscript.constant))))
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if factor < 0 else '+'} {part}" for factor, part in parts)
        if parts[0][0] < 0:
            return f"0 {text}", _SUM
        return text.removeprefix("+ "), _SUM if len(parts) > 1 else _PRODUCT

    def atom(self, atom: Index | Division | Term, factor: int) -> str:
        if isinstance(atom, Division):
            dividend, binding = self.subscript(atom.dividend)
            text = f"{dividend if binding > _SUM else f'({dividend})'} {atom.op} {atom.divisor}"
            return text if factor == 1 else f"{factor} * ({text})"
        text = self.indices[atom] if isinstance(atom, Index) else self.term(atom, _PREFIX)
        return text if factor == 1 else f"{factor} * {text}"
