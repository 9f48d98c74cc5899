"""Random programs, with their sizes, layouts and a way to build them."""

import contextlib
import itertools
import json
import math
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from polyevo._core.errors import ProgramError
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import CannotOpen, Unserved, open_size_values, specialize, specialize_open
from polyevo.polyhedral.analysis.bounds import prove_bounds
from tests.fuzz.expressions import TYPES, Dice, Expressions, Tensor

# 0, 1, primes, and either side of vector and tile widths.
EXTENTS = [
    3,
    2,
    1,
    4,
    5,
    7,
    8,
    9,
    11,
    13,
    15,
    16,
    17,
    23,
    24,
    31,
    32,
    33,
    37,
    47,
    48,
    63,
    64,
    65,
    97,
    127,
    128,
    129,
    257,
]
MAX_ITERATIONS = 60_000
ISAS = ["avx2", "avx512", "neon", "generic"]
# The kinds of values, with their weights.
DATA = {
    "normal": 6,
    "whole": 2,  # many ties and zeros
    "extreme": 2,  # NaN, infinities, the ends of each type
    "large": 2,
    "tiny": 1,
    "equal": 1,  # three values in each tensor, which round in any arithmetic
    "constant": 1,  # one
}


@dataclass(frozen=True)
class Case:
    """Everything that reproduces one comparison."""

    source: str
    shapes: list  # of the inputs of rank 1 and more
    layouts: list
    output_shapes: list | None  # as the generator meant them, which checks inference
    ranges: dict  # of the values of the inputs that hold subscripts
    data: str  # a key of `DATA`, here or in rewrites.py
    seed: int  # of the data
    options: int | dict  # a seed for `Space.sample`, or the values themselves; {} is the default
    isa: str
    threads: int
    opening: int = 0  # unless 0, the kernel is built for sizes from a part to a multiple of these, where it can be
    variant: int = 0  # unless 0, picks among the variants that a rewrite made, where the options name none
    barred: list = field(default_factory=list)  # the rewrites that must not fire

    def __repr__(self):
        return json.dumps(asdict(self))

    def sized(self, source=None):
        return specialize(load_programs(source or self.source)["f"], self.shapes, self.constants, self.layouts)

    @property
    def constants(self):
        return [int(value) for value in re.findall(r"\bint C(\d+)", self.source)]

    @cached_property
    def opened(self):
        """The program for ranges of sizes and constants around the case's, and their values; or None."""
        values = {name: int(name[1:]) for name in re.findall(r"\b[NC]\d+", self.source)}
        # What ends at a size's value then follows the size: a range, a guard, and a declared output.
        ends = r"(?<=:)\d+(?=,|\n)|(?<=< )\d+(?= [?&])|(?:(?<=\()|(?<=, ))\d+(?=(?:, \d+)*\) T\d)"
        text = re.sub(ends, lambda end: f"N{end[0]}" if f"N{end[0]}" in values else end[0], self.source)
        for source, part in itertools.product((text, self.source), (self.opening, 1)) if self.opening else ():
            ranges = {name: (value // part, value * self.opening + 1) for name, value in values.items()}
            with contextlib.suppress(ProgramError, Unserved):
                opened = _opened_where_possible(load_programs(source)["f"], ranges, values, self.layouts)
                prove_bounds(opened)
                return (opened, open_size_values(opened, self.shapes, self.constants)) if opened.open_sizes else None
        return None

    def arrays(self, sized):
        """The inputs, and what the carried outputs start from."""
        rng = np.random.default_rng(self.seed)
        inputs = [self._array(sized.tensors[name], rng) for name in sized.inputs]
        return inputs, {name: self._array(t, rng) for name, t in sized.tensors.items() if t.carried}

    def _array(self, tensor, rng):
        shape, dtype = tensor.shape, tensor.dtype
        if tensor.name in self.ranges:
            values = rng.integers(*self.ranges[tensor.name], shape)
            values = np.sort(values) if shape and self.seed % 3 == 1 else values  # as offsets rise
        else:
            values = (_floats if dtype.is_float else _integers)(self.data, shape, dtype, rng)
        if self.data in ("equal", "constant") and tensor.name not in self.ranges and np.size(values):
            few = np.ravel(values)[: 1 if self.data == "constant" else 3]
            values = rng.choice(few, shape)
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(dtype.numpy)


def _opened_where_possible(program, ranges, values, layouts):
    while True:
        try:
            return specialize_open(program, ranges, {}, layouts)
        except CannotOpen as error:
            assert any(isinstance(ranges[name], tuple) for name in error.names)
            ranges = ranges | {name: values[name] for name in error.names}


def _floats(kind, shape, dtype, rng):
    values = rng.integers(-3, 4, shape) if kind == "whole" else rng.standard_normal(shape)
    limits = ml_dtypes.finfo(dtype.numpy)
    match kind:
        case "extreme":
            specials = rng.choice([np.nan, np.inf, -np.inf, -0.0, 1e-40, 3e38, -1e10, 70_000, 100.5], shape)
            return np.where(rng.random(shape) < 0.05, specials, values)
        case "large":  # a quarter of these tensors lie close together, far from 0
            scale = float(limits.max) ** rng.choice([0.1, 0.25, 0.45, 0.8])
            return values + min(scale, 1 / float(limits.eps)) if rng.random() < 0.25 else values * scale
        case "huge":  # scores whose exponentials overflow, and products that do
            return values * rng.choice([1, 30, 30, 1e3, 1e13, 1e19])
        case "lone" if values.size and rng.random() < 0.6:  # which leaves most results finite
            places = rng.choice([0, values.size - 1, *rng.integers(values.size, size=3)], rng.integers(1, 3))
            values.flat[places] = rng.choice([np.nan, np.inf, -np.inf], places.size)
        case "masked" if values.size and rng.random() < 0.6:  # the beginning of a row, its end, or all of it
            rows = values.reshape(-1, shape[-1])
            for row in rng.integers(len(rows), size=2):
                cut = rng.integers(shape[-1])
                rows[row, [slice(cut), slice(cut, None), slice(None)][rng.integers(3)]] = -np.inf
        case "tiny":  # down to products that are subnormal, and values that are
            return values * float(limits.smallest_normal) ** rng.choice([0.1, 0.25, 0.5, 1])
        case "equal" | "constant":
            return values * rng.choice([1, 1, 1e4])
    return values


def _integers(kind, shape, dtype, rng):
    least, greatest = dtype.limits
    reach = greatest if kind in ("large", "huge", "lone") else 1 if kind == "tiny" else 9
    values = rng.integers(max(least, -reach), min(greatest, reach), shape, dtype.numpy, endpoint=True)
    if kind not in ("extreme", "masked"):
        return values
    wide = rng.integers(least, greatest, shape, dtype.numpy, endpoint=True)
    ends = rng.choice(np.array([least, greatest], dtype.numpy), shape)
    return np.choose(rng.integers(3, size=shape), [values, wide, ends])


class Writer:
    expressions = Expressions
    opening_chances = (0, 0, 0, 2, 40)

    def __init__(self, dice):
        self.dice = dice
        self.inputs, self.written, self.lines = [], [], []
        self.callees, self.numbers = {}, itertools.count()  # the texts of other defs, and the numbers of new tensors
        self.sizes = [0 if dice.chance(3) else dice.pick(EXTENTS) for _ in range(2 + dice.below(3))]

    def new_name(self):
        return f"T{next(self.numbers)}"

    def indices(self, names, extents, wanted=()):
        """Add indices to `extents`, with the `wanted` extents first, while the statement stays small."""
        wanted = list(wanted)
        for name in names:
            extent = wanted.pop(0) if wanted else self.dice.pick([*self.sizes, 3])
            fits = max(extent, 1) * math.prod(max(each, 1) for each in extents.values()) <= MAX_ITERATIONS
            extents[name] = extent if fits else 1 + self.dice.below(2)
        return extents

    def statement(self, is_last):
        dice = self.dice
        neighbours = [each for each in self.written if each.shape and each.sort in ("float", "int")]
        kind = dice.weighted(
            define=7, update=3 * bool(self.written), scatter=1, recurrence=1, stencil=2 * bool(neighbours)
        )
        if kind in ("recurrence", "stencil"):
            self.neighbourly_statement(dice.pick(neighbours[::-1]) if kind == "stencil" else None)
            return
        if kind == "update":
            target = dice.pick(self.written[::-1])
            extents = dict(zip("ijkl", target.shape, strict=False))
        else:
            like = dice.pick(self.written[::-1]).shape if self.written and not dice.chance(25) else ()
            like = dice.shuffled(like) if dice.chance(30) else list(like)
            rank = len(like) if like and not dice.chance(50) else dice.pick([1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 0, 4])
            extents = self.indices("ijkl"[:rank], {}, like[:rank])
            sort = dice.weighted(float=14, int=4, bool=1, uint64=1)
            target = Tensor(self.new_name(), sort, tuple(extents.values()))
        left = list(extents)
        reduces = kind == "scatter" or dice.chance(30 if kind == "update" else 55)
        if reduces:
            spare = like[len(left) :] if kind != "update" else ()
            self.indices("pqr"[: dice.pick([1, 1, 1, 1, 1, 1, 2, 2, 0, 3])], extents, spare)
        others = [tensor for tensor in self.written if tensor is not target]
        writer = self.expressions(dice, self.inputs, others, extents, may_stray=is_last and dice.chance(25))
        subscripts, ranges = self.left_side(kind, target, left, writer)

        assign = "="
        if reduces:
            symbols = ["max=", "min="] if target.sort == "bool" else ["+="] * 6 + ["max=", "max=", "min=", "*="]
            may_reset = kind != "update" or (target.is_read and not target.has_fixed_write)
            assign = dice.pick(symbols) + "!" * (may_reset and not dice.chance(30 if kind == "update" else 10))
        value = self.right_side(target, writer, reduces)
        if kind == "update" and not reduces and dice.chance(75):
            value = (
                f"{target.name}({', '.join(subscripts)}) {'||' if target.sort == 'bool' else dice.pick('+*-')} {value}"
            )
        if assign.startswith("*=") and target.sort == "float":
            value = f"1 + tanh({value}) / 8"
        writer.used &= set(re.findall(r"\w+", " ".join([*subscripts, value, *writer.clauses])))
        self.dependent_ranges(left, writer, ranges)
        if reduces:  # which must name the range with which it skips part of a tensor
            writer.inferable -= writer.skipping | (writer.windowed if ranges else set())
        for index in sorted(writer.used.union(left) - ranges.keys()):
            if index not in writer.inferable or dice.chance(10):
                ranges[index] = f"0:{extents[index]}"
        clauses = [*writer.clauses, *(f"{index} in {bounds}" for index, bounds in ranges.items())]
        where = f" where {', '.join(clauses)}" if clauses else ""
        self.lines.append(f"{target.name}({', '.join(subscripts)}) {assign} {value}{where}")
        target.is_read = False
        target.has_fixed_write |= any(map(str.isdigit, subscripts))
        self.written = [*others, target]

    def neighbourly_statement(self, source):
        """One that reads the elements near its own: those of `source`, or else its own target's, as a recurrence."""
        dice = self.dice
        extents = (
            dict(zip("ijkl", source.shape, strict=False)) if source else self.indices("ijk"[: 1 + dice.below(3)], {})
        )
        sort = source.sort if source else dice.weighted(float=4, int=1)
        target = Tensor(self.new_name(), sort, tuple(extents.values()))
        writer = self.expressions(dice, self.inputs, self.written, extents, may_stray=False)
        directions = {index: dice.pick([-1, -1, 1]) for index in dice.shuffled(list(extents))[: 1 + dice.below(2)]}
        terms = [writer.fresh_read(sort, list(extents)) if not source or dice.chance(30) else None]
        for _ in range(1 + dice.below(3)):
            shifts = {
                i: dice.pick([1, 0, 2, 3]) * (dice.pick([1, -1]) if source else sign) for i, sign in directions.items()
            }
            if not source and not any(shifts.values()):
                shifts = directions
            at = {i: f"{i} {'+-'[shift < 0]} {abs(shift)}" for i, shift in shifts.items()}
            inside = " && ".join(f"{at[i]} >= 0" if shifts[i] < 0 else f"{at[i]} < {extents[i]}" for i in at)
            read = f"{(source or target).name}({', '.join(at.get(index, index) for index in extents)})"
            terms.append(f"({inside} ? {read} : 0){' * 0.25' if sort == 'float' else ''}")
        clauses = [*writer.clauses, *(f"{index} in 0:{extent}" for index, extent in extents.items())]
        self.lines.append(
            f"{target.name}({', '.join(extents)}) = {' + '.join(filter(None, terms))} where {', '.join(clauses)}"
        )
        if source:
            source.is_read = True
        self.written.append(target)

    def left_side(self, kind, target, left, writer):
        """The subscripts, and the ranges of the indices that cover only a part of the target."""
        dice, extents = self.dice, writer.extents
        subscripts, ranges, shape = list(left), {}, list(target.shape)
        if kind == "scatter" or (kind == "define" and dice.chance(12)):
            target.dtype = dice.pick(TYPES[target.sort])
        for axis, index in enumerate(left if target.dtype or kind == "update" else ()):
            extent, other = extents[index], dice.pick(list(extents))
            if kind == "scatter" and (axis == 0 or dice.chance(20)):
                form = dice.weighted(data=4, window=2, divide=1, stride=1)
                writer.used.add(other if form == "window" else index)
                ranges[index] = f"0:{extent}"
                shape[axis] = {"data": 5, "window": extent + extents[other], "divide": extent, "stride": 2 * extent}[
                    form
                ]
                forms = {"window": f"{index} + {other}", "divide": f"{index} / 3", "stride": f"2 * {index} + 1"}
                subscripts[axis] = forms.get(form) or writer.gather(5, [index])
                if form == "window":
                    ranges[other] = f"0:{extents[other]}"
            elif extent and dice.chance(15):
                ranges[index] = f"{dice.below(min(extent, 3))}:{extent - dice.below(2) * (extent > 3)}"
        if kind == "update" and left and shape[-1] and dice.chance(8):
            index = left.pop()
            del extents[index]
            ranges.pop(index, None)
            subscripts[-1] = left[0] if left and shape[0] <= shape[-1] else str(dice.below(shape[-1]))
        target.shape = tuple(shape)
        return subscripts, ranges

    def right_side(self, target, writer, reduces):
        dice = self.dice
        if reduces and target.sort != "bool" and dice.chance(50):
            # A contraction, in which each factor lacks another index: the shape that tiles and packing are for.
            factors = []
            for missing in dice.shuffled([index for index in writer.extents if index in "ijkl"] + ["", ""])[:2]:
                indices = [index for index in writer.extents if index != missing]
                indices = dice.shuffled(indices) if dice.chance(50) else indices
                reads_earlier = writer.readable and not factors and not dice.chance(30)
                factors.append(writer.read(target.sort) if reads_earlier else writer.fresh_read(target.sort, indices))
            return " * ".join(factors)
        return writer.value(target.sort, dice.pick([1, 2, 2, 3]))

    def dependent_ranges(self, left, writer, ranges):
        extents = writer.extents
        for index in [name for name in "pqr" if name in writer.used and name not in ranges]:
            outer = [name for name in extents if name < index and (name in left or name in writer.used)]
            if outer and extents[index] and self.dice.chance(15):
                other, extent = self.dice.pick(outer), extents[index]
                inside = other if extents[other] <= extent else f"{other} % {extent}"
                ranges[index] = self.dice.pick([f"0:{inside} + 1", f"{inside}:{extent}", f"{inside} / 2:{inside}"])
                # A bound that moves makes other subscripts allow less than was meant, or nothing.
                writer.inferable.clear()

    def declaration(self, tensor):
        if tensor.dtype is None:
            return tensor.name
        is_input = any(tensor is each for each in self.inputs)
        sizes = [f"N{extent}" if is_input and extent in self.sizes else str(extent) for extent in tensor.shape]
        return f"{tensor.dtype}({', '.join(sizes)}) {tensor.name}"


def random_case(draw, writer_type=Writer):
    """`draw(n)` gives an integer from 0 to n - 1."""
    dice = Dice(draw)
    build = {
        "data": dice.weighted(**DATA),
        "seed": dice.below(1 << 16),
        "options": dice.below(1 << 30) if dice.chance(85) else {},
        "isa": dice.pick(ISAS + ISAS[:2]),
        "threads": dice.pick([1, 2, 3, 4]),
        "opening": dice.pick(writer_type.opening_chances),
    }
    writer = writer_type(dice)
    for remaining in reversed(range(dice.pick([1, 1, 2, 2, 3, 3, 4, 5]))):
        writer.statement(is_last=not remaining)
    last = writer.written[-1]
    outputs = [t for t in writer.written if t.dtype or t is last or dice.chance(15 if t.is_read else 90)]
    parameters, returned = (", ".join(map(writer.declaration, group)) for group in (writer.inputs, outputs))
    body = "".join(f"    {line}\n" for line in writer.lines)
    constants = [f"int {name}" for name in sorted(set(re.findall(r"\bC\d+", body)))]
    parameters = ", ".join(filter(None, [parameters, *constants]))
    shapes = [list(tensor.shape) for tensor in writer.inputs if tensor.shape]
    return Case(
        source="".join(writer.callees.values()) + f"def f({parameters}) -> ({returned}) {{\n{body}}}\n",
        shapes=shapes,
        layouts=[dice.shuffled(range(len(s))) if dice.chance(15) else list(range(len(s))) for s in shapes],
        output_shapes=[list(tensor.shape) for tensor in outputs],
        ranges={tensor.name: list(tensor.values) for tensor in writer.inputs if tensor.values},
        **build,
    )


@st.composite
def cases(draw, writer_type=Writer):
    return random_case(lambda count: draw(st.integers(0, count - 1)), writer_type)
