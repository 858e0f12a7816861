"""Holding labels back, to see what the cost would have been had they come late.

Each event is split into its features and a label with the same made-up id, for the join to pair
again. A label is let out just before the first event that is at least the delay after its own.
"""

import heapq
from dataclasses import replace

import numpy as np

from streamfit.events import Events, Ints

_Held = tuple[int, int, float]
"""When a label is due, its id, and its value."""


class Delay:
    def __init__(self, events: int, milliseconds: int) -> None:
        self._by_time = milliseconds > 0
        self._delay = events or milliseconds
        self._held: list[_Held] = []
        self._seen = 0
        self._last: Events | None = None

    def split(self, events: Events) -> tuple[Events, Ints]:
        """The events without their labels, among the labels now due; and the row behind each."""
        first, self._seen = self._seen, self._seen + len(events)
        self._last = events[-1:]
        by_time = self._by_time and events.time is not None
        moments = events.time.tolist() if by_time else range(first, self._seen)  # type: ignore[union-attr]
        steps: list[tuple[int, int, float]] = []
        for row, (moment, y) in enumerate(zip(moments, events.y.tolist(), strict=True)):
            while self._held and self._held[0][0] <= moment:
                steps.append((row, *heapq.heappop(self._held)[1:]))
            heapq.heappush(self._held, (moment + self._delay, first + row, y))
            steps.append((row, first + row, np.nan))
        return _as_events(events, steps)

    def rest(self) -> Events | None:
        """The labels that are still held when the input ends."""
        held, self._held = sorted(self._held), []
        if self._last is None or not held:
            return None
        return _as_events(self._last, [(0, number, y) for _, number, y in held])[0]


def _as_events(source: Events, steps: list[tuple[int, int, float]]) -> tuple[Events, Ints]:
    places, numbers, labels = zip(*steps, strict=True)
    rows, y = np.array(places, np.int64), np.array(labels)
    events = source[rows]
    time = np.zeros(len(rows), np.int64) if events.time is None else events.time
    ids = np.array(list(map(str, numbers)), object)
    return replace(events, y=y, id=ids, time=time, label_only=~np.isnan(y)), rows
