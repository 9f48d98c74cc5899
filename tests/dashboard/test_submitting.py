"""The editor and the tokens, in Chromium. Nothing that was typed is lost, and nothing that was not seen is sent."""

import json
import os
import re
import subprocess

import pytest
from sqlalchemy import update

from polyevo._core.dtypes import DType
from polyevo.service.api.guard import Tokens
from polyevo.service.jobs.driver import versions_for
from polyevo.service.store import bests, tables
from polyevo.service.store.database import Database
from tests.dashboard.browsing import (
    button,
    card,
    editor,
    expect,
    field,
    figure,
    give_token,
    held_back,
    shown_job,
    title,
)
from tests.dashboard.stage import Stage, named
from tests.service.samples import DEVICE, GENERIC, RENAMED

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_charts")]

SCALED = "def scaled(float(Rows, N) X) -> (Y) { Y(r, n) = 3 * X(r, n) }"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with (
        Database.open(f"sqlite:///{tmp_path_factory.mktemp('guarded')}/polyevo.db") as database,
        Stage(database, Tokens("write-secret", "read-secret")) as stage,
    ):
        yield stage


def test_a_program_is_corrected_and_submitted(page, stage):
    page.goto(f"{stage.url}/#/submit")
    program, advisor = editor(page), card(page, "Advisor")
    program.fill("def window(float(Length) X, int step) -> (Y) {\n    Y(i) = X(step * i) + Missing(i)\n}")
    expect(page.locator('.editor [data-mark="error"]')).to_have_attribute("data-line", "2")
    button(page, "Line 2, column 26").click()
    for _ in "Missing":
        page.keyboard.press("Delete")
    page.keyboard.type("X")
    page.get_by_label("Length", exact=True).fill("40")
    page.get_by_label("step", exact=True).fill("2")
    expect(advisor).to_contain_text("It gives float32(20) Y")
    expect(page.locator('.editor [data-mark="error"]')).to_have_count(0)

    draft = program.input_value()
    page.get_by_label("Example").select_option(label="Log-sum-exp")
    expect(advisor).to_contain_text("It gives float32(512) Y")
    page.keyboard.press("Control+z")
    expect(program).to_have_value(draft)

    page.reload()  # the draft stays
    page.get_by_label("Trials", exact=True).fill("7")
    expect(advisor).to_contain_text("It gives float32(20) Y")
    page.keyboard.press("Control+Enter")
    job = shown_job(page, stage)
    assert (job["shapes"], job["constants"], job["budget"]) == ([[40]], [2], {"seconds": 60, "trials": 7})
    expect(page.locator("main")).to_contain_text("The charts appear here")


def test_a_generic_def_is_given_its_types_and_leading_sizes(page, stage):
    page.goto(f"{stage.url}/#/submit")
    field(page, "Example").select_option(label="Dense layer with ReLU")  # whose T is a size
    editor(page).fill(GENERIC)
    page.get_by_label("Def").select_option("total")
    expect(field(page, "T")).to_have_value("float32")
    assert sorted(field(page, "T").locator("option").all_inner_texts()) == sorted(DType)
    field(page, "T").select_option("float64")
    field(page, "Leading sizes").fill("3, 1..5")
    expect(card(page, "Advisor")).to_contain_text("It gives up to float64(3, 5) Y")
    button(page, "Tune").click()
    job = shown_job(page, stage)
    assert (job["shapes"], job["least_numbers"]) == ([[3, 5, 512]], [3, 1, 512])


def test_every_example_is_free_of_warnings(page, stage):
    page.goto(stage.url)
    examples = page.evaluate("import('./_dashboard/static/form/examples.js').then(module => module.EXAMPLES)")
    assert len(examples) > 3
    for example in examples:
        request = {"source": example["source"], "sizes": example["sizes"], "mode": "validate_only", "hard_check": True}
        answer = stage.http.post("/kernels", json=request)
        assert answer.status_code == 200, answer.text


