"""Sharing a topic between workers."""

import re
from dataclasses import dataclass

from streamfit.config import option
from streamfit.config.kafka import check_topic_name
from streamfit.errors import StreamfitError

GROUP_NAME = re.compile(r"[A-Za-z0-9._-]{1,200}")
"""A group lends its name to topics."""


@dataclass(frozen=True)
class GroupOptions:
    """Group"""

    group: str | None = option(
        None,
        metavar="NAME",
        help="Share the topic's partitions with the other workers of this consumer group.",
    )
    state_topic: str | None = option(
        None, metavar="TOPIC", help="Where a group keeps its state. Default: streamfit-NAME-state."
    )
    change_outputs: bool = option(
        False, help="Give the whole group the output topics that are named here. '' removes one."
    )

    def __post_init__(self) -> None:
        if self.group is not None and not GROUP_NAME.fullmatch(self.group):
            raise StreamfitError("--group must be 1 to 200 letters, digits, '.', '_' and '-'")
        if self.state_topic is not None:
            check_topic_name(self.state_topic)
            if self.group is None:
                raise StreamfitError("--state-topic needs --group: one process uses --state DIR")
        if self.change_outputs and self.group is None:
            raise StreamfitError("--change-outputs needs --group: leave it out for one process")


def topic_of(group: str, job: str) -> str:
    """The default name of a group's topic for `state` or `dead-letters`."""
    return f"streamfit-{group}-{job}"
