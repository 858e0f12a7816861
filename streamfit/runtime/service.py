"""The parts of a running process that the web server and the closing summary read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from streamfit.runtime.actions import Check
from streamfit.runtime.commits import CommitFigures
from streamfit.runtime.counters import Counters
from streamfit.runtime.health import Health
from streamfit.runtime.history import History
from streamfit.runtime.letters import Letters
from streamfit.runtime.pipeline import Pipeline, Transforms
from streamfit.runtime.store import Store
from streamfit.runtime.task import Task
from streamfit.runtime.tasks import Tasks
from streamfit.sentinels import Sentinels
from streamfit.sinks.challenger import Challenger
from streamfit.sinks.rejects import RejectLog
from streamfit.sinks.sentinels import SentinelSink
from streamfit.sinks.sink import Sink
from streamfit.state.state import State, summarise

REJECTS_UNTIL_UNREADY = 1000


@dataclass
class Service:
    title: str
    """What is being read: a topic, or files."""
    history: History | None = None
    challenger: Challenger | None = None
    dead_letter_topic: str | None = None
    """A group's, once it is known."""
    tasks: Tasks = field(default_factory=Tasks)
    counters: Counters = field(default_factory=Counters)
    commits: CommitFigures = field(default_factory=CommitFigures)
    health: Health = field(default_factory=Health)
    reject_log: RejectLog = field(default_factory=RejectLog)
    sentinels: Sentinels = field(default_factory=Sentinels)
    letters: Letters = field(default_factory=Letters)
    check_position: Check | None = None
    """Raises if the input cannot be read again from a position. None if it is read only once."""

    def new_task(
        self, state: State, store: Store | None, sinks: Sequence[Sink], transforms: Transforms
    ) -> Task:
        """A task that reports to this service, beside its own sinks."""
        self.letters.begin(state.metadata)
        if self.challenger:
            self.challenger.follow(state.metadata.model)
        sentinels = SentinelSink(self.sentinels, state.metadata.fields)
        sinks = [self.reject_log, sentinels, *filter(None, [self.challenger]), *sinks]
        lock = self.tasks.lock
        return Task(Pipeline(state, transforms, sinks, lock, self.counters, self.history), store)

    def unready(self) -> str | None:
        """Why the service is not ready, if it is not."""
        if self.health.is_compiling:
            return "compiling the kernels"
        if not self.health.restored:
            return "restoring the state"
        if self.counters.rejects_in_a_row >= REJECTS_UNTIL_UNREADY:
            return f"the last {REJECTS_UNTIL_UNREADY:,} events were all rejected"
        return self.health.problem or self.health.silence()

    def summary(self, models: bool = True) -> dict[str, Any]:
        summary = summarise([task.state for task in self.tasks], models=False)
        if models:
            summary["models"] = list(self.model_summaries())
        if challenger := self.challenger:
            cost = {"running": challenger.running_cost}
            summary["challenger"] = {"name": challenger.name, "cost": cost}
        return summary

    def model_summaries(self) -> Iterator[dict[str, Any]]:
        """One for each key that this process answers for, made one at a time."""
        return self.tasks.split_keys().summaries()
