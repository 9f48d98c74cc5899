"""What people do on the page, in Chromium."""

import csv
import io
import math
import re
import time
from dataclasses import asdict, replace

import pytest
from sqlalchemy import delete, insert

from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.space import Space
from polyevo.service.store import jobs, leases, peaks, tables, workers
from polyevo.service.store.peaks import Peaks
from polyevo.tuner.trials import Budget, Timing, Weighted
from tests.api.programs import SPREAD, SPREAD_SIZES
from tests.dashboard.browsing import button, card, downloaded, expect, figure, plotted, shown_job, title
from tests.dashboard.stage import FOREVER, Stage, named, planted_search, trial
from tests.service.samples import DEVICE, GPU, PROGRAM, SIZES, VERSIONS, eventually, store_range, task, workload

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><a href="/x">link</a>'
CUT_SHORT = """[...document.querySelectorAll("main :not(input, select, option)")]
    .filter((each) => getComputedStyle(each).textOverflow === "ellipsis" && each.scrollWidth > each.clientWidth)
    .filter((each) => each.matches(".name") || !each.title.includes(each.textContent))
    .map((each) => each.textContent)"""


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
        expect(title(page)).to_have_text("Tuning tmm")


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
    expect(title(page)).to_have_text(f"Trial {best.number}")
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


def test_trials_are_walked_by_keyboard(page, stage):
    default = {"s0.rows": 4, "s0.unroll": 2}
    lease = stage.start([trial(0, 2e-3, default), trial(1, 1e-3, default | {"s0.rows": 2})])
    stage.record(lease, [trial(2, None, default, status="crashed", message="SIGSEGV")])
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}/trials/0")
    expect(title(page)).to_have_text("Trial 0")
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

    button(page, "curl: look up").click()
    button(card(page, "Use it"), "Copy").click()
    assert f"{stage.url}/kernels/{lease.task.workload.kernel_id}/best?" in page.evaluate(
        "navigator.clipboard.readText()"
    )
    page.get_by_role("link", name="Tune another shape").click()
    expect(page.get_by_label("N", exact=True)).to_have_value("24")
    expect(page.get_by_role("textbox", name="Program")).to_have_value(re.compile("def careless"))


def test_a_range_is_shown_with_its_configurations_and_submitted_again(page, stage):
    job_id = store_range(stage.database, replace(task(M=(1, 700), K=321), weights=(Weighted((1,), 8.0),)))
    page.goto(f"{stage.url}/#/jobs/{job_id}")
    expect(page.locator("main")).to_contain_text("1..700×321, 24×321")
    expect(card(page, "Configurations")).to_contain_text("#1M=2..700#2M=1")
    speeds = card(page, "Speed against size")
    eventually(lambda: plotted(page, "Speed against size")[0]["Trial 2"]["y"] == [2 * 321 * 24 / 0.25])
    traces, layout = plotted(page, "Speed against size")
    assert (traces["Trial 1"]["x"], traces["Trial 1"]["y"]) == ([700], [700 * 2 * 321 * 24 / 1.0])
    assert (traces["Default"]["x"], layout["xaxis"]["title"]["text"]) == ([1, 700], "M")
    for band, (number, ends) in enumerate([(1, {1.5, 700.5}), (2, {0.5, 1.5})]):
        assert set(traces[band]["x"]) == ends
        assert traces[band]["fillcolor"].startswith(traces[f"Trial {number}"]["marker"]["color"])
    button(speeds, "Time").click()
    eventually(lambda: plotted(page, "Speed against size")[0]["Default"]["y"] == [0.5, 2])
    button(speeds, "Table").click()
    expect(speeds.get_by_role("table")).to_contain_text(re.compile("M=1#2500 ms250 ms2.00×M=700#1"))
    expect(card(page, "Trials").get_by_text("serves")).to_have_count(2)
    assert plotted(page, "Search")[0]["Best"]["x"] == [1, 2]
    page.goto(f"{stage.url}/#/kernels/{PROGRAM.kernel_id}?job={job_id}")
    expect(card(page, "Tuned shapes")).to_contain_text(re.compile("1..700×321, 24×321.*mean500 ms"))
    expect(card(page, "Advisor")).to_contain_text("At the largest of M=1..700, K=321, N=24")
    page.get_by_role("link", name="Tune another shape").click()
    expect(page.get_by_label("M", exact=True)).to_have_value("1..700")
    page.get_by_label("M", exact=True).fill("1..90")
    expect(card(page, "Advisor")).to_contain_text("It gives up to float32(90, 24) C")
    page.keyboard.press("Control+Enter")
    expect(title(page)).to_have_text("Tuning tmm")
    job = stage.http.get(f"/jobs/{page.url.rpartition('/')[2]}").json()
    assert (job["ranges"][0], job["weights"]) == ([0, 1, 90], [[[1], 8]])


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
    lease = stage.finish(stage.start(planted_search(30), source=named("long_name_" * 8, 41)))
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    job = f"jobs/{lease.job_id}"
    for path in "", "submit", f"kernels/{lease.task.workload.kernel_id}", f"{job}/trials/1", job:
        page.goto("about:blank")
        page.goto(f"{stage.url}/#/{path}")
        expect(title(page)).to_be_visible()
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.evaluate(CUT_SHORT) == [], path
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
    for name in "Generations", "Time by gene", "Predicted against measured", "Timeline", "Search":
        plotted(page, name)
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


