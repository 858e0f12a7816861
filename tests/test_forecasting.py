import doctest
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from streamfit import Learner, StreamfitError, forecasting
from streamfit.events import Schema
from streamfit.model.models import Models
from streamfit.model.state import RECORD_SIZE
from streamfit.texts import Texts
from tests.support.pasts import DAY, HOUR, START, demand, events_at, restarted, said, started
from tests.support.shared import ROOT

AHEAD = {"auto_terms": True, "horizon": "24h"}


def with_gaps(count):
    """Demand with an hour, a day and a month missing."""
    times, y, a = demand(count + 800)
    kept = np.setdiff1d(np.arange(count + 800), [300, *range(400, 430), *range(600, 1369)])
    return times[kept], y[kept], a[kept]


@pytest.mark.parametrize("row", [5, 290, 398, 560, 570, 900])
def test_no_prediction_changes_when_labels_inside_the_horizon_change(row):
    times, y, a = with_gaps(1000)
    other = np.where(np.arange(1000) >= row, np.random.default_rng(0).normal(0, 1e4, 1000), y)
    first, second = (
        forecasting.learn(started(**AHEAD), events_at(times, v, a)) for v in (y, other)
    )
    blind = times < times[row] + DAY
    for name in "value", "lower", "upper", "model_events":
        ours, theirs = (getattr(each.outcome.predictions, name) for each in (first, second))
        np.testing.assert_array_equal(ours[blind], theirs[blind])
    assert (first.events.last_period == second.events.last_period)[blind].all()
    seen = np.flatnonzero(~blind)[:3]
    assert (first.outcome.predictions.value != second.outcome.predictions.value)[seen].all()


def test_each_prediction_has_every_label_that_is_old_enough():
    times, y, a = with_gaps(700)
    state = started(lag=("y:1",), horizon="24h")
    found = forecasting.learn(state, events_at(times, y, a))
    models, records = (
        Models(state.models.options, state.models.schema),
        np.zeros((700, RECORD_SIZE)),
    )
    expected, learned = [], 0
    for row in range(700):
        due = np.arange(learned, learned := int(times.searchsorted(times[row] - DAY, "right")))
        models.learn(found.events[due], records, due)
        asked = replace(found.events[row : row + 1], y=np.full(1, np.nan))
        models.admit(None)
        expected += models.learn(asked, records, np.array([row])).predictions.upper.tolist()
    np.testing.assert_array_equal(found.outcome.predictions.upper, expected)
    assert models.export(None) == state.models.export(None)
    assert np.isfinite(found.outcome.predictions.surprise[100:]).all()


