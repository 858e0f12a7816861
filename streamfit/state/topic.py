"""The compacted topic that holds a group's state.

Partition 0 holds the group's definition, and partition p + 1 the state of partition p. Workers that
start together may each propose a definition, under a key of their own. The first in the log stands,
until a migration writes one of a higher revision.
"""

import contextlib
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from kafka import OffsetSpec, TopicPartition, errors

from streamfit.batches import Messages
from streamfit.config.group import GROUP_NAME, topic_of
from streamfit.config.kafka import KafkaOptions, check_topic_name
from streamfit.errors import LostError, StreamfitError
from streamfit.kafka.clients import ELECTION_MS, MissingTopicError, connect, describe
from streamfit.kafka.internals import BatchConsumer
from streamfit.kafka.leaders import log_offsets, newest_end
from streamfit.kafka.publisher import Destination, Publisher
from streamfit.kafka.transactions import with_quick_retries
from streamfit.native.memory import release_free_memory
from streamfit.sources.kafka.reader import MergedReader
from streamfit.state.checkpoint import Change, DamagedError, Part
from streamfit.state.records import MANIFEST, Manifest, pack, unpack
from streamfit.state.restore import Restore

_SETTINGS = {
    "segment.bytes": str(32 << 20),
    "segment.ms": str(3_600_000),
    "min.cleanable.dirty.ratio": "0.3",
}
"""A restore reads all that has not been compacted, and the newest segment never is."""
_QUEUED_BUNDLES = 6
_FETCH_BYTES = 1 << 20
"""Small, since each of the threads holds a few fetches beside the state."""


class StateTopic:
    """Any thread may use this. Each read has a connection of its own."""

    def __init__(self, kafka: KafkaOptions, name: str, stop: threading.Event) -> None:
        self.name = name
        self.largest_record = sys.maxsize
        self._kafka, self._stop = with_quick_retries(kafka), stop

    def ensure(self, publisher: Publisher, partitions: int) -> Destination:
        """Make the topic, or check that it keeps what it is given."""
        made = publisher.ensure_topic(self.name, True, partitions, _SETTINGS)
        if made.settings.get("cleanup.policy", "compact") != "compact":
            raise StreamfitError(
                f"topic {self.name} would delete old state: set its cleanup.policy to compact"
            )
        self.largest_record = made.largest_record
        return made

    def definition(self) -> bytes | None:
        """The one that stands: the first of the highest revision."""
        standing, highest = None, -1
        with self.reading(0) as reader:
            for messages in self.until(reader, self.end(0, past_open=False)):
                for row in range(len(messages)):
                    if (value := messages.value(row)) is not None:
                        data = unpack(key := messages.key(row) or b"", value)[1]
                        if key.startswith(b"definition/") and revision_of(key) > highest:
                            standing, highest = data, revision_of(key)
        return standing

    def propose(self, definition: bytes) -> bytes:
        """Offer a definition, and return the one that stands."""
        with contextlib.closing(Publisher(self._kafka, self._stop)) as publisher:
            self.send_definition(publisher, definition)
            publisher.flush()
        standing = self.definition()
        assert standing is not None
        return standing

    def send_definition(self, publisher: Publisher, definition: bytes, revision: int = 0) -> None:
        key = f"definition/{revision}/{uuid.uuid4().hex}".encode()
        if publisher.send(self.name, [pack(key, definition)], [key], partition=0):
            raise StreamfitError(
                f"topic {self.name} does not take the list of features: raise max.message.bytes"
            )

    @contextlib.contextmanager
    def reading(self, index: int) -> Iterator[MergedReader]:
        partition = TopicPartition(self.name, index)
        consumer = self.connect("read_committed")
        try:
            consumer.assign([partition])
            found = log_offsets(consumer, [partition], OffsetSpec.EARLIEST, ELECTION_MS, self._stop)
            reader = MergedReader(consumer, (self.name,))
            reader.start(partition, found[partition].offset, found[partition].offset)
            yield reader
        except DamagedError as error:
            raise DamagedError(
                f"partition {index} of {self.name} is no whole state, since {error}: check the"
                " topic's name, or go back to a snapshot with: streamfit state rollback"
                f" {self.name} --brokers {self._kafka.brokers} --rewind"
            ) from None
        except errors.AuthorizationError:
            raise StreamfitError(f"this user may not read {self.name}: grant it an ACL") from None
        except errors.KafkaError as error:
            raise LostError(f"cannot read {self.name}: {error}") from None
        finally:
            consumer.close(timeout_ms=0)

    def until(self, reader: MergedReader, end: int) -> Iterator[Messages]:
        [(partition, offset)] = reader.offsets.items()
        reader.start(partition, offset, end, end)
        return reader.rest(self._stop)

    def end(self, index: int, past_open: bool) -> int:
        """A reader of committed records is told of an end at the first open transaction."""
        partition = TopicPartition(self.name, index)
        with self.connect("read_uncommitted" if past_open else "read_committed") as consumer:
            return newest_end(consumer, partition, ELECTION_MS, self._stop).offset

    def connect(self, isolation: str) -> Any:
        fixed = {"group_id": None, "max_partition_fetch_bytes": _FETCH_BYTES}
        try:
            return connect(BatchConsumer, self._kafka, None, isolation_level=isolation, **fixed)
        except StreamfitError as error:
            raise LostError(error) from None


