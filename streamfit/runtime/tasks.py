"""The tasks that a process holds, and which of them answers for a key."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamfit import forecasting
from streamfit.decoding.decoder import Decoder
from streamfit.events import NO_MODEL, Bools, Coded, Events, Predictions
from streamfit.model.table import Key
from streamfit.runtime.lock import FairLock
from streamfit.runtime.split_keys import Rank, SplitKeys
from streamfit.runtime.task import Task
from streamfit.sources.source import TaskId
from streamfit.state.rollback import has_model


class Tasks:
    """The loop holds `lock` while it changes a task, and other threads while they read one."""

    def __init__(self) -> None:
        self.lock = FairLock()
        self.by_id: Mapping[TaskId, Task] = {}
        """It is replaced and never changed, so a new object means that reading must begin anew."""
        self.shares_keys = False
        """Whether other workers hold some partitions, so that an unknown key may be theirs."""
        self.ranks_elsewhere: Mapping[Key, Rank] = {}
        """For keys that have a model here and on other workers, the best rank there."""
        self.outranked_events = 0
        """Events that this process has taught to models that do not answer for their key."""
        self.outranked_at = -math.inf
        """Unix time at which that last rose."""
        self.actions: Counter[str] = Counter()
        """Those that this process has taken on request, by name."""

    def __iter__(self) -> Iterator[Task]:
        return iter(self.by_id.values())

    def replace(self, tasks: Mapping[TaskId, Task]) -> None:
        with self.lock:
            self.by_id = dict(sorted(tasks.items()))

    def split_keys(self, among: Mapping[TaskId, Mapping[Key, int]] | None = None) -> SplitKeys:
        states = {name: task.state for name, task in self.by_id.items()}
        return SplitKeys(states, self.ranks_elsewhere, among)

    def decoder(self) -> Decoder | None:
        """Any task's will do, since all have the same features."""
        return next((task.decoder for task in self if task.decoder), None)

    def lag(self) -> dict[tuple[str, int], int]:
        return {partition: lag for task in self for partition, lag in task.lag.items()}

    def waiting(self) -> int | None:
        """Events that wait for their pair or for the horizon; None if none can."""
        counts = [len(task.state.join) for task in self if task.state.join is not None]
        counts += [past.waiting for task in self if (past := task.state.past) and past.horizon]
        return sum(counts) if counts else None

    def predict(self, events: Events, explain: bool = False) -> Predictions | None:
        """Ask the model that each event belongs to. None while there is no model at all."""
        held = {
            name: task.state for name, task in self.by_id.items() if task.state.models is not None
        }
        if not held:
            return None
        if events.key is not None and len(held) > 1:
            keys = events.key.names
            having = {n: s for n, s in held.items() if any(has_model(s, key) for key in keys)}
            held = having or dict([held.popitem()])
        answers = {
            name: forecasting.predict(state, events, explain) for name, state in held.items()
        }
        first, *others = answers.values()
        if events.key is not None and (self.ranks_elsewhere or (others and _overlap(answers))):
            self._withdraw_outranked(events.key, answers)
        if not others:
            return first
        chosen, rows = _known(answers).argmax(axis=0), np.arange(len(events))
        columns = zip(*(vars(answer).values() for answer in answers.values()), strict=True)
        joined: list[Any] = [None if c[0] is None else np.array(c)[chosen, rows] for c in columns]
        return Predictions(*joined)

    def _withdraw_outranked(self, keys: Coded, answers: Mapping[TaskId, Predictions]) -> None:
        """The answers have their models' events, so no other model needs to be looked at."""
        among: dict[TaskId, dict[Key, int]] = {name: {} for name in self.by_id}
        for name, answer in answers.items():
            known = answer.model_events != NO_MODEL
            asked = map(keys.names.__getitem__, keys.codes[known].tolist())
            among[name] = dict(zip(asked, answer.model_events[known].tolist(), strict=True))
        for name, outranked in self.split_keys(among).outranked.items():
            if outranked:
                is_outranked = np.array([key in outranked for key in keys.names])
                answers[name].model_events[is_outranked[keys.codes]] = NO_MODEL


def _known(answers: Mapping[TaskId, Predictions]) -> Bools:
    """For each task and event, whether the task has its model."""
    known: Bools = np.array([answer.model_events for answer in answers.values()]) != NO_MODEL
    return known


def _overlap(answers: Mapping[TaskId, Predictions]) -> bool:
    return bool((_known(answers).sum(axis=0) > 1).any())
