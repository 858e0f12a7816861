"""`streamfit run --group`: one worker among any number."""

import contextlib
from dataclasses import replace

from kafka import KafkaConsumer

from streamfit.adapters.kafka.group import Membership
from streamfit.adapters.kafka.group_reader import GroupReader
from streamfit.adapters.kafka.publisher import Destination, Publisher
from streamfit.adapters.kafka.settings import client_settings
from streamfit.adapters.kafka.state_topic import StateTopic
from streamfit.adapters.kafka.transactions import LostError, brisk
from streamfit.commands.run import Cluster
from streamfit.commands.session import Settings, conclude, watched
from streamfit.errors import StoppedError, StreamfitError
from streamfit.formats.decoding.plan import KEY, PARTITION
from streamfit.options.group import topic_of
from streamfit.service.group.definition import Agreement
from streamfit.service.group.holdings import Equipment, Holdings
from streamfit.service.group.worker import Worker
from streamfit.service.outputs import Output, RejectLog
from streamfit.service.status import Status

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
    given = settings.wanted.given
    if not {KEY, PARTITION} & set(settings.wanted.fields.key):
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
        agreement = Agreement(store, group, reader.names, reader.partitions, settings.wanted)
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
        settings.limits(agreement.wanted.fresh())
        holdings.restore([])
        membership = Membership(cluster.kafka, group, cluster.read.topic)
        stack.callback(membership.close)
        worker = Worker(holdings, reader, membership, _commit_seconds(cluster, settings))
        stack.callback(worker.close)
        worker.run()


def _prepare_topics(cluster: Cluster, agreement: Agreement) -> dict[str, Destination]:
    """Make or check all the topics that the group writes to."""
    store, wanted = agreement.store, agreement.partitions + 1
    with contextlib.closing(Publisher(brisk(cluster.kafka))) as publisher:
        made = {store.name: store.ensure(publisher, wanted)}
        agreement.look()
        if (found := made[store.name].partitions) != wanted:
            raise StreamfitError(
                f"topic {store.name} has {found} partitions, but needs one more than the partition"
                f" count of {cluster.read.topic}, so {wanted}: delete it if it holds no state"
            )
        for topic in filter(None, vars(cluster.topics).values()):
            made[topic] = publisher.ensure_topic(topic, topic == cluster.topics.models_topic)
    return made


def _outputs(settings: Settings, status: Status) -> list[Output]:
    if not settings.outputs.challenger:
        return [RejectLog()]
    from streamfit.service.challenger import Challenger

    return [RejectLog(), Challenger(settings.outputs.challenger, status)]


def _commit_seconds(cluster: Cluster, settings: Settings) -> float:
    if cluster.topics.predictions_topic and "checkpoint_every" not in settings.wanted.given:
        return _SECONDS_FOR_PREDICTIONS
    return settings.store.checkpoint_every
