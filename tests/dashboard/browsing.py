"""Finding things on the page as a person does."""

from contextlib import contextmanager

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def figure(page, label, part="strong"):
    return page.locator(f'[data-figure="{label}"] {part}')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True)


def editor(page):
    return page.get_by_role("textbox", name="Program")


def title(page):
    return page.get_by_role("heading", level=1)


def give_token(page, token):
    field(page, "Token").fill(token)
    page.keyboard.press("Enter")


def shown_job(page, stage, **headers):
    """The job whose page a submission has led to."""
    expect(title(page)).to_contain_text("Tuning")
    return stage.http.get(f"/jobs/{page.url.rpartition('/')[2].partition('?')[0]}", headers=headers).json()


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


@contextmanager
def held_back(page, pattern):
    """Requests for these addresses get their answers only afterwards, as from a slow server."""
    routes, is_held = [], True
    page.route(pattern, lambda route: routes.append(route) if is_held else route.continue_())
    yield
    is_held = False
    for route in routes:
        route.continue_()
