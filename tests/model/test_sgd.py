import numpy as np
import pytest
from numpy.testing import assert_allclose
from river import linear_model, optim

from streamfit.errors import DivergedError
from streamfit.events import Events
from tests import naive
from tests.support.models import linear, models_for, theta, trained

PLAIN = {"optimizer": "plain", "learning_rate": 0.01}


def sgd(models):
    return theta(models.summary(None)["sgd"])


@pytest.mark.parametrize("options", [{}, {"l2": 0.3}, {"intercept": False}])
@pytest.mark.parametrize("weighted", [False, True])
def test_plain_is_the_textbook_rule(options, weighted):
    x, y = linear(500, width=9)
    weights = np.random.default_rng(1).uniform(0, 2, 500) if weighted else None
    models, predictions = trained(x, y, weights, **PLAIN, **options)
    expected, last = naive.plain_sgd(x, y, 0.01, weights, **options)
    assert_allclose(predictions, expected, rtol=1e-12, atol=1e-12)
    assert_allclose(sgd(models), last[0 if options.get("intercept", True) else 1 :], atol=1e-12)
    assert models.summary(None)["sgd"]["level"] == 0


def test_plain_matches_river():
    x, y = linear(500)
    # River's squared loss has no half, so its gradient is twice ours.
    theirs, expected = linear_model.LinearRegression(optim.SGD(0.005), intercept_lr=0.005), []
    for row, label in zip(x, y, strict=True):
        expected.append(theirs.predict_one(dict(enumerate(row))))
        theirs.learn_one(dict(enumerate(row)), label)
    assert_allclose(trained(x, y, **PLAIN)[1], expected, rtol=1e-12, atol=1e-12)


def test_plain_that_diverges_names_the_learning_rate():
    x, y = linear(500)
    with pytest.raises(DivergedError, match=r"0\.01: lower --learning-rate"):
        trained(x * 1000, y, **PLAIN)


@pytest.mark.parametrize(("calm", "jitter", "later"), [(0, 0, 1), (1, 1e-9, 2)])
def test_a_quiet_feature_that_jumps_causes_no_overshoot(calm, jitter, later):
    x, y = linear(4000, width=2)
    quiet = calm + jitter * np.random.default_rng(1).normal(size=4000)
    quiet[1000:] = later
    x, y = np.c_[x, quiet], y + 3 * quiet
    models, before = trained(x[:1000], y[:1000])
    for i in range(1000, 1300):
        event = Events(x[i : i + 1], y[i : i + 1])
        was = sgd(models) @ np.r_[1, x[i]] - y[i]
        models.learn(event)
        # The blend of lanes may shift as well, by a little of the noise.
        assert abs(sgd(models) @ np.r_[1, x[i]] - y[i]) <= abs(was) + 1
    after = models.learn(Events(x[1300:], y[1300:])).predictions.value
    assert naive.cost(after, y[1300:]) < 1.1 * naive.cost(before[200:], y[200:1000])


def test_units_do_not_matter():
    x, y = linear(3000)
    x *= [1e-3, 1, 1e6]
    models, predictions = trained(x, y)
    rescaled, again = trained(x * [1, 1000, 1], y)
    assert_allclose(again, predictions, rtol=1e-8)
    assert_allclose(sgd(rescaled), sgd(models) / [1, 1, 1000, 1], rtol=1e-8)
    assert_allclose(trained(x, y * 1e-9)[1], predictions * 1e-9, rtol=1e-8)


def test_theta_stays_in_the_users_units_when_the_features_move():
    rng = np.random.default_rng(0)
    x = np.repeat([[100.0], [200.0]], 5000, axis=0) + rng.normal(size=(10_000, 1)) * 10
    models, _ = trained(x, 5 + 3 * x[:, 0] + rng.normal(size=10_000) / 10)
    assert (abs(sgd(models) - [5, 3]) < [0.3, 0.002]).all()  # 0 is 20 deviations from the data.
    predicted = models.predict(Events(x[:5], np.zeros(5))).value
    level = models.summary(None)["sgd"]["level"]
    assert_allclose(predicted, sgd(models) @ np.c_[np.ones(5), x[:5]].T + level, rtol=1e-12)


