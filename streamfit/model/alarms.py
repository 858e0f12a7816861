"""An alarm as users see it: when a change began, when it was noticed, and what moved how far."""

import math
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Literal, Self

import msgspec

Kind = Literal["coefficients", "noise", "inputs", "burst", "effects"]
KINDS: tuple[Kind, ...] = ("coefficients", "noise", "inputs", "burst", "effects")

Measure = Literal["coefficient", "mean", "spread", "value", "stuck"]

INTERCEPT = "(intercept)"
NOISE = "(noise)"

ACTIVE_EVENTS = 2000
"""An alarm stays active while its model learns this many more events."""

_NAMED_IN_A_SENTENCE = 3


@dataclass(frozen=True)
class Move:
    """One number that changed, in the user's units. A spread is a standard deviation."""

    feature: str
    before: float
    after: float
    measure: Measure = "coefficient"

    def sentence(self) -> str:
        subject = {INTERCEPT: "the intercept", NOISE: "the noise"}.get(self.feature, self.feature)
        if self.measure in ("value", "stuck"):
            expected, _ = _rounded_apart(self.before, self.after)
            read = repr(float(self.after)).removesuffix(".0")
            if self.measure == "value":
                return f"{subject} read {read} where about {expected} was expected"
            is_far = not math.isclose(self.before, self.after, rel_tol=0.05)
            remark = f", where about {expected} was expected" if is_far else ""
            return f"{subject} is stuck at {read}{remark}"
        if self.measure != "coefficient":
            subject = f"the {self.measure} of {subject}"
        verb = "rose" if self.after > self.before else "fell"
        before, after = _rounded_apart(self.before, self.after)
        return f"{subject} {verb} from {before} to {after}"


@dataclass(frozen=True)
class Alarm:
    """One change in one model's stream."""

    event: int
    """How many events the model had learned when the alarm fired."""
    time: int | None
    """That event's time in milliseconds since 1970, if it had one."""
    kind: Kind
    moved: tuple[Move, ...]
    """The strongest evidence first, but levels in order of their change's size."""
    since: int | None = None
    """About the event at which the change began. Alarms of format version 1 have none."""
    since_time: int | None = None
    over: bool = False
    """Whether the events since then show that the change has gone back."""

    def as_dict(self) -> dict[str, Any]:
        # `vars` would leave out the defaults of an alarm that an older release saved.
        members = {member.name: getattr(self, member.name) for member in fields(self)}
        return members | {"moved": [vars(move).copy() for move in self.moved]}

    @classmethod
    def from_dict(cls, members: dict[str, Any]) -> Self:
        return msgspec.convert(members, cls)

    def sentence(self) -> str:
        """Say what moved.

        >>> Alarm(6200, None, "coefficients", (Move("size", 1.5, 2.0),)).sentence()
        'size rose from 1.5 to 2.0'
        """
        parts = [move.sentence() for move in self.moved[:_NAMED_IN_A_SENTENCE]]
        if unnamed := len(self.moved) - len(parts):
            parts.append(f"{unnamed} more moved")
        return "; ".join(parts) + (" (now over)" if self.over else "")

    def dated_sentence(self) -> str:
        """Say what moved, and when. An alarm that has no `since` says only what moved.

        >>> Alarm(6200, None, "coefficients", (Move("size", 1.5, 2.0),), 6090).dated_sentence()
        'size rose from 1.5 to 2.0, since about event 6,090, noticed at event 6,200'
        """
        if self.since is None:
            return self.sentence()
        began, noticed = _date(self.since_time), _date(self.time)
        if began and noticed:
            return f"{self.sentence()}, since about {began}, noticed {noticed} UTC"
        when = f"since about event {self.since:,}, noticed at event {self.event:,}"
        return f"{self.sentence()}, {when}"


def _date(time: int | None) -> str | None:
    """None if there is no time, or if it is beyond the years that Python can write."""
    if time is None:
        return None
    try:
        moment = datetime(1970, 1, 1) + timedelta(milliseconds=time)
    except OverflowError:
        return None
    return moment.isoformat(" ", "seconds")


def _rounded_apart(before: float, after: float) -> tuple[str, str]:
    """Round both to three digits, or to as many more as it takes to show their difference."""
    for digits in range(3, 18):
        rounded = [float(f"{value:.{digits}g}") for value in (before, after)]
        if abs(rounded[1] - rounded[0] - (after - before)) <= 0.1 * abs(after - before):
            break
    first, second = (repr(v).removesuffix(".0") if abs(v) >= 100 else repr(v) for v in rounded)
    return first, second
