"""Watching the models for the dashboard and the report, at a small share of the time.

Now and then, each model that has learned something gets a point in its trace. The traces are kept
with the state, in a fixed amount of memory: see `streamfit.state.history`.

A live history keeps recent points close together and old ones far apart. A report's history keeps
them evenly spread along the events, however fast those went by.
"""

import math
import time
import weakref
from collections.abc import Iterator, Sequence
from enum import Enum

import numpy as np

from streamfit.batches import Decoded, Reject
from streamfit.events import Events, Floats, Ints
from streamfit.model.models import Models, Outcome
from streamfit.model.table import Key
from streamfit.runtime import recent
from streamfit.runtime.intake import Intake
from streamfit.state.history.journal import RaisedAlarm
from streamfit.state.history.trace import PER_COEFFICIENT, Columns
from streamfit.state.state import State

MAX_BYTES = 32 << 20
"""For all the traces of a process."""

_OF_THE_MODEL = (
    "events",
    "running_cost",
    "window_cost",
    "mean_baseline_cost",
    "last_label_baseline_cost",
    "last_period_baseline_cost",
    "gap",
)
FIGURES = (*_OF_THE_MODEL, "time", "clock", "started")
"""A point has some columns of `Models.overview`, and then three moments in milliseconds: the time
of the model's last event, the wall clock's, and when the process took up the state."""

_SECONDS_APART, _POINTS_A_SECOND = 0.25, 100
"""How often the clock alone gives points: to one model, and to all."""
_SORTED_RUN, _POINTS_IN_A_RUN = 16, 32


