"""Prints a variant in the language. The text loads, and computes the same at the sizes that the variant is for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from polyevo._core.dtypes import DType
from polyevo.dsl.check.promotion import cast
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, Step, indices_of, is_scattering, rewrite
from polyevo.dsl.formatter import formatted
from polyevo.dsl.program import Comprehension, ForBlock, Size, StepName, Variable
from polyevo.dsl.sized import PLACES, Range, SizedProgram, Statement, Tensor, identity
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import exact_nodes, expression, index, integer, linear
from polyevo.dsl.unparse import Speller
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import compared, constant, substitute
from polyevo.polyhedral.ir.regions import Joint, Retry, StepExtent, at_any_step
from polyevo.polyhedral.variants.editing import resized, whole
from polyevo.polyhedral.variants.variant import Variant


def variant_text(variant: Variant) -> str:
    """The language has no test of a flag, so a comment stands for a second try, and the flag's statements stay."""
    program = variant.program
    printer = _Printer(program)
    parameters = [printer.variable(program.tensors[name]) for name in program.inputs]
    bare = {size.name for each in parameters for size in each.dimensions or () if isinstance(size, Size)}
    parameters += [
        Variable(name, DType.INT64, 0, (), NOWHERE, is_constant=True)
        for name, _ in program.open_sizes
        if name not in bare
    ]
    outputs = {name: printer.variable(program.tensors[name]) for name in program.outputs}
    speller, body = Speller(parameters), []
    for statement in printer.statements():
        target = outputs.get(statement.target) or replace(
            printer.variable(program.tensors[statement.target]), dimensions=None
        )
        body.append(speller.assignment(statement, target))
    given, returned = ([speller.declaration(each) for each in group] for group in (parameters, outputs.values()))
    retries = dict.fromkeys(block for each in program.statements for block in each.blocks if isinstance(block, Retry))
    notes = [f"# Where `{block.flag}` is not 0, {_AGAIN[block.low is integer(0)]}\n" for block in retries]
    return "".join(notes) + formatted(program.name, given, returned, body, program.is_relaxed)


_AGAIN = {True: "the chunks run again, over all their columns.", False: "what was rewritten runs again as written."}


