"""Prints loop IR as CUDA C++."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import or_

from polyevo._core.dtypes import DType
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cuda.emit.integers import WHOLLY, ZERO, range_of
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.cuda.emit.memory import flat_offset
from polyevo.polyhedral.cuda.homes import SwizzledArray
from polyevo.polyhedral.cuda.instructions import INTRINSICS
from polyevo.polyhedral.emit.loops import (
    Array,
    Define,
    Effect,
    Element,
    Instruction,
    Literal,
    Local,
    Loop,
    Offset,
    Operand,
    Type,
    all_instructions,
)
from polyevo.polyhedral.emit.printer import COMPARISONS, Printer, type_name

_NARROW = 1 << 30  # an index below this stays an int, with room for a loop's last step
_INFIX = {**COMPARISONS, "below": "<", "and": "&&", "or": "||"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"bitand": "&", "bitor": "|", "bitxor": "^"}
_OWN_FUNCTIONS = frozenset(
    {
        "min",
        "max",
        "fold_min",
        "fold_max",
        "div",
        "mod",
        "shl",
        "shr",
        "abs",
        "sigmoid",
        "digamma",
        "trigamma",
        "from_float16",
        "to_float16",
        "from_bfloat16",
        "to_bfloat16",
    }
)
# CUDA has these within 2 units in the last place. The others are computed in float64, as on a CPU.
_IN_FLOAT32 = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh", "erf", "sin", "cos", "sqrt", "cbrt", "fma"}
    | {"fabs", "floor", "ceil", "trunc", "round", "fmin", "fmax", "fdim", "fmod", "remainder", "copysign"}
    | {"nextafter", "logb"}
)


def value_type(type_: Type) -> str:
    name = "bool" if type_.dtype is DType.BOOL else type_name(type_.with_lanes(1))
    return name if type_.lanes == 1 else f"Vector<{name}, {type_.lanes}>"


def dimensions(array: Array) -> str:
    return "".join(f"[{extent}]" for extent in array.shape if extent != 1) or "[1]"


def print_body(kernel: KernelCode) -> list[str]:
    return _CudaPrinter(kernel).block(kernel.body)


@dataclass(frozen=True)
class Printed:
    """An operand, in each of the forms that an intrinsic's text may ask for."""

    printer: "_CudaPrinter"
    operand: Operand

    @property
    def text(self) -> str:
        return self.printer.text(self.operand)

    @property
    def term(self) -> str:
        return self.printer.term(self.operand)

    @property
    def _type(self) -> Type:
        assert isinstance(self.operand, Element)
        return Type(self.operand.array.dtype, math.prod(self.operand.box))

    @property
    def _array(self) -> Array:
        assert isinstance(self.operand, Element)
        return self.operand.array

    @property
    def place(self) -> str:
        """An element, or the vector that starts there."""
        return self.text if self._type.lanes == 1 else f"pv_vector<{self._type.lanes}>({self.text})"

    @property
    def address(self) -> str:
        """In global memory. Unrolled accesses share one pointer, and differ by immediates."""
        assert isinstance(self.operand, Element)
        parts = (part for part in self.printer.split(flat_offset(self.operand)) if part != ZERO)
        return " + ".join([self._array.name, *map(self.printer.term, parts)])

    @property
    def value_type(self) -> str:
        return value_type(self._type)

    @property
    def bytes(self) -> int:
        return self._type.lanes * self._type.dtype.itemsize

    @property
    def array(self) -> str:
        return self._array.name + dimensions(self._array)


