"""Lags and rolling means: which a model has, and what they are called.

They reach a model as further features, after those of the events and in the order of `lags_of`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streamfit.config import count_or_duration
from streamfit.config.fields import FieldOptions
from streamfit.config.terms import TermOptions
from streamfit.errors import StreamfitError

DAY = 86_400_000
WEEK = 7 * DAY
LONGEST_COUNT = 100_000
LONGEST_AGE = 3660 * DAY

_UNITS = {"d": DAY, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_NAME = re.compile(r"(?:lag|rolling)\((.+?)(?:,\d+(?:ms|[smhd]))?(?:,\d+)?\)")


@dataclass(frozen=True)
class Lag:
    """Something from a field's past. No value in it is younger than the horizon.

    A `lag` is the `count`-th latest value that is at least `age` milliseconds old. A `rolling` mean
    is that of the latest `count` values or, if it has an `age`, of those in a span so long.
    """

    field: str
    count: int = 1
    age: int = 0
    kind: Literal["lag", "rolling"] = "lag"

    @property
    def name(self) -> str:
        """Such as `lag(y,1)`, `rolling(y,24h)`, or `lag(y,7d,2)` for the one before `lag(y,7d)`."""
        age = f",{spelled(self.age)}" if self.age else ""
        count = f",{self.count}" if self.count > 1 or not self.age else ""
        return f"{self.kind}({self.field}{age}{count})"


def automatic(target: str, features: Sequence[str], horizon: int) -> list[Lag]:
    """What `--auto-terms` adds to a stream with times. Of two that agree, the first is kept."""
    day, week = (max(1, -(-horizon // period)) * period for period in (DAY, WEEK))
    return [
        *(Lag(target, age=age) for age in (day, day + DAY, week)),
        *(Lag(target, 2, age) for age in (day, week)),
        *(Lag(target, count) for count in (1, 2, 3)),
        Lag(target, age=DAY, kind="rolling"),
        *(Lag(name) for name in features[:10] if not horizon),
    ]


def lags_of(terms: TermOptions, fields: FieldOptions, features: Sequence[str]) -> tuple[Lag, ...]:
    """All of a model's lags. `features` are those of its events, sorted."""
    lags, horizon = list(named_lags(terms)), terms.horizon_ms

    def meaning(lag: Lag) -> Lag:
        return replace(lag, age=max(lag.age, horizon)) if lag.kind == "lag" else lag

    if terms.auto_terms and fields.time:
        for lag in automatic(fields.target, features, horizon):
            if meaning(lag) not in map(meaning, lags):
                lags.append(lag)
    for lag in lags:
        if lag.field in fields.categorical:
            raise StreamfitError(f"{lag.name} needs numbers, but -c makes {lag.field!r} a category")
        if lag.name in features:
            raise StreamfitError(f"a field is called {lag.name}, as a lag is: leave one out")
    return tuple(lags)


def named_lags(terms: TermOptions) -> tuple[Lag, ...]:
    """Those of `--lag` and `--rolling`, each once."""
    lags = [_parsed(text, "lag") for text in terms.lag]
    return tuple(dict.fromkeys(lags + [_parsed(text, "rolling") for text in terms.rolling]))


def lagged_fields(terms: TermOptions, fields: FieldOptions) -> tuple[str, ...]:
    """The fields that must be read for their lags, beside the target. Some may be features."""
    return tuple(sorted({lag.field for lag in named_lags(terms)} - {fields.target}))


def lagged_field(feature: str) -> str | None:
    """The field that a model's feature is a lag or a rolling mean of, if it is one."""
    match = _NAME.fullmatch(feature)
    return match[1] if match and match.end(1) < len(feature) - 1 else None


def spelled(milliseconds: int) -> str:
    """A duration in the largest unit that divides it, but `24h` for one day."""
    unit = next(unit for unit, length in _UNITS.items() if milliseconds % length == 0)
    return "24h" if milliseconds == DAY else f"{milliseconds // _UNITS[unit]}{unit}"


def _parsed(text: str, kind: Literal["lag", "rolling"]) -> Lag:
    field, _, span = text.rpartition(":")
    if not field or not re.fullmatch(r"\d[\d.]*\s*[a-zA-Z]*", span.strip()):
        raise StreamfitError(
            f"--{kind} {text!r} must be NAME:N, with a number of events or a duration, "
            "as in 'sales:1' or 'sales:24h'"
        )
    count, age = count_or_duration(span, f"--{kind}")
    if not (0 < count <= LONGEST_COUNT or 0 < age <= LONGEST_AGE):
        raise StreamfitError(
            f"--{kind} {text!r} must reach back 1 to {LONGEST_COUNT:,} events, "
            f"or a duration of up to {spelled(LONGEST_AGE)}"
        )
    return Lag(field, count or 1, age, kind)
