"""Any number of models, one for each key. An unkeyed stream has the one key `None`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamfit.errors import DivergedError, StreamfitError
from streamfit.events import NO_MODEL, Events, Floats, Ints, Predictions, Schema
from streamfit.model import buffers, learning, queries, summary
from streamfit.model.alarms import INTERCEPT, Alarm
from streamfit.model.categories import CategoryLevel, admitted, level_id
from streamfit.model.drift import reports
from streamfit.model.entry import ModelEntry
from streamfit.model.fits import number
from streamfit.model.jobs import KernelCall
from streamfit.model.state import EVENTS, MODEL_EVENTS
from streamfit.model.summary import Overview, Surface
from streamfit.model.table import Key, ModelTable
from streamfit.native.structs import address

__all__ = ["Alarms", "Models", "Outcome", "Overview", "Surface"]

Alarms = list[tuple[Key, Alarm]]
QUEUE_GROWTH = 4
FIGURES = len(fields(Overview))


@dataclass(frozen=True)
class Outcome:
    predictions: Predictions
    learned: int
    alarms: Alarms
    level_overflows: int
    """How many times a level was learned as its category's overflow."""
    corrections: Alarms = field(default_factory=list)
    """Earlier alarms whose refinement names something else first."""


class Models(ModelTable):
    """Not safe to use from two threads at once, even to read: they share scratch space."""

    RECORD_SIZE = learning.RECORD_SIZE

    def learn(
        self, events: Events, records: Floats | None = None, slots: Ints | None = None
    ) -> Outcome:
        """Predict each event, and then learn it unless its target is NaN.

        A new key gets a model if there is room, and otherwise `NO_MODEL`. For late labels, `slots`
        gives each event a row of `records`, or -1. An event without a target writes its
        prediction record, and one with a target is scored by it.
        """
        if self.options.window_ms and events.time is None:
            raise StreamfitError("a window of time needs the events' times: give --time")
        call = self.prepare(events)
        if records is not None and slots is not None:
            call.use_records(records, slots)
        alarms, corrections = self.finish(call, learning.run(self.context.address, call.address))
        if records is not None and slots is not None and learning.REFUSED in call.models:
            refused = (call.predictions.model_events == NO_MODEL) & (slots >= 0)
            records[slots[refused], MODEL_EVENTS] = NO_MODEL
        job = call.job
        return Outcome(call.predictions, job.learned, alarms, job.level_overflows, corrections)

    def predict(self, events: Events) -> Predictions:
        """Predict, and change nothing. An unknown key gets NaN and `NO_MODEL`."""
        call = self.prepare(events)
        call.job.only_predict = True
        learning.run(self.context.address, call.address)
        return call.predictions

    def prepare(self, events: Events) -> KernelCall:
        """Lay out events for the kernel."""
        shape, order = (len(events), len(self.schema.features)), self.context.category_order
        if events.x.shape != shape or len(events.categories) != len(order):
            raise ValueError("the events do not have the columns of the schema")
        return KernelCall(events, [events.categories[c] for c in order], self._find)

    def finish(self, call: KernelCall, stop: int) -> tuple[Alarms, Alarms]:
        """Give the kernel what it stops for, until it has been through the job.

        Return the new alarms, and the corrected ones.
        """
        alarms: Alarms = []
        corrections: Alarms = []
        while stop != learning.DONE:
            code = call.key_code(call.job.next - (stop >= learning.DIVERGED))
            if stop == learning.NEW_MODEL:
                call.models[code] = self._add_model(call.keys[code])
            elif stop == learning.NEW_LEVEL:
                self._add_level(call, int(call.models[code]))
            elif stop == learning.FULL_QUEUE:
                self._lengthen_queue(int(call.models[code]))
            elif stop == learning.ALARM:
                found = alarms if call.job.signal > 0 else corrections
                found += self._read_alarm(call, code)
            elif stop == learning.DIVERGED:
                call.job.next = 0
                raise DivergedError(
                    f"plain SGD diverged with a learning rate of {self.options.learning_rate:g}: "
                    "lower --learning-rate, or use the default optimizer, which needs none"
                )
            stop = learning.run(self.context.address, call.address)
        return alarms, corrections

    def _read_alarm(self, call: KernelCall, code: int) -> Alarms:
        entry = self._entries[call.models[code]]
        time = None if call.times is None else int(call.times[call.job.next - 1])
        signal, features = call.job.signal, self.context.features
        if signal > 0:
            return [(call.keys[code], reports.record(entry, signal, features, time))]
        corrected = reports.refine(entry, signal, features)
        return [(call.keys[code], corrected)] if corrected else []

    def _find(self, keys: Sequence[Key]) -> Ints:
        find = self._indices.get
        return np.array([find(key, learning.UNKNOWN) for key in keys], np.int64)

    def _add_model(self, key: Key) -> int:
        if not self._has_room(1, self._full_bytes(0)):
            return learning.REFUSED
        index = self._put(key, ModelEntry(buffers.new_model(self._smallest)))
        self._changed[index] = True
        return index

    def _add_level(self, call: KernelCall, index: int) -> None:
        job, entry = call.job, self._entries[index]
        count = len(entry.levels)
        if not self._has_room(0, self._full_bytes(count + 1) - self._full_bytes(count)):
            job.full_category = job.category + 1
            return
        category = self.schema.categoricals[self.context.category_order[job.category]]
        column = call.categories[job.category]
        known = [level.name for level in entry.levels if level.category == category]
        name = admitted(column.names[column.codes[job.next]], known, self.options.max_levels)
        buffer = buffers.with_level(entry.buffer, job.category, level_id(job.category, name))
        levels = [*entry.levels, CategoryLevel(category, name)]
        self._put(self._keys[index], ModelEntry(buffer, levels, entry.alarms))

    def _lengthen_queue(self, index: int) -> None:
        entry = self._entries[index]
        blocks = min(QUEUE_GROWTH * entry.model.window.room, self.options.window_blocks)
        longer = ModelEntry(buffers.with_room(entry.buffer, blocks), entry.levels, entry.alarms)
        self._put(self._keys[index], longer)

    def widened(self, features: tuple[str, ...]) -> "Models":
        """A copy with more features, which were 0 so far and must sort after the present ones."""
        wider = Models(self.options, Schema((*self.schema.features, *features)))
        for key, entry in zip(self._keys, self._entries, strict=True):
            buffer = buffers.with_columns(entry.buffer, len(features))
            wider._put(key, ModelEntry(buffer, alarms=entry.alarms.copy()))
        return wider

    def levels(self, key: Key) -> list[CategoryLevel]:
        return self._entry(key).levels.copy()

    def alarms(self, key: Key) -> list[Alarm]:
        """The model's latest alarms, oldest first."""
        return self._entry(key).alarms.copy()

    def coefficient_names(self, key: Key) -> list[str]:
        return [INTERCEPT, *self.schema.features, *(level.label for level in self.levels(key))]

    def overview(self) -> Overview:
        figures = self._figures(self._addresses[: len(self)])
        events, count, active = figures[[0, -2, -1]].astype(np.int64)
        return Overview(events, *figures[1:-2], alarm_count=count, alarm_active=active)  # type: ignore[misc]

    def thetas(self, indices: Sequence[int] | Ints) -> Floats:
        """Shape (models, 3, widest): SGD's θ, and the last refit's θ and standard errors."""
        chosen = np.asarray(indices, np.int64)
        levels = max((len(self._entries[i].levels) for i in chosen.tolist()), default=0)
        return self._thetas(self._addresses[: len(self)][chosen], levels)

    def gather(self, key: Key) -> int:
        """Leave the moments of a model's window in the workspace, and give their size."""
        entry = self._entry(key)
        queries.gather_window(self.context.address, address(entry.buffer))
        return self._smallest + len(entry.levels)

    def surface(self, key: Key) -> Surface:
        size = self.gather(key)
        return summary.surface(self.context, size, int(self.context.scratch("moments")[EVENTS]))

    def summary(self, key: Key, final: bool = True) -> dict[str, Any]:
        """Describe one model. `final` refits the window as it stands, and changes nothing."""
        entry, names = self._entry(key), self.coefficient_names(key)
        addresses = np.array([address(entry.buffer)])
        figures = Overview(*map(number, self._figures(addresses)[:, 0].tolist()))  # type: ignore[arg-type]
        sgd, *periodic = self._thetas(addresses, len(entry.levels))[0].tolist()
        self.gather(key)
        fit, theta, errors = summary.solve(self.context, names)
        if not final:
            fit, (theta, errors) = entry.model.fit, periodic
        window = summary.describe_window(self.context, names, fit, theta, errors)
        return {"key": key} | summary.describe(figures, names, sgd, window, fit.gap, entry.alarms)

    def _entry(self, key: Key) -> ModelEntry:
        """A key's model. An unkeyed stream has one, untrained, before its first event."""
        if key is None and key not in self._indices:
            return ModelEntry(buffers.new_model(self._smallest))
        return self._entries[self._indices[key]]

    def _figures(self, addresses: Ints) -> Floats:
        figures = np.empty((FIGURES, len(addresses)))
        queries.figures(addresses, figures)
        return figures

    def _thetas(self, addresses: Ints, levels: int) -> Floats:
        thetas = np.full((len(addresses), 3, self._smallest + levels), np.nan)
        queries.thetas(self.context.address, addresses, thetas)
        return thetas
