"""A topic as a source of batches.

The one task of a process reads all partitions in merged order. A task of a group reads one
partition of the topic and the same one of its labels, and never waits for another partition.

Reading begins by checking the positions against the cluster. Whenever the cluster changes under the
reader (a new partition, a new topic of the same name, an offset out of range, a truncated log),
what is buffered is dropped and reading begins again in the same way, from the positions last
handed out.
"""

import threading
import time
from collections.abc import Generator

from kafka import errors

from streamfit.batches import Batch, Messages
from streamfit.config.kafka import KafkaOptions, ReadOptions, check_topic_name
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import ELECTION_MS, MissingTopicError, connect, describe
from streamfit.kafka.internals import BatchConsumer
from streamfit.sources.kafka.monitor import PATIENCE_MS, ClusterMonitor, Snapshot, take_snapshot
from streamfit.sources.kafka.offsets import offsets_in, offsets_to_read
from streamfit.sources.kafka.reader import MergedReader
from streamfit.sources.order import JoinOrder
from streamfit.sources.source import Position, Positions, TaskId

_POLL_MS = 200
_LEAST_STEP, _LEAST_GROUP_STEP = 0.005, 0.02
"""Seconds between reads once caught up, so that a trickle does not keep a core busy. A group can
wait longer, since nothing that it puts out is seen before its commit."""


class KafkaSource:
    """A connection to the topics. Use up or close one call of `batches` before the next."""

    def __init__(self, kafka: KafkaOptions, read: ReadOptions, labels: str | None = None) -> None:
        self.options = read
        self.order: JoinOrder | None = None
        """With late labels, how to merge them with the features."""
        self.topics = tuple(dict.fromkeys([read.topic, labels or read.topic]))
        check_topic_name(self.topics[-1])
        self._consumer = connect(BatchConsumer, kafka, group_id=None)
        try:
            describe(self._consumer, self.topics)  # This needs no leader, and so fails sooner.
            snapshot = take_snapshot(self._consumer, self.topics, ELECTION_MS)
        except (errors.KafkaError, StreamfitError) as error:
            self._consumer.close(timeout_ms=_POLL_MS)
            if isinstance(error, StreamfitError):
                raise
            raise StreamfitError(
                f"Kafka at {kafka.brokers} did not give the offsets of {read.topic}"
                f" ({error}): check that its brokers are up, and that their advertised listeners"
                " can be reached from here"
            ) from None
        self.stops = snapshot.ends
        """Where --until-end stops: each partition's end at the start, unless it has shrunk."""
        self.monitor = ClusterMonitor(kafka, self.topics, snapshot)

    def close(self) -> None:
        self.monitor.close()
        self._consumer.close(timeout_ms=_POLL_MS)

    def saved(self, position: Position) -> None:
        """Show lag tools how far the last checkpoint got. These offsets are never read back."""
        self.monitor.to_commit = offsets_in(position, self.topics)

    def batches(self, positions: Positions, stop: threading.Event) -> Generator[Batch, None, None]:
        positions = dict(positions)
        while not stop.is_set() and (positions or not self.options.until_end):
            problem = None
            try:
                reading = self._begin(positions) if positions else None
            except (errors.KafkaError, MissingTopicError) as error:
                reading, problem = None, f"cannot begin to read {self.topics[0]}: {error}"
            if reading is None:
                yield Batch(None, {}, problem=self.monitor.snapshot.problem or problem)
                stop.wait(_POLL_MS / 1000)
            elif not (yield from reading.follow(stop)):
                return

    def _begin(self, positions: dict[TaskId, Position]) -> "_Reading":
        self.monitor.snapshot = snapshot = take_snapshot(self._consumer, self.topics, PATIENCE_MS)
        self.stops = {p: min(end, self.stops.get(p, 0)) for p, end in snapshot.ends.items()}
        return _Reading(self, self._consumer, snapshot, positions)


