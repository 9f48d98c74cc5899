"""Finds an order in which a recurrence can run: one in which every element is made before it is read.

Y[b, t] = ... Y[b, t + 1] ...      =>      for b, in any order:
                                               for t, in rising order: Y[b, T - 1 - t] = ... Y[b, T - t] ...
"""

from dataclasses import replace

import islpy as isl

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Expr, Read
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import expression, index, linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.notation import Notation
from polyevo.polyhedral.ir.guards import Guards, positional
from polyevo.polyhedral.ir.nodes import TRUE, indices_of
from polyevo.polyhedral.ir.stages import Stage, Stages

_SET = isl.dim_type.set
_SKEWS = range(5)


def order_recurrences(stages: Stages, program: SizedProgram) -> Stages:
    """Marks each recurrence's sequential axes, puts them in their order, and makes them all rise."""
    return tuple(
        _ordered(stage, order_of(program, program.statements[stage.statement])) if stage.is_recurrence else stage
        for stage in stages
    )


def _ordered(stage: Stage, directions: dict[str, int]) -> Stage:
    sequential = (replace(stage.indices[name], is_sequential=True) for name in directions)
    axes = tuple(next(sequential) if axis.name in directions else axis for axis in stage.axes)
    mirrored = {
        name: expression(linear(formula(stage.indices[name].size)) - linear(index(name)) + -1)
        for name, direction in directions.items()
        if direction < 0
    }
    return replace(stage.substituted(mirrored), axes=axes)


def order_of(program: SizedProgram, written: Statement) -> dict[str, int]:
    """The indices along which it reads other points than its own, outermost first: 1 if one runs up, -1 if down."""
    statement = positional(written)
    if statement is None:
        return {}
    notation, names = Notation(), [each.index for each in statement.ranges]
    target, reads = _own_accesses(program, statement)
    point = f"point[{', '.join(names)}]"
    ranges = [f"{notation.text(each.low)} <= {each.index} < {notation.text(each.high)}" for each in statement.ranges]
    writes = _relation(notation, point, ranges, [(target.subscripts, TRUE)])
    needs = _relation(notation, point, ranges, [(read.subscripts, guard) for read, guard in reads])
    flow = writes.apply_range(needs.reverse())  # the point that makes an element -> a point that reads it

    def distances_where(constraint: str) -> isl.UnionSet:
        return distances.intersect(notation.union_set([f"{point} : {constraint}"]))

    distances = flow.deltas()
    # Guards may rule out more dependences, but the proof of no races on a GPU does not read them.
    own = (s for d, s in enumerate(target.subscripts) if all(linear(r.subscripts[d]) == linear(s) for r, _ in reads))
    parallel = {name for subscript in own if len(indices_of(subscript)) == 1 for name in indices_of(subscript)}
    crossed = [name for name in names if name not in parallel]
    directions: dict[str, int] = {}
    while crossed:
        # An index along which no remaining dependence runs backwards can come next, and closes those that it carries.
        steps = ((name, sign) for name in crossed for sign in (1, -1))
        step = next((each for each in steps if distances_where(f"{each[1]} * {each[0]} < 0").is_empty()), None)
        if step is None:
            break
        directions[step[0]] = step[1]
        crossed.remove(step[0])
        distances = distances_where(f"{step[0]} = 0")
    if not distances.is_empty():
        unordered = flow.deltas_map().intersect_range(distances).domain().unwrap()
        raise _refusal(written, unordered.apply_domain(writes).apply_range(writes))
    return directions


def least_skew(stage: Stage, time: str, lanes: str) -> int | None:
    """The least with which every element of a recurrence is made at a lower `time + skew * lanes` than it is read."""
    notation, (target,) = Notation(), stage.targets
    point = f"point[{', '.join(stage.extents)}]"
    ranges = [f"0 <= {axis.name} < {notation.text(formula(axis.size))}" for axis in stage.axes]
    try:
        with sets.limited():
            writes = _relation(notation, point, ranges, [(target.subscripts, TRUE)])
            own = [(each.subscripts, each.guard) for each in stage.loads if each.buffer == target.buffer]
            distances = writes.apply_range(_relation(notation, point, ranges, own).reverse()).deltas()
            too_soon = (notation.union_set([f"{point} : {time} + {skew} * {lanes} <= 0"]) for skew in _SKEWS)
            return next((skew for skew in _SKEWS if distances.intersect(next(too_soon)).is_empty()), None)
    except isl.Error:
        return None


def _own_accesses(program: SizedProgram, statement: Statement) -> tuple[Read, list[tuple[Read, Expr]]]:
    """The target, and each read of its tensor with the guard that it stands under."""
    reads = []

    def note(read: Read, guard: Expr) -> Expr:
        if read.tensor == statement.target:
            reads.append((read, guard))
        return read

    guards = Guards(program, statement, note)
    guards.rebuild(statement.value)
    return guards.target, reads


def _relation(
    notation: Notation, point: str, ranges: list[str], accesses: list[tuple[tuple[Expr, ...], Expr]]
) -> isl.UnionMap:
    """point -> element, from the subscripts and the guard of each access"""
    return notation.union_map(
        f"{point} -> element[{', '.join(map(notation.text, subscripts))}] : "
        + sets.conjunction([*ranges, notation.condition(guard)])
        for subscripts, guard in accesses
    )


def _refusal(statement: Statement, unordered: isl.UnionMap) -> ProgramError:
    """`unordered` maps elements to those that read them. One that reads itself or a later one is shown."""
    pairs = isl.Map.from_union_map(unordered)
    backwards = pairs.intersect(isl.Map.lex_ge(pairs.get_space().domain()))
    pair = (pairs if backwards.is_empty() else backwards).wrap().lexmin().sample_point()
    values = [str(pair.get_coordinate_val(_SET, d)) for d in range(2 * len(statement.subscripts))]
    needed, reader = (", ".join(half) for half in (values[: len(values) // 2], values[len(values) // 2 :]))
    return ProgramError(
        f"{statement.target}({reader}) needs {statement.target}({needed}) before that is made: "
        "no order of the indices on the left makes every element before it is read",
        statement.position,
        "Read only earlier elements along each index, or only later ones, and guard the first: `t == 0 ? ... : ...`.",
    )
