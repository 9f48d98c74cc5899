"""Random programs that also have blocks, ragged ranges, windows, places of extremes, scans, bits and calls."""

from dataclasses import dataclass, field
from functools import partial

from tests.fuzz.expressions import TYPES, Expressions, Tensor
from tests.fuzz.programs import Writer

CALLEES = {
    "soft": "def soft<T>(T x) -> (y) { size = 1 + fabs(x)  y = x / size }\n",
    "mix": "def mix(float a, float b) -> (y) { y = a > b ? a - b : a * b }\n",
    "low": "def low(uint8 x) -> (y) { y = x >> 1 ^ x }\n",
    "centred": "def centred<T>(T(..., C) X) -> (Y) { Top(...) max=! X(..., c)  Y(..., c) = X(..., c) - Top(...) }\n",
    "summed": "def summed<T>(T(..., C) X) -> (Y) { Y(..., c) = X(..., c) + (c > 0 ? Y(..., c - 1) : 0) }\n",
    "doubled": "def doubled<T>(T(...) X) -> (Y) { Y(...) = X(...)  for s in 0:2 { Y(...) = Y(...) + Y(...) } }\n",
}
STEPS = [3, 2, 1, 0, 4, 5, 7, 8, 9, 13]
LONG = [1023, 2049, 5000, 16_385, 40_000]  # for a scan in blocks


@dataclass
class CompoundExpressions(Expressions):
    steps: dict = field(default_factory=dict)  # of the blocks around: each lies in 0:extent
    callees: dict = field(default_factory=dict)

    def call(self, name, *arguments):
        self.callees[name] = CALLEES[name]
        return f"{name}({', '.join(arguments)})"

    def index(self):
        return self.dice.pick(list(self.steps)) if self.steps and self.dice.chance(25) else super().index()

    def fitting(self, extent, taken):
        steps, self.steps = self.steps, {}  # it knows the extents of indices only
        subscript = super().fitting(extent, taken)
        self.steps = steps
        return subscript

    def fresh_read(self, sort, indices):
        if not self.steps or not self.dice.chance(40):
            return super().fresh_read(sort, indices)
        step, extent = self.dice.pick(list(self.steps.items()))
        if len(indices) == 1 and self.dice.chance(40):
            self.used.add(indices[0])
            self.windowed.add(indices[0])
            return f"{self.new_input(sort, [self.extents[indices[0]] + extent]).name}({indices[0]} + {step})"
        first = self.dice.pick(
            [step, step, f"{extent - 1} - {step}", f"{step} / 2", f"{step} * {step} % {extent or 1}"]
        )
        tensor = self.new_input(sort, [max(extent, 1), *(self.extents[index] for index in indices)])
        return f"{tensor.name}({', '.join([first, *map(self.plain, indices)])})"

    def bits(self, sort, depth):
        symbol = self.dice.pick(["&", "|", "^", "~", *(["<<", ">>", ">>"] if sort != "bool" else [])])
        value = self.value(sort, depth)
        return f"(~{value})" if symbol == "~" else f"({value} {symbol} {self.operand(sort, depth)})"

    def _float(self, depth):
        if not self.dice.chance(8):
            return super()._float(depth)
        if self.dice.chance(50):
            return self.call("soft", self.value("float", depth))
        return self.call("mix", self.value("float", depth), self.operand("float", depth))

    def _int(self, depth):
        if self.dice.chance(5):
            return self.call("low", f"int32({self.value('int', depth)})")
        return self.bits("int", depth) if self.dice.chance(30) else super()._int(depth)

    def _uint64(self, depth):
        return self.bits("uint64", depth) if self.dice.chance(40) else super()._uint64(depth)

    def _bool(self, depth):
        return self.bits("bool", depth) if self.dice.chance(15) else super()._bool(depth)


