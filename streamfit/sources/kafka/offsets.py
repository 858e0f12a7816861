"""Where reading begins: at the saved offsets if the log still has them, and else as `--from` says.

A task's position is `{"kafka": {topic: {"id": topic id, "offsets": {partition: next offset},
"epochs": {partition: leader epoch}}}}`. An offset alone cannot show that a log was cut short and
has grown again. The epoch names a leader whose log had all the records before the offset, and the
present leader knows how much of that log it has kept. An epoch may be missing.
"""

import logging
from collections.abc import Collection
from typing import Any

from kafka import OffsetSpec, TopicPartition, errors

from streamfit.config.kafka import ReadOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.internals import BatchConsumer, network
from streamfit.kafka.leaders import UNKNOWN, epoch_ends, log_offsets, newest_end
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
        for name in snapshot.topics:
            own = (p for p in chosen if p.topic == name and task in (None, p.partition))
            logs = {p: (firsts[p].offset, snapshot.ends[p]) for p in own}
            if saved := position.get("kafka", {}).get(name):
                offsets[task] |= _resume(consumer, read, snapshot, name, saved, logs)
            else:
                offsets[task] |= _start(consumer, read.starting_point(), logs)
    return offsets


def _gap(read: ReadOptions, what: str) -> None:
    """Stop for records that are gone, unless the user has said to go on."""
    if not read.skip_gaps:
        raise StreamfitError(f"{what}; pass --skip-gaps to go on with what is there")
    log.warning("%s; going on with what is there", what)


def _start(consumer: BatchConsumer, start: str | int, logs: Logs) -> Offsets:
    if isinstance(start, str):
        return {p: end if start == "latest" else first for p, (first, end) in logs.items()}
    found = log_offsets(consumer, logs, start, ANSWER_MS)
    return {
        p: end if found[p].offset == UNKNOWN else min(found[p].offset, end)
        for p, (_, end) in logs.items()
    }


def _resume(
    consumer: BatchConsumer,
    read: ReadOptions,
    snapshot: Snapshot,
    name: str,
    saved: dict[str, Any],
    logs: Logs,
) -> Offsets:
    topic, known = snapshot.topics[name], saved.get("epochs", {})
    epochs = {p: known[str(p.partition)] for p in logs if str(p.partition) in known}
    has_shrunk = len(saved["offsets"]) > topic.partitions
    if saved["id"] != topic.id if saved["id"] and topic.id else has_shrunk:
        _gap(read, f"topic {name} was deleted and recreated, so the saved offsets mean nothing")
        return {p: first for p, (first, _) in logs.items()}
    older = [p for p, epoch in epochs.items() if 0 <= snapshot.epochs[p] < epoch]
    if has_shrunk or any(newest_end(consumer, p, ANSWER_MS).epoch >= epochs[p] for p in older):
        network.refresh(consumer, [name], ANSWER_MS)
        raise errors.StaleMetadata("the broker that answered is behind its cluster")
    elected = {p: epoch for p, epoch in epochs.items() if epoch < snapshot.epochs[p]}
    kept = epoch_ends(consumer, elected, ANSWER_MS) if elected else {}
    offsets = {}
    for partition, (first, end) in logs.items():
        offset = saved["offsets"].get(str(partition.partition), 0)
        where = f"partition {partition.partition} of {name} is to resume at offset {offset}, but"
        if 0 <= (agreed := kept.get(partition, UNKNOWN)) < offset:
            _gap(
                read,
                f"{where} the broker lost records from offset {agreed} on, which leaves a gap of"
                f" {offset - agreed}: the log was truncated, as by an unclean leader election",
            )
            offset = max(agreed, first)
        elif offset < first:
            gap = first - offset
            _gap(read, f"{where} its log now starts at {first}, which leaves a gap of {gap}")
            offset = first
        elif offset > end:
            _gap(
                read, f"{where} its log ends at {end}: it was cut short, or the topic was recreated"
            )
            # Without an id to tell, a log that has shrunk is far more likely to be a new one.
            offset = end if topic.id else first
        elif partition in older:
            _gap(read, f"{where} its leader epoch has gone back: the log was restored or recreated")
        offsets[partition] = offset
    return offsets
