"""Rewinding one key: its events since a snapshot are read again, ahead of its task's input.

The task's position stays, since the other keys have learned those events. The stretch that is left
is part of the state. Its events were counted and their output written when they were first read,
so they reach no sink now.
"""

import threading
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from streamfit.batches import Batch, Decoded, Messages, reject
from streamfit.errors import StreamfitError
from streamfit.runtime.letters import Identity, Letter, Letters, mark_done, only_keys
from streamfit.runtime.pipeline import Pipeline
from streamfit.sources.source import Source, TaskId
from streamfit.state.repairs import Relearning
from streamfit.state.state import Metadata


@dataclass(frozen=True)
class RelearningBatch(Batch):
    key: str = ""
    rest: Relearning | None = None
    """What is left after it, if anything."""
    letters: Collection[Identity] = ()
    """The dead letters that have not been learned. Some may be valid by now."""


def stretch_for(key: str, earlier: Metadata, present: Metadata) -> Relearning:
    """What a key's model must read to come from an earlier state to the present. May refuse."""
    unfinished = earlier.repairs.relearning.get(key)
    start = unfinished.position if unfinished else earlier.position
    then, now = start.get("kafka", {}), present.position.get("kafka", {})
    moved = [topic for topic in now if now[topic] != then.get(topic)] or list(now)[-1:]
    if present.fields.id:
        why = "the events that wait for a label are kept for all keys together"
    elif len(moved) != 1 or start.get("files") != present.position.get("files"):
        why = "its events since that snapshot are not all in one topic"
    elif (topic := moved[0]) not in then or then[topic]["id"] != now[topic]["id"]:
        why = f"that snapshot is from before {topic} was read, or was recreated"
    elif key in present.repairs.paused:
        raise StreamfitError(f"key {key!r} is paused, so it would learn nothing: resume it first")
    else:
        return Relearning(start, topic, dict(now[topic]["offsets"]))
    raise StreamfitError(
        f"key {key!r} cannot be rewound alone, since {why}: roll it back without rewinding, or"
        " rewind all keys, which gives the others the same models again"
    )


def batches(
    source: Source, letters: Letters, tasks: Mapping[TaskId, Metadata], stop: threading.Event
) -> Iterator[Batch]:
    """A stretch waits for a process that reads its topic. Call this on the loop's thread."""
    due = [
        (task, key, stretch, letters.unlearned(task, metadata, stop))
        for task, metadata in tasks.items()
        for key, stretch in metadata.repairs.relearning.items()
        if stretch.topic in letters.topics
    ]

    def read() -> Iterator[Batch]:
        for task, key, stretch, unlearned in due:
            last = RelearningBatch(None, {}, task=task, key=key, letters=(yield from unlearned))
            yield from _within(stretch, source({task: stretch.position}, stop), last)
            if not stop.is_set():
                yield last

    return read()


def _within(stretch: Relearning, read: Iterator[Batch], like: RelearningBatch) -> Iterator[Batch]:
    """With `--skip-gaps`, the topic may by now be another one, or end before the stretch does."""
    ends = stretch.until
    for batch in read:
        if not batch.position:
            yield batch
            continue
        reached = batch.position["kafka"][stretch.topic]
        if reached["id"] != stretch.position["kafka"][stretch.topic]["id"]:
            return
        if isinstance(messages := batch.payload, Messages):
            numbers, places = np.unique(messages.partitions, return_inverse=True)
            limits = np.array([ends.get(str(number), 0) for number in numbers.tolist()])
            messages = messages[messages.offsets < limits[places]] or None
        rest = Relearning(batch.position, stretch.topic, ends)
        yield replace(like, payload=messages, lag=batch.lag, problem=batch.problem, rest=rest)
        behind = (str(number) for (_, number), lag in batch.lag.items() if lag)
        if all(reached["offsets"][number] >= ends.get(number, 0) for number in behind):
            return


def take_in(pipeline: Pipeline, batch: RelearningBatch, decoded: Decoded | None) -> None:
    if decoded is not None:
        own = only_keys(decoded, lambda key: key == batch.key)
        if len(own.events):
            _learn(pipeline, batch, own)
    relearning = pipeline.state.metadata.repairs.relearning
    with pipeline.lock:
        if batch.rest is None:
            del relearning[batch.key]
        else:
            relearning[batch.key] = batch.rest


def _learn(pipeline: Pipeline, batch: RelearningBatch, own: Decoded) -> None:
    """Only the events that had been rejected are new to the state's counts."""
    metadata, payload = pipeline.state.metadata, own.split or batch.payload
    assert payload is not None
    counts = dict(metadata.outcomes)
    refused = replace(pipeline, sinks=[]).transform(payload, own)
    if batch.letters and batch.key not in metadata.repairs.paused:
        taken = {Letter(reject(payload, row, "", "")).identity for row in own.rows.tolist()}
        taken -= {Letter(each).identity for each in refused}
        mark_done(metadata.repairs, mended := [each for each in taken if each in batch.letters])
        counts["learned"] = counts.get("learned", 0) + len(mended)
    metadata.outcomes = counts
