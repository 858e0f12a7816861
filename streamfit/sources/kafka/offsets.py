"""Where reading begins: at the saved offsets if the log still has them, and else as `--from` says.

A task's position is `{"kafka": {topic: {"id": topic id, "offsets": {partition: next offset}}}}`.
"""

import logging
from collections.abc import Collection, Iterable
from typing import Any

from kafka import OffsetSpec, TopicPartition

from streamfit.config.kafka import ReadOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import Topic, log_offsets
from streamfit.kafka.internals import BatchConsumer
from streamfit.sources.kafka.monitor import Snapshot
from streamfit.sources.source import Position, Positions, TaskId

ANSWER_MS = 10_000

Offsets = dict[TopicPartition, int]
Logs = dict[TopicPartition, tuple[int, int]]
"""The first offset and the end of each partition."""

log = logging.getLogger(__name__)


def check_start(read: ReadOptions, position: Position, trained: bool) -> None:
    """A model that has learned from other input must be told where to start."""
    if read.topic in position.get("kafka", {}):
        if read.start:
            log.info("resuming %s at the saved offsets; --from applies without them", read.topic)
    elif (trained or position.get("kafka")) and not read.start:
        raise StreamfitError(
            f"this model has learned from other input, which {read.topic} may repeat:"
            " say where to start with --from earliest, latest or TIME"
        )


def offsets_in(position: Position, topics: Collection[str] | None = None) -> Offsets:
    """The next offsets of some of a position's topics, or of all."""
    return {
        TopicPartition(topic, int(partition)): offset
        for topic, entry in position.get("kafka", {}).items()
        for partition, offset in entry["offsets"].items()
        if topics is None or topic in topics
    }


def offsets_to_read(
    consumer: BatchConsumer, read: ReadOptions, positions: Positions, snapshot: Snapshot
) -> dict[TaskId, Offsets]:
    """For each task, the next offset of each of its partitions."""
    chosen = [p for p in snapshot.ends if None in positions or p.partition in positions]
    firsts = log_offsets(consumer, chosen, OffsetSpec.EARLIEST, ANSWER_MS)
    offsets: dict[TaskId, Offsets] = {task: {} for task in positions}
    for task, position in positions.items():
        for name, topic in snapshot.topics.items():
            own = (p for p in chosen if p.topic == name and task in (None, p.partition))
            logs = {p: (firsts[p], snapshot.ends[p]) for p in own}
            if saved := position.get("kafka", {}).get(name):
                offsets[task] |= _resume(read, name, topic, saved, logs)
            else:
                offsets[task] |= _start(consumer, read.starting_point(), logs)
    return offsets


def gap(read: ReadOptions, what: str) -> None:
    """Stop for records that are gone, unless the user has said to go on."""
    if not read.skip_gaps:
        raise StreamfitError(f"{what}; pass --skip-gaps to go on with what is there")
    log.warning("%s; going on with what is there", what)


def named(partitions: Iterable[TopicPartition]) -> str:
    return ", ".join(f"partition {partition} of {topic}" for topic, partition in partitions)


def _start(consumer: BatchConsumer, start: str | int, logs: Logs) -> Offsets:
    if isinstance(start, str):
        return {p: end if start == "latest" else first for p, (first, end) in logs.items()}
    found = consumer.offsets_for_times(dict.fromkeys(logs, start), ANSWER_MS)
    return {p: min(found[p].offset, end) if found[p] else end for p, (_, end) in logs.items()}


def _resume(
    read: ReadOptions, name: str, topic: Topic, saved: dict[str, Any], logs: Logs
) -> Offsets:
    other_id = saved["id"] and topic.id and saved["id"] != topic.id
    if other_id or len(saved["offsets"]) > topic.partitions:
        gap(read, f"topic {name} was deleted and recreated, so the saved offsets mean nothing")
        return {p: first for p, (first, _) in logs.items()}
    offsets = {}
    for partition, (first, end) in logs.items():
        offset = saved["offsets"].get(str(partition.partition), 0)
        where = f"{named([partition])} is to resume at offset {offset}, but its log"
        if offset < first:
            gap(read, f"{where} now starts at {first}, which leaves a gap of {first - offset}")
            offset = first
        elif offset > end:
            gap(read, f"{where} ends at {end}: it was cut short, or the topic was recreated")
            # Without an id to tell, a log that has shrunk is far more likely to be a new one.
            offset = end if topic.id else first
        offsets[partition] = offset
    return offsets
