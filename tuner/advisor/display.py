"""A report for a terminal, and for a notebook."""

from html import escape

from rich.text import Text

from polyevo.tuner.advisor.report import Finding, Report
from polyevo.tuner.markup import inline_html, preformatted_html, table_html

_STYLES = {"warning": "bold yellow", "info": "bold cyan"}
_COLOURS = {"warning": "#c77700", "info": "#2b88c9"}  # legible on light and on dark


def report_text(report: Report) -> Text:
    findings = [finding_text(finding, report.filename) for finding in report.findings]
    return Text("\n").join([*findings, Text(_tally(report), "bold")])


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


def report_html(report: Report) -> str:
    rows = [
        (
            str(finding.line),
            f'<b style="color:{_COLOURS[finding.severity]}">{finding.severity}</b><br>{escape(finding.code)}',
            f"{inline_html(finding.message)}<br>{_advice_html(finding.advice)}",
        )
        for finding in report.findings
    ]
    return f"<div><b>{escape(_tally(report))}</b>{table_html(('Line', 'Kind', 'Finding'), rows)}</div>"


def _advice_html(advice: str) -> str:
    sentence, *statements = advice.splitlines()
    code = preformatted_html(escape("\n".join(map(str.strip, statements)))) if statements else ""
    return f"<i>{inline_html(sentence)}</i>{code}"


def _tally(report: Report) -> str:
    count = len(report.warnings)
    return f"{report.name}: {count or 'no'} warning{'s' * (count != 1)}"
