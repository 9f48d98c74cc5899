"""What to say about text that is almost a program."""

import difflib
import unicodedata
from collections.abc import Iterable

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.source import UNREADABLE

_POWER = "For a power, write `pow(x, y)` or `x * x`."
_SUBSCRIPTS = "Subscripts and sizes go in round brackets: `A(i, j)`, `float(M, N) A`."
_RANGE = "A range is written with a colon, and excludes its end: `where i in 0:4`."
_CHOICE = "A choice is written `condition ? a : b`."
_SHIFT = "There are no shifts: multiply or divide by a power of two."
_LOOP = "There are no loops: a statement runs over all values of its indices, as in `O(i) = A(i)`."

FOREIGN_SYMBOLS = {
    "[": _SUBSCRIPTS,
    "]": _SUBSCRIPTS,
    "**": _POWER,
    "^": f"{_POWER} For exclusive or, write `a != b`.",
    "//": "Write `/`, which floors on integers. If you meant a comment, start it with `#`.",
    "/*": "A comment starts with `#`.",
    "-=": "Add the negated value instead: `+= -(x)`.",
    "/=": "Multiply by the reciprocal, `*= 1.0 / x`, or write `T(i) = T(i) / x`.",
    "%=": "Write `T(i) = T(i) % x`.",
    "&=": "For `all`, reduce a bool with `min=!`.",
    "|=": "For `any`, reduce a bool with `max=!`.",
    ":=": "Write `=`.",
    "=>": "Write `->` before the outputs, and `>=` to compare.",
    "=<": "Write `<=`.",
    "<>": "Write `!=`.",
    "..": _RANGE,
    "&": "Write `&&`. There are no bitwise operators.",
    "|": "Write `||`, or `abs(x)` for an absolute value. There are no bitwise operators.",
    "~": "Write `!`. There are no bitwise operators.",
    "<<": _SHIFT,
    ">>": _SHIFT,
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
    "relu": "Write `fmax(x, 0)`.",
    "clamp": "Write `min(max(x, low), high)`.",
    "ln": "Write `log`.",
    "true": "Write `bool(1)`.",
    "false": "Write `bool(0)`.",
    "pi": "Write 3.141592653589793.",
}
_LOOK_ALIKES = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("×·⋅∗∙", "*"),
    **dict.fromkeys("÷∕⁄", "/"),
    **{"≤": "<=", "≥": ">=", "≠": "!=", "→": "->", "∧": "&&", "∨": "||", "¬": "!", "∞": "inf", "∈": "in", "√": "sqrt"},
    **{"²": "pow(x, 2)", "³": "pow(x, 3)", "…": ":"},
}


def stray_character(character: str, position: Position) -> ProgramError:
    if character == UNREADABLE:
        return ProgramError("this is not UTF-8 text", position, "Save the file as plain text, in UTF-8.")
    if character == "\x1b":
        return ProgramError("this is a terminal's colour code", position, "Save the program again, as plain text.")
    plain = _LOOK_ALIKES.get(character) or unicodedata.normalize("NFKC", character)
    shown = f"`{character}` " if character.isprintable() else ""
    name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
    cure = f"Write `{plain}`." if plain != character and plain.isascii() else "Remove it."
    return ProgramError(f"the character {shown}({name}) is not part of the language", position, cure)


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """A sentence that offers the known name nearest to a misspelt one."""
    # Comparing takes quadratic time, and the start of a long name tells enough.
    by_folded = {other[:40].casefold(): other for other in sorted(known) if other != name}
    nearest = difflib.get_close_matches(name[:40].casefold(), by_folded, n=1)
    return f"Did you mean `{by_folded[nearest[0]]}`?" if nearest else None
