import numpy as np
import pytest

from streamfit.events import BASELINES, Events
from tests.support.models import linear, models_for


def test_the_reported_baselines_are_those_that_the_costs_are_made_of():
    x, y = linear(1000)
    models = models_for(x)
    assert models.predict(Events(x, y)).baselines is None
    models.reports_baselines = True
    predicted = models.learn(Events(x, y)).predictions.baselines
    costs = models.summary(None)["cost"]["baselines"]
    for name, column in zip(BASELINES, predicted.T, strict=True):
        assert np.mean((y - column) ** 2) / 2 == pytest.approx(costs[name])
