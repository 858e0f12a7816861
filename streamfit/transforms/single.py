"""One event at a time, with its lags. There must be no horizon."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from streamfit.events import NO_TIME, Events
from streamfit.model.single import Single
from streamfit.transforms import lagging
from streamfit.transforms.jobs import LagCall
from streamfit.transforms.past import Past


class SingleWithLags(Single):
    """It also does nothing if a key is new or its past needs room, which a batch sees to."""

    def __init__(self, past: Past, width: int) -> None:
        """`width` is the number of an event's own features."""
        super().__init__(past.models, past.is_timed, past.has_baseline)
        self._past = past
        values = np.zeros(width + 1)
        self._own, self._pack_own = values.data, struct.Struct(f"{width + 1}d").pack_into
        self._lags = LagCall(past, Events(values[None, :width], values[width:]))

    def _learn(self, x: Sequence[float], y: float, weight: float) -> float | None:
        if (lagged := self._lagged(x, y)) is None:
            return None
        self._past.review_order()
        return super()._learn(lagged, y, weight)

    def _predict(self, x: Sequence[float]) -> float | None:
        lagged = self._lagged(x, math.nan)
        return None if lagged is None else super()._predict(lagged)

    def _lagged(self, x: Sequence[float], y: float) -> list[float] | None:
        """The features and then the lags. An event that has a label joins the past."""
        call, times = self._lags, self.events.time
        self._pack_own(self._own, 0, *x, y)
        call.job.next, call.times[0] = 0, 0 if times is None else times[0]
        call.indices[0] = self._past.indices.get(self.key, lagging.UNKNOWN)
        if call.run() != lagging.DONE:
            return None
        if times is not None and times[0] == NO_TIME:
            self.set_time(int(call.times[0]))
        if self.events.last_period is not None:
            self.events.last_period[:] = call.events.last_period
        lagged: list[float] = call.events.x[0].tolist()
        return lagged
