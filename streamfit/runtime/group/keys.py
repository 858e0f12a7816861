"""Noticing a key that comes in two partitions, which would train two half models.

Among a worker's own partitions every key is compared. For the others, each commit leaves a note
with the group's offsets: the least few hashes of the partition's keys. A producer that spreads keys
over partitions is thus found out even when no worker holds two of them.
"""

import hashlib
import heapq
from collections.abc import Collection, Mapping

from streamfit.errors import StreamfitError
from streamfit.model.models import Models

MARK = "streamfit"
"""The first word of every note."""
_SAMPLE = 100
"""Kafka takes 4,096 bytes in a note."""


class KeySet:
    """The keys of one partition's models."""

    def __init__(self) -> None:
        self.by_hash: dict[str, str | None] = {}
        self._newest = -1

    def update(self, models: Models | None) -> Collection[str]:
        """Catch up with the models, and return the hashes that are new."""
        if models is None:
            return ()
        serials = models.serials
        known = int(serials.searchsorted(self._newest, "right"))
        if known < len(self.by_hash):  # Some were deleted.
            self.by_hash, known = {}, 0
        if known == len(serials):
            return ()
        new = {_hash(key): key for key in models.keys()[known:]}
        self.by_hash |= new
        self._newest = int(serials[-1])
        return new

    def note(self) -> str:
        return " ".join([MARK, *heapq.nsmallest(_SAMPLE, self.by_hash)])


def refuse_split_keys(partition: int, hashes: Collection[str], held: Mapping[int, KeySet]) -> None:
    for other, keys in held.items():
        if other != partition and (both := keys.by_hash.keys() & hashes):
            first, second = sorted((partition, other))
            raise StreamfitError(
                f"key {keys.by_hash[min(both)]!r} comes in partitions {first} and {second}, which"
                " would train two half models: make all producers partition alike by the message"
                " key, and start a new --group from after that"
            )


def _hash(key: str | None) -> str:
    return hashlib.blake2b(ascii(key).encode(), digest_size=8).hexdigest()
