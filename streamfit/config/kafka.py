"""How to reach Kafka, what to read, and what to send."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from streamfit.config import option
from streamfit.config.fields import FieldOptions
from streamfit.errors import StreamfitError


@dataclass(frozen=True, repr=False)
class KafkaOptions:
    """Kafka"""

    brokers: str = option("127.0.0.1:9092", metavar="HOST:PORT,...", help="Where Kafka is.")
    kafka_option: tuple[str, ...] = option(
        (),
        metavar="NAME=VALUE",
        help="A setting passed to kafka-python. For a secret, VALUE is env:NAME or file:PATH.",
    )

    def __post_init__(self) -> None:
        for server in self.brokers.split(","):
            address = re.fullmatch(r"(\w+://)?([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?", server.strip())
            if not address or int((address[3] or ":0")[1:]) > 65535:
                raise StreamfitError("--brokers must be HOST:PORT, or several with commas between")
        # The text is not repeated in the message, since it may be a password.
        if not all(re.match(r"\s*[\w.-]+\s*=", setting) for setting in self.kafka_option):
            raise StreamfitError("each --kafka-option must be NAME=VALUE")

    def __repr__(self) -> str:
        names = [setting.partition("=")[0] for setting in self.kafka_option]
        return f"KafkaOptions(brokers={self.brokers!r}, settings={names})"


@dataclass(frozen=True)
class ReadOptions:
    """Reading"""

    topic: str = option(metavar="TOPIC", help="The topic to read.")
    start: str | None = option(
        None,
        flags=("--from",),
        metavar="earliest|latest|TIME",
        help="Where to start without saved offsets. TIME is like 2025-06-01T12:00:00Z.",
    )
    until_end: bool = option(False, help="Stop at the end offsets seen at the start.")
    skip_gaps: bool = option(False, help="Go on when the saved offsets are no longer in the log.")

    def __post_init__(self) -> None:
        check_topic_name(self.topic)
        self.starting_point()

    def starting_point(self) -> str | int:
        """`earliest`, `latest`, or milliseconds since 1970."""
        text = (self.start or "earliest").strip()
        if text.lower() in ("earliest", "latest"):
            return text.lower()
        if re.fullmatch(r"0|\d{9,10}(\.\d+)?", text):
            return round(float(text) * 1000)
        if re.fullmatch(r"\d{12,13}", text):
            return int(text)
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            raise StreamfitError(
                f"--from {text!r} is not earliest, latest or a time: write a time as"
                " 2025-06-01T12:00:00Z, or as seconds or milliseconds since 1970"
            ) from None
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))


@dataclass(frozen=True)
class RecordOptions:
    """Recording"""

    overwrite: bool = option(False, help="Replace the file if it exists.")


@dataclass(frozen=True)
class ProduceOptions:
    """Sending"""

    topic: str = option(metavar="TOPIC", help="The topic to send to. It is made if it is missing.")
    key: str | None = option(None, metavar="NAME", help="The field that becomes the message key.")
    time: str | None = option(
        None, metavar="NAME", help="The field that becomes the message's timestamp."
    )
    time_format: str | None = option(
        None, metavar="FORMAT", help="How the times are written, as for replay."
    )
    speed: float | None = option(
        None, metavar="X", help="Pace by event time: 1 is as it happened, 60 an hour a minute."
    )
    rate: float | None = option(None, metavar="N", help="Send N messages a second.")

    def __post_init__(self) -> None:
        check_topic_name(self.topic)
        FieldOptions(time=self.time, time_format=self.time_format)  # It checks these two.
        for flag, pace in (("--speed", self.speed), ("--rate", self.rate)):
            if pace is not None and not 0 < pace < math.inf:
                raise StreamfitError(f"{flag} must be above 0: leave it out for full speed")
        if self.speed and self.rate:
            raise StreamfitError("--speed and --rate both set the pace: give one of them")


def check_topic_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
        raise StreamfitError(
            f"{name[:80]!r} is no topic name: one has up to 249 letters, digits, '.', '_' and '-'"
        )
