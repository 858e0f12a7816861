"""Yes/no labels and counts, in the models themselves."""

import numpy as np
import pytest
from sklearn import metrics

from streamfit.events import Events
from streamfit.model import loss
from streamfit.model.pooling import pooled
from tests.support import datasets
from tests.support.models import levels_of, models_for, text, theta, trained
from tests.support.outcomes import KINDS, OFFSETS, SCALES, SLOPES, Stream, stream
from tests.support.shared import needs_shared

ORDINARY = ["yes/no, balanced", "counts near 5"]
RARE = "yes/no, 1 in 1,000"


@pytest.mark.parametrize("name", KINDS)
def test_a_steady_stream_is_learned_nearly_as_well_as_by_maximum_likelihood(name):
    made = stream(name, 800_000 if name == RARE else 100_000)
    models, outcome = made.learned(window=20_000)
    predictions, best = outcome.predictions.value, made.best()[1]
    # A model that has seen nothing cannot guess 10,000, and that one miss outweighs all the rest.
    scored = slice(20 if name == "counts near 10,000" else 0, None)
    ours, theirs = (loss.costs(made.loss, made.y, p)[scored].mean() for p in (predictions, best))
    assert ours < 1.01 * theirs
    assert made.window_distance(models.summary(None)["window"]) < 2
    assert not outcome.alarms and predictions.min() > 0
    if made.loss == "logistic":
        assert made.miscalibration(predictions) < 0.02 and predictions.max() < 1


@pytest.mark.parametrize("name", [*ORDINARY, "counts, overdispersed", "counts, 19 in 20 are 0"])
def test_a_slope_that_doubles_is_named(name):
    _, outcome = stream(name, 60_000, doubles_at=50_000).learned()
    _, first = outcome.alarms[0]
    assert (first.kind, first.moved[0].feature) == ("coefficients", "x1") and first.event > 50_000


def test_the_summary_measures_yes_no_predictions_as_scikit_learn_does():
    made = stream("yes/no, balanced", 20_000)
    weight = np.random.default_rng(1).integers(0, 4, 20_000).astype(float)
    models, chances = trained(made.x, made.y, weight, loss="logistic")
    summary, given = models.summary(None), {"sample_weight": weight}
    found = summary["classification"]
    assert summary["cost"]["mean"] == pytest.approx(metrics.log_loss(made.y, chances, **given))
    assert found["accuracy"] == pytest.approx(
        metrics.accuracy_score(made.y, chances >= 0.5, **given)
    )
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(made.y, chances, **given), abs=1e-3)
    tenths = (chances * 10).astype(int)
    events, yeses, predicted = (np.bincount(tenths, weight * v) for v in (1, made.y, chances))
    assert [t["events"] for t in found["calibration"]] == pytest.approx(events)
    assert [t["observed"] for t in found["calibration"]] == pytest.approx(yeses / events)
    assert found["calibration_error"] == pytest.approx(abs(yeses - predicted).sum() / weight.sum())
    assert summary["cost"]["coverage"] is None


