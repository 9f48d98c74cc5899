"""From a checked program and the sizes of a call, or ranges of them, to a sized program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Shape
from polyevo.dsl.expr import Expr, OpenSize
from polyevo.dsl.program import Comprehension, Program
from polyevo.dsl.sized import SizedProgram, Tensor
from polyevo.dsl.sizes import extents
from polyevo.dsl.sizes.definition import size_program
from polyevo.dsl.sizes.exact import Substitution
from polyevo.dsl.sizes.formula import Formula, formula
from polyevo.dsl.sizes.inequalities import is_never_negative
from polyevo.dsl.sizes.opening import CannotOpen, Opening
from polyevo.dsl.sizes.premises import narrowed
from polyevo.dsl.sizes.shapes import SizeRange, bind_sizes, places_of, range_ends, shapes_from_sizes
from polyevo.dsl.sizes.skipping import SkippedParts
from polyevo.dsl.sizes.statement import no_formula

__all__ = [
    "CannotOpen",
    "OpenProgram",
    "SizeRange",
    "Unserved",
    "open_size_values",
    "shapes_from_sizes",
    "specialize",
    "specialize_open",
]


class Unserved(ArgumentError):
    """The program is valid at a call's sizes, but needs a kernel for exactly those, as where a tensor is empty."""


@dataclass(frozen=True, eq=False, kw_only=True)
class OpenProgram(SizedProgram):
    """With what is needed to check a call against it."""

    checked: Program
    fixed_sizes: Mapping[str, int]  # and constants
    ranges: Mapping[str, tuple[int, int]]  # as they were asked for; `open_sizes` leave out ends that it cannot serve
    refused: Formula  # at least 0 at the sizes that `specialize` refuses since they would skip part of a tensor
    is_doubtful: bool  # whether numeric inference may differ from the formulas, and so has to run for each call

    def shapes_at(self, values: Sequence[int]) -> dict[str, Shape]:
        """Of each tensor, given the values of the open sizes."""
        found = self._extents(values)
        return {name: tuple(found[part]) for name, part in self._parts.items()}

    def tensors_at(self, values: Sequence[int]) -> dict[str, Tensor]:
        pairs = zip(self.tensors.values(), self.shapes_at(values).values(), strict=True)
        return {each.name: replace(each, shape=shape, formulas=None) for each, shape in pairs}

    @cached_property
    def _parts(self) -> dict[str, slice]:
        ends = pairwise(accumulate((len(each.shape) for each in self.tensors.values()), initial=0))
        return {name: slice(*each) for name, each in zip(self.tensors, ends, strict=True)}

    @cached_property
    def _extents(self) -> extents.SizeEvaluator:
        return extents.SizeEvaluator(chain(*(each.formulas or each.shape for each in self.tensors.values())))

    @cached_property
    def _signature(self) -> "_Signature":
        return _Signature(self)


class _Signature:
    """Tells in microseconds that a call is served, from formulas alone."""

    def __init__(self, opened: OpenProgram) -> None:
        parameters, sizes = opened.checked.parameters, dict(opened.open_sizes)
        tensors = [opened.tensors[each.name] for each in parameters if each.rank]
        known: dict[str, extents.Size] = {**opened.fixed_sizes, **sizes}
        constants = [known[each.name] for each in parameters if each.is_constant]
        self._ranks = [*(len(each.shape) for each in tensors), len(constants)]
        self._places = [place for name, place in places_of(opened.checked).items() if name in sizes]
        self._numbers = extents.SizeEvaluator(chain(*(each.formulas or each.shape for each in tensors), constants))
        ends = [limit for s in sizes.values() for limit in (formula(s) - s.least, -formula(s) + s.greatest)]
        self.limits = extents.SizeEvaluator([*(each.expr for each in ends), *opened.premises])
        self._refused = extents.SizeEvaluator([opened.refused.expr])

    def values(self, shapes: Sequence[Sequence[int]], constants: Sequence[int]) -> Shape | None:
        numbers = [*chain(*shapes, constants)]
        if [*map(len, shapes), len(constants)] != self._ranks or not {int}.issuperset(map(type, numbers)):
            return None
        values = tuple([numbers[place] for place in self._places])
        is_served = self._numbers(values) == numbers and min(self.limits(values), default=0) >= 0
        return values if is_served and self._refused(values)[0] < 0 else None


def specialize(
    program: Program,
    shapes: Sequence[Sequence[int]],
    constants: Sequence[int] = (),
    layouts: Sequence[Sequence[int]] = (),
) -> SizedProgram:
    """The arguments are a `Workload`'s. Raises `ArgumentError` where they disagree, and `ProgramError` for ranges."""
    _check_accepted(program)
    return size_program(program, Substitution(*bind_sizes(program, shapes, constants)), layouts, SkippedParts())


