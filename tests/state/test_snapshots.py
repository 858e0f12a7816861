"""Which earlier states are kept, and what a folder does to keep them."""

import errno
import itertools
import shutil
from pathlib import Path
from unittest import mock

import pytest

from streamfit.runtime.store import FolderStore
from streamfit.state import checkpoint, folder
from streamfit.state.repairs import Snapshot
from streamfit.state.snapshots import HOUR, MOST, SPAN, surplus
from tests.support.web import FedService

MINUTE = 60_000


def lived(hours, every, budget, reasons=None):
    """The snapshots of size 1 that are kept at each commit of a long run."""
    kept = []
    for time in range(0, hours * HOUR, every):
        kept.append(Snapshot(time, (reasons or {}).get(time, ""), 0, 1))
        gone = surplus(kept, budget, time + every)
        kept = [snapshot for snapshot in kept if snapshot not in gone]
        yield time, kept


def test_the_previous_one_is_kept_and_spaced_ones_that_reach_back_two_days():
    for time, kept in lived(150, 2 * MINUTE, budget=1000):
        assert kept[-1].time == time and len(kept) <= MOST
        assert time - 2 * SPAN <= kept[0].time <= max(0, time + 2 * MINUTE - SPAN)
        for older, newer in itertools.pairwise(kept):
            assert newer.time - older.time <= (time - newer.time) / 2 + HOUR / 2


@pytest.mark.parametrize("budget", [2, 5])
def test_a_small_budget_holds_and_no_snapshot_stays_for_ever(budget):
    reaches = []
    for time, kept in lived(300, 30 * MINUTE, budget):
        assert len(kept) <= budget and kept[-1].time == time
        reaches.append(time - kept[0].time)
    assert 6 * HOUR < max(reaches) <= 2 * SPAN


def test_no_budget_takes_the_newest_or_the_way_back_from_the_latest_repair():
    *_, (time, kept) = lived(
        10, MINUTE, 0.5, {HOUR: "drop", 2 * HOUR: "migration", 3 * HOUR: "run"}
    )
    assert [snapshot.time for snapshot in kept] == [2 * HOUR, time]


def test_many_repairs_do_not_push_out_yesterday():
    drops = dict.fromkeys(range(29 * HOUR, 30 * HOUR, MINUTE), "drop")
    *_, (_, kept) = lived(30, MINUTE, 1000, {20 * HOUR: "migration"} | drops)
    assert sum(snapshot.time < 24 * HOUR for snapshot in kept) >= 4
    assert "migration" in [snapshot.before for snapshot in kept]


def test_repairs_of_a_state_that_has_rested_for_a_week_leave_its_snapshots():
    *_, (time, kept) = lived(10, HOUR, 1000)
    later = time + 168 * HOUR
    kept += [Snapshot(time + HOUR, "rollback", 0, 1), Snapshot(later, "rollback", 0, 1)]
    assert surplus(kept, 1000, later) == []


class Saving:
    def __init__(self, path, budget=1e9):
        self.store, self.service = FolderStore(path, budget), FedService()

    def commit(self, events=10):
        self.store.stage(self.service.learn(events).state, [])()
        return [kept.events for kept in self.store.snapshots.listed(self.service.state)]


def test_a_folder_keeps_each_replaced_checkpoint_unless_it_is_the_same(tmp_path):
    saving = Saving(tmp_path)
    assert [saving.commit(), saving.commit(), saving.commit(0)] == [[], [10], [10]]
    assert saving.commit() == [10, 20]
    files = sorted((tmp_path / "snapshots").iterdir())
    assert [folder.load(file).metadata.outcomes["learned"] for file in files] == [10, 20]


def test_a_folder_keeps_to_its_budget(tmp_path):
    (saving := Saving(tmp_path, 0)).commit(150)
    assert saving.commit() == [] and not (tmp_path / "snapshots").exists()
    saving.store.snapshots.budget = 3.5 * (tmp_path / "checkpoint").stat().st_size
    assert [len(saving.commit(1)) for _ in range(5)] == [1, 2, 3, 3, 3]


def test_a_file_system_without_links_gets_copies(tmp_path):
    saving = Saving(tmp_path)
    with mock.patch.object(Path, "hardlink_to", side_effect=OSError(errno.EPERM, "no links")):
        assert [saving.commit(), saving.commit()] == [[], [10]]


def test_snapshots_give_way_when_the_disk_fills(tmp_path):
    saving, encode = Saving(tmp_path), checkpoint.encode
    assert [saving.commit() for _ in range(4)][-1] == [10, 20, 30]

    def with_room_for_two_snapshots(parts):
        if len(list((tmp_path / "snapshots").iterdir())) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return encode(parts)

    with (
        mock.patch.object(checkpoint, "encode", with_room_for_two_snapshots),
        mock.patch.object(shutil, "disk_usage", return_value=mock.Mock(free=0)),
    ):
        assert saving.commit() == [40]
    assert folder.load(tmp_path).metadata.outcomes["learned"] == 50
