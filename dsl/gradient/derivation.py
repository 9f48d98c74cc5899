"""A program's gradient, and the check that it holds at given sizes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from polyevo._core.errors import ProgramError
from polyevo._core.records import Shape
from polyevo.dsl.expr import Expr, rewrite
from polyevo.dsl.gradient.backward.reversal import Backward
from polyevo.dsl.gradient.backward.transposition import Stride
from polyevo.dsl.gradient.forward.translation import Forward
from polyevo.dsl.gradient.text import program_text
from polyevo.dsl.load import load_programs
from polyevo.dsl.program import Comprehension, Program, Size, StepName, Variable
from polyevo.dsl.sized import Block, Statement
from polyevo.dsl.sizes.bounding import Ranges
from polyevo.dsl.sizes.exact import Substitution
from polyevo.dsl.sizes.formula import Formula, formula
from polyevo.dsl.sizes.linear import integer
from polyevo.dsl.sizes.shapes import bind_sizes
from polyevo.dsl.specialize import specialize

_CHECKED_STEPS = 3  # at each end of a block


@dataclass(frozen=True)
class Derivation:
    forward: Program
    backward: Program
    ranges: Sequence[Ranges]  # that it takes each forward statement to have; none if they cannot be wrong
    strides: Sequence[tuple[Stride, Comprehension]]
    size_names: Mapping[str, str]  # in the backward program, of each size and constant
    steps: Mapping[int, StepName]  # in the ranges, of each of the forward program's blocks

    def forward_call(self, shapes: Sequence[Shape], constants: Sequence[int]) -> tuple[tuple[Shape, ...], Shape]:
        """The forward program's shapes and constants, from the backward program's."""
        given, parameters = iter(constants), self.forward.parameters
        values = [next(given) if parameter.is_constant else 0 for parameter in self.backward.parameters]
        own = tuple(value for value, parameter in zip(values, parameters, strict=False) if parameter.is_constant)
        return tuple(shapes[: sum(bool(parameter.rank) for parameter in parameters)]), own

    def check(self, shapes: Sequence[Shape], constants: Sequence[int]) -> None:
        """Raise `ProgramError` if what the derivation presumed fails for these arguments of the backward program."""
        if not self.ranges and not self.strides:
            return
        forward, (shapes, own) = self.forward, self.forward_call(shapes, constants)
        sizes = {self.size_names[name]: value for name, value in bind_sizes(forward, shapes, own)[0].items()}
        for statement in specialize(forward, shapes, own).statements if self.ranges else ():
            if statement.origin is not None:
                written = forward.statements[statement.origin]
                names = [self.steps[loop.number].name for loop in written.blocks]
                for steps in _some_steps(statement.blocks, {}):
                    numbers = sizes | dict(zip(names, steps.values(), strict=True))
                    _check_ranges(written, statement, steps, self.ranges[statement.origin], numbers)
        for stride, written in self.strides:
            value, *shape = (_value(each, sizes, written) for each in (stride.value, *stride.tensor.shape))
            if value < 1 and all(shape):
                message = (
                    "the gradient of this statement needs the strides and divisors of its subscripts to be positive"
                )
                raise ProgramError(message, written.position, "Write the value as a literal, or pass another.")


def _value(value: Formula, numbers: Mapping[str, int], statement: Comprehension) -> int:
    root = rewrite(value.expr, lambda node: integer(numbers[node.name]) if isinstance(node, StepName) else node)
    return Substitution(numbers, {}).evaluate([root], statement.position)[0]


def _at(root: Expr, steps: Mapping[Expr, int]) -> int:
    return formula(root).substituted({step: formula(value) for step, value in steps.items()}).constant


def _some_steps(blocks: Sequence[Block], outer: dict[Expr, int]) -> Iterator[dict[Expr, int]]:
    """The first and the last few of each block, since it is there that a guard or a limit starts to count."""
    if not blocks:
        yield outer
        return
    values = range(_at(blocks[0].low, outer), _at(blocks[0].high, outer))
    few = _CHECKED_STEPS if len(outer) < 2 else 1
    for value in sorted({*values[:few], *values[-few:]}):
        yield from _some_steps(blocks[1:], {**outer, blocks[0].step: value})


def _check_ranges(
    written: Comprehension, real: Statement, steps: Mapping[Expr, int], presumed: Ranges, numbers: Mapping[str, int]
) -> None:
    given = {clause.index for clause in written.ranges}
    for each in (each for each in real.ranges if each.index not in given):
        wanted = range(_at(each.low, steps), _at(each.high, steps))
        found = range(*(_value(end, numbers, written) for end in presumed[each.index]))
        if found != wanted:
            raise ProgramError(
                f"at these sizes `{each.index}` is inferred to run over {wanted.start}:{wanted.stop}, but the "
                f"gradient, which is derived for all sizes at once, takes it to run over {found.start}:{found.stop}",
                written.index_positions[each.index],
                f"Add a clause: `where {each.index} in ...`.",
            )


def differentiate(program: Program) -> str:
    """The source of the backward def: (inputs..., output gradients...) -> gradients of the float inputs."""
    return derive(program).backward.source


def derive(program: Program, inputs: Sequence[int] | None = None, outputs: Sequence[int] | None = None) -> Derivation:
    """`inputs` and `outputs` are positions of floats, and default to all of those."""
    varied = _floats(program, program.parameters, inputs, "input", "Only floats have gradients.")
    given = _floats(program, program.outputs, outputs, "output", "An integer or a bool does not vary smoothly.")
    forward = Forward(program)
    body, parameters = forward.body, [forward.current[parameter.name] for parameter in program.parameters]
    wanted = {t.name: body.tensor(f"d{t.name}", t.dtype, t.shape) for t in (forward.current[v.name] for v in varied)}
    forward.run()
    finals = [(output.name, forward.current[output.name]) for output in given]
    seeds = {final.name: body.tensor(f"d{name}", final.dtype, final.shape) for name, final in finals}
    backward = Backward(forward)
    backward.run(seeds, wanted)

    def written(*constants: Expr) -> Program:
        name = f"{program.name}_gradient"
        text = program_text(
            name, body, [*parameters, *seeds.values()], list(wanted.values()), constants, program.is_relaxed
        )
        return load_programs(text, f"<{name}>")[name]

    derived = written()
    pairs = zip(program.parameters, derived.parameters, strict=False)
    if lost := [forward.sizes[old.name] for old, new in pairs if old.is_constant and not new.is_constant]:
        derived = written(*lost)  # `Derivation.check` needs their values
    size_names = {old: new.name for old, new in forward.sizes.items() if isinstance(new, Size)}
    ranges = forward.ranges if forward.presumes else ()
    return Derivation(program, derived, ranges, backward.strides, size_names, forward.steps)


def _floats(
    program: Program, variables: Sequence[Variable], positions: Sequence[int] | None, role: str, cure: str
) -> list[Variable]:
    floats = [v for v in variables if v.dtype.is_float] if positions is None else [variables[at] for at in positions]
    if not floats:
        raise ProgramError(f"`{program.name}` has no float {role}, so it has no gradient", program.position, cure)
    return floats
