"""Which fields of an event the model reads."""

from collections import Counter
from dataclasses import dataclass

from streamfit.config import duration_ms, option
from streamfit.errors import StreamfitError

MOST_FEATURES = 2_000
TIME_FORMATS = ("day-first", "month-first", "s", "ms", "us", "ns", "days", "excel")


@dataclass(frozen=True)
class FieldOptions:
    """Fields"""

    target: str = option("y", flags=("-y",), metavar="NAME", help="The field to predict.")
    features: tuple[str, ...] = option(
        (), flags=("-x", "--feature"), metavar="NAME", help="A numeric feature."
    )
    categorical: tuple[str, ...] = option(
        (), flags=("-c",), metavar="NAME", help="A feature with a coefficient for each level."
    )
    each: str | None = option(
        None, metavar="PATH", help="Where a message has a list of events: '.' if it is one."
    )
    derive: tuple[str, ...] = option(
        (), metavar="NAME=SQL", help="A computed field, such as 'log_size=ln(size)'."
    )
    weight: str | None = option(None, metavar="NAME", help="The field with the event's weight.")
    time: str | None = option(
        None, metavar="NAME", help="The field with the event's time, in place of Kafka's timestamp."
    )
    time_format: str | None = option(
        None,
        metavar="FORMAT",
        help=f"How times are written: {', '.join(TIME_FORMATS)}, or a pattern such as %d.%m.%Y.",
    )
    key: tuple[str, ...] = option(
        (), metavar="NAME", help="Keep a model for each value of this field, @key or @partition."
    )
    id: str | None = option(
        None, metavar="NAME", help="The field (or @key) that joins features to a later label."
    )
    label_timeout: str | None = option(
        None, metavar="DURATION", help="How long features wait for their label. Needed with --id."
    )
    label_time: str | None = option(
        None, metavar="NAME", help="The field with a late label's time, if it is not --time."
    )
    default_label: float | None = option(
        None, metavar="Y", help="Learn an event with this label if its own does not come in time."
    )
    positive: str | None = option(
        None, metavar="VALUE", help="With --loss logistic, the label that counts as yes."
    )
    rename: tuple[str, ...] = option(
        (), metavar="OLD=NEW", help="A field has a new name. Keep what it taught, and read either."
    )
    na: tuple[str, ...] = option((), metavar="VALUE", help="One more spelling of 'missing'.")

    def __post_init__(self) -> None:
        inputs = [*self.features, *self.categorical]
        if "" in (self.target, *inputs, *self.context):
            raise StreamfitError(
                "a field's name is empty: check the quotes and variables around it"
            )
        if len(self.features) > MOST_FEATURES:
            raise StreamfitError(f"there are more than {MOST_FEATURES:,} features: name fewer")
        if self.target in inputs:
            raise StreamfitError(f"{self.target!r} is the target, so take it out of the features")
        if twice := [name for name, count in Counter(inputs).items() if count > 1]:
            raise StreamfitError(f"{twice[0]!r} is named twice: give it one -x or one -c")
        if len(self.formulas) < len(self.derive):
            raise StreamfitError("two --derive options have the same name: rename one")
        if (
            self.time_format
            and self.time_format not in TIME_FORMATS
            and "%" not in self.time_format
        ):
            raise StreamfitError(
                f"--time-format {self.time_format!r} is not known: "
                f"use {', '.join(TIME_FORMATS)}, or a pattern such as '%d.%m.%Y %H:%M'"
            )
        _ = self.timeout_ms, self.new_names

    @property
    def timeout_ms(self) -> int | None:
        timeout = self.label_timeout
        return None if timeout is None else duration_ms(timeout, "--label-timeout")

    @property
    def new_names(self) -> dict[str, str]:
        """The new name of each renamed field, by its old one."""
        pairs = [text.partition("=")[::2] for text in self.rename]
        if not all(map(all, pairs)):
            raise StreamfitError("--rename must be OLD=NEW, as in 'sqft=size'")
        return dict(pairs)

    @property
    def context(self) -> tuple[str, ...]:
        """The fields that are about an event, and not inputs of the model."""
        names = self.weight, self.time, self.label_time, self.id, *self.key
        return tuple(name for name in names if name is not None)

    @property
    def formulas(self) -> dict[str, str]:
        """The SQL of each derived field."""
        formulas = {}
        for text in self.derive:
            name, _, sql = (part.strip() for part in text.partition("="))
            if not name or not sql:
                raise StreamfitError(f"--derive {text!r} must be NAME=SQL, as in 'area=w*h'")
            formulas[name] = sql
        return formulas