def test_a_pruned_job_says_what_is_left(page, no_charts, stage):
    lease = stage.finish(stage.start([trial(0, 2.0), trial(1, 3.0), trial(2, 1.0), trial(3, 4.0)]))
    with stage.database.write() as connection:
        column = tables.trials.c
        connection.execute(delete(tables.trials).where(column.job_id == lease.job_id, column.number.in_([1, 3])))
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    expect(page.locator("main")).to_contain_text("2 of its trials are still in the database")
    expect(card(page, "Trials").get_by_role("link")).to_have_text(["#2", "#0"])


def test_a_range_of_two_sizes_is_plotted_while_it_runs(page, stage):
    def timed(number, *times):
        return trial(number, max(times), timings=tuple(map(Timing, [(1, 50), (9, 2)], times)))

    lease = stage.start([timed(0, 2.0, 2.0), timed(1, 1.0, 4.0)], sizes={"M": (1, 9), "N": (2, 50), "K": 8})
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    button(card(page, "Speed against size"), "N").click()
    button(card(page, "Speed against size"), "Time").click()
    eventually(lambda: [plotted(page, "Speed against size")[0]["Best so far"][a] for a in "xy"] == [[2, 50], [2, 1]])


def test_trials_are_coloured_by_variant_and_the_winner_stands_beside_the_submitted_program(page, stage):
    written = [trial(number, 2e-3, {"variant": "as_written", "s0.rows": number + 1}) for number in range(2)]
    lease = stage.start(written, source=SPREAD, sizes=SPREAD_SIZES)
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    expect(card(page, "Program")).to_contain_text("The best so far runs it as it is written.")
    stage.record(lease, [trial(2, 1e-3, {"variant": "residues"})])
    stage.finish(lease)
    submitted, winner = (page.get_by_role("group", name=name, exact=True) for name in ("Submitted", "The winner"))
    expect(winner).to_contain_text("float32(16, 16, 8) Taps")
    expect(submitted).to_have_text(SPREAD)
    assert submitted.bounding_box()["y"] == winner.bounding_box()["y"]
    key = page.get_by_role("list", name="Variants").get_by_role("listitem")
    expect(key).to_have_text(["as_written2 trials", "residues1 trial"])
    traces = eventually(lambda: "residues" in (found := plotted(page, "Search")[0]) and found)
    assert (traces["as_written"]["x"], traces["residues"]["x"]) == ([0, 1], [2])
    colours = [traces[name]["marker"]["color"] for name in ("as_written", "residues")]
    assert len(set(colours)) == 2
    for at, colour in enumerate(colours):
        expect(key.locator(".swatch").nth(at)).to_have_css("background-color", f"rgb{(*bytes.fromhex(colour[1:]),)}")
    page.keyboard.press("b")
    expect(card(page, "Variant")).to_contain_text(re.compile("This trial: residues.*\ndef.*float32.16, 16, 8. Taps"))
    expect(card(page, "Options")).to_contain_text("The algorithm")


