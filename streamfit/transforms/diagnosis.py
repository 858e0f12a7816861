"""Noticing that labels go unlearned, and finding the likely cause.

The join forgets what it drops, so a sample of ids is followed here for much longer, across all the
tasks of a process. Nothing here is saved, and nothing changes what is learned.
"""

import logging
import math
import statistics
import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfit.events import NO_TIME, Events, Floats, Ints
from streamfit.transforms import pairing
from streamfit.transforms.join import Join, Joined

log = logging.getLogger(__name__)

CAUSES = "no_labels", "no_features", "times", "partitioning", "full", "unmatched", "disorder"
HOLD_SECONDS = 600
"""Labels are counted as lost in lumps, so a loss stays a problem for this long."""

_LEAST_EVIDENCE = 100
_REQUESTS_IN_A_ROW = 1000
_NOTABLE_SHARE = 0.1
_RECENT, _MOST_FOLLOWED = 25, 20_000
_IDS_PER_HALVING, _RAREST = 256, 256
"""At first every id is followed, so that a short run has a sample too, and then ever fewer."""


class _Sighting(NamedTuple):
    is_label: bool
    time: int
    partition: int
    join: int


class _Meeting(NamedTuple):
    delay: int
    is_apart: bool
    """Whether the features and the label went to different tasks."""
    is_learned: bool


