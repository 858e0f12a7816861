"""Any number of models, one for each key. An unkeyed stream has the one key `None`."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from streamfit.errors import DivergedError, StreamfitError
from streamfit.events import Events, Floats, Ints, Predictions, Schema
from streamfit.model import buffers, inputs, learning, queries, summary, unseen
from streamfit.model.alarms import INTERCEPT, Alarm
from streamfit.model.categories import CategoryLevel, admitted, column_id
from streamfit.model.drift import reports
from streamfit.model.entry import ModelEntry
from streamfit.model.jobs import KernelCall
from streamfit.model.screen import bursts, restart
from streamfit.model.table import Key, ModelTable
from streamfit.native.structs import address

Alarms = list[tuple[Key, Alarm]]
QUEUE_GROWTH = 4


@dataclass(frozen=True)
class Outcome:
    predictions: Predictions
    learned: int
    alarms: Alarms
    level_overflows: int
    """How many times a level was learned as its category's overflow."""
    corrections: Alarms
    """Earlier alarms whose refinement names something else first."""


class Models(ModelTable):
    """Not safe to use from two threads at once, even to read: they share scratch space."""

    reports_baselines = False
    """Whether predictions come with those of the baselines."""

    def learn(
        self,
        events: Events,
        records: Floats | None = None,
        slots: Ints | None = None,
        paused: Container[Key] = (),
    ) -> Outcome:
        """Predict each event, and then learn it unless its target is NaN.

        A key's first label gets it a model if there is room, and otherwise `NO_MODEL`. For late
        labels, `slots` gives each event a row of `records`, or -1. An event without a target writes
        its prediction record, and one with a target is scored by it. The models of `paused` keys
        are scored, and learn nothing.
        """
        if self.options.window_ms and events.time is None:
            raise StreamfitError("a window of time needs the events' times: give --time")
        call = self.prepare(events)
        if records is not None and slots is not None:
            call.use_records(records, slots)
        if paused:
            call.pause(paused)
        return self.finish(call, learning.run(self.context.address, call.address))

    def predict(self, events: Events) -> Predictions:
        """Predict, and change nothing. An unknown key gets NaN and `NO_MODEL`."""
        call = self.prepare(events)
        call.job.only_predict = True
        self.finish_predicting(call, learning.run(self.context.address, call.address))
        return call.predictions

    def prepare(self, events: Events) -> KernelCall:
        """Lay out events for the kernel."""
        return KernelCall(events, self.context, self._indices, self.reports_baselines)

    def finish_predicting(self, call: KernelCall, stop: int) -> None:
        """A job that only predicts stops for each compressed model, and borrows a copy."""
        while stop != inputs.DONE:
            code = 0 if call.key_codes is None else call.key_codes[call.job.next]
            index, call.models[code] = call.models[code], self._lend(call.keys[code])
            stop = learning.run(self.context.address, call.address)
            call.models[code] = index

    def finish(self, call: KernelCall, stop: int) -> Outcome:
        """Give the kernel what it stops for, until it has been through the job."""
        job = call.job
        alarms: Alarms = []
        corrections: Alarms = []
        while stop != inputs.DONE:
            row = job.next - (stop >= inputs.DIVERGED)
            code = 0 if call.key_codes is None else call.key_codes[row]
            key = call.keys[code]
            if stop == inputs.NEW_MODEL:
                call.models[code] = self._add_model(key)
            elif stop == inputs.NEW_LEVEL:
                self._add_level(call, key)
            elif stop == inputs.FULL_QUEUE:
                self._lengthen_queue(key)
            elif stop == inputs.YOUNG:
                job.is_refused = not self._make_ready(key, bool(job.learns))
            elif stop == inputs.ALARM:
                time = call.time_of(row)
                if alarm := reports.read(self._entry(key), job.signal, self.context.features, time):
                    (alarms if job.signal > 0 else corrections).append((key, alarm))
                    bursts.withdraw_lasting(self._entry(key), self.target)
            elif stop == inputs.BURST:
                burst = bursts.read(self._entry(key), self.context, self.target, call.time_of(row))
                alarms.append((key, reports.add(self._entry(key), burst)))
            elif stop == inputs.RESTART:
                restart.restart(self._entry(key).buffer, self.options.intercept)
            elif stop == inputs.DIVERGED:
                job.next = 0
                raise DivergedError(
                    f"plain SGD diverged with a learning rate of {self.options.learning_rate:g}: "
                    "lower --learning-rate, or use the default optimizer, which needs none"
                )
            stop = learning.run(self.context.address, call.address)
        return Outcome(call.predictions, job.learned, alarms, job.level_overflows, corrections)

    def admit(self, key: Key) -> bool:
        """Give a key its model ahead of its first label, if it has none. Say if it has one now."""
        return key in self._indices or self._add_model(key) != inputs.REFUSED

    def _add_model(self, key: Key) -> int:
        if not self._has_room(1, self._full_bytes(0)):
            return inputs.REFUSED
        index = self._put(key, self._untrained())
        self._changed[index] = True
        return index

    def _add_level(self, call: KernelCall, key: Key) -> None:
        job, entry = call.job, self._entry(key)
        count = len(entry.levels)
        if not self._has_room(0, self._full_bytes(count + 1) - self._full_bytes(count)):
            job.full_category = job.category + 1
            return
        category = self.schema.categoricals[self.context.category_order[job.category]]
        column = call.categories[job.category]
        known = [level.name for level in entry.levels if level.category == category]
        name = admitted(column.text(job.next), known, self.options.max_levels)
        buffer = buffers.with_level(entry.buffer, job.category, column_id(job.category, name))
        unseen.start_at_average(address(buffer), self._smallest, job.category)
        levels = [*entry.levels, CategoryLevel(category, name)]
        self._put(key, ModelEntry(buffer, levels, entry.alarms))

    def _lengthen_queue(self, key: Key) -> None:
        entry = self._entry(key)
        blocks = min(QUEUE_GROWTH * entry.model.window.room, self._most_blocks)
        longer = buffers.with_room(entry.buffer, blocks)
        self._put(key, ModelEntry(longer, entry.levels, entry.alarms))

    def widened(self, features: tuple[str, ...]) -> "Models":
        """A copy with more features, which were 0 so far and must sort after the present ones."""
        wider = Models(self.options, Schema((*self.schema.features, *features)), self.target)
        for key in self._indices:
            entry = self._entry(key)
            buffer = buffers.with_columns(entry.buffer, len(features))
            wider._put(key, ModelEntry(buffer, alarms=entry.alarms.copy()))
        return wider

    def alarms(self, key: Key) -> list[Alarm]:
        """The model's latest alarms, oldest first."""
        return self._entry(key).alarms.copy()

    def coefficient_names(self, key: Key) -> list[str]:
        return [INTERCEPT, *self.schema.features, *(level.label for level in self.levels(key))]

    def gather(self, key: Key) -> int:
        """Leave the moments of a model's window in the workspace, and give their size."""
        entry = self._entry(key)
        queries.gather_window(self.context.address, address(entry.buffer))
        return self._smallest + len(entry.levels)

    def surface(self, key: Key) -> summary.Surface:
        return summary.surface(self.context, self.gather(key))

    def summary(self, key: Key, final: bool = True) -> dict[str, Any]:
        """Describe one model. `final` refits the window as it stands, and changes nothing."""
        self.gather(key)
        names = self.coefficient_names(key)
        return {"key": key, **summary.describe(self.context, self._entry(key), names, final)}