def events_to_recover(age):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(age + 3000, 1))
    y = np.where(np.arange(len(x)) < age, 2, -2) * x[:, 0] + rng.normal(size=len(x)) / 2
    models, _ = trained(x[:age], y[:age])
    for done in range(age, len(x), 10):
        models.learn(Events(x[done : done + 10], y[done : done + 10]))
        if abs(sgd(models)[1] + 2) < 0.2:
            return done - age
    return np.inf


def test_an_old_model_recovers_as_fast_as_a_young_one():
    young, old = events_to_recover(1000), events_to_recover(1_000_000)
    assert young < 700
    assert old < 1.3 * young


def test_identical_events_leave_the_slopes_alone():
    x, y = linear(2000)
    models, _ = trained(x[:1000], y[:1000])
    before = sgd(models)
    models.learn(Events(np.tile(x[0], (100_000, 1)), np.full(100_000, y[0])))
    assert_allclose(sgd(models)[1:], before[1:], atol=0.3)
    assert models.summary(None)["window"]["unidentified"] == ["x1", "x2", "x3"]
    predictions = models.learn(Events(x[1000:], y[1000:])).predictions.value
    assert naive.cost(predictions, y[1000:]) < 0.7
    assert "coefficients" not in [alarm.kind for alarm in models.alarms(None)]


@pytest.mark.parametrize("at", [0, 3, 50, 2000])
@pytest.mark.parametrize("column", [0, -1])
def test_one_huge_value_is_forgotten(at, column):
    x, y = linear(8000)
    rows = np.c_[x, y]
    rows[at, column] = 1e12
    models, _ = trained(rows[:, :-1], rows[:, -1])
    summary = models.summary(None)
    assert summary["cost"]["running"] < 1.03 * trained(x, y)[0].summary(None)["cost"]["running"]
    assert_allclose(theta(summary["window"]), naive.least_squares(x[3000:], y[3000:])["theta"])


@pytest.mark.parametrize("rows", [[1000], [1000, 1500, 2000], range(1000, 1005)])
@pytest.mark.parametrize("size", [1e2, 1e6, 1e100])
def test_wild_feature_values_do_not_spoil_what_follows(rows, size):
    x, y = linear(3000)
    wild, rows = x.copy(), list(rows)
    wild[rows, 1] = size
    after = np.setdiff1d(np.arange(1000, 3000), rows)
    spoiled, clean = (naive.cost(trained(v, y)[1][after], y[after]) for v in (wild, x))
    assert spoiled < 1.1 * clean


