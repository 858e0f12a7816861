"""Asking the leaders of partitions about their logs, while leaders come and go.

The stock calls never learn that a leader has moved unless its connection breaks, and they take a
partition that has no leader for one that has no such offset.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from kafka import OffsetSpec, TopicPartition, errors
from kafka.protocol.consumer import IsolationLevel, ListOffsetsRequest, OffsetForLeaderEpochRequest

from streamfit.kafka.clients import retrying
from streamfit.kafka.internals import network

UNKNOWN = -1
"""Kafka's value for an offset or a leader epoch that it does not have."""


class LogOffset(NamedTuple):
    offset: int
    epoch: int
    """The leader epoch, which rises with each election."""


def log_offsets(
    consumer: Any,
    partitions: Collection[TopicPartition],
    at: OffsetSpec | int,
    timeout_ms: int,
    stop: threading.Event | None = None,
) -> dict[TopicPartition, LogOffset]:
    """The EARLIEST offsets, the LATEST with the present epochs, or the first from a time on."""
    found = _ask_leaders(
        consumer, partitions, lambda led: _offsets_request(consumer, led, at), timeout_ms, stop
    )
    return {partition: _log_offset(answer) for partition, answer in found.items()}


def newest_end(
    consumer: Any, partition: TopicPartition, timeout_ms: int, stop: threading.Event | None = None
) -> LogOffset:
    """The end of a log, where an outdated one would do harm.

    A broker that was frozen or cut off still takes itself for the leader, and says so to clients.
    So every replica that is said to be alive must answer, and the highest epoch wins.
    """

    def attempt(left_ms: Callable[[], int]) -> LogOffset:
        network.refresh(consumer, [partition.topic], left_ms())
        nodes = network.replicas(consumer, partition)
        requests = {n: _offsets_request(consumer, [partition], OffsetSpec.LATEST) for n in nodes}
        responses = network.ask_each(consumer, requests, left_ms())
        ends = [_log_offset(answer) for _, answer in _answers(responses)]
        if len(responses) < len(nodes) or not ends:
            raise errors.LeaderNotAvailableError(f"not all replicas of {_named(partition)} answer")
        return max(ends, key=lambda end: end.epoch)

    return retrying(attempt, timeout_ms, stop)


def epoch_ends(
    consumer: Any, epochs: Mapping[TopicPartition, int], timeout_ms: int
) -> dict[TopicPartition, int]:
    """Up to which offset each log is still what the leader of an epoch had, or `UNKNOWN`."""
    entry = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition

    def request(led: list[TopicPartition]) -> Any:
        topics = _by_topic(
            led,
            lambda p: entry(
                partition=p.partition, current_leader_epoch=UNKNOWN, leader_epoch=epochs[p]
            ),
        )
        return OffsetForLeaderEpochRequest(replica_id=-1, topics=topics)

    try:
        found = _ask_leaders(consumer, epochs, request, timeout_ms)
    except errors.UnsupportedVersionError:
        return dict.fromkeys(epochs, UNKNOWN)
    return {partition: answer.end_offset for partition, answer in found.items()}


def _ask_leaders(
    consumer: Any,
    partitions: Collection[TopicPartition],
    request: Callable[[list[TopicPartition]], Any],
    timeout_ms: int,
    stop: threading.Event | None = None,
) -> dict[TopicPartition, Any]:
    found: dict[TopicPartition, Any] = {}

    def is_answered(left_ms: int) -> bool:
        leaders = network.leaders(consumer, (p for p in partitions if p not in found))
        requests = {leader: request(led) for leader, led in leaders.items()}
        found.update(_answers(network.ask_each(consumer, requests, left_ms)))
        return len(found) == len(partitions)

    def attempt(left_ms: Callable[[], int]) -> None:
        if is_answered(left_ms()):
            return
        network.refresh(consumer, {partition.topic for partition in partitions}, left_ms())
        if not is_answered(left_ms()):
            missing = _named(min(set(partitions) - found.keys()))
            raise errors.LeaderNotAvailableError(f"no leader answers for {missing}")

    retrying(attempt, timeout_ms, stop)
    return found


def _answers(responses: list[Any]) -> Iterator[tuple[TopicPartition, Any]]:
    """Those of the brokers that do lead their partitions."""
    for topic in (topic for response in responses for topic in response.topics):
        for answer in topic.partitions:
            if hasattr(answer, "partition_index"):
                partition = TopicPartition(topic.name, answer.partition_index)
            else:
                partition = TopicPartition(topic.topic, answer.partition)
            error = errors.for_code(answer.error_code)
            if error is errors.NoError:
                yield partition, answer
            elif issubclass(error, errors.AuthorizationError):
                raise error(partition.topic)


def _offsets_request(consumer: Any, partitions: list[TopicPartition], at: OffsetSpec | int) -> Any:
    entry = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition
    topics = _by_topic(
        partitions,
        lambda p: entry(partition_index=p.partition, current_leader_epoch=UNKNOWN, timestamp=at),
    )
    isolation = IsolationLevel.build_from(consumer.config["isolation_level"])
    return ListOffsetsRequest(isolation_level=isolation, topics=topics, min_version=2)


def _named(partition: TopicPartition) -> str:
    return f"partition {partition.partition} of {partition.topic}"


def _log_offset(answer: Any) -> LogOffset:
    return LogOffset(answer.offset, UNKNOWN if answer.leader_epoch is None else answer.leader_epoch)


def _by_topic(
    partitions: list[TopicPartition], entry: Callable[[TopicPartition], Any]
) -> list[tuple[str, list[Any]]]:
    topics: dict[str, list[Any]] = {}
    for partition in partitions:
        topics.setdefault(partition.topic, []).append(entry(partition))
    return list(topics.items())
