"""The pieces of HTML that notebooks are shown. They set no background, so that they suit any theme."""

import re
from collections.abc import Iterable, Sequence
from html import escape

_CELL = 'style="text-align:left;vertical-align:top;padding:0.25em 0.75em"'


def table_html(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f"<th {_CELL}>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td {_CELL}>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def inline_html(sentence: str) -> str:
    """With what stands between backquotes as code."""
    return re.sub("`([^`]*)`", r"<code>\1</code>", escape(sentence))


def preformatted_html(content: str) -> str:
    return f'<pre style="margin:0.4em 0;line-height:1.35">{content}</pre>'
