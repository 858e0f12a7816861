"""The wanted fields of a batch's rows, not yet checked.

Every format fills the same `Cells`: one matrix for the features and the target, which are most of
the data, and a column of untouched values for each other field. `validation` judges them.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamfit.decoding.envelopes import Document, plain
from streamfit.decoding.faults import Fault
from streamfit.decoding.paths import find_all
from streamfit.decoding.plan import Plan
from streamfit.decoding.values import NOT_A_NUMBER, Column, Values
from streamfit.events import Bools, Floats, Ints

# Enough to spread the fixed cost of each column, and few enough to keep them in the cache.
_MOST_WAITING = 512


@dataclass
class Cells:
    numbers: Floats
    """A column for each of `Plan.matrix`, with the marks of `values`."""
    columns: dict[str, Column] = field(default_factory=dict)
    words: dict[tuple[int, int], Any] = field(default_factory=dict)
    """What stood in the cells that are marked `NOT_A_NUMBER`."""
    faults: dict[int, Fault] = field(default_factory=dict)
    timestamps: Ints | None = None
    from_labels: Bools | None = None
    """Which rows came from the topic of labels, or a file of them."""
    signatures: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """For each message a byte that stands for its set of fields, or -1 if it holds no event."""

    def __len__(self) -> int:
        return len(self.numbers)

    def put(self, rows: Ints, columns: Ints, values: list[Any], reader: Values) -> None:
        """Read each value into its cell of the matrix."""
        numbers = reader.numbers(values)
        if len(odd := np.flatnonzero(numbers == NOT_A_NUMBER)):
            numbers[odd] = reader.numbers(plain([values[index] for index in odd.tolist()]))
        self.numbers[rows, columns] = numbers
        for index in odd[numbers[odd] == NOT_A_NUMBER].tolist():
            self.words[int(rows[index]), int(columns[index])] = values[index]

    def put_column(self, column: int, values: Column, reader: Values) -> None:
        self.numbers[:, column] = numbers = values.numbers(reader)
        for row in np.flatnonzero(numbers == NOT_A_NUMBER).tolist():
            self.words[row, column] = values[row]


class CellsBuilder:
    """Fills cells out of order: runs of rows from a typed decoder, and single documents."""

    def __init__(self, plan: Plan, count: int) -> None:
        self.others: list[list[Any]] = [[None] * count for _ in plan.kept]
        """The values of `plan.kept`."""
        columns = dict(zip(plan.kept, map(Column, self.others), strict=True))
        numbers = np.full((count, len(plan.matrix)), np.nan)
        self.cells = Cells(numbers, columns, signatures=np.empty(count, np.int64))
        self._plan = plan
        self._waiting: dict[int, Document] = {}

    def add(self, row: int, document: Document) -> None:
        self._waiting[row] = document
        if len(self._waiting) == _MOST_WAITING:
            self.flush()

    def put(self, slot: int, rows: Ints, values: list[Any]) -> None:
        """Give one of `plan.slots` its values in some rows, which must ascend."""
        columns = list(self._plan.numbers)
        if slot < len(columns):
            self.cells.put(rows, np.full_like(rows, columns[slot]), values, self._plan.values)
            return
        kept = self.others[slot - len(columns)]
        if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
            kept[rows[0] : rows[-1] + 1] = plain(values)
        else:
            for row, value in zip(rows.tolist(), plain(values), strict=True):
                kept[row] = value

    def flush(self) -> Cells:
        if not self._waiting:
            return self.cells
        plan, rows, documents = self._plan, list(self._waiting), list(self._waiting.values())
        self._waiting = {}
        numbers: list[Any] = []
        for routes in plan.numbers.values():
            numbers += find_all(documents, routes)
        columns = np.array(list(plan.numbers), np.int64)
        self.cells.put(np.tile(rows, len(columns)), columns.repeat(len(rows)), numbers, plan.values)
        for values, routes in zip(self.others, plan.kept.values(), strict=True):
            for row, value in zip(rows, plain(find_all(documents, routes)), strict=True):
                values[row] = value
        return self.cells
