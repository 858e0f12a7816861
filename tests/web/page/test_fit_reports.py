"""A fit's report, against what the same command prints with `--json`."""

import numpy as np
import polars as pl
import pytest
from selenium.webdriver.support.select import Select

from tests.support.page import about

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(3, 1, 200)
Y = 2 + 0.5 * X + RANDOM.normal(0, 0.3, 200)
ROWS = pl.DataFrame({"a": X, "y": Y})


def cost(trace, l2=0):
    intercepts, slopes = trace["x"], np.array(trace["y"])
    errors = np.outer(X, slopes) + intercepts - Y[:, None]
    return np.mean(errors**2, axis=0) / 2 + l2 * slopes**2 / 2


def test_true_contours_are_drawn_around_the_true_minimum(page, report_of):
    report_of("fit", ROWS, "--method=batch", "--learning-rate=0.1", "--passes=5")
    assert page.conditions() == ["The fit ended short of the minimum", "y, fitted on 200 rows"]
    assert page.tile("Method")[:2] == ["batch descent", "learning rate 0.100, 5 passes"]
    traces = page.traces("#contours")
    assert [*traces["minimum"]["y"], *traces["minimum"]["x"]] == pytest.approx(np.polyfit(X, Y, 1))
    assert np.ptp(cost(page.plot("#contours", "data[0]"))) < 1e-9
    passes = page.traces("#passes")["J"]
    assert passes["x"] == [0, 1, 2, 3, 4, 5]
    assert passes["y"] == pytest.approx(cost(traces["descent"]))
    assert page.traces("#line")["fit"]["x"] == sorted(X)
    Select(page.find("#up")).select_by_index(0)
    page.wait(lambda: page.texts("#contours :is(.xtitle, .ytitle)") == ["a", "(intercept)"])


def test_with_a_penalty_the_contours_and_j_include_it(page, report_of):
    fit = report_of("fit", ROWS, "--method=batch", "--l2=10")
    traces = page.traces("#contours")
    minimum = [*traces["minimum"]["x"], *traces["minimum"]["y"]]
    assert minimum == pytest.approx([fit["intercept"], fit["coefficients"]["a"]], rel=1e-5)
    assert np.ptp(cost(page.plot("#contours", "data[0]"), l2=10)) < 1e-9
    assert page.traces("#passes")["J"]["y"] == pytest.approx(cost(traces["descent"], l2=10))
    assert fit["costs"][-1] == about(page.tile("Cost J")[0])


def test_a_fit_that_rejects_half_its_rows_says_so(page, report_of):
    fit = report_of(
        "fit", ROWS.with_columns(a=pl.when(pl.Series(np.arange(200) % 2 == 0)).then("a"))
    )
    assert page.conditions() == ["50% of the events were rejected", "y, fitted on 100 rows"]
    assert "'a'" in page.text("#verdict")
    assert page.tile("Rejected") == [str(fit["rejected"]), "50%", "warning"]
    assert page.find("#verdict").get_attribute("class") == "warning"


def test_a_yes_or_no_fit_has_its_curve_and_names_a_separation(page, report_of):
    rows = ROWS.with_columns(y=pl.col("y") > 3.5)
    fit = report_of("fit", rows, "--loss=logistic")
    assert fit["cost"] == about(page.tile("Cost J")[0])
    assert fit["deviance_explained"] == about(page.tile("Deviance explained")[0])
    odds = np.exp(fit["intercept"] + fit["coefficients"]["a"] * np.sort(X))
    assert page.traces("#line")["fit"]["y"] == pytest.approx(odds / (1 + odds))
    assert page.texts("#reliability") and not page.texts("#contours")
    report_of(
        "fit", rows.with_columns(b=(pl.col("y") & (pl.col("a") > 4)).cast(int)), "--loss=logistic"
    )
    assert page.conditions()[0] == "Separation by 'b'"


def test_a_reference_level_is_no_fault_but_a_copied_feature_is(page, report_of):
    zoned = ROWS.with_columns(zone=pl.Series(["north", "south"] * 100))
    fit = report_of("fit", zoned, "-c", "zone")
    assert page.find("#verdict").get_attribute("class") == "good"
    rows = page.rows("#estimates")
    assert rows["zone=north"][0] == "reference level"
    assert fit["coefficients"]["zone=south"] == about(rows["zone=south"][0])
    report_of("fit", zoned.with_columns(b="a"), "-c", "zone")
    assert page.conditions()[0] == "Not identified: 'b'"
    report_of("replay", zoned, "-c", "zone")
    assert page.estimates()["zone=north"][1] == "reference level"
