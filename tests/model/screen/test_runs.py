"""Short runs of bad values are not learned, and lasting changes are."""

import numpy as np
import pytest

from streamfit.events import Events
from tests import naive
from tests.support.accuracy import with_late_labels
from tests.support.dirt import A, B, Replay, Y, clean, smooth
from tests.support.models import levels_of, models_for, theta

DIRT = {
    "a stuck label": (Y, lambda values: 65535),
    "a dead label": (Y, lambda values: 0),
    "labels in other units": (Y, lambda values: values * 1000),
    "labels that are a little off": (Y, lambda values: values + 5),
    "a dead feature": (A, lambda values: 0),
    "a feature in other units": (A, lambda values: values * 1000),
    "a feature that is a little off": (A, lambda values: values + 10),
}


def spoiled(name, rows, count):
    table, (column, spoil) = clean(count), DIRT[name]
    table[rows, column] = spoil(table[rows, column])
    return table


@pytest.mark.parametrize("name", DIRT)
@pytest.mark.parametrize("length", [1, 3, 20, 45])
@pytest.mark.parametrize("start", [400, 2000])
def test_a_short_run_leaves_no_trace_but_an_alarm(name, length, start):
    end = start + length
    model, usual = Replay(spoiled(name, slice(start, end), end + 1000)), Replay(clean(end + 1000))
    assert model.cost(slice(end, None)) < 1.05 * usual.cost(slice(end, None))
    assert abs(model.errors[end:]).max() < 0.5
    widths = [(each.predictions.upper - each.predictions.lower)[end] for each in (model, usual)]
    assert widths[0] == pytest.approx(widths[1], rel=0.15)
    expected = [("burst", start + 4, start + 1, "y" if DIRT[name][0] == Y else "x1")] * (length > 3)
    assert [(a.kind, a.event, a.since, a.moved[0].feature) for a in model.alarms] == expected


@pytest.mark.parametrize("factor", [0, 1e9])
def test_a_run_in_which_every_field_is_bad(factor):
    rows = clean(3024)
    rows[2000:2024] *= factor
    model = Replay(rows)
    assert model.cost(slice(2024, None)) < 0.0055
    assert [alarm.since for alarm in model.bursts] == [2001]


def test_a_burst_says_what_was_read_and_when():
    rows = spoiled("a stuck label", slice(2000, 2020), 2100)
    models = models_for(rows[:, :2])
    outcome = models.learn(Events(rows[:, :2], rows[:, 2], time=np.arange(2100) * 1000))
    [(_, alarm)] = outcome.alarms
    assert (alarm.since_time, alarm.time) == (2_000_000, 2_003_000)
    assert (alarm.moved[0].after, alarm.moved[0].measure) == (65535, "value")
    assert alarm.moved[0].before == pytest.approx(clean(2100)[2003, Y], abs=0.5)
    assert np.flatnonzero(outcome.predictions.unusual[:, 0]).tolist() == [*range(2000, 2020)]
    assert (outcome.predictions.surprise[2000:2020] > 1e5).all()
    assert models.summary(None)["alarm_active"] == ["burst"]


def test_the_window_fit_takes_bad_values_as_they_are():
    rows = spoiled("a stuck label", slice(2000, 2020), 3000)
    exact = naive.least_squares(rows[:, :2], rows[:, 2])["theta"]
    assert theta(Replay(rows).models.summary(None)["window"]) == pytest.approx(exact)


@pytest.mark.parametrize("name", ["a stuck label", "a dead feature"])
def test_a_short_run_is_held_back_when_labels_are_late_too(name):
    rows = spoiled(name, slice(2000, 2020), 3200)
    predictions = with_late_labels(rows[:, :2], rows[:, 2], 100)[0]
    assert abs(predictions.value - rows[:, 2])[2020:].max() < 0.5


def test_a_feature_that_freezes_at_an_ordinary_value_is_named():
    rows = clean(3000)
    rows[2000:2024, A] = rows[1999, A]
    [alarm] = Replay(rows).alarms
    assert (alarm.kind, alarm.since, alarm.moved[0].feature) == ("burst", 2000, "x1")
    assert alarm.moved[0].measure == "stuck"


def test_fields_that_freeze_together_raise_one_alarm():
    for seed in range(8):
        rows = clean(2100, seed)
        rows[2000:2040, [A, B]] = rows[1999, [A, B]]
        rows[2003:2040, Y] = rows[2002, Y]
        assert len(Replay(rows).bursts) == 1


def test_a_second_excursion_of_a_smooth_target_is_followed_but_not_learned():
    rows = smooth(4000)
    rows[2000:2020, Y] -= 50
    rows[2500:2520, Y] -= 50
    model = Replay(rows)
    assert abs(model.errors[2000:2020]).min() > 45
    assert abs(model.errors[2020:2500]).max() < 2
    assert abs(model.errors[2502:2520]).max() < 10
    assert abs(model.errors[2521:]).max() < 2
    assert model.slopes == pytest.approx([1, 2], abs=0.05)


