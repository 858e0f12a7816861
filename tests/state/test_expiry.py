"""What `--expire-after` drops, and what it must not."""

import gc
import sys

import numpy as np
import pytest

from streamfit import Learner, forecasting
from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.events import Events, Schema
from streamfit.state.state import Metadata, RequestedOptions, State, summarise
from tests.support.commands import streamfit, write_lines
from tests.support.models import levels_of, linear, text

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
START = 1_700_000_000_000


def started(categories=(), expire_after="1h", **options):
    fields = FieldOptions(categorical=categories, key=("k",), time="t")
    state = State(Metadata(ModelOptions(expire_after=expire_after, **options), fields))
    state.start_models(Schema(("x1", "x2", "x3"), categories))
    return state


def events_at(times, keys, *levels):
    x, y = linear(len(times))
    times = START + np.asarray(times, np.int64)
    return Events(x, y, time=times, key=text([*keys]), categories=tuple(map(levels_of, levels)))


def learn(state, events):
    return forecasting.learn(state, events).outcome.predictions.value


def steady(state, key, start, stop):
    times = range(start, stop, MINUTE // 2)
    learn(state, events_at(times, [key] * len(times)))


def test_a_key_goes_once_it_has_been_idle_for_so_long_and_may_begin_again():
    state = started()
    steady(state, "idle", 0, HOUR)
    steady(state, "busy", HOUR, 2 * HOUR - MINUTE)
    assert state.models.keys() == ["idle", "busy"]
    dict(state.parts(state.models.take_changed()))
    steady(state, "busy", 2 * HOUR, 2 * HOUR + 10 * MINUTE)
    changes = dict(state.parts(state.models.take_changed()))
    assert changes['model/"idle"'] is None and changes['seen/"idle"'] is None
    assert state.models.keys() == ["busy"] and state.metadata.expired["keys"] == 1
    steady(state, "idle", 2 * HOUR + 10 * MINUTE, 2 * HOUR + 11 * MINUTE)
    assert state.models.summary("idle")["events"] == 2


def test_a_gap_in_the_stream_counts_once_enough_events_confirm_it():
    state = started()
    steady(state, "idle", 0, HOUR)
    learn(state, events_at([9 * DAY], ["early"]))
    steady(state, "busy", 9 * DAY, 9 * DAY + 30 * MINUTE)
    assert state.models.keys() == ["early", "busy"]


def test_wrong_clocks_drop_nothing_and_keep_no_key_for_ever():
    state = started()
    steady(state, "a", 0, HOUR)
    learn(state, events_at([HOUR + 59 * MINUTE, HOUR, *[30_000 * DAY] * 40], "a" * 2 + "z" * 40))
    learn(state, events_at([-START] * 40 + [2**62], "o" * 40 + "z"))
    steady(state, "b", HOUR, HOUR + 50 * MINUTE)
    assert state.models.keys() == ["a", "z", "o", "b"]
    steady(state, "b", HOUR + 50 * MINUTE, 4 * HOUR)
    assert state.models.keys() == ["b"]


def test_old_events_that_are_sent_again_cost_no_model():
    state = started()
    steady(state, "a", 0, HOUR)
    steady(state, "b", -30 * DAY, -30 * DAY + 3 * HOUR)
    steady(state, "c", HOUR, HOUR + 40 * MINUTE)
    assert state.models.keys() == ["a", "b", "c"]


def test_an_idle_level_goes_and_makes_room_for_another():
    state, count = started(("zone",), max_levels=3), 3000
    zones = ["old" if i < 500 and i % 3 == 0 else "ab"[i % 2] for i in range(count)]
    zones[2500::3] = ["new"] * len(zones[2500::3])
    learn(state, events_at(np.arange(count) * 5000, ["k"] * count, zones))
    assert sorted(level.name for level in state.models.levels("k")) == ["a", "b", "new"]
    assert state.metadata.expired == {"keys": 0, "levels": 1}


@pytest.mark.parametrize("size", [1, 37, 900])
def test_batches_and_restarts_change_no_bit(size):
    rng, count = np.random.default_rng(0), 900 if size == 1 else 4000
    times = np.cumsum(
        rng.choice([0, 20_000, 5 * HOUR, -3 * HOUR], count, p=[0.3, 0.696, 0.003, 0.001])
    )
    times += rng.integers(-5 * MINUTE, 0, count) + 400 * DAY * (rng.random(count) < 0.01)
    drift = np.arange(count) // 150
    events = events_at(times, rng.zipf(1.5, count) % 30 + drift // 4, rng.zipf(2, count) + drift)
    whole, cut = (started(("zone",), max_models=15, max_levels=8) for _ in range(2))
    expected, found = learn(whole, events), []
    for start in range(0, count, size):
        found.append(learn(cut, events[start : start + size]))
        if start % 3 == 0 and (size > 1 or start % 90 == 0):
            cut = State.from_parts(cut.parts())
    assert np.concatenate(found).tobytes() == expected.tobytes()
    assert dict(cut.parts()) == dict(whole.parts()) and min(whole.metadata.expired.values()) > 5


def test_times_from_an_earlier_use_of_the_option_are_not_trusted():
    def resumed(state, expire_after):
        model, given = ModelOptions(expire_after=expire_after), frozenset({"expire_after"})
        return State.from_parts(state.parts(), RequestedOptions(model, FieldOptions(), given))

    state = started()
    steady(state, "a", 0, HOUR)
    state = resumed(state, None)
    steady(state, "a", DAY, DAY + HOUR)
    assert not any(name.startswith("seen/") for name, _ in state.parts())
    state = resumed(state, "1h")
    steady(state, "b", DAY + HOUR, DAY + HOUR + 50 * MINUTE)
    assert state.models.keys() == ["a", "b"]
    steady(state, "b", DAY + HOUR + 50 * MINUTE, DAY + 3 * HOUR)
    assert state.models.keys() == ["b"]


def test_passing_keys_leave_nothing_behind():
    state, blocks = started(), []
    for first in range(0, 30_000, 5000):
        rows = np.arange(first, first + 5000)
        learn(state, events_at(rows * 2000, rows // 2))
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert len(state.models) < 1100 and state.metadata.expired["keys"] > 13_900
    assert blocks[-1] - blocks[1] < 2000


def test_a_full_service_names_the_option_and_is_cured_by_it(tmp_path):
    def replay(first, *options):
        rows = range(first, first + 3000)
        events = [{"x": i % 5, "y": i % 3, "k": f"k{i // 3}", "t": START + i * 1000} for i in rows]
        path = write_lines(tmp_path / f"{first}.jsonl", events)
        common = "--key", "k", "--time", "t", "--max-models", "100", "--state", tmp_path / "state"
        return streamfit("replay", path, *common, "--json", *options)

    full = replay(0)
    assert full.summary["rejects"] == {"too_many_models": 2700} and "--expire-after" in full.stderr
    replay(3000, "--expire-after", "2m")
    before, last = replay(6000).summary, replay(9000).summary
    assert last["rejects"] == before["rejects"] and len(last["models"]) < 50


def shoppers(start, stop, first_level, every=5000):
    """Each of 300 users comes every 25 minutes."""
    times = np.arange(start, stop, every)
    return events_at(times, ["k"] * len(times), first_level + times // every % 300)


def users(state):
    return {int(cell["at"][0]) for cell in state.models.cells("k", "user")}


def test_idle_levels_leave_a_table_and_take_their_room_with_them():
    state = started(("user",))
    learn(state, shoppers(0, 2 * HOUR, 0))
    learn(state, shoppers(2 * HOUR, 2 * HOUR + 30 * MINUTE, 200))
    assert users(state) == {*range(500)}
    learn(state, shoppers(2 * HOUR + 30 * MINUTE, 3 * HOUR + 10 * MINUTE, 200))
    assert users(state) == {*range(200, 500)}
    assert summarise([state])["dropped_as_idle"] == {"keys": 0, "levels": 200}
    size = len(state.models.export("k"))
    for hour in range(4, 12):
        learn(state, shoppers(hour * HOUR - 50 * MINUTE, hour * HOUR + 10 * MINUTE, 1000 * hour))
    assert len(users(state)) < 700 and len(state.models.export("k")) < 3 * size


def test_a_wrong_time_old_events_and_a_pause_cost_a_table_no_level():
    state = started(("user",))
    learn(state, shoppers(0, 2 * HOUR, 0))
    learn(state, events_at([-START], "k", [7]))
    learn(state, shoppers(2 * HOUR, 2 * HOUR + 10 * MINUTE, 0))
    learn(state, shoppers(-DAY, -DAY + 3 * HOUR, 300))
    learn(state, shoppers(2 * HOUR + 10 * MINUTE, 2 * HOUR + 40 * MINUTE, 0))
    assert users(state) >= {*range(300)}
    state.metadata.repairs.paused.put("k", True)
    learn(state, shoppers(2 * HOUR + 40 * MINUTE, 6 * HOUR, 0))
    state.metadata.repairs.paused.put("k", False)
    learn(state, shoppers(6 * HOUR, 6 * HOUR + 10 * MINUTE, 0))
    assert users(state) >= {*range(300)}


def test_keys_that_get_no_model_are_not_remembered():
    state = started(max_models=5)
    learn(state, events_at(np.arange(3000), np.arange(3000)))
    assert sum(name.startswith("seen/") for name, _ in state.parts()) == 5


@pytest.mark.parametrize(
    "options",
    [
        ("--id", "id", "--label-timeout", "5m"),
        ("--lag", "y:1", "--horizon", "1m", "--curve", "x"),
    ],
)
def test_late_labels_and_lags_give_the_same_bits_in_any_batches(tmp_path, options):
    rng, stream = np.random.default_rng(0), []
    for i, (x, key, wait) in enumerate(rng.integers(9, size=(2000, 3)).tolist()):
        event = {"id": i, "x": x, "k": f"k{key + i // 20}", "t": START + i * 2000}
        label = {"id": i, "y": x + key, "t": event["t"] + wait * 30_000}
        stream += [event, label] if "--id" in options else [event | {"y": x + key}]
    stream.sort(key=lambda event: event["t"])

    def replayed(size):
        starts, state = range(0, len(stream), size), tmp_path / str(size)
        files = [write_lines(tmp_path / f"{size}-{n}.jsonl", stream[n : n + size]) for n in starts]
        common = "-x", "x", "--key", "k", "--time", "t", "--expire-after", "90s", "--json"
        return streamfit("replay", *files, *common, *options, "--state", state).summary

    assert (whole := replayed(len(stream))) == replayed(170)
    assert whole["dropped_as_idle"]["keys"] > 80 and len(whole["models"]) < 25


def test_the_library_drops_idle_keys_and_still_counts_their_events():
    learner = Learner(["x"], key="k", time="t", expire_after="1m", lag="y:1")
    rows = [{"x": i % 7, "k": f"k{i // 10}", "t": START + 1000 * i} for i in range(600)]
    assert len(learner.learn_details(rows[:590], range(590))["time"]) == 590
    for row in rows[590:]:
        learner.learn_one(row, 1)
    summary = learner.summary()
    assert summary["events"]["learned"] == 600 and len(summary["models"]) == 7