class _Sample:
    def __init__(self) -> None:
        self.meetings: deque[_Meeting] = deque(maxlen=_RECENT)
        self._followed: dict[int, _Sighting] = {}
        self._mask = self._added = 0

    def note(self, join: Join, joined: Joined, events: Events, partitions: Ints | None) -> None:
        assert events.label_only is not None
        if not len(rows := (joined.hashes & self._mask == 0).nonzero()[0]):
            return
        partitions = np.zeros(len(events), np.int64) if partitions is None else partitions
        times = np.where(events.time == NO_TIME, NO_TIME, joined.times)
        columns = joined.hashes, joined.verdicts, events.label_only, times, partitions
        for name, verdict, *seen in zip(
            *(column[rows].tolist() for column in columns), strict=True
        ):
            if not name & self._mask and verdict not in (pairing.REPEAT, pairing.WHOLE):
                self._add(name, _Sighting._make([*seen, id(join)]), verdict == pairing.PAIRED)

    def _add(self, name: int, new: _Sighting, is_learned: bool) -> None:
        old = self._followed.pop(name, None)
        if old and old.is_label != new.is_label:
            delay = (new.time - old.time) * (1 if new.is_label else -1)
            delay = 0 if NO_TIME in (old.time, new.time) else delay
            is_apart = old.partition != new.partition and old.join != new.join
            self.meetings.append(_Meeting(delay, is_apart, is_learned))
        elif not is_learned:
            self._followed[name] = new
            self._added += 1
            if len(self._followed) > _MOST_FOLLOWED:
                self._followed = dict(list(self._followed.items())[_MOST_FOLLOWED // 8 :])
            if self._added % _IDS_PER_HALVING == 0 and self._mask + 1 < _RAREST:
                self._mask = 2 * self._mask + 1
                self._followed = {n: s for n, s in self._followed.items() if not n & self._mask}


@dataclass
class _Silence:
    """What has come since the last event that was learned."""

    features: int = 0
    labels: int = 0
    since: int | None = None


class LabelMonitor:
    def __init__(self) -> None:
        self.target, self.ignored = "", ""
        """For the messages: the target's name, and the fields that nothing reads."""
        self._sample, self._silence = _Sample(), _Silence()
        self._timeout = self._labels = self._pairs = self._repeats = self._lacked_room = 0
        self._recent_pairs = self._recent_losses = 0
        self._silent_cause: str | None = None
        self._loss_cause: str | None = None
        self._loss_ends = math.inf
        self._logged: dict[str, float] = {}
        self._last_advice: dict[str | None, str] = {}

    def problem(self) -> str | None:
        """The one of `CAUSES` for which labels are going unlearned, if they are."""
        is_losing = time.monotonic() < self._loss_ends
        return (self._loss_cause if is_losing else None) or self._silent_cause

    def advice(self) -> str | None:
        """What to do about the present problem, if there is one."""
        return self._last_advice.get(self.problem())

    def note_targets(self, y: Floats) -> None:
        """Watch events that need no join."""
        if not math.isnan(y[-1]):
            self._silence.features, self._silent_cause = 0, None
            return
        if len(labelled := np.flatnonzero(~np.isnan(y))):
            self._silence.features, self._silent_cause = -1 - int(labelled[-1]), None
        self._silence.features += len(y)
        if self._silence.features >= _REQUESTS_IN_A_ROW:
            self._silent_cause = self._warn("nothing is being learned", "no_labels")

    def note_join(
        self, join: Join, joined: Joined, events: Events, partitions: Ints | None, timeout: int
    ) -> None:
        assert events.label_only is not None
        self._timeout = timeout
        self._sample.note(join, joined, events, partitions)
        counts = np.bincount(
            2 * joined.verdicts + events.label_only, minlength=2 * pairing.VERDICTS
        )
        # For each verdict, the features and the labels that got it.
        waiting, paired, whole, repeats, refused = counts.reshape(-1, 2).tolist()
        features, labels = map(sum, zip(waiting, paired, refused, strict=True))
        self._labels += labels
        self._repeats += repeats[1]
        self._pairs += sum(paired)
        self._lacked_room += joined.evicted + sum(refused)
        if any(paired) or any(whole) or joined.outcomes.get("defaulted"):
            self._silence, self._silent_cause = _Silence(), None
        else:
            self._note_silence(features, labels, joined.times)
        self._note_losses(sum(paired), joined.outcomes["orphan"] + refused[1])

    def closing_message(self, learned: int) -> str | None:
        """Why a run that has ended learned under half of its labels, if it did."""
        if (labels := self._labels + self._repeats) > 2 * self._pairs:
            if self._repeats > self._labels - self._pairs:
                why = (
                    f"{self._repeats:,} had an id that had just been used: unless they were sent"
                    " again, check that --id is unique, across keys too"
                )
            else:
                why = self._advice(self._cause())
            return f"only {self._pairs:,} of {labels:,} labels were learned: {why}"
        if self._silence.features > learned and (self._silent_cause or not learned):
            symptom = (
                f"learning stopped after {learned:,} events" if learned else "nothing was learned"
            )
            return f"{symptom}: {self._advice('no_labels')}"
        return None

    def _note_silence(self, features: int, labels: int, times: Ints) -> None:
        silence = self._silence
        silence.features += features
        silence.labels += labels
        if silence.since is None:
            silence.since = statistics.median_high(times[:9].tolist())
        is_long = statistics.median_low(times[-9:].tolist()) - silence.since > self._timeout
        if is_long and silence.features + silence.labels >= _LEAST_EVIDENCE:
            cause = self._cause() if silence.labels else "no_labels"
            self._silent_cause = self._warn("nothing is being learned", cause)

    def _note_losses(self, pairs: int, losses: int) -> None:
        self._recent_pairs += pairs
        self._recent_losses += losses
        if (total := self._recent_pairs + self._recent_losses) < _LEAST_EVIDENCE:
            return
        if (lost := self._recent_losses) > _NOTABLE_SHARE * total:
            self._loss_cause = self._warn(f"{lost:,} labels were lost", self._cause())
            self._loss_ends = math.inf
        else:
            self._loss_ends = min(self._loss_ends, time.monotonic() + HOLD_SECONDS)
            if self.problem() is None:
                self._lacked_room = 0
        self._recent_pairs = self._recent_losses = 0

    def _warn(self, symptom: str, cause: str) -> str:
        self._last_advice[cause] = advice = self._advice(cause)
        if time.monotonic() > self._logged.get(cause, -math.inf) + HOLD_SECONDS:
            self._logged[cause] = time.monotonic()
            log.warning("%s: %s", symptom, advice)
        return cause

    def _cause(self) -> str:
        meetings = self._sample.meetings
        if sum(meeting.is_apart for meeting in meetings) > _NOTABLE_SHARE * len(meetings):
            return "partitioning"
        if len(self._long_delays()) > _NOTABLE_SHARE * len(meetings):
            return "times"
        if self._lacked_room:
            return "full"
        silence = self._silence
        if not silence.features and silence.labels >= min(_LEAST_EVIDENCE, max(self._labels, 1)):
            return "no_features"
        if sum(not meeting.is_learned for meeting in meetings) > _NOTABLE_SHARE * len(meetings):
            return "disorder"
        return "unmatched"

    def _long_delays(self) -> list[int]:
        return [each.delay for each in self._sample.meetings if abs(each.delay) > self._timeout]

    def _advice(self, cause: str) -> str:
        if cause == "times":
            delay = statistics.median_low(self._long_delays())
            return (
                f"labels are dated about {_spelled(delay)} {'after' if delay > 0 else 'before'}"
                " their features, which is beyond --label-timeout: check the producers' clocks"
                " and time zones, or raise the timeout"
            )
        if cause == "no_labels":
            others = f" (these fields are ignored: {self.ignored})" if self.ignored else ""
            return (
                f"the last {self._silence.features:,} events had no {self.target!r}, and were only"
                f" predicted: check that labels are being sent, and that the target was not"
                f" renamed{others}"
            )
        return _ADVICE[cause]


_ADVICE = {
    "no_features": "labels come, but no features: check that they are being sent",
    "partitioning": "labels come in other partitions than their features: give both topics the"
    " same message keys and partitioner (Java's is murmur2, and librdkafka's default is not)",
    "full": "more events had to wait than there is room for: raise --max-waiting, and check"
    " whether one input lags far behind the other; if it was loaded later, name the events' own"
    " times with --time and --label-time",
    "unmatched": "their ids have not come with any features: unless those were sent before the"
    " point at which reading began, check that both inputs spell --id alike, that the producers'"
    " clocks agree and, in a group, that both topics have the same message keys and partitioner",
    "disorder": "features or labels come so far out of time order that their pairs had expired:"
    " sort them by time, or raise --label-timeout",
}


def _spelled(milliseconds: int) -> str:
    length = abs(milliseconds)
    units = ("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)
    unit, size = next(((unit, size) for unit, size in units if length >= size), ("ms", 1))
    return f"{round(length / size, 1):g}{unit}"
