"""A replay's report, against what the same command prints with `--json`."""

import json
import subprocess

import numpy as np
import polars as pl
import pytest

from streamfit.web import report
from tests.support.commands import ANY_PORT, Service, sales, streamfit, write_lines
from tests.support.page import Page, about
from tests.support.programs import firefox
from tests.support.shared import ROOT

SALES = pl.read_csv(ROOT / "examples/sales.csv")


def lines_of(count, **columns):
    """Rows of y = 3 + 2a + noise."""
    random = np.random.default_rng(0)
    a = random.normal(5, 2, count)
    y = 3 + 2 * a + random.normal(0, 1, count) * columns.pop("noise", 1)
    return pl.DataFrame({"a": a, "y": y + a * columns.pop("steeper", 0), **columns})


def test_the_rows_since_the_last_refit_are_in_the_figures(page, report_of):
    [model] = report_of("replay", SALES[:47], "-y", "price")["models"]
    page.agrees_with(model)
    assert model["gap"] == about(page.tile("Gap")[0])
    assert page.text("#title").endswith("predicting price")
    assert page.run("return performance.getEntriesByType('resource').length") == 0


def test_a_report_that_ends_just_after_a_change_opens_from_a_file_in_firefox(tmp_path):
    SALES[:2599].write_csv(rows := tmp_path / "rows.csv")
    options = "-y", "price", "--window=1000", "--json", "--report", tmp_path / "report.html"
    model = streamfit("replay", rows, *options).model
    with firefox() as browser:
        page = Page(browser)
        page.open(tmp_path / "report.html", "Drift: size rose")
        page.agrees_with(model)
        assert 0.5 < model["gap"] == about(page.tile("Gap")[0])
        assert len(page.traces(".theta")["SGD"]["y"]) >= 200
        assert min(page.each(".plot .cartesianlayer", "e.getBoundingClientRect().width")) > 100


def test_keys_come_in_the_terminals_order_and_each_has_its_coefficients(
    page, report_of, monkeypatch
):
    monkeypatch.setattr(report, "MAX_NUMBERS", 70_000)
    place, key = np.divmod(np.arange(40 * 5000), 40)
    noise, steeper = np.where(key == 30, 9, 1), (key < 12) & (place > 2500)
    rows = lines_of(len(key), k=key.astype(str), noise=noise, steeper=steeper)
    rows = rows.vstack(lines_of(950, k="young", noise=30).with_columns(pl.col("k").cast(str)))
    models = report_of("replay", rows, "--key=k")["models"]
    assert sum(model["alarm_count"] > 0 for model in models) >= 12
    models.sort(key=lambda model: -model["cost"]["running"])
    table = page.rows("#model-table")
    assert list(table) == [model["key"] for model in models[:8]]
    assert (table["young"][0][2:], table["30"][0][2:]) == ("young", "far costlier than most")
    assert "Far higher costs in 1 of 41 models" in page.conditions()
    page.wait(lambda: page.text("#model-key") == "young")
    page.agrees_with(models[0])

    without_charts = page.run("return report.models.findLast((model) => !model.history).key")
    page.browser.get(page.browser.current_url.replace("young", without_charts))
    page.shows("#model-figures", "no room for its charts")
    [model] = [model for model in models if model["key"] == without_charts]
    expected = [model[fit]["coefficients"]["a"] for fit in ("sgd", "window")]
    assert expected == list(map(about, page.rows("#estimates")["a"][:2]))


def test_a_list_that_is_cut_says_so(page, report_of, monkeypatch):
    monkeypatch.setattr(report, "MAX_KEYS", 10)
    report_of("replay", lines_of(300, k=(np.arange(300) % 30).astype(str)), "--key=k")
    assert page.text("#models h2 small") == "the 10 costliest of 30"
    page.browser.get(page.browser.current_url.partition("#")[0] + "#key=other")
    page.shows("#model-figures", "This report has 10 keys, and this is not one of them")


def test_baselines_that_do_better_are_told_beside_an_old_alarm(page, report_of):
    # The plain rule has no level, and with a small rate it follows a change only slowly.
    waves = np.where(np.arange(9000) < 3000, 0, 9 * np.sin(np.arange(9000) / 40))
    rows = lines_of(9000, noise=0.1).with_columns(y=pl.col("y") / 50 + waves)
    rows = rows.with_columns(y=pl.col("y") + 500 * (np.arange(9000) > 4000))
    [model] = report_of("replay", rows, "--optimizer=plain", "--learning-rate=1e-5")["models"]
    assert model["alarms"]
    told = page.conditions()
    assert "Worse than repeating the last label" in told and len(told) > 1
    assert "Repeating the last label does better" in page.text("#verdict")
    cost, scores = model["cost"], page.rows("#scores")
    for name, row in ("mean", "predict the mean"), ("last_label", "repeat the last label"):
        costs = [cost["baselines"][name], cost["lifetime_baselines"][name]]
        assert costs == list(map(about, scores[row]))
    assert cost["mean"] == about(page.tile("Cost over all events")[0])


