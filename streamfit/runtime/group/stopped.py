"""Changing the state of a group that has no workers: in any of its partitions, and all at once.

All goes into one transaction, under the transactional id of partition 0. So if this process dies,
the first worker to start aborts what it left open.

A worker may start at any moment. Before anything is read, each partition's id is taken, and once
everything is sent, each is shown to be still held. A worker that came before that makes the change
fail. One that comes after it waits for the open transaction, and restores the new state.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from kafka import KafkaAdminClient, TopicPartition, errors

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import LostError, StreamfitError
from streamfit.kafka.clients import connect
from streamfit.kafka.publisher import Publisher
from streamfit.kafka.transactions import Transactions
from streamfit.runtime.commits import THREADS
from streamfit.runtime.group.partitions import grow_topic
from streamfit.runtime.group.store import MARK
from streamfit.state.topic import StatePartition, StateTopic

Result = TypeVar("Result")

_TIME_FOR_A_WHOLE_STATE = "transaction_timeout_ms=600000"
_PROBE = b"probe"
"""The key of a tombstone in partition 0, which removes nothing."""


class StoppedGroup:
    """Read a partition before writing it, so that the pages that it no longer needs are removed."""

    def __init__(self, name: str, topic: StateTopic, holders: list[Transactions]) -> None:
        self.name, self.topic, self._holders = name, topic, holders
        self.transactions = holders[0]
        self.partitions = [StatePartition(topic, number) for number in range(len(holders))]

    def each(self, job: Callable[[int], Result]) -> list[Result]:
        """Do a job for each partition's number, several at once."""
        with ThreadPoolExecutor(THREADS, "partition") as pool:
            return list(pool.map(job, range(len(self._holders))))

    def commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        def probe(number: int) -> None:
            if number:
                self._holders[number].send(self.topic.name, [None], [_PROBE], partition=0)
                self._holders[number].commit(self.name, {}, MARK)

        self.transactions.flush()
        self.each(probe)
        self.transactions.commit(self.name, offsets, MARK)


@contextlib.contextmanager
def stopped_group(
    kafka: KafkaOptions, name: str, state_topic: str, partitions: int = 1, like: str | None = None
) -> Iterator[StoppedGroup]:
    """Nothing changes without `commit`. The state topic gets room for so many partitions."""
    topic = StateTopic(kafka, state_topic, stop := threading.Event())
    patient = replace(kafka, kafka_option=(_TIME_FOR_A_WHOLE_STATE, *kafka.kafka_option))
    try:
        with contextlib.ExitStack() as stack:
            check_stopped(kafka, name)
            with contextlib.closing(Publisher(kafka, like=like)) as publisher:
                made = topic.ensure(publisher, partitions + 1)
            if made.partitions <= partitions:
                made = made._replace(partitions=grow_topic(kafka, state_topic, partitions + 1))
            known = {state_topic: made}
            holders = []
            for number in range(made.partitions - 1):
                own = f"{state_topic}-{number}"
                holders.append(Transactions(patient, own, known, stop, lambda problem: None))
                stack.callback(holders[-1].close)
            group = StoppedGroup(name, topic, holders)
            group.each(lambda number: holders[number].fence())
            yield group
    except (errors.KafkaError, LostError) as error:
        raise StreamfitError(
            f"the state of group {name} could not be written ({error}): check that Kafka is up"
            " and that no worker has started, and try again"
        ) from None


def check_stopped(kafka: KafkaOptions, name: str) -> None:
    with connect(KafkaAdminClient, kafka) as admin:
        members = admin.describe_groups([name])[name]["members"]
    if members:
        raise StreamfitError(
            f"group {name} has {len(members)} worker{'s' * (len(members) > 1)} running: stop them"
            " all first. One that was killed counts until its session ends, by default after 15 s"
        )
