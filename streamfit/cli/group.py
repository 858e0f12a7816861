"""`streamfit run --group`: one worker among any number."""

import contextlib
from dataclasses import replace

from kafka import KafkaConsumer

from streamfit.cli.commands.run import Cluster
from streamfit.cli.session import Settings, conclude, watched
from streamfit.config.group import topic_of
from streamfit.decoding.plan import KEY, PARTITION
from streamfit.errors import LostError, StoppedError, StreamfitError
from streamfit.kafka.membership import Membership
from streamfit.kafka.publisher import Destination, Publisher
from streamfit.kafka.settings import client_settings
from streamfit.kafka.transactions import brisk
from streamfit.runtime.group.definition import Agreement
from streamfit.runtime.group.holdings import Equipment, Holdings
from streamfit.runtime.group.worker import Worker
from streamfit.runtime.status import Status
from streamfit.sinks.outputs import RejectLog, Sink
from streamfit.sources.kafka.group_reader import GroupReader
from streamfit.state.topic import StateTopic

_NO_DISK = {
    "state": "the state is kept in a topic, so leave it out",
    "predictions": "use --predictions-topic",
    "dead_letters": "use --dead-letter-topic",
    "dead_letter_mb": "set retention.bytes on the dead-letter topic",
}
_GROUP_SETTINGS = {
    "group_id": "--group names the group",
    "group_instance_id": "a worker keeps nothing that it could come back for",
}
_SECONDS_FOR_PREDICTIONS = 1.0
"""Predictions are seen only once they are committed, so commits come sooner by default."""


def work(group: str, state_topic: str | None, cluster: Cluster, settings: Settings) -> None:
    _check_options(cluster, settings)
    dead_letters = cluster.topics.dead_letter_topic or topic_of(group, "dead-letters")
    cluster = replace(cluster, topics=replace(cluster.topics, dead_letter_topic=dead_letters))
    store = StateTopic(cluster.kafka, state_topic or topic_of(group, "state"), settings.stop)
    if store.name in (cluster.read.topic, cluster.run.labels_topic, *vars(cluster.topics).values()):
        raise StreamfitError(f"the topic {store.name} is given two jobs: name a topic for each")
    with watched(settings.listening(), cluster.read.topic) as status:
        status.shares_keys = True
        try:
            _serve(group, store, cluster, settings, status)
        except LostError as error:
            raise StreamfitError(
                f"cannot start ({error}): check that Kafka's advertised listeners can be reached"
            ) from None
        except StoppedError:
            pass
    conclude(status, settings.printing, f"see topic {dead_letters}")


def _check_options(cluster: Cluster, settings: Settings) -> None:
    given = settings.requested.given
    if not {KEY, PARTITION} & set(settings.requested.fields.key):
        raise StreamfitError(
            "a group needs --key @key or --key @partition, since a model must stay with one"
            " partition: for one model of everything, use @partition and inspect --pooled"
        )
    for name in sorted(given & _NO_DISK.keys()):
        flag = name.replace("_", "-")
        raise StreamfitError(f"--{flag} is not for the workers of a --group: {_NO_DISK[name]}")
    for name in sorted(client_settings(cluster.kafka, KafkaConsumer).keys() & _GROUP_SETTINGS):
        raise StreamfitError(f"--kafka-option {name} is not for a group: {_GROUP_SETTINGS[name]}")


def _serve(
    group: str, store: StateTopic, cluster: Cluster, settings: Settings, status: Status
) -> None:
    with contextlib.ExitStack() as stack:
        reader = GroupReader(cluster.kafka, cluster.read, group, cluster.run.labels_topic)
        stack.callback(reader.close)
        agreement = Agreement(store, group, reader.names, reader.partitions, settings.requested)
        equipment = Equipment(
            cluster.kafka,
            cluster.topics,
            _prepare_topics(cluster, agreement),
            _outputs(settings, status),
            lambda state: cluster.decoder(state, status, settings.stop),
            settings.limits,
            settings.stop,
        )
        reader.verify(store.name)
        holdings = Holdings(equipment, agreement, status)
        # Mistakes in the options show now, before the others are disturbed by a rebalance.
        settings.limits(agreement.requested.fresh())
        holdings.restore([])
        membership = Membership(cluster.kafka, group, cluster.read.topic)
        stack.callback(membership.close)
        worker = Worker(holdings, reader, membership, _commit_seconds(cluster, settings))
        stack.callback(worker.close)
        worker.run()


def _prepare_topics(cluster: Cluster, agreement: Agreement) -> dict[str, Destination]:
    """Make or check all the topics that the group writes to."""
    store, requested = agreement.store, agreement.partitions + 1
    with contextlib.closing(Publisher(brisk(cluster.kafka))) as publisher:
        made = {store.name: store.ensure(publisher, requested)}
        agreement.look()
        if (found := made[store.name].partitions) != requested:
            raise StreamfitError(
                f"topic {store.name} has {found} partitions, but needs one more than the partition"
                f" count of {cluster.read.topic}, so {requested}: delete it if it holds no state"
            )
        for topic in filter(None, vars(cluster.topics).values()):
            made[topic] = publisher.ensure_topic(topic, topic == cluster.topics.models_topic)
    return made


def _outputs(settings: Settings, status: Status) -> list[Sink]:
    if not settings.outputs.challenger:
        return [RejectLog()]
    from streamfit.sinks.challenger import Challenger

    return [RejectLog(), Challenger(settings.outputs.challenger, status)]


def _commit_seconds(cluster: Cluster, settings: Settings) -> float:
    if cluster.topics.predictions_topic and "checkpoint_every" not in settings.requested.given:
        return _SECONDS_FOR_PREDICTIONS
    return settings.store.checkpoint_every
