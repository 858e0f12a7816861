"""Letting events out at a multiple of the speed at which they happened."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from streamfit.batches import Decoded
from streamfit.events import NO_TIME, Ints

_STEP_SECONDS = 0.25


class Pacer:
    def __init__(
        self, speed: float, stop: threading.Event, on_wait: Callable[[], None] = lambda: None
    ) -> None:
        self._speed, self._stop, self._on_wait = speed, stop, on_wait
        self._origin: tuple[float, int] | None = None

    def parts(self, decoded: Decoded) -> Iterator[Decoded]:
        """A batch as smaller ones, each when its time has come.

        A batch may last for hours, so the rejects are dealt out too: each part has as many as there
        are rows without an event up to its end, and the last has all that is left.
        """
        times, dealt = decoded.events.time, 0
        if times is None or not len(times):
            yield decoded
            return
        for piece in self.pieces(times):
            part = replace(decoded, events=decoded.events[piece], rows=decoded.rows[piece])
            if piece.stop == len(times):
                yield replace(part, rejects=decoded.rejects[dealt:])
            else:
                due = max(dealt, int(part.rows[-1]) + 1 - piece.stop)
                yield replace(part, rejects=decoded.rejects[dealt:due], skipped={})
                dealt = due

    def pieces(self, times: Ints) -> Iterator[slice]:
        """Cut a batch into consecutive pieces, and yield each when its time has come.

        No event waits longer than a later one would, so a wrong timestamp holds nothing up. Once
        `stop` is set, the rest comes at once.
        """
        times = np.where(times == NO_TIME, times.max(), times)
        due = np.minimum.accumulate(times[::-1])[::-1]
        start = 0
        while start < len(due):
            self._origin = began, first = self._origin or (time.monotonic(), int(due[0]))
            now = first + (time.monotonic() - began) * 1000 * self._speed
            end = len(due) if self._stop.is_set() else int(np.searchsorted(due, now, "right"))
            if end > start:
                yield slice(start, end)
                start = end
            else:
                self._on_wait()
                self._stop.wait(min((due[start] - now) / 1000 / self._speed + 0.002, _STEP_SECONDS))
