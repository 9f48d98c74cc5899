"""The shapes of a program's outputs, for extents that are another library's symbols."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Apply, Const, Expr, walk
from polyevo.dsl.folding import INTEGER_OPERATORS
from polyevo.dsl.gradient.forward.translation import Forward
from polyevo.dsl.program import Program, Size

_ARITHMETIC = {op: INTEGER_OPERATORS[op] for op in ("add", "sub", "mul", "neg", "div", "mod", "abs")}


def output_shapes(
    program: Program,
    shapes: Sequence[Sequence[Any]],
    constants: Sequence[int],
    extremes: Mapping[str, Callable[..., Any]],
) -> list[list[Any]] | None:
    """None where no formula gives them. They rest on the presumptions of inference, so compare with an example."""
    try:
        forward = Forward(program)
        forward.run()
    except ProgramError:
        return None
    scalars = [forward.sizes[parameter.name] for parameter in program.parameters if parameter.is_constant]
    values: dict[Expr, Any] = dict(zip(scalars, constants, strict=True))
    for parameter, shape in zip((p for p in program.parameters if p.rank), shapes, strict=True):
        for dimension, extent in zip(parameter.dimensions or (), shape, strict=True):
            if isinstance(dimension, Size):
                values.setdefault(forward.sizes[dimension.name], extent)
    wanted = [[extent.expr for extent in forward.current[output.name].shape] for output in program.outputs]
    operators = {**_ARITHMETIC, **extremes}
    for node in walk(*(extent for shape in wanted for extent in shape)):
        if isinstance(node, Const):
            values[node] = node.value
        elif isinstance(node, Apply) and node.op in operators:
            values[node] = operators[node.op](*(values[operand] for operand in node.operands))
        elif node not in values:
            return None
    return [[values[extent] for extent in shape] for shape in wanted]
