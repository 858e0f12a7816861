"""The snapshots of a group, in a compacted topic beside its state topic.

They are kept apart so that a worker that takes a partition need not read them. A snapshot is the
bytes of a checkpoint file, cut into records with the keys `<partition>/<time>/<before>#<n>`. It is
written in its partition's transaction, and that partition's metadata lists it.
"""

import io
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator

from streamfit.config.kafka import KafkaOptions
from streamfit.kafka.clients import ELECTION_MS, connect, describe
from streamfit.kafka.internals import BatchConsumer
from streamfit.kafka.leaders import UNKNOWN, log_offsets
from streamfit.kafka.publisher import Destination, Publisher
from streamfit.state import checkpoint
from streamfit.state.checkpoint import DamagedError, Part
from streamfit.state.repairs import Snapshot
from streamfit.state.topic import StateTopic

_PAGE = 250_000
_KEY_BYTES = 100
_PAGES_IN_FLIGHT = 12
_CLOCK_SKEW = 600_000
"""A snapshot's records are no older than it is, but for the difference between two clocks."""


class SnapshotTopic:
    """Any thread may read. Call `ensure` before writing."""

    def __init__(self, kafka: KafkaOptions, state_topic: str, stop: threading.Event) -> None:
        self.name = f"{state_topic}-snapshots"
        self._kafka, self._topic = kafka, StateTopic(kafka, self.name, stop)
        self._partitions = 0

    def ensure(self, publisher: Publisher, partitions: int) -> Destination:
        made = self._topic.ensure(publisher, partitions)
        self._partitions = made.partitions
        return made

    def write(
        self, publisher: Publisher, partition: int, snapshot: Snapshot, parts: Iterable[Part]
    ) -> Snapshot:
        """Send a snapshot's parts, and give it back with its size."""
        stream = io.BufferedReader(_Joined(checkpoint.encode(parts)))
        page = max(1, min(_PAGE, self._topic.largest_record - _KEY_BYTES))
        count = size = 0
        while data := stream.read(page):
            key = b"%b#%d" % (_name(partition, snapshot), count)
            publisher.send(self.name, [data], [key], partition=self._index(partition))
            count, size = count + 1, size + len(data)
            if count % _PAGES_IN_FLIGHT == 0:
                publisher.flush()  # Or the queue would hold a second copy of the state.
        return Snapshot(snapshot.time, snapshot.before, snapshot.events, size, count)

    def delete(self, publisher: Publisher, partition: int, snapshot: Snapshot) -> None:
        keys = [b"%b#%d" % (_name(partition, snapshot), n) for n in range(snapshot.pages)]
        publisher.send(self.name, [None] * len(keys), keys, partition=self._index(partition))

    def read(self, partition: int, snapshot: Snapshot) -> Iterator[Part]:
        name, pages = _name(partition, snapshot), list[bytes]()
        for key, value in self._records(partition, snapshot.time - _CLOCK_SKEW):
            if value and key == b"%b#%d" % (name, len(pages)):
                pages.append(value)
            if len(pages) == snapshot.pages:
                stream = io.BufferedReader(_Joined(pages.pop(0) for _ in range(snapshot.pages)))
                return checkpoint.decode(stream.read, snapshot.size)
        raise DamagedError(f"some of its records are missing from {self.name}")

    def search(self, partition: int) -> list[Snapshot]:
        """A partition's snapshots, oldest first, for when its own list of them is lost."""
        sizes: dict[bytes, dict[bytes, int]] = defaultdict(dict)
        for key, value in self._records(partition, 0):
            name, _, number = key.rpartition(b"#")
            if name.startswith(b"%d/" % partition):
                sizes[name][number] = len(value or b"")
        found = []
        for name, pages in sizes.items():
            _, time, before = name.decode().split("/")
            if all(pages.values()):
                size = sum(pages.values())
                found.append(Snapshot(int(time), before, None, size, len(pages)))
        return sorted(found, key=lambda snapshot: snapshot.time)

    def _records(self, partition: int, since: int) -> Iterator[tuple[bytes, bytes | None]]:
        topic, index = self._topic, self._index(partition)
        with topic.reading(index) as reader:
            [(place, first)] = reader.offsets.items()
            start = log_offsets(reader.consumer, [place], max(0, since), ELECTION_MS)[place].offset
            reader.start(place, first if start == UNKNOWN else start, first)
            for messages in topic.until(reader, topic.end(index, past_open=True)):
                for row in range(len(messages)):
                    yield messages.key(row) or b"", messages.value(row)

    def _index(self, partition: int) -> int:
        if not self._partitions:
            with connect(BatchConsumer, self._kafka, group_id=None) as consumer:
                self._partitions = describe(consumer, [self.name])[self.name].partitions
        return partition % self._partitions


def _name(partition: int, snapshot: Snapshot) -> bytes:
    return f"{partition}/{snapshot.time}/{snapshot.before}".encode()


class _Joined(io.RawIOBase):
    """Pieces of bytes as one stream."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._rest = filter(len, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        rest = self._rest or memoryview(next(self._pieces, b"")).cast("B")
        count = min(len(rest), len(buffer))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count
