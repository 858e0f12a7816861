import numpy as np
import pytest

from tests.support.dirt import Replay


def smooth(count):
    """A slow wave, with a feature that is a noisy reading of it."""
    rng = np.random.default_rng(0)
    y = 10 * np.sin(np.arange(count) / 30) + rng.normal(size=count) / 10
    return np.c_[y + 3 * rng.normal(size=count), y]


def test_a_noisy_feature_does_not_roughen_a_smooth_target():
    rows = smooth(6000)
    assert Replay(rows).cost(slice(1000, None)) < np.mean(np.diff(rows[:, 1]) ** 2) / 2


def test_the_summary_has_all_that_makes_the_prediction():
    model = Replay(smooth(6000))
    sgd = model.models.summary(None)["sgd"]
    fitted = sgd["intercept"] + 4 * sgd["coefficients"]["x1"]
    assert sgd["damping"] > 0.9
    expected = fitted + sgd["level"] - sgd["damping"] * (fitted - sgd["anchor"])
    assert model.ask(4)[0] == pytest.approx(expected, rel=1e-12)


def test_damping_ends_soon_after_the_target_begins_to_follow_its_feature():
    rows = smooth(7000)
    rows[6000:, 1] = 0.85 * rows[6000:, 0] + np.random.default_rng(1).normal(size=1000)
    model = Replay(rows)
    assert model.cost(slice(6200, None)) < 1.2
    assert model.models.summary(None)["sgd"]["damping"] == 0
