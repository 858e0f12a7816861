"""The dashboard or a report in a real browser, read as a user reads it."""

import re

import pytest
from selenium.common import JavascriptException, TimeoutException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def open(self, address, verdict=None):
        """Open a URL or a file, and wait for words in its banner."""
        self.browser.get("about:blank")
        self.browser.get(address.as_uri() if hasattr(address, "as_uri") else str(address))
        self.wait(lambda: "Loading" not in self.text("#verdict"))
        self.shows("#verdict", verdict or "")

    def wait(self, condition):
        try:
            WebDriverWait(self.browser, 9, 0.05, [JavascriptException]).until(lambda _: condition())
        except TimeoutException:
            pytest.fail(f"the page has only this:\n{self.run('return document.body.innerText')}")

    def poll(self):
        """Have the page ask now, and not at its next turn."""
        self.browser.execute_async_script("refresh().then(arguments[0])")

    def shows(self, selector, words):
        """Wait for words. A slow answer can turn the page stale for a moment at any time."""
        self.wait(lambda: words in self.text(selector))

    def comes_to_show(self, selector, words):
        self.poll()
        self.shows(selector, words)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector, words):
        found = self.browser.find_elements(By.CSS_SELECTOR, selector)
        next(each for each in found if words in each.text).click()

    def each(self, selector, expression):
        """An expression of `e`, for each element that can be seen."""
        found = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
        return self.run(f"return {found}.map((e) => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def text(self, selector):
        return " ".join(self.texts(selector))

    def conditions(self):
        return self.texts("#verdict strong")

    def tile(self, label):
        """Its value, its note and its colour."""
        tiles = self.each(".tile", "[...[...e.children].map((c) => c.textContent), e.classList[2]]")
        return next(rest for name, *rest in tiles if name == label)

    def rows(self, selector):
        """The cells of a table's body, by each row's first."""
        rows = self.each(f"{selector} tr:has(td)", "[...e.cells].map((cell) => cell.textContent)")
        return {first: rest for first, *rest in rows}

    def estimates(self):
        """The figures over each coefficient's chart: SGD's, and the window fit's."""
        parts = "[...e.querySelectorAll('h3, .values > *')].map((part) => part.textContent)"
        return {name: rest for name, *rest in self.each("#theta-grid .theta", parts)}

    def plot(self, selector, part):
        return self.run(f"return document.querySelector(arguments[0]).{part}", f"{selector} .plot")

    def traces(self, selector):
        return {trace.get("name"): trace for trace in self.plot(selector, "data")}

    def emulate(self, command, **settings):
        self.browser.execute_cdp_cmd(f"Emulation.{command}", settings)

    def resize(self, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.emulate("setDeviceMetricsOverride", **size)

    def theme(self, scheme):
        self.emulate(
            "setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}]
        )

    def agrees_with(self, model):
        """Check the figures of one model against its summary in `--json`."""
        shown = self.estimates()
        fits = [{"(intercept)": model[n]["intercept"], **model[n]["coefficients"]} for n in FITS]
        assert shown.keys() == fits[0].keys()
        for name, texts in shown.items():
            for text, fit in zip(texts, fits, strict=True):
                assert fit[name] is None or fit[name] == about(text), name
        running, lifetime = self.rows("#scores")["this model"]
        assert (model["cost"]["running"], model["cost"]["mean"]) == (
            about(running),
            about(lifetime),
        )
        if model["gap"] is not None:
            assert self.traces("#gap")["gap"]["y"][-1] == model["gap"]


FITS = "sgd", "window"


def about(text):
    """All that rounds to the first number in a text."""
    whole, decimals, power, percent = re.search(
        r"(-?[\d,]+)\.?(\d*)(?:e([-+]\d+))?(%?)", text
    ).groups()
    unit = 10.0 ** (int(power or 0) - 2 * bool(percent))
    value = float(f"{whole.replace(',', '')}.{decimals}0")
    zeros = len(whole) - len(whole.rstrip("0")) if percent and not decimals else 0
    return pytest.approx(value * unit, abs=0.501 * 10.0 ** (min(zeros, 1) - len(decimals)) * unit)
