"""Making the topics that streamfit writes to, on clusters that allow more or less of a say."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import kafka
from kafka import errors
from kafka.admin import ConfigResourceType
from kafka.protocol.admin import DescribeConfigsRequest

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import (
    ELECTION_MS,
    MissingTopicError,
    Topic,
    connect,
    describe,
    retrying,
)
from streamfit.kafka.internals import network

_IN_SYNC = "min.insync.replicas"
_BROKERS_CHOICE = -1

Settings = dict[str, str]

log = logging.getLogger(__name__)


def find_or_create(
    options: KafkaOptions,
    name: str,
    partitions: int | None,
    needed: Settings,
    preferred: Settings,
    like: str | None,
) -> tuple[Topic, Settings]:
    """A topic and its settings, which are empty if this user may not see them.

    A new one has the `preferred` settings if the cluster allows them, and is at least as well
    replicated as the topic `like`.
    """
    is_made = False

    def attempt(left_ms: Callable[[], int]) -> tuple[Topic, Settings]:
        nonlocal is_made
        # A client keeps to one controller, so each attempt has a new one.
        with connect(kafka.KafkaAdminClient, options) as admin:
            replicas = describe(admin, [like], left_ms())[like].replicas if like else 1
            try:
                topic = describe(admin, [name], left_ms())[name]
            except MissingTopicError:
                if not is_made:
                    safety = _safety_of(admin, like, replicas, left_ms()) if like else {}
                    choices = [preferred | safety | needed, safety | needed, needed]
                    _create(admin, name, partitions, replicas, choices)
                    is_made = True
                raise errors.StaleMetadata("the brokers have not heard of it yet") from None
            settings = _settings(admin, name, left_ms())
        if topic.replicas < replicas:
            log.warning(
                "topic %s has replication factor %d beside %d of %s, so it is lost sooner when"
                " brokers fail: add replicas with kafka-reassign-partitions",
                *(name, topic.replicas, replicas, like),
            )
        return topic, settings

    try:
        # A broker passes the request on, and waits 30 s for a controller that has frozen.
        return retrying(attempt, 2 * ELECTION_MS)
    except errors.KafkaError as error:
        raise StreamfitError(
            f"cannot make or use topic {name} ({error}): make it yourself, or check the ACLs"
        ) from None


def _create(
    admin: Any, name: str, partitions: int | None, replicas: int, choices: list[Settings]
) -> None:
    """Ask for each choice of settings in turn. The last has only those that are needed."""
    plan = {"num_partitions": partitions or _BROKERS_CHOICE, "replication_factor": _BROKERS_CHOICE}
    if replicas > 1:
        usual = _request(admin, name, plan | {"configs": choices[-1]}, validate_only=True)
        if usual["error_code"] or usual.get("replication_factor", 1) < replicas:
            plan["replication_factor"] = replicas
    refusal = None
    for settings in (one for i, one in enumerate(choices) if one not in choices[:i]):
        answer = _request(admin, name, plan | {"configs": settings})
        error = errors.for_code(answer["error_code"])
        if error is errors.TopicAlreadyExistsError:
            return
        if error is errors.NoError:
            if left_out := _listed({k: v for k, v in choices[0].items() if k not in settings}):
                log.warning("made topic %s without %s, which Kafka refused", name, left_out)
            else:
                log.info("made topic %s", name)
            return
        refusal = " ".join((answer.get("error_message") or error.__name__).split())
    wanted = [
        f"{partitions} partitions" if partitions else "",
        f"replication factor {replicas}" if replicas > 1 else "",
        _listed(choices[-1]),
    ]
    how = f" with {', '.join(filter(None, wanted))}" if any(wanted) else ""
    raise StreamfitError(
        f"Kafka refused to make topic {name} ({refusal}): make it yourself{how},"
        " or check this user's ACLs"
    )


def _request(admin: Any, name: str, plan: Mapping[str, Any], validate_only: bool = False) -> Any:
    response = admin.create_topics({name: plan}, validate_only=validate_only, raise_errors=False)
    [answer] = response["topics"]
    if issubclass(error := errors.for_code(answer["error_code"]), errors.RetriableError):
        raise error(name)
    return answer


def _safety_of(admin: Any, name: str, replicas: int, timeout_ms: int) -> Settings:
    """Replicas protect only those writes that wait for them."""
    least = min(int(_settings(admin, name, timeout_ms).get(_IN_SYNC, 1)), replicas)
    return {_IN_SYNC: str(least)} if least > 1 else {}


def _settings(admin: Any, name: str, timeout_ms: int) -> Settings:
    """The stock call gives nothing for a topic that the broker has not heard of yet."""
    resources = [(ConfigResourceType.TOPIC, name, None)]
    try:
        response = network.ask(
            admin, lambda: DescribeConfigsRequest(resources=resources), timeout_ms
        )
    except (errors.UnsupportedVersionError, errors.KafkaConnectionError):
        return {}  # The embedded broker hangs up on this question.
    [found] = response.results
    if issubclass(error := errors.for_code(found.error_code), errors.RetriableError):
        raise error(name)
    return {setting.name: setting.value for setting in found.configs}


def _listed(settings: Settings) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
