"""Where a state is copied to."""

from dataclasses import dataclass
from typing import Literal

from streamfit.config import option
from streamfit.config.group import GROUP_NAME
from streamfit.config.kafka import ReadOptions, check_topic_name
from streamfit.errors import StreamfitError


@dataclass(frozen=True)
class CopyOptions:
    """Copy"""

    to_folder: str | None = option(None, metavar="DIR", help="Copy to a new state folder.")
    to_group: str | None = option(
        None,
        metavar="NAME",
        help="Copy to a new group. A group's own name moves its models to their keys' partitions.",
    )
    topic: str | None = option(
        None, metavar="TOPIC", help="The topic that the group will read. Default: the state's."
    )
    labels_topic: str | None = option(
        None, metavar="TOPIC", help="The group's topic of late labels. Default: the state's."
    )
    start: str | None = option(
        None,
        flags=("--from",),
        metavar="earliest|latest|TIME",
        help="Where the group starts in a topic for which the state has no offsets.",
    )
    skip_gaps: bool = option(False, help="Go on when the saved offsets are no longer in the log.")
    key: tuple[str, ...] = option(
        (), metavar="NAME", help="The group's --key: the state's, with @key for the message key."
    )
    partitioner: Literal["murmur2", "crc32", "fnv1a"] | None = option(
        None, help="That of Java, librdkafka or Sarama. Default: the one that fits the records."
    )

    def __post_init__(self) -> None:
        if bool(self.to_folder) == bool(self.to_group):
            raise StreamfitError("say where to copy to, with --to-folder DIR or --to-group NAME")
        if self.to_group and not GROUP_NAME.fullmatch(self.to_group):
            raise StreamfitError("--to-group must be 1 to 200 letters, digits, '.', '_' and '-'")
        for topic in filter(None, (self.topic, self.labels_topic)):
            check_topic_name(topic)
        ReadOptions("any", self.start)  # It checks --from.
