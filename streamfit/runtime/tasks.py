"""The tasks that a process holds, and which of them answers for a key."""

from collections.abc import Iterator, Mapping

from streamfit.decoding.decoder import Decoder
from streamfit.events import NO_MODEL, Events, Predictions
from streamfit.model.models import Models
from streamfit.runtime.lock import FairLock
from streamfit.runtime.task import Task
from streamfit.sources.source import TaskId


class Tasks:
    """The loop holds `lock` while it changes a task, and other threads while they read one."""

    def __init__(self) -> None:
        self.lock = FairLock()
        self.by_id: Mapping[TaskId, Task] = {}
        """It is replaced and never changed, so a new object means that reading must begin anew."""
        self.shares_keys = False
        """Whether other workers hold some partitions, so that an unknown key may be theirs."""

    def __iter__(self) -> Iterator[Task]:
        return iter(self.by_id.values())

    def replace(self, tasks: Mapping[TaskId, Task]) -> None:
        with self.lock:
            self.by_id = dict(sorted(tasks.items()))

    def model_sets(self) -> list[Models]:
        """The models of each task. No key is in two of them."""
        return [task.state.models for task in self if task.state.models is not None]

    def decoder(self) -> Decoder | None:
        """Any task's will do, since all have the same features."""
        return next((task.decoder for task in self if task.decoder), None)

    def lag(self) -> dict[tuple[str, int], int]:
        return {partition: lag for task in self for partition, lag in task.lag.items()}

    def waiting(self) -> int | None:
        """Events that wait for their pair; None without late labels."""
        joins = [task.state.join for task in self if task.state.join is not None]
        return sum(map(len, joins)) if joins else None

    def predict(self, events: Events) -> Predictions | None:
        """Ask the model that each event belongs to. None while there is no model at all."""
        answers = [models.predict(events) for models in self.model_sets()]
        for other in answers[1:]:
            known = other.model_events != NO_MODEL
            for name, column in vars(answers[0]).items():
                column[known] = getattr(other, name)[known]
        return answers[0] if answers else None
