"""Connecting kafka-python's clients, saying why that failed, and asking about topics."""

import logging
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from kafka import OffsetSpec, TopicPartition, errors
from kafka.protocol.metadata import MetadataRequest
from kafka.util import Timer

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka import internals
from streamfit.kafka.settings import client_settings

# The library logs each retry as an error, and passwords at DEBUG. Faults are reported here instead.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


def connect(
    client: type, options: KafkaOptions, defaults: dict[str, Any] | None = None, **fixed: Any
) -> Any:
    """Make a client of this class, or say why the cluster cannot be reached.

    The user's settings win over `defaults`, and `fixed` ones win over the user's.
    """
    internals.check()
    settings = client_settings(options, client, **(defaults or {})) | fixed
    made: list[internals.Network] = []

    def network_client(**config: Any) -> internals.Network:
        made.append(internals.Network(**config))
        # Clients that are given an `api_version` would put this off, and then fail in silence.
        made[0].bootstrap(config["bootstrap_timeout_ms"])
        return made[0]

    try:
        return client(**settings, kafka_client=network_client)
    except (errors.KafkaError, OSError, ValueError) as error:
        failure = internals.last_failure(made[0]) if made else None
        for network in made:
            network.close()
        if failure is None and not isinstance(error, errors.KafkaTimeoutError):
            raise StreamfitError(f"a --kafka-option was refused: {error}") from None
        protocol = settings.get("security_protocol", "PLAINTEXT")
        raise StreamfitError(_explain(failure, options.brokers, protocol)) from None


def trouble(client: Any) -> str:
    """Why a client that was connected gets no answers."""
    brokers = ",".join(client.config["bootstrap_servers"])
    if isinstance(failure := internals.last_failure(client), errors.SaslAuthenticationFailedError):
        return _explain(failure, brokers, client.config["security_protocol"])
    return f"Kafka at {brokers} does not answer, or a partition has no leader; still trying"


def _explain(failure: BaseException | None, brokers: str, protocol: str) -> str:
    text = " ".join(str(failure or "no answer").replace("KafkaConnectionError: ", "").split())
    if isinstance(failure, errors.SaslAuthenticationFailedError):
        return (
            f"authentication failed at {brokers}: the username or password is wrong;"
            " check sasl_plain_username and sasl_plain_password"
        )
    if isinstance(failure, errors.UnsupportedSaslMechanismError):
        return f"Kafka at {brokers} does not offer that SASL mechanism: check sasl_mechanism"
    if internals.UNTRUSTED in text:
        cure = "check ssl_cafile, and that the certificate names this host"
        return f"the TLS certificate of {brokers} is not trusted ({text}): {cure}"
    cure = f"check --brokers, that Kafka is up, and that its security_protocol is {protocol}"
    if protocol.endswith("SSL"):
        cure += "; if it wants a client certificate, set ssl_certfile and ssl_keyfile"
    return f"cannot connect to Kafka at {brokers} ({text}): {cure}"


class Topic(NamedTuple):
    id: str | None
    """It changes when a topic is deleted and made again. Brokers before 2.8 give none."""
    partitions: int


class MissingTopicError(StreamfitError):
    """The cluster has no such topic."""


def describe(client: Any, names: Iterable[str], timeout_ms: int = 10_000) -> dict[str, Topic]:
    """Ask a consumer's or admin client's cluster about topics. Raises KafkaError on no answer."""
    request = MetadataRequest(
        topics=[MetadataRequest.MetadataRequestTopic(name=name) for name in names],
        allow_auto_topic_creation=False,
    )
    topics = {}
    for topic in internals.ask(client, request, timeout_ms).topics:
        error = errors.for_code(topic.error_code)
        if error is errors.UnknownTopicOrPartitionError:
            raise MissingTopicError(
                f"topic {topic.name} does not exist: check its name, or make it"
            )
        if error is errors.TopicAuthorizationFailedError:
            raise StreamfitError(f"this user may not use topic {topic.name}: grant it an ACL")
        if error is not errors.NoError:
            raise error(topic.name)
        topics[topic.name] = Topic(topic.topic_id and str(topic.topic_id), len(topic.partitions))
    return topics


def log_offsets(
    consumer: Any, partitions: Iterable[TopicPartition], end: OffsetSpec, timeout_ms: int
) -> dict[TopicPartition, int]:
    """The EARLIEST or LATEST offsets. The stock calls fail on a partition that is new to them."""
    timer = Timer(timeout_ms)
    offsets: dict[TopicPartition, int] = {}
    missing = list(partitions)
    while True:
        found = internals.list_offsets(consumer, dict.fromkeys(missing, end), timer.timeout_ms)
        offsets |= {partition: at.offset for partition, at in found.items() if at}
        if not (missing := [partition for partition in missing if not found[partition]]):
            return offsets
        timer.maybe_raise()
        time.sleep(0.005)
