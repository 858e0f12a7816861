"""`streamfit run`: the loop over a Kafka topic, as a single process or as a worker of a group."""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import partial

from kafka import KafkaConsumer

from streamfit.cli.session import Session, SessionOptions, decoder_for, join_order, session
from streamfit.config.group import GroupOptions, topic_of
from streamfit.config.kafka import KafkaOptions, ReadOptions
from streamfit.config.registry import RegistryOptions
from streamfit.config.service import RunOptions, TopicOptions
from streamfit.decoding.decoder import Decoder
from streamfit.decoding.plan import KEY, PARTITION
from streamfit.errors import LostError, StoppedError, StreamfitError
from streamfit.kafka.membership import Membership
from streamfit.kafka.publisher import Publisher
from streamfit.kafka.settings import client_settings
from streamfit.runtime.false_start import TopicAssignment
from streamfit.runtime.group.assignment import GroupAssignment
from streamfit.runtime.group.group import Group
from streamfit.runtime.group.outputs import OutputsChangedError, RequestedOutputs
from streamfit.runtime.group.store import TopicStore
from streamfit.runtime.loop import DecoderFactory
from streamfit.runtime.service import Service
from streamfit.runtime.task import Task
from streamfit.runtime.topic_letters import topic_letters
from streamfit.runtime.warm_up import warm_up
from streamfit.sinks.sink import Sink
from streamfit.sinks.topics import TopicSink, ensure_topics
from streamfit.sources.kafka.offsets import check_start
from streamfit.sources.kafka.retention import check_retained
from streamfit.sources.kafka.source import KafkaSource
from streamfit.sources.registry import Registry
from streamfit.state.state import Metadata, State
from streamfit.state.topic import StateTopic

DEFAULT_STATE = "streamfit-state"

_NOT_FOR_GROUPS = {
    "state": "the state is kept in a topic, so leave it out",
    "predictions": "use --predictions-topic",
    "dead_letters": "use --dead-letter-topic",
    "dead_letter_mb": "set retention.bytes on the dead-letter topic",
}
_SETTINGS_NOT_FOR_GROUPS = {
    "group_id": "--group names the group",
    "group_instance_id": "a worker keeps nothing that it could come back for",
}
_SECONDS_FOR_PREDICTIONS = 1.0
"""A group's predictions are seen only once they are committed, so commits come sooner."""
_NOTICE_NEW_PARTITIONS = "metadata_max_age_ms=2000"
"""The group's leader assigns a new partition once it hears of it, by default within 5 minutes."""


@dataclass(frozen=True)
class Cluster:
    """Everything about Kafka that a run is told."""

    kafka: KafkaOptions
    read: ReadOptions
    registry: RegistryOptions
    run: RunOptions
    topics: TopicOptions

    def check_topics(self, *others: str) -> None:
        named = [self.read.topic, self.run.labels_topic, *vars(self.topics).values(), *others]
        if twice := [topic for topic in named if topic and named.count(topic) > 1]:
            raise StreamfitError(f"the topic {twice[0]} is given two jobs: name a topic for each")


def main(cluster: Cluster, options: SessionOptions, sharing: GroupOptions) -> None:
    options = options.listening()
    if not (group := sharing.group):
        cluster.check_topics()
        store = replace(options.store, state=options.store.state or DEFAULT_STATE)
        with session(replace(options, store=store), cluster.read.topic) as running:
            _run_alone(running, cluster)
        return
    _check_group_options(cluster, options)
    cluster.check_topics(state_topic := sharing.state_topic or topic_of(group, "state"))
    outputs = RequestedOutputs(group, cluster.topics, sharing.change_outputs)
    with session(options, cluster.read.topic) as running:
        try:
            _run_in_group(running, cluster, outputs, state_topic)
        except LostError as error:
            raise StreamfitError(
                f"cannot start ({error}): check that Kafka's advertised listeners can be reached"
            ) from None
        except StoppedError:
            pass


def _run_alone(running: Session, cluster: Cluster) -> None:
    state, sinks = running.restore(), []
    decoders, transforms = _decoders(running, cluster, state), running.transforms(state.metadata)
    check_start(cluster.read, state.metadata.position, "learned" in state.metadata.outcomes)
    source = running.keep(KafkaSource(cluster.kafka, cluster.read, cluster.run.labels_topic))
    source.order = join_order(state.metadata, decoders(state.metadata))
    if any(vars(cluster.topics).values()):
        stop, beat = running.options.stop, running.service.health.beat
        publisher = running.keep(
            Publisher(cluster.kafka, stop, math.inf, on_wait=beat, like=cluster.read.topic)
        )
        ensure_topics(publisher, cluster.topics)
        sinks.append(TopicSink(publisher, cluster.topics, state.metadata.fields.target))
    warm_up(running.service.health, running.options.stop, transforms, kafka=True)
    assert running.store
    running.store.on_commit = source.saved
    if cluster.topics.dead_letter_topic:  # After a crash it has letters from beyond the position.
        state.metadata.repairs.letters.read_again_from(state.metadata.position)
    _allow_rereading(running.service, cluster, source)
    running.start_task(state, transforms, sinks)
    running.run(source.batches, decoders, TopicAssignment(running.service.tasks))


