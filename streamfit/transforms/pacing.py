"""Letting events out at a multiple of the speed at which they happened."""

import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from streamfit.events import NO_TIME, Ints

_STEP_SECONDS = 0.25


class Pacer:
    def __init__(
        self, speed: float, stop: threading.Event, on_wait: Callable[[], None] = lambda: None
    ) -> None:
        self._speed, self._stop, self._on_wait = speed, stop, on_wait
        self._origin: tuple[float, int] | None = None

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