def test_a_code_is_not_followed_however_often_it_comes():
    rows = smooth(4000)
    for start in (2000, 2500, 3000):
        rows[start : start + 20, Y] = 65535
    assert Replay(rows).predictions.value.max() < 100


def test_labels_are_followed_while_a_feature_is_dead_and_no_longer():
    rows = smooth(3000)
    rows[2000:2040, Y] += 10 - (rows[2000:2040, A] - 20)
    rows[2000:2040, A] = -999
    errors = abs(Replay(rows).errors)
    assert errors[2005:2040].max() < 3
    assert errors[2040:].max() < 2


def test_a_target_that_has_long_rested_at_0_is_soon_followed_again():
    hours = np.arange(12_000)
    snow = np.where((hours % 100 < 20) & ((hours < 2000) | (hours >= 11_900)), hours % 100, 0)
    errors = Replay(np.c_[clean(12_000)[:, A], snow]).errors
    assert abs(errors[11_905:11_920]).max() < 5


@pytest.mark.parametrize("fill", ["mean", "20"])
def test_a_run_of_holes_that_were_filled_is_no_burst(fill):
    rows = clean(3000, noise=1)
    rows[2000:2024, A] = np.nan
    assert Replay(rows, fill=fill).bursts == []


@pytest.mark.parametrize("zeros", [0.03, 0.1, 0.2, 0.9])
@pytest.mark.parametrize("digits", [1, 2, 9])
def test_features_that_repeat_by_chance_are_not_stuck(zeros, digits):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(100_000, 4)).round(digits) * (rng.random((100_000, 4)) > zeros)
    assert Replay(np.c_[x, x.sum(1) + rng.normal(size=len(x))]).bursts == []


@pytest.mark.parametrize("step", [5, 1000])
def test_a_lasting_step_is_learned_and_is_no_burst_in_the_end(step):
    rows = clean(4000)
    rows[3000:, Y] += step
    model = Replay(rows)
    assert model.cost(slice(3100, None)) < 0.006
    assert model.slopes == pytest.approx([1, 2], abs=0.03)
    [alarm] = model.alarms
    assert (alarm.kind, alarm.since, alarm.moved[0].feature) == (
        "coefficients",
        3001,
        "(intercept)",
    )
    assert model.models.summary(None)["alarm_active"] == ["coefficients"]


def test_a_feature_that_changes_its_units_for_good_is_learned_anew():
    model = Replay(spoiled("a feature in other units", slice(3000, None), 15_000))
    assert abs(model.errors[3000:]).max() < 6
    assert model.slopes == pytest.approx([0.001, 2], rel=0.02)


def test_a_label_that_stays_dead_is_predicted_as_it_is_while_theta_waits():
    model = Replay(spoiled("a dead label", slice(2000, 5000), 6000))
    assert not model.errors[2050:5000].any()
    assert abs(model.errors[5001:]).max() < 0.5
    assert len(model.alarms) == 1


def test_bursts_that_are_the_target_s_habit_are_learned_and_raise_few_alarms():
    rng = np.random.default_rng(0)
    x, is_high = rng.normal(size=20_000), np.arange(20_000) % 700 > 680
    model = Replay(np.c_[x, x + 100 * is_high + rng.normal(size=len(x))])
    assert 1 <= len(model.bursts) <= 5
    assert not model.predictions.unusual[10_000:, 0].any()
    assert model.cost(slice(10_000, None)) < 0.3 * 100**2 * is_high.mean() / 2


@pytest.mark.parametrize("value", [-127, 0, 9999])
@pytest.mark.parametrize("first", [0, 3, 500])
def test_a_code_in_the_target_is_never_learned(value, first):
    rows, is_code = clean(5000), np.random.default_rng(1).random(5000) < 0.03
    is_code[:first], is_code[first] = False, True
    rows[is_code, Y] = value
    assert Replay(rows).cost(~is_code & (np.arange(5000) > 1000)) < 0.0055


def test_a_new_level_may_have_any_label():
    rows, zones = clean(6000), np.where(np.arange(6000) < 4000, "old", "new")
    y = rows[:, Y] + 500 * (zones == "new")
    models = models_for(rows[:, :2], ("zone",))
    outcome = models.learn(Events(rows[:, :2], y, categories=(levels_of(zones),)))
    assert not outcome.predictions.unusual[:, 0].any()
    assert abs(outcome.predictions.value - y)[5000:].max() < 0.6


@pytest.mark.parametrize("levels", [2, 3, 4])
@pytest.mark.parametrize("seed", range(4))
def test_a_level_that_rises_for_good_is_soon_learned(levels, seed):
    rng = np.random.default_rng(seed)
    x, zones = rng.normal(size=(5000, 1)), rng.integers(levels, size=5000)
    y = x[:, 0] + rng.normal(size=5000) + 60 * ((zones == 0) & (np.arange(5000) >= 3000))
    outcome = models_for(x, ("zone",)).learn(Events(x, y, categories=(levels_of(zones),)))
    assert outcome.predictions.unusual[:, 0].sum() < 40
