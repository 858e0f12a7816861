"""What only some models have: terms, a link, a horizon, late labels, or rivals."""

import numpy as np
import polars as pl
import pytest

from tests.support.page import about
from tests.support.shared import ROOT

RANDOM = np.random.default_rng(0)
A = RANDOM.normal(0, 1, 3000)
YES_OR_NO = pl.DataFrame({"a": A, "y": (RANDOM.logistic(size=3000) < 2 * A).astype(int)})
HOURS = np.datetime64("2024-01-01", "ms") + np.arange(2000) * np.timedelta64(1, "h")
DAILY = 100 + 30 * np.sin(np.arange(2000) * np.pi / 12) + RANDOM.normal(0, 2, 2000)


def test_a_yes_or_no_target_has_a_reliability_diagram(page, report_of):
    [model] = report_of("replay", YES_OR_NO, "--loss=logistic")["models"]
    page.agrees_with(model)
    figures, tenths = model["classification"], page.traces("#reliability")["tenths"]
    assert tenths["x"] == [tenth["predicted"] for tenth in figures["calibration"]]
    assert tenths["y"] == [tenth["observed"] for tenth in figures["calibration"]]
    assert [figures["accuracy"], figures["auc"]] == list(map(about, page.tile("Accuracy")[:2]))
    assert page.tile("Running cost")[1] == "log loss"
    assert not page.texts("#contours, #pairs")


def test_terms_are_ranked_and_each_has_its_shape(page, report_of):
    a, b, shop = A[:2000], A[1000:], RANDOM.integers(150, size=2000)
    y = DAILY + 10 * a**2 + 8 * a * b + 60 * (shop == 7)
    rows = pl.DataFrame({"t": HOURS, "a": a, "b": b, "shop": shop.astype(str), "y": y})
    options = "--time=t", "--season=day", "--curve=a", "--cross=a:b", "-c", "shop"
    [model] = report_of("replay", rows, *options)["models"]
    page.agrees_with(model)
    listed = {name: about(cells[-1]) for name, cells in page.rows("#terms").items()}
    assert list(listed.items()) == [(term["name"], term["importance"]) for term in model["terms"]]

    plots = page.each("#shapes .plot", "[e.data.at(-1), e.layout.yaxis.ticktext]")
    shapes = dict(zip(page.texts("#shapes h3"), plots, strict=True))
    (day, _), (curve, _), (shops, names) = map(shapes.get, ("season(day)", "curve(a)", "shop"))
    assert day["x"][np.argmax(day["y"])] in ("05:00", "06:00", "07:00")
    assert np.corrcoef(np.square(curve["x"]), curve["y"])[0, 1] > 0.9
    assert (names[-1], len(shops["x"])) == ("7", 12)
    assert "the 12 largest of 150" in page.text("#shapes")
    assert page.tile("Gap")[1].endswith("after curves, seasons and levels")
    assert shapes["cross(a,b)"][0]["type"] == "heatmap"


def test_a_forecast_goes_on_from_the_last_label_to_the_horizon(page, report_of):
    options = "--time=t", "--lag=y:24h", "--horizon=24h"
    [model] = report_of("replay", pl.DataFrame({"t": HOURS, "y": DAILY}), *options)["models"]
    page.agrees_with(model)
    forecast = page.traces("#labels")["forecast"]
    assert np.array_equal(np.array(forecast["x"], "datetime64[ms]"), HOURS[-24:] + 86_400_000)
    assert forecast["y"] == pytest.approx(DAILY[-24:], abs=8)
    running = page.rows("#scores")["repeat the last period"][0]
    assert model["cost"]["baselines"]["last_period"] == about(running)


def test_what_became_of_late_labels_is_counted(page, report_of):
    ids = np.arange(2000)
    features = pl.DataFrame({"id": ids, "t": HOURS, "a": A[:2000]})
    labels = pl.DataFrame({"id": ids, "t": HOURS + 60_000, "y": 2 * A[:2000]}).filter(ids % 4 > 0)
    rows = pl.concat([features, labels], how="diagonal").sort("t")
    events = report_of("replay", rows, "--id=id", "--time=t", "--label-timeout=2h")["events"]
    assert events["expired"] > 490
    told = [str(events["waiting"]), f"{events['expired']} got no label"]
    assert page.tile("Waiting for their pair")[:2] == told


def test_a_comparison_has_the_terminals_table_and_a_curve_for_each_try(page, report_of):
    tries = (f"--try={ROOT}/examples/tries/{name}.toml" for name in ("numbers", "zones"))
    result = report_of("compare", pl.read_csv(ROOT / "examples/sales.csv"), "-y", "price", *tries)
    best, other = result["tries"]
    assert page.conditions() == [f"{best['name']} does best"]
    rows, curves = page.rows("#tries"), page.traces("#stretches")
    for each in best, other:
        figures = [each[name] for name in ("rmse", "mae", "coverage")]
        assert figures == list(map(about, rows[each["name"]][1:4]))
        assert curves[each["name"]]["customdata"] == each["curve"]
    assert other["gap"]["share"] == about(rows[other["name"]][0])
    assert best["baselines"]["mean"]["rmse"] == about(rows["predict the mean"][1])