def _run_in_group(
    running: Session, cluster: Cluster, outputs: RequestedOutputs, state_topic: str
) -> None:
    kafka, options, service, name = cluster.kafka, running.options, running.service, outputs.group
    source = running.keep(KafkaSource(kafka, cluster.read, cluster.run.labels_topic))
    topic = StateTopic(kafka, state_topic, options.stop)
    group = running.keep(
        Group(
            name,
            kafka,
            source,
            topic,
            options.requested,
            outputs,
            options.stop,
            options.store.budget,
        )
    )
    group.prepare()
    # Mistakes in the options show now, before they are recorded or cause a rebalance.
    replace(cluster, topics=group.outputs_to_be()).check_topics(state_topic)
    _decoders(running, cluster, blank := group.requested.fresh())
    transforms = running.transforms(blank.metadata)
    group.take_options()
    topics = group.take_outputs()
    warm_up(service.health, options.stop, transforms, kafka=True)

    def new_task(state: State, store: TopicStore, sinks: list[Sink]) -> Task:
        # Not before: the group may have got its options from another worker since this one began.
        source.order = join_order(state.metadata, decoders(state.metadata))
        return service.new_task(state, store, sinks, running.transforms(state.metadata))

    watchful = replace(kafka, kafka_option=(_NOTICE_NEW_PARTITIONS, *kafka.kafka_option))
    membership = running.keep(Membership(watchful, name, cluster.read.topic))
    while True:
        running.options = _paced(options, topics)
        service.dead_letter_topic = topics.dead_letter_topic
        _allow_rereading(service, replace(cluster, topics=topics), source)
        decoders = _decoders(running, replace(cluster, topics=topics), blank)
        assignment = GroupAssignment(group, membership, service, new_task)
        with contextlib.suppress(OutputsChangedError), contextlib.closing(assignment):
            running.run(source.batches, decoders, assignment)
            return
        group.take_options()
        topics = group.take_outputs()


def _allow_rereading(service: Service, cluster: Cluster, source: KafkaSource) -> None:
    service.check_position = partial(check_retained, cluster.kafka)
    service.letters.topics = source.topics
    if topic := cluster.topics.dead_letter_topic:
        service.letters.sources["topic"] = partial(topic_letters, cluster.kafka, topic)


def _paced(options: SessionOptions, topics: TopicOptions) -> SessionOptions:
    is_awaited = topics.predictions_topic or topics.scores_topic
    if not is_awaited or "checkpoint_every" in options.requested.given:
        return options
    store = replace(options.store, checkpoint_every=_SECONDS_FOR_PREDICTIONS)
    return replace(options, store=store)


def _decoders(running: Session, cluster: Cluster, example: State) -> DecoderFactory:
    """All decoders share the registry's answers, and the fields that were logged as ignored."""
    requests, labels = bool(cluster.topics.predictions_topic), cluster.run.labels_topic
    if labels and not example.metadata.fields.id:
        raise StreamfitError("--labels-topic needs --id, the field that pairs the two topics")
    registry, topics = None, (cluster.read.topic, labels)
    if cluster.registry.schema_registry:
        stop, beat = running.stop_reading, running.service.health.beat
        registry = Registry(
            cluster.registry, stop, lambda: beat(registry and registry.problem), topics
        )
    ignored: set[str] = set()

    def make(metadata: Metadata) -> Decoder:
        decoder = decoder_for(metadata, requests=requests, labels_topic=labels, schemas=registry)
        decoder.advisor.ignored = ignored
        return decoder

    make(example.metadata)  # A mistake in a formula shows now.
    return make


def _check_group_options(cluster: Cluster, options: SessionOptions) -> None:
    if not {KEY, PARTITION} & set(options.requested.fields.key):
        raise StreamfitError(
            "a group needs --key @key or --key @partition, since a model must stay with one"
            " partition: for one model of everything, use @partition and inspect --pooled"
        )
    for name in sorted(options.requested.given & _NOT_FOR_GROUPS.keys()):
        flag, cure = name.replace("_", "-"), _NOT_FOR_GROUPS[name]
        raise StreamfitError(f"--{flag} is not for the workers of a --group: {cure}")
    settings = client_settings(cluster.kafka, KafkaConsumer)
    for name in sorted(settings.keys() & _SETTINGS_NOT_FOR_GROUPS):
        cure = _SETTINGS_NOT_FOR_GROUPS[name]
        raise StreamfitError(f"--kafka-option {name} is not for a group: {cure}")
