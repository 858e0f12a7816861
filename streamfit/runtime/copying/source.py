"""The state that is copied: a folder's, or a group's."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.runtime.group.catalog import Catalog, Outputs
from streamfit.runtime.group.definition import Definition
from streamfit.state import folder
from streamfit.state.checkpoint import Part
from streamfit.state.state import Metadata, State
from streamfit.state.topic import StatePartition, StateTopic, find_state_topic


@dataclass
class FolderSource:
    state: State
    topics: tuple[str, ...]
    """That of its events and maybe that of its labels, if it is clear which they are."""
    outputs: Outputs = field(default_factory=dict)

    @classmethod
    def at(cls, path: str) -> "FolderSource":
        metadata = (state := folder.load(path)).metadata
        if metadata.schema is None:
            raise _nothing_learned(path)
        topics = tuple(metadata.position.get("kafka", {}))
        return cls(state, topics if len(topics) <= (2 if metadata.fields.id else 1) else ())

    @property
    def metadata(self) -> Metadata:
        return self.state.metadata


class GroupSource:
    """Its partitions are read later, since they may have to be fenced first."""

    def __init__(self, kafka: KafkaOptions, name: str) -> None:
        found, self._partitions = find_state_topic(kafka, name)
        self.topic = StateTopic(kafka, found, threading.Event())
        if (saved := self.topic.definition()) is None:
            raise _nothing_learned(name)
        self.definition = msgspec.json.decode(saved, type=Definition)
        self.metadata, self.topics = self.definition.metadata, self.definition.topics
        with catalog_of(self.topic) as catalog:
            self.outputs = catalog.outputs

    def last_commits(self) -> list[Iterator[Part] | None]:
        numbers = range(self._partitions - 1)
        return [StatePartition(self.topic, number).read(owner=False) for number in numbers]

    def states(self, saved: list[Iterator[Part] | None]) -> dict[int, State]:
        found = ((number, parts) for number, parts in enumerate(saved) if parts is not None)
        states = {number: self.definition.state_of(parts) for number, parts in found}
        if not any(state.metadata.schema for state in states.values()):
            raise _nothing_learned(self.definition.group)
        return states


@contextlib.contextmanager
def catalog_of(topic: StateTopic) -> Iterator[Catalog]:
    with contextlib.closing(Catalog(topic, threading.Event())) as catalog:
        catalog.catch_up()
        yield catalog


def _nothing_learned(name: str) -> StreamfitError:
    return StreamfitError(f"{name} has learned nothing yet, so there is nothing to copy")
