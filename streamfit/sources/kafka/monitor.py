"""Looking at the cluster from the side, once a second.

A consumer that has lost its broker, or whose topic is gone, only sees empty polls. So a thread with
a connection of its own asks for the topics and their ends, and never holds up a fetch.
"""

import contextlib
import logging
import threading
from typing import Any, NamedTuple

import kafka
from kafka import OffsetAndMetadata, OffsetSpec, TopicPartition, errors

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import Topic, connect, describe, trouble
from streamfit.kafka.leaders import log_offsets

_INTERVAL = 1.0
PATIENCE_MS = 3_000

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    """The topics as last seen, and why they cannot be seen now, if so."""

    topics: dict[str, Topic]
    ends: dict[TopicPartition, int]
    epochs: dict[TopicPartition, int]
    """Those of the leaders that gave the ends."""
    problem: str | None = None


def take_snapshot(consumer: Any, names: tuple[str, ...], timeout_ms: int) -> Snapshot:
    topics = describe(consumer, names, timeout_ms)
    partitions = [TopicPartition(name, p) for name in names for p in range(topics[name].partitions)]
    latest = log_offsets(consumer, partitions, OffsetSpec.LATEST, timeout_ms)
    ends = {partition: end.offset for partition, end in latest.items()}
    return Snapshot(topics, ends, {partition: end.epoch for partition, end in latest.items()})


class ClusterMonitor:
    """Keeps `snapshot` up to date, and commits the offsets in `to_commit` for lag tools."""

    def __init__(self, options: KafkaOptions, names: tuple[str, ...], snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._options = options
        self._names = names
        self.to_commit: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._warned = False
        self._closing = threading.Event()
        threading.Thread(target=self._watch, name="kafka-monitor", daemon=True).start()

    def close(self) -> None:
        """Commit once more, but wait only briefly: the broker may be dead."""
        self._closing.set()
        if not self.snapshot.problem and self.to_commit != self._committed:
            last = threading.Thread(target=self._commit_last, name="kafka-commit", daemon=True)
            last.start()
            last.join(PATIENCE_MS / 1000)

    def _connect(self) -> Any:
        defaults = {"group_id": f"streamfit-{self._names[0]}", "isolation_level": "read_committed"}
        return connect(kafka.KafkaConsumer, self._options, defaults, enable_auto_commit=False)

    def _watch(self) -> None:
        consumer = None
        while not self._closing.wait(_INTERVAL):
            try:
                consumer = consumer or self._connect()
                snapshot = take_snapshot(consumer, self._names, PATIENCE_MS)
            except StreamfitError as error:
                snapshot = self.snapshot._replace(problem=str(error))
            except errors.KafkaError:
                snapshot = self.snapshot._replace(problem=trouble(consumer))
            if snapshot.problem != self.snapshot.problem and not self._closing.is_set():
                log.warning("%s", snapshot.problem or "Kafka can be read again")
            self.snapshot = snapshot
            if not snapshot.problem:
                self._commit(consumer)
        if consumer:
            consumer.close(timeout_ms=PATIENCE_MS)

    def _commit_last(self) -> None:
        with contextlib.suppress(StreamfitError), self._connect() as consumer:
            self._commit(consumer)

    def _commit(self, consumer: Any) -> None:
        if (offsets := self.to_commit) == self._committed:
            return
        try:
            entries = {p: OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()}
            consumer.commit(entries, timeout_ms=PATIENCE_MS)
            self._committed = offsets
        except (errors.RetriableError, errors.KafkaTimeoutError):
            pass
        except errors.KafkaError as error:
            if not self._warned:
                log.warning("lag tools will see no progress, as commits are refused: %s", error)
            self._warned = True
