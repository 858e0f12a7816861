"""An alarm tells the truth: when its change began, what moved, and whether that still holds."""

import numpy as np
import pytest

from streamfit import Learner
from streamfit.config.model import ModelOptions
from streamfit.events import Events, Schema
from streamfit.model.models import Models
from streamfit.texts import Texts
from tests.support import accuracy
from tests.support.alarms import alarms, of_drift, watch
from tests.support.shared import needs_shared

COUNT, CHANGE = 12_000, 6000
EVENT = np.arange(COUNT)
LATER = EVENT >= CHANGE
NAMES = ("f0", "f1", "f2")


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.fixture
def x(rng):
    return rng.normal(size=(COUNT, 3))


@pytest.fixture
def y(x, rng):
    return 5 + x @ [1, 2, 3] + rng.normal(size=COUNT)


@pytest.fixture
def wander(rng):
    """Noise whose memory is as long as that of real residuals."""
    return np.convolve(rng.normal(size=COUNT + 299), np.full(300, 300**-0.5), "valid")


def moves(alarm):
    return [(move.feature, move.before, move.after) for move in alarm.moved]


def move(feature, before, after, within=0.15):
    return feature, pytest.approx(before, abs=within), pytest.approx(after, abs=within)


@pytest.mark.parametrize("kind", ["coefficients", "noise", "inputs"])
def test_each_kind_is_dated_in_events_and_in_time(x, y, rng, kind):
    if kind == "inputs":
        x[:, 0], y = x[:, 0] + 2 * LATER, y + 2 * LATER
    else:
        y = y + 2 * LATER * (x[:, 0] if kind == "coefficients" else rng.normal(size=COUNT))
    models = Models(ModelOptions(), Schema(NAMES))
    models.learn(Events(x, y, time=10**12 + 60_000 * EVENT))
    [alarm] = of_drift(models.alarms(None))
    assert (alarm.kind, alarm.since) == (kind, pytest.approx(CHANGE, abs=30))
    assert alarm.since_time == pytest.approx(10**12 + 60_000 * (alarm.since - 1), abs=60_000)


def test_since_counts_the_events_that_the_detector_skips(x, y):
    [alarm] = alarms(x, y + 2 * LATER * x[:, 0], weight=EVENT % 2.0)
    assert (alarm.since, alarm.since_time) == (pytest.approx(CHANGE, abs=40), None)


@pytest.mark.parametrize("size", [8, -15, 40, 1e6])
def test_a_step_in_wandering_residuals_is_caught_within_100_events(x, y, wander, size):
    [alarm] = alarms(x[:8000], (y + wander + size * LATER)[:8000])
    assert CHANGE < alarm.event <= CHANGE + 100
    assert alarm.since == pytest.approx(CHANGE + 1, abs=2)
    [(feature, before, after)] = moves(alarm)
    assert (feature, after - before) == ("(intercept)", pytest.approx(size, abs=1.5))


@pytest.mark.parametrize("gap", [150, 600, 2500])
@pytest.mark.parametrize("second", [8, -8, 50])
def test_a_second_step_has_its_own_alarm(x, y, gap, second):
    first, later = alarms(x, y + 8 * LATER + second * (CHANGE + gap <= EVENT))
    assert moves(first) == [move("(intercept)", 5, 13, within=0.5)]
    assert moves(later) == [move("(intercept)", 13, 13 + second, within=0.5)]
    assert later.since == pytest.approx(CHANGE + gap + 1, abs=2)


@pytest.mark.parametrize("gap", range(400, 1000, 60))
@pytest.mark.parametrize("column", [0, 1])
def test_a_refinement_uses_no_event_of_a_later_change(x, y, gap, column):
    y, second = y + 2 * LATER * x[:, 0], CHANGE + gap
    first, later = alarms(x, y + 2 * (second <= EVENT) * x[:, column])
    # What it says was worked out before the second change, though perhaps published after it.
    assert first in (alarms(x[:end], y[:end])[0] for end in (second, second + 96))
    assert later.moved[0].feature == f"f{column}"


def test_a_second_rise_of_the_noise_has_its_own_alarm(x, rng):
    spread = 9.0 ** (1 * LATER + (CHANGE + 2000 <= EVENT))
    first, later = alarms(x, x.sum(1) + spread * rng.normal(size=COUNT))
    assert moves(first) == [move("(noise)", 1, 9, within=0.6)]
    assert moves(later) == [move("(noise)", 9, 81, within=6)]


