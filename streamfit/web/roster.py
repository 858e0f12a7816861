"""All of a process's models as one table, to filter and rank without a summary of each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamfit.core.alarms import KINDS
from streamfit.core.events import Bools, Floats, Ints
from streamfit.core.models import Models
from streamfit.service.status import Status

Column = Floats | Ints | Bools

_SETTLED_EVENTS = 1000
_ABOVE_BASELINE = 1.1
"""Where features tell nothing, a sound model costs a little more than the mean does."""


class Roster:
    """A row for each model, oldest first in each bank. Make and use it under the status's lock."""

    def __init__(self, status: Status, hold_alarms: bool = True) -> None:
        self._banks = status.banks()
        self._overviews = [bank.overview() for bank in self._banks]
        self._starts = np.cumsum([0, *map(len, self._banks)])
        self.keys = [key for bank in self._banks for key in bank.keys()]  # noqa: SIM118
        self.active = self.column("alarm_active").astype(np.int64)
        """A bit for each kind of alarm that is active."""
        for key, kind in status.held_alarms() if hold_alarms else ():
            self.active[self.row(key)] |= 1 << KINDS.index(kind)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def keyed(self) -> bool:
        return bool(self.keys) and self.keys[0] is not None

    def column(self, name: str) -> Floats:
        return np.concatenate([[], *(getattr(overview, name) for overview in self._overviews)])

    def row(self, key: str | None) -> int | None:
        for start, bank in zip(self._starts.tolist(), self._banks, strict=False):
            if (index := bank.index(key)) is not None:
                return int(start + index)
        return None

    def model(self, row: int) -> tuple[Models, int]:
        """A row's bank, and its index there."""
        bank = int(self._starts.searchsorted(row, side="right")) - 1
        return self._banks[bank], row - int(self._starts[bank])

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


ORDERS: dict[str, Callable[[Roster], list[Column]]] = {
    "created": lambda roster: [np.arange(len(roster))],
    "key": Roster._alphabetical,
    "worst": Roster._worst,
    "events": lambda roster: [roster.column("events")],
    "cost": lambda roster: [roster.column("running_cost")],
    "gap": lambda roster: [roster.column("gap")],
    "alarms": lambda roster: [roster.column("alarm_count")],
}
