"""Reading the partitions that a worker holds, each in its own order.

Partition p of the topic and of its labels are one stream, and have one position, in the shape that
`source` gives. No message of one partition waits for another partition.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import kafka
from kafka import OffsetAndMetadata, TopicPartition, errors

from streamfit.batches import Messages
from streamfit.config.kafka import KafkaOptions, ReadOptions
from streamfit.errors import LostError, StreamfitError
from streamfit.kafka.clients import BatchConsumer, Topic, connect, describe
from streamfit.sources.kafka.offsets import gap, offsets_to_read
from streamfit.sources.kafka.reader import MergedReader
from streamfit.sources.kafka.watcher import Watcher, look

_POLL_MS = 200
_ANSWER_MS = 5_000
_LEAST_STEP = 0.02
"""Seconds between reads once caught up. Nothing is seen before its commit in any case."""


class MovedError(LostError):
    """A topic was made anew, so nothing that has been read may be committed."""


class OutOfRangeError(LostError):
    """An offset has left the log. What was read is good, and starting again names the gap."""


class GroupReader:
    def __init__(
        self, options: KafkaOptions, read: ReadOptions, group: str, labels_topic: str | None
    ) -> None:
        self.names = (read.topic, labels_topic) if labels_topic else (read.topic,)
        self._read = read
        self._watched: dict[str, Topic] = {}
        with contextlib.ExitStack() as stack:
            self._consumer = connect(BatchConsumer, options, group_id=None)
            stack.callback(self._consumer.close, timeout_ms=_POLL_MS)
            # It never joins, and it does not queue behind a fetch or wait for open transactions.
            fixed = {"enable_auto_commit": False, "isolation_level": "read_uncommitted"}
            self._asker = connect(kafka.KafkaConsumer, options, None, group_id=group, **fixed)
            stack.callback(self._asker.close, timeout_ms=_POLL_MS)
            with _answered():
                self._view = look(self._consumer, self.names, _ANSWER_MS)
            self._stops = self._view.ends
            self.partitions = _common_count(self._view.topics)
            self._reader = MergedReader(self._consumer, self.names, apart=True)
            self._watcher = Watcher(options, self.names, self._view)
            stack.callback(self._watcher.close)
            self.close = stack.pop_all().close

    @property
    def problem(self) -> str | None:
        return self._watcher.view.problem

    @property
    def lag(self) -> dict[tuple[str, int], int]:
        self._reader.note_ends(self._watcher.view.ends)
        return self._reader.lag

    @property
    def finished(self) -> bool:
        """Whether the partitions that are held have been read to where --until-end stops."""
        return self._read.until_end and self._reader.finished

    def start(self, positions: dict[int, dict[str, Any]]) -> None:
        """Read more partitions, each from its saved position."""
        offsets: dict[TopicPartition, int] = {}
        with _answered():
            view = look(self._consumer, self.names, _ANSWER_MS)
            self._compare(view.topics)
            for number, position in positions.items():
                saved = position.get("kafka", {})
                offsets |= offsets_to_read(self._consumer, self._read, saved, view, [number])
        self._consumer.assign([*self._reader.offsets, *offsets])
        for partition, offset in offsets.items():
            stop = self._stops[partition] if self._read.until_end else None
            self._reader.start(partition, offset, view.ends[partition], stop)

    def drop(self, number: int) -> None:
        for name in self.names:
            self._reader.drop(TopicPartition(name, number))
        self._consumer.assign(list(self._reader.offsets))

    def read(self) -> Iterator[Messages]:
        """Fetch once, and hand out the messages, one partition's at a time."""
        began = time.monotonic()
        if self._watcher.view.topics != self._view.topics:
            self.verify()
        try:
            yield from self._reader.read(_POLL_MS if self._reader.offsets else _POLL_MS // 4)
        except errors.OffsetOutOfRangeError:
            raise OutOfRangeError("an offset is no longer in the log") from None
        except errors.LogTruncationError as error:
            self.verify()
            gap(self._read, f"the broker lost records of {' or '.join(self.names)}")
            for partition, agreed in error.divergent_offsets.items():
                offset = agreed.offset if agreed else self._reader.offsets[partition]
                self._reader.rewind(partition, offset)
        except errors.KafkaError as error:
            raise StreamfitError(
                f"Kafka refused to let {' or '.join(self.names)} be read ({error}):"
                " check this user's ACLs and the broker's log"
            ) from None
        if self._reader.caught_up:
            time.sleep(max(0, began + _LEAST_STEP - time.monotonic()))

    def offsets(self, number: int) -> dict[TopicPartition, int]:
        """Where a partition resumes after the messages that have been handed out."""
        return {p: offset for p, offset in self._reader.offsets.items() if p.partition == number}

    def position(self, number: int) -> dict[str, Any]:
        entries = {
            name: {"id": self._view.topics[name].id, "offsets": {str(number): offset}}
            for (name, _), offset in self.offsets(number).items()
        }
        return {"kafka": entries}

    def verify(self, *others: str) -> None:
        """Check that the topics are as they were, so that what was read may be committed.

        `others` must be as they were when they were first named here.
        """
        with _answered():
            topics = describe(self._asker, [*self.names, *others], _ANSWER_MS)
        for name in others:
            if self._watched.setdefault(name, topics[name]).id != topics.pop(name).id:
                raise StreamfitError(
                    f"topic {name} was deleted and recreated: start again under a new --group"
                )
        self._compare(topics)

    def committed(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """The offsets of the whole group."""
        with _answered():
            return dict(self._asker._coordinator.fetch_committed_offsets(self._stops, _ANSWER_MS))

    def reached(self, committed: dict[TopicPartition, OffsetAndMetadata]) -> bool:
        """Whether these offsets are all at or past the ends that were seen at the start."""
        return all(p in committed and committed[p].offset >= end for p, end in self._stops.items())

    def _compare(self, topics: dict[str, Topic]) -> None:
        for name, topic in topics.items():
            check_partitions(name, self.partitions, topic.partitions)
        if topics != self._view.topics:
            with _answered():
                self._view = look(self._consumer, self.names, _ANSWER_MS)
            self._stops = self._view.ends
            raise MovedError(f"{' or '.join(self.names)} was deleted and recreated")


def check_partitions(topic: str, before: int, now: int) -> None:
    if before != now:
        raise StreamfitError(
            f"the partition count of {topic} changed from {before} to {now}, so keys have moved"
            " away from their models: start again under a new --group"
        )


def _common_count(topics: dict[str, Topic]) -> int:
    counts = {name: topic.partitions for name, topic in topics.items()}
    if len(set(counts.values())) > 1:
        found = " and ".join(f"{name} has {count}" for name, count in counts.items())
        raise StreamfitError(
            f"{found} partitions, so labels would miss their features: give both topics"
            " the same partition count and the same message keys"
        )
    return max(counts.values())


@contextlib.contextmanager
def _answered() -> Iterator[None]:
    try:
        yield
    except errors.AuthorizationError as error:
        raise StreamfitError(f"Kafka refused this user ({error}): check its ACLs") from None
    except errors.KafkaError as error:
        raise LostError(f"Kafka does not answer ({error})") from None
