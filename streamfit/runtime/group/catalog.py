"""What the workers of a group tell each other, in partition 0 of its state topic.

That is the group's definition and outputs, and a list of each partition's keys. Every worker
follows the partition on a thread of its own. docs/formats.md gives the bytes.
"""

import logging
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.errors import LostError, StoppedError
from streamfit.events import Ints
from streamfit.kafka.publisher import Publisher
from streamfit.state.records import pack, unpack
from streamfit.state.topic import StateTopic, revision_of

log = logging.getLogger(__name__)

ENTRY = np.dtype([("hash", "<u8"), ("events", "<i8")])
"""A key in a partition's list, with the events by which its model is ranked."""
PAGE = 32
"""The entries in one record."""
_POLL_MS = 500
_RETRY_SECONDS = 1
_PATIENCE_SECONDS = 75
"""A dead worker's transaction hides what follows it, until Kafka aborts it after a minute."""

Entries = NDArray[Any]
Outputs = Mapping[str, str | None]
"""Topics by the name of their option. None is an output that was removed."""


class _OutputsRecord(msgspec.Struct):
    topics: dict[str, str | None]
    replace: bool
    """If not, it counts only for the outputs that no earlier record names."""


class KeyIndex(NamedTuple):
    """The entries of all partitions, in order of hash."""

    hashes: NDArray[np.uint64]
    events: Ints
    partitions: Ints


class Catalog:
    def __init__(self, topic: StateTopic, stop: threading.Event) -> None:
        self.outputs: Outputs = {}
        self.revision = 0
        """The highest that a definition has."""
        self._topic, self._stop = topic, stop
        self._pages: dict[tuple[int, int], bytes] = {}
        self._index: KeyIndex | None = None
        self._offset = 0
        self._failure: Exception | None = None
        self._changed, self._closing = threading.Condition(), threading.Event()
        threading.Thread(target=self._follow, name="kafka-catalog", daemon=True).start()

    def close(self) -> None:
        self._closing.set()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def catch_up(self, past_open: bool = False) -> None:
        """Wait until all that is committed has been read, or all that has been written."""
        end, deadline = self._topic.end(0, past_open), time.monotonic() + _PATIENCE_SECONDS
        with self._changed:
            while not self._changed.wait_for(lambda: self._offset >= end, 0.2):
                self.check()
                if self._stop.is_set():
                    raise StoppedError
                if time.monotonic() > deadline:
                    raise LostError(f"partition 0 of {self._topic.name} does not answer")

    def key_index(self) -> KeyIndex:
        """It is the same object until a list changes."""
        with self._changed:
            if self._index is None:
                entries = np.frombuffer(b"".join(self._pages.values()), ENTRY)
                sizes = [len(page) // ENTRY.itemsize for page in self._pages.values()]
                owners = np.repeat(np.array([p for p, _ in self._pages], np.int64), sizes)
                order = entries["hash"].argsort()
                self._index = KeyIndex(
                    entries["hash"][order], entries["events"][order], owners[order]
                )
            return self._index

    def keys_of(self, partition: int) -> Entries:
        pages: list[bytes] = []
        with self._changed:
            while page := self._pages.get((partition, len(pages))):
                pages.append(page)
        return np.frombuffer(b"".join(pages), ENTRY)

    def send_keys(self, publisher: Publisher, partition: int, pages: Mapping[int, Entries]) -> None:
        """Replace some pages of a partition's list. An empty one is removed."""
        keys = [b"keys/%d#%d" % (partition, number) for number in pages]
        values = [
            pack(key, page.tobytes()) if len(page) else None
            for key, page in zip(keys, pages.values(), strict=True)
        ]
        publisher.send(self._topic.name, values, keys, partition=0)

    def listed_events(self) -> int:
        """Those of all the group's models. At least half of what is committed has been listed."""
        return int(self.key_index().events.sum())

    def record_outputs(self, publisher: Publisher, topics: Outputs, replace: bool) -> None:
        key = f"outputs/{uuid.uuid4().hex}".encode()
        value = pack(key, msgspec.json.encode(_OutputsRecord(dict(topics), replace)))
        publisher.send(self._topic.name, [value], [key], partition=0)
        publisher.flush()
        self.catch_up(past_open=True)

    def _follow(self) -> None:
        while not self._closing.is_set():
            try:
                self._read()
            except LostError as error:
                log.debug("%s; trying again", error)
                self._closing.wait(_RETRY_SECONDS)
            except Exception as error:
                self._failure = error
                return

    def _read(self) -> None:
        with self._topic.reading(0) as reader:
            [(partition, first)] = reader.offsets.items()
            if self._offset:  # It is read on, though an unclean election may have cut the log.
                offset = max(first, min(self._offset, self._topic.end(0, past_open=True)))
                reader.start(partition, offset, offset)
            while not self._closing.is_set():
                batches = list(reader.read(_POLL_MS))
                with self._changed:
                    for messages in batches:
                        for row in range(len(messages)):
                            self._add(messages.key(row) or b"", messages.value(row))
                    self._offset = reader.offsets[partition]
                    self._changed.notify_all()

    def _add(self, key: bytes, value: bytes | None) -> None:
        kind, _, name = key.partition(b"/")
        data = unpack(key, value)[1] if value else b""
        if kind == b"keys":
            partition, number = map(int, name.split(b"#"))
            self._pages[partition, number], self._index = data, None
        elif kind == b"definition" and data:
            self.revision = max(self.revision, revision_of(key))
        elif kind == b"outputs" and data:
            record, known = msgspec.json.decode(data, type=_OutputsRecord), dict(self.outputs)
            self.outputs = known | record.topics if record.replace else record.topics | known
