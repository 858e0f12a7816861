"""Noticing a key that comes in two partitions, which would train two half models.

Among a worker's own partitions every key is compared. For the others, each commit leaves a note
with the group's offsets: the least few hashes of the partition's keys. A producer that spreads keys
over partitions is thus found out even when no worker holds two of them.
"""

import hashlib
import heapq
from collections.abc import Iterable

from streamfit.errors import StreamfitError

MARK = "streamfit"
"""The first word of every note."""
_SAMPLE = 100
"""Kafka takes 4,096 bytes in a note."""


class Keys:
    def __init__(self) -> None:
        self._held: dict[int, dict[str, str | None]] = {}
        """Each partition's keys, by their hash."""

    def count(self, partition: int) -> int:
        return len(self._held.get(partition, ()))

    def add(self, partition: int, keys: Iterable[str | None]) -> None:
        hashed = {_hash(key): key for key in keys}
        self._refuse(partition, hashed)
        self._held.setdefault(partition, {}).update(hashed)

    def drop(self, partition: int) -> None:
        self._held.pop(partition, None)

    def note(self, partition: int) -> str:
        return " ".join([MARK, *heapq.nsmallest(_SAMPLE, self._held.get(partition, ()))])

    def compare(self, partition: int, note: str) -> None:
        self._refuse(partition, note.split()[1:])

    def _refuse(self, partition: int, hashes: Iterable[str]) -> None:
        for other, keys in self._held.items():
            if other != partition and (both := keys.keys() & hashes):
                first, second = sorted((partition, other))
                raise StreamfitError(
                    f"key {keys[min(both)]!r} comes in partitions {first} and {second}, which would"
                    " train two half models: make all producers partition alike by the message"
                    " key, and start a new --group from after that"
                )


def _hash(key: str | None) -> str:
    return hashlib.blake2b(ascii(key).encode(), digest_size=8).hexdigest()
