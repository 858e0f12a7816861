import numpy as np
import pytest

from streamfit.events import Events
from tests.support.models import levels_of, linear, models_for


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"l2": 1e-4}], ids=str)
@pytest.mark.parametrize("name", ["new", "(missing)", "(other)"])
def test_an_unseen_level_is_predicted_as_the_average_one(options, name):
    rng = np.random.default_rng(0)
    # New levels keep coming, and each moves the amount by which all the slopes are off.
    zones = rng.integers(1 + np.arange(20_000) // 250)
    effects, (x, y) = 50 + 10 * rng.normal(size=80), linear(20_000)
    models = models_for(x, ("zone",), **options)
    models.learn(Events(x, y + effects[zones], categories=(levels_of(zones),)))

    event = Events(np.zeros((1, 3)), np.array([60.0]), categories=(levels_of([name]),))
    asked, learned = models.predict(event), models.learn(event).predictions
    assert asked.value[0] == pytest.approx(5 + effects[zones[-3000:]].mean(), abs=1.5)
    assert (asked.upper - asked.value)[0] == pytest.approx(1.645 * effects.std(), rel=0.25)
    assert (asked.value, asked.upper) == (learned.value, learned.upper)
    assert models.predict(event).value[0] == pytest.approx(asked.value[0], abs=6)
