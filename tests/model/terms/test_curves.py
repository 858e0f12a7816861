import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamfit.errors import StreamfitError
from streamfit.events import Events
from tests.support.models import levels_of, linear, models_for, theta, trained

COUNT = 20_000


def inputs(width=2, count=COUNT):
    rng = np.random.default_rng(0)
    return rng.uniform(-2, 2, (count, width)), rng.normal(size=count)


def late_cost(predictions, y):
    return np.mean((predictions - y)[-5000:] ** 2)


def test_a_curve_has_the_bend_and_theta_keeps_the_slope():
    x, noise = inputs()
    y = 3 * x[:, 0] + 2 * x[:, 0] ** 2 - x[:, 1] + noise
    models, predictions = trained(x, y, curve=("x1",))
    assert late_cost(predictions, y) < 1.05
    summary = models.summary(None)
    assert_allclose(theta(summary["sgd"])[1:], [3, -1], atol=0.2)
    assert summary["gap"] < 0.02 and not summary["alarms"]
    knots, effects = np.array([(*c["at"], c["effect"]) for c in models.cells(None, "curve(x1)")]).T
    assert_allclose(effects, 2 * knots**2 - 8 / 3, atol=0.6)
    assert [term["name"] for term in summary["terms"]] == ["x1", "curve(x1)", "x2"]


@pytest.mark.parametrize("options", [{}, {"optimizer": "plain", "learning_rate": 1e-3}])
def test_importance_is_the_spread_of_a_features_part(options):
    x, noise = inputs()
    terms = trained(x * [1, 5], x @ [6, 2] + noise, **options)[0].terms(None)
    assert [term["name"] for term in terms] == ["x1", "x2"]
    assert_allclose([term["importance"] for term in terms], [6, 2] * x.std(0), rtol=0.1)


def test_knots_follow_a_range_that_moves():
    x, noise = inputs()
    x[8000:, 0] += 20
    y = 3 * np.sin(2 * x[:, 0]) + noise
    models, predictions = trained(x, y, curve=("x1",))
    assert late_cost(predictions, y) < 1.3
    assert max(cell["at"][0] for cell in models.cells(None, "curve(x1)")) > 21.5


def test_features_and_categories_cross_in_any_pair():
    x, noise = inputs()
    shop, day = np.arange(COUNT) % 3, np.arange(COUNT) // 3 % 2
    y = 2 * x[:, 0] * x[:, 1] + (shop - 1) * x[:, 0] + 3 * ((shop == 1) ^ (day == 1)) + noise
    models = models_for(x, ("shop", "day"), cross=("x1:x2", "x1:shop", "shop:day"))
    outcome = models.learn(Events(x, y, categories=(levels_of(shop), levels_of(day))))
    assert late_cost(outcome.predictions.value, y) < 1.1
    cells = {tuple(c["at"]): c["effect"] for c in models.cells(None, "cross(shop,day)")}
    contrast = cells["1", "0"] - cells["1", "1"] - cells["0", "0"] + cells["0", "1"]
    assert contrast == pytest.approx(6, abs=1)


def test_a_cross_with_a_category_leaves_the_common_slope_to_theta():
    x, noise = inputs()
    shop = np.random.default_rng(1).integers(4, size=COUNT)
    models = models_for(x, ("shop",), cross=("x1:shop",))
    models.learn(Events(x, (10 + 2 * shop) * x[:, 0] + noise, categories=(levels_of(shop),)))
    assert models.summary(None)["sgd"]["coefficients"]["x1"] == pytest.approx(13, abs=0.2)
    cells = [cell for cell in models.cells(None, "cross(x1,shop)") if cell["at"][1] == "3"]
    knots, effects = np.array([(cell["at"][0], cell["effect"]) for cell in cells]).T
    assert np.polyfit(knots, effects, 1)[0] == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize("scale", [2.0**-60, 2.0**60])
def test_terms_do_not_depend_on_units(scale):
    x, noise = inputs(count=3000)
    y = x[:, 0] * x[:, 1] + noise
    expected = trained(x, y, auto_terms=True)[1]
    found = trained(x * scale, y / scale, auto_terms=True)[1] * scale
    assert np.mean((found - y) ** 2) == pytest.approx(np.mean((expected - y) ** 2), rel=0.01)


def test_subnormal_values_are_no_axis():
    x, noise = inputs(count=3000)
    models, predictions = trained(x * [1e-310, 1], x[:, 1] ** 2 + noise, auto_terms=True)
    assert np.isfinite(predictions).all() and not models.cells(None, "curve(x1)")


