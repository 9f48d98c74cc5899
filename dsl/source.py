"""From a file as it was saved to text with plain line ends."""

import codecs
import re

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.limits import MAX_SOURCE_LENGTH

UNREADABLE = "\ufffd"

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_MISREAD_MARK = codecs.BOM_UTF8.decode("latin-1")
_LATIN_NO_BREAK_SPACE = "\udca0"


def decode(source: str | bytes, filename: str | None) -> str:
    """Bytes of a legacy encoding become U+FFFD: harmless in a comment, and an error elsewhere."""
    if not isinstance(source, str):
        source = _text_of(source[: 4 * MAX_SOURCE_LENGTH + 8])
    if len(source) > MAX_SOURCE_LENGTH:
        raise ProgramError(
            f"the source is longer than the limit of {MAX_SOURCE_LENGTH:,} characters",
            Position(1, 1, "", filename),
            "Split it into several files.",
        )
    text = source.removeprefix("\ufeff").removeprefix(_MISREAD_MARK).replace(_LATIN_NO_BREAK_SPACE, " ")
    return re.sub("[\0\ud800-\udfff]", UNREADABLE, re.sub("\r\n?", "\n", text))


def _text_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    # A program begins with an ASCII character, so a zero byte beside it means UTF-16 without a mark.
    if data[:2].count(0) == 1:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    return data.decode("utf-8", "surrogateescape")


def displayed(line: str) -> str:
    """A line as an error shows it: one column for each character, and nothing that a terminal would obey."""
    return line if line.isprintable() else "".join(c if c.isprintable() else " " for c in line)
