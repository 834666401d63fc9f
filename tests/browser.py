"""Headless Chromium that can reach nothing but this machine."""

import contextlib

from tests.runs import until
from tests.support import need, need_program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextlib.contextmanager
def chromium():
    """A Playwright browser, on the system's Chromium."""
    need("playwright")
    program = need_program("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        with contextlib.closing(browser):
            yield browser


def sees(page, selector, text=""):
    page.locator(selector, has_text=text).first.wait_for(timeout=60_000)


def comes_true(page, expression, argument=None):
    """Waits for it, and gives its value. The pages' policy forbids the eval that `wait_for_function` uses."""
    return until(lambda: page.evaluate(expression, argument))


def fits_width(page, width, height=800):
    page.set_viewport_size({"width": width, "height": height})
    comes_true(page, "width => innerWidth == width && document.documentElement.scrollWidth <= width", width)


def watched_page(browser, **options):
    """A page, and lists that collect its script errors and its requests."""
    page, errors, requests = browser.new_page(**options), [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    return page, errors, requests
