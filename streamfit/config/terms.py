"""The terms that a model has beside its features' slopes, and how far ahead it predicts."""

from dataclasses import dataclass

from streamfit.config import duration_ms, option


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
        "UTC", metavar="ZONE", help="The clock of seasons and holidays, such as Europe/Berlin."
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

    @property
    def horizon_ms(self) -> int:
        return 0 if self.horizon is None else duration_ms(self.horizon, "--horizon")
