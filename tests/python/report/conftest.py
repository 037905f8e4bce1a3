import shutil

import pytest
from playwright.sync_api import sync_playwright


# Not for the whole session: Playwright keeps an event loop running in the thread that started it.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need Chromium; run `scripts/setup.sh test`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def shared_tab(browser):
    return browser.new_page(offline=True)


@pytest.fixture
def tab(shared_tab):
    """A wide tab, in which nothing may be requested, logged or thrown."""
    events = []

    def record(event):
        events.append(event)

    kinds = ("request", "console", "pageerror")
    for kind in kinds:
        shared_tab.on(kind, record)
    shared_tab.goto("about:blank")  # Ends the content security policy of the last page.
    shared_tab.set_viewport_size({"width": 1200, "height": 800})
    shared_tab.emulate_media(color_scheme="light")
    yield shared_tab
    for kind in kinds:
        shared_tab.remove_listener(kind, record)
    assert not events
