"""A state's parts as the records of a compacted topic.

A part is cut into chunks. Each is a record with the key `<part>#<index>`, and a value of the format
version, a CRC-32C of key and data, and the data. A chunk that is no longer needed gets a tombstone.

Since only changes are written, a whole state is spread over many commits. Each commit ends with the
*seal*, which holds the count and the summed checksums of all chunks that are then alive. So a state
that has lost a record, or has an older one in its place, is told from a whole one.
"""

import struct
from collections.abc import Iterable, Iterator

import crc32c

from streamfit.state.checkpoint import VERSION, Change, DamagedError, Part, check_version
from streamfit.state.state import METADATA

Record = tuple[bytes, bytes | None]

MANIFEST = b"seal"
_PREFIX = struct.Struct("<4sII")
_SIGNATURE = b"sfit"
_TOTALS = struct.Struct("<QQ")
_RECORD_OVERHEAD = 64
"""Kafka's framing of one record, generously."""


def pack(key: bytes, data: bytes | memoryview) -> bytes:
    return _PREFIX.pack(_SIGNATURE, VERSION, crc32c.crc32c(data, crc32c.crc32c(key))) + data


def unpack(key: bytes, value: bytes) -> memoryview:
    if len(value) < _PREFIX.size or not value.startswith(_SIGNATURE):
        raise DamagedError("it holds a record that streamfit did not write")
    _, version, checksum = _PREFIX.unpack_from(value)
    check_version(version)
    data = memoryview(value)[_PREFIX.size :]
    if crc32c.crc32c(data, crc32c.crc32c(key)) != checksum:
        raise DamagedError("a checksum does not match")
    return data


class Manifest:
    """Knows which chunks of one state the topic holds."""

    def __init__(self) -> None:
        self._checksums: dict[str, list[int]] = {}

    def records(self, parts: Iterable[Change], largest: int, whole: bool) -> Iterator[Record]:
        """What to write for one commit, in records of at most `largest` bytes.

        `whole` says that these are all the parts, so that any other is removed.
        """
        others = set(self._checksums) if whole else set()
        for name, data in parts:
            others.discard(name)
            if data is None:
                yield from _tombstones(name, 0, len(self._checksums.pop(name, ())))
            else:
                yield from self._replace(name, data, largest)
        for name in sorted(others):
            yield from _tombstones(name, 0, len(self._checksums.pop(name)))
        yield MANIFEST, pack(MANIFEST, self._totals())

    def open(self, latest: dict[bytes, bytes]) -> Iterator[Part]:
        """Check the latest value of each key, and give the parts, the head first.

        `latest` is emptied as the parts are taken, so that a state is not in memory twice.
        """
        self._checksums = {}
        chunks: dict[str, dict[int, int]] = {}
        for key, value in latest.items():
            unpack(key, value)
            if key != MANIFEST:
                name, _, index = key.decode().rpartition("#")
                if not index.isdigit():
                    raise DamagedError("it holds a record that is no part of a state")
                chunks.setdefault(name, {})[int(index)] = _checksum(value)
        self._checksums = {name: list(found.values()) for name, found in chunks.items()}
        if latest and (
            MANIFEST not in latest or unpack(MANIFEST, latest[MANIFEST]) != self._totals()
        ):
            raise DamagedError("some of its records are missing")
        return self._parts(latest)

    def _parts(self, latest: dict[bytes, bytes]) -> Iterator[Part]:
        for name in sorted(self._checksums, key=lambda name: name != METADATA):
            values = (latest.pop(_key(name, i)) for i in range(len(self._checksums[name])))
            yield name, b"".join(memoryview(value)[_PREFIX.size :] for value in values)

    def _replace(self, name: str, data: bytes, largest: int) -> Iterator[Record]:
        size = max(1, largest - len(_key(name, len(data))) - _PREFIX.size - _RECORD_OVERHEAD)
        before = len(self._checksums.get(name, ()))
        checksums = self._checksums[name] = []
        for index, start in enumerate(range(0, len(data) or 1, size)):
            key = _key(name, index)
            value = pack(key, memoryview(data)[start : start + size])
            checksums.append(_checksum(value))
            yield key, value
        yield from _tombstones(name, len(checksums), before)

    def _totals(self) -> bytes:
        alive = self._checksums.values()
        return _TOTALS.pack(sum(map(len, alive)), sum(map(sum, alive)))


def _key(name: str, index: int) -> bytes:
    return f"{name}#{index}".encode()


def _checksum(value: bytes) -> int:
    return int(_PREFIX.unpack_from(value)[-1])


def _tombstones(name: str, start: int, stop: int) -> Iterator[Record]:
    return ((_key(name, index), None) for index in range(start, stop))
