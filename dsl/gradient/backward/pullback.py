"""Reverse mode within one expression: from the gradient of its value to those of its reads."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.check.promotion import cast
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read, walk
from polyevo.dsl.gradient.rules import has_derivative, is_flat_in, operand_gradient
from polyevo.dsl.gradient.substitution import negation, total


class Condition(NamedTuple):
    """Something that must hold for a gradient to flow. It may be evaluated only where the earlier ones hold."""

    test: Expr
    protects: bool  # whether the read may lie outside its tensor where this fails


Path = tuple[Condition, ...]


def varying_nodes(root: Expr, varying_tensors: Container[str]) -> set[Expr]:
    """The nodes that can have a derivative other than 0."""
    varying: set[Expr] = set()
    for node in walk(root):
        if isinstance(node, Read):
            varies = node.tensor in varying_tensors
        else:
            op = node.op if isinstance(node, Apply) else ""
            varies = any(each in varying and not is_flat_in(op, at) for at, each in enumerate(node.operands))
        if varies and node.dtype.is_float:
            varying.add(node)
    return varying


def pull_back(
    root: Expr, gradient: Expr, path: Path, varying_tensors: Container[str], at: Position
) -> Iterator[tuple[Read, Path, Expr]]:
    """The gradient of each read, once for each set of conditions under which the value depends on it."""
    varying = varying_nodes(root, varying_tensors)
    pending: dict[Expr, dict[Path, list[Expr]]] = {root: {path: [gradient]}} if root in varying else {}
    reads = []
    for node in reversed(list(walk(root))):
        for conditions, terms in pending.pop(node, {}).items():
            if isinstance(node, Read):
                reads.append((node, conditions, total(terms)))
                continue
            for operand, more, term in _operand_gradients(node, total(terms), varying, at):
                extended = tuple(dict.fromkeys([*conditions, *more]))
                pending.setdefault(operand, {}).setdefault(extended, []).append(term)
    return reversed(reads)


def _operand_gradients(
    node: Expr, gradient: Expr, varying: Container[Expr], at: Position
) -> Iterator[tuple[Expr, Sequence[Condition], Expr]]:
    if isinstance(node, Cast):
        yield node.operand, (), cast(gradient, node.operand.dtype.computed)
        return
    assert isinstance(node, Apply)
    for position, operand in enumerate(node.arguments):
        if operand not in varying or is_flat_in(node.op, position):
            continue
        if node.op == "select":
            test = node.arguments[0]
            yield operand, [Condition(test if position == 1 else negation(test), protects=True)], gradient
        elif has_derivative(node.op):
            match term := operand_gradient(node, position, gradient):
                case Apply(op="select", arguments=(test, then, Const(value=0.0))) if term is not gradient:
                    yield operand, [Condition(test, protects=False)], then
                case _:
                    yield operand, (), term
        else:
            raise ProgramError(
                f"`{node.op}` cannot be differentiated, since its derivative is not a builtin",
                at,
                "Apply it outside the kernel, or leave the inputs that reach it out of the gradient.",
            )