class _Reading:
    """Reading while the topics are as in `snapshot`. It keeps `positions` up to date."""

    def __init__(
        self,
        source: KafkaSource,
        consumer: BatchConsumer,
        snapshot: Snapshot,
        positions: dict[TaskId, Position],
    ) -> None:
        self._options, self._monitor, self._stops = source.options, source.monitor, source.stops
        self._snapshot, self._positions = snapshot, positions
        self._starts = offsets_to_read(consumer, self._options, positions, snapshot)
        self._reader = MergedReader(consumer, source.topics, None not in positions, source.order)
        self._sent: dict[TaskId, tuple[Position, object]] = {}
        offsets = {p: offset for own in self._starts.values() for p, offset in own.items()}
        consumer.assign(list(offsets))
        for p, offset in offsets.items():
            stop = self._stops[p] if self._options.until_end else None
            consumer.seek(p, offset, snapshot.epochs[p])
            self._reader.start(p, offset, snapshot.ends[p], stop)

    def follow(self, stop: threading.Event) -> Generator[Batch, None, bool]:
        """Returns whether reading must begin again."""
        reader, is_one_task = self._reader, None in self._positions
        least_step = _LEAST_STEP if is_one_task else _LEAST_GROUP_STEP
        yield from self._updates(always=True)
        while not stop.is_set() and not reader.finished:
            began, is_idle = time.monotonic(), True
            if self._monitor.snapshot.topics != self._snapshot.topics:
                return True
            reader.note_ends(self._monitor.snapshot.ends)
            try:
                for messages in reader.read(_POLL_MS):
                    if stop.is_set() or self._is_replaced():
                        return True
                    is_idle = False
                    yield self._batch(
                        None if is_one_task else int(messages.partitions[0]), messages
                    )
            except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
                return True
            except errors.KafkaError as error:
                raise StreamfitError(
                    f"Kafka refused to let {' or '.join(self._snapshot.topics)} be read ({error}):"
                    " check this user's ACLs and the broker's log"
                ) from None
            yield from self._updates(always=is_idle)
            if reader.caught_up:
                stop.wait(began + least_step - time.monotonic())
        return False

    def _updates(self, always: bool) -> Generator[Batch, None, None]:
        """Empty batches for the tasks whose position or lag has moved, or else maybe for one."""
        for task in self._starts:
            before, batch = self._sent.get(task), self._batch(task)
            if always or before != self._sent[task]:
                always = False
                yield batch

    def _batch(self, task: TaskId, messages: Messages | None = None) -> Batch:
        reader, starts = self._reader, self._starts[task]
        topics: Position = {
            name: {"id": topic.id, "offsets": {}, "epochs": {}}
            for name, topic in self._snapshot.topics.items()
        }
        for p in starts:
            topics[p.topic]["offsets"][str(p.partition)] = reader.offset(p)
            if (epoch := reader.consumer.leader_epoch(p)) >= 0:
                topics[p.topic]["epochs"][str(p.partition)] = epoch
        position = {"kafka": self._positions[task].get("kafka", {}) | topics}
        lag = {p: reader.lag(p) for p in starts}
        self._positions[task], self._sent[task] = position, (position, lag)
        progress = None
        if self._options.until_end and task is None:
            left = sum(max(0, self._stops[p] - reader.offset(p)) for p in starts)
            progress = 1 - left / max(sum(max(0, self._stops[p] - starts[p]) for p in starts), 1)
        return Batch(messages, position, lag, self._monitor.snapshot.problem, progress, task)

    def _is_replaced(self) -> bool:
        """Whether a topic is known to have been made anew. Fetches go by name, and cannot tell."""
        now, consumer = self._monitor.snapshot.topics, self._reader.consumer
        return any(
            topic.id != now[name].id or consumer.topic_id(name) not in (None, topic.id)
            for name, topic in self._snapshot.topics.items()
        )
