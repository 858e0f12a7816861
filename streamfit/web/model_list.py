"""All of a process's models as one table, to filter and rank without a summary of each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamfit.events import Bools, Floats, Ints
from streamfit.model.alarms import KINDS
from streamfit.model.models import Models
from streamfit.runtime.service import Service

Column = Floats | Ints | Bools

_SETTLED_EVENTS = 1000
_ABOVE_BASELINE = 1.1
"""Where features tell nothing, a sound model costs a little more than the mean does."""


class ModelList:
    """A row for each model that answers for its key, oldest first in each task.

    Make and use it under the tasks' lock.
    """

    def __init__(self, service: Service, hold_alarms: bool = True) -> None:
        split = service.tasks.split_keys()
        self.split_keys = len(split.keys)
        self.keys: list[str | None] = []
        self._model_sets: list[tuple[Models, Ints]] = []
        """Each task's models, and the indices of those that are listed."""
        self._overviews: list[np.recarray[Any, Any]] = []
        for name, task in service.tasks.by_id.items():
            if (models := task.state.models) is not None:
                self._add(models, split.outranked[name])
        self._starts = np.cumsum([0, *map(len, self._overviews)])
        self.active = self.column("alarm_active").astype(np.int64)
        """A bit for each kind of alarm that is active."""
        for key, kind in service.counters.recent_alarms() if hold_alarms else ():
            if (row := self.row(key)) is not None:
                self.active[row] |= 1 << KINDS.index(kind)

    def _add(self, models: Models, outranked: set[str | None]) -> None:
        keys, overview, indices = models.keys(), models.overview(), np.arange(len(models))
        if outranked:
            indices = np.flatnonzero([key not in outranked for key in keys])
            keys = [keys[index] for index in indices.tolist()]
            overview = overview[indices].view(np.recarray)
        self.keys += keys
        self._model_sets.append((models, indices))
        self._overviews.append(overview)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def keyed(self) -> bool:
        return bool(self.keys) and self.keys[0] is not None

    def column(self, name: str) -> Floats:
        return np.concatenate([[], *(getattr(overview, name) for overview in self._overviews)])

    def row(self, key: str | None) -> int | None:
        for start, (models, indices) in zip(self._starts.tolist(), self._model_sets, strict=False):
            if (index := models.index(key)) is not None:
                place = indices.searchsorted(index)
                if place < len(indices) and indices[place] == index:
                    return int(start + place)
        return None

    def model(self, row: int) -> tuple[Models, int]:
        """The `Models` of a row, and its index there."""
        task = int(self._starts.searchsorted(row, side="right")) - 1
        models, indices = self._model_sets[task]
        return models, int(indices[row - self._starts[task]])

    def active_kinds(self, row: int) -> list[str]:
        return [kind for bit, kind in enumerate(KINDS) if self.active[row] >> bit & 1]

    def summary(self, row: int, final: bool = True) -> dict[str, Any]:
        summary = self.model(row)[0].summary(self.keys[row], final)
        return summary | {"alarm_active": self.active_kinds(row)}

    def relative_cost(self) -> Floats:
        """The running cost over that of predicting the mean, which compares unlike keys."""
        with np.errstate(all="ignore"):
            return self.column("running_cost") / self.column("mean_baseline_cost")

    def young(self) -> Bools:
        """Models that raise no alarm yet, and whose running cost holds their first guesses."""
        return self.column("events") < _SETTLED_EVENTS

    def above_baseline(self) -> Bools:
        return (self.relative_cost() > _ABOVE_BASELINE) & ~self.young()

    def ranked(self, by: str, descending: bool = False) -> Ints:
        """The rows in one of the `ORDERS`. Undefined values come last, and ties oldest first."""
        sign = -1 if descending else 1
        return np.lexsort([sign * column for column in reversed(ORDERS[by](self))])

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
