"""What a model's loss and terms ask of its events, beyond the fields that `FieldOptions` names."""

import re
from dataclasses import dataclass

from streamfit.config.lags import lagged_field, named_lags
from streamfit.config.terms import TermOptions

_SEASON = re.compile(r"season\(.+\)")


@dataclass(frozen=True)
class Needs:
    loss: str = "squared"
    features: tuple[str, ...] = ()
    """The fields of curves and crosses, which are features unless they are categories."""
    lagged: tuple[str, ...] = ()
    """The fields of lags and rolling means."""
    time_for: str = ""
    """An option that cannot work without each event's time."""
    has_seasons: bool = False
    auto_terms: bool = False
    timezone: str = "UTC"

    @classmethod
    def of(cls, terms: TermOptions | None, loss: str = "squared") -> "Needs":
        terms = terms or TermOptions()
        crossed = (name.strip() for pair in terms.cross for name in pair.split(":"))
        inputs = {name for name in (*terms.curve, *crossed) if not lagged_field(name)}
        lags = named_lags(terms)
        timed = {
            "--season": terms.season,
            "--holidays": terms.holidays,
            "--horizon": terms.horizon,
            **{f"--{lag.kind} by a duration": True for lag in lags if lag.age},
        }
        return cls(
            loss,
            features=tuple(sorted(name for name in inputs if not _SEASON.fullmatch(name))),
            lagged=tuple(sorted({lag.field for lag in lags})),
            time_for=next((flag for flag, is_given in timed.items() if is_given), ""),
            has_seasons=bool(
                terms.season or terms.holidays or (terms.auto_terms and terms.horizon)
            ),
            auto_terms=terms.auto_terms,
            timezone=terms.timezone,
        )
