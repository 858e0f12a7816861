"""Orders and their deliveries, as the two inputs of a join."""

import json
from typing import NamedTuple

import numpy as np

from streamfit.batches import NULL, Messages
from streamfit.sources.files.recording import RecordingWriter
from tests.support.kafka_topics import Record

START, SECOND, MINUTE, HOUR, DAY = 1_700_000_000_000, 1000, 60_000, 3_600_000, 86_400_000
JOINING = "--id=id", "--label-timeout=10m", "-x", "a", "--json"


class Inputs(NamedTuple):
    features: list
    labels: list


def pairs(count, partitions=1, delay=30 * SECOND, seed=0):
    """One pair each second. The field `at` and the timestamp agree."""
    random = np.random.default_rng(seed)
    a = random.normal(size=count).round(3)
    y = (3 * a + 1 + random.normal(0, 0.1, count)).round(3)

    def records(name, values, after):
        return [
            Record({"id": f"o{i}", "at": at, name: value}, b"k%d" % p, p, at)
            for i, value in enumerate(values.tolist())
            for at, p in [(START + i * SECOND + after, i % partitions)]
        ]

    return Inputs(records("a", a, 0), records("y", y, delay))


def shifted(records, by, rows=None):
    """With a wrong clock, in both the field and the timestamp."""
    return [
        r._replace(value=r.value | {"at": r.value["at"] + by}, timestamp=r.timestamp + by)
        if rows is None or row in rows
        else r
        for row, r in enumerate(records)
    ]


def with_own_time_field(labels):
    """With `done` in place of `at`."""
    return [
        r._replace(value={"done" if name == "at" else name: v for name, v in r.value.items()})
        for r in labels
    ]


def bulk_loaded(inputs):
    """All the features and then all the labels, written within a second long afterwards."""
    return Inputs(
        *(
            [record._replace(timestamp=START + 30 * DAY + 500 * side) for record in records]
            for side, records in enumerate(inputs)
        )
    )


def as_messages(records):
    parts = [part for r in records for part in (r.key, json.dumps(r.value).encode())]
    lengths = np.array([len(part) for part in parts])
    spans = np.column_stack((lengths.cumsum() - lengths, lengths))
    partitions, stamps = np.array([(r.partition, r.timestamp) for r in records]).T.copy()
    offsets = np.empty(len(records), np.int64)
    for partition in set(partitions.tolist()):
        offsets[partitions == partition] = np.arange(np.count_nonzero(partitions == partition))
    data, absent = np.frombuffer(b"".join(parts), np.uint8), np.full((len(records), 2), NULL)
    keys, values = spans[::2].copy(), spans[1::2].copy()
    return Messages(data, values, keys, absent, stamps, partitions, offsets, 0 * offsets, ("t",))


def write_recording(path, records, batch=1000):
    messages = as_messages(records)
    with path.open("wb") as file:
        writer = RecordingWriter(file, path.stem, int(messages.partitions.max()) + 1)
        for start in range(0, len(messages), batch):
            writer.add(messages[start : start + batch], {})
            writer.flush()
        writer.close()
    return path


def write_recordings(folder, inputs, batch=1000):
    names = "features.arrows", "labels.arrows"
    return [write_recording(folder / n, r, batch) for n, r in zip(names, inputs, strict=True)]
