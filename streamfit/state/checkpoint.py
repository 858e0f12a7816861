"""The checkpoint file: a signature, the format version, and checksummed parts.

Each part is a frame of (name length, data length, CRC-32C of both), then its name and data. A part
with no name ends the file, so that a file cut off anywhere is told from a whole one.
"""

import struct
from collections.abc import Callable, Iterable, Iterator

import crc32c

from streamfit.errors import StreamfitError

VERSION = 2
SIGNATURE = b"streamfit checkpoint\n"
_VERSION = struct.Struct("<I")
_FRAME = struct.Struct("<IQI")

Part = tuple[str, bytes]
Change = tuple[str, bytes | None]
"""A part as it is now, with None for the data of one that has been deleted."""


class DamagedError(StreamfitError):
    """The bytes are not a whole checkpoint."""


def check_version(version: int) -> None:
    if version < 1:
        raise DamagedError("it has no format version")
    if version > VERSION:
        raise StreamfitError(
            f"the state has format version {version}, from a newer release, and this one reads "
            f"up to {VERSION}: upgrade streamfit"
        )


def part_name(stored: bytes) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        raise DamagedError("a part's name is not text") from None


def encode(parts: Iterable[Part]) -> Iterator[bytes]:
    """The file in pieces, so that a large state is never in memory twice."""
    yield SIGNATURE + _VERSION.pack(VERSION)
    for name, data in parts:
        label = name.encode()
        yield _FRAME.pack(len(label), len(data), crc32c.crc32c(data, crc32c.crc32c(label))) + label
        yield data
    yield _FRAME.pack(0, 0, 0)


def decode(read: Callable[[int], bytes], size: int) -> Iterator[Part]:
    """The parts of a file of `size` bytes, each checked before it is handed on."""

    def take(length: int) -> bytes:
        if length > size or len(data := read(length)) < length:
            raise DamagedError("it is cut off")
        return data

    if read(len(SIGNATURE)) != SIGNATURE:
        raise DamagedError("it does not start as a checkpoint does")
    check_version(*_VERSION.unpack(take(_VERSION.size)))
    while (frame := _FRAME.unpack(take(_FRAME.size))) != (0, 0, 0):
        label, data = take(frame[0]), take(frame[1])
        if crc32c.crc32c(data, crc32c.crc32c(label)) != frame[2]:
            raise DamagedError("a checksum does not match")
        yield part_name(label), data
    if read(1):
        raise DamagedError("it goes on past its end")
