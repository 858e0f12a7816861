"""A topic as a source of batches, for one process that reads all of its partitions.

Reading begins by checking the position against the cluster. Whenever the cluster changes under the
reader (a new partition, a new topic of the same name, an offset out of range), what is buffered is
dropped and reading begins again in the same way, from the position last handed out.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Generator
from typing import Any

from kafka import TopicPartition, errors

from streamfit.batches import Batch, Messages
from streamfit.config.kafka import KafkaOptions, ReadOptions, check_topic_name
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import (
    BatchConsumer,
    MissingTopicError,
    connect,
)
from streamfit.sources.kafka.offsets import ANSWER_MS, gap, named, offsets_to_read
from streamfit.sources.kafka.reader import MergedReader
from streamfit.sources.kafka.watcher import View, Watcher, look

_POLL_MS = 200
_LEAST_STEP = 0.005
"""Seconds between reads once caught up, so that a trickle does not keep a core busy."""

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
                view = look(consumer, self._topics, ANSWER_MS)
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
                        watcher.view = view = look(consumer, self._topics, ANSWER_MS // 10)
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
                gap(self._read, f"the broker lost records of {named(error.divergent_offsets)}")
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
        offsets = offsets_to_read(consumer, self._read, self._position, view)
        consumer.assign(list(offsets))
        reader = MergedReader(consumer, self._topics)
        for partition, offset in offsets.items():
            end = view.ends[partition]
            stop = min(end, self._first_ends.get(partition, 0)) if self._read.until_end else None
            reader.start(partition, offset, end, stop)
        return reader


def _replaced(view: View, now: View, consumer: BatchConsumer) -> bool:
    """Whether a topic is known to have been made anew. Fetches go by name, and cannot tell."""
    return any(
        topic.id != now.topics[name].id or consumer.topic_id(name) not in (None, topic.id)
        for name, topic in view.topics.items()
    )
