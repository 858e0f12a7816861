"""The output topics of a group, which are the same for all its workers.

Unlike the other options they are recorded when a worker starts, since the first event may come to
a worker that names none. They can also be changed, and running workers then follow.
"""

import dataclasses
from dataclasses import dataclass

from streamfit.config.group import topic_of
from streamfit.config.service import TopicOptions
from streamfit.errors import StreamfitError
from streamfit.runtime.group.catalog import Outputs


class OutputsChangedError(Exception):
    """The tasks have been committed, and must be made anew for the group's present outputs."""


@dataclass(frozen=True)
class RequestedOutputs:
    group: str
    topics: TopicOptions
    """Those that this worker was given. With `change`, an empty name removes one."""
    change: bool

    def resolve(self, recorded: Outputs) -> TopicOptions:
        default = TopicOptions(dead_letter_topic=topic_of(self.group, "dead-letters"))
        return dataclasses.replace(default, **{name: t for name, t in recorded.items() if t})

    def to_record(self, recorded: Outputs, is_fixed: bool) -> Outputs:
        """What this worker would add or change. Once `is_fixed`, an addition is a change too."""
        present, news = vars(self.resolve(recorded)), {}
        for name, topic in vars(self.topics).items():
            if not (topic or (self.change and topic is not None)):
                continue
            if vars(self.resolve({name: topic}))[name] == present[name]:
                continue
            if not self.change and (is_fixed or name in recorded):
                flag, theirs = f"--{name.replace('_', '-')}", present[name]
                what = f"its {flag} is {theirs}" if theirs else f"it has no {flag}"
                raise StreamfitError(
                    f"this worker disagrees with group {self.group}, as {what}:"
                    " leave the option out, or pass --change-outputs to set it for all workers"
                )
            news[name] = topic or None
        return news


def spelled(topics: TopicOptions) -> str:
    return " ".join(f"--{name.replace('_', '-')} {t}" for name, t in vars(topics).items() if t)
