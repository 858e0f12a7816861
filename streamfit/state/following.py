"""Following the commits of a state that another process writes, without disturbing it.

Each commit is restored anew and not applied to the one before. So whatever the writer does, such as
a rollback or a migration, needs no code here.
"""

import threading
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from kafka import OffsetSpec, TopicPartition, errors

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import LostError, StreamfitError
from streamfit.kafka.leaders import log_offsets
from streamfit.sources.kafka.monitor import PATIENCE_MS, take_snapshot
from streamfit.sources.kafka.reader import MergedReader
from streamfit.sources.source import TaskId
from streamfit.state import folder
from streamfit.state.checkpoint import DamagedError
from streamfit.state.records import Manifest
from streamfit.state.restore import Restore
from streamfit.state.state import State
from streamfit.state.topic import StateTopic, find_state_topic

_NOT_FOR_PREDICTIONS = ("join/", "history/", "journal")


class Commit(NamedTuple):
    state: State
    time: float
    """When it was written, by the writer's clock, in seconds since 1970."""


class Follower(Protocol):
    def latest(self) -> dict[TaskId, Commit]:
        """Each task's last commit, which is the same object until there is another.

        Raises `StreamfitError` or `LostError` if that cannot be read, and may then be asked again.
        """

    def close(self) -> None: ...


def is_folder(name: str) -> bool:
    """Whether it is one even with --brokers, which may be among options for other commands."""
    return "/" in name or folder.checkpoint_file(name).is_file()


def follower_of(name: str, kafka: KafkaOptions | None, stop: threading.Event) -> Follower:
    if kafka is None or is_folder(name):
        return FolderFollower(name)
    return TopicFollower(kafka, name, stop)


class FolderFollower(Follower):
    """A checkpoint is only ever replaced whole, so it needs no lock."""

    def __init__(self, path: str) -> None:
        if not Path(path).exists():
            raise StreamfitError(
                f"there is no state at {path}: give a folder made by --state, or a group and"
                " --brokers"
            )
        self._file = folder.checkpoint_file(path)
        self._identity: object = None
        self._commits: dict[TaskId, Commit] = {}

    def latest(self) -> dict[TaskId, Commit]:
        try:
            if self._commits or self._file.exists():
                found = self._file.stat()
                identity = found.st_ino, found.st_mtime_ns, found.st_size
                if identity != self._identity:
                    state = folder.load(self._file)
                    state.join = None
                    self._commits, self._identity = {None: Commit(state, found.st_mtime)}, identity
        except OSError as error:
            raise StreamfitError(f"cannot read {self._file}: {error.strerror}") from None
        return self._commits

    def close(self) -> None:
        pass


class _Log:
    """What has been read of one partition of a state topic."""

    def __init__(self) -> None:
        self.restore, self.offset = Restore(Manifest()), 0
        self.written_at: float | None = None
        """The time of its newest record, unless that is restored already."""


class TopicFollower(Follower):
    """Reads all partitions up to the ends that they had at one moment, which are ends of commits.

    So a transaction that moves models between partitions is seen whole.
    """

    def __init__(self, kafka: KafkaOptions, name: str, stop: threading.Event) -> None:
        self._topic, self._stop = StateTopic(kafka, find_state_topic(kafka, name)[0], stop), stop
        self._topic.definition()  # This refuses a topic of another kind.
        self._consumer: Any = self._topic.connect("read_committed")
        self._topic_id: str | None = None
        self._logs: dict[int, _Log] = {}
        self._commits: dict[TaskId, Commit] = {}

    def latest(self) -> dict[TaskId, Commit]:
        try:
            # Under a live writer, compaction may drop a record for one beyond the end.
            while self._read_on() and not self._restore():
                pass
        except errors.KafkaError as error:
            raise LostError(f"cannot read {self._topic.name} ({error})") from None
        if not self._restore():
            self._logs.clear()  # A tombstone may have expired unread, so begin again.
            raise StreamfitError(
                f"{self._topic.name} is no whole state, since some of its records are missing:"
                " see `streamfit state rollback`"
            )
        return self._commits

    def close(self) -> None:
        self._consumer.close(timeout_ms=0)

    def _read_on(self) -> bool:
        """Says whether any partition had grown."""
        name, consumer = self._topic.name, self._consumer
        snapshot = take_snapshot(consumer, (name,), PATIENCE_MS)
        if snapshot.topics[name].id != self._topic_id:
            self._topic_id, self._logs, self._commits = snapshot.topics[name].id, {}, {}
        ends = {p: end for p, end in snapshot.ends.items() if p.partition and self._has(p, end)}
        if not ends:
            return False
        firsts = log_offsets(consumer, ends, OffsetSpec.EARLIEST, PATIENCE_MS, self._stop)
        consumer.assign(list(ends))
        reader = MergedReader(consumer, (name,), apart=True)
        for p, end in ends.items():
            reader.start(p, max(firsts[p].offset, self._logs[p.partition].offset), end, end)
        for messages in reader.rest(self._stop):
            log = self._logs[int(messages.partitions[0])]
            log.restore.add(messages)
            log.offset, log.written_at = (
                int(messages.offsets[-1]) + 1,
                messages.timestamps[-1] / 1e3,
            )
        for p, end in ends.items():
            self._logs[p.partition].offset = end
        return True

    def _has(self, partition: TopicPartition, end: int) -> bool:
        """Whether it has anything unread. A log that was cut short is all unread."""
        if (log := self._logs.get(partition.partition)) is None or end < log.offset:
            log = self._logs[partition.partition] = _Log()
        return end > log.offset

    def _restore(self) -> bool:
        """Restore the partitions that have changed, if all of them are whole."""
        changed = {i: log for i, log in self._logs.items() if log.written_at is not None}
        try:
            if not all(log.restore.is_whole() for log in changed.values()):
                return False
            commits: dict[TaskId, Commit | None] = {**self._commits}
            commits |= {index - 1: _commit(log) for index, log in changed.items()}
        except DamagedError as error:
            raise StreamfitError(
                f"{self._topic.name} is no whole state, since {error}:"
                " see `streamfit state rollback`"
            ) from None
        if changed:
            self._commits = {number: commit for number, commit in commits.items() if commit}
        for log in changed.values():
            log.written_at = None
        return True


def _commit(log: _Log) -> Commit | None:
    names = [name for name in log.restore.names() if not name.startswith(_NOT_FOR_PREDICTIONS)]
    parts = ((name, log.restore.part(name)) for name in names)
    return Commit(State.from_parts(parts), float(log.written_at or 0)) if names else None
