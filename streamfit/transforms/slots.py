"""Rows that come and go, in slots of some columns.

Slots are saved in pages, so that a state topic is sent only the pages that changed.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.events import Bools, Ints

PAGE = 1024


class Slots(NamedTuple):
    """What a kernel needs to fill and empty slots."""

    used: Bools
    changed: Bools
    """For each page."""
    spare: Ints
    """Slots to fill, in order."""


class SlotTable:
    def __init__(self, **columns: NDArray[Any]) -> None:
        """The columns have no rows yet. One of objects holds strings."""
        self.columns = columns
        self.slots = Slots(np.zeros(0, bool), np.zeros(0, bool), np.zeros(0, np.int64))

    def reserve(self, count: int) -> Slots:
        """Set `count` slots aside. A slot that is emptied is not reused before the next call."""
        used, _, spare = self.slots
        spare = spare[~used[spare]]
        if len(spare) < count:
            filled = int(np.count_nonzero(used))
            self._grow(filled + filled // 16 + count)
            spare = np.flatnonzero(~used)[: count + 16 * PAGE].copy()
        self.slots = self.slots._replace(spare=spare)
        return self.slots

    def _grow(self, size: int) -> None:
        if (pages := -(-size // PAGE)) > len(self.slots.changed):
            # In place, so that a large shelf is never in memory twice. No views are kept.
            self.slots.changed.resize(pages, refcheck=False)
            for column in (self.slots.used, *self.columns.values()):
                column.resize((pages * PAGE, *column.shape[1:]), refcheck=False)

    def pages(self, changed_only: bool) -> Iterator[tuple[int, bytes]]:
        used, changed, _ = self.slots
        for page in np.flatnonzero(changed | (not changed_only)).tolist():
            changed[page] = False
            places = np.flatnonzero(used[page * PAGE : (page + 1) * PAGE])
            rows = [c.take(places + page * PAGE, axis=0).ravel() for c in self.columns.values()]
            content = [r.tolist() if r.dtype == object else r.view(np.uint8).data for r in rows]
            yield page, msgspec.msgpack.encode([places.astype(np.uint16).data, *content])

    def restore(self, page: int, data: bytes) -> None:
        """Fill one page of a new shelf. Pages may come in any order."""
        self._grow((page + 1) * PAGE)
        places, *content = msgspec.msgpack.decode(data)
        slots = np.frombuffer(places, np.uint16).astype(np.int64) + page * PAGE
        self.slots.used[slots] = True
        for column, saved in zip(self.columns.values(), content, strict=True):
            read: Any = np.array if column.dtype == object else np.frombuffer
            column[slots] = read(saved, column.dtype).reshape(len(slots), *column.shape[1:])
