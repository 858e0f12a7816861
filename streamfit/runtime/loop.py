"""The one loop behind `run`, `replay` and `demo`, for a single process and for a group's worker."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from streamfit.batches import Batch, Decoded
from streamfit.decoding.decoder import Decoder
from streamfit.errors import DeliveryError, StoppedError, StreamfitError
from streamfit.runtime import relearning
from streamfit.runtime.commits import Committer
from streamfit.runtime.reading import ReadAhead
from streamfit.runtime.service import Service
from streamfit.runtime.task import Task
from streamfit.sources.source import Source, TaskId
from streamfit.state.state import Metadata

DecoderFactory = Callable[[Metadata], Decoder]
"""Makes a decoder that goes on from a state."""

_WAIT_SECONDS = 0.05
"""The longest that a stop, a command or a rebalance waits for an idle loop."""
_SECONDS_PER_TASK = 0.0005
"""Looking after all tasks at each batch would cost the square of their number, so it is paced."""


class Assignment:
    """Which tasks a process holds. These are the answers for tasks that it holds for good."""

    def update(self, committer: Committer) -> None:
        """Take tasks, and give them up."""

    def problem(self) -> str | None:
        """Why some tasks are missing, if they are."""

    def is_restoring(self) -> bool:
        """Whether some are missing that it could have by waiting."""
        return False

    def process(self, task: Task, batch: Batch, decoded: Decoded | None) -> None:
        task.process(batch, decoded)

    def may_commit(self) -> bool:
        return True

    def is_finished(self, committer: Committer) -> bool:
        """Whether the work is done, now that the tasks' input has ended."""
        return True


@dataclass
class Loop:
    service: Service
    source: Source
    decoder_for: DecoderFactory
    assignment: Assignment
    stop: threading.Event
    stop_reading: threading.Event
    """The loop sets this to end the reader and its waits, and clears it for the next one."""

    def run(self, commit_every: float, on_batch: Callable[[Batch], None]) -> None:
        """Learn until the input ends or `stop` is set, and then commit.

        If reading fails, all that was learned is committed before the error is raised. If learning
        fails, a state is part way through a batch, and its last commit stays.
        """
        tasks = self.service.tasks
        committer = Committer(tasks, commit_every, self.service.commits, self.assignment.may_commit)
        self.service.health.is_looping = True
        try:
            # The lengths of the output files must be on disk before any row is added.
            committer.commit()
            with contextlib.suppress(StoppedError):
                while self._follow(tasks.by_id, committer, on_batch):
                    pass
            for task in tasks:
                task.pipeline.finish()
            committer.commit()
        finally:
            committer.close()
            for task in tasks:
                task.close()

    def _follow(
        self, held: Mapping[TaskId, Task], committer: Committer, on_batch: Callable[[Batch], None]
    ) -> bool:
        """Run some tasks. Returns whether they were replaced, so that reading must begin anew."""
        assignment, health, due = self.assignment, self.service.health, 0.0
        with contextlib.closing(self._read(held)) as reader:
            while self.service.tasks.by_id is held:
                if self.stop.is_set():
                    self.stop_reading.set()  # What was read is still learned: a pipe gives it once.
                if reader.has_ended and (self.stop.is_set() or assignment.is_finished(committer)):
                    return False
                try:
                    step = reader.get(_WAIT_SECONDS)
                except BaseException:
                    committer.commit()
                    raise
                if step or reader.has_ended:
                    health.restored = health.restored or not assignment.is_restoring()
                    health.beat((step[0].problem if step else None) or assignment.problem())
                if step and (task := held.get(step[0].task)) and not task.failure:
                    assignment.process(task, *step)
                    on_batch(step[0])
                if time.monotonic() < due:
                    continue
                if asked := [t for t in held.values() if t.commands.waiting and not t.failure]:
                    self._run_commands(asked, committer)
                committer.tick()
                if not self.stop.is_set():
                    assignment.update(committer)
                due = time.monotonic() + _SECONDS_PER_TASK * (len(held) - 1)
        return not self.stop.is_set()

    def _run_commands(self, asked: list[Task], committer: Committer) -> None:
        try:
            # A folder's snapshot is its checkpoint, which must first have all that was learned.
            if in_folders := [t for t in asked if t.store and not t.store.transactional]:
                committer.commit(in_folders)
        except DeliveryError:
            raise
        except StreamfitError as error:
            for task in asked:
                task.commands.refuse(error)
            return
        if rereading := [task for task in asked if task.run_commands()]:
            committer.commit(asked)
            for task in rereading:
                task.cut_outputs()
            self.service.tasks.replace(self.service.tasks.by_id)

    def _read(self, tasks: Mapping[TaskId, Task]) -> ReadAhead:
        stop, decoders, positions = self.stop_reading, {}, {}
        stop.clear()
        for name, task in tasks.items():
            task.decoder = decoders[name] = self.decoder_for(task.state.metadata)
            positions[name] = task.state.metadata.position
        letters, saved = self.service.letters, {n: task.state.metadata for n, task in tasks.items()}
        ahead = relearning.batches(self.source, letters, saved, stop), letters.batches(saved, stop)
        return ReadAhead(itertools.chain(*ahead, self.source(positions, stop)), decoders, stop)
