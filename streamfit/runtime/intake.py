"""The messages that have come of late: how many a second, and which of them were rejected."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from streamfit.batches import Decoded, Reject

_RATE_SECONDS = 5
_BUCKET_SECONDS = 0.1
_RECENT_SECONDS, _RECENT_MESSAGES, _FEWEST_MESSAGES = 10, 1000, 20
_SAMPLES, _SAMPLE_BYTES = 3, 300
_EXAMINED = 20
"""Of a batch's rejects, this many stand for all."""


class Rejects(NamedTuple):
    rejected: int
    messages: int
    cause: str | None
    """The commonest detail among them, which names the field."""

    @property
    def share(self) -> float:
        return self.rejected / max(1, self.messages)


class _Bucket:
    def __init__(self, start: float) -> None:
        self.start = start
        self.messages = self.rejected = 0
        self.details: Counter[str] = Counter()


class Intake:
    def __init__(self) -> None:
        self.samples: deque[Reject] = deque(maxlen=_SAMPLES)
        """The latest rejects, cut short."""
        self.ignored = ""
        """The fields that nothing reads and that were the last to turn up."""
        self._buckets: deque[_Bucket] = deque(maxlen=round(_RECENT_SECONDS / _BUCKET_SECONDS))
        self._all = _Bucket(0)

    def note(self, decoded: Decoded, rejects: Sequence[Reject]) -> None:
        now, self.ignored = time.monotonic(), decoded.ignored or self.ignored
        if not self._buckets or now - self._buckets[-1].start >= _BUCKET_SECONDS:
            self._buckets.append(_Bucket(now))
        examined = rejects[:: len(rejects) // _EXAMINED + 1]
        for bucket in (self._buckets[-1], self._all):
            bucket.messages += len(decoded.events) + len(decoded.rejects)
            bucket.rejected += len(rejects)
            for reject in examined:
                bucket.details[reject.detail] += len(rejects) // len(examined)
            if len(bucket.details) > 2 * _EXAMINED:
                bucket.details = Counter(dict(bucket.details.most_common(_EXAMINED)))
        for reject in rejects[-_SAMPLES:]:
            self.samples.append(reject._replace(value=reject.value[:_SAMPLE_BYTES], key=None))

    def rate(self) -> float:
        """Messages a second, over the last few seconds."""
        since = time.monotonic() - _RATE_SECONDS
        return sum(b.messages for b in self._buckets if b.start > since) / _RATE_SECONDS

    def steady_rate(self) -> float:
        """The same, but 0 until messages have been coming for that long."""
        is_steady = self._buckets and self._buckets[0].start < time.monotonic() - _RATE_SECONDS
        return self.rate() if is_steady else 0.0

    def all_rejects(self) -> Rejects:
        return _total([self._all])

    def present_rejects(self) -> Rejects:
        """Those of the last seconds in which messages came or, if worse, of the last messages.

        A fast stream needs the seconds, or the share would flicker. The messages show at once that
        a stream has gone bad, however many good ones came just before.
        """
        spans: list[list[_Bucket]] = [[], []]
        messages = 0
        for bucket in reversed(self._buckets):
            is_old = self._buckets[-1].start - bucket.start > _RECENT_SECONDS
            if is_old and messages >= _FEWEST_MESSAGES:
                break
            for span in spans[: 1 + (messages < _RECENT_MESSAGES)]:
                span.append(bucket)
            messages += bucket.messages
        return max(map(_total, spans), key=lambda rejects: rejects.share)


def _total(buckets: Sequence[_Bucket]) -> Rejects:
    details: Counter[str] = Counter()
    for bucket in buckets:
        details.update(bucket.details)
    return Rejects(
        sum(bucket.rejected for bucket in buckets),
        sum(bucket.messages for bucket in buckets),
        max(details, key=details.__getitem__, default=None),
    )
