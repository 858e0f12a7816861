"""Taking an action on a group that has no workers. All its partitions change in one transaction."""

import contextlib
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
from kafka import errors

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import LostError, StreamfitError
from streamfit.kafka.publisher import Publisher
from streamfit.runtime.actions import Action, Saved
from streamfit.runtime.commits import THREADS
from streamfit.runtime.group.definition import Definition
from streamfit.runtime.group.snapshots import GroupSnapshots, PartitionSnapshots
from streamfit.runtime.group.stopped import StoppedGroup, stopped_group
from streamfit.runtime.group.store import TopicStore
from streamfit.runtime.listing import Listed
from streamfit.runtime.stopped import Records, applied, lost_state
from streamfit.sources.kafka.offsets import Offsets, offsets_in
from streamfit.sources.kafka.retention import check_retained
from streamfit.sources.source import TaskId
from streamfit.state.checkpoint import DamagedError
from streamfit.state.state import State
from streamfit.state.topic import StatePartition, StateTopic, find_state_topic

log = logging.getLogger(__name__)


def read_group(kafka: KafkaOptions, name: str) -> dict[TaskId, Listed]:
    """Each partition's last commit, without disturbing any workers."""
    try:
        state_topic, partitions = find_state_topic(kafka, name)
        topic = StateTopic(kafka, state_topic, stop := threading.Event())
        topic.definition()  # This refuses a topic of another kind.
        snapshots = GroupSnapshots(kafka, state_topic, stop, 0)

        def read(number: int) -> Listed | None:
            try:
                state = _state_in(StatePartition(topic, number), owner=False)
            except DamagedError as error:
                log.warning("%s", error)
                state = _lost(snapshots.of(number))
            return None if state is None else Listed(state, snapshots.of(number))

        with ThreadPoolExecutor(THREADS) as pool:
            return {n: task for n, task in enumerate(pool.map(read, range(partitions - 1))) if task}
    except (errors.KafkaError, LostError) as error:
        raise StreamfitError(f"cannot read the state ({error}): check that Kafka is up") from None


def act_on_group(action: Action, kafka: KafkaOptions, name: str, snapshot_budget: float) -> Records:
    """`name` is that of the group or of its state topic."""
    state_topic, partitions = find_state_topic(kafka, name)
    if (saved := StateTopic(kafka, state_topic, threading.Event()).definition()) is None:
        return {}
    definition = msgspec.json.decode(saved, type=Definition)
    snapshots = GroupSnapshots(kafka, state_topic, threading.Event(), snapshot_budget)
    with stopped_group(kafka, definition.group, state_topic) as group:
        with contextlib.closing(Publisher(kafka, like=state_topic)) as publisher:
            snapshots.prepare(publisher, partitions - 1)
        tasks, damaged = _tasks(group, snapshots, action)
        # A rewind that names no time is for the damaged alone, and leaves the group its options.
        if only_recovers := bool(damaged) and action.to is None:
            tasks = damaged
        records = applied(action, tasks, partial(check_retained, kafka))
        offsets: Offsets = {}
        for state, store in map(tasks.__getitem__, records):
            store.stage(state, [])
            offsets |= offsets_in(state.metadata.position)
        is_whole = action.name == "rollback" and action.key is None and not only_recovers
        if is_whole and (new := definition.rolled_back(tasks[n].state.metadata for n in records)):
            group.topic.send_definition(group.transactions, msgspec.json.encode(new), new.revision)
        group.commit(offsets)
    return records


def _tasks(
    group: StoppedGroup, snapshots: GroupSnapshots, action: Action
) -> tuple[dict[TaskId, Saved], dict[TaskId, Saved]]:
    """All partitions that have a state, and those of them that are damaged."""

    def read(number: int) -> State | DamagedError | None:
        try:
            return _state_in(group.partitions[number], owner=True)
        except DamagedError as error:
            return error

    tasks: dict[TaskId, Saved] = {}
    damaged: dict[TaskId, Saved] = {}
    for number, found in enumerate(group.each(read)):
        own, partition = snapshots.of(number), group.partitions[number]
        if isinstance(found, DamagedError):
            if not action.rewinds_all:
                raise found
            _clear(group, number)
            own.is_damaged = True
            store = TopicStore(
                StatePartition(group.topic, number), group.transactions, group.name, own
            )
            tasks[number] = damaged[number] = Saved(_lost(own), store)
        elif found is not None:
            tasks[number] = Saved(found, TopicStore(partition, group.transactions, group.name, own))
    return tasks, damaged


def _state_in(partition: StatePartition, owner: bool) -> State | None:
    return None if (parts := partition.read(owner)) is None else State.from_parts(parts)


def _lost(snapshots: PartitionSnapshots) -> State:
    state = lost_state()
    state.metadata.repairs.snapshots = snapshots.search()
    return state


def _clear(group: StoppedGroup, number: int) -> None:
    """Remove every record of a partition, since its manifest does not say which there are."""
    topic, index, keys = group.topic, number + 1, set()
    with topic.reading(index) as reader:
        for messages in topic.until(reader, topic.end(index, past_open=True)):
            keys |= {messages.key(row) for row in range(len(messages))}
    group.transactions.send(topic.name, [None] * len(keys), list(keys), partition=index)
