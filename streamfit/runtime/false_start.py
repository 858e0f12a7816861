"""Starting again when a few stray events, such as a smoke test, have fixed the wrong features.

A topic can be read again. So once the events that lack those features far outnumber the ones that
had them, the task takes the features of the rest and goes back to its first event.
"""

import logging
from collections.abc import Collection, Iterable

from streamfit.batches import Batch, Decoded, Merged
from streamfit.events import Schema
from streamfit.runtime.loop import Assignment
from streamfit.runtime.task import Task
from streamfit.runtime.tasks import Tasks
from streamfit.state.metadata import FALSE_START, is_false_start

log = logging.getLogger(__name__)


def process(
    task: Task, batch: Batch, decoded: Decoded | None, tasks: Iterable[Task]
) -> Schema | None:
    """Have a task take a batch. Give better features, if all the tasks have made a false start."""
    metadata, payload = task.state.metadata, batch.payload
    if decoded is not None and not metadata.outcomes:
        metadata.origin = metadata.position
    task.process(batch, decoded)
    if not (decoded and decoded.rejects and metadata.seeks_features and task.decoder):
        return None
    if payload is None or isinstance(payload, Merged):
        return None
    if not is_false_start([each.state.metadata for each in tasks]):
        return None
    found = task.decoder.features_of(payload)
    return None if found == metadata.schema else found


def was_missed(tasks: Collection[Task]) -> bool:
    """Whether some tasks were restored after a false start that no run has looked into."""
    parts = [task.state.metadata for task in tasks]
    is_new = any(part.origin is None and part.rejects for part in parts)
    has_hope = any(task.state.was_migrated or task.state.metadata.seeks_features for task in tasks)
    return is_new and has_hope and is_false_start(parts)


class TopicAssignment(Assignment):
    """The one task of a process that reads a topic."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks

    def process(self, task: Task, batch: Batch, decoded: Decoded | None) -> None:
        if schema := process(task, batch, decoded, [task]):
            log.warning("%s", FALSE_START)
            task.pipeline.flush()  # The state must know of all the dead letters.
            with self._tasks.lock:
                task.state.start_again(schema)
            self._tasks.replace(self._tasks.by_id)
