"""Kernels, tunings and reports, in a terminal and in a notebook."""

import io
from xml.etree import ElementTree

from rich.console import Console

import polyevo
from polyevo.tuner.trials import Trial, Tuning

SOURCE = """def ﬁnd(float(N) A, float(N) Spare) -> (Y) {  # <script>[bold]&
    Y(i) += A(i) < 1 && A(i) > -1 ? 0x10 : A(i)
}"""


def notebook(shown):
    """Parsing it as XML shows that the user's text has stayed text."""
    return ElementTree.fromstring(shown._repr_html_().replace("<br>", "<br/>"))


def terminal(shown):
    console = Console(file=io.StringIO(), force_terminal=True, color_system="standard", width=200)
    console.print(shown)
    return console.file.getvalue()


def test_a_kernel_shows_its_source_and_what_is_built():
    kernels = polyevo.define(SOURCE)
    page = notebook(kernels.find)
    assert "".join(page.find("pre").itertext()) == SOURCE and page.find("table") is None
    assert [span.text for span in page.iter("span")][:2] == ["def", "float"]
    assert "\x1b[" in terminal(kernels) and "<script>[bold]&" in terminal(kernels)
    kernels.find.compile(sizes={"N": 3})
    assert [cell.text for cell in notebook(kernels).iter("td")] == ["find(A: 3, Spare: 3)", "cpu", "default"]
    assert kernels.find.__rich__().plain == f"{SOURCE}\nfind(A: 3, Spare: 3) for cpu: default options"


def test_a_report_shows_each_finding_with_its_line_and_its_cure():
    report = polyevo.define(SOURCE, "ops.tc").find.analyze(sizes={"N": 64})
    lines = str(report).splitlines()
    at = lines.index(f"ops.tc:2:5: warning: {report.warnings[1].message} [missing-reset]")
    assert lines[at + 1 : at + 3] == [SOURCE.splitlines()[1], "    ^"] and lines[-1] == "find: 2 warnings"
    assert "<script>[bold]&" in terminal(report)
    page = notebook(report)
    assert len(page.findall(".//tbody/tr")) == len(report.findings)
    assert page.find(".//pre").text == report.warnings[1].rewrite


def test_a_tuning_shows_what_changed_and_its_course():
    options = {"s0.rows": 4, "s0.vector": "i1"}
    trials = (
        Trial(0, 0, options, "ok", 4e-3),
        Trial(1, 0, options, "wrong"),
        Trial(2, 1, options | {"s0.rows": "<8>"}, "ok", 1e-3),
    )
    tuning = Tuning(trials[2], trials[0], trials, reason="Done.")
    assert str(tuning) == "best 1 ms (4.00x the default), from 3 trials (1 wrong). Done.\n    s0.rows  4 -> <8>"
    page = notebook(tuning)
    assert [cell.text for cell in page.iter("code")] == ["s0.rows", "4", "<8>"]
    slow, fast = (float(dot.get("cy")) for dot in page.iter("circle"))
    assert slow < fast and [label.text for label in page.iter("text")] == ["1 ms", "4 ms", "trial 2"]
    failed = Tuning(None, trials[1], trials[1:2], reason="All failed.")
    assert str(failed) == "".join(notebook(failed).itertext()) == "All failed."
