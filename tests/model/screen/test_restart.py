import numpy as np
import pytest

from streamfit.events import Events
from tests.support.dirt import Replay, Y, clean, smooth
from tests.support.models import models_for, text


@pytest.mark.parametrize("value", [0, 999, 65535, 3.4e38, -1e100])
@pytest.mark.parametrize("rows", [[0], [1], [3], [7], [12], [0, 1], [0, 1, 2, 3, 4]], ids=str)
def test_wild_first_labels_leave_no_trace(value, rows):
    table = clean(1200)
    table[rows, Y] = value
    model, after = Replay(table), slice(120, None)
    assert model.cost(after) < 1.05 * Replay(clean(1200)).cost(after)
    assert model.slopes == pytest.approx([1, 2], abs=0.02)
    assert abs(model.errors[60:]).max() < 3
    assert model.alarms == []


def test_each_key_gets_over_its_own_first_label():
    rows, keys = clean(6000), np.arange(6000) % 3
    rows[[1, 2], Y] = 3.4e38, -999
    models = models_for(rows[:, :2])
    models.learn(Events(rows[:, :2], rows[:, Y], key=text(keys)))
    assert models.overview().running_cost == pytest.approx([0.005] * 3, rel=0.15)


@pytest.mark.parametrize("count", [40, 100])
def test_a_target_that_is_dead_at_first_leaves_no_trace(count):
    table, after = smooth(1500), slice(500, None)
    table[:count, Y] = 65535
    assert Replay(table).cost(after) < 1.2 * Replay(smooth(1500)).cost(after)
