"""What raises an alarm, what it says, and what must not raise one."""

import numpy as np
import pytest

from streamfit import Learner
from streamfit.config.model import ModelOptions
from streamfit.events import Coded, Events, Schema
from streamfit.model.alarms import ACTIVE_EVENTS, Alarm, Move
from streamfit.model.models import Models
from tests.support.alarms import alarms, of_drift, watch

COUNT, CHANGE = 24_000, 12_000
EVENT = np.arange(COUNT)
LATER = EVENT >= CHANGE
NAMES = ("f0", "f1", "f2")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def x(rng):
    return rng.normal(size=(COUNT, 3)) + np.array([0, 2, -3])


@pytest.fixture
def noise(rng):
    return rng.normal(size=COUNT)


def line(x):
    return 5 + x[:, :3] @ [1, 2, 3]


def kinds(raised):
    return [alarm.kind for alarm in raised]


def moves(alarm):
    return [(move.feature, move.before, move.after) for move in alarm.moved]


def move(feature, before, after, within=0.06):
    return feature, pytest.approx(before, abs=within), pytest.approx(after, abs=within)


def test_a_slope_is_named_with_its_values_before_and_after(x, noise):
    [first], [refined] = watch(x, line(x) + noise + LATER * x[:, 1])
    assert first.kind == "coefficients"
    assert CHANGE < first.event == refined.event < CHANGE + 250
    assert moves(first)[0] == move("f1", 2, 3, within=0.5)
    assert moves(refined) == [move("f1", 2, 3)]


def test_the_intercept_comes_first_only_when_no_slope_moved(x, noise):
    [alone] = alarms(x, line(x) + noise + LATER)
    assert moves(alone) == [move("(intercept)", 5, 6, within=0.15)]
    [both] = alarms(x, line(x) + noise + LATER * (10 + x[:, 0]))
    assert moves(both) == [move("f0", 1, 2), move("(intercept)", 5, 15, within=0.15)]


def test_the_strongest_evidence_is_listed_first(x, noise):
    [alarm] = alarms(x, line(x) + noise + LATER * (0.5 * x[:, 0] - 2 * x[:, 2]))
    assert moves(alarm) == [move("f2", 3, 1), move("f0", 1, 1.5)]


def test_a_slope_far_from_zero_is_not_taken_for_the_intercept(x, noise):
    x[:, 1] += 1000
    [first], [refined] = watch(x, line(x) + noise + LATER * 0.7 * x[:, 1])
    assert first.moved[0].feature == "f1"
    assert moves(refined) == [move("f1", 2, 2.7)]


def test_a_change_that_only_two_collinear_features_together_show(x, noise, rng):
    twin = x[:, 0] + 0.05 * rng.normal(size=COUNT)
    [alarm] = alarms(np.c_[x, twin], line(x) + noise + LATER * 20 * (twin - x[:, 0]))
    assert sorted(moves(alarm)) == [move("f0", 1, -19, within=1), move("f3", 0, 20, within=1)]


def test_small_moves_of_many_slopes_are_not_taken_for_noise(noise, rng):
    x = rng.normal(size=(COUNT, 40))
    assert kinds(alarms(x, noise + LATER * 0.1 * x.sum(1))) == ["coefficients"]


@pytest.mark.parametrize("factor", [0.0, 0.5, 2.0, 100.0])
def test_a_change_of_noise_is_one_noise_alarm(x, noise, factor):
    [alarm] = alarms(x, line(x) + noise * np.where(LATER, factor, 1))
    assert alarm.kind == "noise"
    assert moves(alarm) == [
        ("(noise)", pytest.approx(1, rel=0.05), pytest.approx(factor, rel=0.1, abs=0.05))
    ]


def test_a_move_of_the_inputs_is_one_inputs_alarm(x, noise):
    x[LATER, 0] *= 3
    x[LATER, 1] += 100
    [alarm] = alarms(x, line(x) + noise)
    assert alarm.kind == "inputs"
    assert sorted(moves(alarm)) == [move("f0", 1, 3, within=0.2), move("f1", 2, 102, within=0.2)]
    assert {m.feature: m.measure for m in alarm.moved} == {"f0": "spread", "f1": "mean"}


