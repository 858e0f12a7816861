"""How to reach Kafka, and what to read."""

from dataclasses import dataclass

from streamfit.options import option


@dataclass(frozen=True)
class KafkaOptions:
    """Kafka"""

    brokers: str = option("127.0.0.1:9092", metavar="HOST:PORT,...", help="Where Kafka is.")
    kafka_option: tuple[str, ...] = option(
        (), metavar="NAME=VALUE", help="A setting passed to kafka-python."
    )


@dataclass(frozen=True)
class ReadOptions:
    """Reading"""

    topic: str = option(metavar="TOPIC", help="The topic to read.")
    start: str | None = option(
        None,
        flags=("--from",),
        metavar="earliest|latest|TIME",
        help="Where to start without saved offsets.",
    )
    until_end: bool = option(False, help="Stop at the end offsets seen at the start.")
    skip_gaps: bool = option(False, help="Go on when the saved offsets are no longer in the log.")