class StatePartition:
    """The partition of the state topic that holds one task's state."""

    def __init__(self, topic: StateTopic, number: int) -> None:
        self._topic, self._index, self._manifest = topic, number + 1, Manifest()

    def read(self, owner: bool = True) -> Iterator[Part] | None:
        """The parts of the state, the metadata first, if there is one.

        The owner waits for every open transaction, behind which newer state could be hidden.
        Anyone else takes the last commit that can be seen.
        """
        topic, restore, reached = self._topic, Restore(self._manifest), None
        with topic.reading(self._index) as reader:
            # Under a live writer, compaction may drop a record for one beyond the end.
            while (end := topic.end(self._index, past_open=owner)) != reached:
                for messages in topic.until(reader, reached := end):
                    restore.add(messages)
                    release_free_memory()
                if restore.is_whole():
                    break
            return restore.parts()

    def write(self, publisher: Publisher, parts: Iterable[Change], whole: bool) -> None:
        """Send one commit's parts. `whole` says that these are all, so that any other goes."""
        if whole:
            release_free_memory(0)  # It follows a restore, whose threads have left some behind.
        name, manifest = self._topic.name, self._manifest
        bundles = manifest.records(parts, self._topic.largest_record, whole)
        for count, pages in enumerate(bundles, 1):
            if count % _QUEUED_BUNDLES == 0:
                publisher.flush()  # Or the queues of all the threads' producers would fill.
            if publisher.send_records(name, pages, np.full(len(pages), self._index)):
                raise StreamfitError(
                    f"topic {name} does not take a model's key: raise its max.message.bytes"
                )
        publisher.send(name, [pack(MANIFEST, manifest.totals())], [MANIFEST], partition=self._index)


def revision_of(key: bytes) -> int:
    """Of a definition, by its key. Earlier releases wrote none."""
    _, *revision, _ = key.split(b"/")
    return int(revision[0]) if revision else 0


def read_all(kafka: KafkaOptions, name: str) -> list[Iterator[Part]]:
    """The parts of every partition's state, given the name of a group or of its state topic."""
    try:
        name, partitions = find_state_topic(kafka, name)
        topic = StateTopic(kafka, name, threading.Event())
        topic.definition()  # This refuses a topic of another kind.
        with ThreadPoolExecutor() as pool:
            logs = [StatePartition(topic, number) for number in range(partitions - 1)]
            states = pool.map(lambda log: log.read(owner=False), logs)
            return [parts for parts in states if parts is not None]
    except (errors.KafkaError, LostError) as error:
        raise StreamfitError(f"cannot read the state ({error}): check that Kafka is up") from None


def read_definition(kafka: KafkaOptions, name: str) -> bytes | None:
    """The one that stands, given the name of a group or of its state topic."""
    try:
        return StateTopic(kafka, find_state_topic(kafka, name)[0], threading.Event()).definition()
    except (errors.KafkaError, LostError) as error:
        raise StreamfitError(f"cannot read the state ({error}): check that Kafka is up") from None


def find_state_topic(kafka: KafkaOptions, name: str) -> tuple[str, int]:
    """The state topic that a group's name or its own means, and its partition count."""
    check_topic_name(name)
    names = [topic_of(name, "state"), name] if GROUP_NAME.fullmatch(name) else [name]
    with connect(BatchConsumer, kafka, group_id=None) as consumer:
        for topic in names:
            with contextlib.suppress(MissingTopicError):
                return topic, describe(consumer, [topic])[topic].partitions
    raise StreamfitError(f"there is no topic {' or '.join(names)}: check the name and --brokers")