def test_a_trial_of_another_variant_is_compared_with_that_variants_first(page, no_charts, stage):
    """The variant and its own `rows` decide the time. The written program's `rows` does nothing."""

    def tried(number):
        rows = 2 + 2 * (number % 2)
        if number < 10:
            return trial(number, 8e-3, {"variant": "as_written", "s0.rows": rows})
        return trial(number, 8e-3 / rows, {"variant": "residues", "residues:s0.rows": rows, "residues:s0.unroll": 1})

    lease = stage.start(list(map(tried, range(30))), source=SPREAD, sizes=SPREAD_SIZES)
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}/trials/11")
    expect(card(page, "Options").locator("th")).to_contain_text(["Gene", "Trial 10", "This trial"])
    expect(card(page, "Options").locator("tbody td:not(.fill)")).to_have_text(["residues:s0.rows", "2", "4"])
    page.keyboard.press("u")
    changes = card(page, "Trials").locator("td.fill")
    expect(changes.first).to_have_text("from #10: residues:s0.rows=4")
    expect(changes.nth(10)).to_have_text("the first of its variant")
    shares = [re.compile(r"^variant\d\d%"), re.compile(r"^residues:s0.rows\d\d%"), "s0.rows0%"]
    expect(card(page, "Genes that matter").get_by_role("button")).to_have_text(shares)


def test_a_speed_up_is_one_figure_everywhere(page, no_charts, stage):
    """The finals turn the first times round."""
    trials = [trial(0, 100e-6), trial(1, 90e-6), trial(2, 101e-6)]
    lease = stage.start(trials, source=named("raced", 31))
    stage.finish(lease, finals={2: 100e-6, 0: 107e-6})
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    expect(page.locator(".notice")).to_contain_text(
        "Trial 1 had the best first time, 90.0 µs, but trial 2 won the finals"
    )
    rows = [r"#2best.*100 µsin the finals1\.07×", r"#1.*by first times1\.11×", r"#0.*107 µs.*1\.00×"]
    expect(card(page, "Trials").locator("tbody tr")).to_have_text(list(map(re.compile, rows)))
    for heading in "Tuning raced", "Trial 2":
        expect(title(page)).to_have_text(heading)
        expect(figure(page, "Speed-up", "> *")).to_have_text(["Speed-up", "1.07×", "over the default, in the finals"])
        expect(figure(page, "Default")).to_have_text("107 µs")
        page.keyboard.press("b")
    expect(figure(page, "Time", ".note")).to_contain_text("its own first time was 101 µs")
    page.get_by_role("link", name="raced").click()
    for name in "Tuned shapes", "Jobs":
        expect(card(page, name).get_by_title("over the default, in the finals")).to_have_text("1.07×")
    page.goto(f"{stage.url}/#/?search=raced")
    expect(card(page, "Kernels").get_by_title("over the default, in the finals")).to_have_text("1.07×")


def test_a_pinned_job_never_calls_its_first_trial_the_default(page, stage):
    unpinned = re.compile("(?<!pinned )default", re.IGNORECASE)
    lease = stage.finish(stage.start(planted_search(14), source=named("held", 32), pin={"s0.unroll": 2}))
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    expect(figure(page, "Speed-up", ".note")).to_have_text("over the pinned default, in the finals")
    assert "Pinned default" in plotted(page, "Search")[0]
    expect(card(page, "Time by gene")).to_contain_text("* is the pinned default")
    expect(page.locator("main")).not_to_contain_text(unpinned)
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}/trials/0")
    expect(page.locator(".title .pill").last).to_have_text("pinned default")
    expect(page.locator(".summary, [aria-label=Options]").filter(has_text=unpinned)).to_have_count(0)
    page.get_by_role("link", name="held").click()
    for name in "Tuned shapes", "Jobs":
        expect(card(page, name).get_by_title("over the pinned default")).to_be_visible()
    page.goto(f"{stage.url}/#/?search=held")
    expect(card(page, "Kernels").get_by_title("over the pinned default")).to_be_visible()


