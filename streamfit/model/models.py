"""Any number of models, one for each key. An unkeyed stream has the one key `None`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamfit.config.model import ModelOptions
from streamfit.errors import DivergedError, StreamfitError
from streamfit.events import NO_MODEL, Events, Floats, Ints, Predictions, Schema
from streamfit.model import buffers, learning, queries, summary
from streamfit.model.alarms import INTERCEPT, KINDS, Alarm
from streamfit.model.categories import OVERFLOW, CategoryLevel, level_id
from streamfit.model.context import KernelContext, sorted_order
from streamfit.model.drift import reports
from streamfit.model.fits import by_name, number
from streamfit.model.jobs import KernelCall
from streamfit.model.state import EVENTS, MODEL_EVENTS
from streamfit.model.summary import Overview, Surface
from streamfit.model.table import ModelEntry, ModelTable
from streamfit.native.structs import address

__all__ = ["Alarms", "Models", "Outcome", "Overview", "Surface"]

Key = str | None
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


class Models:
    """Not safe to use from two threads at once, even to read: they share scratch space."""

    RECORD_SIZE = learning.RECORD_SIZE

    def __init__(self, options: ModelOptions, schema: Schema) -> None:
        self.options, self.schema = options, schema
        self.context = KernelContext(options, schema)
        self._table = ModelTable(options, self.context)
        self._category_order = sorted_order(schema.categoricals)
        self.neighbours: list[Models] = []
        """Others whose models count towards the limits on models and memory."""

    def __len__(self) -> int:
        return len(self._table.keys)

    def keys(self) -> list[Key]:
        """The keys, in order of index."""
        return self._table.keys.copy()

    def index(self, key: Key) -> int | None:
        return self._table.indices.get(key)

    @property
    def serials(self) -> Ints:
        """A number for each model, by index. They rise, and no later model gets one again."""
        return self._table.serials[: len(self)]

    def delete(self, keys: Iterable[Key]) -> None:
        """Drop these keys' models, if they have any. The others keep their order."""
        self._table.delete(keys)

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
        shape = len(events), len(self.schema.features)
        if events.x.shape != shape or len(events.categories) != len(self._category_order):
            raise ValueError("the events do not have the columns of the schema")
        return KernelCall(events, [events.categories[c] for c in self._category_order], self._find)

    def finish(self, call: KernelCall, stop: int) -> tuple[Alarms, Alarms]:
        """Give the kernel what it stops for, until it has been through the task.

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
                (alarms if call.job.signal > 0 else corrections).extend(
                    self._read_alarm(call, code)
                )
            elif stop == learning.DIVERGED:
                call.job.next = 0
                raise DivergedError(
                    f"plain SGD diverged with a learning rate of {self.options.learning_rate:g}: "
                    "lower --learning-rate, or use the default optimizer, which needs none"
                )
            stop = learning.run(self.context.address, call.address)
        return alarms, corrections

    def _read_alarm(self, call: KernelCall, code: int) -> Alarms:
        entry = self._table.entries[call.models[code]]
        time = None if call.times is None else int(call.times[call.job.next - 1])
        signal, features = call.job.signal, self.context.features
        if signal > 0:
            return [(call.keys[code], reports.record(entry, signal, features, time))]
        corrected = reports.refine(entry, signal, features)
        return [(call.keys[code], corrected)] if corrected else []

    def _find(self, keys: Sequence[Key]) -> Ints:
        find = self._table.indices.get
        return np.array([find(key, learning.UNKNOWN) for key in keys], np.int64)

    def _tables(self) -> set[ModelTable]:
        return {models._table for models in [self, *self.neighbours]}

    def _add_model(self, key: Key) -> int:
        if not self._table.has_room_for_model(self._tables()):
            return learning.REFUSED
        index = self._table.put(key, ModelEntry(buffers.new_model(self._table.smallest)))
        self._table.changed[index] = True
        return index

    def _add_level(self, call: KernelCall, index: int) -> None:
        job, entry = call.job, self._table.entries[index]
        if not self._table.has_room_for_level(index, self._tables()):
            job.full_category = job.category + 1
            return
        category = self.schema.categoricals[self._category_order[job.category]]
        column = call.categories[job.category]
        full = sum(level.category == category for level in entry.levels) >= self.options.max_levels
        name = OVERFLOW if full else column.names[column.codes[job.next]]
        buffer = buffers.with_level(entry.buffer, job.category, level_id(job.category, name))
        levels = [*entry.levels, CategoryLevel(category, name)]
        self._table.put(self._table.keys[index], ModelEntry(buffer, levels, entry.alarms))

    def _lengthen_queue(self, index: int) -> None:
        entry = self._table.entries[index]
        blocks = min(QUEUE_GROWTH * entry.model.window.room, self.options.window_blocks)
        longer = ModelEntry(buffers.with_room(entry.buffer, blocks), entry.levels, entry.alarms)
        self._table.put(self._table.keys[index], longer)

    def export(self, key: Key) -> bytes:
        """The whole state of one model."""
        return self._table.entries[self._table.indices[key]].to_bytes()

    def restore(self, key: Key, saved: bytes) -> None:
        """Take back what `export` gave. The limits on models and memory never refuse it."""
        self._table.put(key, ModelEntry.from_bytes(saved, len(self.schema.features)))

    def widened(self, features: tuple[str, ...]) -> "Models":
        """A copy with more features, which were 0 so far and must sort after the present ones."""
        wider = Models(self.options, Schema((*self.schema.features, *features)))
        for key, entry in zip(self._table.keys, self._table.entries, strict=True):
            buffer = buffers.with_columns(entry.buffer, len(features))
            wider._table.put(key, ModelEntry(buffer, alarms=entry.alarms.copy()))
        return wider

    def take_changed(self) -> list[Key]:
        """The keys whose models have changed, or were deleted, since the last call."""
        return self._table.take_changed()

    def levels(self, key: Key) -> list[CategoryLevel]:
        return self._entry(key).levels.copy()

    def alarms(self, key: Key) -> list[Alarm]:
        """The model's latest alarms, oldest first."""
        return self._entry(key).alarms.copy()

    def coefficient_names(self, key: Key) -> list[str]:
        return [INTERCEPT, *self.schema.features, *(level.label for level in self.levels(key))]

    def overview(self) -> Overview:
        figures = self._figures(self._table.addresses[: len(self)])
        events, count, active = figures[[0, -2, -1]].astype(np.int64)
        return Overview(events, *figures[1:-2], alarm_count=count, alarm_active=active)  # type: ignore[misc]

    def thetas(self, indices: Sequence[int] | Ints) -> Floats:
        """Shape (models, 3, widest): SGD's θ, and the last refit's θ and standard errors."""
        chosen = np.asarray(indices, np.int64)
        levels = max((len(self._table.entries[i].levels) for i in chosen.tolist()), default=0)
        return self._thetas(self._table.addresses[: len(self)][chosen], levels)

    def gather(self, key: Key) -> int:
        """Leave the moments of a model's window in the workshop, and give their size."""
        entry = self._entry(key)
        queries.gather_window(self.context.address, address(entry.buffer))
        return self._table.smallest + len(entry.levels)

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
        active = int(figures.alarm_active)
        return {
            "key": key,
            "events": int(figures.events),
            "sgd": {
                "intercept": number(sgd[0]),
                "coefficients": by_name(names[1:], sgd[1:]),
                "level": figures.level,
            },
            "window": summary.describe_window(self.context, names, fit, theta, errors),
            "cost": {
                "running": figures.running_cost,
                "mean": figures.mean_cost,
                "without_level": figures.cost_without_level,
                "baselines": {
                    "mean": figures.mean_baseline_cost,
                    "last_label": figures.last_label_baseline_cost,
                },
            },
            "gap": number(fit.gap),
            "alarms": [alarm.as_dict() for alarm in entry.alarms],
            "alarm_count": int(figures.alarm_count),
            "alarm_active": [kind for bit, kind in enumerate(KINDS) if active >> bit & 1],
        }

    def _entry(self, key: Key) -> ModelEntry:
        """A key's model. An unkeyed stream has one, untrained, before its first event."""
        if key is None and key not in self._table.indices:
            return ModelEntry(buffers.new_model(self._table.smallest))
        return self._table.entries[self._table.indices[key]]

    def _figures(self, addresses: Ints) -> Floats:
        figures = np.empty((FIGURES, len(addresses)))
        queries.figures(addresses, figures)
        return figures

    def _thetas(self, addresses: Ints, levels: int) -> Floats:
        thetas = np.full((len(addresses), 3, self._table.smallest + levels), np.nan)
        queries.thetas(self.context.address, addresses, thetas)
        return thetas
