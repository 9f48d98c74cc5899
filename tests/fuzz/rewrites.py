"""Random programs on which a rewrite fires, and near misses that differ from those in one detail."""

import re

from tests.fuzz.expressions import Dice
from tests.fuzz.programs import ISAS, Case

DATA = {"normal": 4, "lone": 5, "masked": 3, "huge": 3, "whole": 1, "large": 1, "equal": 1, "extreme": 1}
FLOATS = ["float"] * 9 + ["double", "half", "bfloat16"]


class RewriteWriter:
    """Each kind of program is a method. `is_miss` asks it to break one premise of its rewrite."""

    def __init__(self, dice, is_miss):
        self.dice, self.is_miss = dice, is_miss
        self.dtype = dice.pick(FLOATS)
        self.extents, self.inputs, self.ranges = {}, {}, {}
        self.lines, self.outputs, self.barred, self.is_relaxed = [], [], [], False
        self.batch = self.index("b", [2, 1, 3]) + ", " if dice.chance(35) else ""

    def index(self, name, extents):
        self.extents[name] = self.dice.pick(extents)
        return name

    def size(self, index):
        return f"N{self.extents[index]}"

    def input(self, shape, dtype=None):
        name = f"X{len(self.inputs)}"
        self.inputs[name] = dtype or self.dtype, list(shape)
        return name

    def read(self, indices, dtype=None):
        """Of a new input."""
        names = re.findall(r"\w+", indices)
        names = self.dice.shuffled(names) if self.dice.chance(15) else names
        return f"{self.input((self.extents[each] for each in names), dtype)}({', '.join(names)})"

    def product(self, *factors):
        return " * ".join(self.dice.shuffled(factors))

    def add(self, line, over="", is_output=False):
        """`over` lists the indices whose ranges cannot be inferred."""
        clauses = ", ".join(f"{each} in 0:{self.size(each)}" for each in over)
        self.lines.append(line + (f"{',' if ' where ' in line else ' where'} {clauses}" if clauses else ""))
        if (name := line.partition("(")[0]) not in self.outputs and (is_output or self.dice.chance(4)):
            self.outputs.append(name)

    def miss(self, *kinds):
        return self.dice.pick(kinds) if self.is_miss else None

    def scores(self, has_product=True):
        """An expression of a row `s` and a column `t`."""
        b, dice = self.batch, self.dice
        if not has_product:
            return self.read(f"{b}s, t")
        self.index("d", [3, 1, 4, 8])
        self.add(f"Dot({b}s, t) +=! {self.product(self.read(f'{b}s, d'), self.read(f'{b}t, d'))}")
        dot = f"Dot({b}s, t)"
        match dice.weighted(plain=3, scaled=3, capped=1, slope=1, bias=2):
            case "scaled":
                return f"{dot} * 0.5"
            case "capped":
                return f"5 * tanh({dot} / 5)"
            case "slope":
                return f"({dot} - 0.01 * (s - t))"
            case "bias":
                return f"({dot} + {self.read(dice.pick(['t', 's, t']))})"
        return dot

    def softmax(self, score, miss=None):
        """And something that uses it."""
        b, dice = self.batch, self.dice
        row, cell = f"{b}s", f"{b}s, t"
        self.add(f"A({cell}) = {score}", over="st")
        self.add(f"Top({row}) {'min' if miss == 'least' else 'max'}=! A({cell}){' * 0.5' * (miss == 'other top')}")
        shifted = {"sum": f"A({cell}) + Top({row})", "scaled top": f"A({cell}) - 2 * Top({row})"}.get(
            miss, dice.pick(["{} - {}"] * 4 + ["({} - {}) * 2", "({} - {}) / 3"]).format(f"A({cell})", f"Top({row})")
        )
        function = "sigmoid" if miss == "function" else dice.pick(["exp"] * 4 + ["exp2"])
        self.add(f"E({cell}) = {function}({shifted}){' + 0.125' * (miss == 'offset')}")
        self.add(f"Z({row}) +=! E({cell})")
        match dice.weighted(attention=4, late=2, logsumexp=2, entropy=1, picked=1, backward=2, weights=1):
            case "attention":
                values = self.read(f"{b}t, {self.index('e', [3, 1, 8, 17])}")
                self.add(f"Y({row}, e) +=! E({cell}) / Z({row}) * {values}", is_output=True)
            case "late":
                self.add(f"U({row}) +=! {self.product(f'E({cell})', self.read('t'))}")
                self.add(f"Y({row}) = U({row}) / Z({row})", is_output=True)
            case "logsumexp":
                self.add(f"Y({row}) = log(Z({row})) + Top({row})", is_output=True)
            case "entropy":
                self.add(f"Y({row}) +=! E({cell}) / Z({row}) * (A({cell}) - Top({row}))", is_output=True)
            case "picked":
                target = self.read("s", "int64")
                self.ranges[target.partition("(")[0]] = [0, self.extents["t"] * (2 if dice.chance(15) else 1)]
                self.add(f"Y({row}) = log(Z({row})) + Top({row}) - A({row}, {target})", is_output=True)
            case "backward":
                weights = self.read(f"{row}, {self.index('e', [3, 1, 8])}")
                self.add(f"Y({b}t, e) +=! E({cell}) / Z({row}) * {weights}", is_output=True)
            case "weights":
                self.add(f"Y({cell}) = E({cell}) / Z({row})", is_output=True)

    def masks(self):
        b, dice = self.batch, self.dice
        self.index("s", [70, 64, 97, 129, 200])
        self.index("t", [self.extents["s"]] * 3 + [50, 131])
        width, block = dice.pick([9, 1, 16, 40]), dice.pick([16, 10, 32])
        guards = ["t <= s", "t < s", "t >= s", "t <= s + 5", "t + 20 <= s", "2 * t <= s", "!(t > s)"]
        guards += [f"t <= s && s - t < {width}", f"s - t < {width} && t - s < {width}"]
        guards += [f"t / {block} == s / {block}", f"t / {block} <= s / {block}"]
        guard, miss = dice.pick(guards), self.miss("finite", "either", "data", "offset", "least", "unguarded")
        if miss == "either":
            guard = f"({guard}) || t % 7 == 3"
        elif miss == "data":
            guard = f"({guard}) || {self.read('t')} > 1"
        elif miss == "finite":
            self.barred.append("masks")
        score = self.scores(dice.chance(80))

        def guarded(other):
            return f"(!({guard}) ? {other} : {score})" if dice.chance(20) else f"({guard} ? {score} : {other})"

        match dice.weighted(softmax=5, product=3, extreme=1, additive=1):
            case "softmax":
                self.softmax(guarded("-3.0" if miss == "finite" else "-inf"), miss)
            case "additive":
                self.softmax(f"{score} + ({guard} ? 0.0 : {'-3.0' if miss == 'finite' else '-inf'})", miss)
            case "product":
                self.add(f"A({b}s, t) = {guarded('0.5' if miss == 'finite' else '0')}", over="st")
                term = f"exp(A({b}s, t) / 8)" if miss == "offset" else f"A({b}s, t)"
                values = self.read(f"t, {self.index('e', [3, 8])}")
                self.add(f"Y({b}s, e) +=! {self.product(term, values)}", is_output=True)
            case "extreme":
                self.add(f"A({b}s, t) = {guarded('0' if miss == 'finite' else '-inf')}", over="st")
                self.add(f"Y({b}s) {dice.pick(['max', 'max', 'argmax'])}=! A({b}s, t)", is_output=True)
        if miss == "unguarded" and score.count("Dot"):
            self.add(f"Whole({b}s) +=! Dot({b}s, t)", is_output=True)

    def chunks(self):
        self.batch = ""
        self.index("s", [600, 513, 777])
        self.index("t", [900, 1024, 1025])
        score = self.scores()
        if self.miss("columns"):  # every chunk of rows then needs all the others
            self.add(f"Mean(t) +=! {score} / {self.size('s')}", over="st")
            score = f"{score} - Mean(t)"
        self.softmax(score)

    def streams(self):
        b, dice = self.batch, self.dice
        form = dice.weighted(products=4, plain=2, moments=2, norm=1)
        self.index("s", [2, 1, 3, 9, *[64, 67] * 2 * (form == "products")])
        self.index("t", [1024, 1100, 1537, 2048] if form == "products" else [8192, 9000, 16385])
        row, cell, count = f"{b}s", f"{b}s, t", self.size("t")
        if form in ("products", "plain"):
            score = self.scores(form == "products")
            guard = dice.pick(["", "", "", "t >= 700", "t < 300 * s", "t % 2 == s % 2"])
            miss = self.miss("least", "other top", "sum", "scaled top", "function", "offset")
            self.softmax(f"{guard} ? {score} : -inf" if guard else score, miss)
            return
        x = self.read(cell)
        if form == "norm":
            self.add(f"Top({row}) max=! fabs({x})")
            ratio = f"{x} / (Top({row}) + 1)" if self.is_miss else f"{x} / Top({row})"
            self.add(f"Z({row}) +=! ({ratio}) * ({ratio})")
            self.add(f"Y({row}) = Top({row}) * sqrt(Z({row}))", is_output=True)
            return
        other = self.read(cell) if dice.chance(30) else x
        self.add(f"Mean({row}) +=! {x} / {count}{' / 2' * dice.chance(15)}")
        first = f"fabs({x} - Mean({row}))" if self.is_miss else f"({x} - Mean({row}))"
        factors = [first, *[f"({other} - Mean({row}))"] * dice.pick([1, 1, 1, 2, 3])]
        self.add(f"Y({row}) +=! {self.product(*factors)} / {count}", is_output=True)

    def residues(self):
        b, dice = self.batch, self.dice
        miss = self.miss("nonzero", "either", "unequal", "added", "extreme")
        self.barred += ["residues"] * (miss in ("nonzero", "added"))
        self.dtype = dice.pick([self.dtype] * 4 + ["int32"])
        axes = [("h", "p", "y"), ("w", "q", "x")][: dice.pick([1, 2, 2])]
        guards, clauses, subscripts, shape = [], [], [], []
        for out, tap, at in axes:
            stride, length = dice.pick([2, 2, 3, 4]), dice.pick([5, 8, 17])
            self.index(tap, [4, 3, stride, 5, 1])
            residue = f"{at} % {stride} {'!=' if miss == 'unequal' else '=='} {dice.pick([0, 0, 1])}"
            residue = f"({residue} || {tap} == 1)" if miss == "either" else residue
            guards += [residue, f"{at} >= 0", f"{at} < {stride} * N{length}"]
            clauses += [f"{out} in 0:{stride} * N{length} + {dice.below(3)}"]
            clauses += [f"{at} = {out} {dice.pick('--+')} {tap} + {dice.below(4) - 1}"]
            subscripts.append(f"{at} / {stride}")
            shape.append(length)
        self.index("c", [3, 1, 8]), self.index("f", [2, 5, 16])
        source = self.input([self.extents[each] for each in re.findall(r"\w", f"{b}c")] + shape)
        value = f"({' && '.join(guards)} ? {source}({b}c, {', '.join(subscripts)}) : {int(miss == 'nonzero')})"
        value = f"({value} + 1)" if miss == "added" else value
        taps, outs = (", ".join(axis[place] for axis in axes) for place in (1, 0))
        term, assign = self.product(value, self.read(f"c, f, {taps}")), "max" if miss == "extreme" else "+"
        self.add(f"Y({b}f, {outs}) {assign}=! {term} where {', '.join(clauses)}", is_output=True)

    def order(self):
        b, dice = self.batch, self.dice
        miss = self.miss("cast", "function", "sum", "extreme", "shared", "divided")
        self.dtype = self.dtype if miss else dice.pick([self.dtype] * 5 + ["int32", "int8"])
        self.index("s", [9, 17, 33]), self.index("t", [30, 8, 41]), self.index("r", [3, 2, 4])
        self.index("n", [33, 16, 7])
        form, clauses = dice.weighted(chain=3, network=2, separable=2, statements=2, causal=1), ""
        if form == "separable":
            taps, step = self.extents[self.index("p", [5, 7, 9])], dice.pick([1, 1, 2])
            self.extents["q"], b = taps, ""
            image = self.input([self.extents["s"] + taps - 1, step * (self.extents["n"] - 1) + taps])
            factors = [f"{image}(s + p, {step} * n + q)", self.read("p"), self.read("q")]
        elif form == "network":
            self.index("u", [5, 3])
            factors = [self.read(each) for each in (f"{b}s, t", "t, r", "r, u", "u, n", dice.pick("tsn"))]
        elif form == "chain":
            factors = [self.read(each) for each in (f"{b}s, t", "t, r", "r, n")]
        else:
            self.index("s", [40, 70, 150]), self.index("n", [3, 4])
            self.extents["t"] = self.extents["s"]
            self.add(f"Dot({b}s, t) +=! {self.read(f'{b}s, r')} * {self.read('t, r')}", is_output=miss == "shared")
            guard = dice.pick(["t <= s", "t < s", "t >= s"])
            dot = f"({guard} ? Dot({b}s, t) : 0)" if form == "causal" else f"Dot({b}s, t)"
            factors, clauses = [dot, self.read("t, n"), dice.pick(["2", self.read("s")])], "st"
        first, second, *rest = factors
        pair = {
            "cast": f"float(half({first} * {second}))",
            "function": f"tanh({first} * {second})",
            "sum": f"({first} + {second})",
            "divided": f"({first} / {second})",
        }.get(miss)
        term = self.product(*([pair] if pair else [first, second]), *rest)
        self.add(f"Y({b}s, n) {'max' if miss == 'extreme' else '+'}=! {term}", over=clauses, is_output=True)

    def scans(self):
        b, dice = self.batch, self.dice
        miss = self.miss("own index", "place", "gaps")
        self.barred += ["scans"] * (miss == "place")
        self.dtype = dice.pick([self.dtype] * 4 + ["int32", "uint8"])
        self.index("u", [40, 129, 300, 64])
        length, width = self.size("u"), dice.pick([17, 5, 16, 33])
        assign = "argmax" if miss == "place" else dice.pick(["+", "+", "+", "max", "min", "*"])
        x = f"{self.input(self.extents[each] for each in re.findall('[bu]', b + 'u'))}({b}u)"
        term = dice.pick([x, x, f"{x} * {x}", f"{x} * {self.input([self.extents['u']])}(u)"])
        term = f"1 + tanh({term}) / 8" if assign == "*" and "int" not in self.dtype else term
        term = f"({term}) {dice.pick('+*')} (t - u + 1)" if miss == "own index" else term
        term = f"(u % 3 == t % 3 ? {term} : 0)" if miss == "gaps" else term
        outer = f"t in 0:{length}"
        ranges = [f"{outer}, u in {each}" for each in ("0:t + 1", "0:t", f"t:{length}", "3:t - 1", "0:t / 2 + 1")]
        ranges += [f"{outer}, u in max(0, t - {width}):t + 1", f"{outer}, u in t:min(t + {width}, {length})"]
        ranges += [
            f"t in 0:{length} - {width}, {each}" for each in (f"u in t:t + {width}", f"k in 0:{width}, u = t + k")
        ]
        if dice.chance(20):
            blank = {"+": "0", "*": "1", "min": "inf"}.get(assign, "-inf")
            guard = dice.pick(["u <= t", "u > t", f"u <= t && t - u < {width}"])
            term, ranges = f"({guard} ? {term} : {blank})", [f"{outer}, u in 0:{length}"]
        self.add(f"Y({b}t) {assign}=! {term} where {dice.pick(ranges)}", is_output=True)

    def stencils(self):
        b, dice = self.batch, self.dice
        self.dtype = dice.pick([self.dtype] * 4 + ["int32", "uint8"])
        self.index("h", [20, 37, 70, 150]), self.index("w", [33, 24, 70, 140])
        sources = [self.input(self.extents[each] for each in re.findall(r"\w", f"{b}h, w"))]
        for number in range(dice.pick([2, 3, 4])):
            name, reach = f"S{number}", dice.pick([2, 1, 2, 3])
            taps = [
                f"{source}({b}h + {dice.below(reach + 1)}, w + {dice.below(reach + 1)})"
                for source in (sources[-1], sources[-1], dice.pick(sources))
            ]
            match dice.weighted(taps=3, window=2, point=1, clamped=self.is_miss + (number == 0)):
                case "taps":
                    self.add(f"{name}({b}h, w) = {taps[0]} - {taps[1]} * 2 + {taps[2]}")
                case "window":
                    assign, window = dice.pick(["+", "max"]), f"p in 0:{reach + 1}, q in 0:{dice.pick([3, 1, 2])}"
                    self.add(f"{name}({b}h, w) {assign}=! {sources[-1]}({b}h + p, w + q) where {window}")
                case "point":
                    self.add(f"{name}({b}h, w) = max({taps[0]}, {taps[2]})")
                case "clamped":  # or a row that no halo holds
                    row = dice.pick(["0", "h / 2"]) if self.is_miss else "max(h - 1, 0)"
                    self.add(f"{name}({b}h, w) = {sources[-1]}({b}h, w) + {sources[-1]}({b}{row}, w)")
            sources.append(name)
        self.outputs += [sources[-1]] * (sources[-1] not in self.outputs)

    def narrow(self):
        b, dice = self.batch, self.dice
        miss = self.miss("wide", "squared", "extreme", "wrapping")
        self.index("s", [5, 1, 16, 33]), self.index("n", [17, 3, 32, 64]), self.index("k", [64, 6, 38, 130, 256])
        left, right = (dice.pick(["int8", "uint8", "int8", "int16"]) for _ in range(2))
        x = f"int32({self.read(f'{b}s, k', 'int32' if miss == 'wide' else left)})"
        x = f"({x} - {dice.pick([8, 128, -3])})" if dice.chance(20) else x
        if dice.chance(35):
            packed = f"{self.input([self.extents['n'], self.extents['k'] // 2], 'uint8')}(n, k / 2)"
            forms = [f"(k % 2 == 0 ? {packed} % 16 : {packed} / 16)", f"({packed} >> 4 * (k % 2) & 15)"]
            weight = f"(int32({dice.pick(forms)}) - {dice.pick([8, 0])})"
            x, weight = (self.read(f"{b}s, k"), f"float({weight})") if dice.chance(50) else (x, weight)
        else:
            weight = f"int32({self.read(dice.pick(['n, k', 'k, n']), right)})"
        term = self.product(x, weight, *[x] * (miss == "squared"))
        term = f"int16({term})" if miss == "wrapping" and "float" not in term else term
        self.add(f"Z({b}s, n) {'max' if miss == 'extreme' else '+'}=! {term}", over="k")
        self.add(f"Y({b}s, n) = float(Z({b}s, n)) * {self.read('n', 'float')}", is_output=True)

    def winograd(self):
        b, dice = self.batch, self.dice
        miss = self.miss("strict", "strict", "strided", "dilated", "extreme")
        self.is_relaxed, self.barred = miss != "strict", ["winograd"] * (miss in ("strict", "extreme"))
        self.index("c", [16, 17, 32]), self.index("f", [16, 19, 32])
        self.index("h", [12, 9, 16]), self.index("w", [14, 8, 19])
        self.index("p", [3, 3, 3, 2, 5]), self.index("q", [3, 3, 3, 2, 1])
        image = self.input(self.extents[each] for each in re.findall(r"\w", f"{b}c, h, w"))
        row = {"strided": "2 * h + p", "dilated": "h + 2 * p"}.get(miss, "h + p")
        value, clauses = f"{image}({b}c, {row}, w + q)", ""
        if dice.chance(50):
            height, width = self.size("h"), self.size("w")
            value = f"(y >= 0 && y < {height} && x >= 0 && x < {width} ? {image}({b}c, y, x) : 0)"
            clauses = f" where h in 0:{height}, w in 0:{width}, y = {row} - 1, x = w + q - 1"
        else:
            rows = self.extents["h"] - (self.extents["p"] - 1) * (1 + (miss == "dilated"))
            clauses = f" where h in 0:{max(rows // (1 + (miss == 'strided')), 0)}"
        weights = f"{self.input(self.extents[each] for each in 'fcpq')}(f, c, p, q)"
        assign = "max" if miss == "extreme" else "+"
        self.add(f"Y({b}f, h, w) {assign}=! {self.product(value, weights)}{clauses}", is_output=True)


