"""Batches as plain rows, and a source that is read step by step."""

import contextlib
import random
import threading
import time
from typing import NamedTuple

from kafka.record.util import decode_varint

from streamfit.config.kafka import ReadOptions
from streamfit.sources.kafka.offsets import check_start
from streamfit.sources.kafka.source import KafkaSource
from tests.support.kafka_topics import Record


class Row(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list
    topic: str


def header_list(section):
    count, at = decode_varint(section, 0)
    fields = []
    for _ in range(2 * count):
        length, at = decode_varint(section, at)
        fields.append(None if length < 0 else section[at : at + length])
        at += max(length, 0)
    return [(name.decode(), value) for name, value in zip(fields[::2], fields[1::2], strict=True)]


def rows_of(messages):
    rows = []
    for i, (start, length) in enumerate(messages.headers.tolist()):
        headers = header_list(messages.data[start : start + length].tobytes()) if length > 0 else []
        place = (int(messages.partitions[i]), int(messages.offsets[i]), int(messages.timestamps[i]))
        topic = messages.source_names[messages.sources[i]]
        rows.append(Row(*place, messages.key(i), messages.value(i), headers, topic))
    return rows


def in_rule_order(rows):
    """The order of learning, worked out one head at a time."""
    lanes = {}
    for row in sorted(rows, key=lambda row: -row.offset):
        lanes.setdefault(row.partition, []).append(row)
    ordered = []
    while lanes:
        least = min(lanes, key=lambda p: (lanes[p][-1].timestamp, p))
        ordered.append(lanes[least].pop())
        if not lanes[least]:
            del lanes[least]
    return ordered


class Reading(contextlib.AbstractContextManager):
    """A KafkaSource, with all the rows and the last batch that it has given."""

    def __init__(self, options, topic, position=None, labels_topic=None, trained=False, **read):
        read = ReadOptions(topic, **read)
        check_start(read, position or {}, trained)
        self.source = KafkaSource(options, read, labels_topic)
        self.stop = threading.Event()
        self.batches = self.source.batches({None: position or {}}, self.stop)
        self.rows, self.last = [], None

    def __exit__(self, *_):
        self.batches.close()
        self.source.close()

    @property
    def values(self):
        return [row.value for row in self.rows]

    def until(self, condition=lambda: False, seconds=90):
        deadline = time.monotonic() + seconds
        for self.last in self.batches:  # noqa: B020
            if self.last.payload is not None:
                self.rows += rows_of(self.last.payload)
            if condition():
                break
            assert time.monotonic() < deadline, self.last
        return self


def read_to_end(options, topic, position=None, **more):
    with Reading(options, topic, position, until_end=True, **more) as reading:
        return reading.until()


NOON = 1_748_779_200_000


def varied(count, seed=0, partitions=1):
    """Records with every kind of key, value and header, and timestamps a little out of order."""
    rng = random.Random(seed)
    return [
        Record(
            rng.choice([None, b"", b"%d" % i * rng.randrange(1, 60)]),
            rng.choice([None, b"", b"key-%d" % rng.randrange(9)]),
            rng.randrange(partitions),
            NOON + i // 3 + rng.randrange(-20, 20),
            rng.choice([None, [("trace", b"%d" % i)], [("é", b""), ("é", b"\xff" * 200)]]),
        )
        for i in range(count)
    ]
