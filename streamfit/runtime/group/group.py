"""What all the workers of a group have in common: its definition, its outputs and its offsets."""

import contextlib
import logging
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
from streamfit.runtime.group.catalog import Catalog
from streamfit.runtime.group.definition import Definition
from streamfit.runtime.group.outputs import RequestedOutputs, spelled
from streamfit.runtime.group.partitions import Partitions
from streamfit.runtime.group.snapshots import GroupSnapshots
from streamfit.runtime.group.store import MARK, TopicStore
from streamfit.sinks.topics import ensure_topics
from streamfit.sources.kafka.offsets import offsets_in
from streamfit.sources.kafka.source import KafkaSource
from streamfit.state.metadata import FALSE_START, FEW_EVENTS
from streamfit.state.state import RequestedOptions, State
from streamfit.state.topic import StatePartition, StateTopic

log = logging.getLogger(__name__)


class Group:
    def __init__(
        self,
        name: str,
        kafka: KafkaOptions,
        source: KafkaSource,
        state_topic: StateTopic,
        requested: RequestedOptions,
        outputs: RequestedOutputs,
        stop: threading.Event,
        snapshot_budget: float,
    ) -> None:
        self.name, self.source, self.state_topic = name, source, state_topic
        self.requested = self._asked = replace(requested, is_alone=False)
        self.definition: Definition | None = None
        self._revision: Definition | None = None
        """The one that this worker is yet to record."""
        self._logged: Definition | None = None
        self.schema: Schema | None = None
        """The group's features, once they are known here."""
        self.partitions = Partitions(kafka, source, state_topic.name, name)
        self._kafka, self._stop = kafka, stop
        self._snapshots = GroupSnapshots(kafka, state_topic.name, stop, snapshot_budget)
        self._requested_outputs, self._fixes_outputs = outputs, False
        self._resources = contextlib.ExitStack()
        self._queries = GroupQueries(kafka, name)
        self._resources.callback(self._queries.close)
        self.close = self._resources.close

    def prepare(self) -> None:
        """Make or check the state topic, and read what it says of the group."""
        state, partitions = self.state_topic.name, self.partitions
        needed = max(partitions.counts.values()) + 1
        with self._publisher() as publisher:
            self._state_destination = self.state_topic.ensure(publisher, needed)
        partitions.with_state = self._state_destination.partitions - 1
        self.catalog = Catalog(self.state_topic, self._stop)
        self._resources.callback(self.catalog.close)
        self._take_standing()
        if self.definition is None and not self.committed():
            if mismatch := partitions.mismatch():
                raise StreamfitError(mismatch)
            if partitions.with_state < partitions.count:
                raise StreamfitError(
                    f"topic {state} has {partitions.with_state + 1} partitions, but needs one more"
                    f" than the partition count of {self.source.topics[0]}, so {needed}:"
                    " add them, or delete it if it holds no state"
                )
        elif self.definition is None:
            partitions.original = min(partitions.count, partitions.with_state)
        self._state_topic_id = self._queries.topics([state])[state].id
        self.catalog.catch_up()

    def outputs_to_be(self) -> TopicOptions:
        """The group's outputs once this worker's are recorded. Raises if it has no say."""
        recorded, requested = self.catalog.outputs, self._requested_outputs
        return requested.resolve({**recorded, **requested.to_record(recorded, self._fixes_outputs)})

    def take_outputs(self) -> TopicOptions:
        """Record what this worker was given, and make the group's output topics if need be."""
        catalog, requested = self.catalog, self._requested_outputs
        with self._publisher() as publisher:
            if news := requested.to_record(catalog.outputs, self._fixes_outputs):
                ensure_topics(publisher, requested.resolve(news))
                catalog.record_outputs(publisher, news, requested.change)
                # This raises if another worker has been quicker, with other topics.
                requested.to_record(catalog.outputs, is_fixed=True)
            # From now on this worker follows the group.
            self._requested_outputs = replace(requested, topics=TopicOptions())
            self.outputs = requested.resolve(catalog.outputs)
            made = ensure_topics(publisher, self.outputs)
            made |= self._snapshots.prepare(publisher, self.partitions.count)
        self._destinations = {self.state_topic.name: self._state_destination} | made
        log.info("group %s has %s", self.name, spelled(self.outputs))
        return self.outputs

    @property
    def has_changed(self) -> bool:
        """Whether there are other options or outputs than were last taken."""
        is_revised = (
            self.definition is not None and self.catalog.revision > self.definition.revision
        )
        return is_revised or self._requested_outputs.resolve(self.catalog.outputs) != self.outputs

    @property
    def outage(self) -> str | None:
        return self.source.monitor.snapshot.problem

    def store(self, number: int, on_wait: Callable[[str], None]) -> TopicStore:
        name = f"{self.state_topic.name}-{number}"
        transactions = Transactions(self._kafka, name, self._destinations, self._stop, on_wait)
        self._snapshots.partitions = self.partitions.count
        partition = StatePartition(self.state_topic, number)
        return TopicStore(partition, transactions, self.name, self._snapshots.of(number))

    def committed(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return self._queries.committed(self.source.stops)

    def offsets_saved(self, numbers: Collection[int]) -> dict[TopicPartition, int]:
        """The offsets that workers have committed with these partitions' states."""
        asked = [TopicPartition(topic, n) for topic in self.source.topics for n in numbers]
        found = self._queries.committed(asked).items() if asked else ()
        return {p: entry.offset for p, entry in found if (entry.metadata or "").startswith(MARK)}

    def check_restored(
        self, number: int, state: State | None, saved: dict[TopicPartition, int]
    ) -> None:
        """Compare a partition's state, if it has one, with `offsets_saved` from before its restore.

        Both were written in one transaction, so a state that is behind has lost its last commits.
        """
        if state is None:
            if any(partition.partition == number for partition in saved):
                raise StreamfitError(
                    f"group {self.name} has read partition {number}, but {self.state_topic.name}"
                    " holds no state for it: check --state-topic, or make a new group from a backup"
                    " with streamfit state copy"
                )
            return
        for partition, offset in offsets_in(state.metadata.position).items():
            # After a false start it has gone back on purpose.
            if offset < saved.get(partition, 0) and state.metadata.outcomes:
                log.warning(
                    "%s has lost its last commits, as by an unclean leader election: offsets %d to"
                    " %d in partition %d of %s are learned again, and their output is repeated",
                    *(self.state_topic.name, offset, saved[partition] - 1, number, partition.topic),
                )

    def topics_now(self) -> dict[str, Topic]:
        """Ask the cluster for the input's topics, and check that the group can go on with them."""
        topics = self._queries.topics([*self.source.topics, self.state_topic.name])
        if topics.pop(self.state_topic.name).id != self._state_topic_id:
            raise StreamfitError(
                f"topic {self.state_topic.name} was deleted and recreated:"
                " make a new group from a backup with streamfit state copy"
            )
        return topics

    def load_definition(self) -> None:
        """Take over the group's definition, if it has one by now."""
        if self.definition is None and (standing := self._standing()):
            self._accept(standing)

    def take_options(self) -> None:
        """Record the options that this worker is to migrate to, or follow a new revision."""
        while self._revision:
            self._revise(self._revision)
            # Another worker may have been quicker, with these options or with others.
            self._take_standing()
        if (earlier := self.definition) and self.catalog.revision > earlier.revision:
            standing = self._standing()
            assert standing is not None
            self._asked = standing.still_asked(self._asked, earlier)
            self._accept(standing)
        if (began := self._logged) and (now := self.definition) and now.revision > began.revision:
            log.info("group %s has new options: %s", self.name, now.account(began))
        self._logged = self.definition

    def propose(self, schema: Schema) -> None:
        """Make these the group's features, unless another worker has been quicker."""
        metadata = replace(self.requested.fresh().metadata, schema=schema)
        if self.definition:
            self._revise(self.definition.revised(metadata))
            return
        ours = Definition(self.name, self.source.topics, self.partitions.original, metadata, True)
        self._accept(self._checked(self.state_topic.propose(msgspec.json.encode(ours))))

    def start_again(self, schema: Schema | None) -> None:
        """After a false start here, have all partitions start again, unless others have learned."""
        self.catalog.catch_up()
        if self.definition and self.catalog.listed_events() <= FEW_EVENTS and not self.has_changed:
            log.warning("%s", FALSE_START)
            self._revise(self.definition.started_again(schema))

    def give_features(self, number: int, state: State) -> None:
        if not (self.schema and self.definition):
            return
        if state.metadata.schema is None:
            if self.requested.starts_over(state.metadata):
                raise self.definition.disagreement("another worker began it with other options")
            state.start_models(self.schema)
        if state.metadata.schema != self.schema:
            raise self.definition.disagreement(f"partition {number} has learned other features")

    def _standing(self) -> Definition | None:
        saved = self.state_topic.definition()
        return None if saved is None else self._checked(saved)

    def _checked(self, saved: bytes) -> Definition:
        theirs = msgspec.json.decode(saved, type=Definition)
        if theirs.group != self.name:
            raise StreamfitError(
                f"topic {self.state_topic.name} holds the state of group {theirs.group}:"
                " name that group, or another --state-topic"
            )
        if theirs.topics != self.source.topics:
            raise theirs.disagreement(
                f"it reads {' and '.join(theirs.topics)}",
                "give all workers the same topics, or take the models to another topic with"
                " streamfit state copy",
            )
        return theirs

    def _take_standing(self) -> None:
        """Take the definition, or the revision of it that this worker is yet to record."""
        if standing := self._standing():
            self._logged = self._logged or standing
            self._revision = standing.revision_for(self._asked)
            if self._revision:
                self._revision.account(standing)  # Options that fit no model are refused now.
            self._accept(self._revision or standing)

    def _accept(self, theirs: Definition) -> None:
        self.requested, self.definition = theirs.options_for(self._asked), theirs
        self.schema, self._fixes_outputs = theirs.metadata.schema, theirs.fixes_outputs
        self.partitions.original, self._logged = theirs.partitions, self._logged or theirs

    def _revise(self, revision: Definition) -> None:
        with self._publisher() as publisher:
            saved = msgspec.json.encode(revision)
            self.state_topic.send_definition(publisher, saved, revision.revision)
            publisher.flush()
        self.catalog.catch_up(past_open=True)

    def _publisher(self) -> contextlib.closing[Publisher]:
        kafka, like = with_quick_retries(self._kafka), self.source.topics[0]
        return contextlib.closing(Publisher(kafka, self._stop, like=like))