def test_steps_that_keep_coming_stop_raising_alarms(rng):
    x, event = rng.normal(size=(60_000, 2)), np.arange(60_000)
    raised = alarms(
        x, x.sum(1) + rng.normal(size=60_000) + 10 * (event > 5000) * (event // 200 % 2)
    )
    assert 0 < len(raised) <= 20
    assert raised[-1].event < 20_000


def test_a_change_that_goes_back_unnoticed_is_marked_as_over(x, y):
    models = Models(ModelOptions(), Schema(NAMES))
    [raised], _ = watch(x, y + LATER * x[:, 0])
    outcome = models.learn(Events(x, y + (LATER & (raised.event >= EVENT)) * x[:, 0]))
    [alarm] = models.alarms(None)
    assert alarm.over
    assert alarm.moved == raised.moved
    assert alarm.sentence().endswith("(now over)")
    assert outcome.corrections == [(None, alarm)]


@pytest.mark.parametrize("first", ["north", "south"])
@pytest.mark.parametrize("zones", [2, 3])
def test_the_level_whose_predictions_changed_is_named_as_the_charts_show_it(
    x, y, rng, first, zones
):
    names = np.array(["north", "south", "east"])[rng.integers(zones, size=COUNT)]
    names[0] = first
    y = y + (names == "south") * np.where(LATER, 90, 30)
    learner, shown = Learner(features=NAMES, categorical=["zone"]), []
    for rows in EVENT[:CHANGE], EVENT[CHANGE:]:
        learner.learn_many(dict(zip(NAMES, x[rows].T, strict=True), zone=names[rows]), y[rows])
        [model] = learner.summary()["models"]
        window = model["window"]
        shown.append(
            window["intercept"] if first == "south" else window["coefficients"]["zone=south"]
        )
    [alarm] = [alarm for alarm in model["alarms"] if alarm["kind"] != "burst"]
    assert [tuple(moved.values())[:3] for moved in alarm["moved"]] == [move("zone=south", *shown)]
    assert shown[1] - shown[0] == pytest.approx(60, abs=0.2)


@pytest.mark.parametrize(
    "feature",
    [
        lambda rng, count: rng.lognormal(size=count),
        lambda rng, count: rng.lognormal(0, 2, count) * (rng.random(count) < 0.05),
    ],
    ids=["lognormal", "mostly-zero"],
)
def test_a_heavy_tailed_feature_with_a_steep_slope_is_quiet_in_a_young_model(rng, feature):
    for _ in range(60):
        x = np.c_[feature(rng, 4000), rng.normal(size=4000)]
        assert alarms(x, x @ [3, 1] + 0.1 * rng.normal(size=4000)) == []


@pytest.mark.parametrize(
    "grows",
    [
        lambda n: n,
        lambda n: 1.7e12 + 1000 * n,
        lambda n: -(n**2),
        lambda n: np.maximum(n - 50_000, 0),
    ],
    ids=["counter", "timestamp", "falling", "late"],
)
def test_a_feature_that_only_grows_raises_one_alarm_at_most(rng, grows):
    counter, other = grows(np.arange(500_000.0)), rng.normal(size=500_000)
    y = (counter - counter[0]) / np.ptp(counter) * 500 + other + 0.1 * rng.normal(size=500_000)
    assert len(alarms(np.c_[counter, other], y)) <= 1


def test_a_counter_does_not_hide_a_move_of_another_feature(rng):
    event, other = np.arange(60_000.0), rng.normal(size=60_000)
    other += 3 * (event >= 40_000)
    *_, alarm = alarms(np.c_[event, other], other + rng.normal(size=60_000))
    assert moves(alarm) == [move("f1", 0, 3)]


def test_a_test_keeps_its_statistics_when_a_new_level_widens_the_model(x, y):
    x[:, 1] += 2 * LATER
    zones = Texts.of("abcde")[np.where(EVENT == CHANGE + 100, 4, np.minimum(EVENT, 3))]
    events = Events(x, y + 4 * LATER, categories=(zones,))
    models, seen = Models(ModelOptions(), Schema(NAMES, ("zone",))), []
    for part in events[: CHANGE + 100], events[CHANGE + 100 : CHANGE + 101]:
        models.learn(part)
        model = models.entry(None).model
        seen.append((model.stride, model.drift.test.running, divmod(model.drift.test.trigger, 3)))
    (narrow, *before), (wide, *after) = seen
    assert (narrow, wide) == (8, 16)
    assert before == after
    assert before in ([1, (2, 1)], [1, (2, 2)])  # The mean or the spread of f1.


@pytest.mark.parametrize("zones", [3, 10, 30])
def test_a_large_change_of_one_level_is_raised_at_its_full_size(x, y, rng, zones):
    levels = np.r_[:zones, rng.integers(zones, size=COUNT - zones)]
    [raised], _ = watch(x, y + 60 * LATER * (levels == 1), levels=levels)
    assert moves(raised) == [move("zone=1", 0, 60, within=3)]


def test_the_levels_that_changed_most_come_first(x, y, rng):
    levels = np.r_[:8, rng.choice(8, COUNT - 8, p=[0.1, 0.47, 0.03, 0.1, 0.1, 0.1, 0.05, 0.05])]
    [alarm] = alarms(x, y + LATER * (2 * (levels == 1) + 3.5 * (levels == 2)), levels=levels)
    assert moves(alarm) == [move("zone=2", 0, 3.5, 0.4), move("zone=1", 0, 2, 0.4)]


@pytest.mark.parametrize("length", range(30, 60, 4))
@pytest.mark.parametrize("start", [CHANGE, CHANGE + 16])
def test_a_short_step_that_has_ended_raises_no_alarm(x, y, start, length):
    raised, _ = watch(x, y + 20 * ((start <= EVENT) & (start + length > EVENT)))
    assert raised == []


def test_a_change_is_not_dated_after_it_was_noticed(x, y):
    models = Models(ModelOptions(), Schema(NAMES))
    models.learn(Events(x, y + 2 * LATER * x[:, 0], time=10**12 - 60_000 * EVENT))
    [alarm] = models.alarms(None)
    assert alarm.since_time is None
    assert "since about event" in alarm.dated_sentence()


def test_a_nearly_constant_feature_that_jumps_gives_no_absurd_coefficient(rng):
    for _ in range(40):
        jitter, wander = (
            np.convolve(rng.normal(size=6299), np.full(300, 300**-0.5), "valid") for _ in range(2)
        )
        x = np.c_[rng.normal(size=6000), 0.003 * jitter + 5 * (EVENT[:6000] < 4000)]
        raised, _ = watch(x, x[:, 0] + wander + 0.3 * rng.normal(size=6000))
        later = (alarm for alarm in raised if alarm.event > 4000)
        assert all(abs(m.after - m.before) < 20 for alarm in later for m in alarm.moved)


def test_an_alarm_does_not_say_the_opposite_of_its_test(x, rng):
    """The events that give the first values happen to be calm."""
    x[:, 0] *= np.where(LATER, 3, 1)
    noise = rng.normal(size=COUNT)
    [raised], _ = watch(x, x.sum(1) + noise)
    calm = (raised.event - 200 <= EVENT) & (raised.event + 8 > EVENT)
    x[calm, 0] /= 6
    [raised], _ = watch(x, x.sum(1) + noise)
    assert [(m.feature, m.measure, m.after > m.before) for m in raised.moved] == [
        ("f0", "spread", True)
    ]


def test_levels_that_only_change_places_are_no_correction(x, y, rng):
    for _ in range(10):
        codes = np.r_[:6, rng.integers(6, size=COUNT - 6)]
        zones, changed = Texts.of("abcdef")[codes], y + 6 * LATER * np.isin(codes, [1, 2])
        models = Models(ModelOptions(), Schema(NAMES, ("zone",)))
        outcome = models.learn(Events(x, changed, categories=(zones,)))
        assert (len(outcome.alarms), outcome.corrections) == (1, [])


@needs_shared
def test_the_intercept_is_not_blamed_for_what_the_test_found_in_a_slope():
    """The slope of diffuse flows falls from about 1 to about -7 in the summer."""
    x, y = accuracy.stream("tetouan")
    raised = alarms(x[:24_000], y[:24_000], names=accuracy.description("tetouan")["features"])
    for alarm in raised:
        # The errors' standard deviation is about 6,000.
        assert [m.feature for m in alarm.moved if abs(m.after - m.before) < 1000] != ["(intercept)"]
    assert raised
