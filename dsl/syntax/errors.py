"""The message for a token that the grammar does not accept where it stands."""

from collections.abc import Sequence, Set

from polyevo._core.errors import ProgramError
from polyevo.dsl.syntax.near_misses import FOREIGN_SYMBOLS, FOREIGN_WORDS, stray_character, suggestion
from polyevo.dsl.syntax.scanner import KEYWORDS, Word
from polyevo.dsl.syntax.tree import TYPE_NAMES

_FORM = "A def looks like `def f(float(N) A) -> (O) { O(i) = A(i) }`."
_ASSIGNMENTS = (
    "A statement assigns with `=`, or reduces with `+=`, `*=`, `min=` or `max=` and an optional `!`, or with "
    "`argmax=!` or `argmin=!`."
)
_BLOCK = "A block looks like `for t in 0:N { O(i) += A(t, i) }`."
_FOREIGN_KEYWORDS = ("and", "or", "not", "if", "else", "for", "while", "mod", "return", "range")
_DESCRIPTIONS = {"NAME": "a name", "TYPE": "a type", "NUMBER": "a number", "END": "the end of the text"}
_CLOSERS = (")", ":", ",", "}", "{", "->", "in", "=", "(", "def", "TYPE", "NAME", "NUMBER", "exists")


def unexpected(words: Sequence[Word], at: int, accepted: Set[str]) -> ProgramError:
    """`accepted` holds the kinds of token that could have stood at `words[at]`."""
    word = words[at]
    if word.kind == "stray":
        return stray_character(word.text, word.position)
    if word.kind in FOREIGN_SYMBOLS:
        return ProgramError(f"`{word.text}` is not part of the language", word.position, FOREIGN_SYMBOLS[word.kind])
    if word.kind == "...":
        cure = "It stands for leading dimensions, as in `X(..., i)`. A range is written `where i in 0:4`."
        return ProgramError("`...` can only come first among dimensions or subscripts", word.position, cure)
    if error := _foreign_word(words, at, accepted) or _reserved_name(words, at, accepted):
        return error
    found = _DESCRIPTIONS["END"] if word.kind == "END" else f"`{word.text}`"
    return ProgramError(
        f"expected {_described(accepted)}, but found {found}", word.position, _cure(words, at, accepted)
    )


def _described(accepted: Set[str]) -> str:
    if "REDUCE" in accepted:
        return "`=` or a reduction such as `+=!`"
    if {"NUMBER", "("} <= accepted:
        return "a value"
    options = [_DESCRIPTIONS.get(kind, f"`{kind}`") for kind in _CLOSERS if kind in accepted]
    options += ["`>`"] * (accepted <= {",", ">"})
    if "*" in accepted:
        options = ["an operator", *(option for option in options if option not in ("`(`", "a name"))]
    return " or ".join(options)


def _head_before(words: Sequence[Word], at: int) -> int:
    """Where the `name` or `name(...)` that ends just before `at` begins."""
    depth = 0
    for index in range(at - 1, -1, -1):
        depth += (words[index].kind == ")") - (words[index].kind == "(")
        if depth <= 0 and words[index].kind != "(":
            return index
    return 0


def _is_in_body(words: Sequence[Word], at: int) -> bool:
    return sum((word.kind == "{") - (word.kind == "}") for word in words[:at]) > 0


def _is_in_header(words: Sequence[Word], at: int) -> bool:
    return next((word.kind == "for" for word in reversed(words[:at]) if word.kind in ("for", "{")), False)


def _foreign_word(words: Sequence[Word], at: int, accepted: Set[str]) -> ProgramError | None:
    # Line ends mean nothing, so in `a and b` the word `and` passes for the target of a new statement, and in `not a`
    # the word `not` for a value. The parser notices only at what follows.
    head = _head_before(words, at)
    if not _is_in_body(words, at):
        is_typed = words[head].kind == "NAME" and words[at].kind in ("NAME", "(") and ">" not in accepted
        cure = suggestion(words[head].text, TYPE_NAMES) or f"The types are {', '.join(TYPE_NAMES)}."
        return ProgramError(f"`{words[head].text}` is not a type", words[head].position, cure) if is_typed else None
    for word in (words[max(head - 1, 0)], words[head], words[at]):
        if word.kind == "NAME" and word.text in _FOREIGN_KEYWORDS:
            return ProgramError(f"`{word.text}` is not part of the language", word.position, FOREIGN_WORDS[word.text])
    meant = ["where"] if "REDUCE" in accepted else ["exists"] if "in" in accepted else []
    if words[at].kind == "NAME" and (near := suggestion(words[head].text, meant)):
        return ProgramError(f"`{words[head].text}` is not a keyword", words[head].position, near)
    return None


def _reserved_name(words: Sequence[Word], at: int, accepted: Set[str]) -> ProgramError | None:
    word, before = words[at], words[max(at - 1, 0)]
    if before.kind == "TYPE" and accepted == {"("}:
        word = before
    elif "NAME" not in accepted or (word.kind not in KEYWORDS and word.kind != "TYPE"):
        return None
    if word.kind == "def" and "}" in accepted:
        return None
    cure = "Choose another name, or add what is missing before it."
    if word.kind == "TYPE":
        cure = f"Choose another name. A cast is written `{word.text}(x)`, and a temporary needs no declaration."
    if word.kind == "TYPE" and word.text not in TYPE_NAMES:
        message = f"`{word.text}` is a type parameter of this def, and cannot stand here"
        return ProgramError(message, word.position, "Give the type parameter or this another name.")
    return ProgramError(f"`{word.text}` is reserved, and cannot stand here", word.position, cure)


def _cure(words: Sequence[Word], at: int, accepted: Set[str]) -> str:
    word = words[at]
    if not _is_in_body(words, at):
        return _FORM
    if _is_in_header(words, at):
        return _BLOCK
    if "REDUCE" in accepted:
        follows_value = words[max(_head_before(words, at) - 1, 0)].kind in ("NAME", "NUMBER", ")")
        return _ASSIGNMENTS + " Or is an operator missing before this?" * follows_value
    if word.kind in ("END", "def", "relaxed") and "}" in accepted:
        return "Close the def, and each block in it, with `}`."
    if "in" in accepted or "exists" in accepted:
        return "A clause is `i in 0:4`, `t = value` or `exists A(i)`."
    if word.kind == ":" or ":" in accepted:
        return "A range is written `where i in 0:4`, and a choice `condition ? a : b`. There are no slices."
    if word.kind == "=":
        return "To compare, write `==`."
    if {"NUMBER", "("} <= accepted:
        return "Add the missing value, or remove the symbol that has none."
    if ")" in accepted:
        return "Close the bracket, or add the missing operator or comma."
    return "Remove it, or add what is missing before it."
