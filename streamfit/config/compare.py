"""Which settings to compare, and on which events."""

from dataclasses import dataclass

from streamfit.config import count_or_duration, option


@dataclass(frozen=True)
class CompareOptions:
    """Compare"""

    tries: tuple[str, ...] = option(
        flags=("--try",),
        metavar="FILE.toml",
        help="A setting to compare, written as for --config. It overrides the other options.",
    )
    warm_up: str | None = option(
        None, metavar="N|DURATION", help="Learn the first events, but leave them unscored."
    )
    label_delay: str | None = option(
        None, metavar="N|DURATION", help="Hold each label back, as replay does."
    )
    report: str | None = option(None, metavar="FILE.html", help="Write the result as a page.")

    def __post_init__(self) -> None:
        _ = self.unscored
        object.__setattr__(self, "tries", tuple(dict.fromkeys(self.tries)))

    @property
    def unscored(self) -> tuple[int, int]:
        """The warm-up as (events, milliseconds)."""
        return count_or_duration(self.warm_up or 0, "--warm-up")
