"""Kernels for a terminal, and for a notebook."""

from collections.abc import Iterable, Iterator
from html import escape

from rich.text import Text

from polyevo._kernel.compiled import Built, describe
from polyevo.dsl.syntax.scanner import KEYWORDS, SOFT_KEYWORDS, scan
from polyevo.tuner.markup import preformatted_html, table_html

# For each role of a token: a terminal's style, and a colour that is legible on light and on dark.
_STYLES = {
    "keyword": ("bold magenta", "#b052c0"),
    "type": ("cyan", "#2b88c9"),
    "number": ("green", "#2e9960"),
    "comment": ("dim", "#888888"),
}
_ROLES = {**dict.fromkeys((*KEYWORDS, *SOFT_KEYWORDS, "REDUCE"), "keyword"), "TYPE": "type", "NUMBER": "number"}


def kernel_text(program: str, builds: Iterable[Built]) -> Text:
    source = Text.assemble(*((text, _STYLES[role][0]) if role else text for text, role in _pieces(program)))
    built = [Text(f"{workload} for {target}: {origin} options", "dim") for workload, target, origin in _rows(builds)]
    return Text("\n").join([source, *built])


def kernel_html(program: str, builds: Iterable[Built]) -> str:
    source = "".join(
        f'<span style="color:{_STYLES[role][1]}">{escape(text)}</span>' if role else escape(text)
        for text, role in _pieces(program)
    )
    rows = [list(map(escape, row)) for row in _rows(builds)]
    return (
        f"<div>{preformatted_html(source)}{table_html(('Built for', 'Target', 'Options'), rows) if rows else ''}</div>"
    )


def _rows(builds: Iterable[Built]) -> list[tuple[str, str, str]]:
    return [(describe(each._program, each._workload), each._target.name, each.origin) for each in builds]


def _pieces(source: str) -> Iterator[tuple[str, str | None]]:
    """All of the text, cut where its role changes."""
    end = 0
    for word in scan(source, None):
        gap = source[end : word.offset]
        yield gap, "comment" if "#" in gap else None
        # A name's token is normalized. One that then differs from its spelling joins the next gap.
        end = word.offset + (len(word.text) if source.startswith(word.text, word.offset) else 0)
        yield source[word.offset : end], _ROLES.get(word.kind)
    yield source[end:], None
