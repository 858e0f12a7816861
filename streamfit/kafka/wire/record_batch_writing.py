"""Kafka's records, written from columns. Spans are (start, length) pairs, with `NULL` for none.

These kernels trust their spans, which come from this program's own readers.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from streamfit.batches import NULL, Messages
from streamfit.events import Ints
from streamfit.kafka.wire.records import (
    COLUMNS,
    HEADERS,
    KEY,
    TIMESTAMP,
    VALUE,
    Bytes,
    Records,
    copy_span,
)
from streamfit.native.jit import kernel, subroutine

Headers = Sequence[tuple[str, bytes | None]]

RECORD_OVERHEAD = 32
"""No record takes more bytes than this beyond those of its key, value and headers."""


def spans_of(items: Sequence[bytes | None], start: int = 0) -> tuple[bytes, Ints]:
    """Join byte strings, and say where each lies once the whole is put at `start`."""
    try:
        data, lengths = b"".join(items), list(map(len, items))  # type: ignore[arg-type]
    except TypeError:
        data = b"".join(filter(None, items))
        lengths = [NULL if item is None else len(item) for item in items]
    spans = np.empty((len(items), 2), np.int64)
    spans[:, 1] = lengths
    sizes = spans[:, 1].clip(0)
    spans[:, 0] = start + sizes.cumsum() - sizes
    return data, spans


def records_of(
    values: Sequence[bytes | None],
    keys: Sequence[bytes | None] | None = None,
    headers: Sequence[Headers] | None = None,
    timestamp: int = NULL,
) -> Records:
    """Lists as columns."""
    table = np.full((len(values), COLUMNS), NULL, np.int64)
    table[:, TIMESTAMP] = timestamp
    data, table[:, VALUE : VALUE + 2] = spans_of(values)
    if keys is not None:
        more, table[:, KEY : KEY + 2] = spans_of(keys, len(data))
        data += more
    if headers is not None:
        pairs = (pair for some in headers for pair in some)
        text, fields = spans_of([part for name, value in pairs for part in (name.encode(), value)])
        counts = np.array(list(map(len, headers)), np.int64)
        more, table[:, HEADERS:] = header_sections(
            np.frombuffer(text, np.uint8), fields, counts, len(data)
        )
        data += more
    return Records(np.frombuffer(data, np.uint8), table)


def records_in(messages: Messages) -> Records:
    """Messages as one table, whose spans may be in any order."""
    spans = [messages.keys, messages.values, messages.headers]
    table = np.column_stack([messages.offsets, messages.timestamps, *spans])
    return Records(np.frombuffer(messages.data.data.toreadonly(), np.uint8), table)


def runs(partitions: Ints, sizes: Ints, most: int) -> Iterator[tuple[int, Ints, int]]:
    """Cut each partition's rows into runs of at most so many bytes, or of one row.

    Gives the partition, the rows and their size. Rows of partition `NULL` are left out.
    """
    order = partitions.argsort(kind="stable")
    partitions, totals = partitions[order], np.concatenate([[0], sizes[order].cumsum()])
    start = int(partitions.searchsorted(0))
    while start < len(order):
        full = max(start + 1, int(totals.searchsorted(totals[start] + most, "right")) - 1)
        end = min(full, int(partitions.searchsorted(partitions[start], "right")))
        yield int(partitions[start]), order[start:end], int(totals[end] - totals[start])
        start = end


def record_sizes(records: Records) -> Ints:
    """A bound on the bytes that each record takes in a batch."""
    sizes: Ints = records.table[:, KEY + 1 :: 2].clip(0).sum(axis=1) + RECORD_OVERHEAD
    return sizes


def encoded(records: Records, first: int, base_time: int) -> memoryview:
    """Records as they lie in a batch that began at `base_time` and has `first` of them already."""
    out = np.empty(record_sizes(records).sum(), np.uint8)
    return out.data[: _write_records(records.data, records.table, first, base_time, out)]


def key_hashes(records: Records) -> Ints:
    """The hash by which Kafka's own clients choose a key's partition."""
    hashes = np.empty(len(records), np.int64)
    _murmur2(records.data, records.table, hashes)
    return hashes


def header_sections(data: Bytes, fields: Ints, counts: Ints, start: int) -> tuple[bytes, Ints]:
    """Encode each record's headers, and say where they lie once the whole is put at `start`.

    `fields` has the spans of a name and then a value for every header.
    """
    sections = np.full((len(counts), 2), [0, NULL], np.int64)
    out = np.empty(5 * (len(counts) + len(fields)) + fields[:, 1].clip(0).sum(), np.uint8)
    size = _write_headers(data, fields, counts, out, sections) if len(fields) else 0
    sections[:, 0] += start
    return out[:size].tobytes(), sections


@subroutine
def _varint_size(value: int) -> int:
    size, rest = 1, (value << 1 ^ value >> 63) >> 7 & 0x1FFFFFFFFFFFFFF
    while rest:
        size, rest = size + 1, rest >> 7
    return size


@subroutine
def _write_varint(out: Bytes, at: int, value: int) -> int:
    bits = value << 1 ^ value >> 63
    while not 0 <= bits < 128:
        out[at] = bits & 127 | 128
        at, bits = at + 1, bits >> 7 & 0x1FFFFFFFFFFFFFF
    out[at] = bits
    return at + 1


@kernel
def _write_records(data: Bytes, table: Ints, first: int, base_time: int, out: Bytes) -> int:
    at = 0
    for row in range(len(table)):
        delay, headers = table[row, TIMESTAMP] - base_time, table[row, HEADERS + 1]
        size = 1 + _varint_size(delay) + _varint_size(first + row) + max(headers, 1)
        for length in (table[row, KEY + 1], table[row, VALUE + 1]):
            size += _varint_size(length) + max(length, 0)
        at = _write_varint(out, at, size)
        out[at] = 0
        at = _write_varint(out, _write_varint(out, at + 1, delay), first + row)
        for column in (KEY, VALUE):
            at = _write_varint(out, at, table[row, column + 1])
            at = copy_span(out, at, data, table[row, column], table[row, column + 1])
        out[at] = 0  # The count of headers, unless they are copied over it.
        at = max(at + 1, copy_span(out, at, data, table[row, HEADERS], headers))
    return at


@kernel
def _write_headers(data: Bytes, fields: Ints, counts: Ints, out: Bytes, sections: Ints) -> int:
    at = field = 0
    for row in range(len(counts)):
        if counts[row]:
            sections[row, 0] = at
            at = _write_varint(out, at, counts[row])
            for _ in range(2 * counts[row]):
                at = _write_varint(out, at, fields[field, 1])
                at = copy_span(out, at, data, fields[field, 0], fields[field, 1])
                field += 1
            sections[row, 1] = at - sections[row, 0]
    return at


@kernel
def _murmur2(data: Bytes, table: Ints, hashes: Ints) -> None:
    mixer, word = 0x5BD1E995, 0xFFFFFFFF
    for row in range(len(table)):
        start, length = table[row, KEY], max(table[row, KEY + 1], 0)
        mixed, piece = 0x9747B28C ^ length, 0
        for i in range(length):
            piece |= int(np.int64(data[start + i])) << 8 * (i & 3)
            if i & 3 == 3:
                piece = piece * mixer & word
                mixed = (mixed * mixer ^ (piece ^ piece >> 24) * mixer) & word
                piece = 0
        if length & 3:
            mixed = (mixed ^ piece) * mixer & word
        mixed = (mixed ^ mixed >> 13) * mixer & word
        hashes[row] = (mixed ^ mixed >> 15) & 0x7FFFFFFF
