"""What people do on the page, in Chromium."""

import csv
import io
import math
import re
import subprocess
import sys
import time
from dataclasses import asdict, replace

import pytest
from sqlalchemy import delete, insert

from polyevo.service.api.guard import Tokens
from polyevo.service.store import jobs, leases, peaks, tables, workers
from polyevo.service.store.peaks import Peaks
from polyevo.tuner.trials import Budget, Weighted
from tests.api.programs import SPREAD, SPREAD_SIZES
from tests.dashboard.stage import Stage, named, planted_search, trial
from tests.service.samples import DEVICE, GENERIC, PROGRAM, SOURCE, eventually, store_range, task

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><a href="/x">link</a>'


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def figure(page, label):
    return page.locator(f'[data-figure="{label}"] strong')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def plotted(page, title):
    """A chart's traces by name, and its axes."""
    plot = card(page, title).locator(".plot")
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".main-svg").first).to_be_visible()
    data, layout = plot.evaluate("plot => [plot.data, plot.layout]")
    return {trace.get("name", at): trace for at, trace in reversed(list(enumerate(data)))}, layout


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_bytes().decode("utf-8-sig")


def test_the_overview_fills_and_its_kernels_are_searched(page, empty_database):
    with Stage(empty_database) as stage:
        page.goto(stage.url)
        expect(card(page, "In progress")).to_contain_text("Tune your first kernel")

        for factor in range(2, 14):
            stage.tuned(factor, source=named(f"kernel{factor}", factor))
        lease = stage.start([trial(n, 1.0, finished=time.time() + 600, started=time.time() + 590) for n in range(25)])
        stage.queue(budget=Budget(120, None))
        with stage.database.write() as connection:
            workers.report(connection, {workers.Presence("rack7-cpu", DEVICE, "rack7", "one", 4, "0", "cc"): -600})
        running, queued = (card(page, "In progress").locator("tbody tr").nth(at) for at in (0, 1))
        expect(running.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "25")
        expect(running).to_contain_text("Generation 3")
        expect(queued).to_contain_text(re.compile("queued.*Waiting for.*2 min"))
        expect(card(page, "Devices and workers")).to_contain_text(re.compile("Some CPU.*rack7-cpu"))
        expect(page).to_have_title("1 running · Overview · polyevo")

        kernels = card(page, "Kernels")
        expect(kernels).to_contain_text("1–10 of 13")
        button(kernels, "Next").click()
        expect(kernels.get_by_role("link")).to_have_text(["kernel4", "kernel3", "kernel2"])
        page.keyboard.press("/")
        page.keyboard.type("nel7")
        expect(kernels.locator("tbody tr")).to_have_text([re.compile("kernel7.*7.00×")])
        page.reload()  # the address holds the search
        expect(kernels.get_by_role("link")).to_have_text(["kernel7"])

        # An update leaves the keyboard where it was.
        running.get_by_role("link").focus()
        stage.record(lease, [trial(25, 0.5)])
        expect(running).to_contain_text("2.00×")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Tuning tmm")


def test_a_gene_gets_no_credit_for_trials_in_which_it_had_no_effect(page, stage):
    """Either of two genes makes a trial slow, and then leaves the third nothing to decide."""
    trials = []
    for number in range(60):
        vector, row_axis = ("none" if number % 12 == at else "i0" for at in (5, 10))
        is_slow = "none" in (vector, row_axis)
        options = {"s0.rows_innermost": "auto" if is_slow else number % 3 > 0}
        options |= {"s0.vector": vector, "s0.row_axis": row_axis}
        trials.append(trial(number, (10 if is_slow else 1) * (1e-3 + 1e-6 * (number % 7)), options))
    page.goto(f"{stage.url}/#/jobs/{stage.start(trials).job_id}?gene=s0.rows_innermost")
    shares = card(page, "Genes that matter").get_by_role("button")
    expect(shares).to_have_text([re.compile(r"(vector|row_axis)(49|50|51)%")] * 2 + ["s0.rows_innermost0%"])
    card(page, "Time by gene").scroll_into_view_if_needed()
    expect(card(page, "Time by gene")).to_contain_text("Under auto, it had no effect.")


