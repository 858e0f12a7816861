"""The snapshots of a state folder: earlier checkpoints, in its folder `snapshots`.

A checkpoint is never changed, only replaced. So a hard link keeps it, and nothing is copied. Its
time is the file's, and goes into the link's name, which survives a copy of the folder.
"""

import contextlib
import json
import logging
import math
import os
import re
import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from streamfit.errors import StreamfitError
from streamfit.state import folder, snapshots
from streamfit.state.checkpoint import DamagedError, Part
from streamfit.state.repairs import Snapshot, now, spelled_time
from streamfit.state.state import State
from streamfit.throttle import Throttle

log = logging.getLogger(__name__)

_NAME = re.compile(r"(\d{8}T\d{6}\.\d{3}Z)(?:-before-([a-z]+))?")
_SPARE_BYTES = 100_000_000
"""Left free beside two checkpoints, for the output files."""


class FolderSnapshots:
    """`budget` is in bytes. With 0, none is added, and those that are there are left alone."""

    def __init__(self, path: Path, budget: float) -> None:
        self.budget = budget
        self.is_damaged = False
        """Set by whoever goes on without the checkpoint. It is then put aside, and no snapshot."""
        self._checkpoint, self._folder = path / folder.CHECKPOINT, path / folder.SNAPSHOTS
        self._log = Throttle(log)

    def listed(self, state: State) -> list[Snapshot]:
        return [msgspec.structs.replace(each, events=self._events(each)) for each in self._found()]

    def read(self, snapshot: Snapshot) -> Iterator[Part]:
        try:
            yield from folder.parts_of(self._file(snapshot))
        except FileNotFoundError:
            raise DamagedError("it is no longer kept") from None

    def changed_at(self, state: State) -> float:
        return math.inf if self.is_damaged else self.checkpoint_time()

    def checkpoint_time(self) -> int:
        """The time that the checkpoint will have as a snapshot, which is after all the others'."""
        written = self._checkpoint.stat().st_mtime_ns // 10**6 if self._checkpoint.exists() else 0
        return max([min(written, now()), *(each.time + 1 for each in self._found())])

    def keep(self, before: str) -> None:
        """Keep the checkpoint, which is about to be replaced."""
        if not self._checkpoint.exists():
            return
        if self.is_damaged:
            (aside := self._checkpoint.with_suffix(".damaged")).unlink(missing_ok=True)
            self._link(aside)
        elif self.budget:
            self._folder.mkdir(exist_ok=True)
            self._link(self._file(Snapshot(self.checkpoint_time(), before, None, 0)))
            if before:
                folder.sync(self._folder)

    def thin(self) -> None:
        """Keep to the budget, and leave the disk room for the next checkpoint."""
        if not (self.budget and (found := self._found())):
            return
        try:
            spare = shutil.disk_usage(self._folder).free - 2 * found[-1].size - _SPARE_BYTES
            budget = min(self.budget, sum(each.size for each in found) + spare)
            for snapshot in snapshots.surplus(found, budget, now()):
                self._file(snapshot).unlink(missing_ok=True)
        except OSError as error:
            self._log.warn(f"cannot delete old snapshots in {self._folder}", str(error.strerror))

    def give_way(self) -> bool:
        """If the disk has no room for a checkpoint, delete the oldest snapshot, and say so."""
        found = self._found()
        if not found or shutil.disk_usage(self._folder).free > 2 * found[-1].size:
            return False
        self._log.warn(f"deleting snapshots in {self._folder}", "the disk is full")
        self._file(found[0]).unlink()
        return True

    def _link(self, file: Path) -> None:
        try:
            file.hardlink_to(self._checkpoint)
        except OSError:  # Network and FAT file systems may have no links.
            shutil.copyfile(self._checkpoint, draft := file.with_name(".copy.draft"))
            folder.sync(draft)
            draft.replace(file)

    def _found(self) -> list[Snapshot]:
        found = []
        for name in sorted(os.listdir(self._folder)) if self._folder.is_dir() else ():  # noqa: PTH208
            # Another process may thin them meanwhile.
            with contextlib.suppress(FileNotFoundError, ValueError):
                if match := _NAME.fullmatch(name):
                    time = round(datetime.fromisoformat(match[1]).timestamp() * 1000)
                    size = (self._folder / name).stat().st_size
                    found.append(Snapshot(time, match[2] or "", None, size))
        return found

    def _file(self, snapshot: Snapshot) -> Path:
        name = re.sub("[-:]", "", spelled_time(snapshot.time))
        return self._folder / (f"{name}-before-{snapshot.before}" if snapshot.before else name)

    def _events(self, snapshot: Snapshot) -> int | None:
        with contextlib.suppress(StreamfitError):
            for _, head in self.read(snapshot):
                return int(json.loads(head)["outcomes"].get("learned", 0))
        return None