def test_a_change_soon_after_the_inputs_moved_is_still_caught(x, noise):
    x[LATER, 0] += 2
    raised = alarms(x, line(x) + noise + (EVENT > CHANGE + 600) * x[:, 1])
    assert kinds(raised) == ["inputs", "coefficients"]
    assert raised[1].event < CHANGE + 850


@pytest.mark.parametrize("window", [10, 5000, 1_000_000])
def test_alarms_are_armed_within_2000_events_whatever_the_window(x, noise, window):
    y = line(x) + noise + (EVENT >= 1500) * 2 * x[:, 0]
    [alarm] = alarms(x, y, window=window, refit_every=min(window, 10_000))
    assert 1500 < alarm.event < 1600


@pytest.mark.parametrize("window", [5000, 1_000_000])
@pytest.mark.parametrize("slopes", [(1, 2, 3), (1, -1, 1)])
def test_three_stretches_are_two_alarms(rng, slopes, window):
    x = rng.normal(size=(60_000, 1))
    y = np.repeat(slopes, 20_000) * x[:, 0] + rng.normal(size=60_000)
    assert [moves(alarm) for alarm in alarms(x, y, window=window)] == [
        [move("f0", *slopes[:2])],
        [move("f0", *slopes[1:])],
    ]


@pytest.mark.parametrize("events_per_unit", [500, 4000])
@pytest.mark.parametrize("window", [5000, 12_000])
def test_a_ramp_alarms_again_at_most_once_a_window(x, noise, events_per_unit, window):
    y = line(x) + noise + np.maximum(EVENT - 3000, 0) / events_per_unit * x[:, 1]
    raised = alarms(x, y, window=window)
    assert len(raised) > 1
    assert min(np.diff([alarm.event for alarm in raised])) >= window


def test_min_change_sets_the_smallest_change_worth_an_alarm(x, noise):
    def raised(extra_cost, min_change):
        y = line(x) + noise + LATER * np.sqrt(extra_cost) * x[:, 0]
        return kinds(alarms(x, y, min_change=min_change))

    assert raised(0.1, min_change=0.05) == raised(60, min_change=30) == ["coefficients"]
    assert raised(0.1, min_change=0.2) == raised(15, min_change=30) == []


def test_an_exact_fit_is_quiet_until_it_changes(x):
    [alarm] = alarms(x, line(x) + LATER * 0.001 * x[:, 1])
    assert alarm.event > CHANGE
    assert moves(alarm) == [move("f1", 2, 2.001, within=1e-9)]
    assert alarms(x, np.zeros(COUNT)) == alarms(x, np.full(COUNT, 0.1)) == []


def test_without_an_intercept_none_is_named(x, noise):
    [alarm] = alarms(x, line(x) - 5 + noise + LATER * 0.5 * x[:, 1], intercept=False)
    assert moves(alarm) == [move("f1", 2, 2.5)]
    assert alarms(x, line(x) + noise, intercept=False) == []


def test_a_ridge_penalty_and_the_plain_rule_leave_alarms_alone(x, noise):
    y = line(x) + noise + LATER * x[:, 1]
    usual = alarms(x, y)
    assert usual == alarms(x, y, l2=1.0) == alarms(x, y, optimizer="plain", learning_rate=0.001)


@pytest.mark.parametrize("weight", [0.0, 1e-4])
def test_events_of_no_weight_prove_nothing(x, noise, rng, weight):
    spoiled = LATER & (rng.random(COUNT) < 0.5)
    y = line(x) + noise + spoiled * 5 * x[:, 0]
    assert alarms(x, y, weight=np.where(spoiled, weight, 1.0)) == []
    assert "coefficients" in kinds(alarms(x, y))


def test_uneven_and_huge_weights_neither_raise_nor_hide_an_alarm(x, noise, rng):
    weight = rng.lognormal(size=COUNT)
    weight[[0, 9000]] = 1e12
    [alarm] = alarms(x, line(x) + noise + LATER * x[:, 1], weight=weight)
    assert alarm.event > CHANGE
    assert moves(alarm) == [move("f1", 2, 3, within=0.1)]