KINDS = {
    "masks": 5,
    "streams": 5,
    "order": 3,
    "scans": 3,
    "residues": 2,
    "stencils": 2,
    "narrow": 2,
    "winograd": 1,
    "chunks": 1,
}


def rewrite_case(draw, kind=None, is_miss=None):
    """`draw(n)` gives an integer from 0 to n - 1."""
    dice = Dice(draw)
    kind = kind or dice.weighted(**KINDS)
    build = {
        "data": dice.weighted(**DATA),
        "seed": dice.below(1 << 16),
        "options": dice.below(1 << 30) if dice.chance(60) else {},
        "variant": 1 + dice.below(60),
        "isa": dice.pick(ISAS + ISAS[:2]),
        "threads": dice.pick([1, 2, 3, 4]),
        "opening": dice.pick([0, 0, 0, 0, 2, 40]),
    }
    writer = RewriteWriter(dice, dice.chance(30) if is_miss is None else is_miss)
    getattr(writer, kind)()
    body = "".join(f"    {line}\n" for line in writer.lines)
    inputs = {name: each for name, each in writer.inputs.items() if re.search(rf"\b{name}\(", body)}
    parameters = (f"{dtype}({', '.join(f'N{n}' for n in shape)}) {name}" for name, (dtype, shape) in inputs.items())
    header = f"{'relaxed ' * writer.is_relaxed}def f({', '.join(parameters)}) -> ({', '.join(writer.outputs)})"
    shapes = [shape for _, shape in inputs.values()]
    return Case(
        source=f"# {kind}{', a near miss' * writer.is_miss}\n{header} {{\n{body}}}\n",
        shapes=shapes,
        layouts=[dice.shuffled(range(len(s))) if dice.chance(10) else list(range(len(s))) for s in shapes],
        output_shapes=None,
        ranges=writer.ranges,
        barred=writer.barred,
        **build,
    )
