"""A state's parts as the records of a compacted topic. docs/formats.md gives the bytes.

A part is cut into pages, each a record with the key `<part>#<number>`. A commit sends only the
pages whose hash has changed, and a tombstone for each that is no longer needed.

So a whole state is spread over many commits. Each ends with the *manifest*, which holds the count
and the summed hashes of all live pages. A state that has lost a record, or has an older one in its
place, is thus told from a whole one.
"""

import struct
from collections.abc import Iterable, Iterator

import numpy as np
from crc32c import crc32c
from xxhash import xxh3_64_intdigest

from streamfit.batches import NULL
from streamfit.kafka.publisher import now_ms
from streamfit.kafka.wire.record_batch_writing import RECORD_OVERHEAD, spans_of
from streamfit.kafka.wire.records import COLUMNS, KEY, TIMESTAMP, VALUE, Records, gathered
from streamfit.state.checkpoint import VERSION, Change, DamagedError, check_version

MANIFEST = b"seal"
PAGE = 1024
"""The most data in one record. Smaller pages would save little, since each costs about 40 bytes."""
STAMP = b"sfit" + struct.pack("<I", VERSION)
PREFIX = len(STAMP) + 8
"""A value starts with the stamp and the hash."""
_BUNDLE_BYTES = 500_000
"""Each thread that commits holds several times this, and its arena keeps that memory."""


def hashes_of(name: bytes, data: bytes, size: int) -> bytes:
    """The 64-bit hash of each page of `size` bytes. The seed ties it to the page's key."""
    whole = max(len(data) - 1, 0) // size
    pages = [*np.frombuffer(data, f"V{size}", whole).tolist(), data[whole * size :]]
    seed = crc32c(name) << 32
    hashes = map(xxh3_64_intdigest, pages, range(seed, seed + len(pages)))
    return struct.pack(f"<{len(pages)}Q", *hashes)


def pack(key: bytes, data: bytes) -> bytes:
    """The value of a record that stands alone, as the manifest and the definition do."""
    return STAMP + hashes_of(key, data, len(data) + 1) + data


def unpack(key: bytes, value: bytes) -> tuple[bytes, bytes]:
    """The hash and data of such a record, or of any of version 1, whose hash is a CRC-32C."""
    if len(value) < len(STAMP) or not value.startswith(STAMP[:4]):
        raise DamagedError("it holds a record that streamfit did not write")
    check_version(version := int.from_bytes(value[4:8], "little"))
    width = 4 if version == 1 else 8
    found, data = value[8 : 8 + width], value[8 + width :]
    crc = struct.pack("<I", crc32c(data, crc32c(key)))
    if found != (crc if version == 1 else hashes_of(key, data, len(data) + 1)):
        raise DamagedError("a checksum does not match")
    return found.ljust(8, b"\0"), data


class Manifest:
    """Knows which pages of one state the topic holds."""

    def __init__(self) -> None:
        self.hashes: dict[bytes, bytes] = {}
        """Those of each part's pages, end to end."""

    def records(self, parts: Iterable[Change], largest: int, whole: bool) -> Iterator[Records]:
        """One commit's pages, in bundles of bounded size and records of at most `largest` bytes.

        `whole` says that these are all the parts, so that any other is removed.
        """
        bundle, held = [], 0
        for name, data in self._changes(parts, whole):
            size = min(PAGE, max(1, largest - len(name) - 10 - PREFIX - RECORD_OVERHEAD))
            old, new = self.hashes.pop(name, b""), b""
            if data is not None:
                new = self.hashes[name] = hashes_of(name, data, size)
            if old != new:
                bundle.append((name, data or b"", size, old, new))
                held += len(data or old)
            if held >= _BUNDLE_BYTES:
                yield _changed_pages(bundle)
                bundle, held = [], 0
        if bundle:
            yield _changed_pages(bundle)

    def totals(self) -> bytes:
        """The data of the record that ends a commit."""
        live = np.frombuffer(b"".join(self.hashes.values()), "<u8")
        return struct.pack("<QQ", len(live), live.sum())

    def _changes(
        self, parts: Iterable[Change], whole: bool
    ) -> Iterator[tuple[bytes, bytes | None]]:
        others = dict.fromkeys(self.hashes if whole else ())
        for name, data in parts:
            others.pop(name.encode(), None)
            yield name.encode(), data
        yield from others.items()


def _changed_pages(bundle: list[tuple[bytes, bytes, int, bytes, bytes]]) -> Records:
    """Each entry has a part's name, data and page size, and its old and new hashes."""
    names, contents, sizes, olds, news = zip(*bundle, strict=True)
    had, has = (np.array(list(map(len, side))) // 8 for side in (olds, news))
    counts = np.maximum(had, has)
    part = np.repeat(np.arange(len(bundle)), counts)
    number = np.arange(len(part)) - (counts.cumsum() - counts)[part]
    old, new = np.zeros((2, len(part)), "<u8")
    was_live, is_live = number < had[part], number < has[part]
    old[was_live], new[is_live] = (np.frombuffer(b"".join(side), "<u8") for side in (olds, news))
    rows = np.flatnonzero((old != new) | (was_live != is_live))
    part, number, is_live = part[rows], number[rows], is_live[rows]

    # A record is five pieces of one buffer: name, `#number`, stamp, hash and page.
    suffixes = [b"#%d" % n for n in range(counts.max())]
    source, spans = spans_of([*names, *contents, *suffixes, STAMP, new.tobytes()])
    places = np.broadcast_arrays(part, 2 * len(names) + number, -2, -1, len(names) + part)
    pieces = spans[np.column_stack(places)]
    for piece, index, size in (3, rows, 8), (4, number, np.array(sizes)[part]):
        pieces[:, piece, 0] += index * size
        pieces[:, piece, 1] = np.minimum(size, pieces[:, piece, 1] - index * size)
    data, bounds = gathered(np.frombuffer(source, np.uint8), pieces.reshape(-1, 2))
    key, value, end = bounds[:-1:5], bounds[2::5], bounds[5::5]
    table = np.full((len(rows), COLUMNS), NULL)
    table[:, TIMESTAMP], table[:, KEY], table[:, KEY + 1] = now_ms(), key, value - key
    table[:, VALUE], table[:, VALUE + 1] = value, np.where(is_live, end - value, NULL)
    return Records(data, table)
