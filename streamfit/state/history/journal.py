"""When things happened to a task by the wall clock, of which its models know nothing."""

from collections.abc import Container

import msgspec

from streamfit.model.alarms import Kind

HOLD_SECONDS = 120
"""A backlog can pass an alarm in milliseconds, so it stays active this long for scrapes."""
_ALARMS = 100


class RaisedAlarm(msgspec.Struct, array_like=True):
    at: float
    key: str | None
    kind: Kind
    event: int


class Journal(msgspec.Struct):
    """Times are in seconds since 1970. What changes most often comes last."""

    alarms: list[RaisedAlarm] = []
    """The latest of all keys, oldest first."""
    last_message_at: float | None = None

    def note(self, alarm: RaisedAlarm) -> None:
        alarms = self.alarms
        alarms.append(alarm)
        while len(alarms) > _ALARMS and alarms[0].at < alarm.at - HOLD_SECONDS:
            del alarms[0]

    def forget(self, keys: Container[str | None]) -> None:
        self.alarms = [alarm for alarm in self.alarms if alarm.key not in keys]
