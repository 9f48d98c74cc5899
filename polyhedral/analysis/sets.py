"""The one isl context, and expressions in isl's notation."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import islpy as isl

from polyevo.dsl.expr import Apply, Expr, Index
from polyevo.dsl.sizes.linear import linear

MAX_OPERATIONS = 3_000_000  # for one question to isl; about a second
_RECURSION_LIMIT = 200_000  # a long flat sum is a deep tree, and Python's own frames need no C stack

context = isl.Context()
context.set_tile_scale_tile_loops(0)
context.set_ast_build_atomic_upper_bound(1)
context.set_ast_build_scale_strides(0)
# The scheduler is to look for parallel loops that all statements share, with no skews and no shifts.
context.set_schedule_whole_component(1)
context.set_schedule_max_coefficient(1)
context.set_schedule_max_constant_term(0)

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@contextmanager
def compiling() -> Iterator[None]:
    """Every way into the optimizer goes through here: isl's context serves one thread at a time."""
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


@contextmanager
def limited() -> Iterator[None]:
    """Make isl raise `isl.Error` rather than work on a question for minutes."""
    context.reset_operations()
    context.set_max_operations(MAX_OPERATIONS)
    try:
        yield
    finally:
        context.set_max_operations(0)


def divisions(*affine: Expr) -> list[Apply]:
    """The quotients and remainders that remain in these expressions once they are linear, inner ones first."""
    found: dict[Apply, None] = {}
    for node in affine:
        for atom, _ in linear(node).terms:
            if isinstance(atom, Apply):
                found |= dict.fromkeys([*divisions(atom.arguments[0]), atom])
    return list(found)


def affine_text(node: Expr, quotients: Mapping[Expr, str] | None = None) -> str:
    """`quotients` names a variable for each of the `divisions`."""
    form = linear(node)
    terms = [f"{factor} * {_atom_text(atom, quotients)}" for atom, factor in form.terms]
    return " + ".join([*terms, str(form.constant)])


def quotient_text(division: Apply, quotients: Mapping[Expr, str]) -> str:
    """The constraint that defines a division's variable: the remainder lies between 0 and the divisor."""
    dividend, divisor = affine_text(division.arguments[0], quotients), linear(division.arguments[1]).constant
    remainder = f"{dividend} + {-divisor} * {quotients[division]}"
    return f"0 <= {remainder} < {divisor}" if divisor > 0 else f"{divisor} < {remainder} <= 0"


def _atom_text(atom: Expr, quotients: Mapping[Expr, str] | None) -> str:
    if isinstance(atom, Index):
        return atom.name
    assert isinstance(atom, Apply) and quotients
    dividend, divisor = affine_text(atom.arguments[0], quotients), linear(atom.arguments[1]).constant
    return quotients[atom] if atom.op == "div" else f"({dividend} + {-divisor} * {quotients[atom]})"


def conjunction(constraints: Iterable[str]) -> str:
    return " and ".join(constraints) or "true"


def union_set(pieces: Iterable[str]) -> isl.UnionSet:
    return isl.UnionSet.read_from_str(context, "{" + "; ".join(pieces) + "}")


def union_map(pieces: Iterable[str]) -> isl.UnionMap:
    return isl.UnionMap.read_from_str(context, "{" + "; ".join(pieces) + "}")


def set_list(sets: Iterable[isl.UnionSet]) -> isl.UnionSetList:
    listed = isl.UnionSetList.alloc(context, 0)
    for each in sets:
        listed = listed.add(each)
    return listed


def partial_schedule(members: Iterable[Iterable[str]]) -> isl.MultiUnionPwAff:
    """A band's schedule. Each member gives `S[i] -> [(value)]` for every statement."""
    text = ", ".join("{" + "; ".join(member) + "}" for member in members)
    return isl.MultiUnionPwAff.read_from_str(context, f"[{text}]")