def test_each_key_of_a_sorted_file_has_its_own_dates_and_enough_points(page, report_of):
    key, day = np.divmod(np.arange(50 * 400), 400)
    dates = (np.datetime64("2020-01-01") + day).astype(str)
    rows = lines_of(len(key), k=key.astype(str), t=dates, noise=np.where(key == 31, 9, 1))
    models = report_of("replay", rows, "--key=k", "--time=t")["models"]
    page.wait(lambda: page.text("#model-key") == "31")
    page.agrees_with(models[31])
    drawn = [time[:10] for time in page.traces(".theta")["SGD"]["x"]]
    events = page.run("return report.models[0].history.events")
    assert len(drawn) > 30 and drawn == [dates[int(count) - 1] for count in events]
    assert page.traces("#labels")["label"]["y"] == rows.filter(k="31")["y"].to_list()


@pytest.mark.parametrize(
    ("first", "step", "noticed"),
    [
        ("2024-03-29T07:00", "m", "on {:%-d %b %Y at %H:%M:%S}"),
        ("2015-01-01", "D", "on {:%-d %b %Y}"),
    ],
)
def test_times_show_as_written_on_the_night_that_clocks_change(
    page, report_of, first, step, noticed
):
    page.emulate("setTimezoneOverride", timezoneId="Europe/Berlin")
    times = np.datetime64(first, step) + np.arange(len(SALES))
    rows = SALES.with_columns(t=pl.Series(times.astype("datetime64[ms]")))
    [alarm] = report_of("replay", rows, "-y", "price", "--time=t")["models"][0]["alarms"]
    moment = np.datetime64(alarm["time"], "ms")
    assert page.conditions()[0].replace("Sept", "Sep").endswith(noticed.format(moment.item()))
    assert abs(np.datetime64(page.traces("#cost")["alarms"]["x"][0]) - moment) < times[3] - times[0]


def test_a_constant_target_is_healthy_and_an_exact_line_is_drawn_to_its_end(page, report_of):
    rows = lines_of(3000, noise=0)
    report_of("replay", rows.with_columns(y=0.1))
    assert page.conditions() == ["Healthy", "The target is constant"]
    [model] = report_of("replay", rows)["models"]
    assert page.conditions() == ["Healthy"]
    low, high = page.plot("#cost", "layout.yaxis.range")
    for name in ("running", "window fit"):
        assert low < np.log10(page.traces("#cost")[name]["y"][-1]) < high
    assert page.traces("#cost")["running"]["customdata"][-1] == model["cost"]["running"]


def test_a_replay_that_a_signal_stops_says_so(page, tmp_path):
    options = ANY_PORT, "--json", "--report", tmp_path / "report.html"
    with Service("replay", "-", *options, stdin=subprocess.PIPE) as replay:
        replay.process.stdin.writelines(json.dumps(e).encode() + b"\n" for e in sales(1500))
        replay.process.stdin.flush()
        replay.wait_for(lambda: replay.events() == 1500)
        model = replay.stop().model
    page.open(tmp_path / "report.html", "after 1,500 events")
    assert page.conditions() == ["Stopped early"]
    page.agrees_with(model)


def test_a_replay_that_fails_or_learns_nothing_leaves_the_good_report_alone(page, tmp_path):
    good = write_lines(tmp_path / "good.jsonl", sales(1200))
    bad = write_lines(tmp_path / "bad.jsonl", [{"y": 1}] * 5)
    options = "--state", tmp_path / "state", "--json", "--report", tmp_path / "report.html"
    model = streamfit("replay", good, *options).model
    written = (tmp_path / "report.html").read_bytes()
    assert "report.html is not written" in streamfit("replay", good, *options).stderr
    assert "no event was learned" in streamfit("replay", bad, *options).error
    assert (tmp_path / "report.html").read_bytes() == written
    page.open(tmp_path / "report.html", "Healthy")
    page.agrees_with(model)


@pytest.mark.parametrize("command", ["replay", "fit"])
def test_a_report_that_cannot_be_written_fails_before_any_event_is_read(tmp_path, command):
    result = streamfit(command, ROOT / "examples/sales.csv", "-y", "price", "--report", tmp_path)
    assert "cannot write the report" in result.error
    assert "Learning" not in result.stderr
