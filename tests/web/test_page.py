"""The page in a real browser, live and as a report."""

import numpy as np
import pytest
from selenium.common import JavascriptException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from streamfit.model.alarms import Alarm, Move
from streamfit.web.report import write_replay_report
from tests.support.commands import sales, streamfit, write_lines
from tests.support.programs import chromium
from tests.support.web import HOSTILE, FedService


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def open(self, address, verdict):
        self.browser.get(str(address))
        self.shows("#verdict", verdict)

    def wait(self, condition):
        WebDriverWait(self.browser, 60, 0.1, [JavascriptException]).until(lambda _: condition())

    def shows(self, selector, words):
        """Wait for words. A slow answer can turn the page stale for a moment at any time."""
        self.wait(lambda: words in self.text(selector))

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        found = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
        return self.run(f"return {found}.map((e) => e.textContent)", selector)

    def text(self, selector):
        return " ".join(self.texts(selector))

    def plot(self, selector, part):
        return self.run(f"return document.querySelector(arguments[0]).{part}", f"{selector} .plot")

    def traces(self, selector):
        return {trace.get("name"): trace for trace in self.plot(selector, "data")}

    def resize(self, width):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """No test may leave an error in the console, such as a request that the policy refused."""
    page = Page(browser)
    page.resize(1400)
    browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
    yield page
    browser.get("about:blank")
    errors = [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
    assert [entry for entry in errors if entry["source"] != "network"] == []


def test_the_page_follows_a_model_from_its_first_event_to_a_lost_server(page):
    service = FedService()
    with service.serving() as http:
        page.open(http.base_url, "Waiting for the first event")
        service.learn(1)
        page.wait(lambda: "Too early" in page.text("#verdict"))
        service.drift().send([b"{"])
        page.wait(lambda: "1 malformed" in page.text("#tiles"))
        page.shows("#verdict", "Drift: size rose from 1.5")
        assert page.texts(".theta.bad h3") == ["size"]
        service.health.problem = "the broker does not answer"
        page.wait(lambda: "Not readythe broker does not answer" in page.text("#verdict"))
        loaded = page.run("return performance.getEntriesByType('resource').map((r) => r.name)")
        assert all(address.startswith(str(http.base_url)) for address in loaded)
    page.wait(lambda: "Stale" in page.text("#verdict"))
    assert page.texts(".stale .theta h3") == ["size", "rooms", "(intercept)"]


def test_history_is_there_on_opening_with_the_alarm_at_its_time(page, tmp_path):
    start = 1_700_000_000_000
    service = FedService().learn(6000, time=start + 1000 * np.arange(6000))
    service.learn(1500, {"size": 2.0, "rooms": 8.0}, time=start + 1000 * np.arange(6000, 7500))
    with service.serving() as http:
        page.open(http.base_url, "on 15 Nov 2023 at 08:5")
        assert "08:00" in page.texts("#cost .xtick")
        sgd = page.traces(".theta")["SGD"]
        assert len(sgd["y"]) > 40
        assert sgd["y"][-1] == pytest.approx(2.0, abs=0.1)
        [alarm] = service.state.models.alarms(None)
        assert page.traces("#cost")[""]["x"] == [pytest.approx(alarm.time, abs=3000)]

        drag = ActionChains(page.browser).click_and_hold(page.find(".theta .plot"))
        drag.move_by_offset(30, 0).move_by_offset(30, 0).release().perform()
        shown = "_fullLayout.xaxis._rl"
        page.wait(lambda: 0 < np.ptp(page.plot("#gap", shown)) < 2_000_000)
        assert page.plot("#gap", shown) == page.plot(".theta", shown)
        page.find("#axes button:last-child").click()
        page.wait(lambda: page.plot("#gap", shown) == [1, 7500])

    write_replay_report(tmp_path / "report.html", service)
    page.open((tmp_path / "report.html").as_uri(), "on 14 Nov 2023 at 23:5")
    assert "23:00" in page.texts("#cost .xtick")


def raise_alarm(service, alarm, key=None):
    """Give a model an alarm whose every figure the test knows."""
    service.state.models._entry(key).alarms.append(alarm)
    service.counters.note_alarm(key, alarm.kind)


def test_an_alarm_says_when_its_change_began_and_when_it_was_noticed(page, tmp_path):
    start, moved = 1_700_000_000_000, (Move("size", 1.5, 2.0),)
    service = FedService().learn(3000, time=start + 1000 * np.arange(3000))
    raise_alarm(service, Alarm(900, start + 899_000, "noise", moved))
    raise_alarm(service, Alarm(2801, start + 2_800_000, "coefficients", moved, 1001, start + 10**6))
    told = "size rose from 1.5 to 2.0, since about {} at {}:30:00, noticed on {} at {}:00:00"
    with service.serving() as http:
        page.open(http.base_url, "Drift: " + told.format("15 Nov 2023", "07", "15 Nov 2023", "08"))
        assert "to 2.0 on 15 Nov 2023 at 07:28:19" in page.texts("#alarm-list li")[1]
        assert page.plot("#cost", "layout.shapes[0].x0") == pytest.approx(start + 10**6, abs=3000)
    write_replay_report(report := tmp_path / "report.html", service)
    page.open(report.as_uri(), told.format("14 Nov 2023", "22", "14 Nov 2023", "23"))


def test_an_alarm_without_times_is_dated_by_events(page, tmp_path):
    service = FedService(keyed=True).learn(3000, keys=["a"])
    raise_alarm(service, Alarm(2800, None, "coefficients", (Move("size", 1.5, 2.0),), 1000), "a")
    with service.serving() as http:
        page.open(http.base_url, "Drift in 1 of 1 model")
        assert "since about event 1,000, noticed at event 2,800" in page.text("#model-table")


@pytest.mark.parametrize("key", [None, "a"])
def test_a_burst_is_told_as_bad_values_and_after_any_drift(page, key):
    service = FedService(keyed=bool(key)).learn(3000, keys=key and [key])
    burst = Alarm(2900, None, "burst", (Move("y", 87.5, 0.0, "value"),), 2898)
    raise_alarm(service, burst, key)
    told = "y read 0 where about 87.5 was expected, since about"
    with service.serving() as http:
        page.open(
            http.base_url, f"Bad values in 1 of 1 modela: {told}" if key else f"Bad values: {told}"
        )
        assert page.text("#alarm-list small") == "Burst of bad values · event 2,900 · active"
        with service.tasks.lock:
            raise_alarm(service, Alarm(2950, None, "coefficients", (Move("size", 1.5, 2.0),)), key)
            raise_alarm(service, burst, key)
        page.shows("#verdict", "Drift in 1 of 1 modela: size rose" if key else "Drift: size rose")


def test_hostile_names_stay_text_live_and_in_a_report(page, tmp_path):
    service = FedService(keyed=True).drift({HOSTILE: 1.5, "<b>bold</b>": 8.0}, keys=[HOSTILE])
    service.title = f"</script><!--{HOSTILE}"
    write_replay_report(tmp_path / "report.html", service)
    with service.serving() as http:
        for address in (http.base_url, (tmp_path / "report.html").as_uri()):
            page.open(address, f"{HOSTILE}: {HOSTILE} rose")
            assert page.text("#title") == service.title
            assert page.text("#model-key") == page.texts(".theta h3")[0] == HOSTILE
            assert page.text("#contours .ytitle") == "<b>bold</b>"
            assert page.text("#contours .xtitle").startswith("<script>window.hacked=1</script")
            flag = "{curveNumber: 1, pointNumber: 0}"
            page.run(f"Plotly.Fx.hover(document.querySelector('#gap .plot'), [{flag}], 'xy2')")
            page.wait(lambda: HOSTILE in page.text("#gap .hoverlayer"))
            assert page.run("return [window.hacked, document.images.length]") == [None, 0]


def test_a_keyed_table_has_the_worst_first_and_leads_to_each_model(page):
    keys = [f"pump #{i}&" for i in range(20)]
    with FedService(keyed=True).learn(2000, keys=keys).drift(keys=["worn"]).serving() as http:
        page.open(http.base_url, "Drift in 1 of 21 models")
        assert page.texts("#model-table a")[0] == page.text("#model-key") == "worn"
        page.find("#model-search").send_keys("#17")
        page.wait(lambda: page.texts("#model-table a") == ["pump #17&"])
        page.find("#model-table a").click()
        page.wait(lambda: page.text("#model-key") == "pump #17&")
        assert page.text("#model-figures").startswith("100 events")
        page.browser.get(f"{http.base_url}/#key=absent")
        page.wait(lambda: "no model for this key" in page.text("#model-figures"))


def test_a_hundred_features_fit_a_phone_in_the_dark(page):
    slopes = {f"sensor_{i}_inlet_temperature_celsius": 1.0 for i in range(100)}
    service = FedService().learn(6000, slopes)
    service.learn(1000, slopes | {"sensor_57_inlet_temperature_celsius": 2.0})
    page.resize(360)
    with service.serving() as http:
        page.open(http.base_url, "Drift: sensor_57")
        assert page.texts(".theta h3")[0].startswith("sensor_57")
        assert "1–12 of 101" in page.text("#feature-pager")
        assert page.run("return document.documentElement.scrollWidth <= innerWidth")
        page.find("#feature-search").send_keys("_99")
        page.wait(lambda: page.texts(".theta h3") == ["sensor_99_inlet_temperature_celsius"])

        colours = set()
        for scheme in ("dark", "light"):
            media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
            page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
            query = f"return matchMedia('(prefers-color-scheme: {scheme})').matches"
            page.wait(lambda query=query: page.run(query))
            muted = page.run("return colour('muted')")
            page.wait(lambda muted=muted: page.plot(".theta", "layout.font.color") == muted)
            colours.add(muted)
        assert len(colours) == 2


def test_the_page_works_with_the_token_as_its_password(page, monkeypatch):
    monkeypatch.setenv("STREAMFIT_TOKEN", "s3cret")
    with FedService().learn(1500).serving() as http:
        page.open(http.base_url.copy_with(username="me", password="s3cret"), "Healthy")
        assert page.traces("#cost")["running"]["y"]


def test_a_replay_report_tells_of_an_alarm_that_has_passed(page, tmp_path):
    events = write_lines(tmp_path / "sales.jsonl", sales(4000) + sales(6000, seed=1, size=2.0))
    assert streamfit("replay", events, "--report", tmp_path / "report.html").code == 0
    page.open((tmp_path / "report.html").as_uri(), "1 alarm in 10,000 events")
    assert page.text("#alarm-list").startswith("size rose from 1.5")
    assert len(page.traces(".theta")["SGD"]["y"]) >= 200
    assert page.run("return performance.getEntriesByType('resource').length") == 0


def test_a_fit_report_draws_true_contours_around_the_true_minimum(page, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(3, 1, 200)
    y = 2 + 0.5 * x + random.normal(0, 0.3, 200)
    rows, report = tmp_path / "rows.csv", tmp_path / "fit.html"
    np.savetxt(rows, np.column_stack([x, y]), delimiter=",", header="a,y", comments="")
    descent = "--method=batch", "--learning-rate=0.1", "--passes=5"
    assert streamfit("fit", rows, *descent, "--report", report).code == 0
    page.open(report.as_uri(), "ended short")

    def cost(intercepts, slopes):
        return np.mean((np.outer(x, slopes) + intercepts - y[:, None]) ** 2, axis=0) / 2

    traces = page.traces("#contours")
    assert [*traces["minimum"]["y"], *traces["minimum"]["x"]] == pytest.approx(np.polyfit(x, y, 1))
    ring = page.plot("#contours", "data[0]")
    assert np.ptp(cost(ring["x"], ring["y"])) < 1e-9
    passes = page.traces("#passes")["J"]
    assert passes["x"] == [0, 1, 2, 3, 4, 5]
    assert passes["y"] == pytest.approx(cost(traces["descent"]["x"], traces["descent"]["y"]))
    assert page.traces("#line")["fit"]["x"] == [x.min(), x.max()]
    Select(page.find("#up")).select_by_index(0)
    page.wait(lambda: page.texts("#contours :is(.xtitle, .ytitle)") == ["a", "(intercept)"])