@pytest.mark.parametrize("seed", range(20))
def test_any_valid_values_leave_every_number_finite(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(3000, 5))
    odd = rng.random(rows.shape) < rng.choice([0.002, 0.05, 1])
    rows[odd] = rng.choice([0, 1e100, -1e100, 1e-300, 1e-90, 1e40], odd.sum())
    weights = np.abs(rows[:, 4]) if seed % 2 else None
    options = [{}, {"loss": "huber"}, {"l2": 0.1}, {"intercept": False}][seed // 2 % 4]
    models, predictions = trained(rows[:, :3], rows[:, 3], weights, **options)
    assert np.isfinite(predictions).all()
    assert np.isfinite(sgd(models)).all()


def test_noiseless_data_is_learned_exactly():
    x, y = linear(6000, noise=0)
    models, _ = trained(x, y)
    assert_allclose(sgd(models), [5, 1, 2, 3], rtol=1e-9)
    assert models.summary(None)["gap"] is None


@pytest.mark.parametrize("options", [{"l2": 0.5}, {"intercept": False}, {}])
def test_sgd_and_the_window_minimise_the_same_cost(options):
    x, y = linear(40_000)
    weights = np.where(x[:, 0] > 1, 300.0, 100.0)
    y = y + (x[:, 0] - 1) ** 2 / 2
    models, _ = trained(x, y, weights, **options)
    assert_allclose(sgd(models), naive.least_squares(x, y, weights, **options)["theta"], atol=0.12)


def test_events_of_no_weight_teach_nothing():
    x, y = linear(2000)
    weights = (np.arange(2000) % 3 > 0).astype(float)
    _, predictions = trained(x, np.where(weights, y, 1e6), weights)
    assert_allclose(predictions[weights > 0], trained(x[weights > 0], y[weights > 0])[1], rtol=1e-9)


@pytest.mark.parametrize("options", [{}, PLAIN])
def test_huber_resists_outliers(options):
    x, y = linear(20_000)
    y[::20] += 100
    assert abs(sgd(trained(x, y, loss="huber", **options)[0]) - [5, 1, 2, 3]).max() < 0.4
    assert abs(sgd(trained(x, y, **options)[0]) - [5, 1, 2, 3]).max() > 2


def test_the_level_takes_up_errors_that_persist_and_otherwise_fades():
    x, y = linear(10_000, noise=0)
    shocks = np.random.default_rng(1).normal(size=10_000)
    persistent = np.convolve(shocks, 0.9 ** np.arange(100))[:10_000]
    cost = trained(x, y + persistent)[0].summary(None)["cost"]
    assert cost["running"] < 0.6 < 2 < cost["without_level"]
    cost = trained(x, y + shocks)[0].summary(None)["cost"]
    assert cost["running"] == pytest.approx(cost["without_level"], rel=0.01)


def test_costs_and_baselines_are_what_they_say():
    x, y = linear(7000)
    weights = np.random.default_rng(1).uniform(0, 2, 7000)
    models, predictions = trained(x, y, weights)
    cost, recent = models.summary(None)["cost"], (y[-1000:], weights[-1000:])
    assert cost["mean"] == pytest.approx(naive.cost(predictions, y, weights))
    assert cost["running"] == pytest.approx(naive.cost(predictions[-1000:], *recent))
    assert cost["baselines"]["last_label"] == pytest.approx(naive.cost(y[-1001:-1], *recent))
    assert cost["baselines"]["mean"] == pytest.approx(naive.cost(y.mean(), *recent), rel=0.01)


@pytest.mark.parametrize("fill", ["mean", "-1.5"])
def test_missing_features_are_filled(fill):
    x, y = linear(1000)
    holed, filled = x.copy(), x.copy()
    for i in range(10, 1000, 7):
        holed[i, 1] = np.nan
        filled[i, 1] = np.nanmean(holed[:i, 1]) if fill == "mean" else -1.5
    window = trained(holed, y, fill=fill)[0].summary(None)["window"]
    assert_allclose(theta(window), naive.least_squares(filled, y)["theta"], rtol=1e-9)


def test_an_untrained_model_shows_no_false_zero():
    summary = models_for(np.zeros((0, 1))).summary(None)
    unknown = dict.fromkeys(("intercept", "level", "damping", "anchor"))
    assert summary["sgd"] == {**unknown, "coefficients": {"x1": None}}
    assert summary["cost"]["running"] is summary["window"]["cost"] is summary["gap"] is None


def test_a_target_that_is_mostly_zero_is_predicted_by_its_mean():
    x, _ = linear(100_000)
    y = 100.0 * (np.random.default_rng(1).random(100_000) < 0.01)
    assert trained(x, y)[1][50_000:].mean() == pytest.approx(y.mean(), rel=0.2)


def test_features_far_from_the_origin_need_no_intercept():
    x, y = linear(10_000, width=2)
    models, _ = trained(x + 1000, y + 2995, intercept=False)
    assert models.summary(None)["cost"]["running"] < 0.55


@pytest.mark.parametrize("spare", [17, 18, 19, 20, 24])
def test_a_model_that_constant_features_make_wide_learns_as_well(spare):
    x, y = linear(6000, width=40)
    narrow, wide = (trained(v, y)[1] for v in (x, np.c_[np.ones((6000, spare)), x]))
    assert naive.cost(wide[4000:], y[4000:]) < 0.55
    assert_allclose(wide[4000:], narrow[4000:], atol=0.5)
