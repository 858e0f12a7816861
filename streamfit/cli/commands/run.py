"""`streamfit run`: the service's loop over a Kafka topic."""

import math
import threading
from dataclasses import dataclass, replace

from streamfit.cli.session import Settings, decoder_for, session
from streamfit.config.group import GroupOptions
from streamfit.config.kafka import KafkaOptions, ReadOptions
from streamfit.config.registry import RegistryOptions
from streamfit.config.service import RunOptions, TopicOptions
from streamfit.decoding.decoder import Decoder
from streamfit.errors import StreamfitError
from streamfit.runtime.status import Status
from streamfit.sources.kafka.source import KafkaSource
from streamfit.sources.registry import Registry
from streamfit.state.state import State

DEFAULT_STATE = "streamfit-state"


@dataclass(frozen=True)
class Cluster:
    """Everything about Kafka that a run is told."""

    kafka: KafkaOptions
    read: ReadOptions
    registry: RegistryOptions
    run: RunOptions
    topics: TopicOptions

    def __post_init__(self) -> None:
        named = [self.read.topic, self.run.labels_topic, *vars(self.topics).values()]
        if twice := [topic for topic in named if topic and named.count(topic) > 1]:
            raise StreamfitError(f"the topic {twice[0]} is given two jobs: name a topic for each")

    def decoder(self, state: State, status: Status, stop: threading.Event) -> Decoder:
        if self.run.labels_topic and not state.metadata.fields.id:
            raise StreamfitError("--labels-topic needs --id, the field that pairs the two topics")

        def waiting() -> None:
            status.beat(registry.problem if registry else None)

        registry: Registry | None = None
        if self.registry.schema_registry:
            registry = Registry(self.registry, stop, waiting)
        requests = bool(self.topics.predictions_topic)
        return decoder_for(
            state, False, requests, labels_topic=self.run.labels_topic, schemas=registry
        )


def main(cluster: Cluster, settings: Settings, sharing: GroupOptions) -> None:
    if sharing.group:
        from streamfit.cli.group import work

        work(sharing.group, sharing.state_topic, cluster, settings)
        return
    store = replace(settings.store, state=settings.store.state or DEFAULT_STATE)
    learn(cluster, replace(settings, store=store))


def learn(cluster: Cluster, settings: Settings) -> None:
    with session(settings.listening(), cluster.read.topic) as run:
        metadata = run.state.metadata
        decoder = cluster.decoder(run.state, run.status, settings.stop)
        trained = bool(metadata.outcomes.get("learned"))
        source = KafkaSource(
            cluster.kafka, cluster.read, metadata.position, cluster.run.labels_topic, trained
        )
        if any(vars(cluster.topics).values()):
            from streamfit.kafka.publisher import Publisher
            from streamfit.sinks.topics import Topics

            publisher = Publisher(cluster.kafka, settings.stop, math.inf, on_wait=run.status.beat)
            topics = Topics(publisher, cluster.topics)
            run.add(topics)
            topics.create()
        run.drive(source, decoder, run.pipeline(), source.saved)