def test_a_job_is_followed_live_and_cancelled(page, stage):
    trials = planted_search(80)
    lease = stage.start(trials[:40])
    fetched = []
    page.on("request", lambda request: "/trials?" in request.url and fetched.append(request.url.partition("?")[2]))
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}?scale=all")
    expect(figure(page, "Trials")).to_have_text("40")
    stage.record(lease, trials[40:])
    expect(figure(page, "Trials")).to_have_text("80")
    assert fetched == ["after=-1&limit=1000", "after=39&limit=1000"]

    timed = [each for each in trials if each.seconds]
    best = min(timed, key=lambda each: each.seconds)
    eventually(lambda: plotted(page, "Search")[0]["Trial"]["y"] == [each.seconds for each in timed])
    traces, layout = plotted(page, "Search")
    assert layout["yaxis"]["type"] == "log"
    assert traces["Default"]["y"] == [1e-3, 1e-3]
    assert traces["Best so far"]["y"] == sorted(traces["Best so far"]["y"], reverse=True)
    assert (traces["Best so far"]["x"][-1], traces["Best so far"]["y"][-1]) == (79, best.seconds)
    assert traces["Failed"]["x"] == list(range(9, 80, 10))
    expect(figure(page, "Speed-up")).to_have_text(f"{1e-3 / best.seconds:.2f}×")
    slowest = [max(each.seconds for each in timed if each.generation == number) for number in range(10)]
    eventually(lambda: plotted(page, "Generations")[0][0]["upperfence"] == slowest)
    assert plotted(page, "Timeline")[1]["yaxis"]["ticktext"] == ["worker-0", "worker-1"]
    expect(card(page, "Predicted against measured")).to_contain_text(re.compile(r"error [45]%, rank correlation 0\.9"))
    expect(card(page, "Failures")).to_contain_text(re.compile(r"wrong8 trials, 10%.*C\[9, 0\] is 1.5.*and 2 like it"))

    # The gene that only goes with the one that matters gets no credit.
    genes = card(page, "Genes that matter")
    expect(genes.get_by_role("button").first).to_have_text(re.compile(r"s0\.rows(9\d|100)%"))
    assert plotted(page, "Time by gene")[1]["xaxis"]["ticktext"] == ["2*", "4", "8"]
    genes.get_by_text("s0.tile.i1").click()
    expect(card(page, "Time by gene").locator(".xtick").last).to_contain_text("all")
    button(page, "Copy link").click()
    assert page.evaluate("navigator.clipboard.readText()").endswith(f"{lease.job_id}?scale=all&gene=s0.tile.i1")

    # A point leads to its trial, and coming back fetches nothing again.
    star = card(page, "Search").locator(".trace").nth(3).locator(".point")
    star.scroll_into_view_if_needed()
    star.hover(force=True)
    expect(card(page, "Search").locator(".hovertext")).to_contain_text(f"Trial {best.number},")
    star.click(force=True)
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Trial {best.number}")
    fetched.clear()
    page.go_back()
    expect(figure(page, "Trials")).to_have_text("80")
    assert fetched == []

    button(page, "Cancel").click()
    button(page, "Cancel the job").click()
    expect(button(page, "Cancelling…")).to_be_disabled()
    with stage.database.read() as connection:
        assert leases.is_cancelled(connection, lease)
    stage.finish(lease, stop="cancelled")
    expect(page.locator(".title .pill")).to_have_text("cancelled")


def test_a_trial_shows_its_variant_in_the_users_names(page, stage):
    trials = [trial(number, 1e-3, {"variant": name}) for number, name in enumerate(["as_written", "residues"])]
    lease = stage.start(trials, source=SPREAD, sizes=SPREAD_SIZES)
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}/trials/1")
    expect(card(page, "Variant").first).to_contain_text("float32(16, 16, 8) Taps")
    expect(card(page, "Options")).to_contain_text("The algorithm")


def test_trials_are_walked_by_keyboard(page, stage):
    default = {"s0.rows": 4, "s0.unroll": 2}
    lease = stage.start([trial(0, 2e-3, default), trial(1, 1e-3, default | {"s0.rows": 2})])
    stage.record(lease, [trial(2, None, default, status="crashed", message="SIGSEGV")])
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}/trials/0")
    expect(page.get_by_role("heading", level=1)).to_have_text("Trial 0")
    page.keyboard.press("b")
    expect(figure(page, "Speed-up")).to_have_text("2.00×")
    expect(card(page, "Options").locator("tbody td")).to_have_text(["s0.rows", "4", "2", "Rows in a register tile"])
    expect(card(page, "Options")).to_contain_text("i0 is m, i1 is n, i2 is k")
    expect(card(page, "Schedule tree")).to_contain_text("domain    s0[")
    expect(card(page, "Generated code").locator(".keyword", has_text="for").last).to_be_attached()
    source = stage.http.get(f"/_dashboard/jobs/{lease.job_id}/trials/1/code").json()["source"]
    assert downloaded(page, button(page, "Download")).splitlines() == ["".join(t for _, t in line) for line in source]
    page.keyboard.press("]")
    expect(page.locator(".notice.bad")).to_contain_text("SIGSEGV")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("The previous and the next trial")
    page.keyboard.press("Escape")
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}/trials/3")
    expect(page.locator("main")).to_contain_text("This job has no trial 3")


