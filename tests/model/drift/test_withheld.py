"""A change whose first labels the screen withheld is dated to those, and is told only once."""

import numpy as np
import pytest

from tests.support.alarms import watch

COUNT, CHANGE = 9000, 4000
LATER = np.arange(COUNT) >= CHANGE


@pytest.mark.parametrize("zones", [3, 10, 30])
def test_a_level_is_dated_to_its_first_changed_event(zones):
    rng = np.random.default_rng(0)
    x, levels = rng.normal(size=(COUNT, 2)), np.r_[:zones, rng.integers(zones, size=COUNT - zones)]
    changed = LATER & (levels == 1)
    y = x.sum(1) + rng.normal(size=COUNT) + 60 * changed
    [alarm] = watch(x, y, levels=levels, bursts=True)[1]
    assert alarm.since == pytest.approx(changed.argmax() + 1, abs=zones)


@pytest.mark.parametrize("kind", ["coefficients", "noise"])
def test_the_burst_that_a_lasting_change_began_with_is_withdrawn(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(COUNT, 2))
    change = x[:, 0] if kind == "coefficients" else rng.normal(size=COUNT)
    raised, kept = watch(x, x.sum(1) + rng.normal(size=COUNT) + 60 * LATER * change, bursts=True)
    assert [alarm.kind for alarm in raised] == ["burst", kind]
    assert [alarm.kind for alarm in kept] == [kind]
