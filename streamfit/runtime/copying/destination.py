"""The group that a copy writes: a new one, or the source itself."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from streamfit.config.group import topic_of
from streamfit.config.kafka import KafkaOptions
from streamfit.config.service import TopicOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.publisher import Publisher
from streamfit.runtime.copying.inputs import Inputs
from streamfit.runtime.copying.source import FolderSource, GroupSource, catalog_of
from streamfit.runtime.group.catalog import ENTRY, PAGE, Catalog
from streamfit.runtime.group.definition import Definition
from streamfit.runtime.group.outputs import RequestedOutputs
from streamfit.runtime.group.stopped import StoppedGroup, stopped_group
from streamfit.sinks.topics import TopicSink, ensure_topics
from streamfit.sources.kafka.offsets import Offsets, offsets_in
from streamfit.state.checkpoint import Part
from streamfit.state.state import Metadata, State
from streamfit.state.topic_snapshots import SnapshotTopic


@dataclass
class Destination:
    group: StoppedGroup
    saved: list[Iterator[Part] | None]
    """What each of its partitions holds."""
    catalog: Catalog
    inputs: Inputs
    sink: TopicSink
    """To the group's outputs, in the copy's transaction."""
    is_source: bool
    fixes_outputs: bool

    def delete_snapshots(self, kafka: KafkaOptions, states: Mapping[int, State]) -> None:
        """Those of the source's partitions would bring models back where they no longer belong."""
        topic = SnapshotTopic(kafka, self.group.topic.name, threading.Event())
        for number, state in states.items():
            for snapshot in state.metadata.repairs.snapshots:
                topic.delete(self.group.transactions, number, snapshot)

    def write(self, states: list[State]) -> None:
        group, transactions = self.group, self.group.transactions
        offsets: Offsets = {}
        if not self.is_source:
            first = states[0].metadata
            for state in states:
                state.metadata.restarts = 0  # They count against those of the definition.
            metadata = Metadata(first.model, first.fields, first.schema)
            new = Definition(
                group.name, self.inputs.topics, len(states), metadata, self.fixes_outputs
            )
            group.topic.send_definition(transactions, msgspec.json.encode(new))
        for number, partition in enumerate(group.partitions):
            # Workers list their keys again. Until then, the old lists would make all look split.
            pages = range(-(-len(self.catalog.keys_of(number)) // PAGE))
            self.catalog.send_keys(transactions, number, dict.fromkeys(pages, np.empty(0, ENTRY)))
            if number < len(states):
                partition.write(transactions, states[number].parts(), whole=True)
                offsets |= offsets_in(states[number].metadata.position)
            else:
                partition.write(transactions, (), whole=True)
        group.commit(offsets)


@contextlib.contextmanager
def destination(
    kafka: KafkaOptions, name: str, inputs: Inputs, source: FolderSource | GroupSource
) -> Iterator[Destination]:
    """Check that the group can take the copy, and fence it."""
    if len(set(inputs.counts.values())) > 1:
        found = " and ".join(f"{topic} has {count}" for topic, count in inputs.counts.items())
        raise StreamfitError(f"{found} partitions: give both topics the same partition count")
    state_topic, is_source, fixes_outputs = topic_of(name, "state"), False, False
    if isinstance(source, GroupSource):
        fixes_outputs = source.definition.fixes_outputs
        if is_source := name == source.definition.group:
            state_topic = source.topic.name
            if inputs.topics != source.topics or inputs.count < source.definition.partitions:
                raise StreamfitError(
                    f"group {name} cannot change its topics, or have fewer partitions: give"
                    " --to-group a new name"
                )
    like, outputs = inputs.topics[0], RequestedOutputs(name, TopicOptions(), False)
    with (
        stopped_group(kafka, name, state_topic, inputs.count, like) as group,
        catalog_of(group.topic) as catalog,
    ):
        if not is_source and group.topic.definition():
            raise StreamfitError(f"group {name} already has a state: name a new one")
        saved = group.each(lambda number: group.partitions[number].read())
        with contextlib.closing(Publisher(kafka, like=like)) as publisher:
            if source.outputs and not is_source:
                catalog.record_outputs(publisher, source.outputs, replace=True)
            ensure_topics(publisher, topics := outputs.resolve(catalog.outputs))
        sink = TopicSink(group.transactions, topics, source.metadata.fields.target)
        yield Destination(group, saved, catalog, inputs, sink, is_source, fixes_outputs)
