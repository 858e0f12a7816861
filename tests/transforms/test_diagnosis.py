"""What cannot be saved is loud."""

import numpy as np
import pytest

from streamfit.events import Events, Schema
from streamfit.transforms import diagnosis
from streamfit.transforms.diagnosis import LabelMonitor
from streamfit.transforms.join import Join, JoinLimits
from tests.support.commands import streamfit, write_lines
from tests.support.late_labels import (
    HOUR,
    JOINING,
    MINUTE,
    bulk_loaded,
    pairs,
    shifted,
    write_recordings,
)

FEATURES, LABELS = pairs(20_000)


def replay(folder, features, labels, *options):
    """The warnings while it ran, and the closing one."""
    result = streamfit("replay", *write_recordings(folder, (features, labels)), *JOINING, *options)
    assert result.code == 0
    *running, closing = [line for line in result.stderr.splitlines() if "WARNING" in line]
    return "\n".join(running), closing


@pytest.mark.parametrize(("hours", "words"), [(2, "about 2h after"), (-2, "about 2h before")])
def test_a_clock_that_is_hours_off_is_named(tmp_path, hours, words):
    running, closing = replay(tmp_path, FEATURES, shifted(LABELS, hours * HOUR))
    assert words in running and "check the producers' clocks" in running
    assert "of 20,000 labels were learned" in closing and words in closing


def test_ids_that_never_match_are_named(tmp_path):
    other = [r._replace(value=r.value | {"id": r.value["id"].upper()}) for r in LABELS]
    running, closing = replay(tmp_path, FEATURES, other)
    assert "spell --id alike" in running
    assert "only 0 of 20,000 labels were learned: their ids have not come" in closing


def test_labels_of_features_from_before_the_start_are_named(tmp_path):
    features, labels = pairs(5000, delay=5 * MINUTE)
    running, _ = replay(tmp_path, features[1000:], labels + LABELS[-6000:])
    assert "before the point at which reading began" in running.splitlines()[0]


def test_a_backlog_that_does_not_fit_is_named(tmp_path):
    """Without --time, nothing tells that these were not written as they happened."""
    _, closing = replay(tmp_path, *bulk_loaded((FEATURES, LABELS)), "--max-waiting=5000")
    assert "of 20,000 labels were learned" in closing and "raise --max-waiting" in closing


def test_labels_far_out_of_order_are_named(tmp_path):
    by_shop = [record for shop in range(5) for record in LABELS[shop::5]]
    running, closing = replay(tmp_path, FEATURES, by_shop)
    assert "sort them by time" in running and "sort them by time" in closing


@pytest.mark.parametrize(("side", "words"), [(FEATURES, "had no 'y'"), (LABELS, "no features")])
def test_an_input_that_is_missing_is_named(tmp_path, side, words):
    file = write_lines(tmp_path / "a", [record.value for record in side[:1000]])
    lines = streamfit("replay", file, *JOINING, "--time=at").stderr.splitlines()
    assert "nothing is being learned" in lines[-2] and words in lines[-2] and words in lines[-1]


def test_an_id_that_is_not_unique_is_named(tmp_path):
    shared = (
        [r._replace(value=r.value | {"id": i % 7}) for i, r in enumerate(side[:2000])]
        for side in (FEATURES, LABELS)
    )
    _, closing = replay(tmp_path, *shared)
    assert "of 2,000 labels were learned" in closing and "--id is unique" in closing


def test_labels_without_a_time_are_not_said_to_be_misdated(tmp_path):
    files = [
        write_lines(tmp_path / "f", [r.value for r in FEATURES[:5000]]),
        write_lines(tmp_path / "l", [{"id": r.value["id"], "y": 1} for r in LABELS[:5000]]),
    ]
    result = streamfit("replay", *files, *JOINING, "--time=at", "--max-waiting=1000")
    closing = result.stderr.splitlines()[-1]
    assert "of 5,000 labels were learned" in closing and "raise --max-waiting" in closing


def test_features_that_mostly_get_no_label_are_no_problem(tmp_path):
    files = write_recordings(tmp_path, (FEATURES, LABELS[::20]))
    result = streamfit("replay", *files, *JOINING)
    assert result.summary["events"]["learned"] == 1000 and "WARNING" not in result.stderr
    assert result.summary["events"]["expired"] > 17_000


def test_a_loss_is_a_problem_until_a_while_after_it_has_ended(monkeypatch):
    monitor, join, now = LabelMonitor(), Join(Schema(())), [0.0]
    monkeypatch.setattr(diagnosis.time, "monotonic", lambda: now[0])

    def send(start, label_prefix):
        times = np.arange(start, start + 1000).repeat(2)
        is_label = np.arange(2000) % 2 == 1
        ids = np.array(
            [f"{label_prefix * i}{t}" for t, i in zip(times, is_label.tolist(), strict=True)],
            object,
        )
        y = np.where(is_label, 1.0, np.nan)
        events = Events(np.empty((2000, 0)), y, time=times, id=ids, label_only=is_label)
        monitor.note_join(join, join.pair(events, JoinLimits(10, 10_000)), events, None, 10)
        return monitor.problem()

    assert [send(0, ""), send(1000, "other")] == [None, "unmatched"]
    now[0] = 10_000.0
    assert [monitor.problem(), send(2000, ""), send(3000, "")] == ["unmatched"] * 3
    now[0] += diagnosis.HOLD_SECONDS + 1
    assert monitor.problem() is None


def test_only_a_long_run_of_requests_is_a_problem():
    monitor, requests = LabelMonitor(), np.full(999, np.nan)
    for y, problem in [
        (np.r_[requests, 1, requests], None),
        (requests[:1], "no_labels"),
        (np.r_[1, requests], None),
    ]:
        monitor.note_targets(y)
        assert monitor.problem() == problem
