"""Rows kept by id until a deadline: the storage of the label join.

Rows live in columns, and a dict gives each id's slot. Slots are saved in pages, so that a state
topic is sent only the pages that changed.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.core.events import Ints

PAGE = 1024
NEVER = 2**63 - 1
"""The deadline of an empty slot."""


class Shelf:
    def __init__(self, numbers: Mapping[str, int], texts: int = 0) -> None:
        """Each row has an id, a deadline, `texts` strings, and float columns of these widths."""
        self.slots: dict[str, int] = {}
        self.ids: NDArray[np.object_] = np.empty(0, object)
        self.deadlines: Ints = np.empty(0, np.int64)
        self.texts: NDArray[np.object_] = np.empty((0, texts), object)
        self.numbers = {name: np.empty((0, width)) for name, width in numbers.items()}
        self._free: list[int] = []
        self._changed: set[int] = set()
        self._due = self.deadlines.data

    def __len__(self) -> int:
        return len(self.slots)

    def reserve(self, count: int) -> None:
        """Set slots aside for `count` calls of `put`. No other slot is reused until the next time,
        so the columns of a row that has been taken or has expired can be read until then."""
        if len(self._free) < count:
            self._grow(len(self) + len(self) // 16 + count)
            self._free = np.flatnonzero(self.deadlines == NEVER)[: count + 16 * PAGE][::-1].tolist()

    def _grow(self, size: int) -> None:
        old, new = len(self.ids), -(-size // PAGE) * PAGE
        if new > old:
            self._due.release()
            columns: list[NDArray[Any]] = [self.ids, self.deadlines, self.texts]
            for column in (*columns, *self.numbers.values()):
                # In place, so that a large shelf is never in memory twice. No views are kept.
                column.resize((new, *column.shape[1:]), refcheck=False)
            self.deadlines[old:] = NEVER
            self._due = self.deadlines.data

    def put(self, name: str, deadline: int) -> int:
        slot = self.slots[name] = self._free.pop()
        self.ids[slot] = name
        self._due[slot] = deadline
        self._changed.add(slot // PAGE)
        return slot

    def is_overdue(self, slot: int, clock: int) -> bool:
        return self._due[slot] < clock

    def take(self, name: str) -> None:
        slot = self.slots.pop(name)
        self._due[slot] = NEVER
        self._changed.add(slot // PAGE)

    def expire(self, clock: int) -> Ints:
        """Drop the rows whose deadline is before `clock`, and return their slots."""
        expired = np.flatnonzero(self.deadlines < clock)
        for name in self.ids[expired].tolist():
            self.take(name)
        return expired

    def pages(self, changed_only: bool) -> Iterator[tuple[int, bytes]]:
        pages = sorted(self._changed) if changed_only else range(len(self.ids) // PAGE)
        self._changed = set()
        for page in pages:
            first = page * PAGE
            slots = first + np.flatnonzero(self.deadlines[first : first + PAGE] != NEVER)
            text = self.ids[slots].tolist(), self.texts[slots].ravel().tolist()
            numbers = [column.take(slots, axis=0).ravel().data for column in self.numbers.values()]
            content = slots.data, self.deadlines[slots].data, *text, numbers
            yield page, msgspec.msgpack.encode(content)

    def restore(self, page: int, data: bytes) -> None:
        """Fill one page of a new shelf. Pages may come in any order."""
        self._grow((page + 1) * PAGE)
        where, deadlines, ids, texts, numbers = msgspec.msgpack.decode(data)
        slots = np.frombuffer(where, np.int64)
        self.slots.update(zip(ids, slots.tolist(), strict=True))
        self.ids[slots], self.deadlines[slots] = ids, np.frombuffer(deadlines, np.int64)
        self.texts[slots] = np.array(texts, object).reshape(len(slots), self.texts.shape[1])
        for column, values in zip(self.numbers.values(), numbers, strict=True):
            column[slots] = np.frombuffer(values).reshape(len(slots), column.shape[1])
