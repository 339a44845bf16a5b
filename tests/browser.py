"""Open the project's pages in Chromium."""

from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

DESKTOP = {"width": 1280, "height": 800}
NARROW_PHONE = {"width": 360, "height": 700}


@contextmanager
def chromium(program):
    """Yield a running browser, given the fixture `program`."""
    path = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield browser
        browser.close()


def open_self_contained(page, path):
    """Open a file, and assert that it needs no other, logs nothing and fits. End on a phone."""
    url = Path(path).resolve().as_uri()
    problems = []
    requested = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: requested.append(request.url))
    page.goto(url)
    for viewport in (DESKTOP, NARROW_PHONE):
        page.set_viewport_size(viewport)
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    assert problems == []
    assert [address for address in requested if not address.startswith("data:")] == [url]
