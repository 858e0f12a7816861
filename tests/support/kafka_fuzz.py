"""Feeding damaged record batches to the reader.

For a long run: `STREAMFIT_CHECK_BOUNDS=1 python -m tests.support.kafka_fuzz 1000000`. Bounds checks
turn a stray read into an IndexError.
"""

import collections
import logging
import random
import struct
import sys

import numpy as np
from kafka.codec import snappy_encode
from kafka.record import MemoryRecordsBuilder

from streamfit.errors import StreamfitError
from streamfit.kafka.wire.record_batch import RecordBatches, header_fields
from streamfit.kafka.wire.records import HEADERS, KEY, OFFSET

EDGES = [
    b"\xff" * 10 + b"\x01",
    b"\xfe" + b"\xff" * 8 + b"\x01",
    b"\x7f\xff\xff\xff",
    b"\x80",
    b"\1",
]


def batch_of(offset, values, codec=0, key=None, headers=()):
    """A batch as kafka-python writes it."""
    builder = MemoryRecordsBuilder(2, codec, 1 << 30)
    for value in values:
        builder.append(1000, key, value, list(headers))
    builder.close()
    return struct.pack(">q", offset) + bytes(builder.buffer())[8:]


def unpacked(batches, size=1 << 20):
    while batches.unread_bytes:
        yield batches.unpack(size)


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data))
        piece = rng.choice([rng.randbytes(1), rng.randbytes(4), rng.choice(EDGES)])
        data[at : at + (len(piece) if rng.random() < 0.9 else rng.randrange(9))] = piece
    return bytes(data)


def damaged(seeds, rng):
    """Some batches, of which one is damaged, maybe from before it was compressed."""
    batches = [rng.choice(choices) for choices in seeds]
    which = rng.randrange(len(batches))
    if batches[which][22] == 0 and rng.random() < 0.3:
        body = snappy_encode(mutated(batches[which][61:], rng), rng.random() < 0.5)
        header = bytearray(batches[which][:61])
        header[8:12], header[22] = struct.pack(">i", 49 + len(body)), 2
        batches[which] = bytes(header) + body
    else:
        batches[which] = mutated(batches[which], rng)
    return b"".join(batches)


def check(records):
    starts, lengths = records.table[:, KEY::2], records.table[:, KEY + 1 :: 2]
    assert (lengths >= -1).all() and (starts >= 0).all()
    assert (starts + lengths.clip(0) <= len(records.data)).all()
    assert (np.diff(records.table[:, OFFSET]) > 0).all()
    fields, counts = header_fields(records.data, records.table[:, HEADERS:].copy())
    assert len(fields) == 2 * counts.sum()


def fuzz(rounds, seed=0):
    rng, outcomes = random.Random(seed), collections.Counter()
    values, headers = [b"abc" * 30, None, b""], [("name", b"value"), ("", None)]
    seeds = [
        [batch_of(3 * i, values, codec, b"key", headers) for codec in (0, 0, 0, 1, 2, 3, 4)]
        for i in range(3)
    ]
    for _ in range(rounds):
        try:
            batches = RecordBatches(damaged(seeds, rng), "", rng.randrange(3), [(3, 5)], False)
        except StreamfitError:
            outcomes["refused"] += 1
            continue
        for records in unpacked(batches, rng.choice([1, 1 << 20])):
            check(records)
            outcomes["set aside" if records.data[:7].tobytes() == b"offsets" else "read"] += 1
    return outcomes


if __name__ == "__main__":
    logging.disable()
    outcomes = fuzz(int(sys.argv[1]))
    print(dict(outcomes))
    assert len(outcomes) == 3
