"""The derivative of each operation, written in the language.

`g` is the gradient of the result `r`, and `x`, `y`, `z` and `w` are the operands. A rule of the form `c ? ... : 0` cuts
the path: where `c` fails, nothing further down is computed, so an infinity there cannot turn the zero into NaN.
"""

import math
from functools import cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, Read, rewrite
from polyevo.dsl.folding import fold_floats
from polyevo.dsl.load import load_programs

_ROOT_PI, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
_TIE = "(x == y ? g / 2 : g)"
_SIGN = "x > 0 ? g : x < 0 ? -g : 0"
_REMAINDER = ("g", "-g * round((x - r) / y)")

# None stands for an operand that gets no gradient: the result is a step function of it, or detaches it.
_RULES: dict[str, tuple[str | None, ...]] = {
    "add": ("g", "g"),
    "sub": ("g", "-g"),
    "neg": ("-g",),
    "mul": ("g * y", "g * x"),
    "fma": ("g * y", "g * x", "g"),
    **dict.fromkeys(("div", "fdivide"), ("g / y", "-g * r / y")),
    **dict.fromkeys(("mod", "fmod", "remainder"), _REMAINDER),
    **dict.fromkeys(("abs", "fabs"), (_SIGN,)),
    **dict.fromkeys(("ceil", "floor", "round", "trunc", "logb", "detach"), (None,)),
    "max": (f"!(x < y) ? {_TIE} : 0", f"!(y < x) ? {_TIE} : 0"),
    "min": (f"!(x > y) ? {_TIE} : 0", f"!(y > x) ? {_TIE} : 0"),
    "fmax": (f"x >= y || isnan(y) ? {_TIE} : 0", f"y >= x || isnan(x) ? {_TIE} : 0"),
    "fmin": (f"x <= y || isnan(y) ? {_TIE} : 0", f"y <= x || isnan(x) ? {_TIE} : 0"),
    "fdim": ("!(x <= y) ? g : 0", "!(x <= y) ? -g : 0"),
    "copysign": ("x != 0 ? (x == r ? g : -g) : 0", None),
    "nextafter": ("g", None),
    "pow": ("y != 0 ? g * y * pow(x, y - 1) : 0", "x != 0 || y < 0 ? g * r * log(x) : 0"),
    "sqrt": ("g / (2 * r)",),
    "rsqrt": ("g * (-0.5 * r * r * r)",),
    "cbrt": ("g / (3 * r * r)",),
    "rcbrt": ("-g * r / (3 * x)",),
    "exp": ("g * r",),
    "exp2": (f"g * r * {math.log(2)}",),
    "exp10": (f"g * r * {math.log(10)}",),
    "expm1": ("g * exp(x)",),
    "log": ("g / x",),
    "log2": (f"g / (x * {math.log(2)})",),
    "log10": (f"g / (x * {math.log(10)})",),
    "log1p": ("g / (1 + x)",),
    "sigmoid": ("g * r * (1 - r)",),
    "sin": ("g * cos(x)",),
    "cos": ("-g * sin(x)",),
    "tan": ("g * (1 + r * r)",),
    "sinpi": (f"g * {math.pi} * cospi(x)",),
    "cospi": (f"g * {-math.pi} * sinpi(x)",),
    "asin": ("g * rsqrt((1 - x) * (1 + x))",),
    "acos": ("-g * rsqrt((1 - x) * (1 + x))",),
    "atan": ("g / (1 + x * x)",),
    "atan2": ("g * (y * rhypot(x, y)) * rhypot(x, y)", "-g * (x * rhypot(x, y)) * rhypot(x, y)"),
    "sinh": ("g * cosh(x)",),
    "cosh": ("g * sinh(x)",),
    "tanh": ("g * (1 - r * r)",),
    "asinh": ("g * rhypot(x, 1)",),
    "acosh": ("g * rsqrt(x - 1) * rsqrt(x + 1)",),
    "atanh": ("g / ((1 - x) * (1 + x))",),
    "erf": (f"g * {2 / _ROOT_PI} * exp(-x * x)",),
    "erfc": (f"g * {-2 / _ROOT_PI} * exp(-x * x)",),
    "erfcx": (f"g * (2 * x * r - {2 / _ROOT_PI})",),
    "erfinv": (f"g * {_ROOT_PI / 2} * exp(r * r)",),
    "erfcinv": (f"g * {-_ROOT_PI / 2} * exp(r * r)",),
    "normcdf": (f"g * {1 / _ROOT_TWO_PI} * exp(-0.5 * x * x)",),
    "normcdfinv": (f"g * {_ROOT_TWO_PI} * exp(0.5 * r * r)",),
    "lgamma": ("g * digamma(x)",),
    "tgamma": ("g * r * digamma(x)",),
    "digamma": ("g * trigamma(x)",),
    "cyl_bessel_i0": ("g * cyl_bessel_i1(x)",),
    "cyl_bessel_i1": ("g * (x == 0 ? 0.5 : cyl_bessel_i0(x) - r / x)",),
    "j0": ("-g * j1(x)",),
    "j1": ("g * (x == 0 ? 0.5 : j0(x) - r / x)",),
    "y0": ("-g * y1(x)",),
    "y1": ("g * (y0(x) - r / x)",),
    **{
        name: tuple(f"r != 0 ? g * ({side} / r) : 0" for side in sides)
        for name, sides in (("hypot", "xy"), ("norm3d", "xyz"), ("norm4d", "xyzw"))
    },
    **{
        name: tuple(f"-g * ({side} * r) * r * r" for side in sides)
        for name, sides in (("rhypot", "xy"), ("rnorm3d", "xyz"), ("rnorm4d", "xyzw"))
    },
}
# Against a literal `y`, a tie gives nothing, as in PyTorch's ReLU.
_CLAMPS = {"max": "!(x <= y) ? g : 0", "min": "!(x >= y) ? g : 0", "fmax": "x > y ? g : 0", "fmin": "x < y ? g : 0"}


