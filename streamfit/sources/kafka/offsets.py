"""Where reading begins: at the saved offsets if the log still has them, and else as `--from` says.

A position is `{topic: {"id": topic id, "offsets": {partition: next offset}}}`.
"""

import logging
from collections.abc import Collection, Iterable
from typing import Any

from kafka import OffsetSpec, TopicPartition

from streamfit.config.kafka import ReadOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import BatchConsumer, Topic, log_offsets
from streamfit.sources.kafka.watcher import View

ANSWER_MS = 10_000

Offsets = dict[TopicPartition, int]
Logs = dict[TopicPartition, tuple[int, int]]
"""The first offset and the end of each partition."""

log = logging.getLogger(__name__)


def offsets_to_read(
    consumer: BatchConsumer,
    read: ReadOptions,
    position: dict[str, Any],
    view: View,
    partitions: Collection[int] | None = None,
) -> Offsets:
    """The next offset of every partition in `view`, or of those with the given numbers."""
    chosen = [p for p in view.ends if partitions is None or p.partition in partitions]
    firsts = log_offsets(consumer, chosen, OffsetSpec.EARLIEST, ANSWER_MS)
    offsets: Offsets = {}
    for name, topic in view.topics.items():
        logs = {p: (firsts[p], view.ends[p]) for p in chosen if p.topic == name}
        if saved := position.get(name):
            offsets |= _resume(read, name, topic, saved, logs)
        else:
            offsets |= _start(consumer, read.starting_point(), logs)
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
