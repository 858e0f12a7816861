"""What the pipelines of this process have done.

A state has counts for its whole life. These start at zero, since restored ones would distort
Prometheus's rate().
"""

import time
from collections import Counter
from dataclasses import dataclass, field

from streamfit.transforms.diagnosis import LabelMonitor

ALARM_HOLD_SECONDS = 120
"""A backlog can pass an alarm in milliseconds, so it stays active this long for scrapes."""


@dataclass
class Counters:
    outcomes: Counter[str] = field(default_factory=Counter)
    """learned, rejected, tombstone, delete; predicted, repeat, orphan, expired."""
    alarms: Counter[str] = field(default_factory=Counter)
    labels: LabelMonitor = field(default_factory=LabelMonitor)
    level_overflows: int = 0
    dead_letters_dropped: int = 0
    rejects_in_a_row: int = 0
    alarm_times: dict[tuple[str | None, str], float] = field(default_factory=dict)
    """When each key last raised each kind of alarm, oldest first."""

    def note_alarm(self, key: str | None, kind: str) -> None:
        self.alarms[kind] += 1
        times, now = self.alarm_times, time.monotonic()
        times.pop((key, kind), None)
        times[key, kind] = now
        while times[oldest := next(iter(times))] < now - ALARM_HOLD_SECONDS:
            del times[oldest]

    def recent_alarms(self) -> list[tuple[str | None, str]]:
        since = time.monotonic() - ALARM_HOLD_SECONDS
        return [alarm for alarm, raised in self.alarm_times.items() if raised > since]