def test_tokens_are_asked_for_and_a_mistyped_one_signs_nobody_out(page, guarded):
    page.goto(f"{guarded.url}/#/jobs/{guarded.queue()}")
    dialog = page.get_by_role("dialog")
    give_token(page, "mistaken")
    expect(dialog).to_contain_text("did not accept")
    give_token(page, "read-secret")

    def cancel_with(token):
        button(page, "Cancel").click()
        button(page, "Cancel the job").click()
        expect(dialog).to_contain_text("can only read")
        give_token(page, token)

    cancel_with("write-secrte")
    expect(dialog).to_contain_text(re.compile("needs the write token.*did not accept"))
    give_token(page, "read-secret")
    expect(dialog).to_contain_text("That token can only read, too")
    button(page, "Not now").click()
    page.goto(f"{page.url}?token=of-an-earlier-run")
    page.reload()
    expect(page.locator(".title .pill")).to_have_text("queued")
    expect(dialog).to_have_count(0)
    cancel_with("write-secret")
    expect(page.locator(".title .pill")).to_have_text("cancelled")
    assert "secret" not in page.url + page.evaluate("JSON.stringify(localStorage)")
    button(page, "Forget token").click()
    expect(dialog).to_contain_text("needs a token")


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
            page.evaluate("sessionStorage.clear()")


def test_a_size_that_is_being_typed_outlasts_the_check(page, stage):
    page.goto(f"{stage.url}/#/submit")
    expect(card(page, "Advisor")).to_contain_text("It gives")
    with held_back(page, "**/outline"):
        field(page, "Example").select_option(label="Log-sum-exp")
        field(page, "R").fill("1")
    expect(card(page, "Advisor")).to_contain_text("It gives float32(1) Y")
    with held_back(page, "**/outline"):  # and an answer that adds a field before it
        editor(page).fill("def f(float(B, R) X) -> (Y) { Y(r) +=! X(b, r) }")
        field(page, "R").press("End")
        page.keyboard.type("0")
    expect(field(page, "B")).to_be_visible()
    page.keyboard.type("24")
    expect(card(page, "Advisor")).to_contain_text("It gives float32(1024) Y")


def test_an_early_submission_has_the_sizes_on_the_screen_or_asks(page, stage):
    page.goto(f"{stage.url}/#/submit")
    expect(card(page, "Advisor")).to_contain_text("It gives")
    with held_back(page, "**/outline"):
        editor(page).fill(SCALED)
        page.keyboard.press("Control+Enter")
    expect(page.locator(".notice.warn")).to_contain_text("Nothing was submitted yet. Look at Rows above")
    assert stage.http.get("/_dashboard/kernels?search=scaled").json()["total"] == 0
    field(page, "Seconds").fill("")
    expect(field(page, "Seconds")).to_have_attribute("placeholder", "60")
    with held_back(page, "**/outline"):
        field(page, "Rows").fill("7")
        page.keyboard.press("Control+Enter")
        page.keyboard.type("0")
    job = shown_job(page, stage)
    assert (job["shapes"], job["budget"]) == ([[7, 384]], {"seconds": 60, "trials": None})


def test_a_reader_who_gives_the_write_token_is_shown_the_sizes_first(page, guarded):
    page.goto(f"{guarded.url}/#/submit?token=read-secret")
    expect(field(page, "K")).to_have_value("512")
    editor(page).fill(SCALED)
    button(page, "Tune").click()
    give_token(page, "write-secret")
    expect(page.locator("main")).to_contain_text("Nothing was submitted yet. Look at Rows above")
    field(page, "Rows").fill("5")
    button(page, "Tune").click()
    assert shown_job(page, guarded, Authorization="Bearer read-secret")["shapes"] == [[5, 384]]


