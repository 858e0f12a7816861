"""Cells that are filled out of order: runs of rows from a shape, and single ones from documents."""

from typing import Any

import numpy as np

from streamfit.decoding.envelopes import Document
from streamfit.decoding.paths import find_all
from streamfit.decoding.plan import Cells, Plan
from streamfit.decoding.values import Column

# Enough to spread the fixed cost of each column, and few enough to keep them in the cache.
_MOST_WAITING = 512


class Rows:
    """A batch's cells in the making."""

    def __init__(self, plan: Plan, count: int) -> None:
        self.cells = Cells(np.full((count, len(plan.matrix)), np.nan))
        self.others: list[list[Any]] = [[None] * count for _ in plan.others]
        """The values of `plan.others`."""
        self._plan = plan
        self._waiting: dict[int, Document] = {}

    def add(self, row: int, document: Document) -> None:
        self._waiting[row] = document
        if len(self._waiting) == _MOST_WAITING:
            self._read_waiting()

    def finish(self) -> Cells:
        if self._waiting:
            self._read_waiting()
        self.cells.columns = dict(zip(self._plan.others, map(Column, self.others), strict=True))
        return self.cells

    def _read_waiting(self) -> None:
        plan, rows, documents = self._plan, list(self._waiting), list(self._waiting.values())
        self._waiting = {}
        numbers: list[Any] = []
        for routes in plan.numbers.values():
            numbers += find_all(documents, routes)
        columns = np.array(list(plan.numbers), np.int64)
        self.cells.put(np.tile(rows, len(columns)), columns.repeat(len(rows)), numbers, plan.values)
        for values, routes in zip(self.others, plan.others.values(), strict=True):
            for row, value in zip(rows, find_all(documents, routes), strict=True):
                values[row] = value