def has_derivative(op: str) -> bool:
    return op in _RULES


def is_flat_in(op: str, position: int) -> bool:
    return op in _RULES and _RULES[op][position] is None


def operand_gradient(node: Apply, position: int, gradient: Expr) -> Expr:
    if node.op in _CLAMPS and isinstance(bound := node.arguments[1 - position], Const) and not math.isnan(bound.value):
        return expression(_CLAMPS[node.op], g=gradient, x=node.arguments[position], y=bound)
    rule = _RULES[node.op][position]
    assert rule
    return expression(rule, g=gradient, r=node, **dict(zip("xyzw", node.arguments, strict=False)))


def expression(text: str, **values: Expr) -> Expr:
    """Text in the language, with these values for its names."""
    template = _parsed(text, tuple((name, value.dtype) for name, value in values.items()))
    return rewrite(template, lambda node: values[node.tensor] if isinstance(node, Read) else _simplified(node))


@cache
def _parsed(text: str, types: tuple[tuple[str, DType], ...]) -> Expr:
    parameters = ", ".join(f"{dtype} {name}" for name, dtype in types)
    return load_programs(f"def rule({parameters}) -> (Result) {{ Result = {text} }}")["rule"].statements[0].value


def _simplified(node: Expr) -> Expr:
    """What a literal exponent or a second negation leaves behind."""
    match node:
        case Apply(dtype, "sub" | "ne" as op, (Const(value=float(a)), Const(value=float(b)))):
            return Const(dtype, fold_floats(op, a, b))
        case Apply(op="select", arguments=(Const(value=holds), then, otherwise)):
            return then if holds else otherwise
        case Apply(op="pow", arguments=(base, Const(value=1.0))):
            return base
        case Apply(dtype, "pow", (base, Const(value=2.0))):
            return Apply(dtype, "mul", (base, base))
        case Apply(op="neg", arguments=(Apply(op="neg", arguments=(operand,)),)):
            return operand
    return node
