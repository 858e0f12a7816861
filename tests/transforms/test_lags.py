import numpy as np
import pytest

from streamfit import forecasting
from streamfit.events import Schema
from streamfit.state import layouts
from streamfit.state.checkpoint import DamagedError
from streamfit.state.state import State
from tests.support.pasts import (
    DAY,
    HOUR,
    START,
    demand,
    events_at,
    lags_by_name,
    restarted,
    said,
    started,
)

MINUTE = 60_000


def naive_past(times, values, keys, row, age):
    """The times and values that a row may see, oldest first."""
    seen = (keys[:row] == keys[row]) & (times[:row] <= times[row] - age) & ~np.isnan(values[:row])
    order = np.argsort(times[:row][seen], kind="stable")
    return times[:row][seen][order], values[:row][seen][order]


@pytest.mark.parametrize("horizon", [0, 20])
def test_lags_agree_with_a_search_of_all_events(horizon):
    random, count = np.random.default_rng(1), 2500
    # Whole minutes, with repeats, gaps and some events that come late.
    minutes = random.choice([0, 1, 2, 90], count, p=[0.2, 0.5, 0.29, 0.01]).cumsum()
    times = START + MINUTE * (minutes - random.integers(0, 8, count) * (random.random(count) < 0.1))
    y, a, keys = random.normal(size=count), random.normal(size=count), random.integers(0, 2, count)
    a[random.random(count) < 0.1] = np.nan
    state = started(
        Schema(("a",), past_only=("a",)),
        lag=("y:1", "y:70", "y:45m", "a:2"),
        rolling=("y:5", "a:3h"),
        horizon=f"{horizon}m" if horizon else None,
    )
    found = lags_by_name(state, events_at(times, y, a, keys))
    assert "a" not in found and not np.isnan(list(found.values())).any()
    horizon *= MINUTE
    for row in range(100, count):
        _, labels = naive_past(times, y, keys, row, horizon)
        when, values = naive_past(times, a, keys, row, horizon)
        recent = values[when >= times[row] - horizon - 3 * HOUR + bool(horizon)]
        expected = {
            "lag(y,1)": labels[-1],
            "lag(y,70)": labels[-70:][0],
            "lag(y,45m)": naive_past(times, y, keys, row, 45 * MINUTE)[1][-1],
            "lag(a,2)": values[-2],
            "rolling(y,5)": labels[-5:].mean(),
            "rolling(a,3h)": recent.mean() if len(recent) else values[-1],
        }
        assert {name: lags[row] for name, lags in found.items()} == pytest.approx(expected), row


def test_automatic_lags_are_differences():
    times, y, a = demand(400)
    found = lags_by_name(started(auto_terms=True), events_at(times, y, a))
    assert found["lag(y,7d)-lag(y,1)"][-1] == y[-169] - y[-2]
    assert found["lag(y,24h)-lag(y,24h,2)"][-1] == y[-25] - y[-26]
    assert found["rolling(y,24h)-lag(y,1)"][-1] == pytest.approx(y[-25:-1].mean() - y[-2])
    assert found["lag(a,1)-a"][-1] == a[-2] - a[-1]
    assert not any(lags[0] for name, lags in found.items() if "-" in name)


def test_without_times_lags_go_by_arrival():
    state = started(fields={"time": None}, lag=("y:2",))
    assert lags_by_name(state, events_at([5, 4, 3, 2, 1]))["lag(y,2)"].tolist() == [0, 0, 0, 1, 2]


def test_the_first_events_teach_no_outlier():
    times, y, a = demand(200)
    for horizon in None, "24h":
        state = started(lag=("y:1", "y:7d"), horizon=horizon)
        found = lags_by_name(state, events_at(times, y + 1e6, a))
        assert min(found["lag(y,1)"].min(), found["lag(y,7d)"].min()) > 1e6
        assert found["lag(y,7d)"][100] == 1e6 + y[100 - 96]


def test_a_lag_in_a_gap_takes_the_same_phase():
    hours = np.setdiff1d(np.arange(24 * 60), [500, *range(700, 1000)])
    found = lags_by_name(
        started(lag=("y:24h", "y:7d", "y:2h")), events_at(START + HOUR * hours, hours)
    )
    day, week, near = (dict(zip(hours, lags, strict=True)) for lags in list(found.values())[1:])
    assert (day[524], week[668], near[502]) == (476, 332, 499)
    assert all((hour - day[hour]) % 24 == 0 for hour in hours[24:])
    assert all((hour - week[hour]) % 168 == 0 for hour in hours[168:])


def test_a_jittering_clock_keeps_the_hour():
    hours = np.arange(200)
    times = START + HOUR * hours + np.random.default_rng(0).integers(-3000, 3000, 200)
    found = lags_by_name(started(lag=("y:24h",)), events_at(times, hours))
    assert (found["lag(y,24h)"][25:] == hours[1:-24]).all()


