"""Any number of models, one for each key. An unkeyed stream has the one key `None`."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamfit.errors import DivergedError, StreamfitError
from streamfit.events import NO_TIME, Events, Floats, Ints, Predictions, Schema
from streamfit.model import buffers, contributions, inputs, learning, summary
from streamfit.model.alarms import INTERCEPT, Alarm
from streamfit.model.drift import reports
from streamfit.model.entry import ModelEntry
from streamfit.model.growth import GrowingModels
from streamfit.model.jobs import KernelCall
from streamfit.model.screen import bursts
from streamfit.model.table import Key
from streamfit.model.terms import reading
from streamfit.model.terms.state import NONE

Alarms = list[tuple[Key, Alarm]]


@dataclass(frozen=True)
class Outcome:
    predictions: Predictions
    learned: int
    alarms: Alarms
    level_overflows: int
    """How many idle levels have made way for new ones."""
    corrections: Alarms
    """Earlier alarms whose refinement names something else first."""


class Models(GrowingModels):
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

    def explain(self, events: Events) -> Predictions:
        """`predict`, with the contributions of the terms to each prediction that has a model."""
        call, plan = self.prepare(events), self.effects.plan
        call.job.only_predict = True
        width = self.context.largest + plan.most_terms + 1
        rows, found = call.ask_for_contributions(width), np.full(len(events), None)
        self.finish_predicting(call, learning.run(self.context.address, call.address))
        codes = np.zeros(len(events), int) if call.key_codes is None else call.key_codes
        order = np.argsort(codes, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            if len(own) and (key := call.keys[codes[own[0]]]) in self._indices:
                found[own] = contributions.by_name(self.entry(key), plan, rows[own])
        return replace(call.predictions, contributions=found)

    def prepare(self, events: Events) -> KernelCall:
        """Lay out events for the kernel."""
        call = KernelCall(events, self.context, self._indices, self.reports_baselines)
        if calendar := self.effects.plan.calendar:
            call.job.shortest_period = calendar.inputs[0].period
            times = events.time if events.feature_time is None else events.feature_time
            call.use_calendar(
                calendar.read(np.full(len(events), NO_TIME) if times is None else times)
            )
        return call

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
            elif stop == inputs.FULL_TABLE:
                self._make_room_for_level(call, key)
            elif stop == inputs.FULL_QUEUE:
                self._lengthen_queue(key)
            elif stop == inputs.YOUNG:
                job.is_refused = not self._make_ready(key, bool(job.learns))
            elif stop == inputs.ALARM and self._is_only_learning(key, job.signal):
                buffers.forget(self.entry(key).buffer, "drift.")
            elif stop == inputs.ALARM:
                time = call.time_of(row)
                if alarm := reports.read(self.entry(key), job.signal, self.context.features, time):
                    (alarms if job.signal > 0 else corrections).append((key, alarm))
                    bursts.withdraw_lasting(self.entry(key), self.target)
            elif stop == inputs.BURST:
                burst = bursts.read(self.entry(key), self.context, self.target, call.time_of(row))
                alarms.append((key, reports.add(self.entry(key), burst)))
            elif stop == inputs.RESTART:
                self._restart(key)
            elif stop == inputs.DIVERGED:
                job.next = 0
                raise DivergedError(
                    f"plain SGD diverged with a learning rate of {self.options.learning_rate:g}: "
                    "lower --learning-rate, or use the default optimizer, which needs none"
                )
            if stop > inputs.DIVERGED:  # The terms may be due as well, whatever the reason.
                alarms += self._term_alarms(key, call.time_of(row))
                self._review_terms_if_due(key)
            stop = learning.run(self.context.address, call.address)
        return Outcome(call.predictions, job.learned, alarms, job.level_overflows, corrections)

    def _is_only_learning(self, key: Key, signal: int) -> bool:
        """Whether a new alarm tells of no more than terms taking over from θ."""
        entry = self.entry(key)
        if entry.terms is None or signal < 0:
            return False
        alarm = reports.previewed(entry, signal, self.context.features)
        return reading.is_from_learning(alarm, self.effects.plan)

    def _term_alarms(self, key: Key, time: int | None) -> Alarms:
        lookup, entry = self.effects.lookup, self.entry(key)
        changed, lookup.changed_term = lookup.changed_term, NONE
        if changed == NONE:
            return []
        return [(key, reports.add(entry, reading.alarm(entry, self.effects.plan, changed, time)))]

    def widened(self, features: tuple[str, ...]) -> "Models":
        """A copy with more features, which were 0 so far and must sort after the present ones."""
        wider = Models(self.options, Schema((*self.schema.features, *features)), self.target)
        for key in self._indices:
            entry = self.entry(key)
            buffer = buffers.with_columns(entry.buffer, len(features))
            wider._put(key, ModelEntry(buffer, alarms=entry.alarms.copy()))
        return wider

    def alarms(self, key: Key) -> list[Alarm]:
        """The model's latest alarms, oldest first."""
        return self.entry(key).alarms.copy()

    def terms(self, key: Key) -> list[dict[str, Any]]:
        """A model's features, categories and tables, the most important first."""
        return reading.terms(self.entry(key), self._usual(key), self.effects.plan)

    def cells(self, key: Key, term: str, most: int | None = None) -> list[dict[str, Any]]:
        """The effects in one of a model's tables, or only the largest."""
        return reading.cells(self.entry(key), self.effects.plan, term, most)

    def coefficient_names(self, key: Key) -> list[str]:
        return [INTERCEPT, *self.schema.features, *(level.label for level in self.levels(key))]

    def surface(self, key: Key) -> summary.Surface:
        return summary.surface(self.context, self.gather(key))

    def summary(self, key: Key, final: bool = True) -> dict[str, Any]:
        """Describe one model. `final` refits the window as it stands, and changes nothing."""
        self.gather(key)
        names = self.coefficient_names(key)
        described = summary.describe(self.context, self.entry(key), names, final)
        return {"key": key, **described, "terms": self.terms(key)}
