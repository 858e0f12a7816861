"""A partition of a state topic as a list of (key, value), and its records made the slow way."""

import struct

import numpy as np
from crc32c import crc32c
from xxhash import xxh3_64_intdigest

from streamfit.batches import Messages
from streamfit.kafka.wire.record_batch_writing import record_sizes, records_of
from streamfit.kafka.wire.records import HEADERS, KEY, VALUE
from streamfit.state.records import MANIFEST, Manifest, pack
from streamfit.state.restore import Restore


def as_messages(records):
    spans = [records.table[:, column : column + 2].copy() for column in (VALUE, KEY, HEADERS)]
    return Messages(records.data, *spans, *[np.zeros(len(records), np.int64)] * 4, ("state",))


def commit(manifest, parts, whole=True, largest=10**6):
    """The records of one commit."""
    log = []
    for records in manifest.records(parts, largest, whole):
        assert record_sizes(records).max() <= largest
        messages = as_messages(records)
        log += [(messages.key(row), messages.value(row)) for row in range(len(messages))]
    return [*log, (MANIFEST, pack(MANIFEST, manifest.totals()))]


def restore(log, manifest=None, step=1000):
    """The parts, from a log that is read `step` records at a time."""
    restoring, log = Restore(manifest or Manifest()), list(log)
    for start in range(0, len(log), step):
        keys, values = zip(*log[start : start + step], strict=True)
        restoring.add(as_messages(records_of(values, keys)))
    return list(restoring.parts() or ())


def compacted(log):
    return {key: value for key, value in dict(log).items() if value is not None}


def value_of(version, key, data):
    """A record's value as docs/formats.md describes it."""
    name, _, number = key.rpartition(b"#")
    seed = crc32c(name) << 32 | int(number[:20]) % 2**32 if number.isdigit() else crc32c(key) << 32
    if version == 1:
        return struct.pack("<4sII", b"sfit", 1, crc32c(key + data)) + data
    return struct.pack("<4sIQ", b"sfit", version, xxh3_64_intdigest(data, seed)) + data


def with_manifest(log, version):
    """The log, ended by a manifest that agrees with it."""
    live = [value for key, value in compacted(log).items() if key != MANIFEST]
    hashes = [int.from_bytes(v[8 : 12 if v[4:5] == b"\1" else 16], "little") for v in live]
    totals = struct.pack("<QQ", len(hashes), sum(hashes) % 2**64)
    return [*log, (MANIFEST, value_of(version, MANIFEST, totals))]


def written_plainly(parts, version, size):
    """A whole state, in pages of `size` bytes."""
    pages = {
        b"%b#%d" % (name.encode(), start // size): data[start : start + size]
        for name, data in parts
        for start in range(0, len(data) or 1, size)
    }
    log = [(key, value_of(version, key, page)) for key, page in pages.items()]
    return with_manifest(log, version)