def specialize_open(
    program: Program,
    sizes: Mapping[str, SizeRange],
    constants: Mapping[str, SizeRange] | None = None,
    layouts: Sequence[Sequence[int]] = (),
    typical: Mapping[str, int] | None = None,
) -> OpenProgram:
    """A program for the sizes in the ranges. A constant may also be given among the sizes.

    Heuristics plan at the `typical` sizes, or else at the middle of each range.

    Raises `CannotOpen` where one kernel cannot serve them. Each call's sizes must still pass `open_size_values`.
    """
    _check_accepted(program)
    lows, highs = range_ends(program, sizes, constants or {})
    ranges = {name: (lows[name], highs[name]) for name in lows if lows[name] != highs[name]}
    fixed = {name: value for name, value in lows.items() if name not in ranges}
    opened = {
        name: OpenSize(DType.INT64, number, *ends, (typical or {}).get(name))
        for number, (name, ends) in enumerate(ranges.items())
    }
    while True:
        opening, skipped = Opening(list(ranges)), SkippedParts(is_open=bool(ranges))
        if not ranges:
            sized = specialize(program, *shapes_from_sizes(program, lows, {}), layouts)
            break
        known: dict[str, tuple[extents.Size, ...]] = {}
        bound = Substitution({**fixed, **opened}, known, opening)
        for tensor in program.parameters:
            known[tensor.name] = bound.dimensions(tensor.dimensions or (), tensor.position)
        sized = size_program(program, bound, layouts, skipped)
        if (narrower := narrowed(opened, opening.premises)) == opened:
            break
        opened = narrower
    sized = replace(sized, open_sizes=tuple(opened.items()), premises=tuple(each.expr for each in opening.premises))
    result = OpenProgram(
        **vars(sized),
        checked=program,
        fixed_sizes=fixed,
        ranges=ranges,
        refused=skipped.refused,
        is_doubtful=opening.is_doubtful,
    )
    _check_corners(result)
    return result


def open_size_values(opened: OpenProgram, shapes: Sequence[Sequence[int]], constants: Sequence[int] = ()) -> Shape:
    """The values of the open sizes in a call, in their order. It refuses whatever `specialize` does.

    Raises `ArgumentError` outside the ranges, and `Unserved` where the call needs a kernel of its own.
    """
    if not opened.is_doubtful and (values := opened._signature.values(shapes, constants)) is not None:
        return values
    given, _ = bind_sizes(opened.checked, shapes, constants)
    for name, (low, high) in {**{name: (v, v) for name, v in opened.fixed_sizes.items()}, **opened.ranges}.items():
        if not low <= given[name] <= high:
            served = f"{name} = {low}" if low == high else f"{name} from {low} to {high}"
            raise ArgumentError(f"this {opened.name} is compiled for {served}, but the call has {name} = {given[name]}")
    values, fixed = tuple(given[name] for name in opened.ranges), specialize(opened.checked, shapes, constants)
    if min(opened._signature.limits(values), default=0) < 0 or _disagreement(opened, values, fixed):
        call = ", ".join(f"{name} = {given[name]}" for name in opened.ranges)
        raise Unserved(f"this {opened.name} is compiled for ranges of sizes, but {call} needs a kernel of its own")
    return values


def _check_accepted(program: Program) -> None:
    if program.refusal:
        raise ProgramError(*program.refusal.args)


def _check_corners(opened: OpenProgram) -> None:
    """Inference notes where it knows a formula to be in doubt. The corners of the ranges show other faults early."""
    program, names = opened.checked, list(opened.ranges)
    ends = [(size.least, size.greatest) for _, size in opened.open_sizes]
    corners = (
        tuple(pair[end ^ (at == odd)] for at, pair in enumerate(ends)) for end in (0, 1) for odd in range(-1, len(ends))
    )
    for values in dict.fromkeys(corners) if opened.is_doubtful else ():
        if min(opened._signature.limits(values)) < 0:
            continue
        sizes = {**opened.fixed_sizes, **dict(zip(names, values, strict=True))}
        try:
            fixed = specialize(program, *shapes_from_sizes(program, sizes, {}))
        except ProgramError:
            continue  # a call at these sizes is refused too
        if fault := _disagreement(opened, values, fixed):
            raise no_formula(*fault, Opening(names))


def _disagreement(opened: OpenProgram, values: Shape, fixed: SizedProgram) -> tuple[Comprehension, str] | None:
    """The first index whose formulas do not give its range in `fixed`. All shapes follow from those ranges."""
    numbers: dict[Expr, Formula] = {
        size: formula(value) for (_, size), value in zip(opened.open_sizes, values, strict=True)
    }
    statements = {each.origin: each for each in opened.statements}
    for other in fixed.statements:
        if other.origin is None:
            continue
        own, written = statements[other.origin], opened.checked.statements[other.origin]
        known = numbers | {a.step: formula(b.step) for a, b in zip(own.blocks, other.blocks, strict=True)}
        given = {clause.index for clause in written.ranges}
        wanted = {r.index: (formula(r.low), formula(r.high)) for r in other.ranges if r.index not in given}
        for each in own.ranges:
            if each.index in wanted:
                low, high = (formula(bound).substituted(known) for bound in (each.low, each.high))
                is_empty = all(is_never_negative(a - b) for a, b in ((low, high), wanted[each.index]))
                gaps = ((a - b).floored for a, b in zip((low, high), wanted[each.index], strict=True))
                if not is_empty and not all(is_never_negative(gap) and is_never_negative(-gap) for gap in gaps):
                    return written, each.index
    return None
