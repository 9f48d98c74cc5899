"""From a file as it was saved to text with plain line ends."""

import re
from json import detect_encoding

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.limits import MAX_SOURCE_LENGTH

UNREADABLE = "\ufffd"


def decode(source: str | bytes, filename: str | None, stored: bool = False) -> str:
    """UTF-8, UTF-16 or UTF-32. Other bytes become U+FFFD: harmless in a comment, and an error elsewhere."""
    text = source[: 4 * MAX_SOURCE_LENGTH + 8]
    if isinstance(text, bytes):
        text = text.decode(detect_encoding(text), "replace")
    if stored:  # It was a program once, so whatever is unreadable in it is a blank or part of a comment.
        text = re.sub(f"[\0{UNREADABLE}\udca0]|^ï»¿", " ", text)
    if len(text) > MAX_SOURCE_LENGTH:
        raise ProgramError(
            f"the source is longer than the limit of {MAX_SOURCE_LENGTH:,} characters",
            Position(1, 1, "", filename),
            "Split it into several files.",
        )
    text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
    if "\0" in text:
        raise ProgramError(
            "this line has zero bytes: the file is damaged, or is not text, or mixes UTF-16 with another encoding",
            Position(text.count("\n", 0, text.index("\0")) + 1, 1, "", filename),
            "Restore the file, or save it as plain text, in UTF-8.",
        )
    return re.sub("[\ud800-\udfff]", UNREADABLE, text)


def displayed(line: str) -> str:
    """A line as an error shows it: one column for each character, and nothing that a terminal would obey."""
    return line if line.isprintable() else "".join(c if c.isprintable() else " " for c in line)
