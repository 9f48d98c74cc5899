"""A program with a leading dimension, which runs another once for each of its values. `torch.vmap` calls it.

    Z(n) +=! X(k) * W(n, k)     =>     Z(b, n) +=! X(b, k) * W(n, k) where b in 0:Batch

Every output gets the dimension. A temporary gets it only if it depends on a tensor that has it, so the work that all
samples share is done once.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr, Read, rewrite, walk
from polyevo.dsl.load import load_programs
from polyevo.dsl.program import Comprehension, Extent, Program, Size, Variable
from polyevo.dsl.sized import Range, bounds_of
from polyevo.dsl.sizes.linear import index, integer
from polyevo.dsl.syntax import tree
from polyevo.dsl.unparse import program_text


def batched(program: Program, positions: Collection[int]) -> Program:
    """The parameters at these positions, of which none is a constant, get the dimension."""
    names = _dependents(program, {program.parameters[at].name for at in positions})
    size, sample = Size(DType.INT64, next(_free_names(program, "Batch"))), next(_free_names(program, "b"))

    def lifted(root: Expr, subscript: Expr = index(sample)) -> Expr:  # noqa: B008
        def lift(node: Expr) -> Expr:
            if isinstance(node, Read) and node.tensor in names:
                return node.with_operands((subscript, *node.subscripts))
            if isinstance(node, Extent) and node.tensor in names:
                return Extent(node.dtype, node.tensor, node.axis + 1)
            return node

        return rewrite(root, lift)

    def variable(each: Variable) -> Variable:
        added = (size,) * (each.name in names)
        dimensions = None if each.dimensions is None else (*added, *map(lifted, each.dimensions))
        return replace(each, rank=each.rank + len(added), dimensions=dimensions)

    def statement(each: Comprehension) -> Comprehension:
        added = (Range(sample, integer(0), size),) * (each.target in names)
        return replace(
            each,
            subscripts=(*(index(sample) for _ in added), *map(lifted, each.subscripts)),
            value=lifted(each.value),
            ranges=(*added, *(Range(r.index, lifted(r.low), lifted(r.high)) for r in each.ranges)),
            exists=tuple(lifted(root, index(sample) if added else integer(0)) for root in each.exists),
            blocks=tuple(replace(loop, low=lifted(loop.low), high=lifted(loop.high)) for loop in each.blocks),
        )

    changed = replace(
        program,
        name=(name := f"{program.name}_vmap"),
        parameters=tuple(map(variable, program.parameters)),
        outputs=tuple(map(variable, program.outputs)),
        temporaries=tuple(map(variable, program.temporaries)),
        statements=tuple(map(statement, program.statements)),
    )
    values = _free_names(program, "t")

    def name_of(node: tree.Node, written: tree.Node, uses: int) -> str | None:
        """Written out at each use, a program's `where` values could pass the limit on a text's length."""
        return next(values) if uses > 1 and any(operand.operands for operand in written.operands) else None

    return load_programs(program_text(changed, name_of), f"<{name}>")[name]


def _dependents(program: Program, parameters: set[str]) -> set[str]:
    """Those parameters, the outputs, and the tensors that read any of them. Blocks make circles."""
    found, known = parameters | {output.name for output in program.outputs}, 0
    while known < len(found):
        known = len(found)
        for each in program.statements:
            nodes = walk(*each.subscripts, each.value, *bounds_of(each.ranges))
            if any(isinstance(node, Read) and node.tensor in found for node in nodes):
                found.add(each.target)
    return found


def _free_names(program: Program, stem: str) -> Iterator[str]:
    taken = {each.name for each in (*program.parameters, *program.outputs, *program.temporaries)}
    taken.update(program.size_names, *(each.index_positions for each in program.statements))
    taken.update(loop.step for each in program.statements for loop in each.blocks)
    return (name for number in count(1) if (name := f"{stem}{number if number > 1 else ''}") not in taken)