class _Printer:
    def __init__(self, program: SizedProgram) -> None:
        self.program = program
        self.leaves: dict[Expr, Expr] = {size: Size(DType.INT64, name) for name, size in program.open_sizes}
        self.taken = {*program.tensors, *(r.index for each in program.statements for r in each.ranges)}
        self.taken |= {name for name, _ in program.open_sizes}
        self.loops: dict[Step, ForBlock] = {}

    def named(self, root: Expr) -> Expr:
        return rewrite(root, lambda node: self.leaves.get(node, node))

    def variable(self, tensor: Tensor) -> Variable:
        sizes = tuple(self.named(formula(at_any_step(size))) for size in sizes_of(tensor))
        return Variable(tensor.name, tensor.dtype, len(sizes), sizes, NOWHERE, is_frozen=tensor.is_frozen)

    def statements(self) -> Iterator[Comprehension]:
        """A temporary gets its shape and type from its first statement, so a fill comes first where need be."""
        known = {name for name, tensor in self.program.tensors.items() if name in self.program.inputs or tensor.carried}
        for statement in self.program.statements:
            if any(isinstance(block, Retry) and block.low is not integer(0) for block in statement.blocks):
                continue
            loops, is_first = self.enter(statement), statement.target not in known
            known.add(statement.target)
            if not statement.reduction and any(map(is_scattering, statement.subscripts)):
                statement = replace(statement, reduction="add")  # onto zeros, since only a reduction may scatter
            is_first &= not (loops and statement.target in self.program.outputs)
            tensor = self.program.tensors[statement.target]
            element, ranges = whole(resized(tensor, [at_any_step(size) for size in sizes_of(tensor)]))
            own = {each.index: each for each in statement.ranges}
            ends = [own[each.name].high if isinstance(each, Index) else None for each in statement.subscripts]
            if is_first and ends != [each.high for each in ranges] and not statement.is_recurrence:
                start = identity(statement.reduction, tensor.dtype) if statement.reduction else 0
                fill = Statement(
                    tensor.name, element, None, False, constant(tensor.dtype.computed, start), ranges, NOWHERE
                )
                yield self.comprehension(fill, loops, is_first=True)
                is_first = False
            yield self.comprehension(statement, loops, is_first=is_first)

    def enter(self, statement: Statement) -> tuple[ForBlock, ...]:
        for block in statement.blocks:
            if isinstance(block, Retry | Joint) or isinstance(block.step, StepExtent):
                self.leaves[block.step] = _tidy(self.named(block.low))
            elif block.step not in self.loops:
                name = self.new_name(block.name)
                self.loops[block.step] = ForBlock(
                    len(self.loops), name, self.named(block.low), self.named(block.high), (), NOWHERE
                )
                self.leaves[block.step] = StepName(DType.INT64, self.loops[block.step].number, name)
        return tuple(self.loops[block.step] for block in statement.blocks if block.step in self.loops)

    def new_name(self, stem: str) -> str:
        while stem in self.taken:
            stem += "_"
        self.taken.add(stem)
        return stem

    def with_free_names(self, statement: Statement) -> Statement:
        """An index of a rewrite's may have the name of a tensor or a size."""
        reserved = {*self.program.tensors, *(name for name, _ in self.program.open_sizes)}
        names = {r.index: self.new_name(r.index) if r.index in reserved else r.index for r in statement.ranges}
        renamed = partial(substitute, values={old: index(new) for old, new in names.items()})
        return replace(
            statement,
            subscripts=tuple(map(renamed, statement.subscripts)),
            value=renamed(statement.value),
            ranges=tuple(Range(names[r.index], renamed(r.low), renamed(r.high)) for r in statement.ranges),
        )

    def comprehension(self, statement: Statement, loops: tuple[ForBlock, ...], *, is_first: bool) -> Comprehension:
        statement = _with_every_index(self.with_free_names(statement))
        value, dtype = _tidy(self.named(statement.value)), self.program.tensors[statement.target].dtype
        if is_first and statement.reduction not in PLACES and statement.target not in self.program.outputs:
            # The value fixes a temporary's type.
            value = Cast(dtype, value) if value in exact_nodes([value]) else cast(cast(value, dtype), dtype.computed)
        ranges = tuple(Range(r.index, _tidy(self.named(r.low)), _tidy(self.named(r.high))) for r in statement.ranges)
        subscripts = tuple(_tidy(self.named(each)) for each in statement.subscripts)
        return Comprehension(
            statement.target,
            subscripts,
            statement.reduction,
            statement.reset,
            value,
            (),
            (),
            ranges,
            (),
            NOWHERE,
            {},
            statement.is_recurrence,
            loops,
        )


def _with_every_index(statement: Statement) -> Statement:
    """In the language a reduction runs only over the indices of its value, so a true guard names the rest."""
    value, used = statement.value, indices_of(_tidy(statement.value), *statement.subscripts)
    for each in statement.ranges:
        if statement.reduction and each.index not in used:
            nothing = constant(value.dtype, identity(statement.reduction, value.dtype))
            value = Apply(value.dtype, "select", (compared("ge", index(each.index), each.low), value, nothing))
    return replace(statement, value=value)


def _without_cast_of_a_number(node: Expr) -> Expr:
    match node:
        case Cast(operand=Const(value=value) as number) if node.dtype.is_float and number.dtype.is_integer:
            return constant(node.dtype, value) if node.dtype is node.dtype.computed else node
    return node


def _tidy(root: Expr) -> Expr:
    """With the sums of indices in their shortest form."""
    root = rewrite(root, _without_cast_of_a_number)
    exact = exact_nodes([root])
    return rewrite(
        root,
        lambda node: (
            expression(linear(node))
            if node in exact and isinstance(node, Apply) and node.op in ("add", "sub", "mul")
            else node
        ),
    )
