import tracemalloc

import numpy as np
import pytest

from streamfit.runtime import history
from streamfit.runtime.history import REPORT
from tests.support.web import HOUSES, FedService


def past(service, index=0):
    return service.history.past(service.state.models, index, [0, 1, 2])


@pytest.mark.parametrize("count", [1000, 300_000])
def test_a_report_has_hundreds_of_even_points_however_the_events_came(count):
    events = past(FedService(sampling=REPORT).learn(count)).figures[:, 0]
    assert 200 <= len(events) <= history.MAX_FRAMES + 1
    assert (events[0], events[-1]) == (1, count)
    assert np.diff(events).max() <= count / 100


def test_a_live_history_keeps_its_start_and_is_densest_at_its_end(monkeypatch):
    monkeypatch.setattr(history, "MAX_FRAMES", 40)
    monkeypatch.setattr(history, "_FRAME_SECONDS", 0)
    monkeypatch.setattr(history, "_SHARE_OF_TIME", 1e9)
    service = FedService()
    for _ in range(1000):
        service.learn(1)
    events = past(service).figures[:, 0]
    assert (len(events), events[0], events[-1]) == (40, 1, 1000)
    assert np.diff(events)[-3:].max() <= 3
    assert np.diff(events).max() < 300


def test_watching_changes_no_model():
    watched, unwatched = FedService(sampling=REPORT), FedService(sampling=None)
    assert watched.drift().state.models.export(None) == unwatched.drift().state.models.export(None)


def test_many_keys_stay_within_the_budget(monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 1 << 20)
    keys = [f"k{i}" for i in range(2000)]
    service = FedService(keyed=True, sampling=REPORT).learn(2000, keys=keys)
    tracemalloc.start()
    for _ in range(100):
        service.learn(4000, keys=keys)
    kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, history.__file__)])
    tracemalloc.stop()
    # The frames, and 20 bytes for each recent prediction.
    assert sum(stat.size for stat in kept.statistics("filename")) < (1 << 20) + 20 * 200_000
    assert len(past(service, 0).time) >= 8
    assert past(service, 1999).figures[-1, 0] == 201


def test_a_key_sees_only_its_own_latest_predictions():
    service = FedService(keyed=True).learn(2000, keys=["a"])
    service.learn(100, dict.fromkeys(HOUSES, 1000), keys=["b"]).learn(10, keys=["a"])
    actual, predicted = service.history.pairs("a")
    assert len(actual) == history.PAIRS
    assert np.abs(actual - predicted).max() < 10
    assert service.history.pairs("b").shape == (2, 100)


def test_frames_are_at_the_time_of_their_events():
    times = 1_700_000_000_000 + 1000 * np.arange(5000)
    found = past(FedService(sampling=REPORT).learn(5000, time=times))
    assert found.time == pytest.approx(times[found.figures[:, 0].astype(int) - 1], abs=2000)


def test_a_level_has_no_past_before_it_came():
    service = FedService(sampling=REPORT, fields={"features": ("a",), "categorical": ("zone",)})
    for zones in ("ab", "abc"):
        service.send([{"a": i % 5, "zone": zones[i % len(zones)], "y": i % 7} for i in range(300)])
    models = service.state.models
    found = service.history.past(models, 0, [models.coefficient_names(None).index("zone=c")])
    assert np.isnan(found.thetas[found.figures[:, 0] <= 300]).all()
    assert np.isfinite(found.thetas[-1, 0, 0])


def test_a_model_keeps_its_past_when_an_older_one_is_deleted():
    service = FedService(keyed=True, sampling=REPORT).learn(500, keys=["old"])
    service.learn(300, keys=["kept"])
    before = past(service, 1)
    service.state.delete_models(["old"])
    np.testing.assert_array_equal(past(service, 0).thetas, before.thetas)
    service.learn(7, keys=["old"])
    assert past(service, 1).figures[:, 0].max() == 7
