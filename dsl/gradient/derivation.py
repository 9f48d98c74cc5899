"""A program's gradient, and the check that it holds at given sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from polyevo._core.errors import ProgramError
from polyevo._core.records import Shape
from polyevo.dsl.expr import Const, Expr
from polyevo.dsl.gradient.backward import Backward
from polyevo.dsl.gradient.forward import Forward
from polyevo.dsl.gradient.text import program_text
from polyevo.dsl.gradient.transposition import Stride
from polyevo.dsl.load import load_programs
from polyevo.dsl.program import Comprehension, Program, Size, Variable
from polyevo.dsl.sized import Statement
from polyevo.dsl.sizes.bounding import Ranges
from polyevo.dsl.sizes.exact import Substitution
from polyevo.dsl.sizes.formula import Formula
from polyevo.dsl.sizes.shapes import bind_sizes
from polyevo.dsl.specialize import specialize


@dataclass(frozen=True)
class Derivation:
    forward: Program
    backward: Program
    ranges: Sequence[Ranges]  # that it takes each forward statement to have
    strides: Sequence[tuple[Stride, Comprehension]]
    size_names: Mapping[str, str]  # in the backward program, of each size and constant

    def check(self, shapes: Sequence[Shape], constants: Sequence[int]) -> None:
        """Raise `ProgramError` if what the derivation presumed fails for these arguments of the backward program."""
        forward = self.forward
        given = iter(constants)
        values = [next(given) if parameter.is_constant else 0 for parameter in self.backward.parameters]
        own = [value for value, parameter in zip(values, forward.parameters, strict=False) if parameter.is_constant]
        shapes = shapes[: sum(bool(parameter.rank) for parameter in forward.parameters)]
        bound = bind_sizes(forward, shapes, own)[0]
        sizes = Substitution({self.size_names[name]: value for name, value in bound.items()}, {})
        sized = specialize(forward, shapes, own)
        for written, statement, ranges in zip(forward.statements, sized.statements, self.ranges, strict=True):
            _check_ranges(written, statement, ranges, sizes)
        for stride, written in self.strides:
            value, *shape = (_value(each, sizes, written) for each in (stride.value, *stride.tensor.shape))
            if value < 1 and all(shape):
                message = (
                    "the gradient of this statement needs the strides and divisors of its subscripts to be positive"
                )
                raise ProgramError(message, written.position, "Write the value as a literal, or pass another.")


def _value(value: Formula, sizes: Substitution, statement: Comprehension) -> int:
    return sizes.evaluate([value.expr], statement.position)[0]


def _check_ranges(written: Comprehension, real: Statement, presumed: Ranges, sizes: Substitution) -> None:
    for each in real.ranges:
        low, high = presumed[each.index]
        if not isinstance(each.low, Const) or not isinstance(each.high, Const) or low.indices or high.indices:
            continue  # only a clause gives such bounds
        wanted = range(int(each.low.value), int(each.high.value))
        found = range(_value(low, sizes, written), _value(high, sizes, written))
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
    for statement in program.statements:
        if statement.is_recurrence:
            message = f"`{statement.target}` is a recurrence, and gradients of recurrences are not supported"
            raise ProgramError(message, statement.position, "Write the backward recurrence as a def of its own.")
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
        text = program_text(name, body, [*parameters, *seeds.values()], list(wanted.values()), constants)
        return load_programs(text, f"<{name}>")[name]

    derived = written()
    pairs = zip(program.parameters, derived.parameters, strict=False)
    if lost := [forward.sizes[old.name] for old, new in pairs if old.is_constant and not new.is_constant]:
        derived = written(*lost)  # `Derivation.check` needs their values
    size_names = {old: new.name for old, new in forward.sizes.items() if isinstance(new, Size)}
    return Derivation(program, derived, forward.ranges, backward.strides, size_names)


def _floats(
    program: Program, variables: Sequence[Variable], positions: Sequence[int] | None, role: str, cure: str
) -> list[Variable]:
    floats = [v for v in variables if v.dtype.is_float] if positions is None else [variables[at] for at in positions]
    if not floats:
        raise ProgramError(f"`{program.name}` has no float {role}, so it has no gradient", program.position, cure)
    return floats
