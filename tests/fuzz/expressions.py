"""Random expressions that are well typed and in bounds by construction."""

import re
from dataclasses import dataclass, field

from polyevo.dsl.builtins import BUILTINS

TYPES = {
    "float": ["float32"] * 5 + ["float64", "float16", "bfloat16"],
    "int": ["int32", "int64", "uint8", "int8", "int16", "uint16", "uint32"],
    "uint64": ["uint64"],  # a sort of its own, since it cannot meet a signed type
    "bool": ["bool"],
}
COMMON_BUILTINS = ["fabs", "fmax", "max", "min", "fmin", "exp", "tanh", "sigmoid", "erf", "floor", "sin", "fma"]
FLOAT_BUILTINS = sorted(set(BUILTINS) - {"isnan", "isinf", "detach"})  # which finite differences do not see
POSITIVE_BUILTINS = {"sqrt", "rsqrt", "log", "log2", "log10", "log1p", "acosh", "y0", "y1", "pow", "lgamma", "digamma"}
UNIT_BUILTINS = {"acos", "asin", "atanh", "erfinv", "erfcinv", "normcdfinv"}
COMPARISONS = ["<", ">", "<=", ">=", "==", "!="]


class Dice:
    """All that a generator draws. `draw(n)` gives 0 to n - 1, and 0 is always the simplest choice."""

    def __init__(self, draw):
        self.below = lambda count: draw(count) if count > 1 else 0

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def weighted(self, **weights):
        return self.pick([name for name, weight in weights.items() for _ in range(weight)])

    def chance(self, percent):
        return self.below(100) >= 100 - percent

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.below(len(items))) for _ in range(len(items))]


@dataclass
class Tensor:
    name: str
    sort: str
    shape: tuple[int, ...]
    dtype: str | None = None  # of an input or a declared output
    values: tuple[int, int] | None = None  # the range of an input that holds subscripts
    is_read: bool = False
    has_fixed_write: bool = False  # at a constant subscript, which a later read may miss