class _CudaPrinter(Printer):
    unconditional = Printer.unconditional | {op for op, each in INTRINSICS.items() if each.together != "thread"}

    def __init__(self, kernel: KernelCode) -> None:
        super().__init__(kernel.body)
        self.ranges = kernel.ranges
        loops = (each for each in all_instructions(kernel.body) if isinstance(each, Loop))
        self.unrolled = {loop.variable for loop in loops if loop.unroll == WHOLLY}

    def declaration(self, variable: Local) -> str:
        return f"{self.index_type(variable) if variable in self.ranges else value_type(variable.type)} {variable.name}"

    def index_type(self, variable: Local) -> str:
        return "i32" if self.ranges[variable].magnitude < _NARROW else "i64"

    def not_finite(self, value: float, dtype: DType) -> str:
        name = f"pv_{'nan' if math.isnan(value) else 'infinity'}<{type_name(Type(dtype))}>()"
        return f"-{name}" if value < 0 else name

    def literal(self, literal: Literal) -> str:
        if literal.type.dtype is DType.BOOL:
            return "true" if int(literal.text) else "false"
        if literal.type.dtype.computed is not literal.type.dtype:  # held as bits, and only ever 0
            return "(u16)0"
        return super().literal(literal).replace("INT64_MIN", "(-9223372036854775807LL - 1)")

    def magnitude(self, offset: Offset) -> int:
        sizes = (abs(factor) * max(self.ranges[variable].magnitude, 1) for variable, factor in offset.terms)
        return abs(offset.constant) + sum(sizes)

    def sum(self, offset: Offset) -> str:
        """In 32 bits, in 64, or wrapping as the language's integers do."""
        magnitude = self.magnitude(offset)
        is_alone = not offset.constant and [factor for _, factor in offset.terms] == [1]
        if magnitude >= 2**63 and not is_alone:
            parts = [f"{factor % 2**64}ULL * {self.term(variable)}" for variable, factor in offset.terms]
            return f"(i64)({' + '.join([*parts, f'{offset.constant % 2**64}ULL'])})"
        suffix = "" if magnitude < 2 * _NARROW or is_alone else "LL"
        parts = [
            self.term(variable) if factor == 1 and not suffix else f"{factor}{suffix} * {self.term(variable)}"
            for variable, factor in offset.terms
        ]
        if offset.constant or not parts:
            parts.append(f"{offset.constant}{suffix}")
        return " + ".join(parts).replace("+ -", "- ")

    def text(self, operand: Operand) -> str:
        if not isinstance(operand, Element):
            return super().text(operand)
        array = operand.array
        if array.space == "global":
            return f"{array.name}[{self.sum(flat_offset(operand))}]"
        pairs = list(zip(operand.subscripts, array.shape, strict=True))
        leading = pairs[:-2] if isinstance(array, SwizzledArray) else pairs
        place = "".join(f"[{self.sum(each)}]" for each, extent in leading if extent != 1)
        if not isinstance(array, SwizzledArray):
            return array.name + (place or "[0]")
        offset = operand.subscripts[-2] * array.shape[-1] + operand.subscripts[-1]
        parts = self.split(offset) if self.has_separate_bits(offset) else (offset, ZERO)
        steps = ", ".join(map(str, chain(*array.swizzle)))
        return f"pv_swizzled<{steps}>({array.name}{place}, {', '.join(map(self.sum, parts))})"

    def split(self, offset: Offset) -> tuple[Offset, Offset]:
        """What varies at run time, and what is constant once the loops are unrolled."""
        varying = Linear(tuple(term for term in offset.terms if term[0] not in self.unrolled))
        return varying, offset - varying

    def has_separate_bits(self, offset: Offset) -> bool:
        """Whether adding its terms never carries."""
        if any(factor < 0 or factor.bit_count() > 1 or self.ranges[each].least < 0 for each, factor in offset.terms):
            return False
        masks = [((1 << self.ranges[each].greatest.bit_length()) - 1) * factor for each, factor in offset.terms]
        return offset.constant >= 0 and sum(masks) + offset.constant == reduce(or_, masks, offset.constant)

    def intrinsic(self, op: str, operands: tuple[Operand, ...]) -> str:
        return INTRINSICS[op].text.format(*(Printed(self, each) for each in operands))

    def statement(self, instruction: Instruction) -> list[str]:
        match instruction:
            case Loop(variable=Local(name=name) as counter, start=start, stop=stop, step=step, unroll=unroll):
                advance = f"{name}++" if step == 1 else f"{name} += {step}"
                head = (
                    f"for ({self.declaration(counter)} = {self.text(start)}; {name} < {self.text(stop)}; {advance}) {{"
                )
                return [
                    "#pragma unroll" + (f" {unroll}" if unroll != WHOLLY else ""),
                    head,
                    *self.indented(instruction.body),
                    "}",
                ]
            case Effect(op=op, operands=operands):
                return [self.intrinsic(op, operands)]
        return super().statement(instruction)

    def expression(self, definition: Define) -> str:
        variable, op, operands = definition.variable, definition.op, definition.operands
        if variable in self.ranges:
            return self.index_expression(variable, op, operands)
        dtype, name = variable.type.dtype, value_type(variable.type)
        if op in INTRINSICS:
            return self.intrinsic(op, operands)
        if op == "vector":
            return f"{name}{{}}"
        texts, terms = [self.text(each) for each in operands], [self.term(each) for each in operands]
        match op:
            case "lane":
                return f"{terms[0]}.at[{texts[1]}]"
            case "convert":
                return f"({name}){terms[0]}"
            case "saturate":
                return f"pv_saturate<{name}>({texts[0]})"
            case "select":
                return f"{terms[0]} ? {terms[1]} : {terms[2]}"
            case "not" | "bitnot":
                return f"{'!' if dtype is DType.BOOL else '~'}{terms[0]}"
            case _ if op in _BITWISE:
                return f"({name})({terms[0]} {_BITWISE[op]} {terms[1]})"
            case _ if op in _INFIX:
                return f"{terms[0]} {_INFIX[op]} {terms[1]}"
            case "neg" if dtype.is_float:
                return f"-{terms[0]}"
            case "div" if dtype.is_float:
                return f"{terms[0]} / {terms[1]}"
            case "add" | "sub" | "mul" if dtype.is_float:  # CUDA's compilers never fuse these, whatever their flags
                return f"__{'f' if dtype is DType.FLOAT32 else 'd'}{op}_rn({', '.join(texts)})"
            case "add" | "sub" | "mul" | "neg":  # only unsigned arithmetic wraps
                wide = [f"(u{max(32, 8 * dtype.itemsize)}){term}" for term in terms]
                return f"({name})({f'0 - {wide[0]}' if op == 'neg' else f' {_ARITHMETIC[op]} '.join(wide)})"
            case _ if op in _OWN_FUNCTIONS:
                return f"pv_{op}({', '.join(texts)})"
        if dtype is DType.FLOAT64 or op in _IN_FLOAT32:
            return f"{op}{'f' if dtype is DType.FLOAT32 else ''}({', '.join(texts)})"
        return f"(f32){op}({', '.join(f'(f64){term}' for term in terms)})"

    def index_expression(self, variable: Local, op: str, operands: tuple[Operand, ...]) -> str:
        name = self.index_type(variable)
        sums = [each for each in operands if isinstance(each, Linear)]
        bits = 32 if all(self.magnitude(each) < _NARROW for each in sums) else 64
        match op, operands:
            case "block", (Linear(terms=(_, *_)) as first,):
                return f"({name})blockIdx.x + {self.term(first)}"
            case "thread" | "block", _:
                return f"({name}){op}Idx.x"
            case "convert", (value,):
                return f"({name}){self.term(value)}"
            case "checked", _:
                return f"({name})pv_checked({', '.join(map(self.text, operands))}, fault)"
            case "size", (position,):
                return f"({name})n{position}"
            case "mul", (left, right):
                wide = "" if name == "i32" else "(u64)"
                return f"({name})({wide}{self.term(left)} * {self.term(right)})"
            case "digit", (_, int(position), *_):
                return self.digit(name, bits, position, *sums)
            case "div" | "mod", (Linear() as dividend, int(divisor)):
                if 0 < divisor < _NARROW and self.is_natural(dividend):
                    return f"({name})((u{bits}){self.term(dividend)} {'/' if op == 'div' else '%'} {divisor})"
                bits = bits if abs(divisor) < _NARROW else 64
                operands = dividend, Linear((), divisor)
        return f"({name})pv_{op}<i{bits}>({', '.join(map(self.text, operands))})"

    def digit(self, name: str, bits: int, position: int, source: Offset, *radices: Offset) -> str:
        below, own = radices[:position], radices[position : position + 1]
        stride = math.prod(radix.constant for radix in below if not radix.terms)
        steps = [f" / {stride}"] * (stride > 1) + [f" / {self.term(radix)}" for radix in below if radix.terms]
        if own and (own[0].terms or stride * own[0].constant <= self.magnitude(source)):
            steps.append(f" % {self.term(own[0])}")
        return f"({name})((u{bits}){self.term(source)}{''.join(steps)})" if steps else self.text(source)

    def is_natural(self, offset: Offset) -> bool:
        known = range_of(offset, self.ranges)
        return known.least >= 0 and not known.wraps
