"""A task's path for decoded events: its transforms, then its models, then its sinks."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamfit import forecasting
from streamfit.batches import Decoded, Payload, Reject, Table, reject
from streamfit.events import NO_MODEL, Events, Ints
from streamfit.model.models import Alarms, Outcome
from streamfit.runtime.counters import Counters
from streamfit.runtime.history import History, Sampling
from streamfit.runtime.lock import FairLock
from streamfit.sinks.sink import Sink
from streamfit.state.state import State
from streamfit.transforms.delay import Delay
from streamfit.transforms.join import JoinLimits
from streamfit.transforms.pacing import Pacer

log = logging.getLogger(__name__)
alarm_log = log.getChild("alarms")

_VALUES_PER_PIECE = 170_000
"""Bounds the work done under the lock to a few milliseconds, so that requests get their turn."""
_NO_MODEL = (
    "too_many_models",
    "there is no room for this key's model: raise --max-models or --max-memory, or drop idle keys"
    " with --expire-after",
)
_NO_LEVEL = (
    "a category is full, so its longest idle levels are forgotten: to keep them, raise --max-levels"
    " or --max-memory"
)
_NO_SLOT = "too_many_waiting", "there is no room to wait: raise --max-waiting"
_NO_HOLD = "there is no room for all within --horizon: raise --max-waiting, or --max-memory"


@dataclass(frozen=True)
class Transforms:
    """What happens to a batch before the models, in this order."""

    pacer: Pacer | None = None
    delay: Delay | None = None
    join: JoinLimits | None = None
    has_past: bool = False
    """Whether there are lags or a horizon. The state says which."""
    waiting: int = forecasting.MOST_HELD
    """How many events may be held for the horizon."""
    sampling: Sampling | None = None
    """Cuts it into pieces, so that charts have points within a large batch."""


@dataclass
class Pipeline:
    state: State
    transforms: Transforms
    sinks: Sequence[Sink]
    lock: FairLock
    counters: Counters
    history: History | None
    _sharers: int = 1
    _unflushed: dict[str | None, None] = field(default_factory=dict)
    """Changed keys are kept until every sink has had them, since a commit may be tried again."""

    def process(self, payload: Payload, decoded: Decoded) -> None:
        payload, pacer, refused = decoded.split or payload, self.transforms.pacer, 0
        for part in pacer.parts(decoded) if pacer else [decoded]:
            no_room = self.transform(payload, part) if len(part.events) else []
            self._account_for(part, part.rejects + no_room)
            refused += len(no_room)
        rejected, counters = len(decoded.rejects) + refused, self.counters
        if len(decoded.events) <= refused:
            counters.rejects_in_a_row += rejected
        else:
            counters.rejects_in_a_row = min(rejected, len(payload) - 1 - int(decoded.rows[-1]))

    def _account_for(self, decoded: Decoded, rejects: list[Reject]) -> None:
        counters, metadata = self.counters, self.state.metadata
        self._count({"rejected": len(rejects), **decoded.skipped})
        if self.history:
            with self.lock:
                self.history.note_batch(self.state, decoded, rejects)
        if rejects:
            with self.lock:
                for each in rejects:
                    metadata.rejects[each.reason] = metadata.rejects.get(each.reason, 0) + 1
            if dropped := sum(sink.rejected(rejects) or 0 for sink in self.sinks):
                counters.dead_letters_dropped += dropped
                metadata.dead_letters_dropped += dropped
                counters.letter_dropped_at = time.time()

    def finish(self) -> None:
        """The input has ended, so let out the labels that were held back."""
        if self.transforms.delay and (labels := self.transforms.delay.rest()) is not None:
            self._join_and_learn(labels)

    def conclude(self, is_saved: bool) -> None:
        """After the last commit, learn what only more input would have let be learned.

        The closing figures then cover it. A state that `is_saved` will do that again when it goes
        on, so the sinks hear nothing of it now.
        """
        with self.lock:
            overdue = forecasting.settle(self.state)
        if overdue:
            events, slots, defaulted = overdue
            self._count({"defaulted": defaulted})
            self._skip(
                len(self._learn(events, () if is_saved else self.sinks, slots)), _NO_MODEL[1]
            )
        with self.lock:
            outcomes = forecasting.release_all(self.state)
        for outcome in outcomes:
            self._note(outcome)
            self._count({"learned": outcome.learned})
            self._skip(forecasting.refused(outcome), _NO_MODEL[1])
        if overdue and not is_saved:
            self.flush()

    def flush(self) -> list[str | None]:
        """Ready the sinks for a commit, and return the keys whose models changed."""
        if self.state.models is not None:
            self._unflushed |= dict.fromkeys(self.state.models.take_changed())
        changed = list(self._unflushed)
        for sink in self.sinks:
            sink.flush(self.state.metadata, map(self._change, changed))
        self._unflushed.clear()
        return changed

    def share_limits(self, pipelines: Sequence["Pipeline"]) -> None:
        """Have the limits on models, memory and waiting events in common with these."""
        self._sharers = max(len(pipelines), 1)
        if self.state.models is not None:
            others = (pipeline.state.models for pipeline in pipelines)
            self.state.models.neighbours = [models for models in others if models is not None]

    def _change(self, key: str | None) -> tuple[str | None, dict[str, Any] | None]:
        models = self.state.models
        assert models is not None
        with self.lock:
            return key, None if models.index(key) is None else models.summary(key)

    def transform(self, payload: Payload, decoded: Decoded) -> list[Reject]:
        """Learn the events, and return those for which there was no room."""
        payload = decoded.split or payload
        if self.state.models is None and decoded.schema:
            with self.lock:
                self.state.start_models(decoded.schema)
        monitor = self.counters.labels
        monitor.target, monitor.ignored = self.state.metadata.fields.target, decoded.ignored
        events, rows = decoded.events, decoded.rows
        if self.transforms.delay:
            events, causes = self.transforms.delay.split(events)
            rows = rows[causes]
        return [
            reject(payload, row, *cause)
            for cause, refused in self._join_and_learn(events, payload, rows).items()
            for row in rows[refused].tolist()
        ]

    def _join_and_learn(
        self, events: Events, payload: Payload | None = None, rows: Ints | None = None
    ) -> dict[tuple[str, str], Ints]:
        """`rows` are those of the payload that the events came from."""
        if (limits := self.transforms.join) is None:
            self.counters.labels.note_targets(events.y)
            return {_NO_MODEL: self._learn(events, self.sinks)}
        limits = JoinLimits(limits.timeout, max(1, limits.waiting // self._sharers))
        partitions, counts = None, (1, 1)
        if payload is not None and not isinstance(payload, Table):
            partitions = payload.partitions[rows]
            counts = payload.partition_counts[0], payload.partition_counts[-1]
        join = self.state.open_join()
        default = self.state.metadata.fields.default_label
        joined = join.pair(events, limits, partitions, counts, default)
        self.counters.labels.note_join(join, joined, events, partitions, limits.timeout)
        self._count(joined.outcomes)
        refused = self._learn(joined.events, self.sinks, joined.slots)
        if default is not None:
            # Their messages are long gone, so there is no dead letter to write.
            self._skip(len(refused), _NO_MODEL[1])
            return {_NO_SLOT: joined.refused}
        return {_NO_MODEL: joined.rows[refused], _NO_SLOT: joined.refused}

    def _learn(self, events: Events, sinks: Sequence[Sink], slots: Ints | None = None) -> Ints:
        """Predict and learn, piece by piece. Return the labelled rows that found no model."""
        state, history = self.state, self.history
        start, refused = 0, [np.empty(0, np.int64)]
        most_held = max(1, self.transforms.waiting // self._sharers)
        while (models := state.models) is not None and start < len(events):
            width = len(models.schema.features) + 10 * len(events.categories) + 10
            with self.lock:
                size = _VALUES_PER_PIECE // width
                size = min(size, history.piece_size(state, events, start)) if history else size
                rows = slice(start, start + max(1, size))
                own = None if slots is None else slots[rows]
                observe = history.note_learned if history else None
                learned = forecasting.learn(state, events[rows], own, most_held, observe)
            piece, outcome = learned.events, learned.outcome
            self._note(outcome)
            self._skip(learned.skipped, _NO_HOLD)
            predictions, taken = (
                outcome.predictions,
                outcome.learned + learned.held + learned.skipped,
            )
            # Each NumPy call gives up the GIL, so the usual batch makes none.
            if taken < len(piece):
                lacks_model = (predictions.model_events == NO_MODEL) & ~np.isnan(piece.y)
                refused.append(start + np.flatnonzero(lacks_model))
                piece, predictions = piece[~lacks_model], predictions[~lacks_model]
            self._count({"learned": outcome.learned, "predicted": len(piece) - taken})
            for sink in sinks:
                sink.scored(models.schema, piece, predictions)
            start = rows.stop
        return np.concatenate(refused)

    def _note(self, outcome: Outcome) -> None:
        if outcome.level_overflows and not self.counters.level_overflows:
            log.warning(_NO_LEVEL)
        if outcome.level_overflows or outcome.alarms:
            with self.lock:
                self.counters.level_overflows += outcome.level_overflows
                self.counters.alarms.update(alarm.kind for _, alarm in outcome.alarms)
        _log_alarms("alarm", outcome.alarms)
        _log_alarms("corrected alarm", outcome.corrections)

    def _skip(self, count: int, why: str) -> None:
        if count:
            if not self.counters.outcomes["skipped"]:
                log.warning("some events are predicted but not learned, since %s", why)
            self._count({"skipped": count})

    def _count(self, outcomes: Mapping[str, int]) -> None:
        for_life = self.state.metadata.outcomes
        with self.lock:
            for name, count in outcomes.items():
                if count:
                    for_life[name] = for_life.get(name, 0) + count
                    self.counters.outcomes[name] += count


def _log_alarms(what: str, alarms: Alarms) -> None:
    for key, alarm in alarms:
        whose = "" if key is None else f" for key {key!r}"
        alarm_log.warning("%s%s at event %d: %s", what, whose, alarm.event, alarm.dated_sentence())
