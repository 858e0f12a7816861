import tracemalloc

import numpy as np
import pytest

from streamfit.runtime import history, recent
from streamfit.runtime.history import REPORT
from streamfit.state.history import saved
from tests.support.web import HOUSES, FedService


def past(service, key=None):
    return service.history.past(service.state, key)


def saved_bytes(service):
    return sum(len(data) for name, data in service.state.parts() if name.startswith("history/"))


@pytest.fixture
def point_for_each_batch(monkeypatch):
    monkeypatch.setattr(history, "_SECONDS_APART", 0)
    monkeypatch.setattr(history, "_POINTS_A_SECOND", np.inf)


@pytest.mark.parametrize("count", [1000, 300_000])
def test_a_report_has_hundreds_of_even_points_however_the_events_came(count):
    events = past(FedService(sampling=REPORT).learn(count))[0]["events"]
    assert 200 <= len(events) <= saved.MAX_POINTS + 1
    assert (events[0], events[-1]) == (1, count)
    assert np.diff(events).max() <= count / 100


def test_a_live_history_keeps_its_start_and_is_densest_at_its_end(
    monkeypatch, point_for_each_batch
):
    monkeypatch.setattr(saved, "MAX_POINTS", 40)
    service = FedService()
    for _ in range(1000):
        service.learn(1)
    events = past(service)[0]["events"]
    assert 30 <= len(events) <= 41
    assert (events[0], events[-1]) == (1, 1000)
    assert np.diff(events)[-3:].max() <= 3
    assert np.diff(events).max() < 300


def test_watching_changes_no_model():
    watched, unwatched = FedService(sampling=REPORT), FedService(sampling=None)
    assert watched.drift().state.models.export(None) == unwatched.drift().state.models.export(None)
    assert [name for name, _ in unwatched.state.parts()] == ["head", "model/null"]


def test_many_keys_stay_within_the_memory_and_the_disk(monkeypatch, point_for_each_batch):
    monkeypatch.setattr(history, "MAX_BYTES", budget := 1 << 19)
    monkeypatch.setattr(recent, "MAX_EVENTS", room := 10_000)
    keys = [f"k{i}" for i in range(600)]
    service = FedService(keyed=True).learn(600, keys=keys[:1])
    tracemalloc.start()
    for count in (2, 2, 20, 200, *[300] * 20, 600, 600):
        service.learn(1200, keys=keys[:count])
        assert saved_bytes(service) < budget
    ours = [
        tracemalloc.Filter(True, name) for name in ("*/history/*", "*/history.py", "*/recent.py")
    ]
    kept = tracemalloc.take_snapshot().filter_traces(ours)
    tracemalloc.stop()
    assert sum(stat.size for stat in kept.statistics("filename")) < 1.15 * budget + 20 * room
    assert len(past(service, "k0")[0]["events"]) >= 3
    assert past(service, "k599")[0]["events"].tolist() == [4]


def test_a_commit_sends_only_the_traces_that_changed_and_they_grow_at_their_end(
    point_for_each_batch,
):
    service = FedService(keyed=True).learn(900, keys="abc").learn(900, keys="abc")
    state = service.state
    before = dict(state.parts(state.models.take_changed()))
    service.learn(10, keys="b")
    state.delete_models("c")
    parts = dict(state.parts(state.models.take_changed()))
    assert {name for name in parts if name.startswith("history")} == {'history/"b"', 'history/"c"'}
    assert parts['history/"b"'].startswith(before['history/"b"'])
    assert parts['history/"c"'] is None


@pytest.mark.parametrize("sampling", [REPORT, history.LIVE])
def test_a_key_sees_only_its_own_latest_predictions(sampling):
    service = FedService(keyed=True, sampling=sampling).learn(2000, keys=["a"])
    service.learn(100, dict.fromkeys(HOUSES, 1000), keys=["b"]).learn(10, keys=["a"])
    latest = service.history.latest(service.state, "a")
    assert len(latest["actual"]) == recent.PER_KEY
    assert np.abs(latest["actual"] - latest["predicted"]).max() < 10
    assert len(service.history.latest(service.state, "b")["actual"]) == 100


def test_a_report_keeps_the_predictions_of_a_key_that_came_long_ago(monkeypatch):
    monkeypatch.setattr(recent, "MAX_EVENTS", 2000)
    service = FedService(keyed=True, sampling=REPORT).learn(500, keys=["a"])
    before = service.history.latest(service.state, "a")
    service.learn(9000, keys="bc")
    np.testing.assert_equal(service.history.latest(service.state, "a"), before)


def test_points_are_at_the_time_of_their_events_despite_a_wrong_clock():
    times = 1_700_000_000_000 + 1000 * np.arange(5000)
    wrong = np.where(np.arange(5000) == 99, 0, times)
    figures, _ = past(FedService(sampling=REPORT).learn(5000, time=wrong))
    assert 100 in figures["events"] or 99 in figures["events"] or 101 in figures["events"]
    assert figures["time"] == pytest.approx(times[figures["events"].astype(int) - 1], abs=20_000)


def test_without_times_an_alarm_has_its_own_point_and_a_silence_moves_none():
    service = (
        FedService(keyed=True).learn(600, keys=[f"k{i}" for i in range(60)]).drift(keys=["worn"])
    )
    first, second = (service.history.past(service.state, "worn")[0] for _ in range(2))
    assert np.array_equal(first["clock"], second["clock"])
    [raised] = service.state.history.journal.alarms
    following = first["clock"][first["events"].searchsorted(raised.event)]
    assert raised.at * 1000 <= following < first["clock"][-1]


def test_a_level_has_no_past_before_it_came():
    service = FedService(sampling=REPORT, fields={"features": ("a",), "categorical": ("zone",)})
    for zones in ("ab", "abc"):
        service.send([{"a": i % 5, "zone": zones[i % len(zones)], "y": i % 7} for i in range(300)])
    figures, thetas = past(service)
    names = service.state.models.coefficient_names(None)
    late = thetas[names.index("zone=c"), 0]
    assert np.isnan(late[figures["events"] <= 300]).all() and np.isfinite(late[-1])
    assert np.isfinite(thetas[names.index("a"), 0]).all()


def test_a_model_keeps_its_past_when_another_is_deleted():
    service = FedService(keyed=True, sampling=REPORT).learn(500, keys=["old"])
    before = past(service.learn(300, keys=["kept"]), "kept")[1]
    service.state.delete_models(["old"])
    np.testing.assert_array_equal(past(service, "kept")[1], before)
    service.learn(7, keys=["old"])
    assert past(service, "old")[0]["events"].max() == 7


def test_a_model_that_goes_back_loses_the_points_beyond(point_for_each_batch):
    service = FedService().learn(1000)
    earlier = service.restarted()
    earlier.state.history = service.learn(5000).state.history
    events = past(earlier.learn(10))[0]["events"]
    assert events[-1] == 1010 and len(events) > 10 and (np.diff(events) >= 0).all()
