"""Questions about accesses on which the estimates and the emitter must agree."""

from polyevo.dsl.expr import Apply, Expr, Index
from polyevo.dsl.sizes.linear import is_division, is_size, linear
from polyevo.polyhedral.ir.nodes import TRUE, Load, fixed_stride_along, indices_of
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Fold, Stage
from polyevo.polyhedral.ir.word_nodes import Joined, MatrixDot, stride_of


def is_guarded_by_point(access: Load) -> bool:
    """A comparison of sizes does not count, since it holds everywhere or nowhere."""
    guard = access.guard
    return guard is not TRUE and not (isinstance(guard, Apply) and all(map(is_size, guard.arguments)))


def repeats_along(access: Load, axis: str | None) -> int | None:
    """For how many steps of the axis it reads each element, as `W[k / 8]` does, if that is a power of two."""
    match [term for term in access.offset.terms if axis in indices_of(term[0])]:
        case [(Apply(op="div") as atom, 1)]:
            return _period(atom, axis)
    return None


def is_lane_pattern(node: Expr, axis: str | None) -> bool:
    """Whether it is made of constants and of such remainders as `k % 2`, and so the same in every aligned vector."""
    if isinstance(node, Apply) and node.op == "mod" and _period(node, axis):
        return indices_of(node) == {axis}
    if isinstance(node, Load | Index) or indices_of(node) != {axis}:
        return False
    return all(is_lane_pattern(each, axis) for each in node.operands if indices_of(each))


def matrix_axes(stage: Stage) -> tuple[str, str] | None:
    """The row axis and the vector axis under which a matrix instruction can take the stage's sum.

    It reads its first operand where that lies, in rows of words, and its second from a pack.
    """
    match stage.folds, stage.loops:
        case (Fold(term=MatrixDot(arguments=(Joined() as a, b))),), (loop,) if b in operands(stage):
            words = a.as_load(None)
        case _:
            return None
    if not words or words.guard is not TRUE or stride_of(words, loop.name) != 1:
        return None
    rows, lanes = (
        [axis.name for axis in stage.axes if axis.name in indices_of(own) - indices_of(other)]
        for own, other in ((a, b), (b, a))
    )
    rows = [name for name in rows if stride_of(words, name) is not None]
    return (max(rows, key=stage.extents.__getitem__), lanes[-1]) if rows and lanes else None


def _period(atom: Apply, axis: str | None) -> int | None:
    if not is_division(atom) or fixed_stride_along(linear(atom.arguments[0]), axis) != 1:
        return None
    divisor = linear(atom.arguments[1]).constant
    return divisor if divisor > 1 and divisor.bit_count() == 1 else None