@dataclass
class Expressions:
    """The expressions of one statement. Inputs are made as they are needed."""

    dice: Dice
    inputs: list[Tensor]
    readable: list[Tensor]  # what earlier statements wrote, but for this one's target
    extents: dict[str, int]
    may_stray: bool = False  # whether a gather may leave its tensor
    inferable: set[str] = field(default_factory=set)  # the indices that some unguarded read bounds exactly
    used: set[str] = field(default_factory=set)
    skipping: set[str] = field(default_factory=set)  # those with a read that may leave out part of its tensor
    windowed: set[str] = field(default_factory=set)
    clauses: list[str] = field(default_factory=list)
    guarded: int = 0

    def new_input(self, sort, shape, values=None):
        dtypes = TYPES[sort] + ["uint64"] * (values is not None and values[0] >= 0)
        if values is not None:
            dtypes = [d for d in dtypes if (values[0] >= 0 or d[0] != "u") and (values[1] < 128 or "8" not in d)]
        self.inputs.append(Tensor(f"X{len(self.inputs)}", sort, tuple(shape), self.dice.pick(dtypes), values))
        return self.inputs[-1]

    def index(self):
        if not self.extents:
            return "1"
        index = self.dice.pick(list(self.extents))
        self.used.add(index)
        return index

    def some_indices(self):
        indices = [index for index in self.extents if not self.dice.chance(25)]
        return self.dice.shuffled(indices) if self.dice.chance(40) else indices

    def plain(self, index):
        self.used.add(index)
        if not self.guarded:
            self.inferable.add(index)
        return index

    def gather(self, extent, indices):
        """A subscript read from data."""
        strays = self.may_stray and self.dice.chance(30)
        values = (-self.dice.below(2), extent + 1) if strays else (0, extent)
        table = self.new_input("int", [self.extents[index] for index in indices], values)
        return f"{table.name}({', '.join(map(self.plain, indices))})"

    def fresh_read(self, sort, indices):
        subscripts, shape, guards, inferable = [], [], [], set(self.inferable)
        for index in indices:
            extent, other = self.extents[index], self.dice.pick(list(self.extents))
            reach = self.extents[other]
            step, shift = 2 + self.dice.below(2), 1 + self.dice.below(3)
            form = self.dice.weighted(
                plain=24, shift=1, stride=1, window=2, reverse=1, divide=1, cycle=1, pad=2, gather=2
            )
            self.used.add(index)
            if form in ("window", "pad") and other != index and extent * reach:
                self.used.add(other)
                self.windowed |= {index, other}
                stride = self.dice.pick([1, 1, step])
                text, extent = f"{stride} * {index} + {other}", stride * (extent - 1) + reach
            else:
                text = index
            if form in ("shift", "stride", "cycle"):
                self.skipping.add(index)
            if form == "pad":
                extent = max(extent - self.dice.below(2 * shift + 1), 0)
                guards.append(f"{text} >= {shift} && {text} < {extent + shift}")
                text += f" - {shift}"
            elif form == "gather":
                extent = self.dice.pick([3, 1, 17])
                text = self.gather(extent, [index, other][: 1 + (other != index and self.dice.chance(30))])
            elif form != "window":
                text, extent = {
                    "plain": (index, extent),
                    "shift": (f"{index} + {shift}", extent + shift),
                    "stride": (f"{step} * {index} + {shift - 1}", step * extent + shift),
                    "reverse": (f"{extent - 1} - {index}", extent),
                    "divide": (f"{index} / {step}", -(-extent // step)),
                    "cycle": (f"({index} + {shift}) % {step + 2}", step + 2),
                }[form]
            subscripts.append(text)
            shape.append(extent)
        if guards:
            self.inferable = inferable
        else:
            for text in set(subscripts) & set(self.extents):
                self.plain(text)
        read = f"{self.new_input(sort, shape).name}({', '.join(subscripts)})"
        fill = {"bool": "bool(0)"}.get(sort, "0")
        return f"({' && '.join(guards)} ? {read} : {fill})" if guards else read

    def fitting(self, extent, taken):
        """A subscript for a dimension that exists already, or None."""
        equal = [index for index, own in self.extents.items() if own == extent]
        equal = [index for index in equal if index not in taken] or equal
        if equal and not self.dice.chance(12):
            return self.plain(self.dice.pick(equal))
        if not extent:
            return None
        index = self.index()
        self.skipping.add(index)
        own = self.extents.get(index, 2)
        forms = [str(self.dice.below(extent)), f"{index} % {extent}", f"min({index} + 1, {extent - 1})"]
        if own <= extent:
            forms += [f"{index} + {extent - own}", f"{extent - 1} - {index}", f"{index} / 2"]
        if self.extents and self.dice.chance(15):
            return self.gather(extent, [index])
        return self.dice.pick(forms)

    def read(self, sort):
        earlier = [tensor for tensor in self.readable if tensor.sort == sort]
        inputs = [tensor for tensor in self.inputs if tensor.sort == sort and tensor.values is None]
        source = self.dice.weighted(fresh=3, earlier=6 * bool(earlier), inputs=2 * bool(inputs))
        if source != "fresh":
            tensor = self.dice.pick(earlier[::-1] + earlier[-1:] if source == "earlier" else inputs)
            if all(extent or 0 in self.extents.values() for extent in tensor.shape):
                subscripts = []
                for extent in tensor.shape:
                    empty = [index for index, own in self.extents.items() if not own]
                    subscripts.append(self.fitting(extent, subscripts) if extent else self.plain(empty[0]))
                tensor.is_read = True
                return f"{tensor.name}({', '.join(subscripts)})"
        return self.fresh_read(sort, self.some_indices())

    def value(self, sort, depth):
        if depth <= 0 or not self.dice.chance(80):
            return self.read(sort)
        if self.dice.chance(5) and not self.guarded:
            inner = self.value(sort, depth - 1)
            name = f"t{len(self.clauses)}"
            self.clauses.append(f"{name} = {inner}")
            return f"({name} {'&&' if sort == 'bool' else '*'} {name})"
        if self.dice.chance(12):
            condition = self.value("bool", depth - 1)
            return f"({condition} ? {self.under_guard(sort, depth - 1)} : {self.under_guard(sort, depth - 1, True)})"
        return getattr(self, f"_{sort}")(depth - 1)

    def under_guard(self, sort, depth, may_be_literal=False):
        self.guarded += 1
        text = self.operand(sort, depth) if may_be_literal else self.value(sort, depth)
        self.guarded -= 1
        return text

    def operand(self, sort, depth):
        if sort == "bool" or not self.dice.chance(25):
            return self.value(sort, depth)
        return self.dice.pick(["2", "0.5", "0.1", "-1.5", "0", "3"] if sort == "float" else ["1", "2", "3", "0", "7"])

    def _float(self, depth):
        dice = self.dice
        match dice.weighted(arithmetic=10, divide=2, common=5, builtin=2, mixed=2, dataless=1, cast=2, negate=1):
            case "arithmetic":
                return f"({self.value('float', depth)} {dice.pick('+*-*')} {self.operand('float', depth)})"
            case "divide":
                return f"({self.value('float', depth)} {dice.pick('///%')} {self.operand('float', depth)})"
            case "mixed":
                other = self.index() if dice.chance(40) else self.value(dice.pick(["int", "bool", "uint64"]), depth)
                if re.search(r"/|\b[Tt]\d", other):  # a quotient of integers needs a cast to become a float
                    other = f"{dice.pick(['int64', 'float32'])}({other})"
                return f"({self.value('float', depth)} {dice.pick('+*')} {other})"
            case "dataless":
                form = dice.pick(["sqrt({} + 1)", "(1.0 / ({} + 3))", "exp(-0.1 * {})", "({} < 2 ? 0.1 * 3 : cos(7))"])
                return f"({self.value('float', depth)} {dice.pick('+*/')} {form.format(self.index())})"
            case "cast":
                return f"{dice.pick(TYPES['float'][3:])}({self.value(dice.pick(list(TYPES)), depth)})"
            case "negate":
                return f"-{self.value('float', depth)}"
            case kind:
                name = dice.pick(COMMON_BUILTINS if kind == "common" else FLOAT_BUILTINS)
        first = self.value("float", depth)
        if not dice.chance(15):
            first = f"fabs({first}) + 1" if name in POSITIVE_BUILTINS else first
            first = f"sigmoid({first})" if name in UNIT_BUILTINS else first
        return f"{name}({', '.join([first, *(self.operand('float', depth) for _ in range(BUILTINS[name].arity - 1))])})"

    def _int(self, depth):
        dice = self.dice
        match dice.weighted(arithmetic=6, index=2, extreme=2, unary=1, cast=3, count=1):
            case "arithmetic":
                return f"({self.value('int', depth)} {dice.pick('+-*/%')} {self.operand('int', depth)})"
            case "index":
                return f"({self.value('int', depth)} {dice.pick('+*/')} {self.index_arithmetic()})"
            case "extreme":
                return f"{dice.pick(['min', 'max'])}({self.value('int', depth)}, {self.operand('int', depth)})"
            case "unary":
                return f"{dice.pick(['-', 'abs'])}({self.value('int', depth)})"
            case "cast":
                return f"{dice.pick(TYPES['int'])}({self.value(dice.pick(list(TYPES)), depth)})"
        return f"({self.value('bool', depth)} + {self.value(dice.pick(['bool', 'int']), depth)})"

    def _uint64(self, depth):
        if self.dice.chance(40):
            return f"uint64({self.value(self.dice.pick(['int', 'float']), depth)})"
        return f"({self.value('uint64', depth)} {self.dice.pick('+-*/%')} {self.operand('uint64', depth)})"

    def _bool(self, depth):
        dice = self.dice
        match dice.weighted(compare=6, affine=4, logic=2, negate=1, test=1):
            case "compare":
                sort = dice.pick(["float", "float", "float", "int", "int", "uint64"])
                return f"({self.value(sort, depth)} {dice.pick(COMPARISONS)} {self.operand(sort, depth)})"
            case "affine":
                right = self.index() if dice.chance(50) else dice.below(9)
                return f"({self.index_arithmetic()} {dice.pick(COMPARISONS)} {right})"
            case "logic":
                return f"({self.value('bool', depth)} {dice.pick(['&&', '||'])} {self.under_guard('bool', depth)})"
            case "negate":
                return f"!{self.value('bool', depth)}"
        return f"{dice.pick(['isnan', 'isinf', 'bool'])}({self.value('float', depth)})"

    def index_arithmetic(self):
        text = self.index()
        for _ in range(self.dice.below(3)):
            symbol = self.dice.pick("+-*/%")
            by_index = self.dice.chance(60 if symbol in "+-" else 15)
            text = f"({text} {symbol} {self.index() if by_index else self.dice.pick([2, 3, -2, 5])})"
        return text
