"""From text to tokens. The scanner also knows the habits of other languages, and names the cure for each."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.limits import MAX_NESTING, MAX_TOKENS
from polyevo.dsl.syntax.near_misses import FOREIGN_SYMBOLS, stray_character
from polyevo.dsl.syntax.source import displayed
from polyevo.dsl.syntax.tree import TYPE_NAMES

KEYWORDS = frozenset({"def", "where", "in", "exists"})
# Each is a keyword only before tokens of these kinds, and a name elsewhere.
SOFT_KEYWORDS = {"for": ["NAME", "in"], "relaxed": ["def"]}
_SYMBOLS = "<=> -> <= >= == != && || ( ) { } , ; : ? . = < > + - * / % ! & | ^ ~ << >> ..."
# White space, and what editors leave unseen: zero-width spaces, and marks of direction, byte order and end of file.
_BLANK = r"\s\u200b\u200e\u200f\u2060\ufeff\x1a"
_ANY_SYMBOL = "|".join(map(re.escape, sorted([*_SYMBOLS.split(), *FOREIGN_SYMBOLS], key=len, reverse=True)))
_TOKEN = re.compile(
    rf"""(?:[{_BLANK}]+|\#[^\n]*)*+(?:
      (?P<NAME>(?:[A-Za-z_]|[^\0-\x7f{_BLANK}])(?:\w|[^\0-\x7f{_BLANK}])*)
    | (?P<NUMBER>0[xX](?:[pP][+-]|\w|\.(?!\.))*|\.?[0-9](?:[eE][+-]|\w|\.(?!\.))*)
    | (?P<REDUCE>[+*]=!?)
    | (?P<symbol>{_ANY_SYMBOL})
    | (?P<stray>.)
    | (?P<END>\Z))""",
    re.VERBOSE,
)
_INTEGER = re.compile(r"0|[1-9][0-9]*|0[xX][0-9a-fA-F]+")
_FLOAT = re.compile(r"((?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+)[fF]?")
_HEX_FLOAT = re.compile(r"(0[xX](?:[0-9a-fA-F]+(?:\.[0-9a-fA-F]*)?|\.[0-9a-fA-F]+)[pP][+-]?[0-9]+)[fF]?")


class Word(NamedTuple):
    kind: str  # NAME, TYPE, NUMBER, REDUCE or END; a keyword or a symbol is its own kind
    text: str
    position: Position
    offset: int


def scan(text: str, filename: str | None) -> list[Word]:
    """All tokens, and END. A token that the language lacks has a kind that no rule accepts."""
    words: list[Word] = []
    depth = 0
    for word in _words(text, filename):
        depth += (word.kind == "(") - (word.kind == ")")
        if depth > MAX_NESTING:
            raise too_deep(word.position)
        if len(words) > MAX_TOKENS:
            message = f"the source has more than the limit of {MAX_TOKENS:,} tokens"
            raise ProgramError(message, word.position, "Split it into several files.")
        words.append(word)
    return list(_in_context(words))


def _in_context(words: list[Word]) -> Iterator[Word]:
    """Some names are keywords by what follows them, and a def's type parameters are types throughout it."""
    types: set[str] = set()
    is_listing = False
    for at, word in enumerate(words):
        kind, following = word.kind, SOFT_KEYWORDS.get(word.text)
        if kind == "def":
            types = set()
        elif kind != "NAME":
            is_listing = (is_listing and kind == ",") or (kind == "<" and words[at - 2].kind == "def")
        elif is_listing:
            types.add(word.text)
        elif following and following == [each.kind for each in words[at + 1 : at + 1 + len(following)]]:
            kind = word.text
        elif word.text == "frozen" and _starts_a_declaration(words, at, types):
            kind = "frozen"
        elif word.text in types:
            kind = "TYPE"
        yield word if kind == word.kind else word._replace(kind=kind)


def _starts_a_declaration(words: list[Word], at: int, type_parameters: set[str]) -> bool:
    return words[at - 1].kind in ("(", ",") and (words[at + 1].kind == "TYPE" or words[at + 1].text in type_parameters)


def too_deep(position: Position) -> ProgramError:
    message = f"this nesting is deeper than the limit of {MAX_NESTING}"
    return ProgramError(message, position, "Name the inner parts with `where t = ...`, or store them in a temporary.")


def _words(text: str, filename: str | None) -> Iterator[Word]:
    lines = text.split("\n")
    row, line_start, shown = 0, 0, displayed(lines[0])
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or "END"
        # The end is reported just after the last token, not below the comments and blank lines that follow it.
        spelling, offset = match[kind], match.start() if kind == "END" else match.start(kind)
        while offset > line_start + len(lines[row]):
            line_start += len(lines[row]) + 1
            row += 1
            shown = displayed(lines[row])
        position = Position(row + 1, offset - line_start + 1, shown, filename)
        if kind == "NAME":
            spelling = spelling if spelling.isascii() else _identifier(spelling, position)
            kind = spelling if spelling in KEYWORDS else "TYPE" if spelling in TYPE_NAMES else kind
        yield Word(spelling if kind == "symbol" else kind, spelling, position, offset)
        if kind == "END":
            return


def _identifier(spelling: str, start: Position) -> str:
    """As in Python, names that differ only in their Unicode composition are one name."""
    for count, character in enumerate(spelling):
        if not ("_" + character if count else character).isidentifier():
            raise stray_character(character, Position(start.line, start.column + count, start.text, start.filename))
    return unicodedata.normalize("NFKC", spelling)


def number_of(word: Word) -> int | float:
    value: int | float
    try:
        if _INTEGER.fullmatch(word.text):
            value = int(word.text, 0)
        elif match := _FLOAT.fullmatch(word.text):
            value = float(match[1])
        elif match := _HEX_FLOAT.fullmatch(word.text):
            value = float.fromhex(match[1])
        else:
            raise _malformed_number(word)
        if math.isfinite(value):
            return value
    except (OverflowError, ValueError):
        pass
    raise ProgramError("this number does not fit any type", word.position, "For infinity, write `inf`.")


def _malformed_number(word: Word) -> ProgramError:
    cure = "Numbers look like 7, 7., .5, 3E-5, 0x1F or 1.0f. A product needs its `*`, and a cast sets the type."
    if re.fullmatch("0[0-9]+", word.text):
        cure = f"C would read it as octal. Write {word.text.lstrip('0') or 0}, with no leading zero."
    return ProgramError(f"`{word.text}` is not a number", word.position, cure)
