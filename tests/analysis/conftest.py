import shutil

import pytest

from tests.llm.mock_server import llm_server

__all__ = ["llm_server"]
QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "The browser tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, on injected script, or on a request to another host."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []

    def block_request(route):
        faults.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith(("file:", "http://127.0.0.1:")), block_request)
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    hacked = [frame.evaluate("window.hacked") for frame in page.frames]
    page.close()
    assert not faults
    assert not any(hacked)