def test_a_cancelled_retune_says_what_became_of_its_best(page, no_charts, stage):
    stored = stage.tuned(4, source=named("again", 33))
    lease = stage.start([trial(0, 1e-3), trial(1, 5e-4)], source=named("again", 33))
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    button(page, "Cancel").click()
    expect(page.get_by_role("dialog")).to_contain_text("replaces the stored result only if")
    with stage.database.write() as connection:
        jobs.end_cancelled(connection, jobs.find_row(connection, lease.job_id))
    expect(page.get_by_role("dialog")).to_have_count(0)  # there is nothing left to cancel
    expect(page.locator(".notice")).to_contain_text("nothing is stored. Calls use the result of another job.")
    expect(figure(page, "Speed-up", ".note")).to_have_text("over the default, by first times")
    page.get_by_role("link", name="another job").click()
    expect(page).to_have_url(re.compile(stored.job_id))
    expect(page.locator(".notice")).to_contain_text("Its best is stored, and calls use it.")


def test_a_dialog_ends_with_its_page_and_jobs_are_listed_as_they_ended(page, no_charts, stage):
    slow, quick = (stage.start([trial(0, 1.0)], source=named(name, n)) for n, name in ((34, "slow"), (35, "quick")))
    page.goto(stage.url)
    page.goto(f"{stage.url}/#/jobs/{slow.job_id}")
    button(page, "Cancel").click()
    page.go_back()
    expect(title(page)).to_have_text("Overview")
    expect(page.get_by_role("dialog")).to_have_count(0)
    stage.finish(quick)
    time.sleep(0.01)  # for the store's clock to move on
    stage.finish(slow)
    expect(card(page, "Ended jobs").locator("tbody")).to_contain_text(re.compile("^slow[^a-z]*done.*?quick"))


def test_a_fault_in_the_server_leaves_the_page_as_it_is(page, no_charts, stage, monkeypatch):
    lease = stage.start([trial(0, 1.0)])
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    expect(card(page, "Program")).to_contain_text("Submitted")
    with monkeypatch.context() as broken:
        broken.setattr(jobs, "list_trials", None)
        stage.record(lease, [trial(1, 0.5)])
        expect(page.get_by_role("alert")).to_contain_text("failed to answer")
        expect(figure(page, "Trials")).to_have_text("1")
    expect(figure(page, "Trials")).to_have_text("2")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_cuda_trial_has_its_text_and_its_lines_to_copy(page, no_charts, stage):
    space = Space(specialize_workload(workload(M=48)), GPU)
    trials = [trial(0, 2.0, space.default()), trial(1, 1.0, space.sample(1))]
    lease = stage.finish(stage.start(trials, device=GPU, sizes=SIZES | {"M": 48}))
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}/trials/1?genes=all")
    expect(card(page, "Schedule tree")).to_contain_text("blocks of")
    assert "" not in card(page, "Options").locator("td.fill").all_text_contents()  # each gene is explained
    with page.expect_download() as download:
        button(page, "Download").click()
    assert (download.value.suggested_filename, "__global__" in download.value.path().read_text()) == ("tmm-1.cu", True)
    page.get_by_role("link", name="tmm").click()
    expect(card(page, "Use it")).to_contain_text('torch.ones((48, 8), dtype=torch.float32, device="cuda")')
    button(page, "curl: tune").click()
    expect(card(page, "Use it")).to_contain_text(f'"device": "{GPU.id}"')


def test_an_outage_counts_neither_as_progress_nor_as_time_taken(page, no_charts, stage):
    """Twenty trials of a second, an hour ago. Then the server stopped, and has only now resumed the job."""
    lease = stage.start([trial(number, 1.0) for number in range(20)], budget=Budget(2000, None))
    with stage.database.write() as connection:
        jobs.change(connection, lease.job_id, started=time.time() - 3600, lease_expires=0)
        lease = leases.claim(connection, lease.job_id, VERSIONS)
        jobs.change(connection, lease.job_id, phase="searching", lease_expires=time.time() + FOREVER)
    page.goto(f"{stage.url}/#/jobs/{lease.job_id}")
    expect(figure(page, "Left")).to_have_text(re.compile(r"^3\d min"))
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", re.compile(r"^[1-9]$"))
    with stage.database.write() as connection:  # as where one trial outlasts the budget
        jobs.change(connection, lease.job_id, budget_seconds=10)
    expect(figure(page, "Left")).to_have_text("last trials")
    expect(page).to_have_title(re.compile("^99%"))
    stage.finish(lease)
    expect(figure(page, "Took")).to_have_text(re.compile(r"^([2-9]\d s|[1-5] min.*)$"))


