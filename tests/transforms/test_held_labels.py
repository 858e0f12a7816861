"""Late labels with lags, a horizon or a default, from the join to the models."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from streamfit import forecasting
from streamfit.events import Events, Schema
from streamfit.transforms.join import JoinLimits
from tests.support.pasts import DAY, HOUR, START, demand, events_at, restarted, said, started

JOINED = {"id": "id", "label_timeout": "10h"}


def messages(times, y, a, delays):
    """Features and labels in order of time. A label with a NaN delay never comes."""
    count, comes = len(times), np.flatnonzero(~np.isnan(delays))
    rows = np.concatenate([np.arange(count), comes])
    sent = np.concatenate([times, times[comes] + delays[comes].astype(np.int64)])
    is_label = np.arange(len(rows)) >= count
    x, ids = np.where(is_label, np.nan, a[rows])[:, None], rows.astype(str).astype(object)
    events = Events(x, np.where(is_label, y[rows], np.nan), None, sent, None, (), ids, is_label)
    return events[np.argsort(sent, kind="stable")]


def play(state, events, cuts=()):
    """For each step: the id, the label, the prediction and the features. Also the outcomes."""
    fields, steps, outcomes = state.metadata.fields, [], Counter()
    limits, edges = JoinLimits(fields.timeout_ms, 10_000), [0, *cuts, len(events)]
    for rows in map(slice, edges, edges[1:]):
        joined = state.open_join().pair(events[rows], limits, default=fields.default_label)
        learned = forecasting.learn(state, joined.events, joined.slots)
        found = learned.events
        value = learned.outcome.predictions.value
        steps.append(np.column_stack([found.id.astype(int), found.y, value, found.x]))
        outcomes += Counter(joined.outcomes, learned=learned.outcome.learned)
        state = restarted(state) if cuts else state
    return np.concatenate(steps), outcomes, state


def delayed(count):
    """Up to six hours, but the first label is the first to come."""
    return HOUR * (0.5 + np.random.default_rng(0).integers(0, 6, count) * (np.arange(count) > 0))


def test_a_lag_sees_only_labels_that_have_come_and_is_learned_as_it_was_predicted():
    (times, y, a), delays = demand(500), delayed(500)
    steps, *_ = play(started(fields=JOINED, lag=("y:1", "a:1")), messages(times, y, a, delays))
    asked, answered = steps[np.isnan(steps[:, 1])], steps[~np.isnan(steps[:, 1])]
    for row in range(10, 500):
        assert asked[row, 4:].tolist() == [y[times + delays < times[row]][-1], a[row - 1]]
    answered = answered[answered[:, 0].argsort()]
    assert (answered[10:, 2:] == asked[10:, 2:]).all()
    assert answered[:, 4].min() > 50


def test_labels_that_come_within_the_horizon_might_as_well_be_prompt():
    times, y, a = demand(600)
    options = {"auto_terms": True, "horizon": "24h"}
    steps, outcomes, _ = play(
        started(fields=JOINED, **options), messages(times, y, a, delayed(600))
    )
    expected = said(prompt := started(**options), events_at(times, y, a))
    assert outcomes["learned"] == 600 - prompt.past.waiting
    assert (steps[np.isnan(steps[:, 1]), 2] == expected[:, 0]).all()
    answered = steps[~np.isnan(steps[:, 1])]
    assert (answered[:, 2] == expected[answered[:, 0].astype(int), 0]).all()


@pytest.mark.parametrize("default", [None, 0.0])
@pytest.mark.parametrize("horizon", [None, "3h"])
def test_batches_and_restarts_change_no_bit(horizon, default):
    (times, y, a), random = demand(1500), np.random.default_rng(1)
    times = times // (2 * HOUR) * 2 * HOUR + 2 * DAY * (np.arange(1500) > 700)
    events = messages(times, y, a, np.where(random.random(1500) < 0.3, np.nan, delayed(1500)))
    options = {
        "fields": JOINED | {"default_label": default},
        "auto_terms": True,
        "horizon": horizon,
    }
    expected, outcomes, whole = play(started(**options), events)
    found = play(started(**options), events, sorted(set(random.integers(1, len(events), 40))))
    np.testing.assert_array_equal(found[0], expected)
    assert found[1] == outcomes and found[2].models.export(None) == whole.models.export(None)


@pytest.mark.parametrize("share", [0, 0.002, 0.2])
def test_events_without_a_label_get_the_default_and_keep_their_order(share):
    times, clicked = START + 60_000 * np.arange(5000), np.random.default_rng(0).random(5000) < share
    events = messages(times, np.ones(5000), np.zeros(5000), np.where(clicked, HOUR, np.nan))
    steps, outcomes, state = play(started(fields=JOINED | {"default_label": 0.0}), events)
    ids, labels = steps[~np.isnan(steps[:, 1]), :2].T
    assert 5000 - 2 * 600 - 128 < len(ids) <= 5000 - 600
    assert (ids == np.arange(len(ids))).all() and (labels == clicked[: len(ids)]).all()
    assert outcomes == {"learned": len(ids), "defaulted": np.count_nonzero(labels == 0)}
    forecasting.conclude(state)
    assert 540 <= len(state.join) <= 602
    assert state.metadata.outcomes["learned"] == 5000 - len(ids) - len(state.join)


def test_a_label_counts_once_and_only_in_time_however_it_comes():
    times = START + HOUR * np.arange(200)
    delays = np.where(np.arange(200) < 3, [-HOUR / 2, HOUR / 2, 100 * HOUR, *[0] * 197], np.nan)
    events = messages(times, np.ones(200), np.zeros(200), delays)
    events = events[np.insert(np.arange(len(events)), 4, 3)]
    events = replace(events, y=np.where(events.id == "5", 7.0, events.y))
    steps, outcomes, _ = play(started(fields=JOINED | {"default_label": -1.0}), events)
    assert steps[~np.isnan(steps[:, 1]), 1][:7].tolist() == [1, 1, -1, -1, -1, 7, -1]
    assert (outcomes["repeat"], outcomes["orphan"]) == (1, 1)


def test_waiting_features_are_carried_by_name():
    times, y, a = demand(30)
    *_, state = play(started(fields=JOINED, lag=("a:1",)), messages(times, y, a, y * np.nan))
    state.join.carry(Schema(("new", "b"), ("c",)), ("lag(y,1)", "lag(b,1)"), {"a": "b"})
    label = Events(np.ones((1, 2)), y[:1], time=times[-1:], id=np.array(["29"], object))
    label = replace(
        label, categories=(events_at([0], keys=["p"]).key,), label_only=np.ones(1, bool)
    )
    joined = state.join.pair(label, JoinLimits(DAY, 100))
    np.testing.assert_array_equal(joined.events.x, [[np.nan, a[29]]])
    np.testing.assert_array_equal(state.join.lags[joined.slots], [[np.nan, a[28]]])
