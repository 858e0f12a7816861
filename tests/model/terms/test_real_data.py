from dataclasses import replace

import numpy as np
import pytest

from tests.support import accuracy, datasets
from tests.support.datasets import published, replayed
from tests.support.shared import needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize(("name", "share"), [("bike", 0.9), ("fried", 0.85), ("abalone", 0.97)])
def test_automatic_terms_beat_the_best_published_learner(name, share):
    data = datasets.table(name)
    ours = data.rmse(replayed(data, "--auto-terms").prediction)
    assert ours <= share * published()["published"][name]


@pytest.mark.parametrize(("load", "rmse"), [(datasets.flights, 16.4), (datasets.insteval, 1.232)])
def test_large_categories_help(load, rmse):
    assert load().rmse(replayed(load()).prediction) <= rmse


@pytest.mark.long
def test_forecasts_beat_lightgbm():
    ratios = []
    for name in datasets.FORECASTS:
        data = datasets.stream(name)
        for ahead, options in ("next", ()), ("24h", ("--horizon=24h",)):
            ours = data.rmse(replayed(data, "--auto-terms", *options).prediction)
            ratios.append((ours / published()["forecast"][name][ahead]) ** 2)
    assert np.exp(np.log(ratios).mean()) <= 0.8 and max(ratios) <= 1.15


def test_the_stop_at_zero_does_not_make_a_wild_feature_believable():
    """At row 3,950 the wind, which has been near 0.08, jumps to 4.9."""
    target = next(name for name in accuracy.table("tetouan") if name.startswith("Zone 2"))
    data = datasets.stream("tetouan", target).head(4500)
    data = replace(data, features=("Temperature", "Humidity", "Wind Speed", "diffuse flows"))
    predictions = replayed(data, "--auto-terms").prediction[300:]
    assert predictions.min() > 0 and np.count_nonzero(predictions < data.y[300:] / 2) <= 1
