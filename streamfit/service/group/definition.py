"""What all the workers of a group must agree on: its topics, its options and its features.

The first worker to accept an event writes these down, before it learns anything. From then on they
are to the group what a checkpoint is to one process: options that were not given come from there,
and ones that contradict it are refused.
"""

from dataclasses import dataclass, replace

import msgspec

from streamfit.adapters.kafka.group_reader import check_partitions
from streamfit.adapters.kafka.state_topic import StateTopic
from streamfit.core.events import Schema
from streamfit.errors import StreamfitError
from streamfit.formats.stored.state import Head, Wanted


@dataclass(frozen=True)
class Definition:
    group: str
    topics: tuple[str, ...]
    partitions: int
    head: Head


@dataclass
class Agreement:
    store: StateTopic
    group: str
    topics: tuple[str, ...]
    partitions: int
    wanted: Wanted
    schema: Schema | None = None
    """The group's features, once they are known here."""

    def look(self) -> None:
        """Take over the group's definition, if it has one by now."""
        if self.schema is None and (saved := self.store.definition()):
            self._accept(saved)

    def propose(self, schema: Schema) -> None:
        """Make these the group's features, unless another worker has been quicker."""
        head = Head(self.wanted.model, self.wanted.fields, schema)
        ours = Definition(self.group, self.topics, self.partitions, head)
        self._accept(self.store.propose(msgspec.json.encode(ours)))

    def _accept(self, saved: bytes) -> None:
        theirs = msgspec.json.decode(saved, type=Definition)
        if theirs.group != self.group:
            raise StreamfitError(
                f"topic {self.store.name} holds the state of group {theirs.group}:"
                " name that group, or another --state-topic"
            )
        if theirs.topics != self.topics:
            raise self.disagreement(f"it reads {' and '.join(theirs.topics)}")
        check_partitions(self.topics[0], theirs.partitions, self.partitions)
        if theirs.head.fields.key != self.wanted.fields.key:
            raise self.disagreement(f"its key is {' and '.join(theirs.head.fields.key)}")
        try:
            head = self.wanted.resume(theirs.head)
        except StreamfitError as error:
            raise self.disagreement(str(error).partition(": leave")[0]) from None
        self.wanted = replace(self.wanted, model=head.model, fields=head.fields)
        self.schema = head.schema

    def disagreement(self, what: str) -> StreamfitError:
        return StreamfitError(
            f"this worker disagrees with group {self.group}, as {what}:"
            " give all workers the same options, or start a new --group"
        )
