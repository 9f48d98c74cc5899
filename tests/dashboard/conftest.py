import shutil

import pytest

from polyevo.service.store.database import Database
from tests.dashboard.stage import Stage

PATIENCE_MILLISECONDS = 25_000


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """Shared by a module's tests, each of which looks only at jobs of its own."""
    with (
        Database.open(f"sqlite:///{tmp_path_factory.mktemp('stage')}/polyevo.db") as database,
        Stage(database) as stage,
    ):
        yield stage


@pytest.fixture
def empty_database(tmp_path):
    with Database.open(f"sqlite:///{tmp_path}/polyevo.db") as database:
        yield database


# Not for the whole session, since Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """Any script error, breach of the page's policy or request to another host fails the test."""
    faults = []
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(viewport={"width": 1360, "height": 1800}, permissions=permissions) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        yield page
    # The browser also logs each refusal and outage, which some tests bring about.
    assert [fault for fault in faults if not fault.startswith("Failed to load resource")] == []


@pytest.fixture
def no_charts(page):
    """They are never drawn, which saves most of a test's time."""
    script = "window.Plotly = { react: () => new Promise(() => {}) }"
    page.route("**/plotly.min.js", lambda route: route.fulfill(body=script, content_type="text/javascript"))