class CompoundWriter(Writer):
    opening_chances = (0, 0, 2, 40)

    def __init__(self, dice):
        super().__init__(dice)
        self.steps = {}
        self.expressions = partial(CompoundExpressions, steps=self.steps, callees=self.callees)

    def constant(self, value):
        """Sometimes as a parameter. It must stand in a subscript or a range."""
        return f"C{value}" if self.dice.chance(50) else str(value)

    def statement(self, is_last):
        tensors = [each for each in self.written if each.shape and each.sort in ("float", "int")]
        nests = len(self.steps) < 2 and not is_last
        match self.dice.weighted(
            plain=8, place=2, scan=2, rows=3, call=bool(tensors), block=6 if not self.steps else nests
        ):
            case "plain":
                super().statement(is_last and not self.steps)
            case "call":
                self.call(self.dice.pick(tensors[::-1]))
            case kind:
                getattr(self, kind)()

    def add(self, target, subscripts, assign, value, writer, ranges):
        clauses = [*writer.clauses, *(f"{index} in {bounds}" for index, bounds in ranges.items())]
        where = f" where {', '.join(clauses)}" if clauses else ""
        self.lines.append(f"{target.name}({', '.join(subscripts)}) {assign} {value}{where}")
        self.written = [*(each for each in self.written if each is not target), target]
        target.is_read = False

    def start(self, extents, target=None):
        """The expressions of a statement, and a range for each of its indices."""
        others = [each for each in self.written if each is not target]
        return self.expressions(self.dice, self.inputs, others, extents), {i: f"0:{n}" for i, n in extents.items()}

    def term(self, sort, writer):
        """A value that uses every index."""
        indices = list(writer.extents)
        tensor = writer.new_input(sort, writer.extents.values())
        read = f"{tensor.name}({', '.join(indices)})"
        if self.dice.chance(40):
            return read
        return f"{read} {'&&' if sort == 'bool' else self.dice.pick('+*')} {writer.value(sort, self.dice.below(3))}"

    def moving_range(self, index, other, writer):
        """Bounds within the index's extent that depend on another index, a step or a constant."""
        dice, extent = self.dice, writer.extents[index]
        rows, width = {**self.steps, **writer.extents}[other], self.constant(dice.pick([2, 0, 1, 5, 20]))

        def table(more=0):
            return writer.new_input("int", [max(rows, 1) + more], (0, extent + 1)).name

        def offsets():
            return f"{(name := table(1))}({other}):{name}({other} + 1)"

        return dice.pick(
            [
                offsets,
                offsets,
                lambda: f"max(0, {other} - {width}):min({other} + 1, {extent})",
                lambda: f"min({other}, {extent}):min({other} + {width}, {extent})",
                lambda: f"0:{table()}({other})",
                lambda: f"{table()}({other}):{table()}({other})",
                lambda: f"{(start := f'{table()}({other})')}:min(int({start}) + {width}, {extent})",
                lambda: f"0:{self.constant(dice.below(extent + 1))}",
            ]
        )()

    def dependent_ranges(self, left, writer, ranges):
        outer = [*left, *self.steps]
        for index in [name for name in "pqr" if name in writer.used and name not in ranges]:
            if outer and self.dice.chance(20):
                ranges[index] = self.moving_range(index, self.dice.pick(outer), writer)
                writer.inferable.clear()
        super().dependent_ranges(left, writer, ranges)

    def place(self):
        dice, left = self.dice, "ijk"[: self.dice.pick([1, 1, 2, 0])]
        writer, ranges = self.start(self.indices([*left, "p"], {}))
        value = self.term(dice.weighted(float=6, int=2, bool=1, uint64=1), writer)
        if left and dice.chance(30):
            ranges["p"] = self.moving_range("p", left[0], writer)
        elif dice.chance(20):
            ranges["p"] = f"{dice.below(3)}:{writer.extents['p']}"
        shape = tuple(writer.extents[index] for index in left)
        target = Tensor(self.new_name(), "int", shape, dice.pick([None, None, "int32", "int16"]))
        self.add(target, left, dice.pick(["argmax=!", "argmin=!"]), value, writer, ranges)

    def rows(self):
        """A reduction over the entries of each row, or a scatter of them."""
        dice, sort = self.dice, self.dice.weighted(float=4, int=1)
        writer, ranges = self.start(self.indices(["i", "p", *"j"[: dice.below(2)]], {}))
        extents, across = writer.extents, [index for index in writer.extents if index == "j"]
        value = f"{writer.fresh_read(sort, ['p'])} * {writer.fresh_read(sort, ['i', *across])}"
        entries = writer.new_input(sort, [extents[index] for index in ("p", *across)])
        value += f" * {entries.name}({', '.join(['p', *across])})"
        ranges["p"], width = self.moving_range("p", "i", writer), [extents[index] for index in across]
        if dice.chance(70) or "i" not in ranges["p"]:
            target, first = Tensor(self.new_name(), sort, (extents["i"], *width)), "i"
        else:
            first, extent = (writer.gather(5, ["p"]), 5) if dice.chance(60) else ("p", extents["p"])
            first = "int64(p)" if first == "p" else first
            target = Tensor(self.new_name(), sort, (extent, *width), dice.pick(TYPES[sort]))
        self.add(target, [first, *across], dice.pick(["+=!", "+=!", "+=!", "max=!"]), value, writer, ranges)

    def scan(self):
        dice, sort = self.dice, self.dice.weighted(float=4, int=1)
        extents = self.indices("ijk"[: 1 + dice.below(3)], {}, [dice.pick(LONG)] * (not self.steps and dice.chance(25)))
        along, lag = dice.pick([max(extents, key=extents.get), *extents]), dice.pick([1, 1, 1, 2])
        extents = dict(dice.shuffled(extents.items()))
        writer, ranges = self.start(extents)
        target = Tensor(self.new_name(), sort, tuple(extents.values()))
        moved, inside = dice.pick([(f"{along} - {lag}", ">= 0"), (f"{along} + {lag}", f"< {extents[along]}")])
        earlier = f"{target.name}({', '.join(moved if index == along else index for index in extents)})"
        own = f"{writer.new_input(sort, extents.values()).name}({', '.join(extents)})"
        steps = [f"{own} + {earlier}", f"max({own}, {earlier})", f"min({own}, {earlier} + 1)"]
        if sort == "float":
            gate = writer.new_input(sort, [extents[along]]).name
            steps += [f"{own} + sigmoid({gate}({along})) * {earlier}"] * 3 + [f"tanh({own} - {earlier} / 2)"]
        else:
            steps += [f"{own} + 3 * {earlier}", f"{own} ^ {earlier} >> 1"]
        # Only some steps compose, and the reference takes the others one by one.
        step = dice.pick(steps[:2] + steps[3:4] if extents[along] >= LONG[0] else steps)
        self.add(target, list(extents), "=", f"{moved} {inside} ? {step} : {own}", writer, ranges)

    def call(self, source):
        name, target = (
            self.dice.pick(["centred", "summed", "doubled"]),
            Tensor(self.new_name(), source.sort, source.shape),
        )
        self.callees[name], source.is_read = CALLEES[name], True
        self.lines.append(f"{target.name} = {name}({source.name})")
        self.written.append(target)

    def block(self):
        dice, step = self.dice, "uv"[len(self.steps)]
        states = [each for each in self.written if each.sort in ("float", "int")]
        if not states or dice.chance(40):
            writer, ranges = self.start(self.indices("ijk"[: dice.pick([1, 2, 2, 3])], {}))
            states = [Tensor(self.new_name(), dice.weighted(float=4, int=1), tuple(writer.extents.values()))]
            self.add(states[0], list(ranges), "=", self.term(states[0].sort, writer), writer, ranges)
        state, outer, before, first = states[-1], list(self.written), set(map(id, self.written)), len(self.lines)
        extent = dice.pick(STEPS[: 5 if self.steps else None])
        bounds = [f"0:{self.constant(extent)}"] * 3 + [f"{dice.below(3)}:{extent}"]
        bounds += [form.format(other, extent) for other in self.steps for form in ("0:min({}, {})", "{} + 1:{}")]
        self.steps[step] = extent
        for _ in range(dice.pick([0, 0, 1, 2])):
            self.statement(is_last=False)
        for _ in range(dice.pick([1, 1, 2])):
            getattr(self, dice.pick(["stencil", "stencil", "accumulation", "slices"]))(state, step)
        del self.steps[step]
        self.lines[first:] = [
            f"for {step} in {dice.pick(bounds)} {{",
            *(f"    {line}" for line in self.lines[first:]),
            "}",
        ]
        self.written = [each for each in self.written if id(each) in before or each.dtype]
        for each in outer:
            each.is_read = False  # unless the block runs

    def stencil(self, state, step):
        if not state.shape:
            self.accumulation(state, step)
            return
        self.neighbourly_statement(state)
        new, at = self.written[-1], ", ".join("ijkl"[: len(state.shape)])
        new.is_read = True
        self.lines.append(f"{state.name}({at}) = {new.name}({at})")

    def accumulation(self, state, step):
        writer, ranges = self.start(dict(zip("ijkl", state.shape, strict=False)), state)
        left, value = list(ranges), writer.value(state.sort, 2)
        if left and self.dice.chance(40):
            extent = writer.extents[index := self.dice.pick(left)]
            ranges[index] = self.dice.pick([f"min({step}, {extent}):{extent}", f"0:min({step} + 1, {extent})"])
        self.add(state, left, self.dice.pick(["+=", "=", "max="]), value, writer, ranges)

    def slices(self, state, step):
        """A declared output that gains a slice at each step, from those before it."""
        dice, sort = self.dice, state.sort
        writer, ranges = self.start(dict(zip("ijkl", state.shape, strict=False)))
        target = Tensor(self.new_name(), sort, (self.steps[step], *state.shape), dice.pick(TYPES[sort]))
        left, state.is_read, target.has_fixed_write = list(ranges), True, True
        own = f"{state.name}({', '.join(left)})"
        if dice.chance(50):
            earlier = f"{target.name}({', '.join([f'{step} - 1', *left])})"
            assign, value = "=", f"{own} + ({step} > 0 ? {earlier} : 0)"
        else:
            assign, value = "+=", f"{own} - {target.name}({', '.join(['p', *left])})"
            ranges["p"] = dice.pick([f"0:{step}", f"max({step} - 2, 0):{step}"])
        self.add(target, [step, *left], assign, value, writer, ranges)
