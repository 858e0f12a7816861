"""A batch of events, laid out for the kernel, with room for its predictions."""

import ctypes
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.events import BASELINES, NO_TIME, Coded, Events, Floats, Ints, Predictions
from streamfit.model.categories import fill_level_ids
from streamfit.model.context import KernelContext
from streamfit.model.inputs import TEXT_COLUMN_SIZE, UNKNOWN, Job, TextColumn
from streamfit.model.state import RECORD_SIZE


class KernelCall:
    """Owns a `Job` and the arrays that it points to. `indices` are those of the keys' models."""

    def __init__(
        self, events: Events, context: KernelContext, indices: Mapping[Any, int], baselines: bool
    ) -> None:
        count, order = len(events), context.category_order
        if events.x.shape != (count, len(context.features)) or len(events.categories) != len(order):
            raise ValueError("the events do not have the columns of the schema")
        self.job = Job(count=count, weighted=events.weight is not None)
        self.job.timed, self.job.has_baselines = events.time is not None, baselines
        self.address = ctypes.addressof(self.job)
        self._arrays: list[NDArray[Any]] = []
        x = np.require(events.x, np.float64, "A")
        self.job.row_step, self.job.column_step = (step // 8 for step in x.strides)
        self._attach("x", x)
        self._column("y", events.y, np.float64)
        if events.weight is not None:
            self._column("weights", events.weight, np.float64)
        self.times = None if events.time is None else self._column("times", events.time, np.int64)
        if events.role is not None:
            self.job.has_roles = True
            self._column("roles", events.role, np.int64)
        if events.last_period is not None:
            self.job.has_period = True
            self._column("last_period", events.last_period, np.float64)

        self.keys: Sequence[str | None] = [None]
        self.key_codes = None
        if events.key is not None:
            key = _compact(events.key)
            if count and not 0 <= key.codes.min() <= key.codes.max() < len(key.names):
                raise ValueError("a key's code has no name")
            self.keys, self.job.keyed = key.names, True
            self.key_codes = self._column("keys", key.codes, np.int64)
        found = [indices.get(name, UNKNOWN) for name in self.keys]
        self.models = self._attach("models", np.array(found, np.int64))

        self.categories = [events.categories[position] for position in order]
        self.level_ids = self._attach("level_ids", np.empty((count, len(order))))
        if order:
            self._attach_levels()

        self.predictions = Predictions(
            self._attach("values", np.empty(count)),
            self._attach("lowers", np.empty(count)),
            self._attach("uppers", np.empty(count)),
            self._attach("model_events", np.empty(count, np.int64)),
            self._attach("surprises", np.empty(count)),
            self._attach("unusual", np.zeros((count, 1 + x.shape[1]), bool)),
            self._attach("baselines", np.empty((count, len(BASELINES)))) if baselines else None,
        )

    def use_records(self, records: Floats, slots: Ints) -> None:
        fits = records.shape[1:] == (RECORD_SIZE,) and slots.max(initial=-1) < len(records)
        if not (fits and records.dtype == np.float64 and records.flags.c_contiguous):
            raise ValueError(
                "prediction records must be contiguous doubles, with a row for every slot"
            )
        self.job.has_records = True
        self._attach("records", records)
        self._column("slots", slots, np.int64)

    def use_calendar(self, rows: Floats) -> None:
        self._attach("calendar", np.ascontiguousarray(rows))

    def ask_for_contributions(self, width: int) -> Floats:
        self.job.contribution_width = width
        return self._attach("contributions", np.zeros((self.job.count, width)))

    def pause(self, keys: Container[str | None]) -> None:
        self.job.has_paused = True
        self._attach("paused", np.array([key in keys for key in self.keys], np.int64))

    def time_of(self, row: int) -> int | None:
        return None if self.times is None or self.times[row] == NO_TIME else int(self.times[row])

    def _attach_levels(self) -> None:
        columns = self._attach("texts", np.empty((len(self.categories), TEXT_COLUMN_SIZE)))
        for category, texts in enumerate(self.categories):
            if texts.spans.shape != (self.job.count, 2) or not texts.spans.flags.c_contiguous:
                raise ValueError("a category must have one level for each event")
            fill_level_ids(texts.data, texts.spans, self.level_ids, category)
            column = TextColumn.from_buffer(columns[category].data)
            column.point("data", texts.data).point("spans", texts.spans)

    def _column(self, field: str, values: NDArray[Any], dtype: type) -> NDArray[Any]:
        if values.shape != (self.job.count,):
            raise ValueError(f"{field} must have one value for each event")
        return self._attach(field, np.ascontiguousarray(values, dtype))

    def _attach(self, field: str, array: NDArray[Any]) -> NDArray[Any]:
        self._arrays.append(array)
        self.job.point(field, array)
        return array


def _compact(column: Coded) -> Coded:
    """Drop the unused names of a slice of a larger batch, so that they are not looked up."""
    if len(column.names) <= len(column.codes):
        return column
    used, codes = np.unique(column.codes, return_inverse=True)
    return Coded(codes.astype(np.int32), [column.names[code] for code in used.tolist()])
