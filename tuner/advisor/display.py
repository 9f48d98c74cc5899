"""A report for a terminal, and for a notebook."""

from collections.abc import Sequence
from html import escape

from rich.text import Text

from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.markup import inline_html, preformatted_html, table_html

_STYLES = {"warning": "bold yellow", "info": "bold cyan"}
_COLOURS = {"warning": "#c77700", "info": "#2b88c9"}  # legible on light and on dark


def report_text(name: str, findings: Sequence[Finding], filename: str | None) -> Text:
    texts = [finding_text(finding, filename) for finding in findings]
    return Text("\n").join([*texts, Text(_tally(name, findings), "bold")])


def finding_text(finding: Finding, filename: str | None) -> Text:
    """In the form of a compiler's messages, which editors can follow."""
    text = Text.assemble(
        (f"{filename or '<source>'}:{finding.line}:{finding.column}: ", "bold"),
        (f"{finding.severity}: ", _STYLES[finding.severity]),
        finding.message,
        (f" [{finding.code}]", "dim"),
    )
    if finding.severity == "warning" and finding.text:
        line = finding.text.strip()
        indent = len(finding.text) - len(finding.text.lstrip())
        text.append(f"\n    {line}\n    {' ' * (finding.column - 1 - indent)}")
        text.append("^", _STYLES[finding.severity])
    text.append("".join(f"\n    {line}" for line in finding.advice.splitlines()), "green")
    return text


def report_html(name: str, findings: Sequence[Finding]) -> str:
    rows = [
        (
            str(finding.line),
            f'<b style="color:{_COLOURS[finding.severity]}">{finding.severity}</b><br>{escape(finding.code)}',
            f"{inline_html(finding.message)}<br>{_advice_html(finding.advice)}",
        )
        for finding in findings
    ]
    return f"<div><b>{escape(_tally(name, findings))}</b>{table_html(('Line', 'Kind', 'Finding'), rows)}</div>"


def _advice_html(advice: str) -> str:
    sentence, *statements = advice.splitlines()
    code = preformatted_html(escape("\n".join(map(str.strip, statements)))) if statements else ""
    return f"<i>{inline_html(sentence)}</i>{code}"


def _tally(name: str, findings: Sequence[Finding]) -> str:
    count = sum(finding.severity == "warning" for finding in findings)
    return f"{name}: {count or 'no'} warning{'s' * (count != 1)}"
