"""Lags and rolling means: which a model has, and what they are called.

They reach a model as further features, after those of the events and in the order of `lags_of`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streamfit.config import count_or_duration
from streamfit.config.fields import FieldOptions
from streamfit.config.terms import DAY, WEEK, YEAR, TermOptions, spelled
from streamfit.errors import StreamfitError

LONGEST_COUNT = 100_000
LONGEST_AGE = 3660 * DAY

_REACH = r"(?:,\d+(?:ms|[smhd])(?:,\d+)?|,\d+)"
_NAME = re.compile(rf"(?:lag|rolling)\((.+?){_REACH}\)(?:-\1|-lag\(\1{_REACH}\))?")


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
    minus: "Lag | None" = None
    """One of the same field to subtract. A `count` of 0 stands for the event's own value."""

    @property
    def sides(self) -> tuple["Lag", ...]:
        return (replace(self, minus=None), self.minus) if self.minus else (self,)

    @property
    def name(self) -> str:
        """Such as `lag(y,1)`, `rolling(y,24h)`, or `lag(y,7d,2)` for the one before `lag(y,7d)`."""
        if self.minus:
            return "-".join(side.name if side.count else side.field for side in self.sides)
        age = f",{spelled(self.age)}" if self.age else ""
        count = f",{self.count}" if self.count > 1 or not self.age else ""
        return f"{self.kind}({self.field}{age}{count})"


def automatic(target: str, features: Sequence[str], horizon: int) -> list[Lag]:
    """What `--auto-terms` adds to a stream with times.

    Lags of one field are so alike that SGD would be slow to tell them apart, so all but the latest
    are differences.
    """
    day, week = _whole(DAY, horizon), _whole(WEEK, horizon)
    latest, second = Lag(target), Lag(target, 2)
    return [
        latest,
        replace(second, minus=latest),
        Lag(target, 3, minus=second),
        *(Lag(target, age=age, minus=latest) for age in (day, day + DAY, week)),
        *(Lag(target, age=age, minus=Lag(target, 2, age)) for age in (day, week)),
        Lag(target, age=DAY, kind="rolling", minus=latest),
        *(Lag(name, minus=Lag(name, 0)) for name in features[:10]),
    ]


def lags_of(terms: TermOptions, fields: FieldOptions, features: Sequence[str]) -> tuple[Lag, ...]:
    """All of a model's lags. `features` are those of its events, sorted."""
    lags, horizon = list(named_lags(terms)), terms.horizon_ms

    def meaning(lag: Lag) -> set[Lag]:
        return {replace(s, age=max(s.age, horizon)) if s.kind == "lag" else s for s in lag.sides}

    if terms.auto_terms and (fields.time or horizon):
        for lag in automatic(fields.target, features, horizon):
            plain = {side for known in lags if not known.minus for side in meaning(known)}
            is_zero = len(sides := meaning(lag)) < len(lag.sides)
            if not (is_zero or sides <= plain or sides in map(meaning, lags)):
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


def last_period(terms: TermOptions, fields: FieldOptions) -> Lag | None:
    """The baseline of a model that goes by time: the label a day ago, or the shortest season ago.

    It reaches back as many whole periods as the horizon requires.
    """
    by_age = any(lag.age for lag in named_lags(terms)) or (terms.auto_terms and fields.time)
    if not (by_age or terms.season or terms.holidays or terms.horizon):
        return None
    period = min(terms.periods, default=DAY)
    period = 52 * WEEK if period == YEAR else period  # The same day of the week.
    return Lag(fields.target, age=_whole(period, terms.horizon_ms))


def has_past(terms: TermOptions, fields: FieldOptions) -> bool:
    """Whether each key's past must be kept."""
    return bool(named_lags(terms) or last_period(terms, fields))


def lagged_field(feature: str) -> str | None:
    """The field that a model's feature is a lag or a rolling mean of, if it is one."""
    match = _NAME.fullmatch(feature)
    return match[1] if match else None


def renamed(feature: str, new_names: Mapping[str, str]) -> str:
    """A feature's name once some fields have new ones. A lag is renamed with its field."""
    if (field := lagged_field(feature)) and field in new_names:
        new = new_names[field]
        name = feature.replace(f"({field},", f"({new},")
        return name.removesuffix(field) + new if name.endswith(f")-{field}") else name
    return new_names.get(feature, feature)


def _whole(period: int, horizon: int) -> int:
    """The fewest periods, and at least one, that cover the horizon."""
    return max(1, -(-horizon // period)) * period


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