def test_a_busy_machine_is_shown_while_it_lasts_and_afterwards(page, stage):
    cause = "The machine was too busy to time on."
    lease = stage.start([trial(0, 1.0)], source=named("crowded", 36))
    began = trial(0, 1.0).finished
    with stage.database.write() as connection:
        blocked = [{"started": began, "finished": began + 42, "cause": cause}]
        jobs.change(connection, lease.job_id, phase="blocked", blocked=blocked)
    page.goto(stage.url)
    expect(card(page, "In progress").locator("tr", has_text="crowded")).to_contain_text(re.compile(f"blocked.*{cause}"))
    page.get_by_role("link", name="crowded").first.click()
    expect(page.locator(".notice.warn")).to_have_text(f"Waiting for its machine. {cause}")
    with stage.database.write() as connection:
        jobs.change(connection, lease.job_id, phase="searching")
    expect(page.locator(".notice.warn")).to_have_text(f"Nothing could be measured for 42 s. {cause}")
    shade = plotted(page, "Timeline")[0]["Blocked"]
    assert (shade["base"], shade["x"]) == ([1], [42])
    stage.finish(lease, stop="blocked")
    expect(page.locator(".title .pill")).to_have_text("gave up")


def test_shapes_that_clients_missed_are_listed_and_tuned_with_one_click(page, no_charts, stage):
    kernel_id = stage.tuned(2, source=named("sought", 37)).task.workload.kernel_id
    for rows in 5, 7, 7, 16:
        stage.http.get(f"/kernels/{kernel_id}/best", params={"shapes": f"{rows}x8,24x8", "device": DEVICE.id})
    page.goto(stage.url)
    rows = card(page, "Wanted shapes").locator("tbody tr")
    expect(rows).to_have_text([re.compile(f"sought{m}×8, 24×8{DEVICE.id}{n}.*Tune") for m, n in ((7, 2), (5, 1))])
    button(rows.first, "Tune").click()
    job = shown_job(page, stage)
    assert (job["kernel_id"], job["shapes"], job["device"]) == (kernel_id, [[7, 8], [24, 8]], DEVICE.id)
    assert job["budget"]["seconds"] == 60
    page.keyboard.press("u")
    expect(rows).to_have_text([re.compile("^7×8.*its job"), re.compile("^5×8.*Tune")])


def test_a_model_shows_its_kernels_by_their_share_of_the_time(page, no_charts, stage):
    stored = stage.tuned(2, source=named("fused_gelu", 38)).task.workload.kernel_id
    common = {"operators": ["addmm", MARKUP], "shapes": [[16, 8], []], "pytorch_seconds": 2e-3}
    kernels = [
        common | {"kernel_id": "k1-unknown", "name": "slow_but_rare", "count": 1, "seconds": 4e-3},
        common | {"kernel_id": stored, "name": "fused_gelu", "count": 12, "seconds": 1e-3},
    ]
    page.goto(stage.url)
    model = {"id": "1" * 32, "name": "Encoder", "device": DEVICE.id, "library": "torch 2.13", "kernels": kernels}
    stage.http.post("/models", json=model).raise_for_status()
    expect(card(page, "Models")).to_contain_text("1.63×")
    page.get_by_role("link", name="Encoder").click()
    expect(figure(page, "Speed-up")).to_have_text("1.63×")
    rows = card(page, "Kernels by their share of the time").locator("tbody tr")
    expect(rows).to_have_text([re.compile("fused_gelu75%addmm, <img.*2.00×"), re.compile("slow_but_rare25%.*0.50×")])
    long, short = (bar.bounding_box()["width"] for bar in rows.locator(".bar span").all())
    assert long == pytest.approx(3 * short, rel=0.01)
    rows.get_by_role("link").click()  # the other is not stored, so it has no page
    expect(title(page)).to_have_text("fused_gelu")