def test_a_cross_with_a_category_keeps_no_cell_at_a_knot_that_is_gone():
    x, noise = inputs()
    x[:, 0] += np.arange(COUNT) / 500
    models = models_for(x, ("shop",), cross=("x1:shop",))
    models.learn(Events(x, noise, categories=(levels_of(np.arange(COUNT) % 5),)))
    assert 10 <= len(models.cells(None, "cross(x1,shop)")) <= 5 * 12


def test_huge_constant_and_wild_values_leave_predictions_sound():
    x, noise = inputs(4, 8000)
    y = x[:, 0] ** 2 + noise
    x[:, 2], x[::500, 1], x[::3, 3] = 7.0, 1e100, 0.0
    labels = np.where(np.arange(8000) % 700 == 350, -1e100, y)
    predictions = trained(x, labels, auto_terms=True)[1]
    assert np.isfinite(predictions).all() and late_cost(predictions, y) < 1.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curve": ("x9",)}, "--curve names 'x9', but the model's inputs are x1, x2, shop"),
        ({"curve": ("shop",)}, "--curve needs numbers"),
        ({"cross": ("x1",)}, "two different fields"),
        ({"cross": ("x1:x1",)}, "two different fields"),
        ({"season": ("month",)}, "day, week, year or a duration"),
        ({"timezone": "Mars/Olympus"}, "not known"),
        ({"holidays": "XX"}, "ISO code"),
    ],
)
def test_a_wrong_term_is_refused_by_name(options, message):
    with pytest.raises(StreamfitError, match=message):
        models_for(np.zeros((0, 2)), ("shop",), **options)


def test_on_a_linear_stream_automatic_terms_cost_little_and_fade():
    x, y = linear(100_000, 10)
    models, predictions = trained(x, y, auto_terms=True)
    assert np.mean((predictions - y)[1000:] ** 2) < 1.02 and not models.alarms(None)
    tables = [term for term in models.terms(None) if term["kind"] != "feature"]
    assert len(tables) <= 10 and max(term["importance"] for term in tables) < 0.06


def test_a_wide_input_has_few_terms_and_among_them_the_ones_that_matter():
    x, noise = inputs(60, 30_000)
    y = x[:, 7] + x[:, 41] + 2 * x[:, 7] * x[:, 41] + x[:, 20] + 2 * np.abs(x[:, 20]) + noise
    models, predictions = trained(x, y, auto_terms=True)
    tables = [term["name"] for term in models.terms(None) if term["kind"] != "feature"]
    assert tables[:2] == ["cross(x8,x42)", "curve(x21)"] and len(tables) <= 100
    assert late_cost(predictions, y) < 1.15


@pytest.mark.parametrize("size", [1, 10])
def test_learning_large_terms_raises_no_alarm(size):
    x, noise = inputs(4, 40_000)
    y = size * (x[:, 0] ** 2 + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3])) + noise
    assert not trained(x, y, auto_terms=True)[0].alarms(None)


def test_a_target_that_has_never_been_negative_is_not_predicted_to_be():
    x, noise = inputs()
    y = np.maximum(3 * x[:, 0] + noise, 0.0)
    assert trained(x, y, auto_terms=True)[1][1:].min() == 0 > trained(x, y)[1][1000:].min()
    assert trained(x, y - 1, auto_terms=True)[1][1000:].min() < -1


def test_terms_do_not_hide_a_change_of_slope():
    x, y = linear(30_000)
    y[20_000:] += x[20_000:, 1] - 1
    first = trained(x, y, auto_terms=True)[0].alarms(None)[0]
    assert 20_000 < first.event < 20_500
    assert (first.kind, first.moved[0].feature) == ("coefficients", "x2")


@pytest.mark.parametrize("options", [{"curve": ("x1",)}, {"auto_terms": True}])
def test_a_curve_that_changes_is_named(options):
    x, noise = inputs(3, 40_000)
    y = np.where(np.arange(40_000) < 30_000, 1.0, 1.6) * (x[:, 0] ** 2 - 4 / 3) + x[:, 1] + noise
    alarms = trained(x, y, **options)[0].alarms(None)
    first = next(alarm for alarm in alarms if alarm.kind == "effects")
    assert alarms[0].event > 30_000 and first.event < 31_000
    assert first.moved[0].feature.startswith("curve(x1)=") and abs(first.since - 30_000) < 300
