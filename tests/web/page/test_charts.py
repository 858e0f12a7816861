"""How charts, names and colours are shown."""

import numpy as np
import pytest
from selenium.webdriver import ActionChains

from streamfit.model.alarms import Alarm, Move
from streamfit.web.report import write_replay_report
from tests.support.web import HOSTILE, FedService

START = 1_700_000_000_000


def hover_over_flag(page, card):
    flag = f"{card} .overplot > .xy2 .point"
    page.run("arguments[0].scrollIntoView({block: 'center'})", page.find(flag))
    x, y, width = page.each(flag, "['x', 'y', 'width'].map((n) => e.getBoundingClientRect()[n])")[0]
    move = {"type": "mouseMoved", "x": x + width / 3, "y": y + 5}
    hover = page.browser.execute_cdp_cmd
    page.wait(lambda: (hover("Input.dispatchMouseEvent", move), page.texts("#tooltip"))[1])


def test_history_is_there_on_opening_and_all_charts_zoom_together(page):
    service = FedService().learn(6000, time=START + 1000 * np.arange(6000))
    service.learn(1500, {"size": 2.0, "rooms": 8.0}, time=START + 1000 * np.arange(6000, 7500))
    with service.serving() as http:
        page.open(http.base_url, "on 15 Nov 2023 at 08:5")
        assert "08:00" in page.texts("#cost .xtick")
        assert len(page.traces(".theta")["SGD"]["y"]) > 40
        [alarm], [flag] = service.model()["alarms"], page.traces("#cost")["alarms"]["x"]
        in_tokyo = np.datetime64(flag, "ms").astype(int) - 9 * 3_600_000
        assert in_tokyo == pytest.approx(alarm["time"], abs=3000)

        drag = ActionChains(page.browser).click_and_hold(page.find(".theta .plot"))
        drag.move_by_offset(30, 0).move_by_offset(30, 0).release().perform()
        shown = "_fullLayout.xaxis._rl"
        page.wait(lambda: 0 < np.ptp(page.plot("#gap", shown)) < 2_000_000)
        assert page.plot("#gap", shown) == page.plot(".theta", shown)
        page.click("#axes button", "By event")
        page.wait(lambda: page.plot("#gap", shown) == [1, 7500])


def test_hostile_names_stay_text_live_and_in_a_report(page, tmp_path):
    service = FedService(keyed=True).drift({HOSTILE: 1.5, "<b>bold</b>": 8.0}, keys=[HOSTILE])
    service.send([HOSTILE.encode()]).title = f"</script><!--{HOSTILE}"
    write_replay_report(tmp_path / "report.html", service)
    with service.serving() as http:
        for address in (http.base_url, tmp_path / "report.html"):
            page.open(address, f": {HOSTILE} rose")
            page.wait(lambda: page.text("#model-key") == HOSTILE)
            assert page.text("#title") == f"{service.title} · predicting y"
            assert page.each(".theta h3", "e.title")[0] == HOSTILE
            assert page.find("#rejects code").get_property("textContent") == HOSTILE
            assert page.text("#contours .ytitle") == "<b>bold</b>"
            assert page.text("#contours .xtitle").startswith("<script>window.hacked=1</sc")
            hover_over_flag(page, "#gap")
            assert HOSTILE in page.text("#tooltip")
            assert page.run("return [window.hacked, document.images.length]") == [None, 0]


def test_long_names_show_where_they_differ_and_an_alarm_can_be_read_whole(page):
    start = "telemetry.plant_north.compressor_station.inlet_manifold.temperature_celsius"
    slopes = {f"{start}.sensor_{i}": 1.0 for i in range(14)}
    moved = tuple(Move(name, 1.0, 2.0) for name in list(slopes)[:8])
    service = FedService().learn(1500, slopes)
    service.raise_alarm(alarm := Alarm(1450, None, "coefficients", moved, 1400))
    with service.serving() as http:
        page.open(http.base_url, "5 more moved")
        endings = [heading.rpartition(".")[2] for heading in page.texts(".theta h3")]
        assert endings == [f"sensor_{i}" for i in range(12)]
        assert not any(page.each(".theta h3", "e.scrollWidth > e.clientWidth"))
        assert page.text("#contours .xtitle") != page.text("#contours .ytitle")
        assert "1–12 of 15" in page.text("#feature-pager")

        hover_over_flag(page, ".theta")
        assert page.text("#tooltip").startswith(alarm.sentence())
        [box] = page.each("#tooltip", "e.getBoundingClientRect().toJSON()")
        assert min(box["left"], box["top"]) >= 0 and box["right"] <= 1400

        page.find("#alarm-list summary").click()
        page.poll()
        assert page.texts("#alarm-list details div") == [move.sentence() for move in moved]
        assert len(service.model()["alarms"][0]["moved"]) == 8
        page.find("#feature-search").send_keys("_13")
        page.wait(lambda: len(page.texts("#thetas h3")) == 1)
        page.find("#feature-search").send_keys("x")
        page.shows("#thetas .empty", "No feature matches “_13x”")


def contrast(first, second):
    """That of WCAG 2, between two colours in hexadecimal."""
    shares = np.array([list(bytes.fromhex(colour[1:])) for colour in (first, second)]) / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    dark, light = sorted(linear @ [0.2126, 0.7152, 0.0722] + 0.05)
    return light / dark


def test_both_themes_can_be_read_and_charts_fit_on_paper(page):
    with FedService().drift().serving() as http:
        page.open(http.base_url, "Drift")
        cards = set()
        for scheme in ("dark", "light"):
            page.theme(scheme)
            page.wait(lambda: page.run("return colour('card')") not in cards)
            names = "card", "page", "text", "muted", "sgd", "window", "good", "warning", "alarm"
            card, behind, *inks = page.run("return arguments[0].map(colour)", names)
            assert min(contrast(ink, ground) for ink in inks for ground in (card, behind)) >= 4.5
            page.wait(lambda muted=inks[1]: page.plot(".theta", "layout.font.color") == muted)
            cards.add(card)

        # Paper is narrower than the screen, and no script runs before it is printed on.
        overhangs = page.run("""
            document.body.style.width = "700px";
            const right = (e) => e.getBoundingClientRect().right;
            const charts = [...document.querySelectorAll(".plot .cartesianlayer")];
            return charts.map((e) => right(e) - right(e.closest(".plot")));
        """)
        assert len(overhangs) >= 8 and max(overhangs) < 1


def test_labels_are_drawn_with_their_intervals_and_a_surprise_is_marked(page):
    events = [{"x": {"a": i % 7}, "y": 2 * (i % 7) + (i % 3)} for i in range(1500)]
    events[-10]["y"] = 90
    with FedService().send(events).serving() as http:
        page.open(http.base_url, "")
        traces = page.traces("#labels")
        assert traces["label"]["y"] == [event["y"] for event in events[-400:]]
        assert (traces["surprise"]["x"][0], traces["surprise"]["y"][0]) == (
            traces["label"]["x"][-10],
            90,
        )
        outline = traces[None]["y"]
        lower, upper = outline[:400], outline[400:800][::-1]
        assert all(
            np.less(lower, traces["predicted"]["y"]) & np.less(traces["predicted"]["y"], upper)
        )