def test_a_copy_of_a_job_leaves_the_draft_alone(page, stage):
    lease = stage.tuned(2, source=named("copied", 51))
    page.goto(f"{stage.url}/#/submit")
    editor(page).fill(SCALED)
    field(page, "Rows").fill("11")
    retune = field(page, "Search even if it is tuned already")
    for path, link, is_ticked in [
        (f"kernels/{lease.task.workload.kernel_id}", "Tune another shape", False),
        (f"jobs/{lease.job_id}", "Tune again", True),
    ]:
        page.goto(f"{stage.url}/#/{path}")
        page.get_by_role("link", name=link).click()
        expect(field(page, "M")).to_have_value("16")
        expect(retune).to_be_checked(checked=is_ticked)
        field(page, "M").fill("99")
        page.reload()
        expect(field(page, "M")).to_have_value("99")
        page.get_by_role("link", name="Back to your draft").click()
        expect(editor(page)).to_have_value(SCALED)
        expect(field(page, "Rows")).to_have_value("11")
        expect(retune).not_to_be_checked()


def test_the_editor_checks_again_after_an_outage(page, stage):
    page.goto(f"{stage.url}/#/submit")
    advisor = card(page, "Advisor")
    expect(advisor).to_contain_text("It gives")
    page.context.set_offline(True)
    field(page, "M").fill("77")
    button(page, "Tune").click()
    expect(page.locator("main")).to_contain_text("The last submission got no answer")
    expect(advisor).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    expect(advisor).to_contain_text("It gives float32(77, 384) C")
    expect(page.locator("body")).not_to_contain_text("cannot be reached", use_inner_text=True)


def test_the_copied_lookup_runs_with_either_token(page, guarded):
    lease = guarded.tuned(2)
    page.goto(f"{guarded.url}/#/kernels/{lease.task.workload.kernel_id}?token=read-secret")
    button(page, "curl: look up").click()
    expect(card(page, "Use it")).to_contain_text("Set POLYEVO_READ_TOKEN first.")
    button(card(page, "Use it"), "Copy").click()
    line = page.evaluate("navigator.clipboard.readText()")
    for variable in {"POLYEVO_READ_TOKEN": "read-secret"}, {"POLYEVO_TOKEN": "write-secret"}:
        answer = subprocess.check_output(["sh", "-c", line], env=os.environ | variable | {"no_proxy": "*"})
        assert json.loads(answer)["origin"] == "tuned"


def test_a_known_program_is_shown_in_its_submitters_names(page, stage):
    lease = stage.tuned(2, source=named("firsts", 52))
    with stage.database.write() as connection:  # so that the result answers a submission
        versions = bests.version_columns(versions_for(connection, DEVICE))
        connection.execute(update(tables.bests).filter_by(job_id=lease.job_id).values(versions))
    mine = RENAMED.replace("*", "*52*")

    def submit(source, **sizes):
        page.goto(f"{stage.url}/#/submit")
        editor(page).fill(source)
        for name, size in sizes.items():
            field(page, name).fill(str(size))
        button(page, "Tune").click()

    submit(mine, P=16, Q=24, R=8)  # tuned already
    expect(title(page)).to_have_text("product")
    expect(card(page, "Advisor")).to_contain_text("P=16, R=8, Q=24")
    expect(card(page, "Use it")).to_contain_text("# Left")
    card(page, "Tuned shapes").get_by_role("link", name="job").click()
    expect(card(page, "Program")).to_contain_text("Out(p,q)")
    page.get_by_role("link", name="Tune again").click()
    expect(editor(page)).to_have_value(re.compile("def product"))

    submit(mine, P=3, Q=24, R=8)  # a job of its own
    job = shown_job(page, stage)
    expect(title(page)).to_have_text("Tuning product")
    submit(named("firsts", 52), M=3, N=24, K=8)  # which the first submitter joins
    assert shown_job(page, stage)["id"] == job["id"]
    expect(title(page)).to_have_text("Tuning firsts")

    page.goto(f"{stage.url}/#/?search=right")
    card(page, "Kernels").get_by_role("link", name="product").click()
    expect(card(page, "Source")).to_contain_text("Right")
    field(page, "Whose names").select_option(label="As first submitted")
    expect(title(page)).to_have_text("firsts")
