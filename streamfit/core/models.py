"""Any number of models, one for each key. An unkeyed stream has the one key `None`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamfit.core import learning, reading, summary
from streamfit.core.alarms import INTERCEPT, KINDS, Alarm
from streamfit.core.drift import reports
from streamfit.core.events import Events, Floats, Ints, Predictions, Schema
from streamfit.core.fits import by_name, number
from streamfit.core.levels import OVERFLOW, Level, level_id
from streamfit.core.machine import slabs
from streamfit.core.machine.jobs import Task
from streamfit.core.machine.structs import address
from streamfit.core.machine.workshop import Workshop, sorted_order
from streamfit.core.state import EVENTS
from streamfit.core.store import Entry, Store
from streamfit.core.summary import Overview, Surface
from streamfit.errors import DivergedError, StreamfitError
from streamfit.options.model import ModelOptions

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

    TICKET_SIZE = learning.TICKET_SIZE

    def __init__(self, options: ModelOptions, schema: Schema) -> None:
        self.options, self.schema = options, schema
        self.workshop = Workshop(options, schema)
        self._store = Store(options, self.workshop)
        self._category_order = sorted_order(schema.categoricals)
        self.neighbours: list[Models] = []
        """Others whose models count towards the limits on models and memory."""

    def __len__(self) -> int:
        return len(self._store.keys)

    def keys(self) -> list[Key]:
        """The keys, in order of index."""
        return self._store.keys.copy()

    def index(self, key: Key) -> int | None:
        return self._store.indices.get(key)

    def learn(
        self, events: Events, tickets: Floats | None = None, slots: Ints | None = None
    ) -> Outcome:
        """Predict each event, and then learn it unless its target is NaN.

        A new key gets a model if there is room, and otherwise `NO_MODEL`. For late labels, `slots`
        gives each event a row of `tickets`, or -1. An event without a target writes its ticket,
        and one with a target is scored by it.
        """
        if self.options.window_ms and events.time is None:
            raise StreamfitError("a window of time needs the events' times: give --time")
        task = self.task(events)
        if tickets is not None and slots is not None:
            task.use_tickets(tickets, slots)
        alarms, corrections = self.finish(task, learning.run(self.workshop.address, task.address))
        job = task.job
        return Outcome(task.predictions, job.learned, alarms, job.level_overflows, corrections)

    def predict(self, events: Events) -> Predictions:
        """Predict, and change nothing. An unknown key gets NaN and `NO_MODEL`."""
        task = self.task(events)
        task.job.only_predict = True
        learning.run(self.workshop.address, task.address)
        return task.predictions

    def task(self, events: Events) -> Task:
        """Lay out events for the kernel."""
        shape = len(events), len(self.schema.features)
        if events.x.shape != shape or len(events.categories) != len(self._category_order):
            raise ValueError("the events do not have the columns of the schema")
        return Task(events, [events.categories[c] for c in self._category_order], self._find)

    def finish(self, task: Task, stop: int) -> tuple[Alarms, Alarms]:
        """Give the kernel what it stops for, until it has been through the task.

        Return the new alarms, and the corrected ones.
        """
        alarms: Alarms = []
        corrections: Alarms = []
        while stop != learning.DONE:
            code = task.key_code(task.job.next - (stop >= learning.DIVERGED))
            if stop == learning.NEW_MODEL:
                task.models[code] = self._add_model(task.keys[code])
            elif stop == learning.NEW_LEVEL:
                self._add_level(task, int(task.models[code]))
            elif stop == learning.FULL_QUEUE:
                self._lengthen_queue(int(task.models[code]))
            elif stop == learning.ALARM:
                (alarms if task.job.signal > 0 else corrections).extend(
                    self._read_alarm(task, code)
                )
            elif stop == learning.DIVERGED:
                task.job.next = 0
                raise DivergedError(
                    f"plain SGD diverged with a learning rate of {self.options.learning_rate:g}: "
                    "lower --learning-rate, or use the default optimizer, which needs none"
                )
            stop = learning.run(self.workshop.address, task.address)
        return alarms, corrections

    def _read_alarm(self, task: Task, code: int) -> Alarms:
        entry = self._store.entries[task.models[code]]
        time = None if task.times is None else int(task.times[task.job.next - 1])
        signal, features = task.job.signal, self.workshop.features
        if signal > 0:
            return [(task.keys[code], reports.record(entry, signal, features, time))]
        corrected = reports.refine(entry, signal, features)
        return [(task.keys[code], corrected)] if corrected else []

    def _find(self, keys: Sequence[Key]) -> Ints:
        find = self._store.indices.get
        return np.array([find(key, learning.UNKNOWN) for key in keys], np.int64)

    def _stores(self) -> set[Store]:
        return {models._store for models in [self, *self.neighbours]}

    def _add_model(self, key: Key) -> int:
        if not self._store.has_room_for_model(self._stores()):
            return learning.REFUSED
        index = self._store.put(key, Entry(slabs.new_model(self._store.smallest)))
        self._store.changed[index] = True
        return index

    def _add_level(self, task: Task, index: int) -> None:
        job, entry = task.job, self._store.entries[index]
        if not self._store.has_room_for_level(index, self._stores()):
            job.full_category = job.category + 1
            return
        category = self.schema.categoricals[self._category_order[job.category]]
        column = task.categories[job.category]
        full = sum(level.category == category for level in entry.levels) >= self.options.max_levels
        name = OVERFLOW if full else column.names[column.codes[job.next]]
        slab = slabs.with_level(entry.slab, job.category, level_id(job.category, name))
        levels = [*entry.levels, Level(category, name)]
        self._store.put(self._store.keys[index], Entry(slab, levels, entry.alarms))

    def _lengthen_queue(self, index: int) -> None:
        entry = self._store.entries[index]
        blocks = min(QUEUE_GROWTH * entry.model.window.room, self.options.window_blocks)
        longer = Entry(slabs.with_room(entry.slab, blocks), entry.levels, entry.alarms)
        self._store.put(self._store.keys[index], longer)

    def export(self, key: Key) -> bytes:
        """The whole state of one model."""
        return self._store.entries[self._store.indices[key]].to_bytes()

    def restore(self, key: Key, saved: bytes) -> None:
        """Take back what `export` gave. The limits on models and memory never refuse it."""
        self._store.put(key, Entry.from_bytes(saved, len(self.schema.features)))

    def widened(self, features: tuple[str, ...]) -> "Models":
        """A copy with more features, which were 0 so far and must sort after the present ones."""
        wider = Models(self.options, Schema((*self.schema.features, *features)))
        for key, entry in zip(self._store.keys, self._store.entries, strict=True):
            slab = slabs.with_columns(entry.slab, len(features))
            wider._store.put(key, Entry(slab, alarms=entry.alarms.copy()))
        return wider

    def take_changed(self) -> list[Key]:
        """The keys whose models have changed since the last call."""
        changed = np.flatnonzero(self._store.changed)
        self._store.changed[changed] = False
        return [self._store.keys[index] for index in changed.tolist()]

    def levels(self, key: Key) -> list[Level]:
        return self._entry(key).levels.copy()

    def alarms(self, key: Key) -> list[Alarm]:
        """The model's latest alarms, oldest first."""
        return self._entry(key).alarms.copy()

    def coefficient_names(self, key: Key) -> list[str]:
        return [INTERCEPT, *self.schema.features, *(level.label for level in self.levels(key))]

    def overview(self) -> Overview:
        figures = self._figures(self._store.addresses[: len(self)])
        events, count, active = figures[[0, -2, -1]].astype(np.int64)
        return Overview(events, *figures[1:-2], alarm_count=count, alarm_active=active)  # type: ignore[misc]

    def thetas(self, indices: Sequence[int] | Ints) -> Floats:
        """Shape (models, 3, widest): SGD's θ, and the last refit's θ and standard errors."""
        chosen = np.asarray(indices, np.int64)
        levels = max((len(self._store.entries[i].levels) for i in chosen.tolist()), default=0)
        return self._thetas(self._store.addresses[: len(self)][chosen], levels)

    def gather(self, key: Key) -> int:
        """Leave the moments of a model's window in the workshop, and give their size."""
        entry = self._entry(key)
        reading.gather_window(self.workshop.address, address(entry.slab))
        return self._store.smallest + len(entry.levels)

    def surface(self, key: Key) -> Surface:
        size = self.gather(key)
        return summary.surface(self.workshop, size, int(self.workshop.scratch("moments")[EVENTS]))

    def summary(self, key: Key, final: bool = True) -> dict[str, Any]:
        """Describe one model. `final` refits the window as it stands, and changes nothing."""
        entry, names = self._entry(key), self.coefficient_names(key)
        addresses = np.array([address(entry.slab)])
        figures = Overview(*map(number, self._figures(addresses)[:, 0].tolist()))  # type: ignore[arg-type]
        sgd, *periodic = self._thetas(addresses, len(entry.levels))[0].tolist()
        self.gather(key)
        fit, theta, errors = summary.solve(self.workshop, names)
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
            "window": summary.describe_window(self.workshop, names, fit, theta, errors),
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

    def _entry(self, key: Key) -> Entry:
        """A key's model. An unkeyed stream has one, untrained, before its first event."""
        if key is None and key not in self._store.indices:
            return Entry(slabs.new_model(self._store.smallest))
        return self._store.entries[self._store.indices[key]]

    def _figures(self, addresses: Ints) -> Floats:
        figures = np.empty((FIGURES, len(addresses)))
        reading.figures(addresses, figures)
        return figures

    def _thetas(self, addresses: Ints, levels: int) -> Floats:
        thetas = np.full((len(addresses), 3, self._store.smallest + levels), np.nan)
        reading.thetas(self.workshop.address, addresses, thetas)
        return thetas
