"""Which dead letters a state may still learn, so that no event is learned twice.

A letter outlives its reason. It may have been replayed already, it may stand in both a file and a
topic, and its event may have been read again from the input and been accepted that time. So a
letter is known by where its event came from, and the state says which of those places are done.
"""

import base64
import time
import zlib
from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from streamfit.events import Ints

MOST_RESTARTS = 100


class Restart(msgspec.Struct, array_like=True):
    """Reading began again at some offsets, or with none at the start of everything."""

    time: int
    offsets: dict[str, dict[str, int]]

    def rereads(self, topic: str, partition: int, offset: int) -> bool:
        own = self.offsets.get(topic, {}).get(str(partition))
        return offset >= own if own is not None else not self.offsets


class LetterMarks(msgspec.Struct, omit_defaults=True):
    replayed: dict[str, str] = {}
    """The letters that have been taken in: their packed offsets, by where they came from."""
    inherited: dict[str, int] = {}
    """For a dead-letter file, the number of its last letter from before this state used it."""
    restarts: list[Restart] = []
    """A file is cut back when events are read again. A topic cannot be, so this is kept for it."""

    def offsets(self, origin: str) -> Ints:
        if (packed := self.replayed.get(origin)) is None:
            return np.empty(0, np.int64)
        return np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<i8").cumsum()

    def add(self, origin: str, offsets: Collection[int]) -> None:
        steps = np.diff(np.union1d(self.offsets(origin), np.fromiter(offsets, np.int64)), prepend=0)
        packed = zlib.compress(steps.astype("<i8").tobytes())
        self.replayed[origin] = base64.b64encode(packed).decode()

    def read_again_from(self, position: dict[str, Any]) -> None:
        offsets = {name: dict(own["offsets"]) for name, own in position.get("kafka", {}).items()}
        self.restarts.append(Restart(time.time_ns() // 1_000_000, offsets))
        del self.restarts[1:-MOST_RESTARTS]  # The first keeps out an earlier state's letters.

    def is_outdated(self, written: int, topic: str, partition: int, offset: int) -> bool:
        """Whether the event of a letter in a topic was read again after the letter was written."""
        return any(r.time > written and r.rereads(topic, partition, offset) for r in self.restarts)

    def take_in(self, other: "LetterMarks") -> None:
        for origin in other.replayed:
            self.add(origin, other.offsets(origin))
        self.restarts += [restart for restart in other.restarts if restart not in self.restarts]
