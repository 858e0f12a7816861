"""The ranks by which features and labels are merged, so that neither runs far ahead of the other.

A record's rank is its Kafka timestamp, with two corrections. One that was written more than the
timeout after its `--time`, as in a bulk load, ranks as if written then. And one that is far ahead
of some of those behind it ranks with them, so that it does not hold them up.

A rank depends only on the record and those behind it, so a restart changes none.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamfit.batches import Messages, Table
from streamfit.events import NO_TIME, Ints

LOOKAHEAD = 64
"""This many wrong times in a row hold up nothing."""
_SAMPLE_EVERY = 16
HELD_BACK = LOOKAHEAD + _SAMPLE_EVERY
"""How many records of a partition must follow one before it can be ranked."""

_FIRST, _LAST = -(2**62), 2**62


@dataclass(frozen=True)
class JoinOrder:
    timeout: int
    read_times: Callable[[Messages | Table], Ints] | None = None
    """Gives each row's `--time`, or `NO_TIME`."""
    has_labels: bool = True
    """Without late labels, only the partitions of one topic are merged, and never files."""

    def has_times(self, payload: Messages | Table) -> bool:
        return self.read_times is not None and bool((self.read_times(payload) != NO_TIME).any())

    def times(self, payload: Messages | Table) -> Ints:
        """The ranks before looking ahead, or `_LAST` for rows that tell no time."""
        times = _timestamps(payload)
        if self.read_times is None:
            return times
        own = self.read_times(payload)
        corrected = np.where(times == _LAST, own, np.minimum(times, own + self.timeout))
        return np.where(own == NO_TIME, times, corrected)

    def times_of_partition(self, messages: Messages) -> Ints:
        """As `times`, but a record's `--time` is read only if the next sampled one needed it.

        Reading all would decode every message twice. Samples go by offset, so as not to depend on
        where a fetch began.
        """
        times = _timestamps(messages)
        if self.read_times is None:
            return times
        needed = np.ones(len(times), bool)
        if len(samples := np.flatnonzero(messages.offsets % _SAMPLE_EVERY == 0)):
            sampled = self.times(messages[samples])
            is_on_time = (sampled == times[samples]) & (sampled != _LAST)
            gaps = np.diff(samples, prepend=-1)
            is_far = samples.repeat(gaps) - np.arange(samples[-1] + 1) >= _SAMPLE_EVERY
            needed[: samples[-1] + 1] = is_far | ~is_on_time.repeat(gaps)
        if needed.any():
            times[needed] = self.times(messages[needed])
        return times

    def ranks(self, times: Ints, count: int) -> Ints:
        """Those of the first rows. `LOOKAHEAD` more must follow them, unless the input ends."""
        least = np.full(count, _LAST)
        for distance in (2**power for power in range(LOOKAHEAD.bit_length())):
            behind = times[distance : distance + count]
            np.minimum(least[: len(behind)], behind, out=least[: len(behind)])
        own = times[:count]
        ranks = np.where(least < own - self.timeout // 2, least, own)
        return np.where(own == _LAST, _FIRST, ranks)


def _timestamps(payload: Messages | Table) -> Ints:
    if isinstance(payload, Table):
        return np.full(len(payload), _LAST)
    return np.where(payload.timestamps < 0, _LAST, payload.timestamps.clip(max=_LAST - 1))
