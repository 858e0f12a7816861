import numpy as np
import pytest

from streamfit.events import Events
from tests.support import accuracy
from tests.support.dirt import Replay
from tests.support.models import levels_of, linear, models_for


def coverage_by(groups, found, y, start=3000):
    covered = ((found.lower <= y) & (y <= found.upper))[start:]
    return [covered[groups[start:] == group].mean() for group in np.unique(groups)]


@pytest.mark.parametrize("seed", range(3))
def test_the_width_stands_still_on_a_steady_stream(seed):
    assert accuracy.share_of_true_widths(seed) >= 0.95


@pytest.mark.parametrize("size", [lambda x: np.exp(x / 2), lambda x: 1 + abs(x)])
def test_the_width_follows_a_feature(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30_000, 3))
    y = x.sum(1) + size(x[:, 1]) * rng.normal(size=len(x))
    fifths = np.digitize(x[:, 1], [-0.84, -0.25, 0.25, 0.84])
    found = Replay(np.c_[x, y]).predictions
    assert coverage_by(fifths, found, y) == pytest.approx([0.9] * 5, abs=0.025)


def test_the_width_follows_a_category():
    x, y = linear(30_000, noise=0)
    zones = np.arange(len(y)) % 3
    y += 3.0**zones * np.random.default_rng(1).normal(size=len(y))
    found = models_for(x, ("zone",)).learn(Events(x, y, categories=(levels_of(zones),))).predictions
    assert coverage_by(zones, found, y) == pytest.approx([0.9] * 3, abs=0.02)


def test_the_width_follows_a_feature_that_begins_to_matter_late():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 3))
    size = np.where(np.arange(len(x)) < 30_000, 1, np.exp(x[:, 0] / 2))
    y = x.sum(1) + size * rng.normal(size=len(x))
    found = Replay(np.c_[x, y]).predictions
    assert coverage_by(x[:, 0] > 0, found, y, 40_000) == pytest.approx([0.9] * 2, abs=0.04)


@pytest.mark.parametrize("factor", [0.3, 3])
def test_the_width_soon_follows_a_change_of_noise(factor):
    x, y = linear(21_000, noise=0)
    y += np.repeat([1, factor], [20_000, 1000]) * np.random.default_rng(1).normal(size=len(y))
    found = Replay(np.c_[x, y]).predictions
    assert np.median((found.upper - found.value)[20_150:20_250]) == pytest.approx(
        1.645 * factor, rel=0.25
    )


def test_a_young_model_is_less_sure_far_from_its_data():
    x, y = linear(40, width=1)
    model = Replay(np.c_[x, y])
    assert model.ask(x.max() + 3)[1] > 1.1 * model.ask(x.mean())[1]


def test_surprise_is_the_error_in_standard_deviations():
    x, y = linear(20_000, noise=7)
    found = Replay(np.c_[x, y]).predictions
    assert np.isnan(found.surprise[:10]).all()
    ratios = (found.surprise / (y - found.value))[1000:] * 7
    assert np.percentile(ratios, [1, 99]) == pytest.approx([1, 1], abs=0.15)
    assert ((abs(found.surprise) > 1.645) == ((y < found.lower) | (y > found.upper))).all()