class Sampling(Enum):
    LIVE, REPORT = "live", "report"

    def interval(self, events: int, models: int) -> int:
        """The events between two rounds of points, which cost in proportion to the models."""
        if self is Sampling.LIVE:
            return max(models * min(50 * models, 500), events // 16, 1)
        return max(models, min(models * math.isqrt(models), events // 4), events // 200, 1)


LIVE, REPORT = Sampling.LIVE, Sampling.REPORT


class _Watch:
    """What is known of one task, and is not saved."""

    def __init__(self, sampling: Sampling) -> None:
        self.started = time.time() * 1000
        self.recent = recent.RecentPredictions(every_key=sampling is REPORT)
        self.seen, self.due_events, self.due_clock = 0, 1, 0.0
        self.run_bounds: Ints = np.empty(0, np.int64)
        """Where the key changes in the present batch."""


class History:
    """The loop writes, and the web server reads. Both hold the tasks' lock."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampling, self.intake, self.started = sampling, Intake(), time.time()
        self._watches: weakref.WeakKeyDictionary[object, _Watch] = weakref.WeakKeyDictionary()

    def piece_size(self, state: State, events: Events, start: int) -> int:
        """How many of these events may be learned before a chart needs another point."""
        watch = self._watch(state)
        if self.sampling is REPORT and events.key is not None and state.models is not None:
            codes = events.key.codes
            if not start:
                watch.run_bounds = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
            after = watch.run_bounds.searchsorted(start, "right")
            first, end = watch.run_bounds[after - 1 : after + 1].tolist()
            if end - first >= _SORTED_RUN:
                # In a file that is sorted by key, a round for all keys would give each one point.
                own = _events_of(state.models, events.key.names[codes[start]])
                step = min(max(end - first, own) // _POINTS_IN_A_RUN, end - start)
                step = max(step, len(state.models) // 20, 1)
                watch.due_events = min(watch.due_events, watch.seen + step)
        return watch.due_events - watch.seen

    def note_batch(self, state: State, decoded: Decoded, rejects: Sequence[Reject]) -> None:
        """A batch has been dealt with. `rejects` has those for which there was no room too."""
        if len(decoded.events) or rejects or decoded.skipped:
            state.history.journal.last_message_at = time.time()
            self.intake.note(decoded, rejects)

    def note_learned(self, state: State, events: Events, outcome: Outcome) -> None:
        models, watch, now = state.models, self._watch(state), time.monotonic()
        assert models is not None
        for key, alarm in outcome.alarms:
            state.history.journal.note(RaisedAlarm(time.time(), key, alarm.kind, alarm.event))
        if self.sampling is LIVE and events.time is None and outcome.alarms:
            # Only a point can date an alarm whose events have no time.
            self._add_points(state, {key: math.nan for key, _ in outcome.alarms}, watch)
        tasks = len(models.neighbours) or 1
        watch.seen += len(events)
        if outcome.learned or not np.isnan(events.y).all():
            watch.recent.add(events, outcome.predictions, recent.MAX_EVENTS // tasks)
        if watch.seen >= watch.due_events or (now >= watch.due_clock and self.sampling is LIVE):
            times = watch.recent.take_latest_times()
            self._add_points(state, times, watch)
            watch.due_events = watch.seen + self.sampling.interval(watch.seen, len(models))
            watch.due_clock = now + max(_SECONDS_APART, len(times) * tasks / _POINTS_A_SECOND)

    def past(self, state: State, key: Key) -> tuple[dict[str, Floats], Floats]:
        """A model's points up to the present: its `FIGURES`, and its θs.

        Those have the shape (coefficients, 3, points): SGD, the window fit and its standard error.
        """
        assert state.models is not None
        latest = self.latest(state, key)
        now = {key: latest["time"][-1] if len(latest["time"]) else math.nan}
        watch = self._watches.get(state.history)
        started = watch.started if watch else self.started * 1000
        [(_, columns, data)] = _points(state.models, now, started)
        present = np.frombuffer(data)
        points = np.vstack([state.history.points(key, columns, present[0]), present])
        figures = dict(zip(FIGURES, points.T, strict=False))
        figures["time"] = _steadied(figures["time"])
        if last_message_at := state.history.journal.last_message_at:
            # The charts stand still during a silence.
            figures["clock"][-1] = max([last_message_at * 1000, *figures["clock"][-2:-1]])
        thetas = points.T[len(FIGURES) :].reshape(-1, PER_COEFFICIENT, len(points))
        return figures, thetas

    def latest(self, state: State, key: Key) -> dict[str, Floats]:
        """A model's latest labels and predictions, as `recent.COLUMNS`."""
        assert state.models is not None
        watch = self._watches.get(state.history)
        rows = watch.recent.of(key) if watch else np.empty((0, len(recent.COLUMNS)))
        # Any more are those of a model that had this key before.
        rows = rows[max(0, len(rows) - _events_of(state.models, key)) :]
        return dict(zip(recent.COLUMNS, rows.T, strict=True))

    def _watch(self, state: State) -> _Watch:
        if (watch := self._watches.get(state.history)) is None:
            watch = self._watches[state.history] = _Watch(self.sampling)
            # These points mark the restart, at the very event where it came.
            self._add_points(state, dict.fromkeys(state.history.keys(), math.nan), watch)
        return watch

    def _add_points(self, state: State, times: dict[Key, float], watch: _Watch) -> None:
        if (models := state.models) is not None:
            budget = MAX_BYTES // (len(models.neighbours) or 1)
            points = _points(models, times, watch.started)
            state.history.add(points, budget, evenly=self.sampling is REPORT)


def _points(
    models: Models, times: dict[Key, float], started: float
) -> Iterator[tuple[Key, Columns, bytes]]:
    """The present point of each of these keys that has a model."""
    known = {key: index for key in times if (index := models.index(key)) is not None}
    indices = np.fromiter(known.values(), np.int64)
    overview, thetas = models.overview(indices).view(np.ndarray), models.thetas(indices)
    table = np.empty((len(known), len(FIGURES) + PER_COEFFICIENT * thetas.shape[2]))
    moments = [times[key] for key in known], time.time() * 1000, started
    for place, column in enumerate([*(overview[name] for name in _OF_THE_MODEL), *moments]):
        table[:, place] = column
    table[:, len(FIGURES) :] = thetas.transpose(0, 2, 1).reshape(table[:, len(FIGURES) :].shape)
    columns = None
    for key, row in zip(known, table, strict=True):
        if columns is None or models.schema.categoricals:
            columns = Columns(FIGURES, tuple(models.coefficient_names(key)))
        yield key, columns, row[: columns.width].tobytes()


def _events_of(models: Models, key: Key) -> int:
    index = models.index(key)
    return 0 if index is None else int(models.overview(np.array([index]))["events"][0])


def _steadied(times: Floats) -> Floats:
    """A point without a time has the one before it. A median of three ignores one wrong clock."""
    known = np.where(np.isnan(times), 0, np.arange(len(times)))
    times = times[np.maximum.accumulate(known)]
    if len(times) > 2:
        times[1:-1] = np.median([times[:-2], times[1:-1], times[2:]], axis=0)
    return times
