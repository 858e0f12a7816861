"""What all the workers of a group have in common: its topics, its options and its features.

The first worker to accept an event writes these down as the group's *definition*, before it learns
anything. From then on they are to the group what a checkpoint is to one process: options that were
not given come from there, and ones that contradict it are refused.
"""

import contextlib
import threading
from collections.abc import Callable, Collection
from dataclasses import replace

import msgspec
from kafka import OffsetAndMetadata, TopicPartition

from streamfit.config.kafka import KafkaOptions
from streamfit.config.service import TopicOptions
from streamfit.errors import StreamfitError
from streamfit.events import Schema
from streamfit.kafka.clients import Topic
from streamfit.kafka.membership import GroupQueries
from streamfit.kafka.publisher import Publisher
from streamfit.kafka.transactions import Transactions, with_quick_retries
from streamfit.runtime.group.keys import MARK
from streamfit.runtime.group.store import TopicStore
from streamfit.sinks.topics import ensure_topics
from streamfit.sources.kafka.source import KafkaSource
from streamfit.state.state import Metadata, OptionsDifferError, RequestedOptions, State
from streamfit.state.topic import StatePartition, StateTopic


class Definition(msgspec.Struct, rename={"metadata": "head"}):
    group: str
    topics: tuple[str, ...]
    partitions: int
    metadata: Metadata


class Group:
    def __init__(
        self,
        name: str,
        kafka: KafkaOptions,
        source: KafkaSource,
        state_topic: StateTopic,
        requested: RequestedOptions,
        stop: threading.Event,
    ) -> None:
        self.name, self.source, self.state_topic = name, source, state_topic
        self.requested = requested
        self.schema: Schema | None = None
        """The group's features, once they are known here."""
        self._kafka, self._stop = kafka, stop
        counts = {name: topic.partitions for name, topic in source.monitor.snapshot.topics.items()}
        if len(set(counts.values())) > 1:
            found = " and ".join(f"{name} has {count}" for name, count in counts.items())
            raise StreamfitError(
                f"{found} partitions, so labels would miss their features: give both topics"
                " the same partition count and the same message keys"
            )
        self.partitions = max(counts.values())
        self._queries = GroupQueries(kafka, name)
        self.close = self._queries.close

    def prepare(self, outputs: TopicOptions) -> None:
        """Make or check all the topics that the group writes to."""
        state, needed = self.state_topic.name, self.partitions + 1
        with contextlib.closing(Publisher(with_quick_retries(self._kafka))) as publisher:
            made = self.state_topic.ensure(publisher, needed)
            self.load_definition()
            if made.partitions != needed:
                raise StreamfitError(
                    f"topic {state} has {made.partitions} partitions, but needs one more than the"
                    f" partition count of {self.source.topics[0]}, so {needed}:"
                    " delete it if it holds no state"
                )
            self._destinations = {state: made} | ensure_topics(publisher, outputs)
        self._state_topic_id = self._queries.topics([state])[state].id

    @property
    def outage(self) -> str | None:
        return self.source.monitor.snapshot.problem

    def store(self, number: int, on_wait: Callable[[str], None]) -> TopicStore:
        name = f"{self.state_topic.name}-{number}"
        transactions = Transactions(self._kafka, name, self._destinations, self._stop, on_wait)
        return TopicStore(StatePartition(self.state_topic, number), transactions, self.name)

    def committed(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return self._queries.committed(self.source.stops)

    def refuse_lost_state(self, empty: Collection[int]) -> None:
        """Partitions without a state must be ones that the group has never read."""
        for (_, number), entry in self.committed().items() if empty else ():
            if number in empty and (entry.metadata or "").startswith(MARK):
                raise StreamfitError(
                    f"group {self.name} has read partition {number}, but {self.state_topic.name}"
                    " holds no state for it: check --state-topic, or start a new --group"
                )

    def check_partitions(self) -> None:
        for name, topic in self.source.monitor.snapshot.topics.items():
            _check_count(name, self.partitions, topic.partitions)

    def topics_now(self) -> dict[str, Topic]:
        """Ask the cluster for the input's topics, and check that the group can go on with them."""
        topics = self._queries.topics([*self.source.topics, self.state_topic.name])
        if topics.pop(self.state_topic.name).id != self._state_topic_id:
            raise StreamfitError(
                f"topic {self.state_topic.name} was deleted and recreated:"
                " start again under a new --group"
            )
        for name, topic in topics.items():
            _check_count(name, self.partitions, topic.partitions)
        return topics

    def load_definition(self) -> None:
        """Take over the group's definition, if it has one by now."""
        if self.schema is None and (saved := self.state_topic.definition()):
            self._accept(saved)

    def propose(self, schema: Schema) -> None:
        """Make these the group's features, unless another worker has been quicker."""
        metadata = Metadata(self.requested.model, self.requested.fields, schema)
        ours = Definition(self.name, self.source.topics, self.partitions, metadata)
        self._accept(self.state_topic.propose(msgspec.json.encode(ours)))

    def give_features(self, number: int, state: State) -> None:
        if self.schema and state.metadata.schema is None:
            if self.requested.starts_over(state.metadata):
                raise self._disagreement("another worker began it with other options")
            state.start_models(self.schema)
        if state.metadata.schema != self.schema:
            raise self._disagreement(f"partition {number} has learned other features")

    def _accept(self, saved: bytes) -> None:
        theirs = msgspec.json.decode(saved, type=Definition)
        if theirs.group != self.name:
            raise StreamfitError(
                f"topic {self.state_topic.name} holds the state of group {theirs.group}:"
                " name that group, or another --state-topic"
            )
        if theirs.topics != self.source.topics:
            raise self._disagreement(f"it reads {' and '.join(theirs.topics)}")
        _check_count(theirs.topics[0], theirs.partitions, self.partitions)
        if theirs.metadata.fields.key != self.requested.fields.key:
            raise self._disagreement(f"its key is {' and '.join(theirs.metadata.fields.key)}")
        try:
            metadata = self.requested.resume(theirs.metadata)
        except OptionsDifferError as error:
            raise self._disagreement(error.difference) from None
        self.requested = replace(self.requested, model=metadata.model, fields=metadata.fields)
        self.schema = metadata.schema

    def _disagreement(self, what: str) -> StreamfitError:
        return StreamfitError(
            f"this worker disagrees with group {self.name}, as {what}:"
            " give all workers the same options, or start a new --group"
        )


def _check_count(topic: str, before: int, now: int) -> None:
    if before != now:
        raise StreamfitError(
            f"the partition count of {topic} changed from {before} to {now}, so keys have moved"
            " away from their models: start again under a new --group"
        )
