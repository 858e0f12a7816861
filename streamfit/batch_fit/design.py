"""Events as the rows of a design matrix, for fits of a whole file.

The matrix has these columns: the constant 1, the target, the features, and one for each level. A
row is stored short: its weight in place of the 1, the target and the features, and then, for each
category, the number of the column that holds its 1.

As in the window fit, features are sorted by name, so that their order changes no bit, and levels
get their columns as they arrive.
"""

import numpy as np

from streamfit.events import Coded, Events, Floats, Ints, Schema
from streamfit.model.categories import OVERFLOW, CategoryLevel
from streamfit.model.context import sorted_order

CONSTANT, TARGET, FIRST_FEATURE = range(3)


class Design:
    def __init__(self, schema: Schema, max_levels: int) -> None:
        self._schema = schema
        self._max_levels = max_levels
        self._order = np.array(sorted_order(schema.features), np.int64)
        self._category_order = sorted_order(schema.categoricals)
        self._columns: list[dict[str, int]] = [{} for _ in schema.categoricals]
        self.dense = FIRST_FEATURE + len(schema.features)
        self.names = list(schema.features)
        """The coefficients in the user's order, without the intercept."""
        self.level_overflows = 0

    @property
    def size(self) -> int:
        return FIRST_FEATURE + len(self.names)

    @property
    def shown(self) -> Ints:
        """The column of each of `names`."""
        features = FIRST_FEATURE + np.argsort(self._order)
        return np.concatenate((features, np.arange(self.dense, self.size)))

    @property
    def level_columns(self) -> list[list[int]]:
        """Those of each category."""
        return [[*columns.values()] for columns in self._columns]

    def rows(self, events: Events) -> Floats:
        categories = tuple(Coded(*texts.distinct()) for texts in events.categories)
        self._admit_levels(categories)
        rows = np.empty((len(events), self.dense + len(self._columns)))
        rows[:, CONSTANT] = 1.0 if events.weight is None else events.weight
        rows[:, TARGET] = events.y
        rows[:, FIRST_FEATURE : self.dense] = events.x.take(self._order, axis=1)
        for cell, (levels, columns) in enumerate(zip(categories, self._columns, strict=True)):
            overflow = columns.get(OVERFLOW, -1)
            by_code = np.array([columns.get(name, overflow) for name in levels.names])
            rows[:, self.dense + cell] = placed = by_code[levels.codes]
            self.level_overflows += int(np.count_nonzero(placed == overflow))
        return rows

    def expanded(self, rows: Floats) -> Floats:
        """Short rows at their full width."""
        matrix = np.zeros((len(rows), self.size))
        matrix[:, : self.dense] = rows[:, : self.dense]
        np.put_along_axis(matrix, rows[:, self.dense :].astype(np.int64), 1.0, axis=1)
        return matrix

    def _admit_levels(self, categories: tuple[Coded, ...]) -> None:
        arrivals = []
        for category, (levels, columns) in enumerate(zip(categories, self._columns, strict=True)):
            if OVERFLOW not in columns and not columns.keys() >= set(levels.names):
                codes, firsts = np.unique(levels.codes, return_index=True)
                names = (levels.names[code] for code in codes.tolist())
                rank = self._category_order.index(category)
                arrivals += [(r, rank, category, n) for r, n in zip(firsts, names, strict=True)]
        for *_, category, name in sorted(arrivals):
            columns = self._columns[category]
            level = name if name in columns or len(columns) < self._max_levels else OVERFLOW
            if level not in columns:
                columns[level] = self.size
                self.names.append(CategoryLevel(self._schema.categoricals[category], level).label)