@pytest.mark.parametrize(
    "options", [{"auto_terms": True}, AHEAD, {"lag": ("y:7d",), "horizon": "1h", "max_memory": 1}]
)
def test_batches_and_restarts_change_no_bit(options):
    random, count = np.random.default_rng(2), 6000
    times = START + random.choice([0, 60_000, 3 * DAY], count, p=[0.1, 0.898, 0.002]).cumsum()
    times += random.choice([0, -HOUR, 5000 * DAY], count, p=[0.95, 0.045, 0.005])
    keys = np.where(random.random(count) < 0.8, 0, np.arange(count) // 200)
    y = np.where(random.random(count) < 0.01, np.nan, random.normal(size=count))
    events = events_at(times, y, random.normal(size=count), keys)
    levels = Texts.of(random.choice(list("pqrs"), count).tolist())
    events, schema = replace(events, categories=(levels,)), Schema(("a",), ("c",))
    whole = started(schema, **options)
    expected, state, found = said(whole, events), started(schema, **options), []
    cuts = [0, *sorted(random.integers(0, count, 25)), count]
    for number, rows in enumerate(map(slice, cuts, cuts[1:])):
        state = restarted(state) if number % 3 == 0 else state
        found.append(said(state, events[rows]))
    np.testing.assert_array_equal(np.concatenate(found), expected)
    assert dict(state.parts()) == dict(whole.parts())


@pytest.mark.parametrize("rows", [[0], [500], [500, 501], [500, 502, 504]])
@pytest.mark.parametrize("shift", [3650 * DAY, -START])
def test_wrong_times_neither_release_nor_freeze_the_rest(rows, shift):
    times, y, a = demand(800)
    times[rows] += shift
    state = started(**AHEAD)
    learned = forecasting.learn(state, events_at(times, y, a)).outcome.predictions.model_events
    right = np.setdiff1d(np.arange(24, 800), rows)
    assert np.abs(learned[right] - (right - 23)).max() <= len(rows)
    assert 24 <= state.past.waiting <= 25


def test_the_future_is_predicted_as_the_stream_would():
    times, y, a = demand(1000)
    keys = np.arange(1000) % 2
    for events in events_at(times, y, a), events_at(times, y, a, keys):
        expected, state = said(started(**AHEAD), events), started(**AHEAD)
        said(state, events[:900])
        before, rows = (
            dict(state.parts()),
            np.random.default_rng(0).permutation(np.arange(900, 923)),
        )
        found = forecasting.predict(state, events[rows])
        assert (np.column_stack([found.value, found.lower, found.upper]) == expected[rows]).all()
        assert dict(state.parts()) == before


def test_a_request_in_the_stream_changes_nothing():
    times, y, a = demand(600)
    expected = said(started(**AHEAD), events_at(times, y, a))
    rows = np.insert(np.arange(600), 500, np.arange(510, 520))
    labels = np.insert(y, 500, [np.nan] * 10)
    assert (said(started(**AHEAD), events_at(times[rows], labels, a[rows])) == expected[rows])[
        99:
    ].all()


def test_when_few_events_may_be_held_those_of_every_hour_are_learned():
    times, state = START + 10_000 * np.arange(50_000), started(horizon="24h")
    found = forecasting.learn(state, events_at(times), most_held=2000)
    assert found.outcome.learned + found.held + found.skipped == 50_000
    assert 1700 < state.past.waiting <= 2000
    assert len(set(state.past.queue(None)[1] // HOUR % 24)) == 24


@pytest.mark.parametrize(("horizon", "gap"), [(None, HOUR), ("24h", HOUR), ("24h", HOUR // 4)])
def test_intervals_cover_nine_in_ten_at_rush_hour_too(horizon, gap):
    times = START + np.arange(0, 400 * DAY, gap)
    is_rush = np.isin(times // HOUR % 24, (8, 17))
    y = np.random.default_rng(0).normal(100, np.where(is_rush, 2, 1))
    _, lower, upper = said(started(season=("day",), horizon=horizon), events_at(times, y)).T
    is_covered, is_late = (lower <= y) & (y <= upper), times > START + 200 * DAY
    for rows in is_late & is_rush, is_late & ~is_rush:
        assert 0.85 < is_covered[rows].mean() < 0.93


def frame(count):
    times, y, a = demand(count)
    return pd.DataFrame({"t": pd.to_datetime(times, unit="ms"), "a": a, "shop": "north"}), y


def test_one_event_at_a_time_is_the_same_as_many():
    rows, y = frame(200)
    options = {"time": "t", "key": "shop", "lag": "y:1", "rolling": ["a:3"], "horizon": "2h"}
    many, one = Learner(**options), Learner(**options)
    expected, found = many.learn_many(rows, y), []
    for row, label in zip(rows.to_dict("records"), y, strict=True):
        found.append(one.predict_one(row))
        one.learn_one(row, label)
    assert found == expected.tolist()
    summary = pickle.loads(pickle.dumps(one)).summary()
    assert summary == many.summary()
    assert summary["events"] == {"learned": 200, "rejected": 0}
    assert list(summary["models"][0]["sgd"]["coefficients"]) == ["lag(y,1)", "rolling(a,3)"]


@pytest.mark.parametrize(
    "options",
    [
        {"lag": ["y:1", "b:2"]},
        {"time": "t", "lag": "y:3", "rolling": "a:2"},
        {"time": "t", "key": "shop", "auto_terms": True, "holidays": "US"},
        {"time": "t", "categorical": "shop", "season": "day", "timezone": "Asia/Tokyo"},
    ],
)
def test_the_short_path_has_the_bits_of_a_batch(options):
    rows, y = frame(300)
    rows = rows.assign(b=y[::-1], shop=np.where(np.arange(300) % 3, "north", "south"))
    y[200:203] = 9e99
    many, one = Learner(["a"], **options), Learner(["a"], **options)
    expected, found = many.learn_many(rows, y), []
    for row, label in zip(rows.to_dict("records"), y, strict=True):
        found.append(one.predict_one(row))
        one.learn_one(row, label)
    assert found == expected.tolist() and one.__getstate__() == many.__getstate__()
    asked = {"a": 1.0, "b": 2.0, "shop": "north"}
    if "season" not in options and "holidays" not in options:
        assert one.predict_one(asked) == many.predict_many([asked])[0]


def test_a_learner_of_lags_alone():
    learner = Learner(lag=["y:1", "y:2"])
    for step in range(2000):
        learner.learn_one({}, np.sin(step / 2))
    assert learner.predict_one({}) == pytest.approx(np.sin(1000), abs=0.01)


def test_a_path_is_what_the_stream_goes_on_to_say():
    rows, y = frame(700)
    learner = Learner(time="t", key="shop", **AHEAD)
    learner.learn_many(rows[:600], y[:600])
    path, following = (
        learner.predict_path({"shop": "north"}),
        learner.predict_one({"shop": "north"}),
    )
    later = learner.learn_details(rows[600:624], y[600:624])
    for name in "time", "prediction", "lower", "upper", "model_events":
        assert (path[name] == later[name]).all()
    assert following == later["prediction"][0]


@pytest.mark.parametrize("options", [{}, {"auto_terms": True}, AHEAD])
def test_contributions_add_up_to_the_same_predictions(options):
    rows, y = frame(700)
    rows["shop"] = np.where(np.arange(700) % 3, "north", "south")
    learner = Learner(["a"], time="t", key="shop", **options)
    learner.learn_many(rows[:600], y[:600])
    asked = pd.concat([rows[600:640].sample(frac=1, random_state=0), rows[:1].assign(shop="new")])
    found = learner.predict_details(asked, contributions=True)
    *parts, unknown = found.pop("contributions")
    np.testing.assert_equal(found, learner.predict_details(asked))
    assert [sum(row.values()) for row in parts] == pytest.approx(found["prediction"][:-1])
    sizes = [abs(part) for part in parts[0].values()]
    assert sizes == sorted(sizes, reverse=True) and unknown == {}
    assert "a" in parts[0] and ("lag(y,1)" in parts[0]) == bool(options)


def test_a_long_path_is_spread_up_to_the_horizon():
    learner = Learner(time="t", time_format="s", horizon="1h", lag="y:1")
    learner.learn_many({"t": np.arange(100)}, np.arange(100))
    seconds = learner.predict_path()["time"].astype(np.int64) // 1000
    assert len(seconds) == 900 and seconds[-1] == 99 + 3600


def test_what_is_lacking_is_named():
    with pytest.raises(StreamfitError, match="horizon needs a time"):
        Learner(["a"], horizon="1h")
    with pytest.raises(StreamfitError, match="needs a horizon"):
        Learner(["a"]).predict_path({"a": 1})
    with pytest.raises(StreamfitError, match="'a'"):
        Learner(["a"], time="t", horizon="1h").predict_path()


def test_the_manual_s_example_runs():
    result = doctest.testfile(str(ROOT / "docs" / "forecasting.md"), module_relative=False)
    assert result.attempted and not result.failed
