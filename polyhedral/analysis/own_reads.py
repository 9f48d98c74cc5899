"""Proves that a statement in a block reads its own target only at elements that the step does not write."""

import islpy as isl

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Expr, Read
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.notation import Notation
from polyevo.polyhedral.ir.guards import Guards, positional, sizes_of
from polyevo.polyhedral.ir.nodes import TRUE


def prove_unwritten(program: SizedProgram, written: Statement) -> None:
    """A read of the very element that is written needs no proof, since it is made before the write."""
    if not (statement := positional(written)):
        return
    notation, sizes = Notation(), sizes_of(program.tensors[statement.target])

    def elements(access: Read, guard: Expr) -> isl.UnionSet:
        """A subscript or a bound that comes from data may be anything."""
        text, names = notation.text, [f"e{d}" for d in range(len(sizes))]
        constraints = [notation.condition(guard)]
        constraints += [f"{text(b.low)} <= {text(b.step)} < {text(b.high)}" for b in statement.blocks]
        proved = (each for each in statement.ranges if each.index not in guards.data)
        constraints += [f"{text(each.low)} <= {each.index} < {text(each.high)}" for each in proved]
        for name, subscript, size in zip(names, access.subscripts, sizes, strict=True):
            constraints.append(f"0 <= {name} < {text(formula(size))}")
            constraints += [f"{name} = {text(subscript)}"] if guards.is_provable(subscript) else []
        indices = ", ".join(each.index for each in statement.ranges) or "unused"
        return notation.union_set([f"[{', '.join(names)}] : exists ({indices} : {sets.conjunction(constraints)})"])

    def prove(read: Read, guard: Expr) -> Expr:
        if read.tensor != statement.target or list(map(linear, read.subscripts)) == list(
            map(linear, statement.subscripts)
        ):
            return read
        if not (shared := elements(read, guard).intersect(elements(guards.target, TRUE))).is_empty():
            point = isl.Set.from_union_set(shared).sample_point()
            element = ", ".join(str(point.get_coordinate_val(isl.dim_type.set, d)) for d in range(len(sizes)))
            raise ProgramError(
                f"this statement may both read and write {read.tensor}({element}) in one step",
                read.position,
                f"Compute into a temporary, and then copy that to {read.tensor}.",
            )
        return read

    guards = Guards(program, statement, prove, keeps_own_guards=True)
    for root in statement.value, *statement.subscripts, *(end for r in statement.ranges for end in (r.low, r.high)):
        guards.rebuild(root)
