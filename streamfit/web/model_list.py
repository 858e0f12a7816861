"""All of a process's models as one table, to filter and rank without a summary of each."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamfit.events import Bools, Floats, Ints
from streamfit.model.alarms import KINDS, Alarm
from streamfit.model.models import Models
from streamfit.runtime.service import Service
from streamfit.state.history.journal import HOLD_SECONDS, RaisedAlarm
from streamfit.state.state import State

Column = Floats | Ints | Bools

BASELINES = {
    "mean": ("mean_baseline_cost", "predicting the mean"),
    "last_label": ("last_label_baseline_cost", "repeating the last label"),
    "last_period": ("last_period_baseline_cost", "repeating the last period"),
}
"""For each, its column of the overview, and what it does."""

_SETTLED_EVENTS = 1000
_ABOVE_BASELINE = 1.1
"""Where features tell nothing, a sound model costs a little more than the mean does."""
_FAR_COSTLIER, _FEWEST_TO_COMPARE = 5, 5
_BURST = 1 << KINDS.index("burst")


class ModelList:
    """A row for each model that answers for its key, oldest first in each task.

    Make and use it under the tasks' lock.
    """

    def __init__(self, service: Service, hold_alarms: bool = True) -> None:
        split = service.tasks.split_keys()
        self.split_keys = len(split.keys)
        self.keys: list[str | None] = []
        self.loss: str = "squared"
        self._states: list[State] = []
        self._model_sets: list[tuple[Models, Ints]] = []
        """Each task's models, and the indices of those that are listed."""
        self._overviews: list[np.recarray[Any, Any]] = []
        self._columns: dict[str, Floats] = {}
        for name, task in service.tasks.by_id.items():
            self.loss = task.state.metadata.model.loss
            if (models := task.state.models) is not None:
                self._states.append(task.state)
                self._add(models, split.outranked[name])
        self._starts = np.cumsum([0, *map(len, self._overviews)])
        self.active = self.column("alarm_active").astype(np.int64)
        """A bit for each kind of alarm that is active."""
        held_since = time.time() - HOLD_SECONDS if hold_alarms else math.inf
        for row, raised, _ in self._raised(held_since):
            self.active[row] |= 1 << KINDS.index(raised.kind)

    def _add(self, models: Models, outranked: set[str | None]) -> None:
        keys, overview, indices = models.keys(), models.overview(), np.arange(len(models))
        if outranked:
            indices = np.flatnonzero([key not in outranked for key in keys])
            keys = [keys[index] for index in indices.tolist()]
            overview = overview[indices].view(np.recarray)
        self.keys += keys
        self._model_sets.append((models, indices))
        self._overviews.append(overview)

    def _raised(self, since: float = -math.inf) -> Iterator[tuple[int, RaisedAlarm, Alarm]]:
        """The journals' alarms, latest first, but for those that their model no longer has."""
        noted = (raised for state in self._states for raised in state.history.journal.alarms)
        for raised in sorted((r for r in noted if r.at > since), key=lambda r: r.at)[::-1]:
            if (row := self.row(raised.key)) is not None:
                for alarm in self.model(row)[0].alarms(raised.key):
                    if (alarm.event, alarm.kind) == (raised.event, raised.kind):
                        yield row, raised, alarm

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def keyed(self) -> bool:
        return bool(self.keys) and self.keys[0] is not None

    def column(self, name: str) -> Floats:
        if name not in self._columns:
            self._columns[name] = np.concatenate([[], *(each[name] for each in self._overviews)])
        return self._columns[name]

    def row(self, key: str | None) -> int | None:
        for start, (models, indices) in zip(self._starts.tolist(), self._model_sets, strict=False):
            if (index := models.index(key)) is not None:
                place = indices.searchsorted(index)
                if place < len(indices) and indices[place] == index:
                    return int(start + place)
        return None

    def model(self, row: int) -> tuple[Models, int]:
        """The `Models` of a row, and its index there."""
        models, indices = self._model_sets[task := self._task(row)]
        return models, int(indices[row - self._starts[task]])

    def state(self, row: int) -> State:
        return self._states[self._task(row)]

    def _task(self, row: int) -> int:
        return int(self._starts.searchsorted(row, side="right")) - 1

    def active_kinds(self, row: int) -> list[str]:
        return [kind for bit, kind in enumerate(KINDS) if self.active[row] >> bit & 1]

    def summary(self, row: int) -> dict[str, Any]:
        """What `--json` prints of a model, with the alarms that are held too."""
        summary = self.model(row)[0].summary(self.keys[row])
        summary |= self.state(row).metadata.repairs.about(self.keys[row])
        return summary | {"alarm_active": self.active_kinds(row)}

    def alarms(self, row: int) -> list[dict[str, Any]]:
        """A model's alarms in words, latest first. Only the latest of a kind can be active."""
        active, told = set(self.active_kinds(row)), []
        for alarm in reversed(self.model(row)[0].alarms(self.keys[row])):
            words = {"sentence": alarm.sentence(), "moves": [m.sentence() for m in alarm.moved]}
            told.append(alarm.as_dict() | words | {"active": alarm.kind in active})
            active.discard(alarm.kind)
        return told

    def latest_alarms(self, count: int) -> list[dict[str, Any]]:
        """Those of all keys, latest first, each with when it was raised by the wall clock."""
        return [
            told | {"key": raised.key, "clock": raised.at * 1000}
            for row, raised, _ in itertools.islice(self._raised(), count)
            for told in self.alarms(row)
            if (told["event"], told["kind"]) == (raised.event, raised.kind)
        ]

    def relative_cost(self) -> Floats:
        """The running cost over that of predicting the mean, which compares unlike keys."""
        with np.errstate(all="ignore"):
            return self.column("running_cost") / self.column("mean_baseline_cost")

    def young(self) -> Bools:
        """Models that raise no alarm yet, and whose running cost holds their first guesses."""
        return self.column("events") < _SETTLED_EVENTS

    def states(self) -> dict[str, Bools]:
        """For each condition that a model can be in, the rows that are in it."""
        # Every baseline is exact for a constant, so that any rounding would be worse.
        constant = (self.column("last_label_baseline_cost") == 0) & ~self.young()
        judged, cost = ~self.young() & ~constant, self.column("running_cost")
        return {
            "drift": self.active & ~_BURST != 0,
            "bad_values": self.active & _BURST != 0,
            **{
                f"worse_than_{name}": judged & (cost > _ABOVE_BASELINE * self.column(column))
                for name, (column, _) in BASELINES.items()
            },
            "costly": self._far_costlier(judged),
            "paused": self._paused(),
            "constant": constant,
            "young": self.young(),
        }

    def _far_costlier(self, among: Bools) -> Bools:
        """Beside the mean's cost too, so that a key is not singled out for its larger labels."""
        costs = np.array([self.column("running_cost"), self.relative_cost()])
        if (among := among & np.isfinite(costs).all(axis=0)).sum() < _FEWEST_TO_COMPARE:
            return np.zeros(len(self), bool)
        usual = np.median(costs[:, among], axis=1, keepdims=True)
        return np.asarray(among & (costs > _FAR_COSTLIER * usual).all(axis=0))

    def _paused(self) -> Bools:
        paused = np.zeros(len(self), bool)
        for state, (start, end) in zip(self._states, itertools.pairwise(self._starts), strict=True):
            if keys := state.metadata.repairs.paused:
                paused[start:end] = [key in keys for key in self.keys[start:end]]
        return paused

    def ranked(self, by: str, descending: bool = False) -> Ints:
        """The rows in one of the `ORDERS`. Undefined values come last, and ties oldest first."""
        sign = -1 if descending else 1
        return np.lexsort([sign * column for column in reversed(_ALL_ORDERS[by](self))])

    def search(self, rows: Ints, text: str) -> Ints:
        """Those of `rows` whose key holds `text`, in any letter case."""
        if not (text := text.casefold()):
            return rows
        return rows[[text in (self.keys[row] or "").casefold() for row in rows.tolist()]]

    def _worst(self) -> list[Column]:
        return [self.active == 0, self.young(), -self.relative_cost()]

    def _alphabetical(self) -> list[Column]:
        rows = sorted(range(len(self)), key=lambda row: self.keys[row] or "")
        return [np.argsort(rows)]


ORDERS: dict[str, Callable[[ModelList], list[Column]]] = {
    "created": lambda model_list: [np.arange(len(model_list))],
    "key": ModelList._alphabetical,
    "worst": ModelList._worst,
    "events": lambda model_list: [model_list.column("events")],
    "cost": lambda model_list: [model_list.column("running_cost")],
    "gap": lambda model_list: [model_list.column("gap")],
    "alarms": lambda model_list: [model_list.column("alarm_count")],
}
"""Those of the API. The page has one more."""
_ALL_ORDERS = ORDERS | {"relative_cost": lambda model_list: [model_list.relative_cost()]}
