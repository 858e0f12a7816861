"""The terms that a model has beside its features' slopes, and how far ahead it predicts."""

import zoneinfo
from dataclasses import dataclass
from typing import TYPE_CHECKING

from streamfit.config import duration_ms, option
from streamfit.errors import StreamfitError

if TYPE_CHECKING:
    from holidays import HolidayBase

DAY = 86_400_000
WEEK, YEAR = 7 * DAY, 365 * DAY
MOST_NAMED_TERMS = 500
_SEASONS = {"day": DAY, "week": WEEK, "year": YEAR}
_UNITS = {"d": DAY, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}


@dataclass(frozen=True)
class TermOptions:
    """Terms"""

    auto_terms: bool = option(
        False, help="Pick curves and crosses, and with --time also seasons and lags."
    )
    curve: tuple[str, ...] = option((), metavar="NAME", help="A feature whose effect may bend.")
    cross: tuple[str, ...] = option((), metavar="A:B", help="Two fields that act together.")
    season: tuple[str, ...] = option(
        (), metavar="day|week|year|DURATION", help="A pattern that repeats in time."
    )
    timezone: str = option(
        "UTC",
        metavar="ZONE",
        help="The clock of seasons, holidays and times without a zone, such as Europe/Berlin.",
    )
    holidays: str | None = option(
        None, metavar="COUNTRY", help="Learn what public holidays do, such as those of US or DE-BY."
    )
    lag: tuple[str, ...] = option(
        (), metavar="NAME:N", help="A field or the target, N events or a duration ago."
    )
    rolling: tuple[str, ...] = option(
        (), metavar="NAME:N", help="Its mean over the last N events, or a duration."
    )
    horizon: str | None = option(
        None, metavar="DURATION", help="Predict this far ahead: use only labels at least this old."
    )

    def __post_init__(self) -> None:
        _ = self.periods, self.crosses, self.horizon_ms, self.public_holidays()
        if len(self.curve) + len(self.cross) + len(self.season) > MOST_NAMED_TERMS:
            raise StreamfitError(
                f"there are more than {MOST_NAMED_TERMS} curves, crosses and seasons: "
                "name fewer, or let --auto-terms choose"
            )
        try:
            _ = self.timezone == "UTC" or zoneinfo.ZoneInfo(self.timezone)
        except (LookupError, ValueError, OSError, TypeError):
            raise StreamfitError(
                f"--timezone {self.timezone!r} is not known: name one such as Europe/Berlin"
            ) from None

    @property
    def periods(self) -> set[int]:
        """Those of the seasons, in milliseconds."""
        names = [name.strip().lower() for name in self.season]
        if words := [name for name in names if name.isalpha() and name not in _SEASONS]:
            raise StreamfitError(f"--season {words[0]!r} must be day, week, year or a duration")
        return {_SEASONS.get(name) or duration_ms(name, "--season") for name in names}

    @property
    def crosses(self) -> list[tuple[str, str]]:
        pairs = []
        for text in self.cross:
            names = [name.strip() for name in text.split(":")]
            if len(names) != 2 or not all(names) or names[0] == names[1]:
                raise StreamfitError(
                    f"--cross {text!r} must be two different fields, as in 'hour:city'"
                )
            pairs.append((names[0], names[1]))
        return pairs

    def public_holidays(self) -> "HolidayBase | None":
        if not self.holidays:
            return None
        import holidays

        country, _, region = self.holidays.upper().partition("-")
        try:
            return holidays.country_holidays(country, subdiv=region or None)
        except (NotImplementedError, TypeError):
            raise StreamfitError(
                f"--holidays {self.holidays!r} is not known: give a country's ISO code, such as "
                "US, or that of a region, such as DE-BY"
            ) from None

    @property
    def horizon_ms(self) -> int:
        return 0 if self.horizon is None else duration_ms(self.horizon, "--horizon")


def spelled(milliseconds: int) -> str:
    """A duration in the largest unit that divides it, but `24h` for one day."""
    unit = next(unit for unit, length in _UNITS.items() if milliseconds % length == 0)
    return "24h" if milliseconds == DAY else f"{milliseconds // _UNITS[unit]}{unit}"


def season_name(period: int) -> str:
    named = (name for name, length in _SEASONS.items() if length == period)
    return f"season({next(named, spelled(period))})"
