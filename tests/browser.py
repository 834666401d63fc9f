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


def faint_texts(page):
    """The visible texts whose contrast with what lies behind them is under WCAG's 4.5:1, in either theme."""
    found = []
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        found += [(theme, *text) for text in page.evaluate(_CONTRASTS) if text[1] < 4.5]
    return found


# A canvas reads any CSS colour, and blends the translucent ones.
_CONTRASTS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colour, opacity = 1) => {
    Object.assign(pen, { fillStyle: colour, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
    const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const styles = (one) => (one ? [...styles(one.parentElement), getComputedStyle(one)] : []);
  return [...document.querySelectorAll("body *:not(title)")]
    .filter((one) => one.checkVisibility() && [...one.childNodes].some((child) => child.data?.trim()))
    .map((one) => {
      const layers = styles(one), drawn = one instanceof SVGElement;
      const behind = layers.map((style) => style.backgroundColor);
      const box = one.matches(".queue") ? null : one.closest("[data-node]")?.querySelector("rect");
      if (box) behind.push(getComputedStyle(box).fill);
      const ground = behind.map((colour) => paint(colour)).at(-1);
      const opacity = layers.reduce((product, style) => product * style.opacity, 1);
      const ink = paint(layers.at(-1)[drawn ? "fill" : "color"], opacity);
      return [one.textContent, Math.max(ink / ground, ground / ink)];
    });
}"""