@pytest.mark.parametrize("wild", [1e12, -1e100])
def test_wild_values_neither_raise_nor_hide_an_alarm(x, noise, wild):
    y = line(x) + noise + LATER * x[:, 1]
    x[[5, 150, 3000, 11_990, 12_300], [0, 1, 2, 1, 1]] = wild
    y[[20, 700, 9000, 12_500]] = wild
    [alarm] = alarms(x, y)
    assert alarm.event > CHANGE
    assert moves(alarm) == [move("f1", 2, 3)]


def test_a_short_burst_of_bad_labels_is_no_change(x, noise):
    assert alarms(x, line(x) + noise + 100 * (abs(EVENT - CHANGE) < 10)) == []


def test_a_long_run_of_identical_events_is_no_change(x, noise):
    rows = np.r_[:1000, np.full(100_000, np.argmax(noise)), 1000:10_000]
    assert alarms(x[rows], (line(x) + noise)[rows]) == []


def test_redundant_features_neither_raise_nor_hide_an_alarm(x, noise):
    [alarm] = alarms(np.c_[x, 2 * x[:, 0], np.full(COUNT, 0.1)], line(x) + noise + LATER * x[:, 1])
    assert moves(alarm) == [move("f1", 2, 3)]


def test_a_redundant_feature_that_comes_alive_has_not_changed_its_coefficient(x, noise, rng):
    for woken in 2 * x[:, 0] + LATER * rng.normal(size=COUNT), 1.0 * LATER:
        raised = alarms(np.c_[x, woken], line(x) + noise + 5 * woken)
        assert set(kinds(raised)) <= {"inputs"}


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_a_target_that_is_mostly_zero_is_quiet(x, rng, rate):
    assert alarms(x, rng.random(COUNT) < rate * (1 + np.tanh(x[:, 0]))) == []


@pytest.mark.parametrize("share", [0.01, 0.3, 1.0])
def test_a_new_level_raises_no_alarm(x, noise, rng, share):
    levels = np.where(LATER & (rng.random(COUNT) < share), 3, rng.integers(3, size=COUNT))
    assert alarms(x, line(x) + noise + np.array([0, 2, -3, 40])[levels], levels=levels) == []


def test_a_new_level_does_not_disarm_the_alarms(x, noise, rng):
    levels = rng.integers(3 + (EVENT > CHANGE - 100))
    [alarm] = alarms(x, line(x) + noise + 5 * levels + LATER * x[:, 1], levels=levels)
    assert CHANGE < alarm.event < CHANGE + 250
    assert moves(alarm) == [move("f1", 2, 3)]


@pytest.mark.parametrize("level", range(5))
def test_the_one_level_that_moved_is_named(x, noise, rng, level):
    levels = rng.integers(5, size=COUNT)
    [alarm] = alarms(x, line(x) + noise + levels + 2 * LATER * (levels == level), levels=levels)
    [moved] = alarm.moved
    assert moved.feature == f"zone={level}"
    assert moved.after - moved.before == pytest.approx(2, abs=0.2)


def test_an_alarm_is_active_for_a_while_and_counted_for_good(x, noise):
    y = line(x) + noise + LATER * x[:, 1]
    learner = Learner(features=NAMES)
    seen = []
    for start in range(0, COUNT, 100):
        learner.learn_many(x[start : start + 100], y[start : start + 100])
        seen.append(learner.summary()["models"][0])
    assert sum(model["alarm_active"] == ["coefficients"] for model in seen) == ACTIVE_EVENTS // 100
    assert (seen[-1]["alarm_count"], seen[-1]["alarm_active"]) == (1, [])