def test_a_kernel_has_its_roofline_and_advice(page, stage):
    lease = stage.tuned(2, source=named("careless", 77).replace("+=!", "+="))
    page.goto(f"{stage.url}/#/kernels/{lease.task.workload.kernel_id}")
    expect(card(page, "Tuned shapes")).to_contain_text(re.compile("16×8, 24×8.*1.00 ms500 µs2.00×"))
    expect(card(page, "Advisor")).to_contain_text(re.compile("M=16, K=8, N=24.*warningmissing-reset"))
    expect(card(page, "Source").locator('[data-mark="warning"]')).to_have_attribute("data-line", "2")
    expect(card(page, "Roofline")).to_contain_text("not measured yet")

    report = stage.http.get(f"/_dashboard/jobs/{lease.job_id}/analysis?server=x").json()["report"]
    rate = report["operations"] / 500e-6
    with stage.database.write() as connection:
        peaks.record(connection, DEVICE, Peaks(4 * rate, ((2**10, 1e9), (2**28, 1e3))))
    expect(card(page, "Roofline")).to_contain_text("reaches 25% of the multiply-add peak")
    traces, _ = plotted(page, "Roofline")
    assert traces["Tuned"]["x"] == [report["operations"] / report["bytes"]]
    assert traces["Tuned"]["y"] + traces["Default"]["y"] == pytest.approx([rate, rate / 2])
    button(page, "Measure peaks again").click()
    expect(card(page, "Roofline")).to_contain_text("not measured yet")

    button(page, "curl").click()
    button(card(page, "Use it"), "Copy").click()
    assert f"{stage.url}/kernels/{lease.task.workload.kernel_id}/best?" in page.evaluate(
        "navigator.clipboard.readText()"
    )
    page.get_by_role("link", name="Tune another shape").click()
    expect(page.get_by_label("N", exact=True)).to_have_value("24")
    expect(page.get_by_role("textbox", name="Program")).to_have_value(re.compile("def careless"))


def test_a_program_is_corrected_and_submitted(page, stage):
    page.goto(f"{stage.url}/#/submit")
    editor, advisor = page.get_by_role("textbox", name="Program"), card(page, "Advisor")
    editor.fill("def window(float(Length) X, int step) -> (Y) {\n    Y(i) = X(step * i) + Missing(i)\n}")
    expect(page.locator('.editor [data-mark="error"]')).to_have_attribute("data-line", "2")
    button(page, "Line 2, column 26").click()
    for _ in "Missing":
        page.keyboard.press("Delete")
    page.keyboard.type("X")
    page.get_by_label("Length", exact=True).fill("40")
    page.get_by_label("step", exact=True).fill("2")
    expect(advisor).to_contain_text("It gives float32(20) Y")
    expect(page.locator('.editor [data-mark="error"]')).to_have_count(0)

    draft = editor.input_value()
    page.get_by_label("Example").select_option(label="Log-sum-exp")
    expect(advisor).to_contain_text("It gives float32(512) Y")
    page.keyboard.press("Control+z")
    expect(editor).to_have_value(draft)

    page.reload()  # the draft stays
    page.get_by_label("Trials", exact=True).fill("7")
    expect(advisor).to_contain_text("It gives float32(20) Y")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Tuning window")
    job = stage.http.get(f"/jobs/{page.url.rpartition('/')[2]}").json()
    assert (job["shapes"], job["constants"], job["budget"]) == ([[40]], [2], {"seconds": 60, "trials": 7})
    expect(page.locator("main")).to_contain_text("The charts appear here")


def test_a_range_is_shown_with_its_configurations_and_submitted_again(page, stage):
    job_id = store_range(stage.database, replace(task(M=(1, 700), K=321), weights=(Weighted((1,), 8.0),)))
    page.goto(f"{stage.url}/#/jobs/{job_id}")
    expect(page.locator("main")).to_contain_text("1..700×321, 24×321")
    expect(card(page, "Configurations")).to_contain_text("#1M=2..700#2M=1")
    expect(card(page, "Times at each size")).to_contain_text(re.compile("M=1#2500 ms250 ms2.00×M=700#1"))
    expect(card(page, "Trials").get_by_text("serves")).to_have_count(2)
    page.goto(f"{stage.url}/#/kernels/{PROGRAM.kernel_id}?job={job_id}")
    expect(card(page, "Tuned shapes")).to_contain_text(re.compile("1..700×321, 24×321.*mean 500 ms"))
    expect(card(page, "Advisor")).to_contain_text("At the largest of M=1..700, K=321, N=24")
    page.get_by_role("link", name="Tune another shape").click()
    expect(page.get_by_label("M", exact=True)).to_have_value("1..700")
    page.get_by_label("M", exact=True).fill("1..90")
    expect(card(page, "Advisor")).to_contain_text("It gives up to float32(90, 24) C")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Tuning tmm")
    job = stage.http.get(f"/jobs/{page.url.rpartition('/')[2]}").json()
    assert (job["ranges"][0], job["weights"]) == ([0, 1, 90], [[[1], 8]])


