"""How the common producers choose the partition of a message key."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np

from streamfit.events import Ints
from streamfit.kafka.wire.record_batch_writing import key_hashes, records_of


def _murmur2(keys: Sequence[bytes]) -> Ints:
    return key_hashes(records_of(keys, keys))


def _crc32(keys: Sequence[bytes]) -> Ints:
    return np.fromiter(map(zlib.crc32, keys), np.int64, len(keys))


def _fnv1a(keys: Sequence[bytes]) -> Ints:
    def hashed(key: bytes) -> int:
        value = 0x811C9DC5
        for byte in key:
            value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
        return min(value, 2**32 - value)  # Its size as a signed number.

    return np.fromiter(map(hashed, keys), np.int64, len(keys))


HASHES: dict[str, Callable[[Sequence[bytes]], Ints]] = {
    "murmur2": _murmur2,
    "crc32": _crc32,
    "fnv1a": _fnv1a,
}
"""A key's partition is its hash modulo the partition count."""