def test_alarms_do_not_depend_on_batches_restarts_or_the_order_of_features(x, noise, rng, tmp_path):
    y = line(x) + noise * np.where(EVENT > 20_000, 2, 1) + LATER * x[:, 1]
    whole, pieces = Learner(features=NAMES), Learner(features=NAMES[::-1])
    whole.learn_many(x, y)
    cuts = [*rng.integers(COUNT, size=10), *range(CHANGE, CHANGE + 300, 23), 20_100, 20_400]
    for rows in np.split(EVENT, sorted(cuts)):
        pieces.learn_many(x[rows, ::-1], y[rows])
        pieces.save(tmp_path / "state")
        pieces = Learner.load(tmp_path / "state")
    expected = whole.summary()["models"][0]["alarms"]
    assert [alarm["kind"] for alarm in expected] == ["coefficients", "noise"]
    assert pieces.summary()["models"][0]["alarms"] == expected


def test_each_key_has_its_own_alarms_with_the_time_of_the_event(x, noise):
    codes = (EVENT % 2).astype(np.int32)
    y = line(x) + noise + LATER * codes * x[:, 1]
    models = Models(ModelOptions(), Schema(NAMES))
    events = Events(x, y, time=1000 * EVENT, key=Coded(codes, ["calm", "moved"]))
    [(key, alarm)] = models.learn(events).alarms
    assert (key, alarm.time) == ("moved", 1000 * (2 * alarm.event - 1))
    assert [moves(a) for a in models.alarms("moved")] == [moves(*alarms(x[1::2], y[1::2]))]


@pytest.mark.parametrize(
    ("moved", "sentence"),
    [
        ([Move("size", 1.5004, 1.9991)], "size rose from 1.5 to 2.0"),
        ([Move("size", 2.0, 2.001)], "size rose from 2.0 to 2.001"),
        ([Move("(intercept)", 1234.5, -20.0)], "the intercept fell from 1230 to -20.0"),
        ([Move("(noise)", 1.0, 2.0, "spread")], "the spread of the noise rose from 1.0 to 2.0"),
        ([Move("age", 3.0, 1.0, "mean")], "the mean of age fell from 3.0 to 1.0"),
        ([Move("y", 60.123, 65535.0, "value")], "y read 65535 where about 60.1 was expected"),
        ([Move("a", 20.04, 0.0, "value")], "a read 0 where about 20.0 was expected"),
        ([Move("a", 548.1, 549.87, "stuck")], "a is stuck at 549.87"),
        ([Move("a", 58.52, 0.0, "stuck")], "a is stuck at 0, where about 58.5 was expected"),
        ([Move("a", 0.0, 1.0)] * 5, "a rose from 0.0 to 1.0; " * 3 + "2 more moved"),
    ],
)
def test_an_alarm_reads_as_a_sentence(moved, sentence):
    alarm = Alarm(1, None, "coefficients", tuple(moved))
    assert alarm.sentence() == sentence
    assert Alarm.from_dict(alarm.as_dict()) == alarm


@pytest.mark.parametrize(
    ("time", "since", "since_time", "when"),
    [
        (None, None, None, ""),
        (None, 1090, None, ", since about event 1,090, noticed at event 1,200"),
        (2**62, 1090, 0, ", since about event 1,090, noticed at event 1,200"),
        (90_000, 1090, 0, ", since about 1970-01-01 00:00:00, noticed 1970-01-01 00:01:30 UTC"),
    ],
)
def test_an_alarm_says_when_the_change_began_and_when_it_was_noticed(time, since, since_time, when):
    alarm = Alarm(1200, time, "coefficients", (Move("a", 1.0, 2.0),), since, since_time)
    assert alarm.dated_sentence() == f"a rose from 1.0 to 2.0{when}"


def test_an_alarm_of_an_older_release_has_every_member():
    saved = {"event": 1, "time": None, "kind": "noise", "moved": []}
    added = {"since": None, "since_time": None, "over": False}
    assert Alarm.from_dict(saved).as_dict() == saved | added


def test_a_refinement_that_blames_another_coefficient_is_reported(x, noise):
    x[:, 1] += 1000
    outcome = Models(ModelOptions(), Schema(NAMES)).learn(
        Events(x, line(x) + noise + LATER * 0.12 * x[:, 1])
    )
    [first], (*_, (_, corrected)) = of_drift(a for _, a in outcome.alarms), outcome.corrections
    assert (first.moved[0].feature, corrected.moved[0].feature) == ("(intercept)", "f1")
    assert corrected.event == first.event
