"""A batch of events, laid out for the lags' kernel, with room for what that gives."""

import ctypes
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.events import NO_TIME, Events, Floats, Ints
from streamfit.model.table import Key
from streamfit.transforms import lagging
from streamfit.transforms.past import Past


class LagCall:
    """Owns a `Job` and the arrays that it points to."""

    def __init__(self, past: Past, events: Events, only_predict: bool = False) -> None:
        count = len(events)
        self.job = lagging.Job(count=count, only_predict=only_predict)
        self._past, self._arrays = past, list[NDArray[Any]]()
        x = self._attach("x", np.require(events.x, np.float64, "A"))
        self.job.row_step, self.job.column_step = (step // 8 for step in x.strides)
        self._attach("y", np.ascontiguousarray(events.y, np.float64))
        given = events.time if events.feature_time is None else events.feature_time
        times = np.full(count, 0 if not past.is_timed else NO_TIME if given is None else given)
        self.times = self._attach("times", times)

        self.keys: list[Key] = [None]
        codes = np.zeros(count, np.int64)
        if events.key is not None:
            self.keys, codes[:] = list(events.key.names), events.key.codes
            if len(self.keys) > count:
                used, codes = np.unique(codes, return_inverse=True)
                self.keys = [events.key.names[code] for code in used.tolist()]
        self.codes = self._attach("keys", codes)
        found = [past.indices.get(key, lagging.UNKNOWN) for key in self.keys]
        self.indices = self._attach("indices", np.array(found, np.int64))

        lagged = self._attach("lagged", np.empty((count, past.shared.features + len(past.names))))
        self.events = replace(
            events,
            x=lagged[:, : len(past.models.schema.features)],
            time=times if events.feature_time is None and past.is_timed else events.time,
            last_period=lagged[:, -1] if past.has_baseline else None,
        )
        """As the models take them, up to the event at which the kernel has stopped."""
        steps = 0 if not past.horizon else count if only_predict else 2 * count + past.waiting
        self.slots = self._attach("slots", np.zeros(count if steps else 0, np.int64))
        self.own_steps = self._attach("own_steps", np.zeros(count, np.int64))
        self.is_held = self._attach("is_held", np.zeros(count, bool))
        self._steps = [
            self._attach(name, np.empty(steps, np.int64))
            for name in ("step_rows", "step_slots", "step_roles")
        ]

    def use_join(self, slots: Ints, lags: Floats) -> None:
        self.job.is_joined = True
        self._attach("join_slots", np.ascontiguousarray(slots))
        self._attach("join_lags", lags)

    def run(self) -> int:
        return lagging.run(self._past.address, ctypes.addressof(self.job))

    def take_steps(self) -> list[Ints]:
        """The rows, slots and roles of the steps since the last call, until the next `run`."""
        count, self.job.steps = self.job.steps, 0
        return [column[:count] for column in self._steps]

    def _attach(self, field: str, array: NDArray[Any]) -> NDArray[Any]:
        self._arrays.append(array)
        self.job.point(field, array)
        return array