def test_a_generic_def_is_given_its_types_and_leading_sizes(page, stage):
    page.goto(f"{stage.url}/#/submit")
    page.get_by_role("textbox", name="Program").fill(GENERIC)
    page.get_by_label("Def").select_option("total")
    page.get_by_label("T", exact=True).fill("float64")
    page.get_by_label("Leading sizes").fill("3, 5")
    expect(card(page, "Advisor")).to_contain_text("It gives float64(3, 5) Y")


def test_every_example_is_free_of_warnings(page, stage):
    page.goto(stage.url)
    examples = page.evaluate("import('./_dashboard/static/pages/examples.js').then(module => module.EXAMPLES)")
    assert len(examples) > 3
    for example in examples:
        request = {"source": example["source"], "sizes": example["sizes"], "mode": "validate_only", "hard_check": True}
        answer = stage.http.post("/kernels", json=request)
        assert answer.status_code == 200, answer.text


def test_users_text_stays_text(page, stage):
    messages = [MARKUP, "=1+2", "@sum", "-3", 'a "quoted",\nline']
    failures = [trial(n + 2, None, status="failed", message=text) for n, text in enumerate(messages)]
    timed = [trial(n, 1e-3 / (n + 1), {"s0.rows": MARKUP * n or -4}, worker="<a href='/x'>w</a>") for n in (0, 1)]
    source = named("hostile", 99).replace("{", "{ # " + MARKUP)
    lease = stage.finish(stage.start(timed + failures, source=source))
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    expect(card(page, "Failures")).to_contain_text(MARKUP)
    expect(card(page, "Timeline").locator(".ytick").first).to_have_text("<a href='/x'>w</a>")
    expect(card(page, "Time by gene").locator(".xtick").last).to_have_text(MARKUP)
    assert page.locator("main img, main svg a").count() == 0
    rows = list(csv.DictReader(io.StringIO(downloaded(page, button(page, "CSV")), newline="")))
    assert [row["message"] for row in rows[2:]] == [MARKUP, "'=1+2", "'@sum", "'-3", 'a "quoted",\nline']
    assert (rows[0]["s0.rows"], float(rows[1]["seconds"]), rows[2]["seconds"]) == ("-4", 5e-4, "")
    page.keyboard.press("u")
    expect(card(page, "Source").locator(".comment")).to_have_text("# " + MARKUP)
    assert page.locator("main img").count() == 0


def test_tokens_are_asked_for(page, empty_database):
    with Stage(empty_database, Tokens("write-secret", "read-secret")) as stage:
        job_id = stage.queue()
        page.goto(f"{stage.url}/#/jobs/{job_id}")

        def give(token):
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")

        give("mistaken")
        expect(page.get_by_role("dialog")).to_contain_text("did not accept")
        give("read-secret")
        button(page, "Cancel").click()
        button(page, "Cancel the job").click()
        expect(page.get_by_role("dialog")).to_contain_text("can only read")
        give("write-secret")
        expect(page.locator(".title .pill")).to_have_text("cancelled")
        assert "secret" not in page.url + page.evaluate("JSON.stringify(localStorage)")
        button(page, "Forget token").click()
        expect(page.get_by_role("dialog")).to_contain_text("needs a token")


def test_a_token_in_a_link_is_taken_and_leaves_the_address(page, empty_database):
    with Stage(empty_database, Tokens("made-secret")) as stage:
        stage.queue()
        for start in "about:blank", f"{stage.url}/#/?token=of-an-earlier-run":
            page.goto(start)
            if "token" in start:
                expect(page.get_by_role("dialog")).to_contain_text("did not accept")
            page.goto(f"{stage.url}/#/?token=made-secret")
            expect(figure(page, "Kernels")).to_have_text("1")
            assert page.url == f"{stage.url}/#/"


