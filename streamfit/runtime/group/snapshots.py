"""When a partition's state is kept as a snapshot.

A state topic has only the latest of each page, so a snapshot is written whole, and those of a
larger state are further apart. It is taken just before the state changes. So an idle partition
writes none, and the state in which it rested can be gone back to.
"""

import logging
import math
import threading
from collections.abc import Iterable, Iterator

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.publisher import Destination, Publisher
from streamfit.state.checkpoint import Part
from streamfit.state.repairs import Snapshot, now
from streamfit.state.snapshots import HOUR, RUN, surplus
from streamfit.state.state import State
from streamfit.state.topic_snapshots import SnapshotTopic

log = logging.getLogger(__name__)

_BYTES_PER_MS = 10
_SHORTEST_GAP = 60_000
_SMALL_BYTES = 4_000_000
"""A snapshot of this size does not noticeably delay a partition that has just been taken."""


class GroupSnapshots:
    """`budget` is in bytes, for all partitions. With 0, none is added and none deleted."""

    def __init__(
        self, kafka: KafkaOptions, state_topic: str, stop: threading.Event, budget: float
    ) -> None:
        self._topic, self._budget = SnapshotTopic(kafka, state_topic, stop), budget
        self._began = now()
        self.partitions = 1
        """How many share the budget."""

    def prepare(self, publisher: Publisher, partitions: int) -> dict[str, Destination]:
        """Make the topic. A group that may not have one can still learn."""
        self.partitions = partitions
        try:
            if self._budget:
                return {self._topic.name: self._topic.ensure(publisher, partitions)}
        except StreamfitError as error:
            log.warning("no snapshots are kept, so nothing can be rolled back: %s", error)
            self._budget = 0
        return {}

    def of(self, number: int) -> "PartitionSnapshots":
        return PartitionSnapshots(self._topic, number, self._budget / self.partitions, self._began)


class PartitionSnapshots:
    """They are listed in the state, and written in the transaction that commits it.

    A state that does not say when it last changed dates from `began`, as all the others then do.
    """

    def __init__(self, topic: SnapshotTopic, number: int, budget: float, began: int) -> None:
        self.budget, self.is_damaged = budget, False
        self._topic, self._number, self._began = topic, number, began
        self._due = 0.0 if budget else math.inf
        self._has_learned = False

    def listed(self, state: State) -> list[Snapshot]:
        return state.metadata.repairs.snapshots

    def search(self) -> list[Snapshot]:
        return self._topic.search(self._number)

    def read(self, snapshot: Snapshot) -> Iterator[Part]:
        return self._topic.read(self._number, snapshot)

    def changed_at(self, state: State) -> float:
        return math.inf if self.is_damaged else state.metadata.changed_at

    def before_events(self, publisher: Publisher, state: State) -> bool:
        """Keep a snapshot if one is due, and say whether it was."""
        if self._has_learned:
            is_due, reason = now() >= self._due, ""
        else:
            self._has_learned, reason = True, RUN
            for newest in self.listed(state)[-1:] if self.budget else ():
                self._due = 0 if newest.size <= _SMALL_BYTES else newest.time + _gap(newest)
            is_due = now() >= self._due
        self.before_change(publisher, state, reason, state.parts() if is_due else None)
        return is_due

    def before_change(
        self, publisher: Publisher, state: State, reason: str, parts: Iterable[Part] | None
    ) -> int | None:
        """Keep these parts as what the state has been until now, and give the snapshot's time."""
        metadata, time = state.metadata, None
        if parts is not None and self.budget and not self.is_damaged:
            time = self._after_all(state, min(metadata.changed_at or self._began, now()))
            new = Snapshot(time, reason, metadata.outcomes.get("learned", 0), 0)
            kept = [*self.listed(state), self._topic.write(publisher, self._number, new, parts)]
            for snapshot in surplus(kept, self.budget, now()):
                self._topic.delete(publisher, self._number, snapshot)
                kept.remove(snapshot)
            metadata.repairs.snapshots, self._due = kept, now() + _gap(kept[-1])
        metadata.changed_at = self._after_all(state, now())
        return time

    def _after_all(self, state: State, time: int) -> int:
        """Workers' clocks differ, but times must be in the order of the states."""
        return max([time, *(snapshot.time + 1 for snapshot in self.listed(state)[-1:])])


def _gap(snapshot: Snapshot) -> int:
    return min(max(_SHORTEST_GAP, snapshot.size // _BYTES_PER_MS), HOUR)
