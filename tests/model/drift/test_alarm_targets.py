"""Short versions of `benchmarks.alarms`, on seeds of their own."""

import numpy as np
import pytest

from tests.support import accuracy, scenarios
from tests.support.alarms import TURBINE_2014, alarms, slow_wear, unexpected, watch
from tests.support.shared import needs_shared

SEEDS = range(5000, 5020)
STEADY = ("gaussian", "heavy-tails", "outliers", "uneven-noise", "autocorrelated")


@pytest.mark.parametrize("name", [*STEADY, "feature-shift", "noise-shift"])
def test_steady_streams_raise_only_the_alarm_of_their_own_shift(name):
    for seed in SEEDS[:5]:
        made = scenarios.make(name, 60_000, seed)
        raised = alarms(made.x, made.y)
        assert unexpected(name, made, raised) == []
        assert len(raised) == (name not in STEADY)


@pytest.mark.parametrize(
    ("name", "target"),
    [("small", 700), ("medium", 250), ("large", 70), ("intercept", 200), ("gradual", 2000)],
)
def test_changes_are_caught_in_time_and_named(name, target):
    delays, named = [], 0
    for seed in SEEDS:
        made = scenarios.make(name, 40_000, seed)
        first, *later = watch(made.x, made.y)[0]
        assert first.kind == "coefficients"
        assert all(name == "gradual" and alarm.event >= first.event + 5000 for alarm in later)
        delays.append(first.event - made.change_at)
        named += first.moved[0].feature.strip("()") == made.moved
    assert min(delays) > 0
    assert np.median(delays) <= target
    assert named >= 18


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_slow_wear_is_caught_and_named(seed):
    x, y, feature = slow_wear(seed)
    first = alarms(x, y)[0]
    assert 20_000 < first.event < 120_000
    assert (first.kind, first.moved[0].feature) == ("coefficients", feature)


@needs_shared
@pytest.mark.parametrize("name", accuracy.STREAMS)
def test_real_streams_raise_few_alarms(name):
    x, y = accuracy.stream(name)
    assert len(alarms(x, y)) <= 2 + len(y) // 10_000


@needs_shared
def test_the_fall_of_the_turbines_emissions_is_an_alarm():
    raised = alarms(*accuracy.stream("turbine"))
    assert any(alarm.kind == "coefficients" and alarm.event in TURBINE_2014 for alarm in raised)
