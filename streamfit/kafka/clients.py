"""Connecting kafka-python's clients, saying why that failed, and asking about topics."""

import contextlib
import logging
import threading
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from kafka import errors
from kafka.protocol.metadata import MetadataRequest
from kafka.util import Timer

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StoppedError, StreamfitError
from streamfit.kafka import internals
from streamfit.kafka.internals.network import UNTRUSTED, Network, ask, ask_each, last_failure
from streamfit.kafka.settings import client_settings

ELECTION_MS = 30_000
"""Long enough for a cluster to notice that a broker has died, and to replace it as a leader."""
_SECOND_OPINION_MS = 1_000
_RETRY_SECONDS = 0.05
_PASSWORD_CURE = (
    "if the username or password is wrong, mend sasl_plain_username or sasl_plain_password"
)
_LOGIN_CURES = {
    "OAUTHBEARER": "check the sasl_oauthbearer settings, and what the broker asks of a token",
    "AWS_MSK_IAM": "check the region, and that the IAM policy allows kafka-cluster:Connect",
    "GSSAPI": "check the Kerberos ticket and sasl_kerberos_service_name",
}

Result = TypeVar("Result")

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
    made: list[Network] = []

    def network_client(**config: Any) -> Network:
        made.append(Network(**config))
        # Clients that are given an `api_version` would put this off, and then fail in silence.
        made[0].bootstrap(config["bootstrap_timeout_ms"])
        return made[0]

    try:
        return client(**settings, kafka_client=network_client)
    except (errors.KafkaError, OSError, ValueError) as error:
        failure = last_failure(made[0]) if made else None
        for network in made:
            network.close()
        if failure is None and not isinstance(error, errors.KafkaTimeoutError):
            raise StreamfitError(f"a --kafka-option was refused: {error}") from None
        raise StreamfitError(_explain(failure, options.brokers, settings)) from None


def trouble(client: Any) -> str:
    """Why a client that was connected gets no answers."""
    brokers = ",".join(client.config["bootstrap_servers"])
    if isinstance(failure := last_failure(client), errors.SaslAuthenticationFailedError):
        return _explain(failure, brokers, client.config)
    return f"Kafka at {brokers} does not answer, or a partition has no leader; still trying"


def _explain(failure: BaseException | None, brokers: str, settings: dict[str, Any]) -> str:
    text = " ".join(str(failure or "no answer").replace("KafkaConnectionError: ", "").split())
    protocol = settings.get("security_protocol", "PLAINTEXT")
    if isinstance(failure, errors.SaslAuthenticationFailedError):
        reason = text.rpartition("SaslAuthenticationFailedError: ")[2]
        cure = _LOGIN_CURES.get(settings["sasl_mechanism"], _PASSWORD_CURE)
        return f"authentication failed at {brokers} ({reason}): {cure}"
    if isinstance(failure, errors.UnsupportedSaslMechanismError):
        return f"Kafka at {brokers} does not offer that SASL mechanism: check sasl_mechanism"
    if UNTRUSTED in text:
        cure = "check ssl_cafile, and that the certificate names this host"
        return f"the TLS certificate of {brokers} is not trusted ({text}): {cure}"
    cure = f"check --brokers, that Kafka is up, and that its security_protocol is {protocol}"
    if protocol.endswith("SSL"):
        cure += "; if it wants a client certificate, set ssl_certfile and ssl_keyfile"
    return f"cannot connect to Kafka at {brokers} ({text}): {cure}"


def retrying(
    attempt: Callable[[Callable[[], int]], Result],
    timeout_ms: int,
    stop: threading.Event | None = None,
) -> Result:
    """Repeat an attempt while Kafka's error may pass. It can ask how many ms are left."""
    timer, stop = Timer(timeout_ms), stop or threading.Event()
    while True:
        try:
            return attempt(lambda: timer.timeout_ms)
        except errors.RetriableError:
            if stop.wait(_RETRY_SECONDS):
                raise StoppedError from None
            if timer.expired:
                raise


class Topic(NamedTuple):
    id: str | None
    """It changes when a topic is deleted and made again. Brokers before 2.8 give none."""
    partitions: int
    replicas: int
    """The fewest of any partition, since one that is being moved has more for a while."""


class MissingTopicError(StreamfitError):
    """The cluster has no such topic."""


def describe(client: Any, names: Collection[str], timeout_ms: int = 10_000) -> dict[str, Topic]:
    """Ask a consumer's or admin client's cluster about topics. Raises KafkaError on no answer."""

    def request() -> Any:
        topics = [MetadataRequest.MetadataRequestTopic(name=name) for name in names]
        return MetadataRequest(topics=topics, allow_auto_topic_creation=False)

    def attempt(left_ms: Callable[[], int]) -> dict[str, Topic]:
        response = ask(client, request, left_ms())
        try:
            return _topics_in(response)
        except MissingTopicError:
            # Brokers hear of a new topic one by one.
            requests = {broker.node_id: request() for broker in response.brokers}
            for other in ask_each(client, requests, _SECOND_OPINION_MS):
                with contextlib.suppress(MissingTopicError):
                    return _topics_in(other)
            raise

    return retrying(attempt, timeout_ms)


def _topics_in(metadata: Any) -> dict[str, Topic]:
    topics = {}
    for topic in metadata.topics:
        error = errors.for_code(topic.error_code)
        if error is errors.UnknownTopicOrPartitionError:
            raise MissingTopicError(
                f"topic {topic.name} does not exist: check its name, or make it"
            )
        if error is errors.TopicAuthorizationFailedError:
            raise StreamfitError(f"this user may not use topic {topic.name}: grant it an ACL")
        if error is not errors.NoError:
            raise error(topic.name)
        replicas = [len(partition.replica_nodes) for partition in topic.partitions]
        topic_id = topic.topic_id and str(topic.topic_id)
        topics[topic.name] = Topic(topic_id, len(replicas), min(replicas, default=1))
    return topics
