"""Which fields of an event the model reads."""

from dataclasses import dataclass

from streamfit.options import option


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
    derive: tuple[str, ...] = option(
        (), metavar="NAME=SQL", help="A computed field, such as 'log_size=ln(size)'."
    )
    weight: str | None = option(None, metavar="NAME", help="The field with the event's weight.")
    time: str | None = option(
        None, metavar="NAME", help="The field with the event's time, in place of Kafka's timestamp."
    )
    key: tuple[str, ...] = option(
        (), metavar="NAME", help="Keep a model for each value of this field, @key or @partition."
    )
    id: str | None = option(
        None, metavar="NAME", help="The field (or @key) that joins features to a later label."
    )
    na: tuple[str, ...] = option((), metavar="VALUE", help="One more spelling of 'missing'.")
