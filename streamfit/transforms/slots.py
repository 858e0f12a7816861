"""Rows that come and go, in slots of some columns.

Slots are saved in pages, so that a state topic is sent only the pages that changed.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.events import Bools, Ints
from streamfit.native.migration import Reader

PAGE = 1024


class Slots(NamedTuple):
    """What a kernel needs to fill and empty slots."""

    used: Bools
    changed: Bools
    """For each page."""
    spare: Ints
    """Slots to fill, in order."""


class SlotTable:
    def __init__(self, absent: Mapping[str, Any] | None = None, /, **columns: NDArray[Any]) -> None:
        """The columns have no rows yet. One of objects holds strings, or None.

        `absent` has a value for each of the last columns, which pages of earlier releases lack.
        """
        self.columns, self._absent = columns, absent or {}
        self.slots = Slots(np.zeros(0, bool), np.zeros(0, bool), np.zeros(0, np.int64))
        self.early_pages: dict[int, bytes] = {}
        """Restored pages that wait for those before them."""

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
            # In place, so that a large table is never in memory twice. No views are kept.
            self.slots.changed.resize(pages, refcheck=False)
            for column in (self.slots.used, *self.columns.values()):
                old = len(column)
                column.resize((pages * PAGE, *column.shape[1:]), refcheck=False)
                if column.dtype == object:
                    column[old:] = None

    def pages(self, changed_only: bool) -> Iterator[tuple[int, bytes]]:
        used, changed, _ = self.slots
        for page in np.flatnonzero(changed | (not changed_only)).tolist():
            changed[page] = False
            places = np.flatnonzero(used[page * PAGE : (page + 1) * PAGE])
            rows = [c.take(places + page * PAGE, axis=0).ravel() for c in self.columns.values()]
            content = [r.tolist() if r.dtype == object else r.view(np.uint8).data for r in rows]
            yield page, msgspec.msgpack.encode([places.astype(np.uint16).data, *content])

    def restore(self, page: int, data: bytes, readers: Mapping[str, Reader]) -> None:
        """Fill the pages of a new table, in any order. Columns of structs have a reader.

        Slots are taken from the lowest up, so the saved pages have no gaps. The table grows only
        by the next page, and a false number therefore takes no memory.
        """
        self.early_pages[page] = bytes(data)
        while (page := len(self.slots.changed)) in self.early_pages:
            self._append(page, self.early_pages.pop(page), readers)

    def _append(self, page: int, data: bytes, readers: Mapping[str, Reader]) -> None:
        places, *content = msgspec.msgpack.decode(data)
        slots = np.frombuffer(places, np.uint16).astype(np.int64)
        self._grow((page + 1) * PAGE)
        slots += page * PAGE
        self.slots.used[slots] = True
        columns = dict(self.columns)
        for name, value in self._absent.items() if len(content) < len(columns) else ():
            columns.pop(name)[slots] = value
        for (name, column), saved in zip(columns.items(), content, strict=True):
            if name in readers:
                rows = np.frombuffer(saved, np.uint8).reshape(len(slots), readers[name].bytes)
                saved = readers[name].read(rows)
            read: Any = _texts if column.dtype == object else np.frombuffer
            column[slots] = read(saved, column.dtype).reshape(len(slots), *column.shape[1:])


def _texts(saved: Any, dtype: Any) -> NDArray[np.object_]:
    """Version 1 wrote 0 for no text."""
    texts = msgspec.convert(saved, list[str | Literal[0] | None])
    return np.array([None if text == 0 else text for text in texts], dtype)