def test_the_page_outlasts_an_outage(page, empty_database):
    stage = Stage(empty_database)
    with stage:
        stage.queue()
        page.goto(stage.url)
        expect(figure(page, "Kernels")).to_have_text("1")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(card(page, "Kernels")).to_contain_text("tmm")
    stage.queue(source=named("meanwhile", 2))
    with stage:
        expect(card(page, "Kernels")).to_contain_text("meanwhile")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_every_page_fits_a_phone_and_follows_the_theme(page, stage):
    lease = stage.finish(stage.start(planted_search(30), source=SOURCE.replace("tmm", "long_name_" * 8)))
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    job = f"jobs/{lease.job_id}"
    for path in "", "submit", f"kernels/{lease.task.workload.kernel_id}", f"{job}/trials/1", job:
        page.goto("about:blank")
        page.goto(f"{stage.url}/#/{path}")
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    dark = plotted(page, "Search")[1]["font"]["color"]
    expect(page.locator("body")).to_have_css("color-scheme", "dark")
    page.keyboard.press("t")
    eventually(lambda: plotted(page, "Search")[1]["font"]["color"] != dark)
    page.reload()
    expect(page.locator("body")).to_have_css("color-scheme", "light")


def test_ten_thousand_trials_make_a_small_page(page, stage):
    trials = planted_search(10_000, idle_genes=20)
    aim = trials[5000] = replace(trials[5000], seconds=1e-4)  # well apart from the others
    first, *others = trials
    lease = stage.start([first])
    with stage.database.write() as connection:
        connection.execute(insert(tables.trials), [asdict(each) | {"job_id": lease.job_id} for each in others])
        jobs.change(connection, lease.job_id, trials=len(trials))
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}?scale=all")
    expect(card(page, "Trials")).to_contain_text("1–12 of 9,000")
    for title in "Generations", "Time by gene", "Predicted against measured", "Timeline", "Search":
        plotted(page, title)
    assert page.locator("*").count() < 8000
    assert len(downloaded(page, button(page, "CSV")).splitlines()) == 10_001

    # Every trial is painted where the pointer finds it, also after zooming in.
    search = card(page, "Search")
    area = search.locator(".nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.55 * box["width"], box["y"] + 100, steps=3)
    page.mouse.up()
    expect(button(page, "Reset zoom")).to_be_visible()
    eventually(lambda: plotted(page, "Search")[1]["xaxis"]["tickvals"][0] > 0)
    traces, layout = plotted(page, "Search")
    assert len(traces["Trial"]["x"]) == 9000
    (left, right), (bottom, top) = layout["xaxis"]["range"], layout["yaxis"]["range"]
    x, y = (aim.number - left) / (right - left), (top - math.log10(aim.seconds)) / (top - bottom)
    ink = "(c, [x, y]) => c.getContext('2d').getImageData(x * c.width, y * c.height, 1, 1).data[3]"
    assert [search.locator("canvas").evaluate(ink, at) > 0 for at in ([x, y], [x, 0.999])] == [True, False]
    box = area.bounding_box()
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
    expect(search.locator(".hovertext")).to_contain_text(f"Trial {aim.number},")


def test_a_pruned_job_says_what_is_left(page, stage):
    lease = stage.finish(stage.start([trial(0, 2.0), trial(1, 3.0), trial(2, 1.0), trial(3, 4.0)]))
    with stage.database.write() as connection:
        column = tables.trials.c
        connection.execute(delete(tables.trials).where(column.job_id == lease.job_id, column.number.in_([1, 3])))
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    expect(page.locator("main")).to_contain_text("2 of its trials are still in the database")
    expect(card(page, "Trials").get_by_role("link")).to_have_text(["#2", "#0"])


def test_a_real_server_tunes_what_the_page_submits(page, home):
    command = [sys.executable, "-m", "polyevo", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(f"{server.stdout.readline().split()[-1]}/#/submit")
            for name, value in {"M": "8", "K": "8", "N": "32", "Seconds": "", "Trials": "3"}.items():
                page.get_by_label(name, exact=True).fill(value)
            button(page, "Tune").click()
            expect(page.locator(".title .pill")).to_have_text("done")
            expect(card(page, "Trials").get_by_role("link")).to_have_count(3)
            page.keyboard.press("b")
            expect(card(page, "Generated code")).to_contain_text("polyevo_kernel")
            expect(card(page, "Generated code").locator(".notice")).to_have_count(0)  # it is the text that was timed
            page.get_by_role("link", name="matmul").click()
            # The idle worker measures the peaks.
            expect(card(page, "Roofline")).to_contain_text("This shape reaches", timeout=600_000)
        finally:
            server.terminate()
