"""A task's latest labels, beside the predictions that were made for them."""

import itertools
from collections import deque
from typing import NamedTuple

import numpy as np

from streamfit.events import NO_TIME, Coded, Events, Floats, Ints, Predictions
from streamfit.model.table import Key

COLUMNS = "time", "actual", "predicted", "lower", "upper", "surprise"
PER_KEY = 400
MAX_EVENTS = 200_000


class _Piece(NamedTuple):
    """Events that were learned together. They are sorted by key only when someone asks."""

    key: Coded | None
    time: Ints | None
    values: list[Floats]
    """The other `COLUMNS`."""

    def size(self) -> int:
        # Every piece has an overhead, which also bounds how many there are to search.
        return 100 + len(self.values[0]) + (len(self.key.names) if self.key else 0)

    def labelled(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.values[0] + self.values[1]))

    def times(self, rows: Ints) -> Floats:
        if self.time is None:
            return np.full(len(rows), np.nan)
        return np.where((times := self.time[rows]) == NO_TIME, np.nan, times)

    def table(self, rows: Ints) -> Floats:
        return np.column_stack([self.times(rows), *(column[rows] for column in self.values)])


class RecentPredictions:
    """With `every_key`, a key keeps some of its own however long ago they came, which is slower."""

    def __init__(self, every_key: bool) -> None:
        self._every_key = every_key
        self._pieces: deque[_Piece] = deque()
        self._size = self._unseen = 0
        self._older: dict[Key, Floats] = {}

    def add(self, events: Events, predictions: Predictions, room: int) -> None:
        values = [events.y, predictions.value, predictions.lower, predictions.upper]
        values.append(predictions.surprise)
        # A view of the events, or a small one of anything, would hold on to much more memory.
        if (key := events.key) is None:
            rows = slice(-PER_KEY, None)
            values = [column[rows].copy() for column in values]
        else:
            rows, values[0] = slice(None), values[0].copy()
            key = _compacted(key)
        piece = _Piece(key, None if events.time is None else events.time[rows].copy(), values)
        self._pieces.append(piece)
        self._size += piece.size()
        self._unseen += 1
        if self._size > room:
            dropped = []
            while self._size > (room // 2 if self._every_key else room) and len(self._pieces) > 1:
                dropped.append(self._pieces.popleft())
                self._size -= dropped[-1].size()
            if self._every_key:
                self._keep(dropped, room)

    def take_latest_times(self) -> dict[Key, float]:
        """For each key that has had a label since the last call, that label's time or NaN."""
        times: dict[Key, float] = {}
        unseen, self._unseen = self._unseen, 0
        for piece in itertools.islice(reversed(self._pieces), unseen):
            rows = piece.labelled()
            if piece.key is not None:
                last = np.full(len(piece.key.names), -1)
                last[piece.key.codes[rows]] = rows
                keys = itertools.compress(piece.key.names, (last >= 0).tolist())
                times = dict(zip(keys, piece.times(last[last >= 0]).tolist(), strict=True)) | times
            elif len(rows):
                return {None: float(piece.times(rows[-1:])[0])}
        return times

    def of(self, key: Key) -> Floats:
        """A row of `COLUMNS` for each of a key's latest labels, oldest first."""
        found, count = [], 0
        for piece in reversed(self._pieces):
            if piece.key is None:
                rows = piece.labelled()
            elif key in piece.key.names:
                rows = piece.labelled()
                rows = rows[piece.key.codes[rows] == piece.key.names.index(key)]
            else:
                continue
            found.append(piece.table(rows[-PER_KEY:]))
            if (count := count + len(rows)) >= PER_KEY:
                break
        found.append(self._older.get(key, np.empty((0, len(COLUMNS)))))
        return np.vstack(found[::-1])[-PER_KEY:]

    def _keep(self, pieces: list[_Piece], room: int) -> None:
        """Sort pieces by key, and keep the last rows of each. Many at once cost least."""
        numbers: dict[str, int] = {}
        owners, tables = [], []
        for piece in pieces:
            if piece.key is not None:
                rows = piece.labelled()
                own = [numbers.setdefault(name, len(numbers)) for name in piece.key.names]
                owners.append(np.array(own)[piece.key.codes[rows]])
                tables.append(piece.table(rows))
        if not numbers:
            return
        owner = np.concatenate(owners)
        table, ends = np.vstack(tables)[owner.argsort(kind="stable")], np.bincount(owner).cumsum()
        most = min(PER_KEY, max(1, room // len(self._older.keys() | numbers.keys())))
        for name, own_rows in zip(numbers, np.split(table, ends[:-1]), strict=False):
            earlier = self._older.get(name, table[:0])
            self._older[name] = np.concatenate([earlier, own_rows])[-most:].copy()


def _compacted(key: Coded) -> Coded:
    """A small piece of a large batch has few of its names."""
    if len(key.names) <= len(key.codes):
        return Coded(key.codes.copy(), key.names)
    used, codes = np.unique(key.codes, return_inverse=True)
    return Coded(codes.astype(np.int32), [key.names[code] for code in used.tolist()])
