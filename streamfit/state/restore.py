"""Putting a state's parts together from the records of its log, however far that is compacted.

A page is written over the one that it replaces, and a part is let go as it is handed on. So a
restore needs about as much memory as the state itself.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamfit.batches import NULL, Messages
from streamfit.events import Ints
from streamfit.kafka.wire.records import Bytes, gathered
from streamfit.state.checkpoint import DamagedError, Part, part_name
from streamfit.state.records import MANIFEST, PAGE, PREFIX, STAMP, Manifest, hashes_of, unpack
from streamfit.state.state import METADATA

Pages = NDArray[np.int32]
"""A row for each page, in order: its value, with its number and size written over the stamp."""
_NUMBER, _SIZE, _HASH, _DATA = 0, 1, slice(2, 4), slice(4, None)
_POWERS = 10 ** np.arange(10)


class Restore:
    """The latest record of each key. `manifest` learns from it what the topic holds."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._pages: dict[bytes, Pages] = {}
        self._others: dict[bytes, bytes] = {}
        """The manifest, version 1's pages, which may be large, and whatever does not belong."""
        self._last_other = NULL
        """The highest page number that a key of those has had."""

    def add(self, messages: Messages) -> None:
        # Any value is copied as a whole row, for which the last needs room behind it.
        data = np.concatenate([messages.data, np.zeros(PREFIX + PAGE, np.uint8)])
        data.flags.writeable = False
        starts, lengths = messages.values.T
        pages = np.lib.stride_tricks.sliding_window_view(data, PREFIX + PAGE)[starts].view(np.int32)
        names, numbers = _split(data, messages.keys)
        stamped = (pages[:, :2] == np.frombuffer(STAMP, np.int32)).all(axis=1)
        is_page = stamped & (numbers != NULL) & (lengths >= PREFIX) & (lengths <= PREFIX + PAGE)
        pages[:, _NUMBER], pages[:, _SIZE] = numbers, np.where(is_page, lengths - PREFIX, NULL)
        self._last_other = numbers[~is_page & (lengths != NULL)].max(initial=self._last_other)
        for row in np.flatnonzero(numbers <= self._last_other).tolist():
            self._others.pop(key := messages.key(row) or b"", None)
            if not is_page[row] and (value := messages.value(row)) is not None:
                self._others[key] = value
        for first, end in itertools.pairwise(_runs(data, names, numbers)):
            name = (messages.key(first) or b"").rpartition(b"#")[0]
            if len(merged := _merged(self._pages.pop(name, pages[:0]), pages[first:end])):
                self._pages[name] = merged

    def is_whole(self) -> bool:
        hashes = {name: pages[:, _HASH].tobytes() for name, pages in self._pages.items()}
        for key, value in self._others.items():
            found, name = unpack(key, value)[0], key.rpartition(b"#")[0]
            if key != MANIFEST:
                hashes[name] = hashes.get(name, b"") + found
        self._manifest.hashes = hashes
        if MANIFEST not in self._others:
            return not hashes
        return unpack(MANIFEST, self._others[MANIFEST])[1] == self._manifest.totals()

    def parts(self) -> Iterator[Part] | None:
        """Check every part, and then hand them on, the metadata first. None is no state."""
        if not self.is_whole():
            raise DamagedError("some of its records are missing")
        parts = {name: self._take(name) for name in self.names()}
        return ((name, parts.pop(name)) for name in list(parts)) if parts else None

    def names(self) -> list[str]:
        """Those of the parts that `is_whole` found, the metadata first."""
        return sorted(map(part_name, self._manifest.hashes), key=lambda name: name != METADATA)

    def _take(self, name: str) -> bytes:
        data = self.part(name)
        if self._pages.pop(stored := name.encode(), None) is None:
            for number in range(len(self._manifest.hashes[stored]) // 8):
                del self._others[b"%b#%d" % (stored, number)]
        return data

    def part(self, label: str) -> bytes:
        """One of `names`, checked. Its pages are kept, so more records can be added."""
        hashes = self._manifest.hashes[name := label.encode()]
        if (pages := self._pages.get(name)) is None:
            keys = [b"%b#%d" % (name, number) for number in range(len(hashes) // 8)]
            if not all(key in self._others for key in keys):
                raise DamagedError("it holds a record that is no part of a state")
            return b"".join(unpack(key, self._others[key])[1] for key in keys)
        size = max(1, int(pages[0, _SIZE]))
        data = pages[:, _DATA].view(np.uint8)[:, :size].tobytes()[: pages[:, _SIZE].sum()]
        if pages[-1, _NUMBER] >= len(pages) or hashes_of(name, data, size) != hashes:
            raise DamagedError("a checksum does not match")
        return data


def _split(data: Bytes, keys: Ints) -> tuple[Ints, Ints]:
    """The span of each key's name, and its page number, which is `NULL` if it has none."""
    back = np.arange(len(_POWERS))
    tails = data[keys.sum(axis=1, keepdims=True) - 1 - back].astype(np.int64) - ord("0")
    digits = ((tails < 0) | (tails > 9)).argmax(axis=1)
    numbers = (tails * (back < digits[:, None])) @ _POWERS
    marked = (tails[np.arange(len(keys)), digits] == ord("#") - ord("0")) & (digits < keys[:, 1])
    valid = marked & (digits == _POWERS.searchsorted(numbers.clip(1), "right"))
    names = np.column_stack([keys[:, 0], (keys[:, 1] - digits - 1).clip(0)])
    return names, np.where(valid, numbers, NULL)


def _runs(data: Bytes, names: Ints, numbers: Ints) -> list[int]:
    """The bounds of the runs of records that have one name and rising numbers."""
    alike = (names[1:, 1] == names[:-1, 1]) & (np.diff(numbers) > 0) & (numbers[:-1] != NULL)
    rows = np.flatnonzero(alike)
    (before, bounds), (after, _) = gathered(data, names[rows]), gathered(data, names[rows + 1])
    alike[rows[bounds.searchsorted(np.flatnonzero(before != after), "right") - 1]] = False
    return [0, *(np.flatnonzero(~alike) + 1).tolist(), len(numbers)]


def _merged(held: Pages, new: Pages) -> Pages:
    """A part's pages after a run of records. One that has no size removes its page."""
    places = held[:, _NUMBER].searchsorted(new[:, _NUMBER])
    known = places < held[:, _NUMBER].searchsorted(new[:, _NUMBER], "right")
    live = new[:, _SIZE] != NULL
    if not len(held):
        return new.compress(live, axis=0)
    if (known & live).all():
        held[places] = new
        return held
    both = np.concatenate([np.delete(held, places[known], axis=0), new[live]])
    return both.take(both[:, _NUMBER].argsort(), axis=0)
