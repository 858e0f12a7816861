"""A topic as a source of batches, for one process that reads all of its partitions.

The position is `{"kafka": {topic: {"id": topic id, "offsets": {partition: next offset}}}}`. Reading
always begins by checking it against the cluster. Whenever the cluster changes under the reader (a
new partition, a new topic of the same name, an offset out of range), what is buffered is dropped
and reading begins again in the same way, from the position last handed out.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Generator, Iterable
from typing import Any

from kafka import OffsetSpec, TopicPartition, errors

from streamfit.adapters.kafka.clients import (
    BatchConsumer,
    MissingTopicError,
    Topic,
    connect,
    log_offsets,
)
from streamfit.adapters.kafka.reader import MergedReader
from streamfit.adapters.kafka.watcher import View, Watcher, look
from streamfit.errors import StreamfitError
from streamfit.formats.batches import Batch, Messages
from streamfit.options.kafka import KafkaOptions, ReadOptions, check_topic_name

_POLL_MS = 200
_ANSWER_MS = 10_000
_LEAST_STEP = 0.005
"""Seconds between reads once caught up, so that a trickle does not keep a core busy."""

Logs = dict[TopicPartition, tuple[int, int]]
"""The first offset and the end of each partition."""

log = logging.getLogger(__name__)


class KafkaSource:
    def __init__(
        self,
        kafka: KafkaOptions,
        read: ReadOptions,
        position: dict[str, Any] | None,
        labels_topic: str | None = None,
        trained: bool = False,
    ) -> None:
        self._kafka = kafka
        self._read = read
        self._topics = tuple(dict.fromkeys([read.topic, labels_topic or read.topic]))
        self._position: dict[str, Any] = (position or {}).get("kafka", {})
        self._watcher: Watcher | None = None
        self._first_ends: dict[TopicPartition, int] = {}
        self._first_lag = 0
        check_topic_name(self._topics[-1])
        if read.topic in self._position:
            if read.start:
                log.info(
                    "resuming %s at the saved offsets; --from applies without them", read.topic
                )
        elif (trained or self._position) and not read.start:
            raise StreamfitError(
                f"this model has learned from other input, which {read.topic} may repeat:"
                " say where to start with --from earliest, latest or TIME"
            )

    def batches(self, stop: threading.Event) -> Generator[Batch, None, None]:
        with contextlib.ExitStack() as stack:
            consumer = connect(BatchConsumer, self._kafka, group_id=None)
            stack.callback(consumer.close, timeout_ms=_POLL_MS)
            try:
                view = look(consumer, self._topics, _ANSWER_MS)
                self._first_ends = view.ends
                reader = self._begin(consumer, view)
            except errors.KafkaError as error:
                raise StreamfitError(
                    f"Kafka at {self._kafka.brokers} did not give the offsets of {self._read.topic}"
                    f" ({error}): check that its advertised listeners can be reached from here"
                ) from None
            self._watcher = watcher = Watcher(self._kafka, self._topics, view)
            stack.callback(watcher.close)
            self._first_lag = sum(reader.lag.values())
            yield self._batch(reader, view)
            while (yield from self._follow(reader, view, watcher, stop)):
                while not stop.is_set():
                    try:
                        watcher.view = view = look(consumer, self._topics, _ANSWER_MS // 10)
                        reader = self._begin(consumer, view)
                        yield self._batch(reader, view)
                        break
                    except (errors.KafkaError, MissingTopicError):
                        yield Batch(None, {"kafka": self._position}, problem=watcher.view.problem)
                        stop.wait(_POLL_MS / 1000)

    def saved(self, position: dict[str, Any]) -> None:
        """Show lag tools how far the last checkpoint got. These offsets are never read back."""
        offsets = {
            TopicPartition(topic, int(partition)): offset
            for topic, entry in position.get("kafka", {}).items()
            for partition, offset in entry["offsets"].items()
            if topic in self._topics
        }
        if self._watcher:
            self._watcher.commit(offsets)

    def _follow(
        self, reader: MergedReader, view: View, watcher: Watcher, stop: threading.Event
    ) -> Generator[Batch, None, bool]:
        """Read while the cluster is as in `view`. Returns whether reading must begin again."""
        while not stop.is_set() and not reader.finished:
            began, last = time.monotonic(), None
            if (now := watcher.view).topics != view.topics:
                return True
            reader.note_ends(now.ends)
            try:
                for messages in reader.read(_POLL_MS):
                    if _replaced(view, watcher.view, reader.consumer):
                        return True
                    yield (last := self._batch(reader, view, messages, now.problem))
            except errors.OffsetOutOfRangeError:
                return True
            except errors.LogTruncationError as error:
                if _replaced(view, watcher.view, reader.consumer):
                    return True
                self._gap(f"the broker lost records of {_names(error.divergent_offsets)}")
                for partition, agreed in error.divergent_offsets.items():
                    reader.rewind(partition, agreed.offset if agreed else reader.offsets[partition])
            except errors.KafkaError as error:
                raise StreamfitError(
                    f"Kafka refused to let {' or '.join(self._topics)} be read ({error}):"
                    " check this user's ACLs and the broker's log"
                ) from None
            idle = self._batch(reader, view, None, now.problem)
            if last is None or idle.position != last.position:
                yield idle
            if reader.caught_up:
                stop.wait(began + _LEAST_STEP - time.monotonic())
        return False

    def _batch(
        self,
        reader: MergedReader,
        view: View,
        messages: Messages | None = None,
        problem: str | None = None,
    ) -> Batch:
        self._position = self._position | {
            name: {"id": topic.id, "offsets": {}} for name, topic in view.topics.items()
        }
        for (topic, partition), offset in reader.offsets.items():
            self._position[topic]["offsets"][str(partition)] = offset
        progress = None
        if self._read.until_end:
            left = sum(max(0, self._first_ends.get(p, 0) - at) for p, at in reader.offsets.items())
            progress = max(0, 1 - left / max(self._first_lag, 1))
        return Batch(messages, {"kafka": self._position}, reader.lag, problem, progress)

    def _begin(self, consumer: BatchConsumer, view: View) -> MergedReader:
        beginnings = log_offsets(consumer, view.ends, OffsetSpec.EARLIEST, _ANSWER_MS)
        offsets: dict[TopicPartition, int] = {}
        for name, topic in view.topics.items():
            partitions = [TopicPartition(name, p) for p in range(topic.partitions)]
            logs = {p: (beginnings[p], view.ends[p]) for p in partitions}
            saved = self._position.get(name)
            offsets |= self._resume(name, topic, logs) if saved else self._start(consumer, logs)
        consumer.assign(list(offsets))
        reader = MergedReader(consumer, self._topics)
        for partition, offset in offsets.items():
            stop = self._first_ends.get(partition, 0) if self._read.until_end else None
            reader.start(partition, offset, view.ends[partition], stop)
        return reader

    def _start(self, consumer: BatchConsumer, logs: Logs) -> dict[TopicPartition, int]:
        start = self._read.starting_point()
        if isinstance(start, str):
            return {p: end if start == "latest" else first for p, (first, end) in logs.items()}
        found = consumer.offsets_for_times(dict.fromkeys(logs, start), _ANSWER_MS)
        return {p: min(found[p].offset, end) if found[p] else end for p, (_, end) in logs.items()}

    def _resume(self, name: str, topic: Topic, logs: Logs) -> dict[TopicPartition, int]:
        saved = self._position[name]
        other_id = saved["id"] and topic.id and saved["id"] != topic.id
        if other_id or len(saved["offsets"]) > topic.partitions:
            self._gap(f"topic {name} was deleted and recreated, so the saved offsets mean nothing")
            self._first_ends = self._first_ends | {p: end for p, (_, end) in logs.items()}
            return {p: first for p, (first, _) in logs.items()}
        offsets = {}
        for partition, (first, end) in logs.items():
            offset = saved["offsets"].get(str(partition.partition), 0)
            where = f"{_names([partition])} is to resume at offset {offset}, but its log"
            if offset < first:
                self._gap(f"{where} now starts at {first}: a gap of {first - offset} was deleted")
            if offset > end:
                self._gap(f"{where} ends at {end}: it was cut short, or the topic was recreated")
            # Without an id, a log that has shrunk is far more likely to be a new one.
            offsets[partition] = max(first, offset) if offset <= end else end if topic.id else first
        return offsets

    def _gap(self, what: str) -> None:
        if not self._read.skip_gaps:
            raise StreamfitError(f"{what}; pass --skip-gaps to go on with what is there")
        log.warning("%s; going on with what is there", what)


def _replaced(view: View, now: View, consumer: BatchConsumer) -> bool:
    """Whether a topic is known to have been made anew. Fetches go by name, and cannot tell."""
    return any(
        topic.id != now.topics[name].id or consumer.topic_id(name) not in (None, topic.id)
        for name, topic in view.topics.items()
    )


def _names(partitions: Iterable[TopicPartition]) -> str:
    return ", ".join(f"partition {partition} of {topic}" for topic, partition in partitions)
