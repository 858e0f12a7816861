"""What all the workers of a group must agree on: its topics, its options and its features.

The first worker to accept an event writes these down, before it learns anything. From then on they
are to the group what a checkpoint is to one process: options that were not given come from there,
and ones that contradict it are refused.
"""

from dataclasses import dataclass, replace

import msgspec

from streamfit.errors import StreamfitError
from streamfit.events import Schema
from streamfit.sources.kafka.group_reader import check_partitions
from streamfit.state.state import Metadata, RequestedOptions
from streamfit.state.topic import StateTopic


@dataclass(frozen=True)
class Definition:
    group: str
    topics: tuple[str, ...]
    partitions: int
    head: Metadata


@dataclass
class Agreement:
    store: StateTopic
    group: str
    topics: tuple[str, ...]
    partitions: int
    requested: RequestedOptions
    schema: Schema | None = None
    """The group's features, once they are known here."""

    def look(self) -> None:
        """Take over the group's definition, if it has one by now."""
        if self.schema is None and (saved := self.store.definition()):
            self._accept(saved)

    def propose(self, schema: Schema) -> None:
        """Make these the group's features, unless another worker has been quicker."""
        metadata = Metadata(self.requested.model, self.requested.fields, schema)
        ours = Definition(self.group, self.topics, self.partitions, metadata)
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
        if theirs.head.fields.key != self.requested.fields.key:
            raise self.disagreement(f"its key is {' and '.join(theirs.head.fields.key)}")
        try:
            metadata = self.requested.resume(theirs.head)
        except StreamfitError as error:
            raise self.disagreement(str(error).partition(": leave")[0]) from None
        self.requested = replace(self.requested, model=metadata.model, fields=metadata.fields)
        self.schema = metadata.schema

    def disagreement(self, what: str) -> StreamfitError:
        return StreamfitError(
            f"this worker disagrees with group {self.group}, as {what}:"
            " give all workers the same options, or start a new --group"
        )
