"""What to say about text that is almost a program."""

import re
import unicodedata
from collections.abc import Iterable

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.syntax.source import UNREADABLE

POWER = "For a power, write `pow(x, y)` or `x * x`."
_SUBSCRIPTS = "Subscripts and sizes go in round brackets: `A(i, j)`, `float(M, N) A`."
_RANGE = "A range is written with a colon, and excludes its end: `where i in 0:4`."
_CHOICE = "A choice is written `condition ? a : b`."
_LOOP = (
    "A statement runs over all values of its indices, as in `O(i) = A(i)`. To repeat statements, write "
    "`for t in 0:N { ... }`."
)

FOREIGN_SYMBOLS = {
    "[": _SUBSCRIPTS,
    "]": _SUBSCRIPTS,
    "**": POWER,
    "//": "Write `/`, which floors on integers. If you meant a comment, start it with `#`.",
    "/*": "A comment starts with `#`.",
    "-=": "Add the negated value instead: `+= -(x)`.",
    "/=": "Multiply by the reciprocal, `*= 1.0 / x`, or write `T(i) = T(i) / x`.",
    **{f"{symbol}=": f"Write `T(i) = T(i) {symbol} x`." for symbol in ("%", "^", "<<", ">>")},
    ">>>": "Write `>>`, which shifts zeros into an unsigned type.",
    "&=": "Write `T(i) = T(i) & x`. For `all`, reduce a bool with `min=!`.",
    "|=": "Write `T(i) = T(i) | x`. For `any`, reduce a bool with `max=!`.",
    ":=": "Write `=`.",
    "=>": "Write `->` before the outputs, and `>=` to compare.",
    "=<": "Write `<=`.",
    "<>": "Write `!=`.",
    "..": _RANGE,
    "@": "A matrix product is written `C(m, n) +=! A(m, k) * B(k, n)`.",
    "\\": "Remove it: a statement may go on over several lines.",
    "`": "Remove the Markdown backticks around the program.",
    '"': "There are no strings. A comment starts with `#`.",
    "'": "There are no strings or primes. A comment starts with `#`.",
}
FOREIGN_WORDS = {
    "and": "Write `&&` for `and`.",
    "or": "Write `||` for `or`.",
    "not": "Write `!` for `not`.",
    "if": _CHOICE,
    "else": _CHOICE,
    "for": _LOOP,
    "while": _LOOP,
    "mod": "Write `%` for `mod`.",
    "return": "There is no `return`: list the outputs after `->`, and assign to them.",
    "range": _RANGE,
    "sum": "A sum is a statement of its own: `S(i) +=! A(i, j)`.",
    "mean": "A mean is a statement of its own: `S(i) +=! A(i, j) / N`.",
    **{name: f"A place is a statement of its own: `I(i) {name}=! A(i, j)`." for name in ("argmax", "argmin")},
    "relu": "Write `fmax(x, 0)`.",
    "clamp": "Write `min(max(x, low), high)`.",
    "clip": "Write `min(max(x, low), high)`.",
    "sign": "Write `(x > 0) - (x < 0)`.",
    "square": "Write `x * x`.",
    "silu": "Write `x * sigmoid(x)`.",
    "isfinite": "Write `fabs(x) < inf`.",
    "ln": "Write `log`.",
    "true": "Write `bool(1)`.",
    "false": "Write `bool(0)`.",
    "pi": "Write 3.141592653589793.",
}
# What other libraries call a builtin or a type, or have in the place of a formula.
_OTHER_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"maximum": "max", "minimum": "min", "power": "pow", "absolute": "abs", "ceiling": "ceil", "expit": "sigmoid"},
    **{"gamma": "tgamma", "gammaln": "lgamma", "i0": "cyl_bessel_i0", "i1": "cyl_bessel_i1", "ndtr": "normcdf"},
    **{"psi": "digamma", "stop_gradient": "detach"},
    **{"long": "int64", "short": "int16", "uint": "uint32", "integer": "int", "boolean": "bool", "single": "float"},
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("bf16", "bfloat"), "bfloat16"),
}
_LOOK_ALIKES = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("×·⋅∗∙", "*"),
    **dict.fromkeys("÷∕⁄", "/"),
    **{"≤": "<=", "≥": ">=", "≠": "!=", "→": "->", "∧": "&&", "∨": "||", "¬": "!", "∞": "inf", "∈": "in", "√": "sqrt"},
    **{"²": "pow(x, 2)", "³": "pow(x, 3)", "…": "..."},
}


def stray_character(character: str, position: Position) -> ProgramError:
    if character == UNREADABLE:
        return ProgramError("this is not UTF-8 text", position, "Save the file as plain text, in UTF-8.")
    if position.text.startswith("ï»¿"):
        cure = 'Read the file with `polyevo.load`, or with `encoding="utf-8"`.'
        return ProgramError("this is a byte-order mark of UTF-8, read in another encoding", position, cure)
    if character == "\x1b":
        return ProgramError("this is a terminal's colour code", position, "Save the program again, as plain text.")
    plain = _LOOK_ALIKES.get(character) or unicodedata.normalize("NFKC", character)
    shown = f"`{character}` " if character.isprintable() else ""
    name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
    cure = f"Write `{plain}`." if plain != character and plain.isascii() else "Remove it."
    return ProgramError(f"the character {shown}({name}) is not part of the language", position, cure)


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """A sentence that offers the known name which was meant, if only one can have been."""
    others, folded = [other for other in known if other != name], _folded(name)
    respelt = [other for other in others if _folded(other) == folded or other == _OTHER_NAMES.get(folded)]
    meant = set(respelt or (other for other in others if _is_slip(folded, _folded(other))))
    return f"Did you mean `{meant.pop()}`?" if len(meant) == 1 else None


def _folded(name: str) -> str:
    return name.casefold().replace("_", "")


def _is_slip(typed: str, known: str) -> bool:
    """One slip of a finger. In a number, or at the start of a short name, one difference makes another word."""
    if abs(len(typed) - len(known)) > 1 or re.findall(r"\d", typed) != re.findall(r"\d", known):
        return False
    start = _shared_start(typed, known)
    end = _shared_start(typed[start:][::-1], known[start:][::-1])
    wrong, right = typed[start : len(typed) - end], known[start : len(known) - end]
    if len(wrong) == 2:
        return wrong == right[::-1] and len(known) > 2
    return len(wrong) < 2 and len(right) < 2 and min(len(typed), len(known)) >= (3 if start else 5)


def _shared_start(first: str, second: str) -> int:
    shorter = min(len(first), len(second))
    return next((at for at in range(shorter) if first[at] != second[at]), shorter)
