"""One event at a time. Laying out a batch costs far more than learning one event, so this lays
out a batch of one, once, and overwrites its values."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from streamfit.events import LARGEST_VALUE, Events
from streamfit.model.categories import level_id
from streamfit.model.inputs import UNKNOWN
from streamfit.model.learning import run
from streamfit.model.models import Models
from streamfit.texts import ERRORS, Texts

_LONGEST_LEVEL = 6_000
"""In bytes: a thousand characters that are each spelled as an escape."""


class Single:
    """Its methods return None, having done nothing, unless all values are ordinary numbers."""

    def __init__(self, models: Models, timed: bool = False, has_period: bool = False) -> None:
        self._models, self._shared = models, models.context.address
        self._order = models.context.category_order
        width = len(models.schema.features)
        values = np.zeros(width + 2)
        self._buffer, self._pack = values.data, struct.Struct(f"{width + 2}d").pack_into
        buffers = [memoryview(bytearray(_LONGEST_LEVEL)) for _ in self._order]
        categories = tuple(
            Texts(np.frombuffer(buffer.toreadonly(), np.uint8), np.zeros((1, 2), np.int64))
            for buffer in buffers
        )
        self._levels = [(p, buffers[p], categories[p].spans[0].data) for p in self._order]
        events = Events(
            values[None, :width],
            values[width : width + 1],
            values[width + 1 :],
            time=np.zeros(1, np.int64) if timed else None,
            categories=categories,
            last_period=np.zeros(1) if has_period else None,
        )
        self._call, self._calendar = models.prepare(events), models.effects.plan.calendar
        if self._calendar:
            self._dates = self._calendar.read(np.zeros(1, np.int64)).copy()
            self._call.use_calendar(self._dates)
        self.events, self.predictions = events, self._call.predictions
        self._ids = self._call.level_ids[0].data
        self._job, self._address = self._call.job, self._call.address
        self._index, self._value = self._call.models.data, self._call.predictions.value.data

    def aim(self, key: str | None, levels: Sequence[str] = (), time: int = 0) -> None:
        """Set what the next events have beside their numbers."""
        call, index = self._call, self._models.index(key)
        call.keys, self._index[0] = [key], UNKNOWN if index is None else index
        for category, (position, buffer, span) in enumerate(self._levels):
            text = levels[position].encode("utf-8", ERRORS)
            buffer[: len(text)], span[1] = text, len(text)
            self._ids[category] = level_id(levels[position])
        self.set_time(time)

    @property
    def key(self) -> str | None:
        return self._call.keys[0]

    def set_time(self, time: int) -> None:
        if (times := self._call.times) is not None and times[0] != time:
            times[0] = time
            if self._calendar:
                self._dates[:] = self._calendar.read(times)

    def learn(self, x: Sequence[float], y: float, weight: float) -> float | None:
        """Learn an event, and give its prediction: NaN if there was no room for its model."""
        if not (math.hypot(y, weight, *x) <= LARGEST_VALUE and weight >= 0):
            return None
        return self._learn(x, y, weight)

    def predict(self, x: Sequence[float]) -> float | None:
        """The prediction, which is NaN for a key that has no model."""
        return self._predict(x) if math.hypot(*x) <= LARGEST_VALUE else None

    def _learn(self, x: Sequence[float], y: float, weight: float) -> float | None:
        self._pack(self._buffer, 0, *x, y, weight)
        self._job.only_predict = False
        if stop := run(self._shared, self._address):
            self._models.finish(self._call, stop)
        value: float = self._value[0]
        return value

    def _predict(self, x: Sequence[float]) -> float | None:
        self._pack(self._buffer, 0, *x, math.nan, 0.0)
        self._job.only_predict = True
        if stop := run(self._shared, self._address):
            self._models.finish_predicting(self._call, stop)
        value: float = self._value[0]
        return value
