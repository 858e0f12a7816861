import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import naive
from tests.support import accuracy, scenarios
from tests.support.accuracy import STREAMS, cost, coverage, stream, with_late_labels
from tests.support.models import theta, trained
from tests.support.shared import needs_shared


@needs_shared
def test_the_default_beats_the_best_peer_on_every_stream():
    ratios = [
        cost(trained(*stream(name))[1], stream(name)[1]) / accuracy.best_peer_cost(name)
        for name in STREAMS
    ]
    assert max(ratios) < 1
    assert np.exp(np.log(ratios).mean()) <= 0.33


@needs_shared
@pytest.mark.parametrize("name", STREAMS)
def test_no_stream_is_predicted_worse_than_by_repeating_its_last_label(name):
    x, y = stream(name)
    assert cost(trained(x, y)[1], y) < accuracy.last_label_cost(y)


@needs_shared
def test_one_wild_rain_reading_costs_the_traffic_model_nothing():
    x, y = stream("metro")
    tame = x[:, 1] < 9000
    assert (~tame).sum() == 1
    assert cost(trained(x, y)[1], y) < 1.01 * cost(trained(x[tame], y[tame])[1], y[tame])


@needs_shared
@pytest.mark.parametrize("name", STREAMS)
def test_wild_features_here_and_there_leave_the_other_predictions_alone(name):
    """Metro's rain and snow are 0 for months, and so have slopes but no variance."""
    assert max(accuracy.cost_after_outliers(*stream(name), seed) for seed in range(10)) < 1.05


@needs_shared
def test_huge_delays_are_real_and_keep_their_linear_prediction():
    assert accuracy.flights_rmse() < 17.5


@needs_shared
@pytest.mark.parametrize("name", accuracy.HOURS)
def test_intervals_cover_at_every_hour_of_the_day(name):
    overall, by_hour = accuracy.coverage_by_hour(name)
    assert 0.88 <= overall <= 0.92
    assert 0.83 <= by_hour.min() <= by_hour.max() <= 0.96


@needs_shared
@pytest.mark.parametrize("field", ["TEY", *accuracy.SENSORS])
def test_a_sensor_that_is_dead_for_a_day_is_named_and_leaves_the_model_sound(field):
    delays, next_day, next_thousand = accuracy.dead_for_a_day(field)
    assert (delays <= 5).sum() >= 19
    assert (next_day <= 1.5).sum() >= 19
    assert next_thousand.max() <= 1.25


@needs_shared
@pytest.mark.parametrize("name", STREAMS)
def test_theta_stays_near_the_window_fit_and_intervals_cover(name):
    x, y = stream(name)
    assert accuracy.median_gap(x, y) < 1
    assert 0.88 <= coverage(with_late_labels(x, y, 1)[0], y) <= 0.92


@needs_shared
@pytest.mark.parametrize("name", STREAMS)
def test_the_level_does_no_harm_when_labels_are_late(name):
    x, y = stream(name)
    predictions, without_level = with_late_labels(x, y, 100)
    assert cost(predictions.value, y) <= 1.05 * cost(without_level, y)
    assert 0.88 <= coverage(predictions, y) <= 0.92


@pytest.mark.parametrize(
    "name", ["gaussian", "heavy-tails", "outliers", "uneven-noise", "feature-shift", "noise-shift"]
)
def test_steady_streams_cost_little_more_than_least_squares(name):
    ratios, coverages = zip(*(accuracy.steady(name, seed) for seed in range(3)), strict=True)
    assert np.median(ratios) <= 1.02
    assert 0.88 <= min(coverages) <= max(coverages) <= 0.92


def test_theta_converges_on_the_truth():
    made = scenarios.make("gaussian", 100_000)
    best = naive.least_squares(made.x, made.y)["theta"]
    found = theta(trained(made.x, made.y)[0].summary(None)["sgd"])
    assert_allclose((found - best)[1:] * made.x.std(0), 0, atol=0.04)
