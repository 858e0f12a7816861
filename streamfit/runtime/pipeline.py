"""One decoded batch through the join, the models and the outputs."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfit.batches import Batch, Decoded, Messages, Reject, Table, reject
from streamfit.events import NO_MODEL, Events, Floats, Ints
from streamfit.model.models import Alarms
from streamfit.runtime.status import Status
from streamfit.sinks.outputs import Sink
from streamfit.state.state import State
from streamfit.transforms.delay import Delay
from streamfit.transforms.join import JoinLimits
from streamfit.transforms.pacing import Pacer

log = logging.getLogger(__name__)

_VALUES_PER_PIECE = 170_000
"""Bounds the work done under the lock to a few milliseconds, so that requests get their turn."""


@dataclass
class Pipeline:
    state: State
    status: Status
    outputs: Sequence[Sink] = ()
    limits: JoinLimits | None = None
    """Given when features and labels come apart."""
    delay: Delay | None = None
    pacer: Pacer | None = None

    def learn(self, batch: Batch, decoded: Decoded | None) -> None:
        """Take one step of a source. The state and its position then agree, and can be saved."""
        if batch.payload is not None and decoded is not None:
            rejects = decoded.rejects + self._learn_events(batch.payload, decoded)
            self._account(len(batch.payload), decoded, rejects)
        self.state.metadata.position.update(batch.position)

    def finish(self) -> None:
        """The input has ended, so let out the labels that were held back."""
        if self.delay and (labels := self.delay.rest()) is not None:
            self._pair_and_score(labels)

    def flush(self) -> list[str | None]:
        """Ready the outputs for a checkpoint, and return the keys whose models changed."""
        changed = [] if self.state.models is None else self.state.models.take_changed()
        for output in self.outputs:
            output.flush(self.state, map(self._summary, changed))
        return changed

    def _summary(self, key: str | None) -> dict[str, Any]:
        assert self.state.models is not None
        with self.status.lock:
            return self.state.models.summary(key)

    def _learn_events(self, payload: Messages | Table, decoded: Decoded) -> list[Reject]:
        if not len(decoded.events):
            return []
        if self.state.models is None and decoded.schema:
            with self.status.lock:
                self.state.start_models(decoded.schema)
        rejects = []
        times = decoded.events.time
        for piece in (
            self.pacer.pieces(times) if self.pacer and times is not None else [slice(None)]
        ):
            events, rows = decoded.events[piece], decoded.rows[piece]
            if self.delay:
                events, causes = self.delay.split(events)
                rows = rows[causes]
            for (reason, detail), refused in self._pair_and_score(events).items():
                rejects += [reject(payload, row, reason, detail) for row in rows[refused].tolist()]
        return rejects

    def _pair_and_score(self, events: Events) -> dict[tuple[str, str], Ints]:
        """Learn the events, and return the rows for which there was no room, by cause."""
        no_model = (
            "too_many_models",
            "a new key, and there is no room: raise --max-models or --max-memory",
        )
        if self.limits is None:
            return {no_model: self._score(events)}
        joined = self.state.open_join().pair(events, self.limits)
        self._count(joined.outcomes)
        no_room = ("too_many_waiting", "there is no room to wait: raise --max-waiting")
        return {
            no_model: joined.rows[self._score(joined.events, joined.records, joined.slots)],
            no_room: joined.refused,
        }

    def _score(
        self, events: Events, records: Floats | None = None, slots: Ints | None = None
    ) -> Ints:
        """Predict and learn, piece by piece. Return the labelled rows that found no model."""
        models, status, history = self.state.models, self.status, self.status.history
        most = _VALUES_PER_PIECE // (events.x.shape[1] + 10 * len(events.categories) + 10)
        start, homeless = 0, [np.empty(0, np.int64)]
        while models is not None and start < len(events):
            rows = slice(start, start + max(1, min(most, history.room() if history else most)))
            piece = events[rows]
            with status.lock:
                outcome = models.learn(piece, records, None if slots is None else slots[rows])
                if history:
                    history.observe(models, piece, outcome)
                status.level_overflows += outcome.level_overflows
                for key, alarm in outcome.alarms:
                    status.note_alarm(key, alarm.kind)
            _log_alarms("alarm", outcome.alarms)
            _log_alarms("corrected alarm", outcome.corrections)
            predictions = outcome.predictions
            # Each NumPy call gives up the GIL, so the usual batch makes none.
            if outcome.learned < len(piece):
                refused = (predictions.model_events == NO_MODEL) & ~np.isnan(piece.y)
                homeless.append(start + np.flatnonzero(refused))
                piece, predictions = piece[~refused], predictions[~refused]
            self._count({"learned": outcome.learned, "predicted": len(piece) - outcome.learned})
            for output in self.outputs:
                output.scored(piece, predictions)
            start = rows.stop
        return np.concatenate(homeless)

    def _account(self, size: int, decoded: Decoded, rejects: list[Reject]) -> None:
        self._count({"rejected": len(rejects), **decoded.skipped}, [r.reason for r in rejects])
        if rejects:
            self.status.first_reject = self.status.first_reject or rejects[0].detail
            for output in self.outputs:
                output.rejected(rejects)
        if len(decoded.events) <= len(rejects) - len(decoded.rejects):
            self.status.rejects_in_a_row += len(rejects)
        else:
            last_good = int(decoded.rows[-1])
            self.status.rejects_in_a_row = min(len(rejects), size - 1 - last_good)

    def _count(self, outcomes: Mapping[str, int], reasons: Sequence[str] = ()) -> None:
        metadata, status = self.state.metadata, self.status
        with status.lock:
            for counts, for_life, for_process in (
                (outcomes, metadata.outcomes, status.outcomes),
                (Counter(reasons) if reasons else {}, metadata.rejects, status.rejects),
            ):
                for name, count in counts.items():
                    if count:
                        for_life[name] = for_life.get(name, 0) + count
                        for_process[name] += count


def _log_alarms(what: str, alarms: Alarms) -> None:
    for key, alarm in alarms:
        whose = "" if key is None else f" for key {key!r}"
        log.warning("%s%s at event %d: %s", what, whose, alarm.event, alarm.sentence())