def test_a_fast_stream_is_thinned_within_a_bound():
    state = started(lag=("y:3", "y:5s", "y:7d"), rolling=("y:24h",))
    sizes, seconds = [], np.arange(0, 9 * 86_400, 4.0)
    seconds = np.concatenate([seconds, seconds[-1] + np.arange(1, 60_000) / 1000])
    for rows in slice(10), slice(10, None):
        found = lags_by_name(
            state, events_at(START + np.round(seconds[rows] * 1000), seconds[rows])
        )
        sizes.append(len(state.past.export(None)))
    assert sizes[0] < 1000 and sizes[1] < 1.4e6
    assert sizes[1] - 1000 < state.models.past_bytes < 1.4e6
    assert (found["lag(y,3)"] == seconds[7:-3]).all()
    late = slice(-70_000, None)
    for name, age, error in ("lag(y,5s)", 5, 4), ("lag(y,7d)", 7 * 86_400, 300):
        missed = seconds[late] - age - found[name][late]
        assert -1e-6 < missed.min() <= missed.max() < error
    window = seconds[:-1][seconds[:-1] >= seconds[-1] - 86_400]
    assert found["rolling(y,24h)"][-1] == pytest.approx(window.mean(), abs=60)


def test_pasts_count_towards_the_memory_and_refused_keys_get_none(caplog):
    state = started(lag=("y:7d",), max_memory=1, max_models=4)
    keys = np.arange(40_000) % 5
    events = events_at(START + np.arange(40_000) * 10_000, keys=keys)
    found = forecasting.learn(state, events)
    assert state.past.keys() == state.models.keys() == list("0123")
    assert found.outcome.learned == 32_000
    assert np.isnan(found.outcome.predictions.value[keys == 4]).all()
    assert 3e5 < state.models.past_bytes < 1e6 and "raise --max-memory" in caplog.text
    assert state.models.may_grow(0)
    assert restarted(state).models.past_bytes == state.models.past_bytes
    state.delete_models(state.models.keys())
    assert state.models.past_bytes == 0 and not state.past.keys()


@pytest.mark.parametrize("wild", [1e9, -1e100])
@pytest.mark.parametrize("horizon", [None, "24h"])
def test_a_wild_label_does_not_spoil_predictions(wild, horizon):
    times, y, a = demand(2500)
    dirty = np.where(np.arange(2500) == 1500, wild, y)
    options = {"lag": ("y:1", "y:2", "y:7d"), "rolling": ("y:24h",), "horizon": horizon}
    clean = said(started(**options), events_at(times, y, a))[1501:, 0]
    learned = forecasting.learn(started(**options), events_at(times, dirty, a))
    errors = learned.outcome.predictions.value[1501:] - y[1501:]
    assert np.abs(errors).max() < np.ptp(y)
    assert np.mean(errors[250:] ** 2) < 1.1 * np.mean((clean - y[1501:])[250:] ** 2)
    assert learned.events.x[1600, -1] == pytest.approx(
        y[1600 - 24 - 23 * bool(horizon) :][:24].mean()
    )


def test_a_backfill_leaves_the_recent_past_alone():
    times, y, a = demand(1000)
    state = started(lag=("y:1", "y:24h"))
    forecasting.learn(state, events_at(times[:900], y[:900], a[:900]))
    forecasting.learn(state, events_at(times[:300] - 400 * DAY))
    found = lags_by_name(state, events_at(times[900:], y[900:], a[900:]))
    assert (found["lag(y,1)"] == y[899:-1]).all()
    assert (found["lag(y,24h)"] == y[876:-24]).all()


def test_a_past_is_carried_over_other_lags_and_names():
    times, y, a = demand(400)
    old = started(lag=("a:1", "y:24h"), horizon="2h")
    forecasting.learn(old, events_at(times[:300], y[:300], a[:300]))
    new = started(Schema(("b",)), lag=("y:5", "b:1"), horizon="3h")
    new.models.admit(None)
    new.past.restore(
        None, old.past.export(None), layouts.readers(layouts.LAYOUTS).join["record"], {"a": "b"}
    )
    held = new.past.held.fetch(new.past.queue(None)[0], [None], np.zeros(2, int))
    np.testing.assert_array_equal(held.x, [[a[i], np.nan, a[i - 2]] for i in (298, 299)])
    found = lags_by_name(new, events_at(times[300:], y[300:], a[300:]))
    assert (found["lag(y,5)"] == y[293:-7]).all() and (found["lag(b,1)"] == a[297:-3]).all()


def test_only_changed_pasts_are_saved():
    state = started(horizon="2h")
    forecasting.learn(state, events_at([START] * 3, keys=["p", "q", "r"]))
    list(state.parts(state.models.take_changed()))
    forecasting.learn(state, events_at([START + 1], keys=["q"]))
    state.delete_models(["r"])
    parts = dict(state.parts(state.models.take_changed()))
    pasts = {name: data is not None for name, data in parts.items() if name.startswith("past/")}
    assert pasts == {'past/"q"': True, 'past/"r"': False}
    assert state.past.waiting == 3 and state.metadata.outcomes == {"skipped": 1}


def test_a_damaged_past_is_refused_or_harmless():
    times, y, a = demand(60)
    state = started(lag=("y:24h",), rolling=("a:3",), horizon="2h")
    forecasting.learn(state, events_at(times[:10], y[:10], a[:10]))
    parts, random, refused = dict(state.parts()), np.random.default_rng(0), 0
    for _ in range(200):
        damaged = bytearray(parts["past/null"])
        damaged[random.integers(len(damaged))] = random.integers(256)
        try:
            loaded = State.from_parts((parts | {"past/null": bytes(damaged)}).items())
        except DamagedError:
            refused += 1
        else:
            assert len(said(loaded, events_at(times[10:], y[10:], a[10:]))) == 50
    assert refused