def test_the_auc_of_a_rare_outcome_is_close_too():
    made = stream(RARE, 200_000)
    models, outcome = made.learned()
    expected = metrics.roc_auc_score(made.y, outcome.predictions.value)
    assert models.summary(None)["classification"]["auc"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", ["counts near 5", "counts near 10,000", "counts, overdispersed"])
def test_counts_get_whole_bounds_that_hold_nine_in_ten(name):
    made = stream(name, 30_000)
    models, outcome = made.learned()
    y, lower, upper = (
        v[10:] for v in (made.y, outcome.predictions.lower, outcome.predictions.upper)
    )
    assert lower.min() >= 0 and not (lower % 1).any() and not (upper % 1).any()
    cost, covered = models.summary(None)["cost"], np.mean((lower <= y) & (y <= upper))
    assert cost["coverage"] == pytest.approx(covered) and 0.89 < covered < 0.91
    deviance = metrics.mean_poisson_deviance(made.y, outcome.predictions.value)
    assert cost["mean"] == pytest.approx(deviance)


def test_separable_classes_are_learned_without_an_alarm():
    x = stream("yes/no, balanced", 40_000).x
    made = Stream("logistic", x, 1.0 * ((x - OFFSETS) / SCALES @ SLOPES > 0.2))
    _, outcome = made.learned()
    assert made.cost(outcome.predictions.value) < 0.02 and not outcome.alarms


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("start", [0, 20_000])
def test_an_outcome_that_was_absent_for_long_is_soon_learned_again(name, start):
    made, later = stream(name, 105_000), slice(101_000, None)
    y = made.y.copy()
    y[start:100_000] = 0.0
    _, predictions = trained(made.x, y, loss=made.loss)
    assert predictions[99_999] < 1e-3
    end = Stream(made.loss, made.x[later], y[later])
    assert end.cost(predictions[later]) < 1.1 * end.cost(end.best()[1])


@pytest.mark.parametrize("name", ORDINARY)
def test_a_wild_feature_is_not_believed_or_learned(name):
    made = stream(name, 20_000)
    x = made.x.copy()
    x[5000::500, 2] = 1e9
    clean, dirty = (trained(rows, made.y, loss=made.loss)[1] for rows in (made.x, x))
    assert made.cost(dirty) < 1.002 * made.cost(clean)


@needs_shared
def test_the_level_does_not_carry_a_rainy_hour_s_miss_into_a_dry_one():
    data = datasets.stream("seoul")
    x, y = data.rows[[*data.features]].to_numpy(float), data.rows.y.to_numpy(float)
    assert trained(np.ascontiguousarray(x), y, loss="poisson")[1].max() < 4 * y.max()


def test_a_feature_that_rests_at_zero_is_believed_if_that_decides_the_outcome():
    random = np.random.default_rng(0)
    x = np.column_stack([random.gamma(2, 300, 9000), random.normal(size=9000)])
    is_stopped = (np.arange(9000) > 3000) & (np.arange(9000) % 1000 < 24)
    x[is_stopped, 0] = 0.0
    _, predictions = trained(x, 1.0 * is_stopped, loss="logistic")
    assert loss.costs("logistic", 1.0 * is_stopped, predictions)[is_stopped].mean() < 2.0


def test_terms_do_little_harm_where_positives_are_rare():
    made, later = stream(RARE, 150_000), slice(50_000, None)
    plain, with_terms = (made.learned(auto_terms=is_on)[1] for is_on in (False, True))
    usual, found = (
        loss.costs("logistic", made.y, outcome.predictions.value)[later].mean()
        for outcome in (plain, with_terms)
    )
    assert found < 1.1 * usual and not with_terms.alarms


def test_a_young_model_rules_no_outcome_out():
    x = np.random.default_rng(0).normal(size=(1000, 1))
    models, _ = trained(x, 1.0 * (x[:, 0] > 0), loss="logistic")
    low, high = models.predict(Events(np.array([[-3.0], [3.0]]), np.full(2, np.nan))).value
    assert (low, 1 - high) == pytest.approx((5e-4, 5e-4), rel=0.2)


@pytest.mark.parametrize("name", ORDINARY)
def test_weights_count_as_repeats(name):
    made = stream(name, 60_000)
    weight = 1.0 + 2.0 * (made.y > 0)
    repeated = (np.repeat(v, weight.astype(int), axis=0) for v in (made.x, made.y))
    _, best = Stream(made.loss, *repeated).best()
    _, predictions = trained(made.x, made.y, weight * 1e6, loss=made.loss)
    assert np.average(predictions, weights=weight) == pytest.approx(best.mean(), rel=0.01)


@pytest.mark.parametrize(("name", "heavy"), [(RARE, 1000), ("counts, 19 in 20 are 0", 10)])
def test_heavy_weights_on_a_rare_outcome_are_learned_without_an_alarm(name, heavy):
    made, later = stream(name, 300_000), slice(150_000, None)
    weight, models = np.where(made.y, heavy, 1.0), models_for(made.x, loss=made.loss)
    outcome = models.learn(Events(made.x, made.y, weight))
    kind = KINDS[name]
    true = loss.means(made.loss, kind.intercept + (made.x - OFFSETS) / SCALES @ SLOPES)
    zero = 1.0 - true if made.loss == "logistic" else np.exp(-true)
    best = heavy * true / (zero + heavy * (1.0 - zero))
    ours, theirs = (
        np.average(loss.costs(made.loss, made.y, p)[later], weights=weight[later])
        for p in (outcome.predictions.value, best)
    )
    assert ours < 1.03 * theirs and not outcome.alarms


@pytest.mark.parametrize("name", ORDINARY)
def test_a_pooled_fit_has_the_same_penalty_as_its_models(name):
    made = stream(name, 10_000)
    x, weight = (made.x - OFFSETS) / SCALES, np.full(10_000, 50.0)
    models, _ = trained(x, made.y, weight, loss=made.loss, l2=0.1)
    np.testing.assert_allclose(theta(pooled([models])), theta(models.summary(None)["window"]))


@pytest.mark.parametrize("name", [*ORDINARY, "yes/no, 1 in 30"])
def test_batches_and_other_keys_change_no_bit(name):
    made, numbers = stream(name, 9000), np.arange(9000)
    zones, weight = levels_of(numbers % 7), 1.0 + numbers % 3 * 10

    def learned(*parts):
        models = models_for(made.x, ("zone",), loss=made.loss)
        for rows in parts:
            key = text(rows % 3)
            models.learn(
                Events(made.x[rows], made.y[rows], weight[rows], None, key, (zones[rows],))
            )
        return models.summary("1")

    assert learned(*np.array_split(numbers, 37)) == learned(numbers) == learned(numbers[1::3])
